"""
Keeps an SLA with a clock for each of many tasks small, so that a look and a save cost what is under way.

Of the tasks that have not started, one keeps its check and stands for the others. Of the settled tasks, only the
worst keeps its check, since reports show that one.
"""

from __future__ import annotations

from sla_triggers.judge.deadline import Check, Deadline, worst_of
from sla_triggers.judge.evidence import Evidence
from sla_triggers.spec.choices import Outcome
from sla_triggers.spec.plan import Rule

#: An SLA of up to this many tasks keeps every check.
FEW_TASKS = 50


def with_checks_to_judge(deadline: Deadline, evidence: Evidence) -> Deadline:
    """Give a check to each ``unstarted`` task that is no longer idle, and to one idle task to stand for the rest."""
    if not deadline.unstarted:
        return deadline
    if evidence.run_failed or evidence.no_run:
        return deadline.with_all_checks()
    tasks = evidence.snapshot.tasks
    idle, to_judge = [], []
    for task_id in deadline.unstarted:  # Each look passes over all of these, so the loop calls no function of ours.
        instances = tasks.get(task_id, ())
        if len(instances) == 1 and instances[0].state is None:
            idle.append(task_id)
        else:
            to_judge.append(task_id)
    to_judge.sort()
    if idle:
        to_judge.append(idle.pop())
    with_new_checks = deadline.replace(unstarted=tuple(to_judge)).with_all_checks()
    return with_new_checks.replace(unstarted=tuple(idle))


def with_fewest_checks(rule: Rule, deadline: Deadline) -> Deadline:
    if not deadline.task_limit or (len(rule.tasks) <= FEW_TASKS and not deadline.unstarted):
        return deadline
    checks = deadline.checks
    unstarted = [key for key, check in checks.items() if check.is_unstarted][1:]  # The first stands for the rest.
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
