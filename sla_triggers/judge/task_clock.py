"""Judges one task of an SLA with ``since="task_start"``, where each instance has a clock of its own."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from sla_triggers.judge.evidence import NOBODY_LOOKED, WORK_FAILED, Evidence, Finding, Step, with_late
from sla_triggers.model.business_hours import Limit
from sla_triggers.model.choices import Event, IfFailed, Outcome, Reason
from sla_triggers.model.plan import Rule
from sla_triggers.model.progress import Case, Finish, ObservedStart
from sla_triggers.model.snapshot import ENDED, SUCCEEDED, UNSTARTED, Instance

_WithDeadlines = list[tuple[datetime, Instance]]


@dataclass
class _InstanceSummary:
    """What one look shows of a task's instances. Each ``_WithDeadlines`` pairs them with their deadlines."""

    starts: dict[int, ObservedStart] = field(default_factory=dict)
    judged: set[int] = field(default_factory=set)
    finishes: list[Finish] = field(default_factory=list)
    running: _WithDeadlines = field(default_factory=list)
    ended_late: _WithDeadlines = field(default_factory=list)
    failed: _WithDeadlines = field(default_factory=list)
    waiting: bool = False
    undecidable: bool = False


def judge_task_clock(
    rule: Rule, task_id: str, limit: Limit, warn_before: timedelta | None, before: Case, evidence: Evidence
) -> Step:
    instances = evidence.instances(task_id)
    summary = _InstanceSummary()
    for instance in instances:
        _add_instance(summary, instance, rule, limit, before, evidence)
    finishes = [*summary.finishes, *filter(None, [before.finish])]
    case = replace(
        evidence.after_look(before, instances),
        starts=summary.starts,
        judged=frozenset(summary.judged),
        finish=min(finishes, key=lambda finish: finish.margin, default=None),
    )

    if step := evidence.after_skip(rule, case, case.deadline or evidence.now, instances):
        return step

    findings = []
    overdue = [(due, one) for due, one in summary.running if evidence.reached(due)] + summary.ended_late
    case = with_late(case, (one for _, one in overdue))
    if case.outcome == Outcome.PENDING:
        failed = summary.failed if rule.if_failed == IfFailed.MISS and task_id in rule.decisive else []
        if overdue or failed:
            only_failures = rule.if_failed != IfFailed.IGNORE and all(evidence.failed(case, one) for _, one in overdue)
            miss = _finding(Event.MISS, Reason.FAILED if only_failures else Reason.LATE, overdue or failed)
            findings.append(miss)
            case = evidence.missed(case, miss)
        elif summary.undecidable and evidence.can_get_times:
            return Step(before, needs_times=True)
        else:
            return _not_missed(rule, task_id, case, summary, warn_before, evidence)

    if summary.waiting or evidence.has_unconfirmed_skip(case):
        return Step(replace(case, closed=evidence.waited_long_enough(case)), findings)
    if any(evidence.failed(case, one) for one in instances):
        return Step(replace(case, finish=None, closed=True), findings)
    deadline = case.finish.deadline if case.finish else case.deadline
    assert deadline is not None
    findings.append(Finding(Event.RECOVERY, Reason(case.reason), deadline, instances))
    return Step(replace(case, deadline=deadline, closed=True), findings)


def _not_missed(
    rule: Rule, task_id: str, case: Case, summary: _InstanceSummary, warn_before: timedelta | None, evidence: Evidence
) -> Step:
    if summary.undecidable:
        case = replace(case, reason=NOBODY_LOOKED)
    if evidence.waited_long_enough(case):
        return Step(replace(case, outcome=Outcome.VOID, reason="the run never came", closed=True))
    if summary.waiting or summary.running or evidence.has_unconfirmed_skip(case):
        case = replace(case, deadline=min((due for due, _ in summary.running), default=None))
        near = [(due, one) for due, one in summary.running if warn_before and evidence.reached(due - warn_before)]
        if near and not case.warned:
            return Step(replace(case, warned=True), [_finding(Event.WARNING, Reason.LATE, near)])
        return Step(case)
    case = replace(case, deadline=case.finish.deadline if case.finish else None, closed=True)
    if case.reason:
        return evidence.unverified(case, case.deadline or evidence.now, evidence.instances(task_id))
    if summary.failed and task_id in rule.decisive:
        return Step(replace(case, outcome=Outcome.VOID, reason=WORK_FAILED, finish=None))
    return evidence.met(case, evidence.instances(task_id))


