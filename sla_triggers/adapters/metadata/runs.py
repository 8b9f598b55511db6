"""Reads runs and their task instances."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from datetime import datetime
from functools import partial
from typing import Any

from airflow.models.dagrun import DagRun
from airflow.models.log import Log
from sqlalchemy import func, literal_column, or_, select, tuple_

from sla_triggers.adapters.metadata.scope import Scope, instant, is_among_newest, page_of, rows
from sla_triggers.adapters.tables import read_instances
from sla_triggers.adapters.version import AIRFLOW_3
from sla_triggers.facts.metadata import (
    ACTIVE,
    GetRun,
    GetScheduledRun,
    ListRunChanges,
    ListRuns,
    ListRunsSince,
    ListTaskChanges,
    ListTasks,
    Page,
    RunInfo,
    TaskChange,
)
from sla_triggers.facts.snapshot import SUCCEEDED, Instance
from sla_triggers.text.durations import utc

RUN = DagRun.__table__.c
_NEEDED = {"dag_id", "run_id", "run_type", "state", "start_date", "end_date", "clear_number"}
_FOR_RUN_AFTER = {"run_after"} if AIRFLOW_3 else {"data_interval_end", "execution_date", "queued_at"}
_RUNS = select(*(column for column in RUN if column.name in _NEEDED | _FOR_RUN_AFTER))
#: Any change to one of this many newest runs is seen, whatever made it.
_NEWEST_RUNS = 5_000
_RUNS_AT_ONCE = 50
#: What the UI, the REST API and the CLI write in the audit log when they clear or mark something.
_EDITS = ("%clear%", "%patch%", "%dag_run_state", "dagrun%")
#: The body of such a request can name any DAG, whichever DAG the audit log names.
_BULK_EDITS = ("bulk_dag_runs", "bulk_task_instances")
#: What a route takes for "every DAG".
_ANY_DAG = "~"


def get_runs(scope: Scope, queries: Sequence[GetRun]) -> list[RunInfo | None]:
    found = runs_by_key(scope, [(one.dag_id, one.run_id) for one in queries])
    return [found.get((one.dag_id, one.run_id)) for one in queries]


def runs_by_key(scope: Scope, keys: Collection[tuple[Any, ...]]) -> dict[tuple[Any, ...], RunInfo]:
    known = [key for key in keys if all(key) and scope.has(key[0])]
    found = rows(_RUNS.where(tuple_(RUN.dag_id, RUN.run_id).in_(known))) if known else ()
    return {run.key: run for run in map(_run, found)}


def get_scheduled_runs(scope: Scope, queries: Sequence[GetScheduledRun]) -> list[RunInfo | None]:
    due = RUN.run_after if AIRFLOW_3 else func.coalesce(RUN.data_interval_end, RUN.execution_date)
    dag_ids = [one.dag_id for one in queries if scope.has(one.dag_id)]
    own = RUN.dag_id.in_(dag_ids), RUN.run_type == "scheduled", due.in_({one.at for one in queries})
    found = {(run.dag_id, run.run_after): run for run in map(_run, rows(_RUNS.where(*own)))}
    return [found.get((one.dag_id, one.at)) for one in queries]


def last_scheduled_start(dag_id: str) -> datetime | None:
    newest = _RUNS.where(RUN.dag_id == dag_id, RUN.run_type == "scheduled").order_by(RUN.id.desc()).limit(1)
    return next((_run(row).run_after for row in rows(newest)), None)


def list_runs(scope: Scope, query: ListRuns) -> Page[RunInfo]:
    if not scope.has(query.dag_id):
        return Page([])
    runs = _RUNS.where(RUN.dag_id == query.dag_id)
    runs = runs.where(RUN.state == "success") if query.only_successful else runs
    return page_of(runs.order_by((RUN.end_date if query.only_successful else RUN.id).desc()), 0, query.latest, _run)


def list_runs_since(scope: Scope, queries: Sequence[ListRunsSince]) -> list[Page[RunInfo]]:
    dag_ids, found = defaultdict[datetime, list[str]](list), defaultdict(list)
    for one in queries:
        dag_ids[one.since] += [one.dag_id] if scope.has(one.dag_id) else []
    for since, own in dag_ids.items():
        # The scheduler touches a running run all the time.
        has_changed = RUN.updated_at >= since, (RUN.state != "running") | (RUN.start_date >= since)
        for run in map(_run, rows(_RUNS.where(RUN.dag_id.in_(own), *has_changed).order_by(RUN.id))):
            found[run.dag_id, since].append(run)
    return [Page.of(found[one.dag_id, one.since], one.offset) for one in queries]


def list_run_changes(scope: Scope, query: ListRunChanges) -> Page[RunInfo]:
    """
    No index finds the runs that have changed, so this searches the places where they can be.

    Those are the active runs, the newest runs, and the DAGs in which someone has just cleared or marked something.
    After an edit of several DAGs at once, the whole table is searched.
    """
    has_ended = (RUN.updated_at >= query.since) & RUN.state.not_in(ACTIVE)
    # In the order of a run's life, so that one that moves on between two statements is found by the later.
    searches = [_is_in("queued") & (RUN.run_type != "backfill"), _is_in("running")]
    edited = _edited_dags(query.since)
    if query.search_all or _ANY_DAG in edited:
        searches.append(has_ended)
    else:
        searches.append(has_ended & is_among_newest(RUN.id, RUN.updated_at, query.since, _NEWEST_RUNS))
        searches += [has_ended & RUN.dag_id.in_(edited)] if edited else []
    found = (_run(row) for one in searches for row in rows(_RUNS.where(one).order_by(RUN.id)) if scope.has(row.dag_id))
    return Page.of(list({run.key: run for run in found}.values()), query.offset)


def _is_in(state: str) -> Any:
    """Airflow's index of each active state is partial, and a database may pass it over if the state is a parameter."""
    return RUN.state == literal_column(f"'{state}'")


