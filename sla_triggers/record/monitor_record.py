"""The record of a monitor: what is owed, and what has been decided in its present run."""

from __future__ import annotations

import copy
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from sla_triggers.incidents.delivery import Delivery
from sla_triggers.judge.alert import Cause, SlaAlert
from sla_triggers.judge.deadline import EMPTY, Progress, with_changes
from sla_triggers.judge.result import Result, result_of
from sla_triggers.record.record import Record
from sla_triggers.spec.choices import DeliveryStatus, Event, Outcome
from sla_triggers.spec.plan import Plan, Rule
from sla_triggers.text.ids import hashed

#: Of the deadlines that are yet to come, a report lists this many of the nearest.
_MOST_UPCOMING = 20
#: Of results, in one run of a monitor. Each is an XCom, and reports ask for them all by name.
MOST_BATCHES = 60


class Subject(NamedTuple):
    """One DAG or asset that an SLA selects."""

    name: str
    is_asset: bool = False

    def __str__(self) -> str:
        return f"asset {self.name}" if self.is_asset else self.name


class OwedKey(NamedTuple):
    sla: str
    subject: Subject
    #: What the deadline counts from: the last update, the deadline before, a tick of the schedule or a run's start.
    origin: datetime
    #: Only for a run that is not for a tick.
    run_id: str = ""


class Owed(Struct, frozen=True, omit_defaults=True, gc=False):
    """One thing that an SLA asks of a DAG or an asset: a run, or an update by some time."""

    key: OwedKey
    progress: Progress
    is_update: bool = False
    #: None until there is a run.
    run_id: str | None = None
    #: That run's start, while it is seen running. Another start means that it has ended and been cleared since.
    started_at: datetime | None = None
    #: For a time of day that follows a schedule: a run that was due before this does not keep the deadline.
    counts_from: datetime | None = None
    #: A deadline up to this moment had gone by before the monitor knew of the run.
    void_until: datetime | None = None
    #: The update that is owed after this one has been noted.
    has_successor: bool = False
    #: The checks that have missed and not recovered.
    open_checks: frozenset[str] = EMPTY
    #: Its outcome is among the results. It is kept only in case of a repair.
    is_reported: bool = False
    #: As of its last warning or miss.
    cause: Cause | None = None
    #: Its SLA's name before an edit. Its ids are still made from that.
    first_name: str = ""
    is_freshness: bool = False

    but = with_changes

    @property
    def is_pending(self) -> bool:
        return any(check.outcome == Outcome.PENDING for check in self.progress.checks.values())

    @property
    def is_stalled(self) -> bool:
        """It is a run that has failed or has not come, and so may never recover."""
        return not self.is_update and (self.run_id is None or self.progress.closed)

    @property
    def was_alerted(self) -> bool:
        """A warning or a miss has been raised for this deadline."""
        checks = self.progress.checks.values()
        return bool(self.open_checks) or any(check.warned or check.expected_at for check in checks)

    def incident_ids(self, monitor_id: str) -> list[str]:
        """Return the own incident ids of the checks that have missed and not recovered."""
        return [hashed(*self.identity(monitor_id), key) for key in self.open_checks]

    def pending_ids(self, monitor_id: str) -> list[str]:
        """Return the own incident ids of the checks that are yet to be decided."""
        pending = (key for key, check in self.progress.checks.items() if check.outcome == Outcome.PENDING)
        return [hashed(*self.identity(monitor_id), key) for key in pending]

    def identity(self, monitor_id: str) -> tuple[str, ...]:
        """It leaves out the run of a tick, so that the ids are the same before and after that run appears."""
        sla, subject, origin, run_id = self.key
        return str(subject), run_id, origin.isoformat(), monitor_id, self.first_name or sla

    def result(self, *, closed: bool) -> Result:
        sla, subject, origin, _ = self.key
        where = {"asset" if subject.is_asset else "dag_id": subject.name, "run_id": self.run_id, "cause": self.cause}
        return result_of(
            sla,
            self.progress,
            self.progress.worst,
            closed=closed,
            counted_from=origin,
            is_freshness=self.is_freshness,
            **where,
        )


#: The key of the warning that a monitor's own file does not load.
BROKEN_FILE = "file"


class OpenWarning(NamedTuple):
    #: None if it is about all the SLAs.
    sla: str | None
    #: Problems of one SLA that were found together share one.
    incident_id: str
    text: str = ""
    #: The SLAs whose callbacks were told. They get the recovery, even if an edit has removed them since.
    told: tuple[str, ...] = ()


