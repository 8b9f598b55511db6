"""
An Airflow whose whole history is known, and which answers the metadata queries as it would have at ``now``.

``SimulatedAirflow`` holds the only answer to each query. A backtest replaces just the lookups that the answers use.
"""

from __future__ import annotations

import bisect
import contextlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from operator import attrgetter
from typing import Any, NamedTuple

from sla_triggers.facts import metadata
from sla_triggers.facts.graph import Graph
from sla_triggers.facts.metadata import AssetEvent, AssetInfo, Condition, DagInfo, Listing, Query, RunInfo, Tick
from sla_triggers.facts.snapshot import FAILED, LONG_AGO, NEVER, NO_RUN, SUCCEEDED, Instance, Snapshot, by_task
from sla_triggers.incidents.silence import Silence
from sla_triggers.simulation.timeline import Span
from sla_triggers.spec.choices import CauseKind
from sla_triggers.text.ids import stable_id

event_time = attrgetter("at")


class SimulatedRun(NamedTuple):
    """One attempt at a run, with ``info`` as the attempt ends. Clearing a run adds an attempt with the same run id."""

    info: RunInfo
    spans: Sequence[Span]

    def at(self, now: datetime) -> RunInfo:
        return self.info if (self.info.end or NEVER) <= now else still_running(self.info)


def still_running(run: RunInfo) -> RunInfo:
    # `_replace` is slower, and a backtest calls this for every running run at every look.
    dag_id, run_id, run_type, _, run_after, start, _, is_cleared, logical_date = run
    return RunInfo(dag_id, run_id, run_type, "running", run_after, start, None, is_cleared, logical_date)


class Stoppage(NamedTuple):
    kind: CauseKind
    start: datetime
    end: datetime | None


class LostRights(NamedTuple):
    """A time in which the monitor's login may not read some DAGs and assets."""

    start: datetime
    #: None if the rights never come back.
    end: datetime | None
    #: None hides every DAG, or every asset.
    dag_ids: Collection[str] | None = None
    asset_names: Collection[str] | None = None


@dataclass
class SimulatedDag:
    info: DagInfo
    graph: Graph
    #: Returns None for a DAG that has no time schedule.
    ticks_after: Callable[[datetime], Iterator[Tick] | None] = lambda _: None
    runs: list[SimulatedRun] = field(default_factory=list)
    stoppages: list[Stoppage] = field(default_factory=list)
    condition: Condition | None = None
    is_partitioned: bool = False

    def schedule(self, after: datetime, count: int) -> metadata.Schedule:
        schedule = metadata.Schedule.of(self.graph.timezone, self.ticks_after(after), count, is_fixed=False)
        return schedule._replace(condition=self.condition, is_partitioned=self.is_partitioned)

    def runs_at(self, now: datetime) -> dict[str, SimulatedRun]:
        return {run.info.run_id: run for run in self.runs if (run.info.start or NEVER) <= now}

    def pause_at(self, now: datetime) -> metadata.Pause | None:
        for kind, start, end in self.stoppages:
            if kind == CauseKind.PAUSED and start <= now < (end or NEVER):
                return metadata.Pause(start)
        return None

    def info_at(self, now: datetime) -> DagInfo:
        kinds = {kind for kind, start, end in self.stoppages if start <= now < (end or NEVER)}
        # A tick stays the next one until its run exists.
        coming = [run.run_after for run, _ in self.runs if run.run_type == "scheduled" and now < (run.start or NEVER)]
        with contextlib.suppress(Exception):  # A custom timetable can raise anything.
            coming += [tick.at for tick in itertools.islice(self.ticks_after(now) or (), 1)]
        return self.info._replace(
            is_paused=CauseKind.PAUSED in kinds,
            has_import_errors=CauseKind.IMPORT_ERROR in kinds,
            next_run_after=min(coming, default=None),
        )


