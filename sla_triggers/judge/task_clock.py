"""Judges one task of an SLA with ``since="task_start"``, where each instance has a clock of its own."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from sla_triggers.facts.snapshot import ENDED, SUCCEEDED, UNSTARTED, Instance
from sla_triggers.judge.deadline import Check, Deadline, Finish, ObservedStart
from sla_triggers.judge.evidence import NOBODY_LOOKED, WORK_FAILED, Evidence, Finding, Step, with_late
from sla_triggers.spec.business_hours import Limit
from sla_triggers.spec.choices import Event, IfFailed, Outcome, Reason
from sla_triggers.spec.plan import Rule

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
    rule: Rule, task_id: str, limit: Limit, deadline: Deadline, before: Check, evidence: Evidence
) -> Step:
    instances = evidence.instances(task_id)
    summary = _InstanceSummary()
    for instance in instances:
        _add_instance(summary, instance, rule, limit, before, evidence)
    finishes = [*summary.finishes, *filter(None, [before.finish])]
    check = evidence.after_look(before, instances).replace(
        starts=summary.starts,
        judged_indexes=frozenset(summary.judged),
        finish=min(finishes, key=lambda finish: finish.margin, default=None),
    )

    # A task that was skipped has no clock, so the time of the skip stands in for its deadline.
    last_end = max((instance.end for instance in instances if instance.end), default=None)
    if step := evidence.after_skip(rule, check, last_end or check.due_at or evidence.now, instances):
        return step

    findings = []
    overdue = [(due, one) for due, one in summary.running if evidence.reached(due)] + summary.ended_late
    check = with_late(check, (one for _, one in overdue))
    if check.outcome == Outcome.PENDING:
        failed = summary.failed if rule.if_failed == IfFailed.MISS and task_id in rule.decisive else []
        if overdue or failed:
            only_failures = rule.if_failed != IfFailed.IGNORE and all(evidence.failed(check, one) for _, one in overdue)
            miss = _finding(Event.MISS, Reason.FAILED if only_failures else Reason.LATE, overdue or failed)
            findings.append(miss)
            check = evidence.missed(check, miss)
        elif summary.undecidable and evidence.can_get_times:
            return Step(before, needs_times=True)
        else:
            return _not_missed(rule, task_id, check, summary, deadline, evidence)

    if summary.waiting or evidence.has_unconfirmed_skip(check):
        return Step(check.replace(closed=evidence.waited_long_enough(deadline, check)), findings)
    if any(evidence.failed(check, one) for one in instances):
        return Step(check.replace(finish=None, closed=True), findings)
    due_at = check.finish.due_at if check.finish else check.due_at
    assert due_at is not None
    findings.append(Finding(Event.RECOVERY, Reason(check.reason), due_at, instances))
    return Step(check.replace(due_at=due_at, closed=True), findings)


def _not_missed(
    rule: Rule, task_id: str, check: Check, summary: _InstanceSummary, deadline: Deadline, evidence: Evidence
) -> Step:
    if summary.undecidable:
        check = check.replace(reason=NOBODY_LOOKED)
    if evidence.waited_long_enough(deadline, check):
        return Step(check.replace(outcome=Outcome.VOID, reason="the run never came", closed=True))
    if summary.waiting or summary.running or evidence.has_unconfirmed_skip(check):
        check = check.replace(due_at=min((due for due, _ in summary.running), default=None))
        warn_before = deadline.warn_before
        near = [(due, one) for due, one in summary.running if warn_before and evidence.reached(due - warn_before)]
        if near and not check.warned:
            return Step(check.replace(warned=True), [_finding(Event.WARNING, Reason.LATE, near)])
        return Step(check)
    check = check.replace(due_at=check.finish.due_at if check.finish else None, closed=True)
    if check.reason:
        return evidence.unverified(check, check.due_at or evidence.now, evidence.instances(task_id))
    if summary.failed and task_id in rule.decisive:
        return Step(check.replace(outcome=Outcome.VOID, reason=WORK_FAILED, finish=None))
    return evidence.met(rule, check, evidence.instances(task_id))


def _add_instance(
    summary: _InstanceSummary, instance: Instance, rule: Rule, limit: Limit, check: Check, evidence: Evidence
) -> None:
    index = instance.map_index
    failed = evidence.failed(check, instance)
    known = check.starts.get(index)
    between_passes = known is not None and instance.task_id in evidence.loop_gates
    if instance.state is None and not failed and not between_passes:  # Not started, or cleared: no clock runs.
        summary.waiting = True
        return

    has_run = known is not None or instance.state not in UNSTARTED
    start = _observed_start(known, instance, check, evidence)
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
    if index in check.judged_indexes:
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
    slack = timedelta(0) if evidence.can_get_times else evidence.poke_interval + evidence.grace
    summary.undecidable |= end > limit.after(start.earliest) + slack
    if not is_exact and known is None:
        due = limit.after(start.earliest)
    if check.outcome == Outcome.PENDING and not instance.end:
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


def _observed_start(known: ObservedStart | None, instance: Instance, check: Check, evidence: Evidence) -> ObservedStart:
    """Narrow down the first start. Deadlines count from its latest possible time, so an alert is never early."""
    floor = evidence.run_start
    start = known or ObservedStart(evidence.now, check.looked_at or floor)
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
