"""Judges an SLA whose tasks share one deadline."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from sla_triggers.judge.evidence import WORK_FAILED, Evidence, Finding, Step, lateness_of
from sla_triggers.model.choices import Event, IfFailed, Outcome, Reason, Since, Until
from sla_triggers.model.plan import Rule
from sla_triggers.model.progress import Check, Finish
from sla_triggers.model.snapshot import ENDED, LONG_AGO, SUCCEEDED, Instance


@dataclass(frozen=True)
class _WorkState:
    """How the work stands, where "done" is finished or started, as the SLA asks."""

    waiting: Sequence[Instance]
    #: Empty unless the work as a whole has failed.
    failed: Sequence[Instance]
    #: Done, and by their times or durations done after the deadline.
    done_late: Sequence[Instance]
    #: When the last was done, if Airflow told it for all of them.
    done_at: datetime | None


def judge_shared_deadline(rule: Rule, warn_before: timedelta | None, before: Check, evidence: Evidence) -> Step:
    deadline = before.deadline
    assert deadline is not None
    instances = evidence.work_of(rule.tasks)
    started = {one.task_id for one in instances if evidence.has_started(one)}
    check = evidence.after_look(before, instances).but(began=before.began or bool(started))
    if step := evidence.after_skip(rule, check, deadline, instances):
        return step
    if rule.until == Until.STARTED and not evidence.whole:
        check = check.but(started=check.started | started)
        work = _towards_start(rule, check, deadline, evidence)
    else:
        work = _towards_finish(rule, check, before, deadline, instances, evidence)

    findings = []
    if work.waiting or work.failed:
        check = check.but(finish=None)
    if check.outcome == Outcome.PENDING:
        if miss := _miss(rule, check, deadline, work, instances, evidence):
            findings.append(miss)
            check = evidence.missed(check, miss)
        elif work.failed and rule.if_failed == IfFailed.IGNORE:
            return Step(check.but(outcome=Outcome.VOID, reason=WORK_FAILED, closed=True))
        elif not work.waiting and not work.failed:
            if evidence.has_unconfirmed_skip(check):
                # The work counts as done from when it was first seen so, not from when its skip is confirmed.
                return Step(check.but(finish=check.finish or Finish(deadline, evidence.now, False)))
            return _done_with_no_proof_of_lateness(rule, before, check, deadline, work, instances, evidence)
        elif warn_before and not check.warned and evidence.reached(deadline - warn_before):
            reason = _reason(rule, check, work, evidence)
            warning = Finding(Event.WARNING, reason, deadline, [*work.failed, *work.waiting])
            return Step(check.but(warned=True), [warning])
        else:
            return Step(check)

    if work.waiting or (not work.failed and evidence.has_unconfirmed_skip(check)):
        return Step(check.but(closed=evidence.waited_long_enough(check)), findings)
    if not work.failed:
        check = check.but(finish=Finish(deadline, work.done_at or evidence.now, work.done_at is not None))
        findings.append(Finding(Event.RECOVERY, Reason(check.reason), deadline, instances))
    return Step(check.but(closed=True), findings)


def _towards_finish(
    rule: Rule, check: Check, before: Check, deadline: datetime, instances: Sequence[Instance], evidence: Evidence
) -> _WorkState:
    failed = [one for one in instances if evidence.failed(check, one)]
    is_decisive = any(
        one.task_id in rule.decisive or one is evidence.whole or evidence.aborted(check, one) for one in failed
    )
    ended = [one for one in instances if one.state in ENDED and one.state != "removed"]
    ends = [one.end for one in ended if one.end]
    return _WorkState(
        waiting=[] if evidence.run_failed else [one for one in instances if one.state not in ENDED],
        failed=failed if is_decisive else [],
        done_late=[one for one in ended if _earliest_end(one, before, evidence) > deadline],
        done_at=max(ends) if ends and len(ends) == len(ended) else None,
    )


def _earliest_end(instance: Instance, before: Check, evidence: Evidence) -> datetime:
    if instance.end:
        return instance.end
    if not instance.duration:
        return LONG_AGO
    known = before.observed.get(instance.task_id)
    return (known.unstarted_at if known else evidence.run_start) + instance.duration


def _towards_start(rule: Rule, check: Check, deadline: datetime, evidence: Evidence) -> _WorkState:
    """A mapped task has started when any of its instances has. One that is skipped has nothing to start."""
    waiting, failed, late = [], [], []
    starts: list[datetime | None] = []
    for task_id in rule.tasks:
        instances = evidence.instances(task_id)
        if task_id in check.started:
            begun = [one for one in instances if evidence.has_started(one)]
            first = min((one.start for one in begun if one.start), default=None)
            if first and first > deadline:
                if all(one.start_is_first for one in begun):
                    late += begun
                else:
                    first = None
            starts.append(first)
        elif cannot_start := [one for one in instances if evidence.failed(check, one)]:
            failed += cannot_start
        else:
            waiting += [one for one in instances if one.state not in SUCCEEDED]
    known = [start for start in starts if start]
    return _WorkState(waiting, failed, late, max(known) if known and len(known) == len(starts) else None)


def _reason(rule: Rule, check: Check, work: _WorkState, evidence: Evidence) -> Reason:
    if evidence.no_run:
        return Reason.NO_RUN
    if work.failed and rule.if_failed != IfFailed.IGNORE:
        return Reason.FAILED
    if rule.since != Since.LAST_UPDATE and (rule.until == Until.STARTED or (work.waiting and not check.began)):
        return Reason.NOT_STARTED
    return lateness_of(rule)


def _miss(
    rule: Rule, check: Check, deadline: datetime, work: _WorkState, instances: Sequence[Instance], evidence: Evidence
) -> Finding | None:
    overdue = evidence.reached(deadline)
    started_after_deadline = evidence.run_start > deadline
    late: Sequence[Instance] = []
    if work.failed and rule.if_failed != IfFailed.IGNORE:
        if overdue or rule.if_failed == IfFailed.MISS:
            late = [*work.failed, *work.waiting] if overdue else work.failed
    elif work.done_late or started_after_deadline:
        late = [*work.waiting, *work.done_late] or instances
    elif overdue and not work.failed:
        late = work.waiting
    return Finding(Event.MISS, _reason(rule, check, work, evidence), deadline, late) if late else None


def _done_with_no_proof_of_lateness(
    rule: Rule,
    before: Check,
    check: Check,
    deadline: datetime,
    work: _WorkState,
    instances: Sequence[Instance],
    evidence: Evidence,
) -> Step:
    seen_at = check.finish.at if check.finish else evidence.now
    if work.done_at or seen_at <= deadline + evidence.grace:
        finish = Finish(deadline, work.done_at or min(seen_at, deadline), work.done_at is not None)
        return evidence.met(rule, check.but(finish=finish), instances)
    if evidence.can_get_times:
        return Step(before, needs_times=True)
    return evidence.unverified(check, deadline, instances)
