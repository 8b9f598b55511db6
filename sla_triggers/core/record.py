"""
The record of one watcher in one run: what people read, and what a restarted watcher carries on from.

Its JSON is a stored format; docs/record.md describes it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, NamedTuple

from sla_triggers.core.alerts import SlaAlert, dump_alert, load_alert
from sla_triggers.core.durations import dump_instant, load_instant
from sla_triggers.core.plan import FORMAT, Options, Plan, check_format
from sla_triggers.core.progress import Progress
from sla_triggers.core.snapshot import Run
from sla_triggers.core.words import Event, Outcome, Word

REPORT_KEY = "sla_report"
MISSED_KEY = "sla_missed"

MAX_ATTEMPTS = 3
_MOST_NOTES = 20
#: Of an alert that nobody is still owed. Its summary keeps the full count.
_MOST_TASKS_KEPT = 100


class Status(Word):
    PENDING = "pending"
    DELIVERED = "delivered"
    FAILED = "failed"


class Place(Word):
    TRIGGERER = "triggerer"
    WORKER = "worker"


class Ending(Word):
    SUCCESS = "success"
    SKIPPED = "skipped"
    FAILED = "failed"


@dataclass
class Delivery:
    """One alert to one callback. It counts as delivered only once the callback has returned."""

    callback: str
    place: Place
    status: Status = Status.PENDING
    attempts: int = 0
    delivered_at: datetime | None = None
    error: str | None = None

    def to_json(self) -> dict[str, Any]:
        words = {"place": self.place.value, "status": self.status.value}
        return vars(self) | words | {"delivered_at": dump_instant(self.delivered_at)}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Delivery:
        return cls(
            stored["callback"],
            Place(stored["place"]),
            Status(stored["status"]),
            stored["attempts"],
            load_instant(stored["delivered_at"]),
            stored["error"],
        )


class Owed(NamedTuple):
    alert: SlaAlert
    delivery: Delivery


@dataclass
class Record:
    run: Run
    watched_dag_id: str
    progress: dict[str, Progress] = field(default_factory=dict)
    alerts: list[tuple[SlaAlert, list[Delivery]]] = field(default_factory=list)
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
        recipients = plan.by_name[alert.name].recipients.get(alert.event, ())
        deliveries = [Delivery(one.label, Place.TRIGGERER if one.path else Place.WORKER) for one in recipients]
        self.alerts.append((alert, deliveries))

    def add_warning(self, text: str) -> None:
        if text not in self.warnings and len(self.warnings) < _MOST_NOTES:
            self.warnings.append(text)

    def add_error(self, text: str) -> None:
        if text not in self.errors and len(self.errors) < _MOST_NOTES:
            self.errors.append(text)

    def with_status(self, status: Status) -> Iterator[Owed]:
        for alert, deliveries in self.alerts:
            yield from (Owed(alert, delivery) for delivery in deliveries if delivery.status == status)

    def deliverable(self) -> list[Owed]:
        """What is owed, except a recovery that would close an incident before its miss has opened it."""
        owed = list(self.with_status(Status.PENDING))
        unopened = {alert.incident_id for alert, _ in owed if alert.event != Event.RECOVERY}
        return [one for one in owed if one.alert.event != Event.RECOVERY or one.alert.incident_id not in unopened]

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
        for _, delivery in list(self.with_status(Status.FAILED)):
            delivery.status, delivery.attempts = Status.PENDING, 0

    def ending(self, options: Options) -> tuple[Ending, str]:
        """Return the watcher's final state, and why."""
        problems = self.errors + [
            f'The {alert.event} of SLA "{alert.name}" never reached {delivery.callback}: {delivery.error}'
            for alert, delivery in self.with_status(Status.FAILED)
        ]
        if options.fail_on_miss and self.missed:
            return Ending.FAILED, "An SLA was missed, and fail_on_miss is set."
        if problems:
            return Ending.FAILED if options.fail_on_error else Ending.SKIPPED, " ".join(problems[:3])
        outcomes = Counter(sla.worst.outcome for sla in self.progress.values())
        return Ending.SUCCESS, "SLAs: " + ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items()) + "."

    def to_json(self) -> dict[str, Any]:
        alerts: dict[str, list[dict[str, Any]]] = {name: [] for name in self.progress}
        for alert, deliveries in self.alerts:
            all_told = all(delivery.status == Status.DELIVERED for delivery in deliveries)
            stored = dump_alert(alert, _MOST_TASKS_KEPT if all_told else None)
            alerts[alert.name].append(stored | {"deliveries": [delivery.to_json() for delivery in deliveries]})
        return {
            "format": FORMAT,
            "dag_id": self.watched_dag_id,
            "run_id": self.run.run_id,
            "slas": [_sla_to_json(name, sla, alerts[name]) for name, sla in self.progress.items()],
            "warnings": list(self.warnings),
            "errors": list(self.errors),
            "ended": self.ended,
            "run": self.run.to_json(),
        }

    @classmethod
    def from_json(cls, stored: Any) -> Record:
        check_format("record", stored)
        alerts = [
            (load_alert(alert), [Delivery.from_json(delivery) for delivery in alert["deliveries"]])
            for sla in stored["slas"]
            for alert in sla["alerts"]
        ]
        return cls(
            run=Run.from_json(stored["run"]),
            watched_dag_id=stored["dag_id"],
            progress={sla["name"]: Progress.from_json(sla["progress"]) for sla in stored["slas"]},
            alerts=sorted(
                alerts, key=lambda pair: (pair[0].noticed_at, pair[0].event == Event.RECOVERY, pair[0].deadline)
            ),
            warnings=list(stored["warnings"]),
            errors=list(stored["errors"]),
            ended=stored["ended"],
        )


def _sla_to_json(name: str, sla: Progress, alerts: list[dict[str, Any]]) -> dict[str, Any]:
    case = sla.worst
    finish = case.finish if case.closed else None
    return {
        "name": name,
        "outcome": case.outcome.value,
        "reason": case.reason,
        "deadline": dump_instant(case.deadline),
        "finished_at": dump_instant(finish.at) if finish else None,
        "finish_is_exact": finish.exact if finish else None,
        "closed": sla.closed,
        "alerts": alerts,
        "progress": sla.to_json(),
    }
