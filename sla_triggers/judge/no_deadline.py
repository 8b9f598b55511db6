"""Judges an SLA whose due time could not be worked out. Its work cannot be late, but can still fail or end."""

from __future__ import annotations

from sla_triggers.judge.deadline import Check, Deadline
from sla_triggers.judge.evidence import Evidence
from sla_triggers.judge.steps import Finding, Step, note_look, note_miss
from sla_triggers.judge.work import WorkState
from sla_triggers.spec.choices import Event, IfFailed, Reason
from sla_triggers.spec.plan import Rule


def judge_without_deadline(rule: Rule, deadline: Deadline, previous: Check, evidence: Evidence) -> Step:
    instances = evidence.work_of(rule.tasks)
    check = note_look(previous, instances, evidence).replace(unverified_at=previous.unverified_at or evidence.now)
    findings = [] if previous.unverified_at else [Finding(Event.WARNING, Reason.UNVERIFIED, evidence.now, instances)]
    work = evidence.work(rule, check)
    if work.state == WorkState.FAILED and rule.if_failed != IfFailed.IGNORE:
        miss = Finding(Event.MISS, Reason.FAILED, evidence.now, work.failed)
        return Step(note_miss(check, miss, evidence.now).replace(closed=True), [*findings, miss])
    if work.outstanding:
        return Step(check.replace(closed=evidence.waited_long_enough(deadline, check)), findings)
    recovery = Finding(Event.RECOVERY, Reason.UNVERIFIED, check.unverified_at or evidence.now, instances)
    return Step(check.replace(closed=True), [*findings, recovery])
