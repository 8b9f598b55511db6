"""The five arguments of Airflow 2's ``sla_miss_callback``, rebuilt from an alert."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import pendulum
from airflow.utils.state import TaskInstanceState

from sla_triggers.adapters.urls import link
from sla_triggers.facts.snapshot import Run
from sla_triggers.judge.alert import SlaAlert, TaskState
from sla_triggers.spec.callbacks import callback_name


class LegacyCallback:
    """Marks a ``sla_miss_callback``, which gets the five arguments, or else a context that has them."""

    def __init__(self, wrapped: Callable[..., Any]) -> None:
        self.wrapped = wrapped
        self.__name__ = callback_name(wrapped)

    def __call__(self, *arguments: Any) -> Any:
        return self.wrapped(*arguments)


@dataclass(frozen=True)
class SlaMiss:
    """Stands in for a row of Airflow 2's ``sla_miss`` table."""

    dag_id: str
    task_id: str
    execution_date: datetime
    timestamp: datetime
    description: str
    email_sent: bool = False
    notification_sent: bool = False

    def __repr__(self) -> str:
        return str((self.dag_id, self.task_id, self.execution_date.isoformat()))


@dataclass(frozen=True)
class BlockingTaskInstance:
    """Stands in for Airflow 2's ORM task instance. The dates are None where Airflow does not tell them."""

    dag_id: str
    task_id: str
    run_id: str
    map_index: int
    execution_date: datetime
    state: str | None
    start_date: datetime | None
    end_date: datetime | None
    log_url: str
    task: Any

    @property
    def logical_date(self) -> datetime:
        return self.execution_date

    def __repr__(self) -> str:
        index = f" map_index={self.map_index}" if self.map_index >= 0 else ""
        return f"<TaskInstance: {self.dag_id}.{self.task_id} {self.run_id}{index} [{self.state}]>"


def _with_sla(task: Any, watcher: Any) -> Any:
    """Airflow 3 keeps no ``sla`` on a task, and on Airflow 2 ours have been switched off."""
    if task is not None:
        task = copy.copy(task)
        vars(task)["sla"] = getattr(watcher, "migrated_slas", {}).get(task.task_id)
    return task


def legacy_arguments(alert: SlaAlert, run: Run, context: Any) -> dict[str, Any]:
    """Return the five arguments by name, in the order in which they are passed."""
    dag = getattr(context.get("task"), "watched_dag", None) or context["dag"]
    date = pendulum.instance(run.logical_date or run.scheduled_start)
    # An alert about the watcher itself names no task.
    tasks = alert.tasks or (TaskState(run.watcher_id, -1, None),)
    # Old callbacks name slas[0], so failed tasks go first, then other culprits, and tasks with no state go last.
    culprits = {task.task_id for task in alert.blocking}
    ordered = sorted(tasks, key=lambda task: (task.state != "failed", task.task_id not in culprits, task.state is None))
    slas = [
        SlaMiss(alert.dag_id, task_id, date, pendulum.instance(alert.noticed_at), alert.summary)
        for task_id in dict.fromkeys(task.task_id for task in ordered)
    ]

    def stand_in(task: TaskState) -> BlockingTaskInstance:
        return BlockingTaskInstance(
            dag_id=alert.dag_id,
            task_id=task.task_id,
            run_id=alert.run_id or run.run_id,
            map_index=task.map_index,
            execution_date=date,
            state=next((state for state in TaskInstanceState if state.value == task.state), task.state),
            start_date=task.start_date and pendulum.instance(task.start_date),
            end_date=task.end_date and pendulum.instance(task.end_date),
            log_url=link(alert.dag_id, alert.run_id, task.task_id, task.map_index),
            task=_with_sla(dag.task_dict.get(task.task_id), context.get("task")),
        )

    # As in Airflow 2, a late task that is under way blocks too. The list is never empty, since old callbacks take [0].
    under_way = [task for task in alert.tasks if task.state is not None]
    blocking_tis = [stand_in(task) for task in dict.fromkeys([*alert.blocking, *under_way] or tasks)]
    return {
        "dag": dag,
        "task_list": "\n".join(sorted(f"{sla.task_id} on {date.isoformat()}" for sla in slas)),
        "blocking_task_list": "\n".join(f"{ti.task_id} on {date.isoformat()}" for ti in blocking_tis),
        "slas": slas,
        "blocking_tis": blocking_tis,
    }
