"""Alerts for late Apache Airflow runs and tasks."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sla_triggers.core.alerts import SlaAlert
    from sla_triggers.core.callbacks import TriggererCallback
    from sla_triggers.core.sla import Sla
    from sla_triggers.core.timeofday import TimeOfDay
    from sla_triggers.declare.adopt import add_sla_watcher
    from sla_triggers.declare.companion import companion_dag
    from sla_triggers.operators import SlaWatchOperator
    from sla_triggers.triggers import SlaDeadlineTrigger

__version__ = "0.1.0"

__all__ = [
    "Sla",
    "SlaAlert",
    "SlaDeadlineTrigger",
    "SlaWatchOperator",
    "TimeOfDay",
    "TriggererCallback",
    "add_sla_watcher",
    "companion_dag",
]

# Lazy, because Airflow imports this package while it is itself half imported, to discover providers.
_MODULES = {
    "Sla": "core.sla",
    "SlaAlert": "core.alerts",
    "SlaDeadlineTrigger": "triggers",
    "SlaWatchOperator": "operators",
    "TimeOfDay": "core.timeofday",
    "TriggererCallback": "core.callbacks",
    "add_sla_watcher": "declare.adopt",
    "companion_dag": "declare.companion",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
