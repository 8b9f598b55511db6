"""A stored record as report rows: one per SLA of a watcher, and one per deadline of a monitor."""

from __future__ import annotations

from datetime import datetime
from typing import NamedTuple

from sla_triggers.facts.snapshot import ENDED, FAILED
from sla_triggers.incidents.silence import Silence
from sla_triggers.judge.alert import Cause, TaskState
from sla_triggers.judge.result import Result
from sla_triggers.record.report import Report, StoredAlert, StoredMonitor, StoredSla, decode_report
from sla_triggers.spec.choices import Until
from sla_triggers.spec.labels import Labels
from sla_triggers.spec.plan import COMPANION_SUFFIX, MONITOR_TASK_ID
from sla_triggers.text.names import some_of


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


class Failure(NamedTuple):
    """A delivery that has not succeeded."""

    what: str
    error: str
    next_attempt: datetime | None = None
    #: What becomes of it, once its watcher has ended.
    advice: str = ""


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
    undelivered: tuple[Failure, ...] = ()
    #: The deliveries that a silence holds, in words.
    held: tuple[str, ...] = ()
    errors: tuple[str, ...] = ()
    #: False for a row that is there only for its deliveries.
    is_counted: bool = True
    #: As in ``StoredSla``.
    tasks: tuple[str, ...] = ()
    until: Until = Until.FINISHED
    task_limit: float | None = None
    is_freshness: bool = False
    #: As in ``Result``.
    late_tasks: tuple[str, ...] = ()
    is_skipped: bool = False
    #: Those that are open.
    incident_ids: tuple[str, ...] = ()
    #: The rest are set only for what needs attention now.
    chain: tuple[Cause, ...] = ()
    #: False while the chain is still the one that was found at the miss.
    chain_is_current: bool = False
    producers: tuple[str, ...] = ()
    silence: Silence | None = None

    @property
    def subject(self) -> str:
        return f"asset {self.asset}" if self.asset else self.dag_id

    @property
    def due_at(self) -> datetime:
        return self.deadline or self.started_at

    @property
    def cause(self) -> Cause | None:
        return self.chain[0] if self.chain else None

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
        row = row_of(sla, stored.dag_id, source.run_id, stored.run.started_at, source)
        row = row._replace(tasks=sla.tasks, until=sla.until, task_limit=sla.task_limit)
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
            row = row._replace(culprit=_culprit(row, sla), incident_ids=_open_incidents(sla))
        rows.append(row)
    return rows


def _open_incidents(sla: StoredSla) -> tuple[str, ...]:
    closed = {one.incident_id for one in sla.alerts if one.event == "recovery"}
    return tuple(
        dict.fromkeys(one.incident_id for one in sla.alerts if one.event == "miss" and one.incident_id not in closed)
    )


def row_of(sla: Result, dag_id: str, run_id: str | None, started_at: datetime, source: Source) -> Row:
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
        is_freshness=sla.is_freshness,
        late_tasks=sla.late_tasks,
        is_skipped=sla.is_skipped,
    )


def _with_deliveries(row: Row, alert: StoredAlert) -> Row:
    for one in alert.deliveries:
        what, is_watched = f"the {alert.event} to {one.callback}", row.source.state not in ENDED
        if one.status == "pending" and row.is_monitors and not is_watched:  # Its next run has taken it over.
            continue
        if one.is_held and one.silence and is_watched:
            row = row._replace(held=(*row.held, what))
        elif one.status not in ("delivered", "silenced", "handed_on"):
            retry_at = one.retry_at if is_watched and one.status == "pending" else None
            later = "Send it with `sla-triggers redeliver`" if row.is_monitors else "The DAG's next watcher sends it"
            failure = Failure(what, one.error or "not yet attempted", retry_at, "" if is_watched else later)
            row = row._replace(undelivered=(*row.undelivered, failure))
    return row


def _culprit(row: Row, sla: StoredSla) -> Culprit | None:
    for alert in reversed(sla.alerts):
        if alert.event != "recovery" and row.reason != "no_run" and (tasks := alert.blocking + alert.tasks):
            task = min(tasks, key=lambda one: (one.state != "failed", one.state is None))
            when = (
                "at the warning"
                if alert.event == "warning"
                else "at a reminder"
                if alert.reminder
                else "at the deadline"
            )
            text = str(TaskState(task.task_id, task.map_index, task.state))
            text = text if task.state in FAILED else f"{text.removesuffix(')')} {when})"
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
            row = row_of(
                result,
                result.dag_id or stored.dag_id,
                result.run_id,
                result.counted_from or stored.run.started_at,
                source,
            )
            if cause := result.cause:
                row = row._replace(
                    culprit=Culprit(f"{cause} (at the deadline)", cause.dag_id, cause.run_id, cause.task_id)
                )
            rows[row.name, row.subject, row.deadline, row.run_id, result.counted_from] = row
    messages = (*monitor.alerts, *stored.repaired)
    undelivered = [one for one in messages if any(own.status != "delivered" for own in one.deliveries)]
    keys = {key[:3]: key for key in rows} if undelivered else {}
    for message in undelivered:
        for alert in (message, *message.related):
            blank = Result(alert.name, "void", None, alert.deadline, None, None, True, asset=alert.asset)
            row = row_of(blank, alert.dag_id, alert.run_id, alert.deadline, source)._replace(is_counted=False)
            key = keys.get((row.name, row.subject, row.deadline), (row.name, row.subject, row.deadline))
            rows[key] = _with_deliveries(rows.get(key, row), message)
    return [row for row in rows.values() if row.is_counted or row.undelivered or row.held]
