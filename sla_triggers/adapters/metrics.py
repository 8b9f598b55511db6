"""Sends metrics through Airflow's Stats."""

from __future__ import annotations

import contextlib
from datetime import timedelta
from importlib import import_module

from sla_triggers.adapters.version import VERSION


def send_metric(name: str, dag_id: str, duration: timedelta | None = None) -> None:
    """Count an event or, with a duration, time it."""
    with contextlib.suppress(Exception):  # A broken metrics backend must not cost an alert.
        stats = import_module("airflow.sdk.observability.stats" if VERSION >= (3, 2) else "airflow.stats").Stats
        if duration is None:
            stats.incr(f"sla_triggers.{name}", tags={"dag_id": dag_id})
        else:
            stats.timing(f"sla_triggers.{name}", duration, tags={"dag_id": dag_id})
