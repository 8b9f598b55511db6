"""How a recorded deadline stands now, by what Airflow's tables show of its work."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timedelta

from sla_triggers.model.alert import Cause
from sla_triggers.model.choices import CauseKind, Until
from sla_triggers.model.metadata import RunInfo
from sla_triggers.model.snapshot import ENDED, FAILED, SUCCEEDED, UNSTARTED, Instance
from sla_triggers.reporting.rows import Row

#: A monitor saves what is in time only every few minutes, so its deadlines can seem to have gone by unchecked.
MONITOR_LAG = timedelta(minutes=4)


def standing_of(row: Row, run: RunInfo | None, instances: Sequence[Instance], now: datetime) -> str | None:
    """Return ``late``, ``failed``, ``at_risk`` or ``due_next``. None is for what needs no attention."""
    if not may_need_attention(row) or (run is None and not row.is_open):
        return None
    work = [one for one in instances if one.task_id in row.tasks]
    if run and _is_done(row, run, work):
        return None
    if run and (run.state == "failed" or any(one.state in FAILED for one in work)):
        return "failed"
    # A pending SLA past its deadline is one that nobody is looking at.
    if row.outcome == "missed" or (row.deadline and row.deadline < now - MONITOR_LAG * row.is_monitors):
        return "late"
    if row.deadline is None or row.deadline < now:
        return None
    return "at_risk" if row.expected_at else "due_next"


def may_need_attention(row: Row) -> bool:
    return row.is_counted and row.outcome not in ("met", "void") and not row.finished_at


def _is_done(row: Row, run: RunInfo, work: Sequence[Instance]) -> bool:
    if run.state == "success":
        return not any(one.state in FAILED for one in work)
    if row.outcome != "missed" and row.task_limit:  # Its other tasks may be yet to run.
        return False
    if row.until == Until.STARTED:
        return bool(work) and all(one.state not in UNSTARTED for one in work)
    # A run that fails skips what it had left, and that is no finished work.
    done = SUCCEEDED - {"skipped"} if run.state == "failed" else SUCCEEDED
    return bool(work) and all(one.state in done for one in work)


def cause_within(row: Row, run: RunInfo, instances: Sequence[Instance], *, has_failed: bool) -> Cause:
    """Return the cause as far as the run's own tasks show it. Watched tasks come before the others."""
    if run.state == "queued":
        return Cause(CauseKind.QUEUED, *run.key)
    culprits = [
        one.task_id
        for one in instances
        if one.task_id != row.source.task_id
        and (one.state == "failed" if has_failed else one.state not in {None, *ENDED})
    ]
    task_id = min(culprits, key=lambda one: (one not in row.tasks, one), default=None)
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
