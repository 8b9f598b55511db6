"""Reads runs and their task instances."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from datetime import datetime
from functools import partial
from operator import attrgetter
from typing import Any

from airflow.models.dagrun import DagRun
from airflow.models.log import Log
from sqlalchemy import func, literal_column, or_, select, tuple_

from sla_triggers.adapters.metadata.scope import Scope, is_among_newest, page_of, rows
from sla_triggers.adapters.tables import read_instances, utc_or_none
from sla_triggers.adapters.version import AIRFLOW_3
from sla_triggers.facts import metadata
from sla_triggers.facts.metadata import ACTIVE, RUNS_PER_QUERY, Page, RunInfo, RunStates, TaskChange
from sla_triggers.facts.snapshot import NO_RUN, SUCCEEDED, Instance, must_read_tasks_again
from sla_triggers.text.durations import utc

RUN = DagRun.__table__.c
_COLUMNS = ("dag_id", "run_id", "run_type", "state", "start_date", "end_date", "clear_number")
_DATE_COLUMNS = (
    ("run_after", "logical_date", "partition_date")
    if AIRFLOW_3
    else ("data_interval_end", "execution_date", "queued_at")
)
_RUNS = select(*(RUN[name] for name in (*_COLUMNS, *_DATE_COLUMNS) if name in RUN))
#: Any change to one of this many newest runs is seen, whatever made it.
_NEWEST_RUNS = 5_000
#: What the UI, the REST API and the CLI write in the audit log when they clear or mark something.
_EDITS = ("%clear%", "%patch%", "%dag_run_state", "dagrun%")
#: The body of such a request can name any DAG, whichever DAG the audit log names.
_BULK_EDITS = ("bulk_dag_runs", "bulk_task_instances")
#: What a route takes for "every DAG".
_ANY_DAG = "~"


def get_runs(scope: Scope, queries: Sequence[metadata.GetRun]) -> list[RunInfo | None]:
    runs = runs_by_key(scope, [(query.dag_id, query.run_id) for query in queries])
    return [runs.get((query.dag_id, query.run_id)) for query in queries]


def runs_by_key(scope: Scope, keys: Collection[tuple[Any, Any]]) -> dict[tuple[Any, Any], RunInfo]:
    """:param keys: DAG ids and run ids. Both are None for an asset event that no run made."""
    readable = [(dag_id, run_id) for dag_id, run_id in keys if dag_id and run_id and scope.allows(dag_id)]
    runs = _read_runs(tuple_(RUN.dag_id, RUN.run_id).in_(readable)) if readable else ()
    return {run.key: run for run in runs}


def _read_runs(*conditions: Any) -> list[RunInfo]:
    return [_run_info(row) for row in rows(_RUNS.where(*conditions))]


def get_scheduled_runs(scope: Scope, queries: Sequence[metadata.GetScheduledRun]) -> list[RunInfo | None]:
    due = RUN.run_after if AIRFLOW_3 else func.coalesce(RUN.data_interval_end, RUN.execution_date)
    dag_ids = [query.dag_id for query in queries if scope.allows(query.dag_id)]
    runs = _read_runs(RUN.dag_id.in_(dag_ids), RUN.run_type == "scheduled", due.in_({query.at for query in queries}))
    runs_by_tick = {(run.dag_id, run.run_after): run for run in runs}
    return [runs_by_tick.get((query.dag_id, query.at)) for query in queries]


def was_started_by_task(scope: Scope, query: metadata.WasStartedByTask) -> bool:
    started_by = select(RUN.triggered_by).where(RUN.dag_id == query.dag_id, RUN.run_id == query.run_id)
    return scope.allows(query.dag_id) and any(source and source.name == "OPERATOR" for (source,) in rows(started_by))


def last_scheduled_start(dag_id: str) -> datetime | None:
    newest = _RUNS.where(RUN.dag_id == dag_id, RUN.run_type == "scheduled").order_by(RUN.id.desc()).limit(1)
    return next((_run_info(row).run_after for row in rows(newest)), None)


def list_runs(scope: Scope, query: metadata.ListRuns) -> Page[RunInfo]:
    if not scope.allows(query.dag_id):
        return Page([])
    runs = _RUNS.where(RUN.dag_id == query.dag_id)
    if query.only_successful:
        return page_of(runs.where(RUN.state == "success").order_by(RUN.end_date.desc()), 0, query.latest, _run_info)
    return page_of(runs.order_by(RUN.id.desc()), 0, query.latest, _run_info)


def list_runs_before(scope: Scope, query: metadata.ListRunsBefore) -> Page[RunInfo]:
    if not scope.allows(query.dag_id):
        return Page([])
    runs = _RUNS.where(RUN.dag_id == query.dag_id, RUN.start_date < query.before)
    return page_of(runs.order_by(RUN.start_date.desc()), 0, query.latest, _run_info)


def list_runs_since(scope: Scope, queries: Sequence[metadata.ListRunsSince]) -> list[Page[RunInfo]]:
    runs = defaultdict(list)
    for since in {query.since for query in queries}:
        dag_ids = [query.dag_id for query in queries if query.since == since and scope.allows(query.dag_id)]
        # The scheduler touches a running run all the time.
        has_changed = RUN.updated_at >= since, (RUN.state != "running") | (RUN.start_date >= since)
        for run in map(_run_info, rows(_RUNS.where(RUN.dag_id.in_(dag_ids), *has_changed).order_by(RUN.id))):
            runs[run.dag_id, since].append(run)
    return [Page.of(runs[query.dag_id, query.since], query.offset) for query in queries]


def list_run_changes(scope: Scope, query: metadata.ListRunChanges) -> Page[RunInfo]:
    """
    No index finds the runs that have changed, so this searches the places where they can be.

    Those are the active runs, the newest runs, and the DAGs in which someone has just cleared or marked something.
    After an edit of several DAGs at once, the whole table is searched.
    """
    has_ended = (RUN.updated_at >= query.since) & RUN.state.not_in(ACTIVE)
    # The searches follow a run's life, so that a run that moves on between two of them is found by the later one.
    searches = [_has_state("queued") & (RUN.run_type != "backfill"), _has_state("running")]
    edited = _edited_dags(query.since)
    if query.search_all or _ANY_DAG in edited:
        searches.append(has_ended)
    else:
        searches.append(has_ended & is_among_newest(RUN.id, RUN.updated_at, query.since, _NEWEST_RUNS))
        if edited:
            searches.append(has_ended & RUN.dag_id.in_(edited))
    matches = (row for search in searches for row in rows(_RUNS.where(search).order_by(RUN.id)))
    runs = {(row.dag_id, row.run_id): _run_info(row) for row in matches if scope.allows(row.dag_id)}
    return Page.of(list(runs.values()), query.offset)


def _has_state(state: str) -> Any:
    """Airflow's index of each active state is partial, and a database may pass it over if the state is a parameter."""
    return RUN.state == literal_column(f"'{state}'")


