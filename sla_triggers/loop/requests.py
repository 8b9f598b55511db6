"""What the loop is told when it starts, and what it can ask its driver for."""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime, timedelta
from enum import Enum
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

from sla_triggers.facts.metadata import Query
from sla_triggers.facts.snapshot import Run, Snapshot, Times, WatcherKey
from sla_triggers.forecast.past_runs import PastRun
from sla_triggers.incidents.silence import Silence
from sla_triggers.judge.alert import SlaAlert
from sla_triggers.judge.set_deadline import Due
from sla_triggers.record.backlog import Backlog
from sla_triggers.record.daily_results import Batch, BatchId
from sla_triggers.record.journal import Log
from sla_triggers.record.metric_series import Metric
from sla_triggers.record.record import Record
from sla_triggers.record.stored_record import StoredRecord
from sla_triggers.spec.choices import FinalState, Place
from sla_triggers.spec.plan import Recipient

T = TypeVar("T")


class Link(Protocol):
    def __call__(self, dag_id: str, run_id: str | None, task_id: str | None, map_index: int = -1, /) -> str:
        """Return the URL in Airflow's UI of a DAG, one of its runs, or the log of a task in that run."""


class StartReason(Enum):
    """Why a loop begins. The value says why a miss that it finds at its first look is reported late."""

    NEW = "the watcher could not start until now"  # The task's execute() was called.
    DEFERRED = "no triggerer was running the watcher at the deadline"  # A trigger has begun.
    HANDED_OFF = "nothing was watching at the deadline"  # The trigger has yielded its event.
    TIMED_OUT = "no triggerer was running the watcher"  # The deferral has timed out.
    TRIGGER_FAILED = "the watcher's trigger failed"
    TRIGGER_FAILED_EARLIER = "the watcher's trigger had failed"  # Since then it has waited on a DateTimeTrigger.
    STANDBY = "the watcher was on its way to a worker"  # See standby.py.
    REDELIVERY = "it is being redelivered"
    RUN_FAILED = "the watcher had been ended with its run, or had never started"  # In the DAG's failure callback.
    OWN_ERROR = "the watcher had an error of its own"
    LOCAL_TEST = "this is a local test"


@dataclass(frozen=True)
class Start:
    place: Place
    reason: StartReason
    #: Why a new watcher starts on a worker, or the error of a trigger or a watcher that failed.
    detail: str | None = None
    #: When the watcher left a worker, and when the scheduler will give up on its trigger.
    deferred_at: datetime | None = None
    timeout_at: datetime | None = None
    #: How long a run whose work has ended is held open for a failing callback.
    retry_for: timedelta = timedelta(0)
    #: A worker knows this even if the record cannot be read.
    run_started_at: datetime | None = None
    #: False on a worker whose task Airflow would fail for good if the process were killed.
    is_retried_if_killed: bool = True
    #: For a standby: the loop before it has ended the task, so the worker that it waits for is the next run's.
    after_end: bool = False

    def standby_after(self, result: HandOff | End) -> Start:
        return replace(self, reason=StartReason.STANDBY, after_end=isinstance(result, End))

    @property
    def on_worker(self) -> bool:
        return self.place == Place.WORKER

    @property
    def is_last_loop(self) -> bool:
        """No loop follows this one, so each callback gets one attempt."""
        return self.reason in (StartReason.REDELIVERY, StartReason.RUN_FAILED, StartReason.OWN_ERROR)

    @property
    def lacks_triggerer(self) -> bool:
        return self.reason in (StartReason.TIMED_OUT, StartReason.TRIGGER_FAILED, StartReason.TRIGGER_FAILED_EARLIER)


@dataclass(frozen=True)
class Loaded:
    run: Run
    stored: Record | None
    #: What ``ReadTimes`` can add to a snapshot.
    times: Times = Times.NOTHING
    #: On a worker: when the DAG's next run is due.
    next_run_at: datetime | None = None
    link: Link = lambda *_: ""
    #: A monitor's cache, which passes from one of its loops to the next within a process.
    kept: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class OwnTask:
    """The watcher's own task instance."""

    state: str | None
    #: The stored record is as this process last read or wrote it.
    record_is_unchanged: bool

    def awaits_worker(self, standby: Start) -> bool:
        """A worker saves the record as it begins, also in a monitor's next run."""
        states = ("success", "skipped") if standby.after_end else ("scheduled", "queued")
        return self.record_is_unchanged and self.state in states


class CannotRunInTriggerer(Exception):
    """Says why a ``TriggererCallback`` has to run on a worker."""


class Overtaken(Exception):
    """A save was refused, because another process has saved the record since this one last read or wrote it."""


class Operation(Generic[T]):
    """A request with a result of type ``T``. Awaiting it pauses a coroutine until a driver has carried it out."""

    def __await__(self) -> Generator[Operation[T], T, T]:
        return (yield self)


@dataclass(frozen=True)
class Load(Operation[Loaded]):
    """Fetch the run's facts and its stored record."""


@dataclass(frozen=True)
class ResolveDeadline(Operation[Due]):
    """Render an SLA's template or call its callable."""

    name: str


