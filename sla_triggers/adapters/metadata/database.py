"""Airflow's database: for a monitor on Airflow 2, and for the CLI on any version. Every method blocks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from importlib import import_module
from typing import Any

from airflow.configuration import conf
from airflow.jobs.job import Job
from airflow.models.dag import DagModel, DagTag
from airflow.models.dagrun import DagRun
from airflow.models.serialized_dag import SerializedDagModel
from airflow.utils.session import create_session
from sqlalchemy import func, select, tuple_

from sla_triggers.adapters import clock
from sla_triggers.adapters.tables import own_connection, read_instances
from sla_triggers.adapters.timetables import schedule_from
from sla_triggers.adapters.version import AIRFLOW_3
from sla_triggers.model.durations import ANY_TIME, utc, zone_key
from sla_triggers.model.graph import Graph
from sla_triggers.model.labels import owner_of
from sla_triggers.model.metadata import (
    PAGE_SIZE,
    AssetEvent,
    AssetInfo,
    DagInfo,
    Page,
    RunInfo,
    Schedule,
    TaskChange,
    TaskInfo,
    graph_from,
)
from sla_triggers.model.snapshot import LONG_AGO, Instance

_ASSET = "asset" if AIRFLOW_3 else "dataset"


def _table(name: str) -> Any:
    import_module(f"airflow.models.{_ASSET}")
    return DagModel.metadata.tables[name.replace("asset", _ASSET)]


def _rows(query: Any) -> Sequence[Any]:
    with own_connection() as connection:
        return list(connection.execute(query))


def _instant(value: datetime | None) -> datetime | None:
    return value and utc(value)


class DatabaseMetadata:
    def dags(self, offset: int) -> Page[DagInfo]:
        table: Any = DagModel.__table__
        return Page(
            self._dags(lambda query: query.order_by(table.c.dag_id).offset(offset).limit(PAGE_SIZE)), _count(table)
        )

    def dag(self, dag_id: str) -> DagInfo | None:
        return next(iter(self._dags(lambda query: query.where(DagModel.__table__.c.dag_id == dag_id))), None)

    def _dags(self, narrow: Callable[[Any], Any]) -> list[DagInfo]:
        dag, tag = DagModel.__table__.c, DagTag.__table__.c
        is_stale = dag.is_stale if AIRFLOW_3 else ~dag.is_active
        rows = _rows(
            narrow(
                select(
                    dag.dag_id, dag.is_paused, dag.has_import_errors, is_stale, dag.next_dagrun_create_after, dag.owners
                )
            )
        )
        tags: dict[str, set[str]] = defaultdict(set)
        for dag_id, name in _rows(select(tag.dag_id, tag.name).where(tag.dag_id.in_([row[0] for row in rows]))):
            tags[dag_id].add(name)
        return [
            DagInfo(
                dag_id,
                frozenset(tags[dag_id]),
                bool(paused),
                bool(broken),
                bool(stale),
                _instant(planned),
                owner_of([owners or ""]),
            )
            for dag_id, paused, broken, stale, planned, owners in rows
        ]

    def schedule(self, dag_id: str) -> Schedule:
        dag, info = _serialised(dag_id), self.dag(dag_id)
        if dag is None or info is None:
            return Schedule()
        zone = zone_key(dag.timezone, ANY_TIME)
        return schedule_from(
            dag.timetable.summary, zone, _instant(dag.start_date), _instant(dag.end_date), info.next_run_after
        )

    def graph(self, dag_id: str) -> Graph | None:
        dag = _serialised(dag_id)
        tasks = [
            TaskInfo(task.task_id, sorted(task.downstream_task_ids), task.task_type, task.trigger_rule)
            for task in (dag.tasks if dag else ())
        ]
        return graph_from(dag_id, tasks) if dag else None

    def runs(
        self,
        dag_id: str | None = None,
        states: Sequence[str] = (),
        updated_since: datetime | None = None,
        started_since: datetime | None = None,
        latest: int | None = None,
    ) -> list[RunInfo]:
        run = DagRun.__table__.c
        conditions = [run.dag_id == dag_id] if dag_id else []
        conditions += [run.state.in_(states)] if states else []
        conditions += [run.updated_at >= updated_since] if updated_since else []
        conditions += [run.start_date >= started_since] if started_since else []
        order = (run.end_date if tuple(states) == ("success",) else run.id).desc() if latest else run.id
        return list(map(_run, _rows(_RUNS.where(*conditions).order_by(order).limit(latest))))

    def run(self, dag_id: str, run_id: str) -> RunInfo | None:
        run = DagRun.__table__.c
        return next(map(_run, _rows(_RUNS.where(run.dag_id == dag_id, run.run_id == run_id))), None)

    def tasks(self, dag_id: str, run_id: str) -> list[Instance]:
        return [one.instance for one in read_instances(lambda ti: [ti.dag_id == dag_id, ti.run_id == run_id])]

    def started_tasks(self, since: datetime) -> list[TaskChange]:
        return read_instances(lambda ti: [_in_active_run(ti), ti.start_date >= since])

    def ended_tasks(self, since: datetime) -> list[TaskChange]:
        return read_instances(lambda ti: [_in_active_run(ti), ti.end_date >= since])

    def assets(self, offset: int) -> Page[AssetInfo]:
        asset, outlet, schedule = map(_table, ("asset", "task_outlet_asset_reference", "dag_schedule_asset_reference"))
        name = asset.c.name if AIRFLOW_3 else asset.c.uri.label("name")
        own, event = f"{_ASSET}_id", _table("asset_event").c
        last_update = select(func.max(event.timestamp)).where(event[own] == asset.c.id).scalar_subquery()
        listed = select(asset.c.id, name, asset.c.uri, last_update).order_by(asset.c.id)
        rows = _rows(listed.offset(offset).limit(PAGE_SIZE))
        producers, consumers, ids = defaultdict(list), defaultdict(set), [row[0] for row in rows]
        for asset_id, *task in _rows(
            select(outlet.c[own], outlet.c.dag_id, outlet.c.task_id).where(outlet.c[own].in_(ids))
        ):
            producers[asset_id].append((task[0], task[1]))
        for asset_id, dag_id in _rows(select(schedule.c[own], schedule.c.dag_id).where(schedule.c[own].in_(ids))):
            consumers[asset_id].add(dag_id)
        items = [
            AssetInfo(key, name, uri, tuple(sorted(producers[key])), frozenset(consumers[key]), utc(at or LONG_AGO))
            for key, name, uri, at in rows
        ]
        return Page(items, _count(asset))

    def events(
        self, asset_id: int | None = None, since: datetime | None = None, latest: int | None = None
    ) -> list[AssetEvent]:
        event = _table("asset_event").c
        own = event[f"{_ASSET}_id"]
        conditions = ([own == asset_id] if asset_id else []) + ([event.timestamp >= since] if since else [])
        query = select(own, event.timestamp, event.source_dag_id, event.source_run_id).where(*conditions)
        rows = _rows(query.order_by(event.timestamp.desc() if latest else event.timestamp).limit(latest))
        return [AssetEvent(key, utc(at), dag_id, run_id) for key, at, dag_id, run_id in rows]

    def scheduler_is_alive(self) -> bool:
        job = Job.__table__.c
        recent = clock.now() - timedelta(seconds=conf.getint("scheduler", "scheduler_health_check_threshold"))
        return bool(
            _rows(
                select(job.id).where(
                    job.job_type == "SchedulerJob", job.state == "running", job.latest_heartbeat >= recent
                )
            )
        )


# Not `conf`, which on Airflow 2 is a pickle.
_RUNS = select(*(column for column in DagRun.__table__.c if column.name not in ("conf", "context_carrier")))


def _count(table: Any) -> int:
    return int(_rows(select(func.count()).select_from(table))[0][0])


def _in_active_run(ti: Any) -> Any:
    """Task instances have no index on their times, and those of a run that has ended are read whole anyway."""
    run = DagRun.__table__.c
    return tuple_(ti.dag_id, ti.run_id).in_(select(run.dag_id, run.run_id).where(run.state == "running"))


def _serialised(dag_id: str) -> Any:
    with create_session() as session:
        row = SerializedDagModel.get(dag_id, session=session)
        return row and row.dag


def _run(row: Any) -> RunInfo:
    if AIRFLOW_3:
        run_after = row.run_after
    elif row.run_type == "scheduled":
        run_after = row.data_interval_end or row.execution_date
    else:  # A clear sets the time queued anew.
        run_after = row.execution_date if row.clear_number else row.queued_at or row.execution_date
    times = utc(run_after), _instant(row.start_date), _instant(row.end_date)
    return RunInfo(row.dag_id, row.run_id, row.run_type, row.state, *times, bool(row.clear_number))
