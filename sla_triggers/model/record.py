"""Alerts and their deliveries: what people read afterwards, and what a restarted loop continues from."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from sla_triggers.model.alert import SlaAlert
from sla_triggers.model.backlog import Inherited
from sla_triggers.model.choices import DeliveryStatus, Event, FinalState, Outcome, Place
from sla_triggers.model.incident import OpenIncident
from sla_triggers.model.names import without_number
from sla_triggers.model.plan import Options, Plan, Recipient
from sla_triggers.model.progress import Check
from sla_triggers.model.silence import Silence
from sla_triggers.model.snapshot import Run

_MOST_NOTES = 20
_MOST_REMINDERS = 20


@dataclass(eq=False)
class DeliveryState:
    """All of a delivery but its alert, as it is stored under that alert."""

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


@dataclass(eq=False, kw_only=True)
class Delivery(DeliveryState):
    """One alert to one callback. It counts as delivered only once the callback has returned."""

    alert: SlaAlert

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
    """What a watcher's record and a monitor's have in common. Only the journal changes one."""

    run: Run
    watched_dag_id: str
    alerts: list[SlaAlert] = field(default_factory=list)
    deliveries: list[Delivery] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    #: The watcher has finished with this run.
    ended: bool = False
    #: By incident id: the incidents of earlier runs, or of this run's earlier work, whose recovery is among ``alerts``.
    repaired: dict[str, OpenIncident] = field(default_factory=dict)

    @property
    def closed(self) -> bool:
        """Whether nothing is left to judge."""
        return True

    @property
    def missed(self) -> bool | None:
        outcomes = set(self.outcomes())
        return True if Outcome.MISSED in outcomes else False if outcomes == {Outcome.MET} else None

    def outcomes(self) -> list[Outcome]:
        return []

    def checks_by_incident(self) -> dict[str, Check]:
        """Return the checks that a held alert keeps open."""
        return {}

    def note_holds(self, now: datetime) -> None:
        """Bring those checks in line with what the silences hold."""

    def has_deliveries_to_wait_for(self) -> bool:
        return bool(self.with_status(DeliveryStatus.PENDING))

    def run_of(self, delivery: Delivery) -> Run:
        source = delivery.inherited or self.repaired.get(delivery.alert.incident_id)
        return source.run if source else self.run

    def position_of(self, delivery: Delivery) -> int:
        """Return the place that the alert's SLA had in its list, which finds it again after an edit renames it."""
        source = delivery.inherited or self.repaired.get(delivery.alert.incident_id)
        return source.position if source else 0

    def foreign_plan_of(self, alert: SlaAlert) -> Plan | None:
        """Return the plan that has the alert's callbacks, if that is another DAG's."""
        return None

    def add_message(self, alert: SlaAlert, recipients: Iterable[Recipient]) -> None:
        self.alerts.append(alert)
        for recipient in recipients:
            self.deliveries.append(Delivery(recipient.label, recipient.place, alert=alert))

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

    def mark_handled(self, statuses: Mapping[tuple[str, str], DeliveryStatus], now: datetime) -> None:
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
        if options.fail_on_miss and Outcome.MISSED in self.outcomes():
            return FinalState.FAILED, "An SLA was missed, and fail_on_miss is set."
        if problems:
            return options.state_after_error, " ".join(problems[:3])
        counts = ", ".join(f"{count} {outcome}" for outcome, count in Counter(self.outcomes()).items())
        return FinalState.SUCCESS, f"SLAs: {counts}."
