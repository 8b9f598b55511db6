"""Decides afterwards, from exact times, what a watcher had to leave unknown."""

from __future__ import annotations

from dataclasses import replace

from sla_triggers.judge.verdict import judge
from sla_triggers.model.choices import IfFailed, Outcome
from sla_triggers.model.plan import Plan, Rule
from sla_triggers.model.progress import Case, Progress
from sla_triggers.model.snapshot import Run, Snapshot


def tasks_to_settle(sla: Progress) -> frozenset[str]:
    undecided = [key for key, case in sla.cases.items() if _is_undecided(case)]
    return frozenset(undecided) if sla.limit else sla.decisive if undecided else frozenset()


def settle(sla: Progress, run: Run, snapshot: Snapshot) -> Progress:
    """Return the SLA as the snapshot decides it. A case that it cannot decide either is left as it was."""
    task_ids = tasks_to_settle(sla)
    states = {one.state for task_id in task_ids for one in snapshot.tasks.get(task_id, ())}
    # A run that timed out or was marked failed skips its tasks, which says nothing about how long they would take.
    if not states or (snapshot.run_state == "failed" and "skipped" in states):
        return sla
    if_failed = IfFailed.IGNORE if sla.limit else IfFailed.MISS
    rule = Rule("", tuple(sorted(task_ids)), task_ids, until=sla.until, if_failed=if_failed)
    reopened = {
        key: Case(deadline=case.deadline, learned=case.learned)
        for key, case in sla.cases.items()
        if _is_undecided(case)
    }
    before = {rule.name: replace(sla, cases=reopened, warn_before=None)}
    after = judge(Plan((rule,), {}), run, before, snapshot).progress[rule.name]
    decided = {key: case for key, case in after.cases.items() if case.outcome in (Outcome.MET, Outcome.MISSED)}
    return replace(sla, cases={**sla.cases, **decided})


def _is_undecided(case: Case) -> bool:
    return case.outcome in (Outcome.PENDING, Outcome.UNKNOWN)
