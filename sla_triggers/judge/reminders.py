"""Reminders of a miss, while its work is still outstanding."""

from __future__ import annotations

from sla_triggers.judge.deadline import SHARED, Check, Deadline, tasks_of_check
from sla_triggers.judge.evidence import Evidence
from sla_triggers.judge.steps import Finding, Step
from sla_triggers.judge.work import state_of_work
from sla_triggers.spec.business_hours import first_open_moment
from sla_triggers.spec.choices import Event, IfFailed, Reason, Since, Until
from sla_triggers.spec.plan import Rule


def is_reminder_due(deadline: Deadline, evidence: Evidence) -> bool:
    """When one late task of an SLA is due a reminder, all of its late tasks get one."""
    moments = (deadline.next_reminder(check) for check in deadline.checks.values() if not check.closed)
    return deadline.remind_every is not None and any(moment and evidence.reached(moment) for moment in moments)


def with_reminder(rule: Rule, key: str, deadline: Deadline, step: Step, evidence: Evidence) -> Step:
    check, looked_at = step.check, evidence.snapshot.requested_at
    if check.missed_at is None or check.closed or step.findings or not deadline.remind_every:
        return step
    if first_open_moment(deadline.reminder_hours, looked_at) > looked_at:
        # The look came after the reminder hours had ended. Backdating makes the reminder due when they next begin.
        return Step(check.replace(reminded_at=looked_at - deadline.remind_every))
    check = check.replace(reminded_at=looked_at)
    work = state_of_work(rule, evidence.work_of(tasks_of_check(rule, key)), evidence.run_facts(check))
    if not work.outstanding:
        return Step(check)
    failed = work.failed if rule.if_failed != IfFailed.IGNORE else []
    late = [*failed, *work.outstanding]
    reason = Reason.FAILED if failed else _reminder_reason(rule, key, check, evidence)
    reminder = Finding(Event.MISS, reason, check.due_at or check.missed_at or evidence.now, late, check.reminders + 1)
    return Step(check.replace(reminders=reminder.reminder), [reminder])


def _reminder_reason(rule: Rule, key: str, check: Check, evidence: Evidence) -> Reason:
    if evidence.no_run:
        return Reason.NO_RUN
    if rule.since == Since.LAST_UPDATE:
        return Reason.STALE
    has_begun = check.has_begun or key != SHARED  # A task with a clock of its own can only miss after it has begun.
    return Reason.LATE if has_begun and rule.until == Until.FINISHED else Reason.NOT_STARTED
