"""
Keeps an SLA with a clock for each of many tasks small, so that a look and a save cost what is under way.

Of the tasks that have not started, one keeps its check and stands for the others. Of those that are done with, only the
worst keeps its check, since reports show that one.
"""

from __future__ import annotations

from sla_triggers.judge.deadline import Check, Deadline, worst_of
from sla_triggers.judge.evidence import Evidence
from sla_triggers.spec.choices import Outcome
from sla_triggers.spec.plan import Rule

#: An SLA of up to this many tasks keeps every check.
FEW_TASKS = 50


def with_started_tasks(deadline: Deadline, evidence: Evidence) -> Deadline:
    """Give a check to each task that the evidence has anything to say about, and to one more."""
    if not deadline.unstarted:
        return deadline
    if evidence.run_failed or evidence.no_run:
        return deadline.with_all_checks()
    found = evidence.snapshot.tasks.get
    idle = [key for key in deadline.unstarted if (own := found(key)) and own[0].state is None and len(own) == 1]
    others = [] if len(idle) == len(deadline.unstarted) else sorted(set(deadline.unstarted).difference(idle))
    return deadline.replace(unstarted=(*others, *idle[-1:])).with_all_checks().replace(unstarted=tuple(idle[:-1]))


def without_idle_checks(rule: Rule, deadline: Deadline) -> Deadline:
    if not deadline.task_limit or (len(rule.tasks) <= FEW_TASKS and not deadline.unstarted):
        return deadline
    checks = deadline.checks
    unstarted = [key for key, check in checks.items() if check.is_unstarted][1:]
    settled = {key: check for key, check in checks.items() if key not in deadline.open_misses and _is_settled(check)}
    worst = worst_of(settled.values()) if settled else None
    left_out = {*unstarted, *(key for key, check in settled.items() if check is not worst)}
    kept = {key: check for key, check in checks.items() if key not in left_out}
    return deadline.replace(checks=kept, unstarted=(*deadline.unstarted, *unstarted))


def _is_settled(check: Check) -> bool:
    """A check that has only warned is kept, because a silence may hold that warning until it is out of date."""
    if check.outcome in (Outcome.MET, Outcome.VOID):
        return check.closed and not check.warned
    return check.closed and check.outcome == Outcome.MISSED
