"""
The backlog, in which a DAG's watchers leave things to its later ones, and the changes that are made to it.

Every change can be applied twice, because Airflow has no conditional write and a change may have to be repeated.

The DAG's next run can be a year away, so nothing is dropped for its age until a later watcher has dealt with it.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sla_triggers.facts.snapshot import Run, WatcherKey
from sla_triggers.incidents.delivery import DeliveryRef
from sla_triggers.incidents.retries import LONGEST_RETRY_PERIOD
from sla_triggers.incidents.silence import Silence
from sla_triggers.incidents.streaks import Streak, StreakEvent, Streaks
from sla_triggers.judge.alert import SlaAlert
from sla_triggers.judge.deadline import Deadline
from sla_triggers.judge.result import Result
from sla_triggers.spec.limits import MAX_SLAS
from sla_triggers.spec.plan import Plan, Rule

#: The retry period of an alert that a silence was holding. A silence can last a month, and be followed by another.
_RETRY_PERIOD_IF_HELD = timedelta(days=62)
#: This many watchers try an alert after its retry period, since a channel can happen to be down for one of them.
_MOST_LATE_CLAIMS = 3
_REPAIR_AWAITED_FOR = timedelta(days=30)
_MOST_INCIDENTS = 50
_MOST_UNFINISHED = 50
_MOST_UNDELIVERED = 1_000
_MOST_MISSES = 1_000
#: After this long, a watcher that claimed an incident and never dropped it is taken to be gone.
_CLAIM_LASTS = timedelta(hours=1)


@dataclass(frozen=True)
class LeftIncident:
    """An incident that was still open when its watcher ended, with all that another needs to send its recovery."""

    #: The plan of that one SLA, as it was.
    plan: Plan
    #: The SLA's place in its watcher's list.
    position: int
    run: Run
    #: The deadline, with only the check that was missed.
    deadline: Deadline
    incident_id: str
    #: Who is sending the recovery, and since when.
    claimed_by: str | None = None
    claimed_at: datetime | None = None

    @property
    def rule(self) -> Rule:
        return self.plan.rules[0]

    @property
    def dag_id(self) -> str:
        return self.plan.companion_of.dag_id if self.plan.companion_of else self.run.dag_id

    @property
    def missed_at(self) -> datetime:
        return self.deadline.worst.missed_at or self.run.started_at

    def is_too_old_to_await_repair(self, now: datetime) -> bool:
        return now - self.missed_at >= _REPAIR_AWAITED_FOR


class LeftDelivery(NamedTuple):
    """An alert that one callback had not taken when its watcher ended."""

    ref: DeliveryRef
    alert: SlaAlert
    #: The run that the alert is about, and its SLA's place in the watcher's list.
    run: Run
    position: int
    #: The labels of all the callbacks that the alert was meant for.
    meant_for: frozenset[str]
    #: The id of the run whose watcher has claimed the delivery.
    sent_by: str | None = None
    #: The silence that was holding the delivery.
    silence: Silence | None = None
    #: How many workers in a row have died in the callback.
    interruptions: int = 0
    #: The incident had closed when its watcher ended.
    is_over: bool = False
    #: How many watchers have claimed the delivery after its retry period.
    late_claims: int = 0

    def claimed_by(self, run_id: str, now: datetime) -> LeftDelivery:
        retry_period = _RETRY_PERIOD_IF_HELD if self.silence else LONGEST_RETRY_PERIOD
        is_late_claim = run_id != self.sent_by and now - self.alert.noticed_at >= retry_period
        return self._replace(sent_by=run_id, late_claims=self.late_claims + is_late_claim)


class PastMiss(NamedTuple):
    """A miss that is kept in case its run is cleared, when Airflow can delete the record that has it."""

    watcher: WatcherKey
    sla: str
    reason: str | None
    due_at: datetime | None
    #: None in what format 3 stored.
    result: Result | None = None


class UnfinishedRecord(NamedTuple):
    """Says that a watcher has raised an alert, in case someone ends that watcher before it can leave anything."""

    watcher: WatcherKey
    noted_at: datetime
    #: The record as the DAG's failure callback left it, since that cannot write XComs.
    report: dict[str, Any] | None = None


@dataclass(frozen=True)
class Backlog:
    incidents: tuple[LeftIncident, ...] = ()
    undelivered: tuple[LeftDelivery, ...] = ()
    misses: tuple[PastMiss, ...] = ()
    unfinished: tuple[UnfinishedRecord, ...] = ()
    #: The misses in a row of the SLAs that have ``alert_after``.
    streaks: tuple[Streak, ...] = ()

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def of(self, run: Run) -> Backlog:
        """Return the part that one watcher task has left, over all its runs."""

        def is_same_task(watcher: WatcherKey) -> bool:
            return (watcher.dag_id, watcher.task_id) == (run.dag_id, run.watcher_id)

        return Backlog(
            tuple(incident for incident in self.incidents if is_same_task(incident.run.watcher)),
            tuple(delivery for delivery in self.undelivered if is_same_task(delivery.run.watcher)),
            tuple(miss for miss in self.misses if is_same_task(miss.watcher)),
            tuple(note for note in self.unfinished if is_same_task(note.watcher)),
        )

    def report_of(self, watcher: WatcherKey) -> dict[str, Any] | None:
        return next((note.report for note in self.unfinished if note.watcher == watcher), None)


class RestartedBacklog(Backlog):
    """A backlog that has just taken the place of a damaged one."""


@dataclass(frozen=True)
class BacklogChange:
    added: Backlog = field(default_factory=Backlog)
    closed_incidents: frozenset[str] = frozenset()
    delivered: frozenset[DeliveryRef] = frozenset()
    #: The watcher whose ``UnfinishedRecord`` is no longer needed.
    finished: WatcherKey | None = None
    streak_events: tuple[StreakEvent, ...] = ()

    def apply(self, backlog: Backlog) -> Backlog:
        unfinished = {note.watcher: note for note in (*backlog.unfinished, *self.added.unfinished)}
        still_unfinished = tuple(note for watcher, note in unfinished.items() if watcher != self.finished)
        streaks = Streaks(backlog.streaks)
        for event in self.streak_events:
            streaks.note(event)
        return Backlog(
            incidents=self._open_incidents(backlog),
            undelivered=self._undelivered(backlog),
            misses=self._first_misses(backlog),
            unfinished=still_unfinished[-_MOST_UNFINISHED:],
            streaks=streaks.stored()[-MAX_SLAS:],
        )

    def _first_misses(self, backlog: Backlog) -> tuple[PastMiss, ...]:
        """A miss is brought up to date until its work has finished. The miss of a rerun does not take its place."""
        misses = {(miss.watcher, miss.sla): miss for miss in backlog.misses}
        for miss in self.added.misses:
            first = misses.setdefault((miss.watcher, miss.sla), miss).result
            if first is None or (miss.result and miss.result.id == first.id and not first.finished_at):
                misses[miss.watcher, miss.sla] = miss
        return tuple(misses.values())[-_MOST_MISSES:]

    def _open_incidents(self, backlog: Backlog) -> tuple[LeftIncident, ...]:
        """An incident that the backlog already has stays as it is, so that its claim holds."""
        incidents = {incident.incident_id: incident for incident in (*self.added.incidents, *backlog.incidents)}
        still_open = [incident for incident in incidents.values() if incident.incident_id not in self.closed_incidents]
        still_open.sort(key=lambda incident: (incident.missed_at, incident.incident_id))
        return tuple(still_open[-_MOST_INCIDENTS:])

    def _undelivered(self, backlog: Backlog) -> tuple[LeftDelivery, ...]:
        """A delivery that the backlog already has stays as it is, so that its claim holds."""
        deliveries = {delivery.ref: delivery for delivery in (*self.added.undelivered, *backlog.undelivered)}
        undelivered = [
            delivery
            for ref, delivery in deliveries.items()
            if ref not in self.delivered and delivery.late_claims < _MOST_LATE_CLAIMS
        ]
        undelivered.sort(key=lambda delivery: (delivery.alert.noticed_at, delivery.ref))
        return tuple(undelivered[-_MOST_UNDELIVERED:])


def with_incidents_claimed(incident_ids: Collection[str], claimant: str, now: datetime, backlog: Backlog) -> Backlog:
    def claimed(incident: LeftIncident) -> LeftIncident:
        is_free = incident.claimed_at is None or now - incident.claimed_at > _CLAIM_LASTS
        if is_free and incident.incident_id in incident_ids:
            return replace(incident, claimed_by=claimant, claimed_at=now)
        return incident

    return replace(backlog, incidents=tuple(map(claimed, backlog.incidents)))


def with_deliveries_claimed(free: Sequence[LeftDelivery], run_id: str, now: datetime, backlog: Backlog) -> Backlog:
    """A delivery that another watcher has claimed since ``free`` was read stays with that watcher."""
    as_read = {(delivery.ref, delivery.sent_by) for delivery in free}
    undelivered = (
        delivery.claimed_by(run_id, now) if (delivery.ref, delivery.sent_by) in as_read else delivery
        for delivery in backlog.undelivered
    )
    return replace(backlog, undelivered=tuple(undelivered))
