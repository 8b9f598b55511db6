"""Changes to a watcher's record, each with its line in the task log and its metric."""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from sla_triggers import compat
from sla_triggers.core.alerts import SlaAlert
from sla_triggers.core.durations import format_duration, format_instant
from sla_triggers.core.judge import Verdict
from sla_triggers.core.plan import Plan
from sla_triggers.core.progress import Case, Progress
from sla_triggers.core.record import MAX_ATTEMPTS, Ending, Owed, Place, Record, Status
from sla_triggers.core.words import Event, Outcome, Reason, describe_error, some_of

#: A miss noticed later than this after its deadline says why.
_PROMPT = timedelta(seconds=20)
_MOST_LISTED = 50


class Journal:
    def __init__(self, plan: Plan, record: Record, log: Any, *, metrics: bool = True) -> None:
        self.plan = plan
        self.record = record
        self._log = log
        self._metrics = metrics

    def introduce(self, where: str) -> None:
        """Say what is watched and when it is due. Once per start of the run."""
        self._log.info("The watcher started %s.", where)
        self._describe()
        for sla in self.record.progress.values():
            if sla.closed:
                self._count(f"outcome.{sla.worst.outcome}")
        for _ in self.record.errors:
            self._count("error")

    def recap(self) -> None:
        """Say it all again, because Airflow 3 overwrites the log of a task's earlier trigger."""
        began = "on a worker" if self.plan.options.starts_on_worker else "here"
        self._log.info("Watching from the triggerer. The watcher first ran %s; so far:", began)
        self._describe()
        for alert, deliveries in self.record.alerts[:_MOST_LISTED]:
            results = ", ".join(f"{delivery.callback} {delivery.status}" for delivery in deliveries)
            self._log.info("%s Callbacks: %s.", alert.summary, results or "none")

    def _describe(self) -> None:
        for rule in self.plan.rules[:_MOST_LISTED]:
            sla = self.record.progress[rule.name]
            case = sla.worst
            due = f"by {format_instant(case.deadline)}" if case.deadline else None
            if due := f"within {format_duration(sla.limit)} of starting" if sla.limit else due:
                told = some_of([one.label for one in rule.recipients.get(Event.MISS, ())]) or "the record only"
                promise = f"{some_of(rule.tasks)} must have {rule.until} {due}"
                self._log.info('SLA "%s": %s. A miss goes to %s.', rule.name, promise, told)
            if case.outcome != Outcome.PENDING:
                self._log.info('SLA "%s": %s.', rule.name, _in_words(case))
        if (unlisted := len(self.plan.rules) - _MOST_LISTED) > 0:
            self._log.info("The deadlines of %d more SLAs are in the XCom sla_report.", unlisted)
        for text in self.record.warnings:
            self._log.warning("%s", text)
        for text in self.record.errors:
            self._log.error("%s", text)

    def apply(self, verdict: Verdict, delay_cause: str | None = None) -> bool:
        """Take a verdict in, and return whether the record is now worth saving."""
        before = self.record.progress
        self.record.progress = dict(verdict.progress)
        for alert in verdict.alerts:
            if delay_cause and alert.event == Event.MISS and alert.noticed_at - alert.deadline > _PROMPT:
                alert = replace(alert, summary=f"{alert.summary[:-1]}; this alert is late because {delay_cause}.")
            self.record.add_alert(self.plan, alert)
            (self._log.info if alert.event == Event.RECOVERY else self._log.warning)("%s", alert.summary)
        changed = [name for name, sla in verdict.progress.items() if sla != before[name]]
        for name in changed:
            if before[name].worst.outcome == Outcome.PENDING != verdict.progress[name].worst.outcome:
                self._settled(name, verdict.progress[name])
        return bool(changed)

    def warn(self, text: str) -> None:
        if text not in self.record.warnings:
            self._log.warning("%s", text)
        self.record.add_warning(text)

    def abandon(self, error: Exception) -> None:
        self._log.error("The watcher cannot go on: %s", describe_error(error), exc_info=error)
        self.record.abandon(describe_error(error))
        self._count("error")

    def move_to_worker(self, owed: Owed, why: str) -> None:
        owed.delivery.place = Place.WORKER
        owed.delivery.attempts = min(owed.delivery.attempts, MAX_ATTEMPTS - 1)
        self.warn(f"TriggererCallback {owed.delivery.callback} runs on a worker instead, because {why}.")

    def attempted(self, owed: Owed, error: BaseException | None) -> None:
        alert, delivery = owed
        what = f'the {alert.event} of SLA "{alert.name}" to {delivery.callback}'
        if error is None:
            delivery.status, delivery.delivered_at, delivery.error = Status.DELIVERED, compat.now(), None
            self._log.info("Delivered %s, from the %s (alert_id %s).", what, delivery.place, alert.alert_id)
            self._count("delivery.succeeded")
            if alert.event == Event.MISS:
                compat.timing("alert_lag", alert.dag_id, delivery.delivered_at - _due(alert))
            return
        delivery.error = describe_error(error, compat.redact)
        self._log.warning(
            "Attempt %d to deliver %s failed: %s", delivery.attempts, what, delivery.error, exc_info=error
        )
        self._count("delivery.attempt_failed")

    def give_up(self, owed: Owed) -> None:
        alert, delivery = owed
        delivery.status = Status.FAILED
        self._log.error(
            'The %s of SLA "%s" never reached %s: %s', alert.event, alert.name, delivery.callback, delivery.error
        )
        self._count("delivery.failed")

    def end(self) -> tuple[Ending, str]:
        self.record.ended = True
        ending, why = self.record.ending(self.plan.options)
        self._log.info("The watcher ends as %s. %s", ending, why)
        return ending, why

    def _settled(self, name: str, sla: Progress) -> None:
        case = sla.worst
        self._count(f"outcome.{case.outcome}")
        if case.outcome == Outcome.UNKNOWN:
            self.warn(f'SLA "{name}": unknown, since {case.reason}.')
        else:
            self._log.info('SLA "%s": %s.', name, _in_words(case))

    def _count(self, metric: str) -> None:
        if self._metrics:
            compat.count(metric, self.record.watched_dag_id)


def _due(alert: SlaAlert) -> datetime:
    """A failure is news before its deadline, so its lag counts from when it was seen."""
    return min(alert.deadline, alert.noticed_at) if alert.reason == Reason.FAILED else alert.deadline


def _in_words(case: Case) -> str:
    if case.outcome == Outcome.MET and case.finish:
        return f"met, with {format_duration(case.finish.margin)} to spare"
    return f"{case.outcome} ({case.reason})" if case.reason else str(case.outcome)
