"""What a watcher writes in its task log: why it started where it did, what is due, and how that turned out."""

from __future__ import annotations

from collections.abc import Sequence
from logging import ERROR, INFO, WARNING

from sla_triggers.judge.deadline import SHARED, Check, Deadline
from sla_triggers.loop.requests import Start, StartReason
from sla_triggers.record.journal import Journal
from sla_triggers.spec.choices import Event, Outcome
from sla_triggers.text.durations import format_duration, format_instant
from sla_triggers.text.names import short_list

_MOST_LISTED = 50


def log_start(journal: Journal, start: Start, *, is_new: bool) -> None:
    if is_new:
        journal.log(INFO, f"The watcher started {_where(start)}.")
        _log_deadlines(journal)
    elif start.reason == StartReason.DEFERRED:
        # Airflow 3 overwrites the log of a task's earlier trigger, so everything is said again.
        first_place = "on a worker" if journal.plan.options.starts_on_worker else "here"
        journal.log(INFO, f"Watching from the triggerer. The watcher first ran {first_place}; so far:")
        _log_deadlines(journal)
        _log_earlier_alerts(journal)
    if start.reason == StartReason.TIMED_OUT:
        journal.warn("No triggerer was running this watcher, so its alerts can be late. Start `airflow triggerer`.")
    elif start.reason == StartReason.TRIGGER_FAILED:
        journal.warn(f"The trigger failed, so the watcher looks from a worker every few minutes. {start.detail}")


def log_outcome(journal: Journal, deadline: Deadline) -> None:
    check = deadline.worst
    if check.outcome == Outcome.UNKNOWN:
        journal.warn(f'SLA "{deadline.sla}": unknown, since {check.reason}.')
    elif check.outcome != Outcome.MISSED:  # A miss has its alert in the log.
        journal.log(INFO, f'SLA "{deadline.sla}": {_outcome_in_words(check)}.')


def log_learned_limits(journal: Journal, deadlines: Sequence[Deadline]) -> None:
    for deadline in deadlines[:_MOST_LISTED]:
        for key, check in list(deadline.checks.items())[:_MOST_LISTED]:
            which = "the limit" if key == SHARED else f"the limit for {key}"
            if check.is_learning:
                journal.log(INFO, f'SLA "{deadline.sla}": {which} is not learned yet, so only a failure alerts.')
            elif check.learned:
                limit = format_duration(check.learned.duration)
                journal.log(INFO, f'SLA "{deadline.sla}": {which} is {limit}, {check.learned.basis}.')


def _log_deadlines(journal: Journal) -> None:
    record, rules = journal.record, journal.plan.rules
    by_sla = {deadline.sla: deadline for deadline in record.deadlines.values()}
    for rule in rules[:_MOST_LISTED]:
        deadline = by_sla[rule.name]
        if due := _due_in_words(deadline):
            callbacks = short_list([recipient.label for recipient in rule.callbacks(Event.MISS)]) or "the record only"
            asked = f"{short_list(rule.tasks)} must have {rule.until} {due}"
            journal.log(INFO, f'SLA "{rule.name}": {asked}. A miss goes to {callbacks}.')
        if deadline.worst.outcome != Outcome.PENDING:
            journal.log(INFO, f'SLA "{rule.name}": {_outcome_in_words(deadline.worst)}.')
    if len(rules) > _MOST_LISTED:
        journal.log(INFO, f"The deadlines of {len(rules) - _MOST_LISTED} more SLAs are in the XCom sla_report.")
    for text in record.warnings:
        journal.log(WARNING, text)
    for text in record.errors:
        journal.log(ERROR, text)


def _log_earlier_alerts(journal: Journal) -> None:
    outbox = journal.record.outbox
    for alert in outbox.alerts[:_MOST_LISTED]:
        statuses = [
            f"{delivery.callback} {delivery.status}" for delivery in outbox.deliveries if delivery.alert is alert
        ]
        what = f'the {alert.event} of SLA "{alert.name}" at {format_instant(alert.noticed_at)}'
        how = f"Callbacks: {', '.join(statuses) or 'none'}. It said: {alert.summary}"
        journal.log(INFO, f"Raised earlier, and not again now: {what}. {how}")


def _where(start: Start) -> str:
    if start.reason == StartReason.LOCAL_TEST:
        return "in a local test, so it neither waits nor alerts"
    if not start.on_worker:
        return "in the triggerer, with no worker"
    why = start.detail if start.reason == StartReason.NEW else None
    return f"on a worker, because {why or start.reason.value}"


def _due_in_words(deadline: Deadline) -> str | None:
    if deadline.task_limit:
        return f"within {format_duration(deadline.task_limit)} of starting"
    due_at = deadline.worst.due_at
    return f"by {format_instant(due_at)}" if due_at else None


def _outcome_in_words(check: Check) -> str:
    if check.outcome == Outcome.MET and check.finish:
        return f"met, with {format_duration(check.finish.margin)} to spare"
    return f"{check.outcome} ({check.reason})" if check.reason else str(check.outcome)
