"""Reads DAGs: their flags, their tasks and their schedules."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from importlib import import_module
from itertools import starmap
from typing import Any

from airflow.configuration import conf
from airflow.jobs.job import Job
from airflow.models.dag import DagModel, DagTag
from airflow.models.serialized_dag import SerializedDagModel
from airflow.utils.session import create_session
from sqlalchemy import select

from sla_triggers.adapters import clock
from sla_triggers.adapters.dags import graph_of
from sla_triggers.adapters.metadata.runs import last_scheduled_start
from sla_triggers.adapters.metadata.scope import Scope, grouped, rows, scalars
from sla_triggers.adapters.tables import last_rendered, utc_or_none
from sla_triggers.adapters.timetables import condition_of, cron_schedule, is_partitioned, ticks_after, zone_of_dag
from sla_triggers.adapters.version import AIRFLOW_3
from sla_triggers.facts import metadata
from sla_triggers.facts.graph import Graph
from sla_triggers.facts.metadata import DagInfo, Page, Schedule, Sensor, Tick, Trigger
from sla_triggers.spec.labels import owner_of
from sla_triggers.text.durations import is_template
from sla_triggers.text.ids import stable_id

_DAG = DagModel.__table__.c


def all_dag_ids() -> set[str]:
    return set(scalars(select(_DAG.dag_id)))


def list_dags(scope: Scope, query: metadata.ListDags) -> Page[DagInfo]:
    page = scope.page_of_ids(_DAG.dag_id, scope.dag_filter(_DAG.dag_id), query.offset)
    return page.with_items(_read_dags(page.items))


def get_dags(scope: Scope, queries: Sequence[metadata.GetDag]) -> list[DagInfo | None]:
    dags = {dag.dag_id: dag for dag in _read_dags([query.dag_id for query in queries if scope.allows(query.dag_id)])}
    return [dags.get(query.dag_id) for query in queries]


def _read_dags(ids: Sequence[str]) -> list[DagInfo]:
    tag = DagTag.__table__.c
    tags = grouped(select(tag.dag_id, tag.name).where(tag.dag_id.in_(ids)))
    is_stale = _DAG.is_stale if AIRFLOW_3 else ~_DAG.is_active
    query = select(_DAG.dag_id, _DAG.next_dagrun_create_after, _DAG.owners, _DAG.max_active_runs, _DAG.is_paused)
    query = query.add_columns(_DAG.has_import_errors, is_stale.label("stale"), _version_hash().label("version"))
    return [
        DagInfo(
            dag_id=row.dag_id,
            tags=frozenset(name for (name,) in tags[row.dag_id]),
            is_paused=bool(row.is_paused),
            has_import_errors=bool(row.has_import_errors),
            is_stale=bool(row.stale),
            next_run_after=utc_or_none(row.next_dagrun_create_after),
            owner=owner_of([row.owners or ""]),
            max_active_runs=row.max_active_runs,
            version=row.version or "",
        )
        for row in rows(query.where(_DAG.dag_id.in_(ids)).order_by(_DAG.dag_id))
    ]


def _version_hash() -> Any:
    """The version's number would not show every change, since Airflow 3 overwrites a version that has no run yet."""
    stored = SerializedDagModel.__table__.c
    if not AIRFLOW_3:
        return select(stored.dag_hash).where(stored.dag_id == _DAG.dag_id).scalar_subquery()
    version = import_module("airflow.models.dag_version").DagVersion.__table__.c
    hashes = select(stored.dag_hash).where(stored.dag_version_id == version.id, version.dag_id == _DAG.dag_id)
    return hashes.order_by(version.version_number.desc()).limit(1).scalar_subquery()


def get_schedule(scope: Scope, query: metadata.GetSchedule) -> Schedule:
    planned = scalars(select(_DAG.next_dagrun_create_after).where(_DAG.dag_id == query.dag_id))
    if not (planned and scope.allows(query.dag_id)):
        return Schedule()
    if (dag := _deserialised_dag(query.dag_id)) is None:
        return Schedule(ticks=None)
    is_cron = cron_schedule(dag) is not None
    last_start = None if is_cron else last_scheduled_start(query.dag_id)
    ticks = ticks_after(dag, query.after, last_start, utc_or_none(planned[0]))
    is_fixed = is_cron or ticks is None
    schedule = Schedule.of(zone_of_dag(dag), ticks, query.count, is_fixed=is_fixed)
    shared_as = _key_of_cron_ticks(dag, query.after, schedule.ticks) if is_cron else ""
    return schedule._replace(shared_as=shared_as, condition=condition_of(dag), is_partitioned=is_partitioned(dag))


def _key_of_cron_ticks(dag: Any, after: datetime, ticks: Sequence[Tick] | None) -> str:
    """A start date that has passed still matters if the next data interval has not begun, as one may be left out."""
    start = dag.start_date
    if start and start <= after and ticks:
        first_date = ticks[0].logical_date or ticks[0].at
        if first_date <= after or first_date == ticks[0].at:
            start = None
    return stable_id(str((type(dag.timetable), dag.timetable.serialize(), start, dag.end_date)))


def get_graph(scope: Scope, query: metadata.GetGraph) -> Graph | None:
    if not scope.allows(query.dag_id) or (dag := _deserialised_dag(query.dag_id)) is None:
        return None
    rendered: dict[str, Any] = {}
    graph = graph_of(dag, lambda task_id: rendered.setdefault(task_id, last_rendered(query.dag_id, task_id)))
    readable_links = {task_id: link for task_id, link in graph.other_dags.items() if scope.allows(link.dag_id)}
    return replace(graph, is_seen_from_outside=True, other_dags=readable_links, has_templated_ids=bool(rendered))


def _deserialised_dag(dag_id: str) -> Any:
    with create_session() as session:
        row = SerializedDagModel.get(dag_id, session=session)
        try:
            return row and row.dag
        except Exception:  # Such as a timetable whose plugin is missing here. One DAG must not blind a monitor.
            logging.getLogger(__name__).exception("DAG %s cannot be deserialised.", dag_id)
            return None


def list_triggers(scope: Scope, query: metadata.ListTriggers) -> Page[Trigger]:
    return Page.of(list(starmap(Trigger, _links_to_other_dags(scope, "trigger", "trigger_dag_id"))), query.offset)


def list_sensors(scope: Scope, query: metadata.ListSensors) -> Page[Sensor]:
    return Page.of(list(starmap(Sensor, _links_to_other_dags(scope, "sensor", "external_dag_id"))), query.offset)


def _links_to_other_dags(scope: Scope, dependency_type: str, id_field: str) -> list[tuple[str, str, str]]:
    """Return the DAG id and the task id of each task of this type, with the DAG that its ``id_field`` names."""
    links = set()
    for dag_id, edges in SerializedDagModel.get_dag_dependencies().items():
        for edge in edges:
            if edge.dependency_type == dependency_type and scope.allows(dag_id):
                task_id = str(edge.dependency_id)
                other: Any = edge.target if edge.source == dag_id else edge.source
                other = last_rendered(dag_id, task_id).get(id_field) if is_template(other) else other
                if isinstance(other, str) and scope.allows(other):
                    links.add((dag_id, task_id, other))
    return sorted(links)


def is_scheduler_alive(*_: object) -> bool:
    job = Job.__table__.c
    threshold = timedelta(seconds=conf.getint("scheduler", "scheduler_health_check_threshold"))
    is_recent = job.latest_heartbeat >= clock.now() - threshold
    return bool(rows(select(job.id).where(job.job_type == "SchedulerJob", job.state == "running", is_recent)))
