"""Decides afterwards, from exact times, what a watcher had to leave unknown."""

from __future__ import annotations

from sla_triggers.facts.snapshot import Run, Snapshot
from sla_triggers.judge.deadline import EMPTY, Check, Deadline
from sla_triggers.judge.runs import judge_run
from sla_triggers.spec.choices import IfFailed, Outcome
from sla_triggers.spec.plan import Plan, Rule


def undecided_work(deadline: Deadline) -> frozenset[str]:
    """Return the ids of the tasks whose exact times could decide the deadline."""
    undecided = [key for key, check in deadline.with_all_checks().checks.items() if _is_undecided(check)]
    if deadline.task_limit:
        return frozenset(undecided)
    return deadline.decisive if undecided else frozenset()


def decide_afterwards(deadline: Deadline, run: Run, snapshot: Snapshot) -> Deadline:
    """Return the deadline as the snapshot decides it. A check that it cannot decide either is left as it was."""
    task_ids = undecided_work(deadline)
    states = {instance.state for task_id in task_ids for instance in snapshot.tasks.get(task_id, ())}
    # A run that timed out or was marked failed skips its tasks, which says nothing about how long they would take.
    if not states or (snapshot.run_state == "failed" and "skipped" in states):
        return deadline
    deadline = deadline.with_all_checks()
    # A report has no DAG file, so the rule is rebuilt from what the deadline has stored.
    if_failed = IfFailed.IGNORE if deadline.task_limit else IfFailed.MISS
    rule = Rule(deadline.sla, tuple(sorted(task_ids)), task_ids, until=deadline.until, if_failed=if_failed)
    reopened = {
        key: Check(due_at=check.due_at, learned=check.learned)
        for key, check in deadline.checks.items()
        if _is_undecided(check)
    }
    to_judge = deadline.replace(checks=reopened, open_misses=EMPTY, warn_before=None)
    judged = judge_run(Plan((rule,), {}), run, [to_judge], snapshot).deadlines[0].with_all_checks()
    decided = {key: check for key, check in judged.checks.items() if check.outcome in (Outcome.MET, Outcome.MISSED)}
    # In an SLA of many tasks the judge drops all settled checks but the worst, and those stay dropped.
    kept = {key: check for key, check in deadline.checks.items() if key in judged.checks or key not in reopened}
    return deadline.replace(checks=kept | decided)


def _is_undecided(check: Check) -> bool:
    return check.outcome in (Outcome.PENDING, Outcome.UNKNOWN) and not check.is_learning
