"""How a recorded deadline stands now, by what Airflow's tables show of its work."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timedelta

from sla_triggers.facts.metadata import RunInfo
from sla_triggers.facts.snapshot import Instance
from sla_triggers.judge.alert import Cause
from sla_triggers.judge.blocking import culprits
from sla_triggers.judge.work import WHOLE, RunFacts, WorkState, state_of_work
from sla_triggers.monitor.read_work import as_whole, trusted_end
from sla_triggers.reporting.rows import Row
from sla_triggers.spec.choices import CauseKind, IfSkipped, Until
from sla_triggers.spec.plan import Rule

#: A monitor saves what is in time only every few minutes, so its deadlines can seem to have gone by unchecked.
MONITOR_LAG = timedelta(minutes=4)


def standing_of(row: Row, run: RunInfo | None, instances: Sequence[Instance], now: datetime) -> str | None:
    """Return ``late``, ``failed``, ``at_risk`` or ``due_next``. None is for what needs no attention."""
    if not may_need_attention(row) or (run is None and not row.is_open):
        return None
    state = _state_in(row, run, instances) if run else WorkState.NOT_STARTED
    if state == WorkState.DONE:
        return None
    if state in (WorkState.FAILED, WorkState.SKIPPED):
        return "failed"
    # A pending SLA past its deadline is one that nobody is looking at.
    if row.outcome == "missed" or (row.deadline and row.deadline < now - MONITOR_LAG * row.is_from_monitor):
        return "late"
    if row.deadline is None or row.deadline < now:
        return None
    return "at_risk" if row.expected_at else "due_next"


def may_need_attention(row: Row) -> bool:
    return row.is_counted and row.outcome not in ("met", "void") and not row.finished_at


def rule_of(row: Row) -> Rule:
    """Return as much of the row's SLA as its record keeps. The judge has said whether a skip counts against it."""
    if_skipped = IfSkipped.MISS if row.is_skipped else IfSkipped.MET
    tasks = tuple(sorted({*row.tasks, *row.late_tasks})) if row.tasks and not row.task_limit else row.tasks
    return Rule(row.name, tasks, frozenset(row.tasks), until=row.until, if_skipped=if_skipped, watch=row.tasks)


def _state_in(row: Row, run: RunInfo, instances: Sequence[Instance]) -> WorkState:
    rule = rule_of(row)
    watched = [instance for instance in instances if instance.task_id in rule.tasks]
    if not watched:  # The row is about the whole run, or about too many tasks to list.
        is_skipped = row.is_skipped and run.state == "success"
        watched = [Instance(WHOLE, state="skipped") if is_skipped else as_whole(run)]
    facts = RunFacts(run.start or run.run_after, run.state == "failed", trusted_end(run))
    if row.is_skipped:
        facts = facts._replace(seen_skipped=rule.tasks)
    state = state_of_work(rule, watched, facts).state
    if state == WorkState.DONE and row.task_limit and row.outcome != "missed" and run.state != "success":
        return WorkState.FAILED if facts.has_failed else WorkState.RUNNING  # The row lists only one of its tasks.
    return state


def cause_within(row: Row, run: RunInfo, instances: Sequence[Instance], *, has_failed: bool) -> Cause:
    """Return the cause as far as the run's own tasks show it. Watched tasks come before the others."""
    if run.state == "queued":
        return Cause(CauseKind.QUEUED, *run.key)
    if row.is_skipped and _state_in(row, run, instances) == WorkState.SKIPPED:
        return Cause(CauseKind.SKIPPED, *run.key, min(row.late_tasks or row.tasks, default=None))
    others = [instance for instance in instances if instance.task_id != row.source.task_id]
    task_ids = culprits(others, has_failed=has_failed)
    task_id = min(task_ids, key=lambda task_id: (task_id not in row.tasks, task_id), default=None)
    return Cause(CauseKind.FAILED if has_failed else CauseKind.RUNNING, *run.key, task_id)


def with_exact_finish(row: Row, instances: Sequence[Instance]) -> Row:
    """A watcher can know only when it first saw the work done. The row stays as it is after a clear."""
    work = [one for one in instances if one.task_id in row.tasks]
    ends = [one.start if row.until == Until.STARTED else one.end for one in work]
    if row.finish_is_exact or not (row.finished_at and row.deadline and ends and all(ends)):
        return row
    finished_at, deadline = max(filter(None, ends)), row.deadline
    if row.task_limit:
        if len(work) > 1 or not (work[0].start and work[0].start_is_first):
            return row
        deadline = work[0].start + timedelta(seconds=row.task_limit)
    if finished_at > row.finished_at:
        return row
    lateness = (finished_at - deadline).total_seconds()
    return row._replace(finished_at=finished_at, deadline=deadline, lateness=lateness, finish_is_exact=True)
