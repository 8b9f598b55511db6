"""
The one reader of Airflow's metadata. Every method blocks.

Airflow 2 and the CLI call it directly. On Airflow 3 a monitor reaches it through the route of our plugin.
"""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial, singledispatchmethod
from importlib import import_module
from typing import Any, TypeVar

from airflow.configuration import conf
from airflow.jobs.job import Job
from airflow.models.dag import DagModel, DagTag
from airflow.models.dagrun import DagRun
from airflow.models.serialized_dag import SerializedDagModel
from airflow.utils.session import create_session
from sqlalchemy import func, select, true, tuple_

from sla_triggers.adapters import clock
from sla_triggers.adapters.dags import graph_of
from sla_triggers.adapters.tables import last_rendered, own_connection, read_instances
from sla_triggers.adapters.timetables import ticks_after
from sla_triggers.adapters.version import AIRFLOW_3
from sla_triggers.model.durations import ANY_TIME, is_template, utc, zone_key
from sla_triggers.model.graph import Graph
from sla_triggers.model.labels import owner_of
from sla_triggers.model.metadata import (
    MOST_ROWS,
    PAGE_SIZE,
    AssetEvent,
    AssetInfo,
    DagInfo,
    GetDag,
    GetGraph,
    GetRun,
    GetSchedule,
    IsSchedulerAlive,
    ListAssets,
    ListDags,
    ListEvents,
    Listing,
    ListParents,
    ListRuns,
    ListTaskChanges,
    ListTasks,
    ListTriggers,
    Page,
    Parent,
    Query,
    RunInfo,
    Schedule,
    TaskChange,
    Trigger,
)
from sla_triggers.model.snapshot import Instance

T = TypeVar("T")
_ASSET = "asset" if AIRFLOW_3 else "dataset"
_ASSET_ID = f"{_ASSET}_id"
_DAG, _RUN = DagModel.__table__.c, DagRun.__table__.c
# Not `conf`, which on Airflow 2 is a pickle.
_RUNS = select(*(column for column in _RUN if column.name not in ("conf", "context_carrier")))


