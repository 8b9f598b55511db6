"""The rows of reports and of the page, and the rows that say how a stored record's deadlines stand at present."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime
from itertools import takewhile
from typing import Any, NamedTuple, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from sla_triggers.facts.snapshot import ENDED, FAILED, WatcherKey
from sla_triggers.incidents.silence import Silence
from sla_triggers.judge.alert import SlaAlert, TaskState
from sla_triggers.judge.cause import Cause, Chain
from sla_triggers.judge.needs import Needs
from sla_triggers.judge.result import Result
from sla_triggers.record.notes import Acknowledgement, Excuse
from sla_triggers.record.report import Report, StoredAlert, StoredMonitor, StoredSla, decode_report
from sla_triggers.reporting.undelivered import Failure, UnderWay, delivery_in_words, state_of_unsent
from sla_triggers.spec.choices import CauseKind, Until
from sla_triggers.spec.labels import Labels
from sla_triggers.spec.plan import COMPANION_SUFFIX, MONITOR_TASK_ID
from sla_triggers.text.durations import ZoneKey
from sla_triggers.text.names import short_list

#: An SLA is known by its DAG id, its asset if it has one, and its name.
SlaKey: TypeAlias = tuple[str, str | None, str]
#: Stands in for the DAG of something that is stored in a Variable.
_VARIABLE = "Variable"
_MONITOR_ADVICE = "Send it with `sla-triggers redeliver`"
_WATCHER_ADVICE = "The DAG's next watcher sends it"


class Source(NamedTuple):
    """The task instance that wrote a record. For a companion or a monitor, its DAG is not the watched one."""

    dag_id: str
    run_id: str
    task_id: str
    state: str | None

    @classmethod
    def of_variable(cls, key: str, holds: str) -> Source:
        return cls(_VARIABLE, key, holds, None)

    @property
    def is_variable(self) -> bool:
        return self.dag_id == _VARIABLE

    @property
    def watcher(self) -> WatcherKey:
        return WatcherKey(self.dag_id, self.run_id, self.task_id)

    def __str__(self) -> str:
        return f"{self.dag_id} / {self.run_id} / {self.task_id}"


class Culprit(NamedTuple):
    """The task or DAG that held the work up, in words and with what a link to it needs."""

    text: str
    dag_id: str | None = None
    run_id: str | None = None
    task_id: str | None = None
    map_index: int = -1


class Row(Struct, frozen=True, gc=False):
    """A review can have tens of thousands of rows, and a ``NamedTuple`` this wide would take most of its time."""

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
    #: True while the watcher is still watching this deadline.
    is_open: bool
    source: Source
    labels: Labels
    #: The share of deadlines that the SLA should meet.
    target: float | None
    #: A learned limit in seconds, and where it comes from.
    limit: float | None
    basis: str | None
    expected_at: datetime | None
    id: str = ""
    asset: str | None = None
    #: These five are set only if the deadline has raised a miss. See ``Result``.
    missed_at: datetime | None = None
    repaired: bool = False
    recovered_at: datetime | None = None
    excuse: Excuse | None = None
    acknowledgement: Acknowledgement | None = None
    #: Takes the place of the cause in ``culprit``, for a result that has none or whose cause is hidden.
    named_culprit: Culprit | None = None
    undelivered: tuple[Failure, ...] = ()
    under_way: tuple[UnderWay, ...] = ()
    #: The deliveries that a silence holds, in words.
    held: tuple[str, ...] = ()
    errors: tuple[str, ...] = ()
    #: False for a row that is there only for its deliveries.
    is_counted: bool = True
    #: True for a monitor's result that is also in one of its tallies.
    is_tallied: bool = False
    #: The watched tasks, what they must do, and a limit in seconds on each one's own time. See ``StoredSla``.
    tasks: tuple[str, ...] = ()
    until: Until = Until.FINISHED
    task_limit: float | None = None
    is_freshness: bool = False
    #: While a miss stands: the tasks that were late, if they are few, and whether all of the work was skipped.
    late_tasks: tuple[str, ...] = ()
    is_skipped: bool = False
    #: The ids of the row's open incidents. In a result, they are those that its miss was in.
    incident_ids: tuple[str, ...] = ()
    #: True if the work has missed, and ``alert_after`` has kept that from every callback.
    is_withheld: bool = False
    #: True if the SLA's incident stays open between its misses.
    is_flapping: bool = False
    #: For a watcher, the latest message of each open incident. Only an incident's page reads them, and masks them.
    messages: tuple[SlaAlert, ...] = ()
    #: The steps from the cause to the late work, on a row that needs attention. A result has only the cause.
    chain: tuple[Cause, ...] = ()
    #: False while the chain is still the one that was found at the miss.
    chain_is_current: bool = False
    producers: tuple[str, ...] = ()
    silence: Silence | None = None
    #: For a time of day that a monitor is tracking: the data that keeps it, and its zone.
    needs: Needs | None = None
    timezone: ZoneKey | None = None

    def _replace(self, **changes: Any) -> Row:
        return replace(self, **changes)

    @property
    def subject(self) -> str:
        return f"asset {self.asset}" if self.asset else self.dag_id

    @property
    def sla_key(self) -> SlaKey:
        return self.dag_id, self.asset, self.name

    @property
    def run_key(self) -> tuple[str, str]:
        return self.dag_id, self.run_id or ""

    @property
    def deadline_key(self) -> tuple[str, str, datetime | None]:
        return self.name, self.subject, self.deadline

    @property
    def due_at(self) -> datetime:
        return self.deadline or self.started_at

    @property
    def has_raised_a_miss(self) -> bool:
        return self.outcome == "missed" or self.repaired

    @property
    def cause(self) -> Cause | None:
        return self.chain[0] if self.chain else None

    @property
    def culprit(self) -> Culprit | None:
        return self.named_culprit or (_culprit_of(self.cause) if self.cause else None)

    @property
    def is_from_monitor(self) -> bool:
        return self.source.task_id == MONITOR_TASK_ID


def report_in(text: str | bytes, source: Source) -> Report:
    """Decode a stored record, or raise if it is unreadable or claims to be what it is not."""
    stored = decode_report(text)
    if stored.dag_id != source.dag_id and stored.dag_id + COMPANION_SUFFIX != source.dag_id:
        raise ValueError(f"it is about another DAG, {stored.dag_id!r}")
    if stored.monitor and source.task_id != MONITOR_TASK_ID:
        raise ValueError("it has a monitor's results, and is not a monitor's")
    return stored


def rows_of(stored: Report, source: Source) -> list[Row]:
    """Return how a record's deadlines stand. For a run that has been cleared, that is how its rerun stands."""
    if stored.monitor:
        return _rows_of_monitor(stored, stored.monitor, source)
    rows: list[Row] = []
    for sla in stored.slas:
        row = row_of_watcher(_present_result(sla), sla, stored, source)
        rows.append(_with_open_alerts(row, sla) if sla.alerts or row.is_open else row)
    return rows


