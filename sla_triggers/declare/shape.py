"""Reads a DAG's shape into the core's terms."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from sla_triggers.compat import DAG
from sla_triggers.core.graph import Graph
from sla_triggers.core.words import refusal


def is_watcher(task: object) -> bool:
    return getattr(task, "is_sla_watcher", False) is True


def require_dag(value: object) -> None:
    if not isinstance(value, DAG):
        raise refusal("dag", value, "is not a DAG", "Pass the DAG; for a @dag function, call it and pass the result")


def graph_of(dag: Any) -> Graph:
    tasks = dag.task_dict
    groups = dag.task_group.get_task_group_dict()
    return Graph(
        dag_id=dag.dag_id,
        upstream={task_id: task.upstream_task_ids for task_id, task in tasks.items()},
        downstream={task_id: task.downstream_task_ids for task_id, task in tasks.items()},
        groups={group_id: list(_task_ids_in(group)) for group_id, group in groups.items() if group_id},
        watchers=frozenset(task_id for task_id, task in tasks.items() if is_watcher(task)),
        teardowns=frozenset(
            task_id for task_id, task in tasks.items() if task.is_teardown and not task.on_failure_fail_dagrun
        ),
    )


def _task_ids_in(group: Any) -> Iterator[str]:
    for child in group.children.values():
        yield from _task_ids_in(child) if hasattr(child, "children") else [child.task_id]


def rescheduling_tasks(dag: Any) -> set[str]:
    """Airflow 3 overwrites the start of such a sensor at each poke."""
    return {
        task.task_id for task in dag.tasks if getattr(task, "partial_kwargs", vars(task)).get("mode") == "reschedule"
    }