@dataclass(frozen=True)
class Read(Operation[Snapshot]):
    """Read task states in about ``after``, or at ``deadline`` if that is sooner."""

    dag_id: str
    run_id: str
    routine_tasks: frozenset[str]
    #: The routine tasks and their ancestors. A read at the deadline takes these, because an alert names the cause.
    all_tasks: frozenset[str]
    with_run_state: bool = False
    after: timedelta = timedelta(0)
    deadline: datetime | None = None
    #: A routine read before this moment, such as the next forecast, is of use only if a task has changed.
    useful_at: datetime | None = None
    #: The states that the watcher has judged. None if it wants the answer of the next routine read in any case.
    last_seen: Snapshot | None = None

    def is_news(self, snapshot: Snapshot) -> bool:
        """If False, a driver may keep the snapshot back and read again. It then sets ``unchanged_until``."""
        if self.last_seen is None or (self.useful_at and snapshot.received_at >= self.useful_at):
            return True
        return self.shows_change(snapshot)

    def shows_change(self, snapshot: Snapshot) -> bool:
        """Only what every read asks for is compared."""
        seen = self.last_seen
        if seen is None or snapshot.run_state != seen.run_state:
            return True
        return any(snapshot.tasks.get(task_id) != seen.tasks.get(task_id) for task_id in self.routine_tasks)

    def unchanged_at(self, moment: datetime) -> Snapshot:
        """Return the snapshot that was kept back at this moment."""
        assert self.last_seen is not None
        return replace(self.last_seen, requested_at=moment, received_at=moment, unchanged_until=None)


@dataclass(frozen=True)
class ReadTimes(Operation[Snapshot]):
    """Add these tasks' exact times to a snapshot. Only on a worker."""

    dag_id: str
    run: Run
    snapshot: Snapshot
    task_ids: frozenset[str]


@dataclass(frozen=True)
class ReadRuns(Operation[Mapping[str, Snapshot]]):
    """Read task states in other runs, once. The snapshots come by run id."""

    dag_id: str
    run_ids: frozenset[str]
    task_ids: frozenset[str]
    with_run_state: bool


@dataclass(frozen=True)
class ReadOwnTask(Operation[OwnTask]):
    """Read the state of the watcher's own task instance."""


@dataclass(frozen=True)
class CountRuns(Operation[tuple[int, int]]):
    """Count the DAG's runs that are running, and those that are queued."""

    dag_id: str


@dataclass(frozen=True)
class UpdateBacklog(Operation[Backlog]):
    """Apply a change, which can be applied twice, to a DAG's backlog. The result is the backlog after it."""

    dag_id: str
    change: Callable[[Backlog], Backlog]


@dataclass(frozen=True)
class UpdateRecord(Operation[Record | None]):
    """Change the record of a watcher that has ended, unless the change gives None. The result is the old record."""

    watcher: WatcherKey
    change: Callable[[Record | None], Record | None]


@dataclass(frozen=True)
class UpdateHistory(Operation[list[PastRun]]):
    """Apply a change, which can be applied twice, to a DAG's past runs. The result is the list after it."""

    #: The watcher's DAG id and task id.
    owner: tuple[str, str]
    dag_id: str
    change: Callable[[Sequence[PastRun]], list[PastRun]]


@dataclass(frozen=True)
class FileResults(Operation[None]):
    """Add a batch to a monitor's daily results, which can be done twice, and delete the results of some old days."""

    monitor_id: str
    batch_id: BatchId
    days: Mapping[date, Batch]
    days_to_delete: Sequence[date]


@dataclass(frozen=True)
class ReadSilences(Operation[list[Silence]]):
    """Read all silences, including any that have ended."""


@dataclass(frozen=True)
class Compute(Operation[T]):
    """Make a call that does no I/O, but is too long for an event loop."""

    call: Callable[[], T]


@dataclass(frozen=True)
class Ask(Operation[list[Any]]):
    """Put some queries to Airflow's metadata, in one request. Use it through ``reader.py``, which has the types."""

    queries: tuple[Query[Any], ...]
    #: For the details of an alert: the driver gives up after this long, with ``TimeoutError``.
    within: timedelta | None = None


@dataclass(frozen=True)
class AwaitLook(Operation[None]):
    """Wait for the next look, or the next try: in ``after``, or at ``deadline`` if that is sooner."""

    after: timedelta
    deadline: datetime | None
    #: As in ``Read``.
    useful_at: datetime | None = None


@dataclass(frozen=True)
class Heartbeat(Operation[None]):
    """Call a ``TriggererCallback`` once, with no alert."""

    recipient: Recipient
    run: Run


@dataclass(frozen=True)
class ImportCallback(Operation[None]):
    """Import a ``TriggererCallback`` now, so that its alert does not wait for that."""

    recipient: Recipient


@dataclass(frozen=True)
class Deliver(Operation[None]):
    """Call one callback once, under the time limit."""

    alert: SlaAlert
    run: Run
    #: The SLA that has the callback. None when a monitor sends the recovery of another DAG's watcher.
    sla_name: str | None
    recipient: Recipient


@dataclass(frozen=True)
class Save(Operation[OwnTask | None]):
    """Store the record. The result is None, or the task whose state kept it from being saved. Raises ``Overtaken``."""

    record: StoredRecord
    only_if_awaiting_worker: bool = False


@dataclass(frozen=True)
class SleepUntil:
    """Wait for this moment, or for the result of an earlier request if that comes first."""

    moment: datetime | None


@dataclass(frozen=True)
class HandOff:
    """Go on somewhere else, with a new loop: from a worker by deferring, from the triggerer by yielding an event."""

    to: Place
    #: When deferring: the trigger's moment, and how long the scheduler is to wait for its event.
    moment: datetime | None = None
    timeout: timedelta | None = None
    #: When deferring: use Airflow's own ``DateTimeTrigger``, and come back to a worker at ``moment``.
    only_wait: bool = False
    #: With ``only_wait``: our own trigger is known to fail.
    trigger_fails: bool = False
    #: When yielding: there is more to do here, for as long as no worker takes over.
    stand_by: bool = False


@dataclass(frozen=True)
class End:
    state: FinalState
    why: str
    #: In the triggerer: there is more to do here, for as long as no worker has begun the next run.
    stand_by: bool = False


Request: TypeAlias = Operation[Any] | Log | Metric | SleepUntil | HandOff | End
