"""One of a monitor's SLAs, and what it makes owed."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import NamedTuple

from sla_triggers.model.alert import Cause
from sla_triggers.model.business_hours import Limit
from sla_triggers.model.choices import IfFailed, IfSkipped, Outcome, Reason, Since, Until
from sla_triggers.model.labels import Labels
from sla_triggers.model.learned import Learned
from sla_triggers.model.progress import Case, Progress
from sla_triggers.model.time_of_day import TimeOfDay


@dataclass(frozen=True)
class Promise:
    """An SLA of a monitor, in values that can be sent to the triggerer."""

    name: str
    due: Limit | TimeOfDay
    #: DAG selectors, and task ids or globs within each match; or else asset names or globs.
    dags: tuple[str, ...] = ()
    tasks: tuple[str, ...] = ()
    assets: tuple[str, ...] = ()
    #: None with a time of day.
    since: Since | None = None
    until: Until = Until.FINISHED
    if_failed: IfFailed = IfFailed.MISS
    if_skipped: IfSkipped = IfSkipped.MET
    warn_before: timedelta | None = None
    #: In place of the duration in ``due``.
    learned: Learned | None = None
    predict: float = 0
    remind_every: timedelta | None = None
    labels: Labels = field(default_factory=dict)
    target: float | None = None

    @property
    def spans_runs(self) -> bool:
        """It is kept by any update, rather than by each run."""
        return self.since in (None, Since.LAST_UPDATE)


class Subject(NamedTuple):
    """One DAG or asset that a promise is about."""

    name: str
    is_asset: bool = False

    def __str__(self) -> str:
        return f"asset {self.name}" if self.is_asset else self.name


class DutyKey(NamedTuple):
    sla: str
    subject: Subject
    #: What the deadline counts from: the last update, the deadline before, a tick of the schedule or a run's start.
    origin: datetime
    #: Only for a run that no tick owes.
    run_id: str = ""


@dataclass(frozen=True)
class Duty:
    """One thing that is owed under a promise: an update by some time, or one run."""

    key: DutyKey
    progress: Progress
    #: None until there is a run.
    run_id: str | None = None
    #: The duty that follows this one has been made.
    has_successor: bool = False
    #: The cases that have missed and not recovered.
    open_cases: frozenset[str] = frozenset()
    #: Its outcome is among the results. It is kept only in case of a repair.
    is_reported: bool = False
    #: As of its last warning or miss.
    cause: Cause | None = None


@dataclass(frozen=True)
class Result:
    """A duty's line in reports."""

    key: DutyKey
    run_id: str | None
    case: Case
    labels: Labels = field(default_factory=dict)
    target: float | None = None
    cause: Cause | None = None

    @classmethod
    def of(cls, duty: Duty, promise: Promise) -> Result:
        case = duty.progress.worst
        if case.outcome == Outcome.MISSED and promise.since == Since.LAST_UPDATE:
            case = replace(case, reason=Reason.STALE.value)
        return cls(duty.key, duty.run_id, case, duty.progress.labels, promise.target, duty.cause)


@dataclass(frozen=True)
class SharedIncident:
    incident_id: str
    #: The SLA of each miss in it, by the miss's own incident id.
    members: Mapping[str, str]


class OpenWarning(NamedTuple):
    #: None if it is about all the SLAs.
    sla: str | None
    incident_id: str


@dataclass
class MonitorState:
    """What a monitor carries through restarts, and from one of its runs to the next."""

    #: All that happened before this has been judged.
    read_until: datetime | None = None
    #: Also those that were edited away while something is still owed under them.
    promises: dict[str, Promise] = field(default_factory=dict)
    first_seen: dict[tuple[str, Subject], datetime] = field(default_factory=dict)
    duties: dict[DutyKey, Duty] = field(default_factory=dict)
    #: The duties of runs that can still be read again, so that they are not made twice.
    decided: dict[DutyKey, tuple[str, datetime]] = field(default_factory=dict)
    #: By cause.
    incidents: dict[str, SharedIncident] = field(default_factory=dict)
    #: The ``unverified`` warnings that are out, so that each is sent once.
    warned_of: dict[str, OpenWarning] = field(default_factory=dict)
    #: How many of those have been closed. It gives the next one an id that is new, and the same after a crash.
    closed_warnings: int = 0
    #: These two are of the monitor's present run only.
    results: list[Result] = field(default_factory=list)
    is_over: bool = False

    def copy(self) -> MonitorState:
        return MonitorState(**{name: copy.copy(value) for name, value in vars(self).items()})
