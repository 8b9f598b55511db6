"""Airflow's XCom table, for reports."""

from __future__ import annotations

import json
from collections.abc import Callable
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from airflow.configuration import conf

from sla_triggers.adapters.version import AIRFLOW_3


def xcom_table() -> tuple[Any, Any, Callable[[Any], Any]]:
    """Return the XCom table, its value column left undecoded so that one bad row stops nothing, and the decoder."""
    from sqlalchemy import Text, cast

    models = import_module("airflow.models.xcom")
    if AIRFLOW_3:
        table = models.XComModel.__table__
        return table, cast(table.c.value, Text), json.loads
    table = models.BaseXCom.__table__
    if conf.getboolean("core", "enable_xcom_pickling"):
        return table, table.c.value, lambda value: models.BaseXCom.deserialize_value(SimpleNamespace(value=value))
    return table, table.c.value, json.loads
