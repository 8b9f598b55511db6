"""Streams records out of Airflow's XCom table."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from datetime import datetime, timedelta

from airflow.models.dag import DagModel
from airflow.models.taskinstance import TaskInstance
from airflow.utils.session import create_session
from sqlalchemy import and_, select

from sla_triggers.adapters.xcom_table import xcom_table
from sla_triggers.formats.record import REPORT_KEY
from sla_triggers.model.errors import describe_error
from sla_triggers.model.plan import COMPANION_SUFFIX
from sla_triggers.reporting.rows import Row, Source, rows_of
from sla_triggers.reporting.summary import Summary


def read_rows(
    since: datetime, dag_ids: Collection[str] | None, on_unreadable: Callable[[Source, str], None]
) -> Iterator[Row]:
    """
    Yield the rows of records written since ``since`` or still being watched, oldest run first.

    :param dag_ids: Only these DAGs, with what their companions recorded of them. None: all.
    """
    xcom, value, decode = xcom_table()
    ti = TaskInstance.__table__
    same_instance = and_(*(xcom.c[name] == ti.c[name] for name in ("dag_id", "run_id", "task_id", "map_index")))
    query = (
        select(value, xcom.c.dag_id, xcom.c.run_id, xcom.c.task_id, ti.c.state)
        .select_from(xcom.join(ti, same_instance))
        .where(xcom.c.key == REPORT_KEY, (xcom.c.timestamp >= since) | (ti.c.state == "deferred"))
        .order_by(xcom.c.dag_run_id)
        .execution_options(stream_results=True)
    )
    if dag_ids is not None:
        query = query.where(xcom.c.dag_id.in_([one + suffix for one in dag_ids for suffix in ("", COMPANION_SUFFIX)]))
    with create_session() as session:
        for stored, *place in session.execute(query).yield_per(500):
            source = Source(*place)
            try:
                rows = rows_of(decode(stored), source)
            except Exception as error:
                if dag_ids is None or source.dag_id in dag_ids:
                    on_unreadable(source, describe_error(error))
            else:
                yield from (row for row in rows if dag_ids is None or row.dag_id in dag_ids or source.dag_id in dag_ids)


def summarise(now: datetime, window: timedelta, dag_ids: Collection[str] | None) -> Summary:
    summary = Summary(now)
    for row in read_rows(now - window, dag_ids, summary.add_unreadable):
        summary.add(row)
    return summary


def known_dag_ids() -> set[str]:
    with create_session() as session:
        return set(session.scalars(select(DagModel.dag_id)))
