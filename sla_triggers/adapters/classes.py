"""Airflow's public classes, from wherever this version keeps them, and our replacement for its ``Variable``."""

from __future__ import annotations

from typing import TYPE_CHECKING

from airflow.triggers.base import StartTriggerArgs, TaskSkippedEvent, TaskSuccessEvent, TriggerEvent

from sla_triggers.adapters.variable_access import DatabaseVariables, SupervisorVariables
from sla_triggers.adapters.version import AIRFLOW_3, VERSION

if TYPE_CHECKING or AIRFLOW_3:
    from airflow.providers.standard.triggers.temporal import DateTimeTrigger
    from airflow.sdk import DAG, BaseOperator
    from airflow.sdk.bases.notifier import BaseNotifier
else:
    from airflow.models import DAG, BaseOperator
    from airflow.notifications.basenotifier import BaseNotifier
    from airflow.triggers.temporal import DateTimeTrigger

if TYPE_CHECKING or VERSION >= (3, 1):
    from airflow.sdk import BaseHook
else:
    from airflow.hooks.base import BaseHook

if TYPE_CHECKING or VERSION >= (3, 2):
    from airflow.sdk.exceptions import AirflowFailException, AirflowNotFoundException, AirflowSkipException
else:
    from airflow.exceptions import AirflowFailException, AirflowNotFoundException, AirflowSkipException

Variable = SupervisorVariables() if AIRFLOW_3 else DatabaseVariables()

__all__ = [
    "DAG",
    "AirflowFailException",
    "AirflowNotFoundException",
    "AirflowSkipException",
    "BaseHook",
    "BaseNotifier",
    "BaseOperator",
    "DateTimeTrigger",
    "StartTriggerArgs",
    "TaskSkippedEvent",
    "TaskSuccessEvent",
    "TriggerEvent",
    "Variable",
]
