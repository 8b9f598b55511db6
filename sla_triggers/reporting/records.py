"""Streams the records of watchers and monitors out of Airflow's XCom table."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from airflow.models.dagrun import DagRun
from sqlalchemy import select

from sla_triggers.adapters.metadata import DatabaseMetadata
from sla_triggers.adapters.outside_tasks import database_variables
from sla_triggers.adapters.states.snapshots import WantedStates, snapshots_from_metadata
from sla_triggers.adapters.tables import has_xcom, separate_connection, xcom_table, xcoms_with_state
from sla_triggers.adapters.variables import read_backlog
from sla_triggers.facts.metadata import ACTIVE, GetRun
from sla_triggers.facts.snapshot import ENDED, FAILED
from sla_triggers.judge.afterwards import decide_afterwards, undecided_work
from sla_triggers.record.record import Record
from sla_triggers.record.report import MISSED_KEY, REPORT_KEY, Report
from sla_triggers.record.stored_record import dump_record, load_record, load_watcher_record
from sla_triggers.reporting.rows import Row, Source, report_in, rows_of
from sla_triggers.spec.plan import COMPANION_SUFFIX, MONITOR_TASK_ID
from sla_triggers.text.masking import describe_error

OnUnreadable: TypeAlias = Callable[[Source, str], None]
#: Builds an SQL condition from the XCom table and the column of the writer's task state.
Condition: TypeAlias = Callable[[Any, Any], Any]

#: More DAGs than this are not worth naming in a query.
_MAX_DAGS_IN_QUERY = 200
_MAX_BATCH_RECORDS = 500
_TARGET_BATCH_BYTES = 4_000_000
_MAX_UNREADABLE_LISTED = 100
_ENDED_RUN_SHOWN_FOR = timedelta(days=1)
_UNDELIVERED_SHOWN_FOR = timedelta(days=7)
_UNFINISHED = ("deferred", "scheduled", "queued", "running", "up_for_retry", "restarting")
_ENDED_BADLY = ("skipped", "failed")


class UnreadableRecords:
    def __init__(self) -> None:
        self.count = 0
        self.examples: list[str] = []
        self._sources: set[Source] = set()

    def add(self, source: Source, error: str) -> None:
        """A record can be read twice, such as for two pages of a report, and still counts once."""
        if source in self._sources:
            return
        self._sources.add(source)
        self.count += 1
        if self.count <= _MAX_UNREADABLE_LISTED:
            self.examples.append(f"{source}: {error}")


class RawRecord(NamedTuple):
    source: Source
    #: Returns the record's JSON. The call can fail, which must not stop the other records.
    as_json: Callable[[], str | bytes]
    #: The database's own id of the writer's run. Records come in the order of this.
    dag_run_id: int


def read_records(since: datetime, dag_ids: Collection[str] | None) -> Iterator[RawRecord]:
    """Yield the records that were written since then or are still being watched."""
    return select_records(lambda xcom, state: (xcom.c.timestamp >= since) | (state == "deferred"), dag_ids)


def select_records(
    condition: Condition, dag_ids: Collection[str] | None = None, extra_keys: Sequence[str] = ()
) -> Iterator[RawRecord]:
    """
    Yield the records that meet a condition, oldest run first.

    :param dag_ids: The DAGs that are wanted, or None for all. The records of other DAGs can come too.
    :param extra_keys: XCom keys to read besides the record's own.
    """
    query, xcom, state = xcoms_with_state(REPORT_KEY, *extra_keys)
    _, _, as_json = xcom_table()
    query = query.add_columns(xcom.c.dag_run_id).where(condition(xcom, state))
    query = query.order_by(xcom.c.dag_run_id, xcom.c.task_id, xcom.c.key)
    if dag_ids is not None and len(dag_ids) <= _MAX_DAGS_IN_QUERY:
        with_companions = [dag_id + suffix for dag_id in dag_ids for suffix in ("", COMPANION_SUFFIX)]
        query = query.where(xcom.c.dag_id.in_(with_companions) | (xcom.c.task_id == MONITOR_TASK_ID))
    for batch in _prefetch(_fetch_batches(query)):
        for value, dag_id, run_id, task_id, task_state, dag_run_id in batch:
            yield RawRecord(Source(dag_id, run_id, task_id, task_state), partial(as_json, value), dag_run_id)


def _fetch_batches(query: Any) -> Generator[Sequence[Any], None, None]:
    """The size of a record is not known beforehand, so the batches start small and double up to the limits."""
    with separate_connection() as connection:
        result = connection.execute(query.execution_options(stream_results=True))
        batch_size = 1
        while batch := result.fetchmany(batch_size):
            mean_bytes = sum(len(row[0] or "") for row in batch) / len(batch)
            batch_size = min(2 * batch_size, _MAX_BATCH_RECORDS, math.ceil(_TARGET_BATCH_BYTES / (mean_bytes + 1)))
            yield batch


def _prefetch(batches: Generator[Sequence[Any], None, None]) -> Iterator[Sequence[Any]]:
    """Fetch the next batch while the caller decodes this one. SQLite needs every use of a connection in one thread."""
    with ThreadPoolExecutor(1) as thread:
        try:
            next_batch = thread.submit(lambda: next(batches, ()))
            while batch := next_batch.result():
                next_batch = thread.submit(lambda: next(batches, ()))
                yield batch
        finally:
            thread.submit(batches.close)


def read_unsettled_rows(now: datetime, on_unreadable: OnUnreadable) -> Iterator[Row]:
    """Read only the records that can need attention, which is quick however many records there are."""
    run = DagRun.__table__.c
    recently = now - _ENDED_RUN_SHOWN_FOR
    seen: set[Source] = set()

    def unseen_rows(condition: Condition) -> Iterator[Row]:
        records = [record for record in select_records(condition) if record.source not in seen]
        seen.update(record.source for record in records)
        return (row for record, stored in decoded(records, on_unreadable) for row in rows_of(stored, record.source))

    def in_active_or_failed_run(xcom: Any, _: Any) -> Any:
        has_just_failed = (run.state == "failed") & (run.end_date >= recently)
        return xcom.c.dag_run_id.in_(select(run.id).where(run.state.in_(ACTIVE) | has_just_failed))

    def in_companion_run(xcom: Any, _: Any) -> Any:
        """A companion's run succeeds, whatever becomes of the run that it watches."""
        return (xcom.c.timestamp >= recently) & xcom.c.dag_id.endswith(COMPANION_SUFFIX, autoescape=True)

    def missed_in_successful_run(xcom: Any, _: Any) -> Any:
        """A run succeeds though its watched work was skipped, or failed where the DAG tolerates that."""
        succeeded = select(run.id).where(run.state == "success", run.end_date >= recently)
        return xcom.c.dag_run_id.in_(succeeded) & (xcom.c.task_id != MONITOR_TASK_ID) & has_xcom(xcom, MISSED_KEY, True)

    def unfinished_or_ended_badly(xcom: Any, state: Any) -> Any:
        just_ended_badly = state.in_(_ENDED_BADLY) & (xcom.c.timestamp >= now - _UNDELIVERED_SHOWN_FOR)
        # The first test follows from the second, but a database can apply it to the task table before the join.
        return state.in_((*_UNFINISHED, *_ENDED_BADLY)) & (state.in_(_UNFINISHED) | just_ended_badly)

    for condition in (in_active_or_failed_run, in_companion_run, missed_in_successful_run):
        yield from unseen_rows(condition)
    for row in unseen_rows(unfinished_or_ended_badly):
        # A run that failed long ago is here only for what it left undelivered.
        yield row if row.is_open else row._replace(is_counted=False)


