"""Reminders of a miss, while its work is still outstanding."""

from __future__ import annotations

from sla_triggers.judge.deadline import SHARED, Deadline
from sla_triggers.judge.evidence import Evidence, Finding, Step, lateness_of
from sla_triggers.judge.work import state_of_work
from sla_triggers.spec.business_hours import first_open_moment
from sla_triggers.spec.choices import Event, Reason, Since, Until
from sla_triggers.spec.plan import Rule


def is_reminder_due(deadline: Deadline, evidence: Evidence) -> bool:
    """All the late tasks of an SLA are reminded of together."""
    moments = (deadline.next_reminder(check) for check in deadline.checks.values() if not check.closed)
    return deadline.remind_every is not None and any(moment and evidence.reached(moment) for moment in moments)


def with_reminder(rule: Rule, key: str, deadline: Deadline, step: Step, evidence: Evidence) -> Step:
    check, now = step.check, evidence.snapshot.requested_at
    if check.missed_at is None or check.closed or step.findings or not deadline.remind_every:
        return step
    if first_open_moment(deadline.reminder_hours, now) > now:  # Nothing was looking until the hours were over.
        return Step(check.replace(reminded_at=now - deadline.remind_every))
    check = check.replace(reminded_at=now)
    instances = evidence.work_of(rule.tasks if key == SHARED else [key])
    late = state_of_work(rule, instances, evidence.run_facts(check)).outstanding
    if not late:
        return Step(check)
    has_begun = rule.since == Since.LAST_UPDATE or (rule.until == Until.FINISHED and (check.has_begun or key != SHARED))
    reason = Reason.NO_RUN if evidence.no_run else lateness_of(rule) if has_begun else Reason.NOT_STARTED
    reminder = Finding(Event.MISS, reason, check.due_at or check.missed_at or evidence.now, late, check.reminders + 1)
    return Step(check.replace(reminders=reminder.reminder), [reminder])
