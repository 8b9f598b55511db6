"""A stored record as report rows: one per SLA of a watcher, and one per deadline of a monitor."""

from __future__ import annotations

from datetime import datetime
from typing import NamedTuple

from sla_triggers.formats.report import Report, StoredAlert, StoredMonitor, StoredSla, decode_report
from sla_triggers.model.alert import TaskState
from sla_triggers.model.labels import Labels
from sla_triggers.model.names import some_of
from sla_triggers.model.plan import COMPANION_SUFFIX, MONITOR_TASK_ID
from sla_triggers.model.result import Result
from sla_triggers.model.snapshot import ENDED


class Source(NamedTuple):
    """The watcher's task instance. For a companion or a monitor, its DAG is not the watched one."""

    dag_id: str
    run_id: str
    task_id: str
    state: str | None

    def __str__(self) -> str:
        return f"{self.dag_id} / {self.run_id} / {self.task_id}"


class Culprit(NamedTuple):
    """Where to look."""

    text: str
    dag_id: str | None = None
    run_id: str | None = None
    task_id: str | None = None
    map_index: int = -1


class Row(NamedTuple):
    dag_id: str
    run_id: str | None
    name: str
    outcome: str
    reason: str | None
    deadline: datetime | None
    finished_at: datetime | None
    finish_is_exact: bool | None
    #: Seconds from the deadline to the finish; negative if there was time to spare.
    lateness: float | None
    started_at: datetime
    #: The watcher is still on it.
    is_open: bool
    source: Source
    labels: Labels
    target: float | None
    limit: float | None
    basis: str | None
    expected_at: datetime | None
    asset: str | None = None
    culprit: Culprit | None = None
    #: A line per delivery that has not succeeded, and per one that a silence holds.
    undelivered: tuple[str, ...] = ()
    held: tuple[str, ...] = ()
    errors: tuple[str, ...] = ()
    #: False for a row that is there only for its deliveries.
    is_counted: bool = True

    @property
    def subject(self) -> str:
        return f"asset {self.asset}" if self.asset else self.dag_id

    @property
    def due_at(self) -> datetime:
        return self.deadline or self.started_at

    @property
    def is_monitors(self) -> bool:
        return self.source.task_id == MONITOR_TASK_ID


def rows_of(text: str | bytes, source: Source) -> list[Row]:
    """Raises if the record is unreadable."""
    stored = decode_report(text)
    if stored.dag_id != source.dag_id and stored.dag_id + COMPANION_SUFFIX != source.dag_id:
        raise ValueError(f"it is about another DAG, {stored.dag_id!r}")
    if stored.monitor:
        return _monitors_rows(stored, stored.monitor, source)
    rows: list[Row] = []
    for sla in stored.slas:
        row = _row(sla, stored.dag_id, source.run_id, stored.run.started_at, source)
        if sla.outcome == "pending" and source.state in ENDED:
            row = row._replace(
                outcome="unknown", reason=f"the watcher ended as {source.state} before the SLA was settled"
            )
        if row.outcome == "unknown":
            row = row._replace(errors=tuple(stored.errors))
        # The recoveries that a watcher sends for other runs are shown with its first SLA.
        for alert in sla.alerts + (() if rows else stored.repaired):
            row = _with_deliveries(row, alert)
        if sla.alerts or row.is_open:
            row = row._replace(culprit=_culprit(row, sla))
        rows.append(row)
    return rows


def _row(sla: Result, dag_id: str, run_id: str | None, started_at: datetime, source: Source) -> Row:
    lateness = (sla.finished_at - sla.deadline).total_seconds() if sla.finished_at and sla.deadline else None
    return Row(
        dag_id,
        run_id,
        sla.name,
        sla.outcome,
        sla.reason,
        sla.deadline,
        sla.finished_at,
        sla.finish_is_exact,
        lateness,
        started_at,
        not sla.closed and source.state not in ENDED,
        source,
        sla.labels,
        sla.target,
        sla.limit,
        sla.basis,
        sla.expected_at,
        sla.asset,
    )


def _with_deliveries(row: Row, alert: StoredAlert) -> Row:
    for one in alert.deliveries:
        what, is_watched = f"the {alert.event} to {one.callback}", row.source.state not in ENDED
        if one.status == "pending" and row.is_monitors and not is_watched:  # Its next run has taken it over.
            continue
        if one.is_held and one.silence and is_watched:
            row = row._replace(held=(*row.held, f"{what}: {one.silence.reason}"))
        elif one.status not in ("delivered", "silenced", "handed_on"):
            row = row._replace(undelivered=(*row.undelivered, f"{what}: {one.error or 'not yet attempted'}"))
    return row


def _culprit(row: Row, sla: StoredSla) -> Culprit | None:
    for alert in reversed(sla.alerts):
        if alert.event != "recovery" and row.reason != "no_run" and (tasks := alert.blocking + alert.tasks):
            task = min(tasks, key=lambda one: (one.state != "failed", one.state is None))
            text = str(TaskState(task.task_id, task.map_index, task.state))
            return Culprit(text, row.dag_id, row.run_id, task.task_id, task.map_index)
    if row.reason == "no_run":
        return Culprit("the run does not exist", row.dag_id)
    task_ids = sla.waiting_for
    return Culprit(some_of(task_ids, 3), row.dag_id, row.run_id, task_ids[0]) if task_ids else None


def _monitors_rows(stored: Report, monitor: StoredMonitor, source: Source) -> list[Row]:
    if source.task_id != MONITOR_TASK_ID:
        raise ValueError("it has a monitor's results, and is not a monitor's")
    rows: dict[tuple[object, ...], Row] = {}
    for result in monitor.all_results():
        if result.closed or source.state not in ENDED:  # What a stopped monitor left open is in its next record.
            row = _row(
                result,
                result.dag_id or stored.dag_id,
                result.run_id,
                result.counted_from or stored.run.started_at,
                source,
            )
            if cause := result.cause:
                row = row._replace(culprit=Culprit(str(cause), cause.dag_id, cause.run_id, cause.task_id))
            rows[row.name, row.subject, row.deadline, row.run_id, result.counted_from] = row
    keys = {key[:3]: key for key in rows}
    for message in (*monitor.alerts, *stored.repaired):
        for alert in (
            (message, *message.related) if any(one.status != "delivered" for one in message.deliveries) else ()
        ):
            blank = Result(alert.name, "void", None, alert.deadline, None, None, True, asset=alert.asset)
            row = _row(blank, alert.dag_id, alert.run_id, alert.deadline, source)._replace(is_counted=False)
            key = keys.get((row.name, row.subject, row.deadline), (row.name, row.subject, row.deadline))
            rows[key] = _with_deliveries(rows.get(key, row), message)
    return [row for row in rows.values() if row.is_counted or row.undelivered or row.held]
