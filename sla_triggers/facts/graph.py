"""A DAG's tasks and edges, and which of the tasks an SLA covers."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from typing import NamedTuple

from sla_triggers.text.durations import ZoneKey
from sla_triggers.text.errors import nearest, refusal
from sla_triggers.text.names import EXCLUDE_PREFIX, is_glob, split_selectors

Edges = Mapping[str, Collection[str]]


def reachable(start: Iterable[str], edges: Edges) -> set[str]:
    """Return ``start`` and all that the edges lead to from there."""
    seen = set(start)
    to_visit = list(seen)
    while to_visit:
        for neighbour in edges.get(to_visit.pop(), ()):
            if neighbour not in seen:
                seen.add(neighbour)
                to_visit.append(neighbour)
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
    #: The tasks or the group that a sensor waits for. Empty is the whole run. A triggering task has None.
    awaited: tuple[str, ...] | None = None


class WatchedTasks(NamedTuple):
    tasks: frozenset[str]
    #: The tasks whose failure is a failure of the work.
    decisive: frozenset[str]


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
    #: Sensors in any mode.
    sensors: frozenset[str] = frozenset()
    fail_fast: bool = False
    #: True if a companion or a monitor watches the DAG. None of the DAG's tasks can be waiting for either.
    is_seen_from_outside: bool = False
    #: The DAG that each task waits for or triggers. A DAG id that is a template and was never rendered is left out.
    other_dags: Mapping[str, OtherDag] = field(default_factory=dict)
    #: True if an id in ``other_dags`` is a template, and so can change with no edit to the DAG.
    has_templated_ids: bool = False
    #: If this DAG is a monitor, the hash of its plan. The hash changes when its SLAs are edited.
    digest: str = ""
    depends_on_past: frozenset[str] = frozenset()

    @cached_property
    def unwatchable(self) -> set[str]:
        """The watchers, and the tasks that wait for one. A watcher that waited for them would never end."""
        return set(self.watchers) if self.is_seen_from_outside else reachable(self.watchers, self.downstream)

    def work_before(self, task_id: str) -> set[str]:
        """Return the task and its ancestors, without watchers and without tasks that do no work."""
        return reachable([task_id], self.upstream) - self.empty - self.watchers

    def refuse_misleading_edges(self, watcher_id: str, watch: Sequence[Target] | None, watched: Set[str]) -> None:
        """Refuse edges that make a watcher wait for its ``watched`` tasks, or that hide a task from ``watch``."""
        if awaited := self.work_before(watcher_id) & watched:
            problem = f"follows {min(awaited)!r}, which it watches, so it would not start while that is late"
            raise refusal("task_id", watcher_id, problem, "Remove the edges into the watcher; it needs none")
        wanted, unwanted = split_selectors(target.node_id for target in watch or ())
        globs = list(filter(is_glob, wanted or ["*"]))
        for task_id in sorted(self.unwatchable - self.watchers - self.empty - self._tasks_matching(unwanted)):
            if any(fnmatchcase(task_id, glob) for glob in globs):
                problem = f"Task {task_id!r} follows a watcher, so {watcher_id!r} cannot watch it"
                raise ValueError(f"{problem}. Remove the edges out of the watcher, or name other tasks in watch=.")

    def select(self, watch: Sequence[Target] | None) -> WatchedTasks:
        """Return what a watcher's ``watch=`` covers, and refuse an id that this DAG does not have."""
        _, unwanted = split_selectors(target.node_id for target in watch or ())
        for node_id in unwanted:
            if not is_glob(node_id) and not self._tasks_matching([node_id]):
                fix = f"The nearest is {nearest(node_id, self.upstream.keys() | self.groups.keys())!r}"
                raise refusal("watch", EXCLUDE_PREFIX + node_id, f"is not a task or group of DAG {self.dag_id!r}", fix)
        selected = self._select(
            [target for target in watch or () if not target.node_id.startswith(EXCLUDE_PREFIX)], unwanted
        )
        if selected.tasks:
            return selected
        if unwanted:
            problem = f"leaves DAG {self.dag_id!r} with no task to watch"
            raise refusal("watch", [EXCLUDE_PREFIX + node_id for node_id in unwanted], problem, "Leave out fewer")
        if self.unwatchable - self.watchers:
            problem = f"Every task of DAG {self.dag_id!r} is downstream of a watcher, so there is no task to watch"
            raise ValueError(f"{problem}. Remove the edges out of the watcher; it needs none.")
        raise ValueError(f"DAG {self.dag_id!r} has no task to watch. Add one.")

    def select_existing(self, patterns: Sequence[str]) -> WatchedTasks:
        """Return what a monitor's ``watch=`` covers. One SLA spans many DAGs there, so an id may be missing."""
        key = tuple(patterns)
        if key not in self._selections:
            self._selections[key] = self._select_existing(key)
        return self._selections[key]

    @cached_property
    def _selections(self) -> dict[tuple[str, ...], WatchedTasks]:
        """A monitor needs the same selection at each look, and making one takes a pass over all of the tasks."""
        return {}

    def _select_existing(self, patterns: Sequence[str]) -> WatchedTasks:
        wanted, unwanted = split_selectors(patterns)
        if not wanted:
            return self._select([], unwanted)
        tasks: set[str] = set()
        decisive: set[str] = set()
        for pattern in wanted:
            with contextlib.suppress(ValueError):
                selected = self._select([Target(pattern)], unwanted)
                tasks |= selected.tasks
                decisive |= selected.decisive
        return WatchedTasks(frozenset(tasks), frozenset(decisive))

    def _select(self, wanted: Sequence[Target], unwanted: Sequence[str]) -> WatchedTasks:
        left_out = self._tasks_matching(unwanted)
        tasks = set() if wanted else self.upstream.keys() - self.unwatchable - left_out
        decisive = self._leaves(tasks)
        for target in itertools.chain.from_iterable(map(self._expand_glob, wanted)):
            members = self._watchable_tasks_of(target) - left_out
            tasks |= members
            decisive |= self._leaves(members) if target.node_id in self.groups else members
        return WatchedTasks(frozenset(tasks), frozenset(decisive))

    def _tasks_matching(self, patterns: Sequence[str]) -> set[str]:
        """Return the tasks that these ids or globs match, or that are in a group that they match."""
        nodes = (node for pattern in patterns for node in (*self.upstream, *self.groups) if fnmatchcase(node, pattern))
        return {task_id for node in nodes for task_id in self.groups.get(node, [node])}

    def _expand_glob(self, target: Target) -> list[Target]:
        if not is_glob(target.node_id):
            return [target]
        groups = {group for group, members in self.groups.items() if members and self.unwatchable.isdisjoint(members)}
        candidates = (self.upstream.keys() - self.unwatchable) | groups
        if matches := [Target(node_id) for node_id in candidates if fnmatchcase(node_id, target.node_id)]:
            return matches
        suggestion = nearest(target.node_id, candidates)
        fix = f"The nearest id is {suggestion!r}" if suggestion else "Add a task to the DAG"
        raise refusal("watch", target.node_id, f"matches no task or group of DAG {self.dag_id!r}", fix)

    def _watchable_tasks_of(self, target: Target) -> set[str]:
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
        if unwatchable := members & self.unwatchable:
            problem = f"covers {min(unwatchable)!r}, which is a watcher or downstream of one"
            raise refusal("watch", node_id, problem, "Watch other tasks, or remove the edge from the watcher")
        return members

    def _leaves(self, tasks: set[str]) -> set[str]:
        counted = (tasks - self.teardowns) or tasks
        return {task_id for task_id in counted if counted.isdisjoint(self.downstream[task_id])}
