"""Finds the tasks that late work is waiting for."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TypeVar

from sla_triggers.facts.graph import Edges, reachable
from sla_triggers.facts.snapshot import ENDED, Instance
from sla_triggers.judge.alert import TaskState

Task = TypeVar("Task", bound=Instance | TaskState)


def culprits(tasks: Iterable[Task], *, has_failed: bool) -> list[Task]:
    """Return the tasks to blame, by their ids: those that failed if the work has, and otherwise those under way."""
    if has_failed:
        to_blame = (task for task in tasks if task.state == "failed")
    else:
        to_blame = (task for task in tasks if task.state and task.state not in ENDED)
    return sorted(to_blame, key=lambda task: (task.task_id, task.map_index))


class BlockingTasks:
    """Finds what blocks late tasks. Answers are cached, so each edge is walked once however many SLAs are missed."""

    def __init__(self, tasks: Mapping[str, Sequence[Instance]], upstream: Edges) -> None:
        self._tasks, self._upstream = tasks, upstream
        #: By task id, the task's unfinished ancestors that wait for nothing unfinished themselves.
        self._blockers: dict[str, frozenset[str]] = {}

    def of(self, late: Sequence[Instance]) -> list[Instance]:
        outstanding = {instance.task_id for instance in late if instance.state not in ENDED}
        task_ids = frozenset().union(*map(self._find_blockers, outstanding))
        unfinished = [task for task_id in task_ids for task in self._tasks[task_id] if task.state not in ENDED]
        return unfinished + self._failed_roots({task.task_id for task in late if task.state == "upstream_failed"})

    def _failed_roots(self, task_ids: set[str]) -> list[Instance]:
        if not task_ids:
            return []
        ancestors = reachable(task_ids, self._edges_of_upstream_failed)
        return [task for task_id in ancestors for task in self._tasks.get(task_id, ()) if task.state == "failed"]

    @cached_property
    def _edges_of_upstream_failed(self) -> Edges:
        return {
            task_id: self._upstream.get(task_id, ())
            for task_id, instances in self._tasks.items()
            if any(instance.state == "upstream_failed" for instance in instances)
        }

    def _find_blockers(self, task_id: str) -> frozenset[str]:
        stack = [task_id]  # A chain can be thousands of tasks long, which is too deep for recursion.
        while stack:
            current = stack[-1]
            if current in self._blockers:
                stack.pop()
                continue
            parents = [parent for parent in self._upstream.get(current, ()) if self._is_unfinished(parent)]
            if unsearched := [parent for parent in parents if parent not in self._blockers]:
                stack += unsearched
            else:  # A parent that nothing blocks is itself the blocker.
                self._blockers[current] = frozenset().union(*(self._blockers[parent] or {parent} for parent in parents))
        return self._blockers[task_id]

    def _is_unfinished(self, task_id: str) -> bool:
        return any(instance.state not in ENDED for instance in self._tasks.get(task_id, ()))