def _edited_dags(since: datetime) -> list[str]:
    log = Log.__table__.c
    is_edit = or_(log.event.in_(_BULK_EDITS), *map(log.event.like, _EDITS))
    edits = select(log.event, log.dag_id).where(log.dttm >= since, log.dag_id.is_not(None), is_edit).distinct()
    return sorted({_ANY_DAG if event in _BULK_EDITS else dag_id for event, dag_id in rows(edits)})


def list_tasks(scope: Scope, queries: Sequence[ListTasks]) -> list[Page[Instance]]:
    keys, found = [(one.dag_id, one.run_id) for one in queries if scope.has(one.dag_id)], defaultdict(list)
    for dag_id, run_id, instance in _instances(lambda ti: [tuple_(ti.dag_id, ti.run_id).in_(keys)]) if keys else ():
        found[dag_id, run_id].append(instance)
    return [Page.of(found[one.dag_id, one.run_id], one.offset) for one in queries]


def watched_or_holding_up(keys: Sequence[Any], watched: Collection[str]) -> dict[tuple[str, str], list[Instance]]:
    """Return the watched tasks of these runs, and any that is under way or has failed. The others can be many."""

    def conditions(some: Sequence[Any], ti: Any) -> list[Any]:
        return [tuple_(ti.dag_id, ti.run_id).in_(some), ti.task_id.in_(watched) | ti.state.not_in(SUCCEEDED)]

    found = defaultdict(list)
    for first in range(0, len(keys), _RUNS_AT_ONCE):
        for dag_id, run_id, instance in _instances(partial(conditions, keys[first : first + _RUNS_AT_ONCE])):
            found[dag_id, run_id].append(instance)
    return found


def list_task_changes(scope: Scope, query: ListTaskChanges) -> Page[TaskChange]:
    """Task instances have no index on their times, so only those of running runs are searched."""
    running, since = select(RUN.dag_id, RUN.run_id).where(_is_in("running")), query.since
    found = _instances(
        lambda ti: [tuple_(ti.dag_id, ti.run_id).in_(running), (ti.start_date >= since) | (ti.end_date >= since)]
    )
    return Page.of([one for one in found if scope.has(one.dag_id)], query.offset)


def _instances(conditions: Callable[[Any], list[Any]]) -> list[TaskChange]:
    return sorted(read_instances(conditions), key=lambda one: (one.dag_id, one.run_id, one.instance[:2]))


def _run(row: Any) -> RunInfo:
    if AIRFLOW_3:
        run_after = row.run_after
    elif row.run_type == "scheduled":
        run_after = row.data_interval_end or row.execution_date
    else:  # A clear sets the time queued anew.
        run_after = row.execution_date if row.clear_number else row.queued_at or row.execution_date
    times = utc(run_after), instant(row.start_date), instant(row.end_date)
    return RunInfo(row.dag_id, row.run_id, row.run_type, row.state, *times, bool(row.clear_number))