def decoded(records: Iterable[RawRecord], on_unreadable: OnUnreadable) -> Iterator[tuple[RawRecord, Report]]:
    for raw in records:
        source = raw.source
        try:
            stored = report_in(raw.as_json(), source)
            if _may_be_outdated(stored, source):
                record = latest_record(source, json.loads(raw.as_json()))
                _decide_from_database(source, record)
                stored = report_in(json.dumps(dump_record(record)), source)
        except Exception as error:
            on_unreadable(source, describe_error(error))
        else:
            yield raw, stored


def _may_be_outdated(stored: Report, source: Source) -> bool:
    """A watcher that did not end by itself can have a later record elsewhere."""
    was_ended = source.state in ENDED and not stored.ended
    return any(sla.outcome == "unknown" or (was_ended and (sla.alerts or not sla.closed)) for sla in stored.slas)


def latest_record(source: Source, stored: Any) -> Record:
    """
    Return the record from the XCom, or a later one from the DAG's backlog.

    The DAG's failure callback leaves its record in the backlog, until the next watcher copies it into the XCom.
    """
    record = load_record(stored)
    if record.ended or source.task_id == MONITOR_TASK_ID or source.state not in ("skipped", *FAILED):
        return record
    if report := read_backlog(database_variables(), source.dag_id).report_of(source.watcher):
        from_backlog = load_watcher_record(report)
        if from_backlog.is_later_than(record):
            return from_backlog
    return record


def _decide_from_database(source: Source, record: Record) -> None:
    """Decide the record's undecided deadlines. The database has the exact times that the watcher could not get."""
    undecided = ("unknown", "pending") if source.state in ENDED else ("unknown",)
    deadlines = [deadline for deadline in record.deadlines.values() if record.result_of(deadline).outcome in undecided]
    task_ids = frozenset[str]().union(*map(undecided_work, deadlines))
    reader = DatabaseMetadata()
    dag_id, run_id = record.watched_dag_id, record.run.run_id
    run = reader.ask(GetRun(dag_id, run_id)) if task_ids else None
    # If the run has been cleared since the record was written, the database has only the times of the rerun.
    if not task_ids or (run and run.is_cleared and not record.run.cleared):
        return
    (snapshot,) = snapshots_from_metadata(reader.ask_many, [WantedStates(dag_id, run_id, task_ids, True)])
    if snapshot:
        record.deadlines |= {deadline.key: decide_afterwards(deadline, record.run, snapshot) for deadline in deadlines}
