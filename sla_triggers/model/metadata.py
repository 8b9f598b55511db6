"""What a monitor can ask about a whole Airflow, and the answers."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Generic, NamedTuple, Protocol, TypeAlias, TypeVar

from sla_triggers.model.durations import ZoneKey
from sla_triggers.model.graph import Graph
from sla_triggers.model.snapshot import Instance

T = TypeVar("T")

PAGE_SIZE = 100
ACTIVE = ("queued", "running")


class CannotRead(Exception):
    """Its text says why, and is fit for an alert."""


class Misconfigured(CannotRead):
    """Waiting will not help. Its text gives the fix."""


@dataclass(frozen=True)
class Page(Generic[T]):
    items: Sequence[T]
    total: int


class DagInfo(NamedTuple):
    dag_id: str
    tags: frozenset[str] = frozenset()
    is_paused: bool = False
    has_import_errors: bool = False
    #: No DAG file holds it now.
    is_stale: bool = False
    next_run_after: datetime | None = None
    owner: str = ""


class Schedule(NamedTuple):
    timezone: ZoneKey = "UTC"
    #: Gives the first tick after a moment, or None once the DAG has ended. Only a cron schedule has it.
    tick_after: Callable[[datetime], datetime | None] | None = None
    #: Its runs show that ``timezone`` is not its own. The REST API gives Airflow's default zone for every DAG.
    has_other_zone: bool = False


class RunInfo(NamedTuple):
    dag_id: str
    run_id: str
    run_type: str
    state: str
    run_after: datetime
    start: datetime | None = None
    end: datetime | None = None
    #: It was queued later than it was due, as it is after a clear.
    may_be_rerun: bool = False

    @property
    def key(self) -> tuple[str, str]:
        return self.dag_id, self.run_id


class TaskChange(NamedTuple):
    dag_id: str
    run_id: str
    instance: Instance


class AssetInfo(NamedTuple):
    asset_id: int
    name: str
    uri: str
    #: DAG ids and task ids.
    producers: tuple[tuple[str, str], ...] = ()
    #: The DAGs that it schedules.
    consumers: frozenset[str] = frozenset()
    #: ``LONG_AGO`` if it has had none, and None where the list of assets does not tell.
    last_update: datetime | None = None


class AssetEvent(NamedTuple):
    asset_id: int
    at: datetime
    dag_id: str | None = None
    run_id: str | None = None


class Metadata(Protocol):
    """
    A method may be async, or block. What does not exist is None or left out. Failures are ``CannotRead``.

    With ``latest``, a list holds only that many, newest first.
    """

    def dags(self, offset: int) -> Answer[Page[DagInfo]]: ...

    def dag(self, dag_id: str) -> Answer[DagInfo | None]: ...

    def schedule(self, dag_id: str) -> Answer[Schedule]: ...

    def graph(self, dag_id: str) -> Answer[Graph | None]: ...

    def runs(
        self,
        dag_id: str | None = None,
        states: Sequence[str] = (),
        updated_since: datetime | None = None,
        started_since: datetime | None = None,
        latest: int | None = None,
    ) -> Answer[list[RunInfo]]: ...

    def run(self, dag_id: str, run_id: str) -> Answer[RunInfo | None]: ...

    def tasks(self, dag_id: str, run_id: str) -> Answer[list[Instance]]: ...

    def started_tasks(self, since: datetime) -> Answer[list[TaskChange]]: ...

    def ended_tasks(self, since: datetime) -> Answer[list[TaskChange]]: ...

    def assets(self, offset: int) -> Answer[Page[AssetInfo]]: ...

    def events(
        self, asset_id: int | None = None, since: datetime | None = None, latest: int | None = None
    ) -> Answer[list[AssetEvent]]: ...

    def scheduler_is_alive(self) -> Answer[bool]: ...


Answer: TypeAlias = T | Awaitable[T]


class TaskInfo(NamedTuple):
    """What both the REST API and a serialised DAG tell of a task."""

    task_id: str
    downstream: Collection[str]
    class_name: str
    trigger_rule: str


def graph_from(dag_id: str, tasks: Sequence[TaskInfo]) -> Graph:
    """The REST API does not list groups, so they are known by the prefixes of their tasks' ids."""
    upstream: dict[str, set[str]] = {task.task_id: set() for task in tasks}
    groups: dict[str, list[str]] = defaultdict(list)
    for task in tasks:
        for child in task.downstream:
            upstream[child].add(task.task_id)
        for dot in re.finditer(r"\.", task.task_id):
            groups[task.task_id[: dot.start()]].append(task.task_id)
    gates = [task.task_id for task in tasks if task.class_name == "LoopGateOperator"]
    return Graph(
        dag_id=dag_id,
        upstream=upstream,
        downstream={task.task_id: task.downstream for task in tasks},
        groups={group: members for group, members in groups.items() if group not in upstream},
        watchers=frozenset(
            task.task_id for task in tasks if task.class_name in ("SlaWatchOperator", "SlaMonitorOperator")
        ),
        teardowns=frozenset(task.task_id for task in tasks if task.trigger_rule == "all_done_setup_success"),
        is_seen_from_outside=True,
        loop_gates={one: gate for gate in gates for one in groups.get(gate.rpartition(".")[0], ()) if one != gate},
    )
