"""A stored record as report rows, one per SLA. Reads only what reports show, since there may be 100,000 records."""

from __future__ import annotations

from datetime import datetime
from typing import Any, NamedTuple

from sla_triggers.formats.fields import format_of
from sla_triggers.model.choices import Outcome
from sla_triggers.model.plan import COMPANION_SUFFIX
from sla_triggers.model.snapshot import ENDED

_OUTCOMES = frozenset(outcome.value for outcome in Outcome)


class Source(NamedTuple):
    """The watcher's task instance. For a companion, its DAG is not the watched one."""

    dag_id: str
    run_id: str
    task_id: str
    state: str | None

    def __str__(self) -> str:
        return f"{self.dag_id} / {self.run_id} / {self.task_id}"


class Row(NamedTuple):
    dag_id: str
    name: str
    outcome: str
    reason: str | None
    deadline: datetime | None
    finished_at: datetime | None
    finish_is_exact: bool | None
    started_at: datetime
    #: The watcher is still on it.
    is_open: bool
    #: A line per delivery that has not succeeded.
    undelivered: tuple[str, ...]
    errors: tuple[str, ...]
    source: Source

    @property
    def lateness(self) -> float | None:
        """Seconds from the deadline to the finish; negative if there was time to spare."""
        return (self.finished_at - self.deadline).total_seconds() if self.finished_at and self.deadline else None


def rows_of(stored: Any, source: Source) -> list[Row]:
    """Raises if the record is unreadable."""
    format_of("record", stored)
    if stored["dag_id"] not in (source.dag_id, source.dag_id.removesuffix(COMPANION_SUFFIX)):
        raise ValueError(f"it is about another DAG, {stored['dag_id']!r}")
    started_at = _instant(stored["run"]["started_at"])
    alive = source.state not in ENDED
    rows: list[Row] = []
    # The recoveries that a watcher sends for other runs are shown with its first SLA.
    repaired = stored.get("repaired", ())
    for sla in stored["slas"]:
        outcome, reason = sla["outcome"], sla["reason"]
        if outcome not in _OUTCOMES:
            raise ValueError(f"{outcome!r} is not an outcome")
        if outcome == "pending" and not alive:
            outcome, reason = "unknown", f"the watcher ended as {source.state} before the SLA was settled"
        undelivered = tuple(
            f"the {alert['event']} to {delivery['callback']}: {delivery['error'] or 'not yet attempted'}"
            for alert in (*sla["alerts"], *(() if rows else repaired))
            for delivery in alert["deliveries"]
            if delivery["status"] != "delivered"
        )
        rows.append(
            Row(
                stored["dag_id"],
                str(sla["name"]),
                outcome,
                reason and str(reason),
                _instant(sla["deadline"]) if sla["deadline"] else None,
                _instant(sla["finished_at"]) if sla["finished_at"] else None,
                sla["finish_is_exact"],
                started_at,
                alive and not sla["closed"],
                undelivered,
                tuple(map(str, stored["errors"])) if outcome == "unknown" else (),
                source,
            )
        )
    return rows


def _instant(text: str) -> datetime:
    instant = datetime.fromisoformat(text)
    if instant.tzinfo is None:
        raise ValueError(f"{text!r} has no time zone")
    return instant
