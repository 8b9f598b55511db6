"""The record of one watcher in one run: what people read, and what a restarted watcher continues from."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from sla_triggers.model.alert import SlaAlert
from sla_triggers.model.choices import DeliveryStatus, Event, FinalState, Outcome, Place
from sla_triggers.model.history import Observation
from sla_triggers.model.incident import OpenIncident
from sla_triggers.model.names import without_number
from sla_triggers.model.plan import Options, Plan, Recipient
from sla_triggers.model.progress import Progress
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
    #: How many incidents earlier watchers had left open when this one began. None until that is known.
    inherited_incidents: int | None = None
    #: A monitor has this in place of ``progress``.
    monitor: MonitorState | None = None
    #: Kept until the run has been added to the history, or cannot be.
    observation: Observation | None = None

    @property
    def closed(self) -> bool:
        if self.monitor:
            return self.monitor.is_over
        return self.observation is None and all(sla.closed for sla in self.progress.values())

    @property
    def missed(self) -> bool | None:
        outcomes = set(self._outcomes())
        if Outcome.MISSED in outcomes:
            return True
        return False if outcomes == {Outcome.MET} else None

    def _outcomes(self) -> list[Outcome]:
        if self.monitor:
            missed = [
                Outcome.MISSED for duty in self.monitor.duties.values() if duty.open_cases and not duty.is_reported
            ]
            return missed + [result.case.outcome for result in self.monitor.results]
        return [sla.worst.outcome for sla in self.progress.values()]

    def add_alert(self, plan: Plan, alert: SlaAlert) -> None:
        self.add_message(alert, plan.by_name[alert.name].recipients.get(alert.event, ()))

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

    def has_deliveries_to_wait_for(self) -> bool:
        """What a silence holds, a monitor leaves to its next run."""
        return any(not (one.is_held and self.monitor) for one in self.with_status(DeliveryStatus.PENDING))

    def drop_old_reminders(self) -> None:
        """Keep the record small, however long the work stays late."""
        pending = {one.alert.alert_id for one in self.with_status(DeliveryStatus.PENDING)}
        old = {one.alert_id for one in [one for one in self.alerts if one.reminder][:-_MOST_REMINDERS]} - pending
        self.alerts = [one for one in self.alerts if one.alert_id not in old]
        self.deliveries = [one for one in self.deliveries if one.alert.alert_id not in old]

    def run_of(self, alert: SlaAlert) -> Run:
        incident = self.repaired.get(alert.incident_id)
        return incident.run if incident else self.run

    def position_of(self, alert: SlaAlert) -> int:
        """Return the place that the alert's SLA had in its watcher's list."""
        incident = self.repaired.get(alert.incident_id)
        if incident or self.monitor:
            return incident.position if incident else 0
        return list(self.progress).index(alert.name)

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
            return own if any(one.alert.event == Event.MISS for one in own) else every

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
            delivery.start_again()

    def adopt_deliveries(self, other: Record) -> None:
        """Take over what another copy of this record has delivered: ``redeliver`` can run beside a watcher."""
        done = {one.key: one for one in other.with_status(DeliveryStatus.DELIVERED)}
        self.deliveries = [
            replace(done[one.key], alert=one.alert)
            if one.key in done and one.status != DeliveryStatus.DELIVERED
            else one
            for one in self.deliveries
        ]

    def final_state(self, options: Options) -> tuple[FinalState, str]:
        """Return the watcher's final state, and why."""
        problems = self.errors + [delivery.why_undelivered for delivery in self.with_status(DeliveryStatus.FAILED)]
        if options.fail_on_miss and self.missed:
            return FinalState.FAILED, "An SLA was missed, and fail_on_miss is set."
        if problems:
            return options.state_after_error, " ".join(problems[:3])
        outcomes = Counter(self._outcomes())
        return FinalState.SUCCESS, "SLAs: " + ", ".join(
            f"{count} {outcome}" for outcome, count in outcomes.items()
        ) + "."
