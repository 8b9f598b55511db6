"""Finds the tasks that late work is waiting for."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from sla_triggers.facts.graph import Edges, reachable
from sla_triggers.facts.snapshot import ENDED, Instance
from sla_triggers.judge.alert import TaskState


def culprits(tasks: Iterable[Instance | TaskState], *, has_failed: bool) -> list[str]:
    """Return the ids of the tasks to blame: those that failed if the work has, and otherwise those under way."""
    if has_failed:
        return [task.task_id for task in tasks if task.state == "failed"]
    return [task.task_id for task in tasks if task.state and task.state not in ENDED]


class BlockingTasks:
    """Walks each edge once however many SLAs are missed in one look."""

    def __init__(self, tasks: Mapping[str, Sequence[Instance]], upstream: Edges) -> None:
        self._tasks, self._upstream = tasks, upstream
        self._found: dict[str, frozenset[str]] = {}

    def of(self, late: Sequence[Instance]) -> list[Instance]:
        outstanding = {instance.task_id for instance in late if instance.state not in ENDED}
        task_ids = frozenset().union(*map(self._search, outstanding))
        unfinished = [one for task_id in task_ids for one in self._tasks[task_id] if one.state not in ENDED]
        return unfinished + self._failed_roots({one.task_id for one in late if one.state == "upstream_failed"})

    def _failed_roots(self, task_ids: set[str]) -> list[Instance]:
        if not task_ids:
            return []
        above = reachable(task_ids, self._edges_of_upstream_failed)
        return [one for task_id in above for one in self._tasks.get(task_id, ()) if one.state == "failed"]

    @cached_property
    def _edges_of_upstream_failed(self) -> Edges:
        return {
            task_id: self._upstream.get(task_id, ())
            for task_id, instances in self._tasks.items()
            if any(one.state == "upstream_failed" for one in instances)
        }

    def _search(self, task_id: str) -> frozenset[str]:
        stack = [task_id]  # Not recursion: a chain can be thousands of tasks long.
        while stack:
            current = stack[-1]
            if current in self._found:
                stack.pop()
                continue
            parents = [parent for parent in self._upstream.get(current, ()) if self._unfinished(parent)]
            if unsearched := [parent for parent in parents if parent not in self._found]:
                stack += unsearched
            else:
                self._found[current] = frozenset().union(*(self._found[parent] or {parent} for parent in parents))
        return self._found[task_id]

    def _unfinished(self, task_id: str) -> bool:
        return any(instance.state not in ENDED for instance in self._tasks.get(task_id, ()))
