"""The record of one watcher in one run: what people read, and what a restarted watcher continues from."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from sla_triggers.model.alert import SlaAlert
from sla_triggers.model.backlog import Inherited
from sla_triggers.model.choices import DeliveryStatus, Event, FinalState, Outcome, Place
from sla_triggers.model.history import Observation
from sla_triggers.model.incident import OpenIncident
from sla_triggers.model.names import without_number
from sla_triggers.model.plan import Options, Plan, Recipient
from sla_triggers.model.progress import Case, Progress
from sla_triggers.model.promise import MonitorState
from sla_triggers.model.silence import Silence
from sla_triggers.model.snapshot import Run

_MOST_NOTES = 20
_MOST_REMINDERS = 20


@dataclass(eq=False)
class Delivery:
    """One alert to one callback. It counts as delivered only once the callback has returned."""

    alert: SlaAlert
    #: The callback's label.
    callback: str
    place: Place
    status: DeliveryStatus = DeliveryStatus.PENDING
    attempts: int = 0
    delivered_at: datetime | None = None
    error: str | None = None
    first_attempt_at: datetime | None = None
    retry_at: datetime | None = None
    #: Attempts on a worker that began and never returned.
    interruptions: int = 0
    #: The last silence that held it, and whether it still does.
    silence: Silence | None = None
    is_held: bool = False
    inherited: Inherited | None = None

    @property
    def key(self) -> tuple[str, str]:
        return self.alert.alert_id, self.callback

    def start_again(self) -> None:
        self.status, self.attempts, self.interruptions = DeliveryStatus.PENDING, 0, 0
        self.first_attempt_at = self.retry_at = None
        self.is_held = False

    def __str__(self) -> str:
        return f'the {self.alert.event} of SLA "{self.alert.name}" to {self.callback}'

    @property
    def why_undelivered(self) -> str:
        return f'The {self.alert.event} of SLA "{self.alert.name}" never reached {self.callback}: {self.error}'


@dataclass
class Record:
    run: Run
    watched_dag_id: str
    progress: dict[str, Progress] = field(default_factory=dict)
    alerts: list[SlaAlert] = field(default_factory=list)
    deliveries: list[Delivery] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    #: The watcher has finished with this run.
    ended: bool = False
    #: By incident id: the incidents of earlier runs, or of this run's earlier work, whose recovery is among ``alerts``.
    repaired: dict[str, OpenIncident] = field(default_factory=dict)
    #: How many things earlier watchers had left in the backlog when this one began. None until that is known.
    inherited_incidents: int | None = None
    #: A monitor has this in place of ``progress``.
    monitor: MonitorState | None = None
    #: Kept until the run has been added to the history, or cannot be.
    observation: Observation | None = None
    #: By SLA name: its miss from before the run was cleared.
    earlier_misses: dict[str, Case] = field(default_factory=dict)
    #: When nothing was left to judge.
    closed_at: datetime | None = None
    #: When the DAG's next run is due, as a worker last found.
    next_run_at: datetime | None = None
    has_had_triggerer: bool = False
    #: When a worker first found that no triggerer was watching any more.
    unwatched_since: datetime | None = None
    #: People have been warned of that.
    warned_of_triggerer: bool = False

    @property
    def closed(self) -> bool:
        if self.monitor:
            return self.monitor.is_over
        return self.observation is None and all(sla.closed for sla in self.progress.values())

    @property
    def missed(self) -> bool | None:
        outcomes = set(self._outcomes())
        if Outcome.MISSED in outcomes or self.earlier_misses:
            return True
        return False if outcomes == {Outcome.MET} else None

    def reported(self, name: str) -> Case:
        """Return the case that reports show for an SLA. A rerun that is in time does not undo a miss."""
        case = self.progress[name].worst
        return case if case.outcome == Outcome.MISSED else self.earlier_misses.get(name, case)

    def _outcomes(self) -> list[Outcome]:
        if self.monitor:
            missed = [
                Outcome.MISSED for duty in self.monitor.duties.values() if duty.open_cases and not duty.is_reported
            ]
            return missed + [result.case.outcome for result in self.monitor.results]
        return [sla.worst.outcome for sla in self.progress.values()]

    def add_alert(self, plan: Plan, alert: SlaAlert) -> None:
        self.add_message(alert, plan.by_name[alert.name].recipients_of(alert))

    def add_message(self, alert: SlaAlert, recipients: Iterable[Recipient]) -> None:
        self.alerts.append(alert)
        for recipient in recipients:
            self.deliveries.append(
                Delivery(alert, recipient.label, Place.TRIGGERER if recipient.path else Place.WORKER)
            )

    def add_warning(self, text: str) -> None:
        if text not in self.warnings and len(self.warnings) < _MOST_NOTES:
            self.warnings.append(text)

    def add_error(self, text: str) -> None:
        if text not in self.errors and len(self.errors) < _MOST_NOTES:
            self.errors.append(text)

    def with_status(self, status: DeliveryStatus) -> list[Delivery]:
        return [delivery for delivery in self.deliveries if delivery.status == status]

    def held(self) -> list[Delivery]:
        return [delivery for delivery in self.deliveries if delivery.is_held]

    def undelivered(self) -> list[Delivery]:
        """Return what has not arrived, of the alerts that this watcher raised."""
        unsent = DeliveryStatus.PENDING, DeliveryStatus.FAILED
        return [one for one in self.deliveries if one.status in unsent and not one.inherited]

    def has_deliveries_to_wait_for(self) -> bool:
        """A monitor leaves to its next run what a silence holds, and what has to be tried again."""
        if self.monitor:
            return any(not one.attempts for one in self.deliverable())
        return bool(self.with_status(DeliveryStatus.PENDING))

    def drop_stale_reminders(self, reminder: SlaAlert) -> None:
        """A channel that comes back should get the latest reminder, and not all that it missed."""
        self.deliveries = [
            one
            for one in self.deliveries
            if not (one.alert.reminder and one.retry_at and one.alert.incident_id == reminder.incident_id)
        ]

    def drop_old_reminders(self) -> None:
        """Keep the record small, however long the work stays late."""
        pending = {one.alert.alert_id for one in self.with_status(DeliveryStatus.PENDING)}
        old = {one.alert_id for one in [one for one in self.alerts if one.reminder][:-_MOST_REMINDERS]} - pending
        self.alerts = [one for one in self.alerts if one.alert_id not in old]
        self.deliveries = [one for one in self.deliveries if one.alert.alert_id not in old]

    def run_of(self, delivery: Delivery) -> Run:
        source = delivery.inherited or self.repaired.get(delivery.alert.incident_id)
        return source.run if source else self.run

    def position_of(self, delivery: Delivery) -> int:
        """Return the place that the alert's SLA had in its watcher's list."""
        if source := delivery.inherited or self.repaired.get(delivery.alert.incident_id):
            return source.position
        return 0 if self.monitor else list(self.progress).index(delivery.alert.name)

    def with_openers(self, deliveries: Sequence[Delivery]) -> list[tuple[Delivery, list[Delivery]]]:
        """
        Pair each delivery with those that it must not overtake.

        A recovery follows its incident's warning and miss to the same callback. Where that callback gets no miss,
        nothing tells which one opens what it closes, so it follows them all.
        """
        by_incident: dict[str, list[Delivery]] = defaultdict(list)
        for one in self.deliveries if any(one.alert.event == Event.RECOVERY for one in deliveries) else ():
            if one.alert.event != Event.RECOVERY:
                by_incident[one.alert.incident_id].append(one)

        def openers(recovery: Delivery) -> list[Delivery]:
            every = by_incident[recovery.alert.incident_id]
            own = [one for one in every if without_number(one.callback) == without_number(recovery.callback)]
            opening = Event.MISS if any(one.alert.event == Event.MISS for one in every) else Event.WARNING
            return own if any(one.alert.event == opening for one in own) else every

        return [(one, openers(one) if one.alert.event == Event.RECOVERY else []) for one in deliveries]

    def deliverable(self) -> list[Delivery]:
        """What is pending and not held, except a recovery that would close an incident before its miss opens it."""
        return [
            one
            for one, openers in self.with_openers(self.with_status(DeliveryStatus.PENDING))
            if not one.is_held and all(opener.status != DeliveryStatus.PENDING for opener in openers)
        ]

    def abandon(self, error: str) -> None:
        """Stop judging, after an error that another look would only repeat."""
        self.add_error(error)
        self.observation = None
        for name, sla in self.progress.items():
            cases = {
                key: replace(case, outcome=Outcome.UNKNOWN, reason="the watcher stopped on an error", closed=True)
                if case.outcome == Outcome.PENDING
                else replace(case, closed=True)
                for key, case in sla.cases.items()
            }
            self.progress[name] = replace(sla, cases=cases)

    def retry_undelivered(self) -> None:
        """Give what was never delivered another chance."""
        # A miss that comes after its recovery would open the incident again, so the recovery is repeated after it.
        overtook = [
            one
            for one, openers in self.with_openers(self.with_status(DeliveryStatus.DELIVERED))
            if any(opener.status == DeliveryStatus.FAILED for opener in openers)
        ]
        for delivery in self.with_status(DeliveryStatus.FAILED) + overtook:
            if not delivery.inherited:
                delivery.start_again()

    def replaces(self, stored: Record | None) -> bool:
        """Whether this record, from the DAG's failure callback, is later than the one in the XCom."""
        return not stored or (stored.run.started_at, stored.ended) < (self.run.started_at, True)

    def mark_settled(self, statuses: Mapping[tuple[str, str], DeliveryStatus], now: datetime) -> None:
        """Note what a later watcher has delivered for this one, or dropped because of a silence."""
        for one in self.undelivered():
            if status := statuses.get(one.key):
                one.status, one.error, one.is_held = status, None, False
                one.delivered_at = now if status == DeliveryStatus.DELIVERED else None

    def final_state(self, options: Options) -> tuple[FinalState, str]:
        """Return the watcher's final state, and why."""
        problems = self.errors + [
            one.why_undelivered for one in self.undelivered() if one.status == DeliveryStatus.FAILED
        ]
        if options.fail_on_miss and Outcome.MISSED in self._outcomes():
            return FinalState.FAILED, "An SLA was missed, and fail_on_miss is set."
        if problems:
            return options.state_after_error, " ".join(problems[:3])
        outcomes = Counter(self._outcomes())
        return FinalState.SUCCESS, "SLAs: " + ", ".join(
            f"{count} {outcome}" for outcome, count in outcomes.items()
        ) + "."
