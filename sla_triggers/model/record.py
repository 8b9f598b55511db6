"""The record of one watcher in one run: what people read, and what a restarted watcher continues from."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import datetime

from sla_triggers.model.alert import SlaAlert
from sla_triggers.model.choices import DeliveryStatus, Event, FinalState, Outcome, Place
from sla_triggers.model.plan import Options, Plan
from sla_triggers.model.progress import Progress
from sla_triggers.model.snapshot import Run

_MOST_NOTES = 20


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
    retry_at: datetime | None = None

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

    @property
    def closed(self) -> bool:
        return all(sla.closed for sla in self.progress.values())

    @property
    def missed(self) -> bool | None:
        outcomes = {sla.worst.outcome for sla in self.progress.values()}
        if Outcome.MISSED in outcomes:
            return True
        return False if outcomes == {Outcome.MET} else None

    def add_alert(self, plan: Plan, alert: SlaAlert) -> None:
        self.alerts.append(alert)
        for recipient in plan.by_name[alert.name].recipients.get(alert.event, ()):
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

    def deliverable(self) -> list[Delivery]:
        """What is pending, except a recovery that would close an incident before its miss has opened it."""
        pending = self.with_status(DeliveryStatus.PENDING)
        unopened = {one.alert.incident_id for one in pending if one.alert.event != Event.RECOVERY}
        return [one for one in pending if one.alert.event != Event.RECOVERY or one.alert.incident_id not in unopened]

    def abandon(self, error: str) -> None:
        """Stop judging, after an error that another look would only repeat."""
        self.add_error(error)
        for name, sla in self.progress.items():
            cases = {
                key: replace(case, outcome=Outcome.UNKNOWN, reason="the watcher stopped on an error", closed=True)
                if case.outcome == Outcome.PENDING
                else replace(case, closed=True)
                for key, case in sla.cases.items()
            }
            self.progress[name] = replace(sla, cases=cases)

    def reopen(self) -> None:
        """Someone cleared a finished watcher, so give what was never delivered another chance."""
        self.ended = False
        for delivery in self.with_status(DeliveryStatus.FAILED):
            delivery.status, delivery.attempts = DeliveryStatus.PENDING, 0

    def final_state(self, options: Options) -> tuple[FinalState, str]:
        """Return the watcher's final state, and why."""
        problems = self.errors + [delivery.why_undelivered for delivery in self.with_status(DeliveryStatus.FAILED)]
        if options.fail_on_miss and self.missed:
            return FinalState.FAILED, "An SLA was missed, and fail_on_miss is set."
        if problems:
            return options.state_after_error, " ".join(problems[:3])
        outcomes = Counter(sla.worst.outcome for sla in self.progress.values())
        return FinalState.SUCCESS, "SLAs: " + ", ".join(
            f"{count} {outcome}" for outcome, count in outcomes.items()
        ) + "."
