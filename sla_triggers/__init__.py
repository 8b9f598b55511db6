"""Alerts for late Apache Airflow runs and tasks."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sla_triggers.declare.companion import companion_dag
    from sla_triggers.declare.files import load_monitors
    from sla_triggers.declare.monitor import monitor_dag
    from sla_triggers.declare.task_slas import add_sla_watcher
    from sla_triggers.judge.alert import SlaAlert
    from sla_triggers.operators import SlaWatchOperator
    from sla_triggers.spec.business_hours import BusinessHours
    from sla_triggers.spec.callbacks import TriggererCallback
    from sla_triggers.spec.learned import Learned
    from sla_triggers.spec.sla import Sla
    from sla_triggers.spec.time_of_day import TimeOfDay
    from sla_triggers.triggers import SlaDeadlineTrigger

__version__ = "0.4.0"

__all__ = [
    "BusinessHours",
    "Learned",
    "Sla",
    "SlaAlert",
    "SlaDeadlineTrigger",
    "SlaWatchOperator",
    "TimeOfDay",
    "TriggererCallback",
    "add_sla_watcher",
    "companion_dag",
    "load_monitors",
    "monitor_dag",
]

# The names load lazily, because Airflow looks for providers while Airflow itself is only half imported.
_MODULES = {
    "BusinessHours": "spec.business_hours",
    "Learned": "spec.learned",
    "Sla": "spec.sla",
    "SlaAlert": "judge.alert",
    "SlaDeadlineTrigger": "triggers",
    "SlaWatchOperator": "operators",
    "TimeOfDay": "spec.time_of_day",
    "TriggererCallback": "spec.callbacks",
    "add_sla_watcher": "declare.task_slas",
    "companion_dag": "declare.companion",
    "load_monitors": "declare.files",
    "monitor_dag": "declare.monitor",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
