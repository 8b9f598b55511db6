"""
Judges an SLA whose due time could not be worked out, or whose limit is yet to be learned.

Its work cannot be late, but can still fail or end.
"""

from __future__ import annotations

from dataclasses import replace
from datetime import timedelta

from sla_triggers.judge.deadline import SHARED, Check, Deadline, Finish
from sla_triggers.judge.evidence import Evidence
from sla_triggers.judge.steps import Finding, Step, close_if_skipped, note_look, note_miss
from sla_triggers.judge.work import WorkState
from sla_triggers.spec.choices import Event, IfFailed, Outcome, Reason
from sla_triggers.spec.plan import Rule

#: A run that has no deadline is followed for this long.
LONGEST_RUN = timedelta(days=7)
#: A monitor waits this long for the run of a tick that has no deadline. A later run gets a new check of its own.
_LONGEST_WAIT_FOR_A_RUN = timedelta(hours=1)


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


def judge_while_learning(rule: Rule, key: str, deadline: Deadline, previous: Check, evidence: Evidence) -> Step:
    """A DAG that never succeeds never learns its limit, so a failure must not wait for one."""
    if key != SHARED:
        rule = replace(rule, tasks=(key,), decisive=rule.decisive & {key})
    instances = evidence.work_of(rule.tasks)
    check = note_look(previous, instances, evidence)
    if step := close_if_skipped(rule, check, evidence.now, instances, evidence):
        return step
    work = evidence.work(rule, check)
    if work.failed and rule.if_failed != IfFailed.IGNORE:
        miss = Finding(Event.MISS, Reason.FAILED, evidence.now, work.failed)
        return Step(note_miss(check, miss, evidence.now).replace(closed=not work.outstanding), [miss])
    void = check.replace(outcome=Outcome.VOID, closed=True)
    if work.failed:
        return Step(void)
    if not (work.outstanding or evidence.has_unconfirmed_skip(check)):
        done_at = work.done_at or evidence.now
        return Step(void.replace(finish=Finish(done_at, done_at, exact=work.done_at is not None)))
    is_monitor_waiting_for_run = evidence.no_run and evidence.whole is not None
    gives_up_at = evidence.run_start + (_LONGEST_WAIT_FOR_A_RUN if is_monitor_waiting_for_run else LONGEST_RUN)
    return Step(void if evidence.reached(gives_up_at) or evidence.waited_long_enough(deadline, check) else check)