def _present_result(sla: StoredSla) -> Result:
    """Work that has missed stays late through a rerun, until that finishes it or misses anew."""
    if sla.rerun is None:
        return sla
    is_unfinished_miss = sla.outcome == "missed" and not sla.finished_at
    if is_unfinished_miss and sla.rerun.outcome not in ("met", "missed"):
        return replace(sla, closed=sla.rerun.closed)
    return sla.rerun


def row_of_watcher(result: Result, sla: StoredSla, stored: Report, source: Source, **fields: Any) -> Row:
    fields |= {"tasks": sla.tasks, "until": sla.until, "task_limit": sla.task_limit}
    row = row_of(result, stored.dag_id, source.run_id, result.counted_from or stored.run.started_at, source, **fields)
    if result.outcome == "pending" and source.state in ENDED:
        reason = f"the watcher ended as {source.state} before the SLA was settled"
        row = row._replace(outcome="unknown", reason=reason)
    if row.outcome == "unknown":
        row = row._replace(errors=tuple(stored.errors))
    # The recoveries that a watcher sends for other runs are shown with its first SLA.
    alerts = sla.alerts + stored.repaired if sla is stored.slas[0] else sla.alerts
    for alert in alerts:
        row = _with_deliveries(row, alert)
    if (sla.alerts or row.is_open) and not row.cause:
        row = row._replace(named_culprit=_culprit_in_alerts(row, sla))
    return row


def _with_open_alerts(row: Row, sla: StoredSla) -> Row:
    """Of each incident that has not closed, the latest miss counts, or else the latest warning."""
    warnings, misses, recoveries = (
        {alert.incident_id: alert for alert in sla.alerts if alert.event == event}
        for event in ("warning", "miss", "recovery")
    )
    latest = [alert for incident_id, alert in (warnings | misses).items() if incident_id not in recoveries]
    sent = tuple(alert for alert in latest if not alert.is_withheld)
    open_misses = [alert for alert in latest if alert.event == "miss"]
    return row._replace(
        messages=sent,
        incident_ids=tuple(miss.incident_id for miss in open_misses if not miss.is_withheld),
        is_withheld=bool(open_misses) and all(miss.is_withheld for miss in open_misses),
        chain=finished_steps(open_misses[-1].chain) if open_misses else (),
    )


def finished_steps(chain: Chain) -> Chain:
    """Return the steps at which time was lost in work that is over. The present states of tasks do not show those."""
    return tuple(takewhile(lambda step: step.kind == CauseKind.SLOW, chain))


