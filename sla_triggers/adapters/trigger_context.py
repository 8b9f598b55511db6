"""What Airflow gives a running trigger."""

from __future__ import annotations

from datetime import datetime
from typing import Any

import pendulum

from sla_triggers.adapters.version import AIRFLOW_3
from sla_triggers.text.durations import utc


def take_run_and_release_dag(context: Any) -> Any:
    """
    Return the run from the context that Airflow 3.3 and later give to a trigger, and empty that context.

    Each trigger has its own copies of the run and the whole DAG there, which Airflow would hold until the trigger ends.
    """
    dag_run = context["dag_run"]
    context["ti"].task = context["ti"]._ti_context_from_server = None
    context.clear()
    return dag_run


def trigger_timeout_of(trigger: Any) -> datetime | None:
    """Return when the scheduler will give up on a running trigger."""
    moment = getattr(trigger, "timeout_after", None) if AIRFLOW_3 else trigger.task_instance.trigger_timeout
    return moment and utc(pendulum.instance(moment))
