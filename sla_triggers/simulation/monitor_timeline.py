"""The timeline of a simulated monitor: when assets are updated, and when DAGs run or are stopped."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from sla_triggers.adapters.classes import DAG
from sla_triggers.adapters.dags import assets_in, awaited_assets, graph_of
from sla_triggers.adapters.timetables import condition_of, is_partitioned, partition_date, ticks_after
from sla_triggers.facts.graph import Graph, Target
from sla_triggers.facts.metadata import AssetEvent, AssetInfo, DagInfo, RunInfo, Tick
from sla_triggers.facts.snapshot import NEVER
from sla_triggers.simulation.airflow import SimulatedAirflow, SimulatedDag, SimulatedRun, Stoppage, run_from_spans
from sla_triggers.simulation.timeline import Span, parse_moment, parse_timeline
from sla_triggers.spec.choices import CauseKind
from sla_triggers.spec.sla import Sla
from sla_triggers.text.durations import utc
from sla_triggers.text.errors import as_list, from_keywords, refusal

_STOPPAGES = (CauseKind.PAUSED, CauseKind.IMPORT_ERROR)
_ONLY_TASK = "run"
#: A timetable only goes forward, so a past tick is searched for from ever further back: from a second to four years.
_LOOK_BACKS = [timedelta(seconds=8**power) for power in range(10)]


def parse_monitor_timeline(timeline: Mapping[Any, Any], dags: Sequence[Any], start: datetime) -> SimulatedAirflow:
    """:param dags: The DAG objects, which give tasks, tags, schedules and assets. Any other DAG has one task."""
    declared = {dag.dag_id: dag for dag in (*dags, *timeline) if isinstance(dag, DAG)}
    airflow = SimulatedAirflow(start, {dag_id: _simulated_dag(dag, start) for dag_id, dag in declared.items()})
    updates: dict[str, list[datetime]] = {}
    entries_of_runs: dict[RunInfo, _Entry] = {}
    for key, entries in timeline.items():
        target = Target(key.dag_id) if isinstance(key, DAG) else Sla(watch=key).watch[0]
        name = target.node_id
        argument = f"timeline[{name!r}]"
        if not isinstance(entries, list):
            raise refusal(argument, entries, "is not a list", "List an asset's updates, or a DAG's runs")
        if target.is_asset:
            updates[name] = [moment for entry in entries if (moment := parse_moment(argument, entry, start))]
            continue
        graph = Graph(name, {_ONLY_TASK: frozenset()}, {_ONLY_TASK: frozenset()})
        dag = airflow.dags.setdefault(name, SimulatedDag(DagInfo(name), graph))
        for entry in entries:
            entries_of_runs |= _add_entry(argument, entry, dag, declared.get(name), start)
    _add_assets(airflow, declared.values(), updates, assets_in(list(timeline)))
    for run, entry in entries_of_runs.items():
        _add_consumed_events(airflow, run, entry, start)
    for dag in airflow.dags.values():
        _sort_and_mark_reruns(dag.runs)
    return airflow


def _sort_and_mark_reruns(runs: list[SimulatedRun]) -> None:
    """A run that was due before a run of its type that started earlier must have been cleared."""
    runs.sort(key=lambda run: run.info.start or NEVER)
    latest_due: dict[str, datetime] = {}
    for position, (info, spans) in enumerate(runs):
        latest_due[info.run_type] = max(info.run_after, latest_due.get(info.run_type, info.run_after))
        if info.run_after < latest_due[info.run_type] and info.run_type != "backfill":
            runs[position] = SimulatedRun(info._replace(is_cleared=True), spans)


def _simulated_dag(dag: Any, start: datetime) -> SimulatedDag:
    """A schedule that is an interval counts from the DAG's ``start_date``."""
    graph = replace(graph_of(dag), is_seen_from_outside=True)
    is_interval = "Delta" in type(getattr(dag.timetable, "timetable", dag.timetable)).__name__
    first_tick = utc(dag.start_date or start) if is_interval else None
    info = DagInfo(dag.dag_id, frozenset(dag.tags or ()), owner=graph.owner, max_active_runs=dag.max_active_runs)
    ticks = partial(ticks_after, dag, last=first_tick, planned=None)
    return SimulatedDag(info, graph, ticks, condition=condition_of(dag), is_partitioned=is_partitioned(dag))


