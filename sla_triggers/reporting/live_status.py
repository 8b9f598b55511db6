"""Decides the status and the cause of a recorded deadline, from the present states of its run and tasks."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timedelta

from sla_triggers.facts.metadata import RunInfo
from sla_triggers.facts.snapshot import Instance
from sla_triggers.judge.blocking import culprits
from sla_triggers.judge.cause import Cause
from sla_triggers.judge.work import WHOLE, RunFacts, WorkState, state_of_work
from sla_triggers.monitor.read_work import as_whole, trusted_end
from sla_triggers.reporting.rows import Row
from sla_triggers.spec.choices import CauseKind, IfSkipped
from sla_triggers.spec.plan import Rule

#: A monitor saves what is in time only every few minutes, so its deadlines can seem to have gone by unchecked.
MONITOR_LAG = timedelta(minutes=4)


def status_of(row: Row, run: RunInfo | None, instances: Sequence[Instance], now: datetime) -> str | None:
    """Return ``late``, ``failed``, ``at_risk`` or ``due_next``. None means that the row needs no attention."""
    if not may_need_attention(row) or (run is None and not row.is_open):
        return None
    state = _work_state(row, run, instances) if run else WorkState.NOT_STARTED
    if state == WorkState.DONE:
        return None
    if state in (WorkState.FAILED, WorkState.SKIPPED):
        return "failed"
    # An SLA that is still pending after its deadline is late too: its watcher or monitor has stopped checking it.
    checked_until = now - MONITOR_LAG if row.is_from_monitor else now
    if row.outcome == "missed" or (row.deadline and row.deadline < checked_until):
        return "late"
    if row.deadline is None or row.deadline < now:
        return None
    return "at_risk" if row.expected_at else "due_next"


def may_need_attention(row: Row) -> bool:
    return row.is_counted and row.outcome not in ("met", "void") and not row.finished_at


def rule_from_row(row: Row) -> Rule:
    """Return as much of the row's SLA as its record keeps. A row is marked as skipped only if that was a miss."""
    tasks = row.tasks
    if tasks and not row.task_limit:
        tasks = tuple(sorted({*tasks, *row.late_tasks}))
    if_skipped = IfSkipped.MISS if row.is_skipped else IfSkipped.MET
    return Rule(row.name, tasks, decisive=frozenset(row.tasks), until=row.until, if_skipped=if_skipped, watch=row.tasks)


def _work_state(row: Row, run: RunInfo, instances: Sequence[Instance]) -> WorkState:
    rule = rule_from_row(row)
    watched = [instance for instance in instances if instance.task_id in rule.tasks]
    if not watched:  # The row is about the whole run, or about too many tasks to list.
        is_skipped = row.is_skipped and run.state == "success"
        watched = [Instance(WHOLE, state="skipped") if is_skipped else as_whole(run)]
    facts = RunFacts(run.start or run.run_after, has_failed=run.state == "failed", failed_at=trusted_end(run))
    if row.is_skipped:
        facts = facts._replace(seen_skipped=rule.tasks)
    state = state_of_work(rule, watched, facts).state
    if state == WorkState.DONE and row.task_limit and row.outcome != "missed" and run.state != "success":
        # The row lists only one of the tasks that have this limit, so the others may still be to come.
        return WorkState.FAILED if facts.has_failed else WorkState.RUNNING
    return state


def cause_in_run(row: Row, run: RunInfo, instances: Sequence[Instance], *, has_failed: bool) -> Cause:
    """Return the cause as far as the run's own tasks show it. Watched tasks come before the others."""
    if run.state == "queued":
        return Cause(CauseKind.QUEUED, *run.key)
    if row.is_skipped and _work_state(row, run, instances) == WorkState.SKIPPED:
        return Cause(CauseKind.SKIPPED, *run.key, min(row.late_tasks or row.tasks, default=None))
    without_watcher = [instance for instance in instances if instance.task_id != row.source.task_id]
    task_ids = [task.task_id for task in culprits(without_watcher, has_failed=has_failed)]
    task_id = min(task_ids, key=lambda task_id: (task_id not in row.tasks, task_id), default=None)
    return Cause(CauseKind.FAILED if has_failed else CauseKind.RUNNING, *run.key, task_id)
