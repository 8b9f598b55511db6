"""A cluster policy that does one thing: it lets a watcher see the ``dagrun_timeout`` that another policy has set."""

from __future__ import annotations

from typing import Any

from airflow.policies import hookimpl


@hookimpl
def task_policy(task: Any) -> None:
    """Airflow applies it after every ``dag_policy``, which is later than its call of ``prepare_template``."""
    if getattr(task, "is_sla_watcher", False) is True:
        task.cover_run_failures()
