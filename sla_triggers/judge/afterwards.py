"""Decides afterwards, from exact times, what a watcher had to leave unknown."""

from __future__ import annotations

from sla_triggers.facts.snapshot import Run, Snapshot
from sla_triggers.judge.deadline import Check, Progress
from sla_triggers.judge.runs import judge_run
from sla_triggers.spec.choices import IfFailed, Outcome
from sla_triggers.spec.plan import Plan, Rule


def undecided_work(sla: Progress) -> frozenset[str]:
    undecided = [key for key, check in sla.in_full().checks.items() if _is_undecided(check)]
    return frozenset(undecided) if sla.limit else sla.decisive if undecided else frozenset()


def decide_afterwards(sla: Progress, run: Run, snapshot: Snapshot) -> Progress:
    """Return the SLA as the snapshot decides it. A check that it cannot decide either is left as it was."""
    task_ids = undecided_work(sla)
    states = {one.state for task_id in task_ids for one in snapshot.tasks.get(task_id, ())}
    # A run that timed out or was marked failed skips its tasks, which says nothing about how long they would take.
    if not states or (snapshot.run_state == "failed" and "skipped" in states):
        return sla
    sla = sla.in_full()
    if_failed = IfFailed.IGNORE if sla.limit else IfFailed.MISS
    rule = Rule("", tuple(sorted(task_ids)), task_ids, until=sla.until, if_failed=if_failed)
    reopened = {
        key: Check(deadline=check.deadline, learned=check.learned)
        for key, check in sla.checks.items()
        if _is_undecided(check)
    }
    before = {rule.name: sla.but(checks=reopened, warn_before=None)}
    after = judge_run(Plan((rule,), {}), run, before, snapshot).progress[rule.name].in_full()
    decided = {key: check for key, check in after.checks.items() if check.outcome in (Outcome.MET, Outcome.MISSED)}
    # Of many tasks, the judge keeps only the worst of those that are done with.
    kept = {key: check for key, check in sla.checks.items() if key in after.checks or key not in reopened}
    return sla.but(checks=kept | decided)


def _is_undecided(check: Check) -> bool:
    return check.outcome in (Outcome.PENDING, Outcome.UNKNOWN)
