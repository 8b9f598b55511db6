"""Alerts and their deliveries: what people read afterwards, and what a restarted loop continues from."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from sla_triggers.facts.snapshot import Run
from sla_triggers.incidents.delivery import Delivery
from sla_triggers.incidents.incident import Audience, Incident, Incidents, Told
from sla_triggers.judge.alert import SlaAlert
from sla_triggers.record.backlog import OpenIncident
from sla_triggers.spec.choices import DeliveryStatus, Event, FinalState, Outcome
from sla_triggers.spec.plan import Options, Plan, Recipient

_MOST_NOTES = 20
_MOST_REMINDERS = 3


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
    #: Those that are open, by id.
    incidents: dict[str, Incident] = field(default_factory=dict)
    #: When each audience's latest misses and warnings were raised, for the cap on a storm.
    recent: list[tuple[Audience, datetime]] = field(default_factory=list)
    recent_warnings: list[tuple[Audience, datetime]] = field(default_factory=list)
    #: When a storm's next message is due, even if nothing else happens until then.
    storm_message_at: datetime | None = None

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

    def at_risk(self) -> dict[str, SlaAlert]:
        """Return the warnings whose work has neither missed nor been done, by their own incident ids."""
        return {own_id: alert for incident in self.incidents.values() for own_id, alert in incident.at_risk.items()}

    def owes_a_message(self) -> bool:
        """Whether losing this record would lose a message: one that is pending, or the one that closes a warning."""
        return bool(self.with_status(DeliveryStatus.PENDING) or (self.at_risk() and not self.ended))

    def keeps_trying(self, delivery: Delivery) -> bool:
        """Whether a failing delivery is tried again however old it is."""
        return False

    @property
    def hands_on_what_is_held(self) -> bool:
        """Whether waiting for a silence to end would only keep a finished run open."""
        return False

    def has_deliveries_to_wait_for(self) -> bool:
        return bool(self.with_status(DeliveryStatus.PENDING))

    def run_of(self, delivery: Delivery) -> Run:
        source = delivery.inherited or self.repaired.get(delivery.alert.incident_id)
        return source.run if source else self.run

    def position_of(self, delivery: Delivery) -> int:
        """Return the place that the alert's SLA had in its list, which finds it again after an edit renames it."""
        source = delivery.inherited or self.repaired.get(delivery.alert.incident_id)
        return source.position if source else 0

    def foreign_plan_of(self, alert: SlaAlert, plan: Plan) -> Plan | None:
        """Return the plan that has the alert's callbacks, if that is not this one."""
        return None

    def add_message(self, alert: SlaAlert, recipients: Iterable[Recipient]) -> None:
        self.alerts.append(alert)
        for recipient in recipients:
            self.deliveries.append(Delivery(recipient.label, recipient.place, alert=alert))
        self.deliveries_changed()

    def add_warning(self, text: str) -> None:
        if text not in self.warnings and len(self.warnings) < _MOST_NOTES:
            self.warnings.append(text)

    def add_error(self, text: str) -> None:
        if text not in self.errors and len(self.errors) < _MOST_NOTES:
            self.errors.append(text)

    def with_status(self, status: DeliveryStatus) -> list[Delivery]:
        return self._by_status.get(status, [])

    def held(self) -> list[Delivery]:
        return [one for one in self.with_status(DeliveryStatus.PENDING) if one.is_held]

    def deliveries_changed(self) -> None:
        """The loop asks what is pending at every step, so that is worked out only after a change."""
        for name in ("_by_status", "_standing", "_deliverable"):
            vars(self).pop(name, None)

    @cached_property
    def _by_status(self) -> dict[DeliveryStatus, list[Delivery]]:
        found = defaultdict(list)
        for one in self.deliveries:
            found[one.status].append(one)
        return found

    def undelivered(self) -> list[Delivery]:
        """Return what has not arrived, of the alerts that this watcher raised."""
        unsent = DeliveryStatus.PENDING, DeliveryStatus.FAILED
        return [one for one in self.deliveries if one.status in unsent and not one.inherited]

    def drop_deliveries(self, dropped: Collection[Delivery]) -> None:
        self.deliveries = [delivery for delivery in self.deliveries if delivery not in dropped]
        self.deliveries_changed()

    def drop_old_reminders(self) -> None:
        """Keep the record small, however long the work stays late."""
        pending = {one.alert.alert_id for one in self.with_status(DeliveryStatus.PENDING)}
        old = {one.alert_id for one in [one for one in self.alerts if one.reminder][:-_MOST_REMINDERS]} - pending
        self.alerts = [one for one in self.alerts if one.alert_id not in old]
        self.deliveries = [one for one in self.deliveries if one.alert.alert_id not in old]
        self.deliveries_changed()

    def standing(self) -> Incidents:
        return self._standing

    @cached_property
    def _standing(self) -> Incidents:
        return Incidents(self.alerts, self.deliveries)

    def deliverable(self) -> list[Delivery]:
        """What is pending and not held, except a recovery that would close an incident before its miss opens it."""
        return self._deliverable

    @cached_property
    def _deliverable(self) -> list[Delivery]:
        pending = [one for one in self.with_status(DeliveryStatus.PENDING) if not one.is_held]
        if all(one.alert.event != Event.RECOVERY for one in pending):
            return pending
        standing = self.standing()
        return [one for one in pending if standing.told_before(one) != Told.SOON]

    def retry_undelivered(self) -> None:
        """Give what was never delivered another chance."""
        # A miss that comes after its recovery would open the incident again, so the recovery is repeated after it.
        standing = self.standing()
        overtook = [
            one
            for one in self.with_status(DeliveryStatus.DELIVERED)
            if any(opener.status == DeliveryStatus.FAILED for opener in standing.openers_of(one))
        ]
        for delivery in self.with_status(DeliveryStatus.FAILED) + overtook:
            if not delivery.inherited:
                delivery.start_again()
        self.deliveries_changed()

    def mark_handled(self, statuses: Mapping[tuple[str, str], DeliveryStatus], now: datetime) -> None:
        """Note what a later watcher has delivered for this one, or dropped because of a silence."""
        for one in self.undelivered():
            if status := statuses.get(one.key):
                one.status, one.error, one.is_held = status, None, False
                one.delivered_at = now if status == DeliveryStatus.DELIVERED else None
        self.deliveries_changed()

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
