"""Judges one task of an SLA with ``since="task_start"``, where each instance has a clock of its own."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from sla_triggers.core.evidence import NOBODY_LOOKED, WORK_FAILED, Evidence, Finding, Step
from sla_triggers.core.plan import Rule
from sla_triggers.core.progress import Case, Clock, Finish
from sla_triggers.core.snapshot import ENDED, UNSTARTED, Instance
from sla_triggers.core.words import Event, IfFailed, Outcome, Reason

_Timed = list[tuple[datetime, Instance]]


@dataclass
class _Tally:
    """What one look shows of a task's instances. Each ``_Timed`` pairs them with their deadlines."""

    clocks: dict[int, Clock] = field(default_factory=dict)
    judged: set[int] = field(default_factory=set)
    finishes: list[Finish] = field(default_factory=list)
    ticking: _Timed = field(default_factory=list)
    ended_late: _Timed = field(default_factory=list)
    failed: _Timed = field(default_factory=list)
    waiting: bool = False
    undecidable: bool = False


def judge_task_clock(
    rule: Rule, task_id: str, limit: timedelta, warn_before: timedelta | None, before: Case, evidence: Evidence
) -> Step:
    instances = evidence.instances(task_id)
    tally = _Tally()
    for instance in instances:
        _count(tally, instance, rule, limit, before, evidence)
    finishes = [*tally.finishes, *filter(None, [before.finish])]
    case = replace(
        evidence.noted(before, instances),
        clocks=tally.clocks,
        judged=frozenset(tally.judged),
        finish=min(finishes, key=lambda finish: finish.margin, default=None),
    )

    findings = []
    if case.outcome == Outcome.PENDING:
        overdue = [(due, one) for due, one in tally.ticking if evidence.reached(due)] + tally.ended_late
        failed = tally.failed if rule.if_failed == IfFailed.MISS and task_id in rule.decisive else []
        if overdue or failed:
            only_failures = rule.if_failed != IfFailed.IGNORE and all(evidence.failed(case, one) for _, one in overdue)
            miss = _finding(Event.MISS, Reason.FAILED if only_failures else Reason.LATE, overdue or failed)
            findings.append(miss)
            case = evidence.missed(case, miss)
        elif tally.undecidable and evidence.can_ask:
            return Step(before, in_doubt=True)
        else:
            return _not_missed(rule, task_id, case, tally, warn_before, evidence)

    if tally.waiting or evidence.may_be_failing(case):
        return Step(replace(case, closed=evidence.out_of_patience(case)), findings)
    if any(evidence.failed(case, one) for one in instances):
        return Step(replace(case, finish=None, closed=True), findings)
    deadline = case.finish.deadline if case.finish else case.deadline
    assert deadline is not None
    findings.append(Finding(Event.RECOVERY, Reason(case.reason), deadline, instances))
    return Step(replace(case, deadline=deadline, closed=True), findings)


def _not_missed(
    rule: Rule, task_id: str, case: Case, tally: _Tally, warn_before: timedelta | None, evidence: Evidence
) -> Step:
    if tally.undecidable:
        case = replace(case, reason=NOBODY_LOOKED)
    if evidence.out_of_patience(case):
        return Step(replace(case, outcome=Outcome.VOID, reason="the run never came", closed=True))
    if tally.waiting or tally.ticking or evidence.may_be_failing(case):
        case = replace(case, deadline=min((due for due, _ in tally.ticking), default=None))
        near = [(due, one) for due, one in tally.ticking if warn_before and evidence.reached(due - warn_before)]
        if near and not case.warned:
            return Step(replace(case, warned=True), [_finding(Event.WARNING, Reason.LATE, near)])
        return Step(case)
    case = replace(case, deadline=case.finish.deadline if case.finish else None, closed=True)
    if case.reason:
        return Step(replace(case, outcome=Outcome.UNKNOWN, finish=None))
    if tally.failed and task_id in rule.decisive:
        return Step(replace(case, outcome=Outcome.VOID, reason=WORK_FAILED, finish=None))
    return Step(replace(case, outcome=Outcome.MET))


def _count(tally: _Tally, instance: Instance, rule: Rule, limit: timedelta, case: Case, evidence: Evidence) -> None:
    index = instance.map_index
    failed = evidence.failed(case, instance)
    if instance.state is None and not failed:  # Not started, or cleared: either way no clock runs.
        tally.waiting = True
        return

    known = case.clocks.get(index)
    has_run = known is not None or instance.state not in UNSTARTED
    clock = _clock(known, instance, case, evidence)
    due = clock.start + limit
    if instance.state not in ENDED and not failed:
        tally.waiting = True
        if has_run:
            tally.clocks[index] = clock
            tally.ticking.append((due, instance))
        return
    if failed and rule.if_failed == IfFailed.WAIT and instance.task_id in rule.decisive:
        tally.clocks[index] = clock
        tally.ticking.append((due, instance))
        return

    tally.judged.add(index)
    if failed:
        tally.failed.append((due, instance))
    if index in case.judged:
        return
    if instance.end and instance.end > due:
        tally.ended_late.append((due, instance))
    if failed or not (has_run or (instance.end and instance.end > due)):
        return
    end = instance.end or evidence.now
    # One poll's worth of doubt about the start is normal running, and is forgiven like the grace at the end.
    in_time = end - clock.earliest <= limit + evidence.plan.options.poke_interval + evidence.grace
    is_exact = instance.end is not None and instance.start is not None
    if not is_exact and known is None:
        due = clock.earliest + limit
    if case.outcome == Outcome.PENDING and not instance.end:
        end = min(end, due)
    tally.finishes.append(Finish(due, end, is_exact))
    tally.undecidable |= not in_time


def _clock(known: Clock | None, instance: Instance, case: Case, evidence: Evidence) -> Clock:
    """Bound the first start. Deadlines count from the upper bound, so an alert can be late but never early."""
    floor = evidence.run_start
    clock = known or Clock(evidence.now, case.looked_at or floor)
    # A task that is waiting to run may still carry its start from before a clear.
    if (
        instance.start is None
        or instance.state in ("scheduled", "queued")
        or not floor <= instance.start <= clock.start
    ):
        return clock
    return Clock(instance.start, instance.start if instance.start_is_first else min(clock.earliest, instance.start))


def _finding(event: Event, reason: Reason, timed: _Timed) -> Finding:
    return Finding(event, reason, min(due for due, _ in timed), [instance for _, instance in timed])