class _Entry:
    """A run, or a time in which the DAG is stopped. Its arguments are the keys of the dict that users give."""

    def __init__(
        self,
        start: Any,
        end: Any = None,
        state: str = "success",
        due: Any = None,
        type: str = "",
        tasks: Any = None,
        logical_date: Any = None,
        partition_key: str | None = None,
        consumed: Any = None,
    ) -> None:
        self.start, self.end, self.due, self.tasks = start, end, due, tasks
        self.logical_date, self.partition_key, self.consumed = logical_date, partition_key, consumed
        self.state, self.type = (re.sub(r"[\s-]+", "_", text.strip().lower()) for text in (state, type))


def _add_entry(argument: str, given: Any, dag: SimulatedDag, declared: Any, origin: datetime) -> dict[RunInfo, _Entry]:
    """Add a run or a stoppage to the DAG. Return the run with its entry."""
    is_span = isinstance(given, (list, tuple)) and len(given) in (2, 3)
    if not is_span and not isinstance(given, Mapping):
        fix = 'Give (start, end), (start, end, state) or a dict. For an asset\'s updates, begin the key with "asset:"'
        raise refusal(argument, given, "is not a run", fix)
    entry = from_keywords(argument, _Entry, given) if isinstance(given, Mapping) else _Entry(*given)
    start, end, due = (parse_moment(argument, time, origin) for time in (entry.start, entry.end, entry.due))
    if start is None or (end and end < start):
        raise refusal(argument, given, "does not start before it ends", "Count both times from the simulation's start")
    if entry.state in _STOPPAGES:
        dag.stoppages.append(Stoppage(CauseKind(entry.state), start, end))
        return {}
    if entry.state not in ("success", "failed"):
        raise refusal(argument, given, "has no known state", "Use success, failed, paused or import_error")
    logical_date = parse_moment(argument, entry.logical_date, origin) or _date_of_partition(argument, entry, declared)
    may_be_scheduled = entry.type == "scheduled" or not (entry.type or logical_date or entry.consumed)
    tick = _last_tick(dag, due or start) if may_be_scheduled else None
    unscheduled_type = "asset_triggered" if dag.condition and entry.logical_date is None else "manual"
    run_type = entry.type or ("scheduled" if tick else unscheduled_type)
    run_id = f"{run_type}__{start.isoformat()}"
    info = RunInfo(dag.info.dag_id, run_id, run_type, entry.state, tick or due or start, start, end)
    info = info._replace(logical_date=None if tick else logical_date)
    if entry.tasks is None:
        spans = [
            Span(task_id, -1, start, end, "upstream_failed" if parents and info.state == "failed" else info.state)
            for task_id, parents in dag.graph.upstream.items()
        ]
        dag.runs.append(SimulatedRun(info, spans))
    elif declared is None:
        raise refusal(argument, given, "has tasks, and its DAG is not known", "Pass the DAG in dags=")
    else:
        dag.runs.append(run_from_spans(info, parse_timeline(entry.tasks, declared, start), dag.graph))
    return {info: entry}


def _date_of_partition(argument: str, entry: _Entry, declared: Any) -> datetime | None:
    if entry.partition_key is None:
        return None
    fix = "Pass a partitioned DAG in dags=, on Airflow 3.3 or later, and write the key as its timetable does"
    try:
        date = declared and partition_date(declared, entry.partition_key)
    except Exception as error:
        raise refusal(argument, entry.partition_key, f"is not a partition key of this DAG ({error})", fix) from None
    if not isinstance(date, datetime):
        raise refusal(argument, entry.partition_key, "is not a partition key that has a date", fix)
    return date


