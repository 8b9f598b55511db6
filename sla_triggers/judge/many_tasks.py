"""
Keeps an SLA with a clock for each of many tasks small, so that a look and a save cost what is under way.

Of the tasks that have not started, one keeps its check and stands for the others. Of those that are done with, only the
worst keeps its check, since reports show that one.
"""

from __future__ import annotations

from collections.abc import Collection

from sla_triggers.judge.deadline import Check, Progress
from sla_triggers.judge.evidence import Evidence
from sla_triggers.spec.choices import Outcome
from sla_triggers.spec.plan import Rule

#: An SLA of up to this many tasks keeps every check.
FEW_TASKS = 50


def with_started_tasks(sla: Progress, evidence: Evidence) -> Progress:
    """Give a check to each task that the evidence has anything to say about, and to one more."""
    if not sla.unstarted:
        return sla
    if evidence.run_failed or evidence.no_run:
        return sla.in_full()
    found = evidence.snapshot.tasks.get
    idle = [key for key in sla.unstarted if (own := found(key)) and own[0].state is None and len(own) == 1]
    others = [] if len(idle) == len(sla.unstarted) else sorted(set(sla.unstarted).difference(idle))
    return sla.but(unstarted=(*others, *idle[-1:])).in_full().but(unstarted=tuple(idle[:-1]))


def without_idle_checks(rule: Rule, sla: Progress, recovered: Collection[str]) -> Progress:
    """:param recovered: The tasks that have had their recovery at this look."""
    if not sla.limit or sla.awaits_history or (len(rule.tasks) <= FEW_TASKS and not sla.unstarted):
        return sla
    checks = {key: one.but(has_recovered=True) if key in recovered else one for key, one in sla.checks.items()}
    unstarted = [key for key, one in checks.items() if one.is_unstarted][1:]
    done = {key: one for key, one in checks.items() if _is_done_with(one)}
    worst = Progress(done).worst if done else None
    left_out = {*unstarted, *(key for key, one in done.items() if one is not worst)}
    kept = {key: one for key, one in checks.items() if key not in left_out}
    return sla.but(checks=kept, unstarted=(*sla.unstarted, *unstarted))


def _is_done_with(check: Check) -> bool:
    """A silence can still hold a warning, and needs its check to tell whether that is out of date."""
    return check.closed and (check.has_recovered or (check.outcome in (Outcome.MET, Outcome.VOID) and not check.warned))
