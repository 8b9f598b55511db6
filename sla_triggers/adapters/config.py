"""Airflow's settings, and ours among them."""

from __future__ import annotations

from datetime import timedelta

from airflow.configuration import conf

from sla_triggers.adapters.version import AIRFLOW_3
from sla_triggers.provider import DEFAULT_CALLBACK_TIMEOUT


def callback_timeout() -> float:
    return conf.getfloat("sla_triggers", "callback_timeout", fallback=DEFAULT_CALLBACK_TIMEOUT)


def triggerer_limits() -> tuple[int, timedelta]:
    """Return how many triggers one triggerer takes, and how old its heartbeat may be."""
    capacity = conf.getint("triggerer", "capacity" if AIRFLOW_3 else "default_capacity")
    return capacity, timedelta(seconds=conf.getfloat("triggerer", "triggerer_health_check_threshold"))
