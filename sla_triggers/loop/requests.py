"""What the loop is told, and what it asks for. Each request's docstring names its result."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import Enum
from typing import Any, TypeAlias, TypeVar

from sla_triggers.facts.metadata import Query
from sla_triggers.facts.snapshot import Run, Snapshot, Times, WatcherKey
from sla_triggers.forecast.past_runs import PastRun
from sla_triggers.judge.alert import SlaAlert
from sla_triggers.record.backlog import Backlog
from sla_triggers.record.record import Record
from sla_triggers.record.stored_record import StoredRecord
from sla_triggers.record.watcher_record import WatcherRecord
from sla_triggers.spec.choices import FinalState, Place
from sla_triggers.spec.plan import Recipient

Link: TypeAlias = Callable[[str, str | None, str | None], str]


T = TypeVar("T")
#: Work that takes several requests: it yields each, and is sent its result.
Steps: TypeAlias = Generator[Any, Any, T]


class StartReason(Enum):
    """Why a loop begins. The value says why a miss that it finds at its first look is reported late."""

    NEW = "the watcher could not start until now"
    DEFERRED = "no triggerer was running the watcher at the deadline"
    HANDED_OFF = "nothing was watching at the deadline"
    TIMED_OUT = "no triggerer was running the watcher"
    TRIGGER_FAILED = "the watcher's trigger failed"
    TRIGGER_FAILED_EARLIER = "the watcher's trigger had failed"
    STANDBY = "the watcher was on its way to a worker"
    REDELIVERY = "it is being redelivered"
    RUN_FAILED = "the watcher had been ended with its run, or had never started"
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
    #: On a worker, which knows it even if the record cannot be read.
    run_started_at: datetime | None = None

    @property
    def on_worker(self) -> bool:
        return self.place == Place.WORKER

    @property
    def is_last(self) -> bool:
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
    #: For a monitor: gives the UI's page of a DAG, a run or a task.
    link: Link = lambda *_: ""
    #: For a monitor: the same dict that its last loop in this process had, for what it need not read again.
    kept: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class OwnTask:
    """The watcher's own task instance."""

    state: str | None
    #: The stored record is as this process last read or wrote it.
    record_is_unchanged: bool

    @property
    def awaits_worker(self) -> bool:
        return self.record_is_unchanged and self.state in ("scheduled", "queued")


class CannotRunInTriggerer(Exception):
    """Its text says why a ``TriggererCallback`` has to run on a worker."""


class Overtaken(Exception):
    """A save was refused, because another process has saved the record since this one last read or wrote it."""


@dataclass(frozen=True)
class Load:
    """Fetch the run's facts and its stored record. Result: ``Loaded``."""


@dataclass(frozen=True)
class ResolveDeadline:
    """Render an SLA's template or call its callable. Result: ``Due``."""

    name: str


@dataclass(frozen=True)
class Read:
    """Read task states in about ``after``, or at ``deadline`` if that is sooner. Result: ``Snapshot``."""

    dag_id: str
    run_id: str
    routine_tasks: frozenset[str]
    #: To be read instead at the deadline.
    all_tasks: frozenset[str]
    with_run_state: bool = False
    after: timedelta = timedelta(0)
    deadline: datetime | None = None
    #: Until then, a routine read is of no use unless a task has changed.
    useful_at: datetime | None = None


@dataclass(frozen=True)
class ReadTimes:
    """Add these tasks' exact times to a snapshot. Only on a worker. Result: ``Snapshot``."""

    dag_id: str
    run: Run
    snapshot: Snapshot
    task_ids: frozenset[str]


@dataclass(frozen=True)
class ReadRuns:
    """Read task states in other runs, once. Result: a ``Snapshot`` by run id."""

    dag_id: str
    run_ids: frozenset[str]
    task_ids: frozenset[str]
    with_run_state: bool


@dataclass(frozen=True)
class ReadOwnTask:
    """Result: ``OwnTask``."""


@dataclass(frozen=True)
class CountRuns:
    """Result: how many of the DAG's runs are running, and how many are queued."""

    dag_id: str


@dataclass(frozen=True)
class UpdateBacklog:
    """Apply a change, which can be applied twice, to a DAG's backlog. Result: the backlog after it."""

    dag_id: str
    change: Callable[[Backlog], Backlog]


@dataclass(frozen=True)
class UpdateRecord:
    """Change the record of a watcher that has ended; a change that gives None leaves it. Result: what was stored."""

    watcher: WatcherKey
    change: Callable[[WatcherRecord | None], WatcherRecord | None]


@dataclass(frozen=True)
class UpdateHistory:
    """Apply a change, which can be applied twice, to what a watcher keeps of a DAG's past. Result: that, after it."""

    #: The watcher's DAG id and task id.
    owner: tuple[str, str]
    dag_id: str
    change: Callable[[Sequence[PastRun]], list[PastRun]]


@dataclass(frozen=True)
class ReadSilences:
    """Result: a list of ``Silence``."""


@dataclass(frozen=True)
class Compute:
    """Make a call that does no I/O, but is too long for an event loop. Result: what it returns."""

    call: Callable[[], Any]


@dataclass(frozen=True)
class Ask:
    """Put some queries to Airflow's metadata, in one request. Result: a list of their answers."""

    queries: tuple[Query[Any], ...]


@dataclass(frozen=True)
class AwaitLook:
    """Wait for the next look, or the next try: in ``after``, or at ``deadline`` if that is sooner. Result: None."""

    after: timedelta
    deadline: datetime | None
    #: As in ``Read``.
    useful_at: datetime | None = None


@dataclass(frozen=True)
class Heartbeat:
    """Call a ``TriggererCallback`` once, with no alert. Result: None."""

    recipient: Recipient
    run: Run


@dataclass(frozen=True)
class ImportCallback:
    """Import a ``TriggererCallback`` now, so that its alert does not wait for that. Result: None."""

    recipient: Recipient


@dataclass(frozen=True)
class Deliver:
    """Call one callback once, under the time limit. Result: None."""

    alert: SlaAlert
    run: Run
    #: The SLA that has the callback. None when a monitor sends the recovery of another DAG's watcher.
    sla_name: str | None
    recipient: Recipient


@dataclass(frozen=True)
class Save:
    """Result: None, or the ``OwnTask`` that kept it from being saved. A monitor's can raise ``Overtaken``."""

    record: StoredRecord
    only_if_awaiting_worker: bool = False


@dataclass(frozen=True)
class Log:
    """No result."""

    level: int
    text: str


@dataclass(frozen=True)
class Metric:
    """Count an event or, with a duration, time it. No result."""

    name: str
    dag_id: str
    duration: timedelta | None = None


@dataclass(frozen=True)
class SleepUntil:
    """Wait for this moment, or for the result of an earlier request if that comes first. No result."""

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


Work: TypeAlias = (
    Load
    | ResolveDeadline
    | Read
    | ReadTimes
    | ReadRuns
    | ReadOwnTask
    | CountRuns
    | UpdateBacklog
    | UpdateRecord
    | UpdateHistory
    | ReadSilences
    | Compute
    | Ask
    | AwaitLook
    | Heartbeat
    | ImportCallback
    | Deliver
    | Save
)
Request: TypeAlias = Work | Log | Metric | SleepUntil | HandOff | End