def _add_instance(
    summary: _InstanceSummary, instance: Instance, rule: Rule, limit: Limit, case: Case, evidence: Evidence
) -> None:
    index = instance.map_index
    failed = evidence.failed(case, instance)
    known = case.starts.get(index)
    between_passes = known is not None and instance.task_id in evidence.plan.loop_gates
    if instance.state is None and not failed and not between_passes:  # Not started, or cleared: no clock runs.
        summary.waiting = True
        return

    has_run = known is not None or instance.state not in UNSTARTED
    start = _observed_start(known, instance, case, evidence)
    due = limit.after(start.latest)
    if instance.state not in ENDED and not failed:
        summary.waiting = True
        if has_run:
            summary.starts[index] = start
            summary.running.append((due, instance))
        return
    if failed and rule.if_failed == IfFailed.WAIT and instance.task_id in rule.decisive:
        summary.starts[index] = start
        summary.running.append((due, instance))
        return

    summary.judged.add(index)
    if failed:
        summary.failed.append((due, instance))
    if index in case.judged:
        return
    if instance.duration and not instance.end and limit.during is None:
        _add_by_duration(summary, instance, limit, start)
        if instance.duration > limit.duration or instance.start_is_first:
            return
    if instance.end and instance.end > due:
        summary.ended_late.append((due, instance))
    if failed or not (has_run or (instance.end and instance.end > due)):
        return
    end = instance.end or evidence.now
    # A start is normally seen up to one poll late. Where no exact start can be had, that much more is still in time.
    is_exact = instance.end is not None and instance.start is not None
    slack = timedelta(0) if evidence.can_get_times else evidence.plan.options.poke_interval + evidence.grace
    summary.undecidable |= end > limit.after(start.earliest) + slack
    if not is_exact and known is None:
        due = limit.after(start.earliest)
    if case.outcome == Outcome.PENDING and not instance.end:
        end = min(end, due)
    summary.finishes.append(Finish(due, end, is_exact))


def _add_by_duration(summary: _InstanceSummary, instance: Instance, limit: Limit, start: ObservedStart) -> None:
    """The last try's duration proves lateness. It proves the opposite only if there was no other try."""
    assert instance.duration is not None
    due = limit.after(start.earliest)
    if instance.duration > limit.duration:
        summary.ended_late.append((due, instance))
    if instance.state in SUCCEEDED and (instance.duration > limit.duration or instance.start_is_first):
        summary.finishes.append(Finish(due, start.earliest + instance.duration, False))


def _observed_start(known: ObservedStart | None, instance: Instance, case: Case, evidence: Evidence) -> ObservedStart:
    """Narrow down the first start. Deadlines count from its latest possible time, so an alert is never early."""
    floor = evidence.run_start
    start = known or ObservedStart(evidence.now, case.looked_at or floor)
    # A task that is waiting to run may still carry its start from before a clear.
    if (
        instance.start is None
        or instance.state in ("scheduled", "queued")
        or not floor <= instance.start <= start.latest
    ):
        return start
    return ObservedStart(
        instance.start, instance.start if instance.start_is_first else min(start.earliest, instance.start)
    )


def _finding(event: Event, reason: Reason, timed: _WithDeadlines) -> Finding:
    return Finding(event, reason, min(due for due, _ in timed), [instance for _, instance in timed])
