"""Streams records out of Airflow's XCom table."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from airflow.models.dag import DagModel
from airflow.utils.session import create_session
from sqlalchemy import select

from sla_triggers.adapters.states.database import DatabaseReader
from sla_triggers.adapters.states.snapshots import take_snapshots
from sla_triggers.adapters.tables import own_connection, xcom_table, xcoms_with_state
from sla_triggers.formats.record import REPORT_KEY, dump_record, load_record
from sla_triggers.judge.settle import settle, tasks_to_settle
from sla_triggers.model.errors import describe_error
from sla_triggers.model.plan import COMPANION_SUFFIX
from sla_triggers.reporting.rows import Row, Source, rows_of
from sla_triggers.reporting.summary import Summary


def read_records(since: datetime, dag_ids: Collection[str] | None) -> Iterator[tuple[Source, Callable[[], Any]]]:
    """
    Yield the records written since ``since`` or still being watched, oldest run first, each as a call that decodes it.

    :param dag_ids: Only those of these DAGs and their companions. None: all.
    """
    (query, xcom, state), (_, _, decode) = xcoms_with_state(REPORT_KEY), xcom_table()
    query = query.where((xcom.c.timestamp >= since) | (state == "deferred")).order_by(xcom.c.dag_run_id)
    if dag_ids is not None:
        query = query.where(xcom.c.dag_id.in_([one + suffix for one in dag_ids for suffix in ("", COMPANION_SUFFIX)]))
    with own_connection() as connection:
        for stored, *place in connection.execute(query.execution_options(stream_results=True)).yield_per(500):
            yield Source(*place), partial(decode, stored)


def read_rows(
    since: datetime, dag_ids: Collection[str] | None, on_unreadable: Callable[[Source, str], None]
) -> Iterator[Row]:
    """:param dag_ids: Only these DAGs, with what their companions recorded of them. None: all."""
    for source, decode in read_records(since, dag_ids):
        try:
            stored = decode()
            rows = rows_of(stored, source)
            if unknown := [row.name for row in rows if row.outcome == "unknown"]:
                rows = rows_of(_settled(stored, unknown), source)
        except Exception as error:
            if dag_ids is None or source.dag_id in dag_ids:
                on_unreadable(source, describe_error(error))
        else:
            yield from (row for row in rows if dag_ids is None or row.dag_id in dag_ids or source.dag_id in dag_ids)


def _settled(stored: Any, names: Collection[str]) -> Any:
    """The database has the exact times that the watcher could not get."""
    record, reader = load_record(stored), DatabaseReader()
    dag_id, run = record.watched_dag_id, record.run
    task_ids = frozenset().union(*(tasks_to_settle(record.progress[name]) for name in names))
    # After a clear, its times are those of another go at the work.
    if not task_ids or (reader.was_cleared(dag_id, run.run_id) and not run.cleared):
        return stored
    snapshot = take_snapshots(reader, dag_id, [run.run_id], task_ids, run_states=True)[run.run_id]
    record.progress |= {name: settle(record.progress[name], run, snapshot) for name in names}
    return dump_record(record)


def summarise(now: datetime, window: timedelta, dag_ids: Collection[str] | None) -> Summary:
    summary = Summary(now)
    for row in read_rows(now - window, dag_ids, summary.add_unreadable):
        summary.add(row)
    return summary


def known_dag_ids() -> set[str]:
    with create_session() as session:
        return set(session.scalars(select(DagModel.dag_id)))