class DatabaseMetadata:
    """
    :param dag_ids: The only DAGs that it may tell anything of. None is all.
    :param asset_ids: The same for assets.
    """

    def __init__(self, dag_ids: Collection[str] | None = None, asset_ids: Collection[int] | None = None) -> None:
        self._dag_ids, self._asset_ids = dag_ids, asset_ids

    def ask(self, query: Query[T]) -> T:
        answer: T = self._answer(query)
        return answer

    def ask_all(self, listing: Listing[T]) -> list[T]:
        page = self.ask(listing)
        return page.items + (self.ask_all(listing.at(page.next_offset)) if page.next_offset else [])

    @singledispatchmethod
    def _answer(self, query: Any) -> Any:
        raise NotImplementedError(query)

    def _readable(self, dag_id: Any) -> Any:
        return true() if self._dag_ids is None else dag_id.in_(self._dag_ids)

    @_answer.register
    def _list_dags(self, query: ListDags) -> Page[DagInfo]:
        page = self._page(select(_DAG.dag_id).order_by(_DAG.dag_id), self._readable(_DAG.dag_id), query.offset)
        return page.with_items(self._dags([row.dag_id for row in page.items]))

    @_answer.register
    def _get_dag(self, query: GetDag) -> DagInfo | None:
        return next(iter(self._dags([query.dag_id])), None)

    def _dags(self, ids: Sequence[str]) -> list[DagInfo]:
        tag = DagTag.__table__.c
        tags = _grouped(select(tag.dag_id, tag.name).where(tag.dag_id.in_(ids)))
        flags = _DAG.is_paused, _DAG.has_import_errors, _DAG.is_stale if AIRFLOW_3 else ~_DAG.is_active
        query = select(_DAG.dag_id, _DAG.next_dagrun_create_after, _DAG.owners, _DAG.max_active_runs, *flags)
        rows = _rows(query.where(_DAG.dag_id.in_(ids), self._readable(_DAG.dag_id)).order_by(_DAG.dag_id))
        return [
            DagInfo(
                dag_id,
                frozenset(name for (name,) in tags[dag_id]),
                bool(is_paused),
                bool(is_broken),
                bool(is_stale),
                _instant(planned),
                owner_of([owners or ""]),
                most_runs,
            )
            for dag_id, planned, owners, most_runs, is_paused, is_broken, is_stale in rows
        ]

    @_answer.register
    def _get_schedule(self, query: GetSchedule) -> Schedule:
        info = self._get_dag(GetDag(query.dag_id))
        if info is None:
            return Schedule()
        if (dag := _serialised(query.dag_id)) is None:
            return Schedule(ticks=None)
        scheduled = _RUNS.where(_RUN.dag_id == query.dag_id, _RUN.run_type == "scheduled")
        last = next((_run(row).run_after for row in _rows(scheduled.order_by(_RUN.id.desc()).limit(1))), None)
        ticks = ticks_after(dag, query.after, last, info.next_run_after)
        return Schedule.of(zone_key(dag.timezone, ANY_TIME), ticks, query.count)

    @_answer.register
    def _get_graph(self, query: GetGraph) -> Graph | None:
        if not self._may_read(query.dag_id) or (dag := _serialised(query.dag_id)) is None:
            return None
        graph = graph_of(dag, partial(last_rendered, query.dag_id))
        others = {task_id: other for task_id, other in graph.other_dags.items() if self._may_read(other.dag_id)}
        return replace(graph, is_seen_from_outside=True, other_dags=others)

    def _may_read(self, dag_id: str) -> bool:
        return self._dag_ids is None or dag_id in self._dag_ids

    @_answer.register
    def _list_triggers(self, query: ListTriggers) -> Page[Trigger]:
        found = []
        for edge in (one for own in SerializedDagModel.get_dag_dependencies().values() for one in own):
            if edge.dependency_type == "trigger" and self._may_read(edge.source):
                target: Any = edge.target
                task_id = str(edge.dependency_id)
                target = last_rendered(edge.source, task_id).get("trigger_dag_id") if is_template(target) else target
                found += (
                    [Trigger(edge.source, task_id, target)]
                    if isinstance(target, str) and self._may_read(target)
                    else []
                )
        return Page.of(sorted(found), query.offset)

    @_answer.register
    def _list_parents(self, query: ListParents) -> Page[Parent]:
        event, used = _table("asset_event").c, _table("dagrun_asset_event").c
        own = tuple_(_RUN.dag_id, _RUN.run_id).in_(query.runs), self._readable(_RUN.dag_id)
        sources = select(_RUN.dag_id, _RUN.run_id, event.source_dag_id, event.source_run_id).distinct()
        rows = _rows(sources.where(*own, used.dag_run_id == _RUN.id, used.event_id == event.id))
        # Airflow does not link a run to the updates of an `Asset.ref`, so those are found by their time.
        for column in ("name", "uri") if AIRFLOW_3 else ():
            asset, reference = _table("asset").c, _table(f"dag_schedule_asset_{column}_reference").c
            earlier = DagRun.__table__.alias().c
            previous = select(func.max(earlier.run_after)).where(
                earlier.dag_id == _RUN.dag_id, earlier.run_after < _RUN.run_after
            )
            referred = reference.dag_id == _RUN.dag_id, reference[column] == asset[column], event.asset_id == asset.id
            since = func.coalesce(previous.scalar_subquery(), reference.created_at)
            rows += _rows(sources.where(*own, *referred, event.timestamp > since, event.timestamp <= _RUN.run_after))
        rows = sorted(set(map(tuple, rows)), key=str)
        runs = self._runs_by_key({tuple(row[2:]) for row in rows})
        return Page.of([Parent((row[0], row[1]), runs.get(tuple(row[2:]))) for row in rows], query.offset)

    def _runs_by_key(self, keys: Collection[tuple[Any, ...]]) -> dict[tuple[Any, ...], RunInfo]:
        known = [key for key in keys if all(key) and self._may_read(key[0])]
        rows = _rows(_RUNS.where(tuple_(_RUN.dag_id, _RUN.run_id).in_(known))) if known else ()
        return {run.key: run for run in map(_run, rows)}

    @_answer.register
    def _list_runs(self, query: ListRuns) -> Page[RunInfo]:
        runs, since = _RUNS.where(self._readable(_RUN.dag_id)), query.changed_since
        runs = runs.where(_RUN.dag_id == query.dag_id) if query.dag_id else runs
        runs = runs.where(_RUN.state.in_(query.states)) if query.states else runs
        if since:  # The scheduler touches a running run all the time.
            runs = runs.where(_RUN.updated_at >= since, (_RUN.state != "running") | (_RUN.start_date >= since))
        newest = (_RUN.end_date if query.states == ("success",) else _RUN.id).desc()
        return _some(runs.order_by(newest if query.latest else _RUN.id), query.offset, query.latest, _run)

    @_answer.register
    def _get_run(self, query: GetRun) -> RunInfo | None:
        return next(iter(self._runs_by_key([(query.dag_id, query.run_id)]).values()), None)

    @_answer.register
    def _list_tasks(self, query: ListTasks) -> Page[Instance]:
        found = self._instances(lambda ti: [ti.dag_id == query.dag_id, ti.run_id == query.run_id])
        return Page.of([one.instance for one in found], query.offset)

    @_answer.register
    def _list_task_changes(self, query: ListTaskChanges) -> Page[TaskChange]:
        """Task instances have no index on their times, so only those of running runs are searched."""
        running, since = select(_RUN.dag_id, _RUN.run_id).where(_RUN.state == "running"), query.since
        found = self._instances(
            lambda ti: [tuple_(ti.dag_id, ti.run_id).in_(running), (ti.start_date >= since) | (ti.end_date >= since)]
        )
        return Page.of(found, query.offset)

    def _instances(self, conditions: Callable[[Any], list[Any]]) -> list[TaskChange]:
        found = read_instances(lambda ti: [*conditions(ti), self._readable(ti.dag_id)])
        return sorted(found, key=lambda one: (one.dag_id, one.run_id, one.instance[:2]))

    @_answer.register
    def _list_assets(self, query: ListAssets) -> Page[AssetInfo]:
        asset, event = _table("asset").c, _table("asset_event").c
        outlet = _table("task_outlet_asset_reference").c
        last_update = select(func.max(event.timestamp)).where(event[_ASSET_ID] == asset.id, self._is_shown(event))
        if AIRFLOW_3:
            active = _table("asset_active").c
            name, is_active = asset.name, select(1).where(active.name == asset.name, active.uri == asset.uri).exists()
        else:
            name, is_active = asset.uri.label("name"), ~asset.is_orphaned
        listed = select(asset.id, name, asset.uri, last_update.scalar_subquery(), is_active).order_by(asset.id)
        # An asset would look stale if some of its updates were hidden, so it is left out altogether.
        is_whole = asset.id.not_in(select(outlet[_ASSET_ID]).where(~self._readable(outlet.dag_id)))
        page = self._page(listed, is_whole & self._is_readable_asset(asset.id), query.offset)
        ids = [row.id for row in page.items]
        producers, consumers = self._producers(ids), self._consumers(ids)
        return page.with_items(
            AssetInfo(
                key,
                name,
                uri,
                tuple(dict.fromkeys(one for one in producers[key] if all(one))),
                frozenset(dag_id for (dag_id,) in consumers[key]),
                _instant(updated_at),
                bool(is_active),
            )
            for key, name, uri, updated_at, is_active in page.items
        )

    def _producers(self, ids: Sequence[int]) -> dict[int, list[Any]]:
        """No table lists the tasks that write through an alias, so the one that did so last stands for them."""
        event, outlet, aliased = (
            _table(one).c for one in ("asset_event", "task_outlet_asset_reference", "asset_alias_asset")
        )
        own = (
            event[_ASSET_ID] == aliased[_ASSET_ID],
            self._readable(event.source_dag_id),
            event.source_dag_id.is_not(None),
        )
        last = (
            select(one).where(*own).order_by(event.timestamp.desc()).limit(1)
            for one in (event.source_dag_id, event.source_task_id)
        )
        declared = select(outlet[_ASSET_ID], outlet.dag_id, outlet.task_id).order_by(outlet.dag_id, outlet.task_id)
        return _grouped(
            select(aliased[_ASSET_ID], *(one.scalar_subquery() for one in last)).where(aliased[_ASSET_ID].in_(ids)),
            declared.where(outlet[_ASSET_ID].in_(ids)),
        )

    def _consumers(self, ids: Sequence[int]) -> dict[int, list[Any]]:
        asset, aliased = _table("asset").c, _table("asset_alias_asset").c
        direct, by_alias = _table("dag_schedule_asset_reference").c, _table("dag_schedule_asset_alias_reference").c
        edges = [
            (direct[_ASSET_ID], direct.dag_id, true()),
            (aliased[_ASSET_ID], by_alias.dag_id, aliased.alias_id == by_alias.alias_id),
        ]
        for column in ("name", "uri") if AIRFLOW_3 else ():
            reference = _table(f"dag_schedule_asset_{column}_reference").c
            edges.append((asset.id, reference.dag_id, reference[column] == asset[column]))
        return _grouped(
            *(select(key, dag_id).where(joined, key.in_(ids), self._readable(dag_id)) for key, dag_id, joined in edges)
        )

    @_answer.register
    def _list_events(self, query: ListEvents) -> Page[AssetEvent]:
        event = _table("asset_event").c
        events = select(event[_ASSET_ID], event.timestamp, event.source_dag_id, event.source_run_id)
        events = events.where(self._is_shown(event), self._is_readable_asset(event[_ASSET_ID]))
        events = events.where(event[_ASSET_ID] == query.asset_id) if query.asset_id else events
        events = events.where(event.timestamp >= query.since) if query.since else events
        events = events.order_by(event.timestamp.desc() if query.latest else event.timestamp, event.id)
        page = _some(events, query.offset, query.latest, lambda row: AssetEvent(row[0], utc(row[1]), *row[2:]))
        runs = self._runs_by_key({one[2:4] for one in page.items})
        return page.with_items(one._replace(run=runs.get(one[2:4])) for one in page.items)

    def _is_shown(self, event: Any) -> Any:
        return self._readable(event.source_dag_id) | event.source_dag_id.is_(None)

    def _is_readable_asset(self, asset_id: Any) -> Any:
        return true() if self._asset_ids is None else asset_id.in_(self._asset_ids)

    @_answer.register
    def _is_scheduler_alive(self, query: IsSchedulerAlive) -> bool:
        job, patience = Job.__table__.c, conf.getint("scheduler", "scheduler_health_check_threshold")
        is_recent = job.latest_heartbeat >= clock.now() - timedelta(seconds=patience)
        return bool(_rows(select(job.id).where(job.job_type == "SchedulerJob", job.state == "running", is_recent)))

    def _page(self, every: Any, is_readable: Any, offset: int) -> Page[Any]:
        """Return one page of DAGs or assets, with their count."""
        count = every.with_only_columns(func.count(every.selected_columns[0])).order_by(None)
        ((total,),), is_limited = _rows(count.where(is_readable)), (self._dag_ids, self._asset_ids) != (None, None)
        rows, end = _rows(every.where(is_readable).offset(offset).limit(PAGE_SIZE)), offset + PAGE_SIZE
        return Page(rows, end if end < total else None, total, is_limited and _rows(count)[0][0] > total)


