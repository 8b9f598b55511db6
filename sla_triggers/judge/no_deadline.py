"""Judges an SLA whose deadline could not be worked out. It cannot be late, but it can fail, and it ends."""

from __future__ import annotations

from sla_triggers.judge.deadline import Check, Deadline
from sla_triggers.judge.evidence import Evidence, Finding, Step
from sla_triggers.judge.work import WorkState
from sla_triggers.spec.choices import Event, IfFailed, Reason
from sla_triggers.spec.plan import Rule


def judge_without_deadline(rule: Rule, deadline: Deadline, before: Check, evidence: Evidence) -> Step:
    instances = evidence.work_of(rule.tasks)
    check = evidence.after_look(before, instances).replace(unverified_at=before.unverified_at or evidence.now)
    findings = [] if before.unverified_at else [Finding(Event.WARNING, Reason.UNVERIFIED, evidence.now, instances)]
    work = evidence.work(rule, check)
    if work.state == WorkState.FAILED and rule.if_failed != IfFailed.IGNORE:
        miss = Finding(Event.MISS, Reason.FAILED, evidence.now, work.failed)
        return Step(evidence.missed(check, miss).replace(closed=True), [*findings, miss])
    if work.outstanding:
        return Step(check.replace(closed=evidence.waited_long_enough(deadline, check)), findings)
    recovery = Finding(Event.RECOVERY, Reason.UNVERIFIED, check.unverified_at or evidence.now, instances)
    return Step(check.replace(closed=True), [*findings, recovery])