def _add_consumed_events(airflow: SimulatedAirflow, run: RunInfo, entry: _Entry, origin: datetime) -> None:
    """A run consumed the updates that its entry names, or else those of its partition."""
    if entry.consumed is None and entry.partition_key is None:
        return
    inputs = airflow.inputs.get(run.dag_id, ())
    events = [event for event in airflow.events if event.asset_id in inputs and event.at <= (run.start or NEVER)]
    if entry.consumed is None:
        airflow.consumed[run.key] = [
            event for event in events if _partition_fed_by(airflow, run, event) == run.logical_date
        ]
        return
    argument = f"timeline[{run.dag_id!r}]"
    moments = {parse_moment(argument, time, origin) for time in as_list(entry.consumed)}
    if not moments <= {event.at for event in events}:
        fix = "Give the times at which the DAG's assets were updated before this run"
        raise refusal(argument, entry.consumed, "is not among the updates that the run could consume", fix)
    airflow.consumed[run.key] = [event for event in events if event.at in moments]


def _partition_fed_by(airflow: SimulatedAirflow, consumer: RunInfo, event: AssetEvent) -> datetime | None:
    """Return the date of the consumer's partition that an update is for."""
    producer = airflow.dags.get(event.dag_id or "")
    if producer is None:
        return None
    run = producer.runs_at(NEVER)[str(event.run_id)].info
    date = run.logical_date or run.run_after
    if run.run_type == "scheduled":
        date = (
            next(producer.ticks_after(run.run_after - timedelta(seconds=1)) or iter([Tick(date)])).logical_date or date
        )
    condition = airflow.dags[consumer.dag_id].condition
    rollup = condition and next((part.rollup for part in (condition, *condition.parts) if part.rollup), None)
    return rollup.period_start(date) if rollup else date


def _last_tick(dag: SimulatedDag, moment: datetime) -> datetime | None:
    """Return the tick that a run at this moment is for, unless another run has taken it."""
    for look_back in _LOOK_BACKS:
        with contextlib.suppress(Exception):  # The timetable cannot tell, and the monitor will say so.
            ticks_from_then = dag.ticks_after(moment - look_back) or ()
            ticks = list(itertools.takewhile(lambda tick: tick.at <= moment, ticks_from_then))
            if ticks:
                return None if any(run.info.run_after == ticks[-1].at for run in dag.runs) else ticks[-1].at
    return None


def _add_assets(
    airflow: SimulatedAirflow, dags: Collection[Any], updates: Mapping[str, Sequence[datetime]], uris: dict[str, str]
) -> None:
    """
    :param updates: The times of updates, by an asset's name or its URI.
    :param uris: The URIs by name, of the assets that are keys of the timeline.
    """
    for dag in dags:
        for name, uri in (*awaited_assets(dag).items(), *assets_in([task.outlets for task in dag.tasks]).items()):
            uris[name] = uris.get(name) or uri
    # A reference by URI is to the asset that has a name as well, so such an asset comes last and wins.
    names_by_uri = {uri.rstrip("/"): name for name, uri in uris.items() if name == uri}
    names_by_uri |= {uri.rstrip("/"): name for name, uri in uris.items() if uri and name != uri}

    def asset_name(name_or_uri: str) -> str:
        return names_by_uri.get(name_or_uri.rstrip("/"), name_or_uri)

    producers, consumers = defaultdict(list), defaultdict(set)
    for dag in dags:
        for task in dag.tasks:
            for name in assets_in(task.outlets):
                producers[asset_name(name)].append((dag.dag_id, task.task_id))
        for name in awaited_assets(dag):
            consumers[asset_name(name)].add(dag.dag_id)
    update_times: dict[str, list[datetime]] = defaultdict(list)
    for name, moments in updates.items():
        update_times[asset_name(name)] += moments
    uris = {name: uri or name for name, uri in uris.items() if asset_name(name) == name}
    for asset_id, name in enumerate(sorted({*uris, *update_times}), 1):
        airflow.assets.append(AssetInfo(asset_id, name, uris.get(name, name), tuple(producers[name])))
        for dag_id in consumers[name]:
            airflow.inputs.setdefault(dag_id, set()).add(asset_id)
        airflow.events += (AssetEvent(asset_id, moment) for moment in update_times[name])
        airflow.events += (
            AssetEvent(asset_id, span.end, *run.info.key)
            for dag_id, task_id in producers[name]
            for run in airflow.dags[dag_id].runs
            for span in run.spans
            if span.task_id == task_id and span.end and span.final_state == "success"
        )
