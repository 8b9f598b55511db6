"""
The result of one deadline, which is what every report shows of it.

The rules:

1. A deadline has one result. A miss keeps the labels, the target and the cause that it had when it happened.
2. Work that failed or was skipped, and was then repaired by its deadline, has met it. Its alert stands all the same.
3. A miss whose work never finished takes the finish of a repair, if that comes within ``REPAIR_COUNTS_FOR``.
4. Nothing else changes a result. So a rerun of work that had finished changes nothing, however it goes.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, Literal, TypeAlias

import msgspec
from msgspec import Struct

from sla_triggers.judge.alert import SlaAlert
from sla_triggers.judge.cause import Cause, late_assets_in
from sla_triggers.judge.deadline import LEARNING, SHARED, Check, Deadline, FirstMiss, worst_of
from sla_triggers.spec.choices import Outcome, Reason
from sla_triggers.text.durations import Instant

OutcomeName: TypeAlias = Literal["pending", "met", "missed", "unknown", "void"]
#: This is long enough for Friday's failure to be repaired on Monday. A later rerun is taken for other work.
REPAIR_COUNTS_FOR = timedelta(days=4)
#: People type the id of a result, so it is shorter than other ids.
ID_LENGTH = 12
_MOST_LATE_TASKS = 20
_MOST_INCIDENTS = _MOST_LATE_ASSETS = 20
#: A miss for one of these reasons can come before the deadline, while there is still time to repair the work.
_CAN_COME_EARLY = (Reason.FAILED, Reason.SKIPPED)


class Result(Struct, omit_defaults=True, gc=False):
    name: str
    outcome: OutcomeName
    reason: str | None
    deadline: Instant | None
    finished_at: Instant | None
    finish_is_exact: bool | None
    #: True once nothing more can happen to the deadline.
    closed: bool
    #: Empty in what formats 1 to 3 stored.
    id: str = ""
    counted_from: Instant | None = None
    expected_at: Instant | None = None
    #: A learned limit in seconds, and where it comes from.
    limit: float | None = None
    basis: str | None = None
    labels: dict[str, str] = {}
    target: float | None = None
    #: While a miss stands: the tasks that were late, if they are few, and whether all of the work was skipped.
    late_tasks: tuple[str, ...] = ()
    is_skipped: bool = False

    # Only a deadline that has raised a miss has the next six fields.
    missed_at: Instant | None = None
    cause: Cause | None = None
    incident_ids: tuple[str, ...] = ()
    #: True if the work was repaired in time, so that the outcome is met.
    repaired: bool = False
    #: When the work was done, or when later work ended the outage.
    recovered_at: Instant | None = None
    #: The reason of the window of maintenance in the monitor's file that excuses the miss.
    excuse: str | None = None

    # Only a monitor's results have the fields below.
    dag_id: str | None = None
    asset: str | None = None
    producers: tuple[str, ...] = ()
    run_id: str | None = None
    is_freshness: bool = False
    is_time_of_day: bool = False

    @property
    def has_raised_a_miss(self) -> bool:
        return self.outcome == "missed" or self.repaired

    @property
    def counts_as_success(self) -> bool:
        """True if the deadline was met, or its work succeeded while its limit was being learned."""
        return self.outcome == "met" or (self.reason == LEARNING and self.finished_at is not None)

    def after_repair(self, finished_at: datetime, *, is_exact: bool = True) -> Result:
        """Return the result, given that a rerun did its work at this time."""
        if self.outcome != "missed" or self.finished_at or self.deadline is None:
            return self
        if finished_at > self.deadline + REPAIR_COUNTS_FOR:
            return self
        return self.with_finish(finished_at, is_exact=is_exact)

    def with_finish(self, finished_at: datetime, *, is_exact: bool = True) -> Result:
        result = msgspec.structs.replace(self, finished_at=finished_at, finish_is_exact=is_exact)
        if self.has_raised_a_miss:
            result.late_tasks, result.is_skipped = (), False
            result.recovered_at = min(self.recovered_at or finished_at, finished_at)
            if _is_repair_in_time(self.reason, self.deadline, finished_at):
                result.outcome, result.repaired = "met", True
        return result


def _is_repair_in_time(reason: str | None, due_at: datetime | None, finished_at: datetime) -> bool:
    return reason in _CAN_COME_EARLY and due_at is not None and finished_at <= due_at


def _as_reported(check: Check) -> Check:
    """The judge never takes a miss back, since people have been told of it. A report does, by rule 2."""
    is_recovered = check.outcome == Outcome.MISSED and check.closed
    if is_recovered and check.finish and _is_repair_in_time(check.reason, check.due_at, check.finish.at):
        return check.replace(outcome=Outcome.MET)
    return check


def result_of(deadline: Deadline, *, closed: bool) -> Result:
    check = worst_of(list(map(_as_reported, deadline.checks.values())))
    finish = check.finish if check.closed else None
    outcome: Any = check.outcome.value
    result = Result(
        name=deadline.sla,
        outcome=outcome,
        reason=check.reason,
        deadline=check.due_at,
        finished_at=finish.at if finish else None,
        finish_is_exact=finish.exact if finish else None,
        closed=closed,
        id=result_id(deadline),
        counted_from=deadline.key.origin,
        expected_at=check.expected_at,
        limit=check.learned.duration.total_seconds() if check.learned else None,
        basis=check.learned.basis if check.learned else None,
        labels=dict(deadline.labels),
        target=deadline.target,
        late_tasks=() if finish else _late_tasks(check),
        is_skipped=check.is_skipped and check.outcome == Outcome.MISSED,
    )
    missed = [check for check in deadline.checks.values() if check.outcome == Outcome.MISSED]
    if missed and result.outcome in ("met", "missed"):
        _add_miss(result, deadline, missed)
    return result


def _add_miss(result: Result, deadline: Deadline, missed: Sequence[Check]) -> None:
    result.repaired = result.outcome == "met"
    result.missed_at = min((check.missed_at for check in missed if check.missed_at), default=None)
    finishes = [check.finish.at for check in missed if check.closed and check.finish]
    result.recovered_at = max(finishes) if len(finishes) == len(missed) else None
    if first := deadline.first_miss:
        result.labels, result.target, result.cause = dict(first.labels), first.target, first.cause
        result.incident_ids, result.excuse = first.incident_ids, first.excuse
    else:
        result.cause = _for_reports(deadline.cause)


def result_id(deadline: Deadline) -> str:
    return deadline.id_of(SHARED)[:ID_LENGTH]


def result_with_subject(deadline: Deadline, *, closed: bool) -> Result:
    """A monitor's record is about many DAGs and assets, so each of its results has to name its own."""
    result, subject = result_of(deadline, closed=closed), deadline.key.subject
    result.asset = subject.name if subject.is_asset else None
    result.dag_id = None if subject.is_asset else subject.name
    result.producers = deadline.producers
    result.run_id = deadline.run_id
    result.is_freshness = deadline.is_freshness
    result.is_time_of_day = deadline.needs is not None and not deadline.is_freshness
    return result