def row_of(result: Result, dag_id: str, run_id: str | None, started_at: datetime, source: Source, **fields: Any) -> Row:
    """The fields are given in their order, since naming them all would take a tenth of a large review's time."""
    finished_at, deadline = result.finished_at, result.deadline
    lateness = (finished_at - deadline).total_seconds() if finished_at and deadline else None
    is_open = not result.closed and source.state not in ENDED
    return Row(
        dag_id,
        run_id,
        result.name,
        result.outcome,
        result.reason,
        deadline,
        finished_at,
        result.finish_is_exact,
        lateness,
        started_at,
        is_open,
        source,
        result.labels,
        result.target,
        result.limit,
        result.basis,
        result.expected_at,
        result.id,
        result.asset,
        result.missed_at,
        result.repaired,
        result.recovered_at,
        producers=result.producers,
        is_freshness=result.is_freshness,
        late_tasks=result.late_tasks,
        is_skipped=result.is_skipped,
        **fields,
    )


def _with_deliveries(row: Row, alert: StoredAlert) -> Row:
    """Add the alert's held and failed deliveries to the row."""
    has_ended = row.source.state in ENDED
    for delivery in alert.deliveries:
        if delivery.status == "pending" and row.is_from_monitor and has_ended:
            continue  # The monitor's next run has taken the delivery over.
        what = delivery_in_words(alert, delivery)
        if delivery.is_held and delivery.silence and not has_ended:
            row = row._replace(held=(*row.held, what))
        elif delivery.status not in ("delivered", "silenced", "handed_on"):
            unsent = state_of_unsent(alert, delivery, row.source.state)
            if has_ended:
                advice = _MONITOR_ADVICE if row.is_from_monitor else _WATCHER_ADVICE
                unsent = Failure(what, delivery.error or "not yet attempted", advice=advice)
            if isinstance(unsent, UnderWay):
                row = row._replace(under_way=(*row.under_way, unsent))
            else:
                row = row._replace(undelivered=(*row.undelivered, unsent))
    return row


def _culprit_in_alerts(row: Row, sla: StoredSla) -> Culprit | None:
    if row.reason == "no_run":
        return Culprit("the run does not exist", row.dag_id)
    for alert in reversed(sla.alerts):
        if alert.event != "recovery" and (tasks := alert.blocking + alert.tasks):
            # A failed task is the likeliest culprit, and a task that has no state yet is the least likely.
            task = min(tasks, key=lambda task: (task.state != "failed", task.state is None))
            text = str(TaskState(task.task_id, task.map_index, task.state))
            if task.state not in FAILED:  # The state may have changed since, so the brackets also say when it was seen.
                text = f"{text.removesuffix(')')} {_occasion_of(alert)})"
            return Culprit(text, row.dag_id, row.run_id, task.task_id, task.map_index)
    task_ids = sla.waiting_for
    return Culprit(short_list(task_ids, 3), row.dag_id, row.run_id, task_ids[0]) if task_ids else None


def _culprit_of(cause: Cause) -> Culprit:
    """A cause is worded in the present tense, so one that may have changed since also says when it was seen."""
    text = str(cause) if cause.kind in (CauseKind.FAILED, CauseKind.SLOW) else f"{cause} (at the deadline)"
    return Culprit(text, cause.dag_id, cause.run_id, cause.task_id, cause.map_index)


def _occasion_of(alert: StoredAlert) -> str:
    if alert.event == "warning":
        return "at the warning"
    return "at a reminder" if alert.reminder else "at the deadline"


def _rows_of_monitor(stored: Report, monitor: StoredMonitor, source: Source) -> list[Row]:
    rows: dict[object, Row] = {}
    for result in monitor.results:
        if not result.closed and source.state in ENDED:  # What a stopped monitor left open is in its next record.
            continue
        started_at = result.counted_from or stored.run.started_at
        row = row_of(result, result.dag_id or stored.dag_id, result.run_id, started_at, source)
        rows[row.name, row.subject, row.deadline, row.run_id, result.counted_from] = row
    _add_undelivered(rows, (*monitor.alerts, *stored.repaired), source)
    return [row for row in rows.values() if row.is_counted or row.undelivered or row.under_way or row.held]


def _add_undelivered(rows: dict[object, Row], messages: Iterable[StoredAlert], source: Source) -> None:
    """Note each undelivered message on the rows of its deadlines. A deadline with no row gets an uncounted one."""
    messages = [alert for alert in messages if any(delivery.status != "delivered" for delivery in alert.deliveries)]
    row_keys = {row.deadline_key: key for key, row in rows.items()} if messages else {}
    for message in messages:
        for alert in (message, *message.related):
            void = Result(alert.name, "void", None, alert.deadline, finished_at=None, finish_is_exact=None, closed=True)
            blank = row_of(void, alert.dag_id, alert.run_id, alert.deadline, source)
            blank = blank._replace(asset=alert.asset, is_counted=False)
            key = row_keys.get(blank.deadline_key, blank.deadline_key)
            rows[key] = _with_deliveries(rows.get(key, blank), message)
