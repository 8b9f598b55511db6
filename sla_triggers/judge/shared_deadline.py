"""Judges an SLA whose tasks share one deadline."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime

from sla_triggers.facts.snapshot import LONG_AGO, Instance, by_task
from sla_triggers.judge.deadline import Check, Deadline, Finish
from sla_triggers.judge.evidence import WORK_FAILED, Evidence
from sla_triggers.judge.steps import (
    Finding,
    Step,
    close_as_unknown,
    close_if_skipped,
    close_without_miss,
    note_look,
    note_miss,
)
from sla_triggers.judge.work import Work, WorkState, has_started
from sla_triggers.spec.choices import Event, IfFailed, Outcome, Reason, Since, Until
from sla_triggers.spec.plan import Rule

#: Skipped work is among these states only while its skip is unconfirmed. ``close_if_skipped`` takes it after that.
_DONE = (WorkState.DONE, WorkState.SKIPPED)


def judge_shared_deadline(rule: Rule, deadline: Deadline, previous: Check, evidence: Evidence) -> Step:
    due_at = previous.due_at
    assert due_at is not None
    instances = evidence.work_of(rule.tasks)
    run = evidence.run_facts(previous)
    started = {instance.task_id for instance in instances if has_started(instance, run)}
    check = note_look(previous, instances, evidence).replace(has_begun=previous.has_begun or bool(started))
    if step := close_if_skipped(rule, check, due_at, instances, evidence):
        return step

    work = evidence.work(rule, check)
    if work.state not in _DONE:
        check = check.replace(finish=None)
    if rule.until == Until.STARTED and not evidence.whole:
        check = check.replace(started_tasks=check.started_tasks | started)
        done_late = _started_late(work, due_at)
        if work.done_at and work.done_at > due_at and not done_late:  # The late start is only that of a retry.
            work = work._replace(done_at=None)
    else:
        done_late = [instance for instance in work.completed if _earliest_end(instance, previous, evidence) > due_at]

    if check.outcome != Outcome.PENDING:
        return _await_recovery(rule, deadline, check, due_at, work, evidence)
    if late := _instances_that_miss(rule, due_at, work, done_late, evidence):
        miss = Finding(Event.MISS, _alert_reason(rule, check, work, evidence), due_at, late)
        step = _await_recovery(rule, deadline, note_miss(check, miss, evidence.now), due_at, work, evidence)
        return Step(step.check, [miss, *step.findings])
    if work.failed and rule.if_failed == IfFailed.IGNORE:
        return Step(check.replace(outcome=Outcome.VOID, reason=WORK_FAILED, closed=True))
    if work.state in _DONE:
        return _judge_done_work(rule, previous, check, due_at, work, evidence)
    if deadline.warn_before and not check.warned and evidence.reached(due_at - deadline.warn_before):
        reason = _alert_reason(rule, check, work, evidence)
        warning = Finding(Event.WARNING, reason, due_at, [*work.failed, *work.outstanding])
        return Step(check.replace(warned=True), [warning])
    return Step(check)


def _instances_that_miss(
    rule: Rule, due_at: datetime, work: Work, done_late: Sequence[Instance], evidence: Evidence
) -> Sequence[Instance]:
    is_overdue = evidence.reached(due_at)
    if work.failed and rule.if_failed != IfFailed.IGNORE:
        if is_overdue:
            return [*work.failed, *work.outstanding]
        return work.failed if rule.if_failed == IfFailed.MISS else []
    if done_late or evidence.run_start > due_at:
        return [*work.outstanding, *done_late] or evidence.work_of(rule.tasks)
    return work.outstanding if is_overdue and not work.failed else []


def _judge_done_work(
    rule: Rule, previous: Check, check: Check, due_at: datetime, work: Work, evidence: Evidence
) -> Step:
    """Judge work that is done, when nothing proves that it was late."""
    if evidence.has_unconfirmed_skip(check):
        # The work counts as done from when it was first seen so, not from when its skip is confirmed.
        return Step(check.replace(finish=check.finish or Finish(due_at, evidence.now, exact=False)))
    instances = evidence.work_of(rule.tasks)
    seen_done_at = check.finish.at if check.finish else evidence.now
    if work.done_at or seen_done_at <= due_at + evidence.grace:
        finish = Finish(due_at, work.done_at or min(seen_done_at, due_at), exact=work.done_at is not None)
        return close_without_miss(rule, check.replace(finish=finish), Outcome.MET, instances, evidence.now)
    if evidence.can_get_times:
        return Step(previous, needs_times=True)
    return close_as_unknown(check, due_at, instances)


def _await_recovery(
    rule: Rule, deadline: Deadline, check: Check, due_at: datetime, work: Work, evidence: Evidence
) -> Step:
    if work.outstanding or (work.state in _DONE and evidence.has_unconfirmed_skip(check)):
        return Step(check.replace(closed=evidence.waited_long_enough(deadline, check)))
    if work.state not in _DONE:
        return Step(check.replace(closed=True))
    finish = Finish(due_at, work.done_at or evidence.now, exact=work.done_at is not None)
    recovery = Finding(Event.RECOVERY, Reason(check.reason), due_at, evidence.work_of(rule.tasks))
    return Step(check.replace(finish=finish, closed=True), [recovery])


def _earliest_end(instance: Instance, previous: Check, evidence: Evidence) -> datetime:
    """Return the earliest time at which the instance can have ended. ``LONG_AGO`` means that nothing is known."""
    if instance.end:
        return instance.end
    if not instance.duration:
        return LONG_AGO
    observed = previous.observed.get(instance.task_id)
    earliest_start = observed.unstarted_at if observed else evidence.run_start
    return earliest_start + instance.duration


def _started_late(work: Work, due_at: datetime) -> list[Instance]:
    """A mapped task starts with its first instance. A retry overwrites the start, so only first tries are proof."""
    late = []
    for instances in by_task(work.completed).values():
        first_start = min((instance.start for instance in instances if instance.start), default=LONG_AGO)
        if first_start > due_at and all(instance.start_is_first for instance in instances):
            late += instances
    return late


def _alert_reason(rule: Rule, check: Check, work: Work, evidence: Evidence) -> Reason:
    if evidence.no_run:
        return Reason.NO_RUN
    if work.failed and rule.if_failed != IfFailed.IGNORE:
        return Reason.FAILED
    if rule.since == Since.LAST_UPDATE:
        return Reason.STALE
    if rule.until == Until.STARTED or (work.outstanding and not check.has_begun):
        return Reason.NOT_STARTED
    return Reason.LATE