def open_misses_in(deadlines: Iterable[Deadline]) -> list[Result]:
    """Return the results of a monitor's misses that have not been recorded yet, since their work is still going on."""
    late = (deadline for deadline in deadlines if deadline.open_misses)
    unrecorded = (deadline for deadline in late if not (deadline.is_reported or deadline.is_rerun))
    return [result_with_subject(deadline, closed=False) for deadline in unrecorded]


def with_miss_noted(
    deadline: Deadline, miss: SlaAlert, incident_ids: Sequence[str], excuse: str | None = None
) -> Deadline:
    """Keep what rule 1 asks for. If each task has its own clock, the later misses only add their incidents."""
    # A window of maintenance on an asset can also excuse the work that waited for it.
    cause = _for_reports(miss.cause, late_assets=tuple(late_assets_in(miss.chain)[:_MOST_LATE_ASSETS]))
    first = deadline.first_miss or FirstMiss(miss.labels, deadline.target, cause, excuse=excuse)
    all_ids = tuple(dict.fromkeys((*first.incident_ids, *incident_ids)))[:_MOST_INCIDENTS]
    return deadline.replace(first_miss=msgspec.structs.replace(first, incident_ids=all_ids))


def _for_reports(cause: Cause | None, **changes: Any) -> Cause | None:
    """People who may read neither the task's log nor the audit log can read reports. Links are made anew."""
    if cause is None:
        return None
    return replace(cause, error=None, error_text=None, paused_by=None, url=None, log_url=None, **changes)


def _late_tasks(check: Check) -> tuple[str, ...]:
    task_ids = {task_id for task_id, _ in check.late_instances if task_id}
    return tuple(sorted(task_ids)) if len(task_ids) <= _MOST_LATE_TASKS else ()
