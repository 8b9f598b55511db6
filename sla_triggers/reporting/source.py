"""Streams records out of Airflow's XCom table."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from functools import partial
from typing import Any, TypeAlias

from airflow.models.dagrun import DagRun
from sqlalchemy import select

from sla_triggers.adapters.metadata import DatabaseMetadata
from sla_triggers.adapters.outside_tasks import database_variables
from sla_triggers.adapters.states.database import DatabaseReader
from sla_triggers.adapters.states.snapshots import take_snapshots
from sla_triggers.adapters.tables import has_true_xcom, separate_connection, xcom_table, xcoms_with_state
from sla_triggers.adapters.variables import read_backlog
from sla_triggers.facts.metadata import ACTIVE, ListTasks
from sla_triggers.facts.snapshot import ENDED, FAILED, WatcherKey
from sla_triggers.judge.afterwards import decide_afterwards, undecided_work
from sla_triggers.record.record import Record
from sla_triggers.record.report import BATCH_KEYS, MISSED_KEY, REPORT_KEY
from sla_triggers.record.stored_record import dump_record, load_record, load_watcher_record
from sla_triggers.reporting.period import Period
from sla_triggers.reporting.rows import Row, Source, rows_of
from sla_triggers.reporting.standing import with_exact_finish
from sla_triggers.spec.plan import COMPANION_SUFFIX, MONITOR_TASK_ID
from sla_triggers.text.masking import describe_error

OnUnreadable: TypeAlias = Callable[[Source, str], None]
_Record: TypeAlias = tuple[Source, Callable[[], str | bytes]]

#: More DAGs than this are not worth naming in a query.
_MOST_NAMED = 200
#: Records are fetched up to this many, or about this many bytes, at a time.
_MOST_AT_ONCE, _BYTES_AT_ONCE = 500, 4_000_000
#: How long a failed run stays among what is late, and a watcher that ended badly among what is undelivered.
_FAILED_RUN_SHOWN = timedelta(days=1)
_UNDELIVERED_SHOWN = timedelta(days=7)
_UNFINISHED = ("deferred", "scheduled", "queued", "running", "up_for_retry", "restarting")


class Unreadable:
    def __init__(self) -> None:
        self.count, self.first = 0, list[str]()

    def add(self, source: Source, why: str) -> None:
        self.count += 1
        self.first += [f"{source}: {why}"] if self.count <= 100 else []


def read_records(since: datetime, dag_ids: Collection[str] | None, *more_keys: str) -> Iterator[_Record]:
    """
    Yield the records written since then or still being watched, oldest run first, as calls that give their JSON.

    :param dag_ids: At least those of these DAGs, their companions and the monitors. None: all.
    """
    return _read(lambda xcom, state: (xcom.c.timestamp >= since) | (state == "deferred"), dag_ids, *more_keys)


def _read(condition: Callable[[Any, Any], Any], dag_ids: Collection[str] | None, *more_keys: str) -> Iterator[_Record]:
    (query, xcom, state), (_, _, as_json) = xcoms_with_state(REPORT_KEY, *more_keys), xcom_table()
    query = query.where(condition(xcom, state)).order_by(xcom.c.dag_run_id, xcom.c.task_id, xcom.c.key)
    if dag_ids is not None and len(dag_ids) <= _MOST_NAMED:
        own = xcom.c.dag_id.in_([one + suffix for one in dag_ids for suffix in ("", COMPANION_SUFFIX)])
        query = query.where(own | (xcom.c.task_id == MONITOR_TASK_ID))
    for batch in _prefetched(query):
        for stored, dag_id, run_id, task_id, task_state in batch:
            yield Source(dag_id, run_id, task_id, task_state), partial(as_json, stored)


def _prefetched(query: Any) -> Iterator[Sequence[Any]]:
    """The database makes the next batch while this one is decoded. One thread does all the asking, as SQLite needs."""

    def fetch() -> Generator[Sequence[Any], None, None]:
        with separate_connection() as connection:
            result, count = connection.execute(query.execution_options(stream_results=True)), 1
            while batch := result.fetchmany(count):
                size = sum(len(row[0] or "") for row in batch) / len(batch)
                count = min(2 * count, _MOST_AT_ONCE, math.ceil(_BYTES_AT_ONCE / (size + 1)))
                yield batch

    with ThreadPoolExecutor(1) as thread:
        batches = fetch()
        try:
            coming = thread.submit(lambda: next(batches, ()))
            while batch := coming.result():
                coming = thread.submit(lambda: next(batches, ()))
                yield batch
        finally:
            thread.submit(batches.close)


def read_rows(period: Period, dag_ids: Collection[str] | None, on_unreadable: OnUnreadable) -> Iterator[Row]:
    """:param dag_ids: Only these DAGs, with what companions and monitors recorded of them. None: all."""
    for row in _rows(read_records(period.written_since, dag_ids, *BATCH_KEYS), dag_ids, on_unreadable):
        # A monitor always has a next deadline, which is nothing to report yet.
        is_to_come = row.outcome == "pending" and row.is_from_monitor and not (row.undelivered or row.expected_at)
        if not is_to_come and (period.until is None or period.holds(row.due_at)):
            yield row


def read_unsettled(now: datetime, on_unreadable: OnUnreadable) -> Iterator[Row]:
    """Only the records that can need attention, which is quick however many there are."""
    run, recently = DagRun.__table__.c, now - _FAILED_RUN_SHOWN
    runs = select(run.id).where(run.state.in_(ACTIVE) | ((run.state == "failed") & (run.end_date >= recently)))

    def unsettled(xcom: Any, state: Any) -> Any:
        ended_badly = state.in_(("skipped", "failed")) & (xcom.c.timestamp >= now - _UNDELIVERED_SHOWN)
        return state.in_((*_UNFINISHED, "skipped", "failed")) & (state.in_(_UNFINISHED) | ended_badly)

    def of_companions(xcom: Any, _: Any) -> Any:
        """Their own runs succeed, whatever becomes of the runs that they watch."""
        return (xcom.c.timestamp >= recently) & xcom.c.dag_id.endswith(COMPANION_SUFFIX, autoescape=True)

    def missed_in_successful_runs(xcom: Any, _: Any) -> Any:
        """A run succeeds though its watched work was skipped, or failed where the DAG tolerates that."""
        succeeded = select(run.id).where(run.state == "success", run.end_date >= recently)
        is_watchers = xcom.c.task_id != MONITOR_TASK_ID
        return xcom.c.dag_run_id.in_(succeeded) & is_watchers & has_true_xcom(xcom, MISSED_KEY)

    seen = set[Source]()
    conditions = lambda xcom, _: xcom.c.dag_run_id.in_(runs), of_companions, missed_in_successful_runs, unsettled
    for condition in conditions:
        records = [one for one in _read(condition, None) if one[0] not in seen]
        seen.update(source for source, _ in records)
        for row in _rows(records, None, on_unreadable):
            # A run that failed long ago is here only for what it left undelivered.
            yield row._replace(is_counted=False) if condition is unsettled and not row.is_open else row


def with_exact_finishes(rows: Sequence[Row]) -> list[Row]:
    wanted = sorted({(row.dag_id, row.run_id or "") for row in rows if row.finish_is_exact is False and row.tasks})
    found = dict(zip(wanted, DatabaseMetadata().ask_all_of([ListTasks(*key) for key in wanted]), strict=True))
    return [with_exact_finish(row, found.get((row.dag_id, row.run_id or ""), ())) for row in rows]


def _rows(records: Iterable[_Record], dag_ids: Collection[str] | None, on_unreadable: OnUnreadable) -> Iterator[Row]:
    for source, as_json in records:
        try:
            rows = rows_of(as_json(), source)
            if source.task_id != MONITOR_TASK_ID and any(
                row.outcome == "unknown" or (row.undelivered and not row.is_open) for row in rows
            ):
                rows = rows_of(json.dumps(_brought_up_to_date(source, json.loads(as_json()))), source)
        except Exception as error:
            if dag_ids is None or source.dag_id in dag_ids:
                on_unreadable(source, describe_error(error))
        else:
            yield from (
                rows if dag_ids is None or source.dag_id in dag_ids else [one for one in rows if one.dag_id in dag_ids]
            )


def latest_record(source: Source, stored: Any) -> Record:
    """The DAG's failure callback leaves its record in the backlog, until the next watcher copies it into the XCom."""
    record = load_record(stored)
    if record.ended or source.task_id == MONITOR_TASK_ID or source.state not in ("skipped", *FAILED):
        return record
    report = read_backlog(database_variables(), source.dag_id).report_of(WatcherKey(*source[:3]))
    return later if report and (later := load_watcher_record(report)).is_later_than(record) else record


def _brought_up_to_date(source: Source, stored: Any) -> Any:
    """The database has the exact times that the watcher could not get."""
    record, reader = latest_record(source, stored), DatabaseReader()
    dag_id, run = record.watched_dag_id, record.run
    undecided = ("unknown", "pending") if source.state in ENDED else ("unknown",)
    deadlines = [
        deadline for deadline in record.deadlines.values() if record.reported_check(deadline).outcome in undecided
    ]
    task_ids = frozenset[str]().union(*map(undecided_work, deadlines))
    # After a clear, its times are those of another go at the work.
    if not task_ids or (reader.was_cleared(dag_id, run.run_id) and not run.cleared):
        return dump_record(record)
    snapshot = take_snapshots(reader, dag_id, [run.run_id], task_ids, run_states=True)[run.run_id]
    record.deadlines |= {deadline.key: decide_afterwards(deadline, run, snapshot) for deadline in deadlines}
    return dump_record(record)