def all_ids() -> tuple[set[str], set[int]]:
    """Return the ids of all DAGs, and of all assets."""
    return {row[0] for row in _rows(select(_DAG.dag_id))}, {row[0] for row in _rows(select(_table("asset").c.id))}


def _table(name: str) -> Any:
    import_module(f"airflow.models.{_ASSET}")
    return DagModel.metadata.tables[name.replace("asset", _ASSET)]


def _rows(query: Any) -> list[Any]:
    with own_connection() as connection:
        return list(connection.execute(query))


def _some(query: Any, offset: int, latest: int | None, convert: Callable[[Any], T]) -> Page[T]:
    rows = _rows(query.offset(offset).limit(latest or MOST_ROWS + 1))
    return Page(list(map(convert, rows[:MOST_ROWS])), offset + MOST_ROWS if len(rows) > MOST_ROWS else None)


def _grouped(*queries: Any) -> dict[Any, list[Any]]:
    """Return the other columns by the first."""
    groups = defaultdict(list)
    for key, *others in (row for query in queries for row in _rows(query)):
        groups[key].append(tuple(others))
    return groups


def _instant(value: datetime | None) -> datetime | None:
    return value and utc(value)


def _serialised(dag_id: str) -> Any:
    with create_session() as session:
        row = SerializedDagModel.get(dag_id, session=session)
        try:
            return row and row.dag
        except Exception:  # Such as a timetable whose plugin is missing here. One DAG must not blind a monitor.
            logging.getLogger(__name__).exception("DAG %s cannot be deserialised.", dag_id)
            return None


def _run(row: Any) -> RunInfo:
    if AIRFLOW_3:
        run_after = row.run_after
    elif row.run_type == "scheduled":
        run_after = row.data_interval_end or row.execution_date
    else:  # A clear sets the time queued anew.
        run_after = row.execution_date if row.clear_number else row.queued_at or row.execution_date
    times = utc(run_after), _instant(row.start_date), _instant(row.end_date)
    return RunInfo(row.dag_id, row.run_id, row.run_type, row.state, *times, bool(row.clear_number))