def _edited_dags(since: datetime) -> list[str]:
    log = Log.__table__.c
    is_edit = or_(log.event.in_(_BULK_EDITS), *map(log.event.like, _EDITS))
    edits = select(log.event, log.dag_id).where(log.dttm >= since, log.dag_id.is_not(None), is_edit).distinct()
    return sorted({_ANY_DAG if event in _BULK_EDITS else dag_id for event, dag_id in rows(edits)})


def list_tasks(scope: Scope, queries: Sequence[metadata.ListTasks]) -> list[Page[Instance]]:
    tasks = _tasks_by_run([(query.dag_id, query.run_id) for query in queries if scope.allows(query.dag_id)])
    return [Page.of(tasks[query.dag_id, query.run_id], query.offset) for query in queries]


def get_run_states(scope: Scope, query: metadata.GetRunStates) -> list[RunStates | None]:
    def is_asked_for(ti: Any) -> list[Any]:
        return [] if query.task_ids is None else [ti.task_id.in_(query.task_ids)]

    keys = [(dag_id, run_id) for dag_id, run_id in query.runs if scope.allows(dag_id)]
    tasks, states = _tasks_by_run(keys, is_asked_for), {}
    if query.with_run_state:
        runs = runs_by_key(scope, keys)
        states = {key: runs[key].state if key in runs else NO_RUN for key in keys}
        outdated = [key for key, state in states.items() if must_read_tasks_again(state, had_tasks=key in tasks)]
        tasks |= _tasks_by_run(outdated, is_asked_for)
    answers = {key: RunStates(tasks[key], states.get(key)) for key in keys}
    return [answers.get(key) for key in query.runs]


