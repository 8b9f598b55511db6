"""The outcome of one deadline, as the record shows it to people and to reports."""

from __future__ import annotations

from datetime import datetime
from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta, Struct

from sla_triggers.model.alert import Cause
from sla_triggers.model.progress import Check, Progress

Instant: TypeAlias = Annotated[datetime, Meta(tz=True)]


class Result(Struct, omit_defaults=True, gc=False):
    name: str
    outcome: Literal["pending", "met", "missed", "unknown", "void"]
    reason: str | None
    deadline: Instant | None
    finished_at: Instant | None
    finish_is_exact: bool | None
    #: Nothing more can happen to it.
    closed: bool
    expected_at: Instant | None = None
    #: A learned limit in seconds, and where it comes from.
    limit: float | None = None
    basis: str | None = None
    labels: dict[str, str] = {}
    target: float | None = None
    #: The rest are a monitor's.
    dag_id: str | None = None
    asset: str | None = None
    run_id: str | None = None
    counted_from: Instant | None = None
    cause: Cause | None = None
    is_freshness: bool = False


def result_of(name: str, sla: Progress, check: Check, *, closed: bool, **monitored: Any) -> Result:
    finish = check.finish if check.closed else None
    outcome: Any = check.outcome.value
    return Result(
        name,
        outcome,
        check.reason,
        check.deadline,
        finish.at if finish else None,
        finish.exact if finish else None,
        closed,
        check.expected_at,
        check.learned.duration.total_seconds() if check.learned else None,
        check.learned.basis if check.learned else None,
        dict(sla.labels),
        sla.target,
        **monitored,
    )
