"""The outcome of one deadline, as the record shows it to people and to reports."""

from __future__ import annotations

from typing import Any, Literal

from msgspec import Struct

from sla_triggers.judge.cause import Cause
from sla_triggers.judge.deadline import Check, Deadline
from sla_triggers.spec.choices import Outcome
from sla_triggers.text.durations import Instant

_MOST_LATE_TASKS = 20


class Result(Struct, omit_defaults=True, gc=False):
    name: str
    outcome: Literal["pending", "met", "missed", "unknown", "void"]
    reason: str | None
    deadline: Instant | None
    finished_at: Instant | None
    finish_is_exact: bool | None
    #: True once nothing more can happen to the deadline.
    closed: bool
    expected_at: Instant | None = None
    #: A learned limit in seconds, and where it comes from.
    limit: float | None = None
    basis: str | None = None
    labels: dict[str, str] = {}
    target: float | None = None
    #: While a miss stands: the tasks that were late, if they are few, and whether all of the work was skipped.
    late_tasks: tuple[str, ...] = ()
    is_skipped: bool = False
    # Only a monitor's results have the fields below.
    dag_id: str | None = None
    asset: str | None = None
    run_id: str | None = None
    counted_from: Instant | None = None
    cause: Cause | None = None
    is_freshness: bool = False


def result_of(deadline: Deadline, check: Check, *, closed: bool) -> Result:
    """:param check: The check that stands for the whole deadline."""
    finish = check.finish if check.closed else None
    outcome: Any = check.outcome.value
    return Result(
        name=deadline.sla,
        outcome=outcome,
        reason=check.reason,
        deadline=check.due_at,
        finished_at=finish.at if finish else None,
        finish_is_exact=finish.exact if finish else None,
        closed=closed,
        expected_at=check.expected_at,
        limit=check.learned.duration.total_seconds() if check.learned else None,
        basis=check.learned.basis if check.learned else None,
        labels=dict(deadline.labels),
        target=deadline.target,
        late_tasks=() if finish else _late_tasks(check),
        is_skipped=check.is_skipped and check.outcome == Outcome.MISSED,
    )


def result_with_subject(deadline: Deadline, *, closed: bool) -> Result:
    """A monitor's record is about many DAGs and assets, so each of its results has to name its own."""
    result, subject = result_of(deadline, deadline.worst, closed=closed), deadline.key.subject
    result.asset = subject.name if subject.is_asset else None
    result.dag_id = None if subject.is_asset else subject.name
    result.run_id = deadline.run_id
    result.counted_from = deadline.key.origin
    result.cause = deadline.cause
    result.is_freshness = deadline.is_freshness
    return result


def _late_tasks(check: Check) -> tuple[str, ...]:
    task_ids = {task_id for task_id, _ in check.late_instances if task_id}
    return tuple(sorted(task_ids)) if len(task_ids) <= _MOST_LATE_TASKS else ()
