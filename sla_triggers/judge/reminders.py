"""Reminders of a miss, while its work is still outstanding."""

from __future__ import annotations

from sla_triggers.judge.deadline import SHARED, Progress
from sla_triggers.judge.evidence import Evidence, Finding, Step, lateness_of
from sla_triggers.judge.work import state_of_work
from sla_triggers.spec.business_hours import first_within
from sla_triggers.spec.choices import Event, Reason, Since, Until
from sla_triggers.spec.plan import Rule


def is_reminder_due(sla: Progress, evidence: Evidence) -> bool:
    """All the late tasks of an SLA are reminded of together."""
    moments = (sla.next_reminder(check) for check in sla.checks.values() if not check.closed)
    return sla.remind_every is not None and any(moment and evidence.reached(moment) for moment in moments)


def with_reminder(rule: Rule, key: str, sla: Progress, step: Step, evidence: Evidence) -> Step:
    check, now = step.check, evidence.snapshot.requested_at
    if check.missed_at is None or check.closed or step.findings or not sla.remind_every:
        return step
    if first_within(sla.reminder_hours, now) > now:  # Nothing was looking until the hours were over.
        return Step(check.but(reminded_at=now - sla.remind_every))
    check = check.but(reminded_at=now)
    instances = evidence.work_of(rule.tasks if key == SHARED else [key])
    late = state_of_work(rule, instances, evidence.run_facts(check)).outstanding
    if not late:
        return Step(check)
    has_begun = rule.since == Since.LAST_UPDATE or (rule.until == Until.FINISHED and (check.began or key != SHARED))
    reason = Reason.NO_RUN if evidence.no_run else lateness_of(rule) if has_begun else Reason.NOT_STARTED
    reminder = Finding(Event.MISS, reason, check.deadline or check.missed_at or evidence.now, late, check.reminders + 1)
    return Step(check.but(reminders=reminder.reminder), [reminder])