def watched_or_blocking_tasks(keys: Sequence[Any], watched: Collection[str]) -> dict[tuple[str, str], list[Instance]]:
    """Return the watched tasks of these runs, and any that is under way or has failed. The others can be many."""
    return _tasks_by_run(keys, lambda ti: [_is_watched_or_blocking(ti, watched)])


def list_watched_tasks(scope: Scope, query: metadata.ListWatchedTasks) -> Page[TaskChange]:
    def conditions(ti: Any) -> list[Any]:
        return [ti.dag_id == query.dag_id, ti.run_id.in_(query.run_ids), _is_watched_or_blocking(ti, query.task_ids)]

    return Page.of(_sorted_instances(conditions) if scope.allows(query.dag_id) else [], query.offset)


def _is_watched_or_blocking(ti: Any, watched: Collection[str]) -> Any:
    return ti.task_id.in_(watched) | ti.state.not_in(SUCCEEDED)


def _tasks_by_run(
    run_keys: Sequence[Any], conditions: Callable[[Any], list[Any]] = lambda _: []
) -> dict[tuple[str, str], list[Instance]]:
    def in_batch(batch: Sequence[Any], ti: Any) -> list[Any]:
        return [tuple_(ti.dag_id, ti.run_id).in_(batch), *conditions(ti)]

    tasks = defaultdict(list)
    for first in range(0, len(run_keys), RUNS_PER_QUERY):
        for dag_id, run_id, instance in _sorted_instances(partial(in_batch, run_keys[first : first + RUNS_PER_QUERY])):
            tasks[dag_id, run_id].append(instance)
    return tasks


def list_task_changes(scope: Scope, query: metadata.ListTaskChanges) -> Page[TaskChange]:
    """Task instances have no index on their times, so only those of running runs are searched."""
    running = select(RUN.dag_id, RUN.run_id).where(_has_state("running"))
    since = query.since
    changes = _sorted_instances(
        lambda ti: [tuple_(ti.dag_id, ti.run_id).in_(running), (ti.start_date >= since) | (ti.end_date >= since)]
    )
    return Page.of([change for change in changes if scope.allows(change.dag_id)], query.offset)


def _sorted_instances(conditions: Callable[[Any], list[Any]]) -> list[TaskChange]:
    return sorted(
        read_instances(conditions), key=attrgetter("dag_id", "run_id", "instance.task_id", "instance.map_index")
    )


def _run_info(row: Any) -> RunInfo:
    # A backtest reads a million rows, and taking their columns by name costs several times as much.
    dag_id, run_id, run_type, state, start, end, clear_number = row[: len(_COLUMNS)]
    if AIRFLOW_3:
        run_after = row[len(_COLUMNS)]
    elif run_type == "scheduled":
        run_after = row.data_interval_end or row.execution_date
    else:  # Clearing a run overwrites its `queued_at`.
        run_after = row.execution_date if clear_number else row.queued_at or row.execution_date
    logical_date = None if run_type == "scheduled" else utc_or_none(_logical_date(row))
    start, end = utc_or_none(start), utc_or_none(end)
    return RunInfo(dag_id, run_id, run_type, state, utc(run_after), start, end, bool(clear_number), logical_date)


def _logical_date(row: Any) -> Any:
    """Partitions came with Airflow 3.2."""
    return (getattr(row, "partition_date", None) or row.logical_date) if AIRFLOW_3 else row.execution_date
