"""A DAG's tasks and edges, and which of the tasks an SLA covers."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from typing import NamedTuple

from sla_triggers.text.durations import ZoneKey
from sla_triggers.text.errors import nearest, refusal
from sla_triggers.text.names import NOT, is_glob, split_selectors

Edges = Mapping[str, Collection[str]]


def reachable(start: Iterable[str], edges: Edges) -> set[str]:
    """Return ``start`` and all that the edges lead to from there."""
    seen = set(start)
    todo = list(seen)
    while todo:
        for neighbour in edges.get(todo.pop(), ()):
            if neighbour not in seen:
                seen.add(neighbour)
                todo.append(neighbour)
    return seen


@dataclass(frozen=True)
class Target:
    """A watched task, group or asset. Only ids are kept, because Airflow copies and pickles operators."""

    node_id: str
    dag_id: str | None = None
    is_asset: bool = False


class OtherDag(NamedTuple):
    """The DAG that a sensor waits for, or that a task triggers."""

    dag_id: str
    #: The tasks or the group that a sensor waits for. None is for a trigger, and empty is the whole run.
    awaited: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Graph:
    dag_id: str
    upstream: Edges
    downstream: Edges
    groups: Edges = field(default_factory=dict)
    watchers: frozenset[str] = frozenset()
    #: Teardowns whose failure Airflow ignores when it gives the run its state.
    teardowns: frozenset[str] = frozenset()
    #: For each task in a task-group loop, the task that decides whether there is another pass.
    loop_gates: Mapping[str, str] = field(default_factory=dict)
    timezone: ZoneKey = "UTC"
    owner: str = ""
    #: Tasks that do no work, such as ``start`` and ``end``.
    empty: frozenset[str] = frozenset()
    #: Sensors in reschedule mode. Airflow 3 overwrites their start at each poke.
    rescheduling: frozenset[str] = frozenset()
    fail_fast: bool = False
    #: It is watched by a companion or a monitor, which no task of it can be waiting for.
    is_seen_from_outside: bool = False
    #: By task id. An id that is a template and has never been rendered is left out.
    other_dags: Mapping[str, OtherDag] = field(default_factory=dict)
    #: If so, ``other_dags`` can change with no edit to the DAG.
    has_templated_ids: bool = False
    #: Of a monitor's plan.
    digest: str = ""
    depends_on_past: frozenset[str] = frozenset()

    @cached_property
    def unwatchable(self) -> set[str]:
        """These wait for a watcher, so a watcher that waited for them would hold the run for ever."""
        return set(self.watchers) if self.is_seen_from_outside else reachable(self.watchers, self.downstream)

    def work_before(self, task_id: str) -> set[str]:
        return reachable([task_id], self.upstream) - self.empty - self.watchers

    def refuse_misleading_edges(self, watcher_id: str, watch: Sequence[Target] | None, watched: set[str]) -> None:
        """:param watched: What ``watch`` selects."""
        if awaited := self.work_before(watcher_id) & watched:
            problem = f"follows {min(awaited)!r}, which it watches, so it would not start while that is late"
            raise refusal("task_id", watcher_id, problem, "Remove the edges into the watcher; it needs none")
        wanted, unwanted = split_selectors(one.node_id for one in watch or ())
        globs = list(filter(is_glob, wanted or ["*"]))
        for task_id in sorted(self.unwatchable - self.watchers - self.empty - self._named(unwanted)):
            if any(fnmatchcase(task_id, glob) for glob in globs):
                problem = f"would leave out {task_id!r}, which follows a watcher"
                fix = "Remove the edges out of the watcher, or name the tasks to watch in watch="
                raise refusal("watch", watch and globs[0], problem, fix)

    def select(self, watch: Sequence[Target] | None) -> tuple[set[str], set[str]]:
        """Return the watched tasks, and those among them whose failure is a failure of the work."""
        _, unwanted = split_selectors(one.node_id for one in watch or ())
        for node_id in (one for one in unwanted if not (is_glob(one) or self._named([one]))):
            fix = f"The nearest is {nearest(node_id, self.upstream.keys() | self.groups.keys())!r}"
            raise refusal("watch", NOT + node_id, f"is not a task or group of DAG {self.dag_id!r}", fix)
        tasks, decisive = self._select([one for one in watch or () if not one.node_id.startswith(NOT)], unwanted)
        if not tasks:
            problem = f"leaves DAG {self.dag_id!r} with no task to watch"
            raise refusal("watch", unwanted or None, problem, "Add a task that is not downstream of a watcher")
        return tasks, decisive

    def select_any(self, patterns: Sequence[str]) -> tuple[set[str], set[str]]:
        """As ``select``, for a monitor. One SLA covers many DAGs there, and each need not have every task."""
        tasks: set[str] = set()
        decisive: set[str] = set()
        wanted, unwanted = split_selectors(patterns)
        for targets in [[Target(one)] for one in wanted] or [[]]:
            with contextlib.suppress(ValueError):
                found = self._select(targets, unwanted)
                tasks, decisive = tasks | found[0], decisive | found[1]
        return tasks, decisive

    def _select(self, wanted: Sequence[Target], unwanted: Sequence[str]) -> tuple[set[str], set[str]]:
        left_out = self._named(unwanted)
        tasks = set() if wanted else self.upstream.keys() - self.unwatchable - left_out
        decisive = self._leaves(tasks)
        for target in (match for given in wanted for match in self._matches(given)):
            members = self._members(target) - left_out
            tasks |= members
            decisive |= self._leaves(members) if target.node_id in self.groups else members
        return tasks, decisive

    def _named(self, patterns: Sequence[str]) -> set[str]:
        """Return the tasks that these ids or globs match, or that are in a group that they match."""
        found = (one for pattern in patterns for one in (*self.upstream, *self.groups) if fnmatchcase(one, pattern))
        return {task_id for one in found for task_id in self.groups.get(one, [one])}

    def _matches(self, target: Target) -> list[Target]:
        if not is_glob(target.node_id):
            return [target]
        groups = {one for one, members in self.groups.items() if members and self.unwatchable.isdisjoint(members)}
        candidates = self.upstream.keys() - self.unwatchable | groups
        if matches := [Target(one) for one in candidates if fnmatchcase(one, target.node_id)]:
            return matches
        suggestion = nearest(target.node_id, candidates)
        fix = f"The nearest id is {suggestion!r}" if suggestion else "Add a task to the DAG"
        raise refusal("watch", target.node_id, f"matches no task or group of DAG {self.dag_id!r}", fix)

    def _members(self, target: Target) -> set[str]:
        node_id = target.node_id
        if target.dag_id not in (None, self.dag_id):
            fix = f"Watch a task of {self.dag_id!r}, or put the watcher in that DAG"
            raise refusal("watch", node_id, f"belongs to DAG {target.dag_id!r}", fix)
        if node_id in self.groups:
            members = set(self.groups[node_id]) - self.watchers
        elif node_id in self.upstream:
            members = {node_id}
        else:
            suggestion = nearest(node_id, (self.upstream.keys() | self.groups.keys()) - self.unwatchable)
            fix = f"The nearest is {suggestion!r}" if suggestion else "Add the task to the DAG"
            raise refusal("watch", node_id, f"is not a task or group of DAG {self.dag_id!r}", fix)
        if not members:
            raise refusal("watch", node_id, "is a group with no task to watch", "Add a task to it")
        if stuck := members & self.unwatchable:
            problem = f"covers {min(stuck)!r}, which is a watcher or downstream of one"
            raise refusal("watch", node_id, problem, "Watch other tasks, or remove the edge from the watcher")
        return members

    def _leaves(self, tasks: set[str]) -> set[str]:
        counted = tasks - self.teardowns or tasks
        return {task_id for task_id in counted if counted.isdisjoint(self.downstream[task_id])}
