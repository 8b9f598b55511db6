"""What becomes of a case between its miss and its end: reminders, and waiting out a silence."""

from __future__ import annotations

from dataclasses import replace

from sla_triggers.judge.evidence import Evidence, Finding, Step
from sla_triggers.model.choices import Event, Reason, Until
from sla_triggers.model.plan import Rule
from sla_triggers.model.progress import SHARED, Progress
from sla_triggers.model.snapshot import ENDED


def while_late(rule: Rule, key: str, sla: Progress, step: Step, evidence: Evidence) -> Step:
    case = step.case
    if case.missed_at is None or step.findings:
        return step
    if case.closed:
        return Step(replace(case, closed=False)) if case.is_held and not evidence.waited_long_enough(case) else step
    if not sla.remind_every or not evidence.reached((case.reminded_at or case.missed_at) + sla.remind_every):
        return step
    case = replace(case, reminded_at=evidence.snapshot.requested_at)
    task_ids = [one for one in (rule.tasks if key == SHARED else [key]) if one not in case.started]
    late = [one for task_id in task_ids for one in evidence.instances(task_id) if one.state not in ENDED]
    if not late or case.is_held:
        return Step(case)
    has_begun = rule.until == Until.FINISHED and (case.began or key != SHARED)
    reason = Reason.NO_RUN if evidence.no_run else Reason.LATE if has_begun else Reason.NOT_STARTED
    reminder = Finding(Event.MISS, reason, case.deadline or case.missed_at or evidence.now, late, case.reminders + 1)
    return Step(replace(case, reminders=reminder.reminder), [reminder])
