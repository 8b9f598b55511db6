"""A cluster policy that lets a watcher see the ``dagrun_timeout`` that another policy has set."""

from __future__ import annotations

from typing import Any

from airflow.policies import hookimpl


@hookimpl
def task_policy(task: Any) -> None:
    """Airflow applies this after every ``dag_policy``, and so later than it calls ``prepare_template``."""
    if getattr(task, "is_sla_watcher", False) is True:
        task.add_run_failure_callback()
