"""What becomes of a check between its miss and its end: reminders, and waiting out a silence."""

from __future__ import annotations

from sla_triggers.judge.evidence import Evidence, Finding, Step, lateness_of
from sla_triggers.model.choices import Event, Reason, Since, Until
from sla_triggers.model.plan import Rule
from sla_triggers.model.progress import SHARED, Progress
from sla_triggers.model.snapshot import ENDED


def with_reminders(rule: Rule, key: str, sla: Progress, step: Step, evidence: Evidence) -> Step:
    check = step.check
    if check.missed_at is None or step.findings:
        return step
    if check.closed:
        return Step(check.but(closed=False)) if check.is_held and not evidence.waited_long_enough(check) else step
    if not sla.remind_every or not evidence.reached((check.reminded_at or check.missed_at) + sla.remind_every):
        return step
    check = check.but(reminded_at=evidence.snapshot.requested_at)
    task_ids = [one for one in (rule.tasks if key == SHARED else [key]) if one not in check.started]
    late = [one for one in evidence.work_of(task_ids) if one.state not in ENDED]
    if not late or check.is_held:
        return Step(check)
    has_begun = rule.since == Since.LAST_UPDATE or (rule.until == Until.FINISHED and (check.began or key != SHARED))
    reason = Reason.NO_RUN if evidence.no_run else lateness_of(rule) if has_begun else Reason.NOT_STARTED
    reminder = Finding(Event.MISS, reason, check.deadline or check.missed_at or evidence.now, late, check.reminders + 1)
    return Step(check.but(reminders=reminder.reminder), [reminder])
