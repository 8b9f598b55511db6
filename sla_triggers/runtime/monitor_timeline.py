"""The timeline of a simulated monitor: when assets are updated, and when DAGs run or are stopped."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from sla_triggers.adapters.classes import DAG
from sla_triggers.adapters.dags import asset_names, awaited_assets, graph_of
from sla_triggers.adapters.timetables import cron_schedule, next_cron_start
from sla_triggers.model.choices import CauseKind
from sla_triggers.model.errors import from_keywords, refusal
from sla_triggers.model.graph import Graph
from sla_triggers.model.metadata import AssetEvent, AssetInfo, DagInfo, RunInfo, Schedule
from sla_triggers.model.sla import Sla, Target
from sla_triggers.model.snapshot import FAILED
from sla_triggers.runtime.simulated_airflow import SimulatedAirflow, SimulatedDag, SimulatedRun, Stoppage
from sla_triggers.runtime.timeline import Span, parse_moment, parse_timeline

_STOPPAGES = (CauseKind.PAUSED, CauseKind.IMPORT_ERROR)
_ONLY_TASK = "run"


def parse_monitor_timeline(timeline: Mapping[Any, Any], dags: Sequence[Any], start: datetime) -> SimulatedAirflow:
    """:param dags: They give tasks, tags, schedules and assets. A DAG that is only an id has one task."""
    declared = {dag.dag_id: dag for dag in (*dags, *timeline) if isinstance(dag, DAG)}
    airflow = SimulatedAirflow(start, {dag_id: _simulated(dag) for dag_id, dag in declared.items()})
    updates: dict[str, list[datetime]] = {}
    for key, entries in timeline.items():
        target = Target(key.dag_id) if isinstance(key, DAG) else Sla(watch=key).watch[0]
        name, argument = target.node_id, f"timeline[{target.node_id!r}]"
        if not isinstance(entries, list):
            raise refusal(argument, entries, "is not a list", "List an asset's updates, or a DAG's runs")
        if target.is_asset:
            updates[name] = [moment for one in entries if (moment := parse_moment(argument, one, start))]
            continue
        graph = Graph(name, {_ONLY_TASK: ()}, {_ONLY_TASK: ()})
        dag = airflow.by_id.setdefault(name, SimulatedDag(DagInfo(name), graph))
        for entry in entries:
            _add_entry(argument, entry, dag, declared.get(name), start)
    _add_assets(airflow, declared.values(), updates)
    return airflow


def _simulated(dag: Any) -> SimulatedDag:
    graph, cron = replace(graph_of(dag), is_seen_from_outside=True), cron_schedule(dag)
    schedule = Schedule(graph.timezone, partial(next_cron_start, *cron) if cron else None)
    return SimulatedDag(DagInfo(dag.dag_id, frozenset(dag.tags or ()), owner=graph.owner), graph, schedule)


class _Entry:
    """A run, or a time in which the DAG is stopped. Its arguments are the keys of the dict that users give."""

    def __init__(
        self, start: Any, end: Any = None, state: str = "success", due: Any = None, type: str = "", tasks: Any = None
    ) -> None:
        self.start, self.end, self.due, self.tasks = start, end, due, tasks
        self.state, self.type = (re.sub(r"[\s-]+", "_", text.strip().lower()) for text in (state, type))


def _add_entry(argument: str, given: Any, dag: SimulatedDag, declared: Any, origin: datetime) -> None:
    if not isinstance(given, Mapping) and not (isinstance(given, (list, tuple)) and len(given) in (2, 3)):
        raise refusal(argument, given, "is not a run", "Give (start, end), (start, end, state) or a dict")
    entry = from_keywords(argument, _Entry, given) if isinstance(given, Mapping) else _Entry(*given)
    start, end, due = (parse_moment(argument, one, origin) for one in (entry.start, entry.end, entry.due))
    if start is None or (end and end < start):
        raise refusal(argument, given, "does not start before it ends", "Count both times from the simulation's start")
    if entry.state in _STOPPAGES:
        dag.stoppages.append(Stoppage(CauseKind(entry.state), start, end))
        return
    if entry.state not in ("success", "failed"):
        raise refusal(argument, given, "has no known state", "Use success, failed, paused or import_error")
    state = entry.state
    if entry.tasks is None:
        fails = {task_id: "upstream_failed" if parents else "failed" for task_id, parents in dag.graph.upstream.items()}
        spans = [Span(one, -1, start, end, fails[one] if state == "failed" else state) for one in fails]
    elif declared is None:
        raise refusal(argument, given, "has tasks, and its DAG is not known", "Pass the DAG in dags=")
    else:
        spans = [one for one in parse_timeline(entry.tasks, declared, start) if one.task_id not in dag.graph.watchers]
        ends = [span.end for span in spans if span.end]
        end = max(ends) if len(ends) == len(spans) else None
        state = "failed" if any(span.final_state in FAILED for span in spans) else "success"
    tick = _last_tick(dag, due or start) if entry.type in ("", "scheduled") else None
    run_type = entry.type or ("scheduled" if tick else "manual")
    run_id = f"{run_type}__{start.isoformat()}"
    dag.runs.append(
        SimulatedRun(RunInfo(dag.info.dag_id, run_id, run_type, state, tick or due or start, start, end), spans)
    )


def _last_tick(dag: SimulatedDag, moment: datetime) -> datetime | None:
    """Return the tick that a run at this moment is for, unless another run has taken it."""
    tick_after, found = dag.schedule.tick_after, None
    for reach in (timedelta(seconds=1), timedelta(hours=1), timedelta(days=1), timedelta(days=32)):
        tick = tick_after(moment - reach) if tick_after and not found else None
        while tick_after and tick and tick <= moment:
            found, tick = tick, tick_after(tick)
    return None if any(run.info.run_after == found for run in dag.runs) else found


def _add_assets(airflow: SimulatedAirflow, dags: Collection[Any], updates: Mapping[str, Sequence[datetime]]) -> None:
    producers, consumers = defaultdict(list), defaultdict(set)
    for dag in dags:
        for task in dag.tasks:
            for name in asset_names(task.outlets):
                producers[name].append((dag.dag_id, task.task_id))
        for name in awaited_assets(dag):
            consumers[name].add(dag.dag_id)
    for asset_id, name in enumerate(sorted({*producers, *consumers, *updates}), 1):
        airflow.all_assets.append(AssetInfo(asset_id, name, name, tuple(producers[name]), frozenset(consumers[name])))
        airflow.all_events += (AssetEvent(asset_id, at) for at in updates.get(name, ()))
        airflow.all_events += (
            AssetEvent(asset_id, span.end, *run.info.key)
            for dag_id, task_id in producers[name]
            for run in airflow.by_id[dag_id].runs
            for span in run.spans
            if span.task_id == task_id and span.end and span.final_state == "success"
        )
