"""Judges an SLA whose tasks share one deadline."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime

from sla_triggers.facts.snapshot import LONG_AGO, Instance, by_task
from sla_triggers.judge.deadline import Check, Deadline, Finish
from sla_triggers.judge.evidence import WORK_FAILED, Evidence, Finding, Step, lateness_of
from sla_triggers.judge.work import Work, WorkState, has_started
from sla_triggers.spec.choices import Event, IfFailed, Outcome, Reason, Since, Until
from sla_triggers.spec.plan import Rule


def judge_shared_deadline(rule: Rule, deadline: Deadline, before: Check, evidence: Evidence) -> Step:
    due_at = before.due_at
    assert due_at is not None
    instances, run = evidence.work_of(rule.tasks), evidence.run_facts(before)
    started = {instance.task_id for instance in instances if has_started(instance, run)}
    check = evidence.after_look(before, instances).replace(has_begun=before.has_begun or bool(started))
    if step := evidence.after_skip(rule, check, due_at, instances):
        return step

    work = evidence.work(rule, check)
    if rule.until == Until.STARTED and not evidence.whole:
        check = check.replace(started_tasks=check.started_tasks | started)
        done_late = _started_late(work, due_at)
        if work.done_at and work.done_at > due_at and not done_late:  # That is the start of a retry.
            work = work._replace(done_at=None)
    else:
        done_late = [instance for instance in work.completed if _earliest_end(instance, before, evidence) > due_at]

    findings = []
    is_done = work.state in (WorkState.DONE, WorkState.SKIPPED)  # Only an unconfirmed skip gets this far.
    if not is_done:
        check = check.replace(finish=None)
    if check.outcome == Outcome.PENDING:
        if miss := _miss(rule, check, due_at, work, done_late, evidence):
            findings.append(miss)
            check = evidence.missed(check, miss)
        elif work.failed and rule.if_failed == IfFailed.IGNORE:
            return Step(check.replace(outcome=Outcome.VOID, reason=WORK_FAILED, closed=True))
        elif is_done:
            if evidence.has_unconfirmed_skip(check):
                # The work counts as done from when it was first seen so, not from when its skip is confirmed.
                return Step(check.replace(finish=check.finish or Finish(due_at, evidence.now, False)))
            return _done_with_no_proof_of_lateness(rule, before, check, due_at, work, instances, evidence)
        elif deadline.warn_before and not check.warned and evidence.reached(due_at - deadline.warn_before):
            reason = _reason(rule, check, work, evidence)
            warning = Finding(Event.WARNING, reason, due_at, [*work.failed, *work.outstanding])
            return Step(check.replace(warned=True), [warning])
        else:
            return Step(check)

    if work.outstanding or (is_done and evidence.has_unconfirmed_skip(check)):
        return Step(check.replace(closed=evidence.waited_long_enough(deadline, check)), findings)
    if is_done:
        check = check.replace(finish=Finish(due_at, work.done_at or evidence.now, work.done_at is not None))
        findings.append(Finding(Event.RECOVERY, Reason(check.reason), due_at, instances))
    return Step(check.replace(closed=True), findings)


def _earliest_end(instance: Instance, before: Check, evidence: Evidence) -> datetime:
    if instance.end:
        return instance.end
    if not instance.duration:
        return LONG_AGO
    known = before.observed.get(instance.task_id)
    return (known.unstarted_at if known else evidence.run_start) + instance.duration


def _started_late(work: Work, due_at: datetime) -> list[Instance]:
    """A mapped task starts with its first instance. Airflow overwrites a start at a retry, so that proves nothing."""
    late = []
    for instances in by_task(work.completed).values():
        first_start = min((instance.start for instance in instances if instance.start), default=LONG_AGO)
        if first_start > due_at and all(instance.start_is_first for instance in instances):
            late += instances
    return late


def _reason(rule: Rule, check: Check, work: Work, evidence: Evidence) -> Reason:
    if evidence.no_run:
        return Reason.NO_RUN
    if work.failed and rule.if_failed != IfFailed.IGNORE:
        return Reason.FAILED
    if rule.since != Since.LAST_UPDATE and (rule.until == Until.STARTED or (work.outstanding and not check.has_begun)):
        return Reason.NOT_STARTED
    return lateness_of(rule)


def _miss(
    rule: Rule, check: Check, due_at: datetime, work: Work, done_late: Sequence[Instance], evidence: Evidence
) -> Finding | None:
    overdue = evidence.reached(due_at)
    started_after_deadline = evidence.run_start > due_at
    late: Sequence[Instance] = []
    if work.failed and rule.if_failed != IfFailed.IGNORE:
        if overdue or rule.if_failed == IfFailed.MISS:
            late = [*work.failed, *work.outstanding] if overdue else work.failed
    elif done_late or started_after_deadline:
        late = [*work.outstanding, *done_late] or evidence.work_of(rule.tasks)
    elif overdue and not work.failed:
        late = work.outstanding
    return Finding(Event.MISS, _reason(rule, check, work, evidence), due_at, late) if late else None


def _done_with_no_proof_of_lateness(
    rule: Rule,
    before: Check,
    check: Check,
    due_at: datetime,
    work: Work,
    instances: Sequence[Instance],
    evidence: Evidence,
) -> Step:
    seen_at = check.finish.at if check.finish else evidence.now
    if work.done_at or seen_at <= due_at + evidence.grace:
        finish = Finish(due_at, work.done_at or min(seen_at, due_at), work.done_at is not None)
        return evidence.met(rule, check.replace(finish=finish), instances)
    if evidence.can_get_times:
        return Step(before, needs_times=True)
    return evidence.unverified(check, due_at, instances)
