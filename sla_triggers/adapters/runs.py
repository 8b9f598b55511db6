"""What Airflow tells a task or a trigger about its own run."""

from __future__ import annotations

import sys
import traceback
from importlib import import_module
from typing import Any

from sla_triggers.adapters import clock
from sla_triggers.adapters.timetables import next_cron_start
from sla_triggers.adapters.urls import base_url, ui_path
from sla_triggers.adapters.version import AIRFLOW_3
from sla_triggers.facts.snapshot import Run
from sla_triggers.spec.plan import WatchedDag
from sla_triggers.text.durations import utc

#: The ``next_method`` of a task whose trigger failed or timed out.
TRIGGER_FAILED = "__fail__"


def run_from_dag_run(dag_run: Any, watcher_id: str, watched: WatchedDag | None) -> Run:
    run_type = str(getattr(dag_run.run_type, "value", dag_run.run_type))
    started_at = utc(dag_run.start_date or clock.now())
    if AIRFLOW_3:
        scheduled_start = dag_run.run_after
    else:
        scheduled_start = dag_run.data_interval_end if run_type == "scheduled" else dag_run.queued_at
    scheduled_start = utc(scheduled_start or started_at)
    return Run(
        dag_id=dag_run.dag_id,
        run_id=dag_run.run_id,
        watcher_id=watcher_id,
        run_type=run_type,
        started_at=started_at,
        scheduled_start=scheduled_start,
        logical_date=dag_run.logical_date and utc(dag_run.logical_date),
        cleared=bool(dag_run.clear_number),
        url=base_url() + ui_path(watched.dag_id if watched else dag_run.dag_id, dag_run.run_id),
        next_start=next_cron_start(watched.crons, watched.timezone, scheduled_start) if watched else None,
    )


def is_local_test(context: Any) -> bool:
    """
    Return True under ``dag.test()`` or ``airflow dags test``, which only the call stack shows.

    Both run one task at a time, so a waiting watcher would block the work that it watches.
    """
    modules = ("airflow.models.dag", "airflow.sdk.definitions.dag")
    return bool(context.get("test_mode")) or any(
        frame.f_code.co_name in ("test", "_run_task") and frame.f_globals.get("__name__") in modules
        for frame, _ in traceback.walk_stack(sys._getframe())
    )


def macros() -> Any:
    return import_module("airflow.sdk.execution_time.macros" if AIRFLOW_3 else "airflow.macros")