@dataclass
class MonitorState:
    """What a look changes. A monitor carries it through restarts, and from one of its runs to the next."""

    #: All that happened before this has been judged.
    read_until: datetime | None = None
    #: By name. It also has those that were edited away while something is still owed under them.
    rules: dict[str, Rule] = field(default_factory=dict)
    first_seen: dict[tuple[str, Subject], datetime] = field(default_factory=dict)
    owed: dict[OwedKey, Owed] = field(default_factory=dict)
    #: Runs that are done with and can still be read again, with when that was. They must not be judged twice.
    decided: dict[OwedKey, tuple[str, datetime]] = field(default_factory=dict)

    def copy(self) -> MonitorState:
        return MonitorState(**{name: copy.copy(value) for name, value in vars(self).items()})


@dataclass
class MonitorRecord(Record):
    state: MonitorState = field(default_factory=MonitorState)
    #: The ``unverified`` warnings that are out, by what they are about.
    open_warnings: dict[str, OpenWarning] = field(default_factory=dict)
    #: How many of those have been closed. With the time, it gives the next one an id that is new.
    closed_warnings: int = 0
    #: What has been decided in this run of the monitor, and is in no batch yet.
    results: list[Result] = field(default_factory=list)
    #: How many batches of results this run has made, and their count by outcome.
    batches: int = 0
    batched_outcomes: dict[str, int] = field(default_factory=dict)
    unsaved_batches: dict[int, list[Result]] = field(default_factory=dict)
    is_over: bool = False
    #: The last plan that loaded, without its rules, and their names. The rules are in the state.
    settings: Plan | None = None
    sla_names: tuple[str, ...] = ()
    #: The last edit for which a run has ended early, and how many have.
    last_edit: tuple[str, int] = ("", 0)
    #: The stored state was damaged, so this record has begun afresh, and people are yet to be told.
    was_damaged: bool = False

    @property
    def closed(self) -> bool:
        return self.is_over

    def outcomes(self) -> list[Outcome]:
        still_late = [Outcome.MISSED for one in self.state.owed.values() if one.open_checks and not one.is_reported]
        decided = *Counter(self.batched_outcomes).elements(), *(result.outcome for result in self.results)
        return still_late + list(map(Outcome, decided))

    def open_results(self) -> list[Result]:
        """Return what is late, at risk or due next. A run that is over leaves that to the next, to be counted once."""
        unreported = (one for one in self.state.owed.values() if not (one.is_reported or self.is_over))
        urgent, upcoming = [], []
        for owed in unreported:
            check = owed.progress.worst
            if owed.open_checks or check.expected_at:
                urgent.append(owed)
            elif check.outcome == Outcome.PENDING and check.deadline:
                upcoming.append(owed)
        upcoming.sort(key=lambda one: one.progress.worst.deadline or one.key.origin)
        return [one.result(closed=False) for one in urgent + upcoming[:_MOST_UPCOMING]]

    def is_open(self, incident_id: str) -> bool:
        return incident_id in self.incidents or any(
            warning.incident_id == incident_id for warning in self.open_warnings.values()
        )

    def keeps_trying(self, delivery: Delivery) -> bool:
        """A warning or a miss that is still true is worth sending, and its recovery must not come alone."""
        return self.is_open(delivery.alert.incident_id)

    def unsettled_incidents(self) -> set[str]:
        """Return the ids of the incidents whose recoveries have not been delivered."""
        pending = {delivery.alert.incident_id for delivery in self.with_status(DeliveryStatus.PENDING)}
        return {*self.incidents, *(warning.incident_id for warning in self.open_warnings.values()), *pending}

    def leave_failures_to_next_run(self, retry_at: datetime) -> None:
        """The warning or the miss of an unsettled incident is tried again, so that its recovery does not come alone."""
        unsettled = self.unsettled_incidents()
        for delivery in self.with_status(DeliveryStatus.FAILED):
            alert = delivery.alert
            if alert.incident_id in unsettled and alert.event != Event.RECOVERY and not alert.reminder:
                delivery.status, delivery.interruptions = DeliveryStatus.PENDING, 0
                delivery.attempts, delivery.retry_at = max(delivery.attempts, 1), retry_at
        self.deliveries_changed()

    def has_deliveries_to_wait_for(self) -> bool:
        """What a silence holds, and what has to be tried again, is left to the monitor's next run."""
        return any(not one.attempts for one in self.deliverable())

    def foreign_plan_of(self, alert: SlaAlert, plan: Plan) -> Plan | None:
        """A recovery can be for another DAG's watcher, or for an SLA that has been removed."""
        if incident := self.repaired.get(alert.incident_id):
            return incident.plan
        removed = None if alert.name in plan.by_name else self.state.rules.get(alert.name)
        return Plan((removed,)) if removed else None
