"""What Airflow tells us: the facts of a run, and the states of its tasks at one look."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from enum import Enum, auto
from typing import NamedTuple

SUCCEEDED = frozenset({"success", "skipped", "removed"})
FAILED = frozenset({"failed", "upstream_failed"})
ENDED = SUCCEEDED | FAILED
#: Every other state, including any that a later Airflow adds, shows that the task has started.
UNSTARTED = frozenset({None, "scheduled", "queued", "upstream_failed", "skipped", "removed"})

#: The state given to a run that does not exist.
NO_RUN = "missing"
#: The state of a run that a timeout or fail-fast has ended, together with the watcher in it.
CUT_SHORT = "cut short"
#: The start of a task whose real start is unknown. It is so early that it is never evidence of a miss.
LONG_AGO = datetime.min.replace(tzinfo=timezone.utc)
NEVER = datetime.max.replace(tzinfo=timezone.utc)


class Times(Enum):
    """The times that a worker could add to a snapshot. It adds ``NOTHING`` to one that has its times already."""

    NOTHING = auto()
    DURATIONS = auto()
    EXACT = auto()


class Instance(NamedTuple):
    """One task instance. The times are None where Airflow does not tell them."""

    task_id: str
    map_index: int = -1
    state: str | None = None
    start: datetime | None = None
    end: datetime | None = None
    #: True if ``start`` is the first try's. Airflow overwrites the start at a retry.
    start_is_first: bool = False
    #: How long the last try took, where Airflow tells that but neither the start nor the end.
    duration: timedelta | None = None
    #: For an instance that waits to retry: the number of the try that failed, and of the last try allowed.
    tries: tuple[int, int] | None = None


class RunAttempts(NamedTuple):
    #: For each task instance, its attempts from the first to the current one. A retry or a clear begins an attempt.
    instances: Sequence[Sequence[Instance]]
    has_failed: bool = False


@dataclass(frozen=True, slots=True)
class Snapshot:
    """States that were true at some instant between ``requested_at`` and ``received_at``."""

    requested_at: datetime
    received_at: datetime
    tasks: Mapping[str, Sequence[Instance]]
    #: The run's state is read only when the run is watched from outside. It can be ``NO_RUN``.
    run_state: str | None = None
    #: True if the instances have every start and end that Airflow has stored.
    has_times: bool = False
    #: The last read that still showed the watcher's earlier states, if the watcher was not woken for that read.
    unchanged_until: datetime | None = None


def must_read_tasks_again(run_state: str, *, had_tasks: bool) -> bool:
    """
    A run's state is read after its tasks: a failing run skips them, and a skip must not be seen without that failure.

    But a run that failed between the two reads would make work that has just succeeded look cut short, and one that was
    created between them would look as if it had no such tasks.
    """
    return run_state == "failed" or (run_state != NO_RUN and not had_tasks)


class WatcherKey(NamedTuple):
    dag_id: str
    run_id: str
    task_id: str


@dataclass(frozen=True, slots=True)
class Run:
    """The run that holds the watcher. A companion's run has the same id as the run that it watches."""

    dag_id: str
    run_id: str
    watcher_id: str
    run_type: str
    started_at: datetime
    scheduled_start: datetime
    logical_date: datetime | None = None
    cleared: bool = False
    #: The watched run's page in the UI.
    url: str = ""
    #: When the watched DAG's next run is due to start, if a companion or a time of day needs to know.
    next_start: datetime | None = None
    #: How much later on the wall clock the run is scheduled, if daylight saving skipped its usual time.
    tick_moved_by: timedelta = field(default=timedelta(0), compare=False)

    @property
    def watcher(self) -> WatcherKey:
        return WatcherKey(self.dag_id, self.run_id, self.watcher_id)


def by_task(instances: Iterable[Instance]) -> dict[str, list[Instance]]:
    grouped: dict[str, list[Instance]] = {}
    for instance in instances:
        grouped.setdefault(instance.task_id, []).append(instance)
    return grouped