@dataclass
class SimulatedAirflow:
    now: datetime
    dags: dict[str, SimulatedDag] = field(default_factory=dict)
    assets: list[AssetInfo] = field(default_factory=list)
    #: By DAG id: the ids of the assets that schedule it.
    inputs: dict[str, set[int]] = field(default_factory=dict)
    events: list[AssetEvent] = field(default_factory=list)
    #: Pairs of the moment at which a silence is made, and that silence.
    silences: list[tuple[datetime, Silence]] = field(default_factory=list)
    lost_rights: list[LostRights] = field(default_factory=list)
    #: By DAG id and run id, the updates that a run consumed. Any other run consumed those since the run before it.
    consumed: dict[tuple[str, str], list[AssetEvent]] = field(default_factory=dict)

    def changes(self) -> list[datetime]:
        runs = [run for dag in self.dags.values() for run in dag.runs]
        moments = [moment for run in runs for moment in (run.info.start, run.info.end)]
        moments += [moment for run in runs for span in run.spans for moment in (span.start, span.end)]
        moments += [moment for dag in self.dags.values() for _, *times in dag.stoppages for moment in times]
        moments += [moment for loss in self.lost_rights for moment in (loss.start, loss.end)]
        return sorted({*filter(None, moments), *(event.at for event in self.events)})

    def snapshot(self, dag_id: str, run_id: str) -> Snapshot:
        run = self.dags[dag_id].runs_at(self.now).get(run_id)
        state = run.at(self.now).state if run else NO_RUN
        return Snapshot(self.now, self.now, by_task(self._tasks(dag_id, run_id)), state)

    def answers(self, queries: Sequence[Query[Any]]) -> list[Any]:
        return list(map(self.answer, queries))

    def answer(self, query: Query[Any]) -> Any:
        """Like the reader's route, leave out what the login may not read, and give no error."""
        hidden_dags, hidden_assets = self._hidden_dags_and_assets()
        if not (hidden_dags or hidden_assets):
            return self._answer_with_full_rights(query)
        readable = self._without(hidden_dags, hidden_assets)
        match query:
            case metadata.GetRights():
                return stable_id(*sorted(readable.dags), None, *(asset.name for asset in readable.assets))
            case metadata.FindHiddenDags(names):
                return [name for name in names if name in hidden_dags]
            case metadata.FindHiddenAssets(names):
                return [name for name in names if name in hidden_assets]
        answer = readable.answer(query)
        if isinstance(query, (metadata.ListDags, metadata.ListAssets)):
            answer.is_partial = bool(hidden_dags if isinstance(query, metadata.ListDags) else hidden_assets)
        return answer

    def _hidden_dags_and_assets(self) -> tuple[set[str], set[str]]:
        """Return the DAG ids and the asset names. An asset is hidden together with any DAG that updates it."""
        dag_ids: set[str] = set()
        asset_names: set[str] = set()
        for loss in self.lost_rights:
            if not loss.start <= self.now < (loss.end or NEVER):
                continue
            dag_ids |= {dag_id for dag_id in self.dags if loss.dag_ids is None or dag_id in loss.dag_ids}
            for asset in self.assets:
                has_hidden_producer = any(dag_id in dag_ids for dag_id, _ in asset.producers)
                if loss.asset_names is None or asset.name in loss.asset_names or has_hidden_producer:
                    asset_names.add(asset.name)
        return dag_ids, asset_names

    def _without(self, dag_ids: Collection[str], asset_names: Collection[str]) -> SimulatedAirflow:
        dags = {}
        for dag_id, dag in self.dags.items():
            if dag_id not in dag_ids:
                linked = {task: link for task, link in dag.graph.other_dags.items() if link.dag_id not in dag_ids}
                dags[dag_id] = replace(dag, graph=replace(dag.graph, other_dags=linked))
        assets = [asset for asset in self.assets if asset.name not in asset_names]
        asset_ids = {asset.asset_id for asset in assets}
        events = [event for event in self.events if event.asset_id in asset_ids and event.dag_id not in dag_ids]
        inputs = {dag_id: input_ids for dag_id, input_ids in self.inputs.items() if dag_id not in dag_ids}
        readable = set(events)
        consumed = {key: [event for event in given if event in readable] for key, given in self.consumed.items()}
        return SimulatedAirflow(self.now, dags, assets, inputs, events, consumed=consumed)

    def _answer_with_full_rights(self, query: Query[Any]) -> Any:
        match query:
            case Listing():
                return metadata.Page.of(self._list(query), query.offset, metadata.PAGE_SIZE)
            case metadata.GetDag(dag_id):
                return self._dag_info(dag_id)
            case metadata.GetGraph(dag_id):
                return self.dags[dag_id].graph if dag_id in self.dags else None
            case metadata.GetSchedule(dag_id, after, count):
                return self.dags[dag_id].schedule(after, count) if dag_id in self.dags else metadata.Schedule()
            case metadata.GetRun(dag_id, run_id):
                return self._run(dag_id, run_id)
            case metadata.GetScheduledRun(dag_id, tick):
                scheduled_runs = (run for run in self._runs(dag_id) if run.run_type == "scheduled")
                return next((run for run in scheduled_runs if run.run_after == tick), None)
            case metadata.GetAsset(name):
                return next(self._with_last_updates(asset for asset in self.assets if asset.name == name), None)
            case metadata.GetTaskFailure():
                return self._failure(query)
            case metadata.GetPause(dag_id):
                return self.dags[dag_id].pause_at(self.now) if dag_id in self.dags else None
            case metadata.IsSchedulerAlive():
                return True
            case metadata.GetRights():
                return metadata.FULL_RIGHTS
            case metadata.FindHiddenDags() | metadata.FindHiddenAssets():
                return []
        raise NotImplementedError(f"The simulated Airflow cannot answer {query!r}.")

    def _list(self, query: Listing[Any]) -> Sequence[Any]:
        match query:
            case metadata.ListDags():
                return self._dag_infos()
            case metadata.ListRuns(dag_id, latest, only_successful):
                runs = (run for run in self._newest_runs(dag_id) if run.state == "success" or not only_successful)
                return list(itertools.islice(runs, latest))
            case metadata.ListRunsBefore(dag_id, before, latest):
                return [run for run in self._newest_runs(dag_id) if (run.start or NEVER) < before][:latest]
            case metadata.ListRunsSince(dag_id, since):
                return [run for run in self._runs(dag_id) if (run.end or run.start or NEVER) >= since]
            case metadata.ListRunChanges(since):
                return self._runs_active_since(since)
            case metadata.ListTasks(dag_id, run_id):
                return self._tasks(dag_id, run_id)
            case metadata.ListWatchedTasks(dag_id, run_ids, task_ids):
                return [
                    metadata.TaskChange(dag_id, run_id, task)
                    for run_id in run_ids
                    for task in self._tasks(dag_id, run_id)
                    if task.task_id in task_ids or task.state not in (None, *SUCCEEDED)
                ]
            case metadata.ListTaskChanges(since):
                return [
                    metadata.TaskChange(run.dag_id, run.run_id, task)
                    for run in self._running_runs_with_tasks()
                    for task in self._tasks(run.dag_id, run.run_id)
                    if (task.end or task.start or LONG_AGO) >= since
                ]
        return self._list_assets_or_links(query)

    def _list_assets_or_links(self, query: Listing[Any]) -> Sequence[Any]:
        match query:
            case metadata.ListAssets():
                return list(self._with_last_updates(self.assets))
            case metadata.ListInputs():
                return list(self._with_last_updates(self._inputs(query)))
            case metadata.ListEvents():
                return self._with_runs(self._events(query)) if query.with_runs else self._events(query)
            case metadata.ListConsumedEvents(dag_id, run_id):
                return self._with_runs(sorted(self._consumed_events(dag_id, run_id), key=event_time))
            case metadata.ListTriggers():
                return [
                    metadata.Trigger(dag_id, task_id, link.dag_id)
                    for dag_id, dag in self.dags.items()
                    for task_id, link in dag.graph.other_dags.items()
                    if link.awaited is None
                ]
            case metadata.ListSensors():
                return [
                    metadata.Sensor(dag_id, task_id, link.dag_id)
                    for dag_id, dag in self.dags.items()
                    for task_id, link in dag.graph.other_dags.items()
                    if link.awaited is not None
                ]
            case metadata.ListOutputs(dag_id):
                return [
                    metadata.Output(task_id, asset.name, self._consumers(asset))
                    for asset in self.assets
                    for producer, task_id in asset.producers
                    if producer == dag_id
                ]
        raise NotImplementedError(f"The simulated Airflow cannot answer {query!r}.")

    def _failure(self, query: metadata.GetTaskFailure) -> metadata.TaskFailure | None:
        """A simulated task has one try, and no log."""
        for task in self._tasks(query.dag_id, query.run_id):
            if (task.task_id, task.map_index, task.state) == (query.task_id, query.map_index, "failed"):
                return metadata.TaskFailure(try_number=1, max_tries=1, ended_at=task.end)
        return None

    def _consumers(self, asset: AssetInfo) -> tuple[str, ...]:
        return tuple(dag_id for dag_id, input_ids in self.inputs.items() if asset.asset_id in input_ids)

    def _with_last_updates(self, assets: Iterable[AssetInfo]) -> Iterator[AssetInfo]:
        events_by_asset = self._events_by_asset()
        for asset in assets:
            events = events_by_asset.get(asset.asset_id, ())
            if count := bisect.bisect_right(events, self.now, key=event_time):
                yield asset._replace(last_update=events[count - 1].at)
            elif (asset.last_update or LONG_AGO) > self.now:
                yield asset._replace(last_update=None)
            else:
                yield asset

    def _events(self, query: metadata.ListEvents) -> list[AssetEvent]:
        events = self._events_by_asset().get(query.asset_id, [])
        first = bisect.bisect_left(events, query.since, key=event_time) if query.since else 0
        events = events[first : bisect.bisect_right(events, self.now, key=event_time)]
        if query.only_first:
            return events[:1]
        return events[::-1][: query.latest] if query.latest else events

    def _runs(self, dag_id: str) -> list[RunInfo]:
        return list(self._newest_runs(dag_id))[::-1]

    def _with_runs(self, events: Iterable[AssetEvent]) -> list[AssetEvent]:
        return [event._replace(run=self._run(event.dag_id, event.run_id)) for event in events]

    def _consumed_events(self, dag_id: str, run_id: str) -> list[AssetEvent]:
        if (dag_id, run_id) in self.consumed:
            return self.consumed[dag_id, run_id]
        starts = {run.run_id: run.run_after for run in self._runs(dag_id) if run.run_type in metadata.STARTED_BY_ASSETS}
        if run_id not in starts:
            return []
        since = max((start for start in starts.values() if start < starts[run_id]), default=LONG_AGO)
        inputs = self.inputs.get(dag_id, ())
        return [event for event in self.events if event.asset_id in inputs and since < event.at <= starts[run_id]]

    # The lookups. These search the fields afresh each time, because a test can change the fields between two queries.

    def _dag_info(self, dag_id: str) -> DagInfo | None:
        return self.dags[dag_id].info_at(self.now) if dag_id in self.dags else None

    def _dag_infos(self) -> list[DagInfo]:
        return [dag.info_at(self.now) for dag in self.dags.values()]

    def _started_runs(self, dag_id: str | None) -> dict[str, SimulatedRun]:
        return self.dags[dag_id].runs_at(self.now) if dag_id in self.dags else {}

    def _run(self, dag_id: str | None, run_id: str | None) -> RunInfo | None:
        run = self._started_runs(dag_id).get(run_id or "")
        return run and run.at(self.now)

    def _newest_runs(self, dag_id: str) -> Iterator[RunInfo]:
        return (run.at(self.now) for run in reversed(self._started_runs(dag_id).values()))

    def _runs_active_since(self, since: datetime) -> list[RunInfo]:
        return [run for dag_id in self.dags for run in self._runs(dag_id) if (run.end or NEVER) >= since]

    def _running_runs_with_tasks(self) -> list[RunInfo]:
        return [run for dag_id in self.dags for run in self._runs(dag_id) if not run.end]

    def _tasks(self, dag_id: str, run_id: str) -> list[Instance]:
        run = self._started_runs(dag_id).get(run_id)
        return [span.at(self.now) for span in run.spans] if run else []

    def _inputs(self, query: metadata.ListInputs) -> list[AssetInfo]:
        return [asset for asset in self.assets if asset.asset_id in self.inputs.get(query.dag_id, ())]

    def _events_by_asset(self) -> dict[int | None, list[AssetEvent]]:
        return index_events(event for event in self.events if event.at <= self.now)


def index_events(events: Iterable[AssetEvent]) -> dict[int | None, list[AssetEvent]]:
    """Return the events of each asset id, oldest first. The key None has those of all assets."""
    index: dict[int | None, list[AssetEvent]] = defaultdict(list, {None: sorted(events, key=event_time)})
    for event in index[None]:
        index[event.asset_id].append(event)
    return index


def run_from_spans(info: RunInfo, spans: Sequence[Span], graph: Graph) -> SimulatedRun:
    """Return a run that ends with its last task, and fails if one of its leaves does."""
    work = [span for span in spans if span.task_id not in graph.watchers]
    last_end = max((span.end or NEVER for span in work), default=NEVER)
    _, leaves = graph.select_existing(())
    has_failed = any(span.final_state in FAILED and span.task_id in leaves for span in work)
    state = "failed" if has_failed else "success"
    return SimulatedRun(info._replace(state=state, end=None if last_end == NEVER else last_end), spans)
