"""An Airflow whose whole history is known, and which answers as it would have at ``now``."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, NamedTuple

from sla_triggers.facts.graph import Graph
from sla_triggers.facts.metadata import (
    FULL_RIGHTS,
    PAGE_SIZE,
    AssetEvent,
    AssetInfo,
    DagInfo,
    FindHiddenAssets,
    FindHiddenDags,
    GetAsset,
    GetDag,
    GetGraph,
    GetRights,
    GetRun,
    GetSchedule,
    GetScheduledRun,
    IsSchedulerAlive,
    ListAssets,
    ListDags,
    ListEvents,
    Listing,
    ListInputs,
    ListParents,
    ListRunChanges,
    ListRuns,
    ListRunsSince,
    ListTaskChanges,
    ListTasks,
    ListTriggers,
    Page,
    Query,
    RunInfo,
    Schedule,
    TaskChange,
    Tick,
    Trigger,
)
from sla_triggers.facts.snapshot import FAILED, LONG_AGO, NEVER, NO_RUN, Instance, Snapshot, by_task
from sla_triggers.incidents.silence import Silence
from sla_triggers.simulation.timeline import Span
from sla_triggers.spec.choices import CauseKind
from sla_triggers.text.ids import hashed


class SimulatedRun(NamedTuple):
    """One go at a run. ``info`` is as it ends. A run that is cleared has another, with the same id."""

    info: RunInfo
    spans: Sequence[Span]

    def at(self, now: datetime) -> RunInfo:
        return self.info if (self.info.end or NEVER) <= now else self.info._replace(state="running", end=None)


class Stoppage(NamedTuple):
    kind: CauseKind
    start: datetime
    end: datetime | None


class LostRights(NamedTuple):
    """A time in which the monitor's login may not read some DAGs and assets."""

    start: datetime
    #: None is never.
    end: datetime | None
    #: None is all of them.
    dag_ids: Collection[str] | None = None
    asset_names: Collection[str] | None = None


@dataclass
class SimulatedDag:
    info: DagInfo
    graph: Graph
    #: Gives None if the clock starts none of its runs.
    ticks_after: Callable[[datetime], Iterator[Tick] | None] = lambda _: None
    runs: list[SimulatedRun] = field(default_factory=list)
    stoppages: list[Stoppage] = field(default_factory=list)

    def runs_at(self, now: datetime) -> dict[str, SimulatedRun]:
        return {run.info.run_id: run for run in self.runs if (run.info.start or NEVER) <= now}

    def info_at(self, now: datetime) -> DagInfo:
        kinds = {kind for kind, start, end in self.stoppages if start <= now < (end or NEVER)}
        # A tick stays the next one until its run exists.
        unmade = [one.run_after for one, _ in self.runs if one.run_type == "scheduled" and now < (one.start or NEVER)]
        with contextlib.suppress(Exception):
            unmade += [tick.at for tick in itertools.islice(self.ticks_after(now) or (), 1)]
        return self.info._replace(
            is_paused=CauseKind.PAUSED in kinds,
            has_import_errors=CauseKind.IMPORT_ERROR in kinds,
            next_run_after=min(unmade, default=None),
        )


@dataclass
class SimulatedAirflow:
    now: datetime
    dags: dict[str, SimulatedDag] = field(default_factory=dict)
    assets: list[AssetInfo] = field(default_factory=list)
    #: By DAG id: the ids of the assets that schedule it.
    inputs: dict[str, set[int]] = field(default_factory=dict)
    events: list[AssetEvent] = field(default_factory=list)
    #: Each with the moment at which it is made.
    silences: list[tuple[datetime, Silence]] = field(default_factory=list)
    lost_rights: list[LostRights] = field(default_factory=list)

    def changes(self) -> list[datetime]:
        runs = [run for dag in self.dags.values() for run in dag.runs]
        moments = [moment for run in runs for moment in (run.info.start, run.info.end)]
        moments += [moment for run in runs for span in run.spans for moment in (span.start, span.end)]
        moments += [moment for loss in self.lost_rights for moment in (loss.start, loss.end)]
        return sorted({*filter(None, moments), *(event.at for event in self.events)})

    def snapshot(self, dag_id: str, run_id: str) -> Snapshot:
        run = self.dags[dag_id].runs_at(self.now).get(run_id)
        state = run.at(self.now).state if run else NO_RUN
        return Snapshot(self.now, self.now, by_task(self._tasks(dag_id, run_id)), state)

    def answers(self, queries: Sequence[Query[Any]]) -> list[Any]:
        return list(map(self.answer, queries))

    def answer(self, query: Query[Any]) -> Any:
        """As the reader's route does, it leaves out what the login may not read, and gives no error."""
        hidden_dags, hidden_assets = self._hidden()
        if not (hidden_dags or hidden_assets):
            return self._answer_in_full(query)
        readable = self._without(hidden_dags, hidden_assets)
        match query:
            case GetRights():
                return hashed(*sorted(readable.dags), None, *(asset.name for asset in readable.assets))
            case FindHiddenDags(names):
                return [name for name in names if name in hidden_dags]
            case FindHiddenAssets(names):
                return [name for name in names if name in hidden_assets]
        answer = readable.answer(query)
        if isinstance(query, (ListDags, ListAssets)):
            answer.is_partial = bool(hidden_dags if isinstance(query, ListDags) else hidden_assets)
        return answer

    def _hidden(self) -> tuple[set[str], set[str]]:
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
                others = {task: other for task, other in dag.graph.other_dags.items() if other.dag_id not in dag_ids}
                dags[dag_id] = replace(dag, graph=replace(dag.graph, other_dags=others))
        assets = [asset for asset in self.assets if asset.name not in asset_names]
        asset_ids = {asset.asset_id for asset in assets}
        events = [event for event in self.events if event.asset_id in asset_ids and event.dag_id not in dag_ids]
        inputs = {dag_id: own for dag_id, own in self.inputs.items() if dag_id not in dag_ids}
        return SimulatedAirflow(self.now, dags, assets, inputs, events)

    def _answer_in_full(self, query: Query[Any]) -> Any:
        if isinstance(query, Listing):
            return Page.of(self._list(query), query.offset, PAGE_SIZE)
        dag = self.dags.get(getattr(query, "dag_id", ""))
        match query:
            case GetDag():
                return dag and dag.info_at(self.now)
            case GetGraph():
                return dag and dag.graph
            case GetSchedule(_, after, count):
                return (
                    Schedule.of(dag.graph.timezone, dag.ticks_after(after), count, is_fixed=False)
                    if dag
                    else Schedule()
                )
            case GetRun(dag_id, run_id):
                return self._run(dag_id, run_id)
            case GetScheduledRun(dag_id, at):
                return next(
                    (one for one in self._runs(dag_id) if (one.run_type, one.run_after) == ("scheduled", at)), None
                )
            case GetAsset(name):
                return next((asset for asset in self._list(ListAssets()) if asset.name == name), None)
            case IsSchedulerAlive():
                return True
            case GetRights():
                return FULL_RIGHTS
            case FindHiddenDags() | FindHiddenAssets():
                return []
        raise NotImplementedError(f"The simulated Airflow cannot answer {query!r}.")

    def _list(self, query: Listing[Any]) -> Sequence[Any]:
        match query:
            case ListRuns(dag_id, latest, only_successful):
                return [run for run in self._runs(dag_id)[::-1] if run.state == "success" or not only_successful][
                    :latest
                ]
            case ListRunsSince(dag_id, since):
                return [run for run in self._runs(dag_id) if (run.end or run.start or NEVER) >= since]
            case ListRunChanges(since):
                return [run for run in self._runs(None) if (run.end or NEVER) >= since]
            case ListTasks(dag_id, run_id):
                return self._tasks(dag_id, run_id)
            case ListTaskChanges(since):
                tasks = ((run.key, one) for run in self._runs(None) if not run.end for one in self._tasks(*run.key))
                return [TaskChange(*key, one) for key, one in tasks if (one.end or one.start or LONG_AGO) >= since]
            case ListEvents(asset_id, since, latest):
                events = [one for one in self._events() if asset_id in (None, one.asset_id)]
                events = [one for one in events if one.at >= (since or LONG_AGO)]
                return [one._replace(run=self._run(*one[2:4])) for one in (events[::-1][:latest] if latest else events)]
            case ListTriggers():
                others = ((dag_id, *one) for dag_id, dag in self.dags.items() for one in dag.graph.other_dags.items())
                return [Trigger(own, task, other.dag_id) for own, task, other in others if other.awaited is None]
            case ListParents(dag_id, run_id):
                return [self._run(*one[2:4]) for one in self._events_that_started(dag_id, run_id)]
            case ListInputs(dag_id):
                return [one for one in self._list(ListAssets()) if one.asset_id in self.inputs.get(dag_id, ())]
            case ListAssets():
                updated_at = {event.asset_id: event.at for event in self._events()}
                return [one._replace(last_update=updated_at.get(one.asset_id)) for one in self.assets]
            case ListDags():
                return [dag.info_at(self.now) for dag in self.dags.values()]
        raise NotImplementedError(f"The simulated Airflow cannot answer {query!r}.")

    def _run(self, dag_id: str | None, run_id: str | None) -> RunInfo | None:
        run = self.dags[dag_id].runs_at(self.now).get(run_id or "") if dag_id in self.dags else None
        return run and run.at(self.now)

    def _events_that_started(self, dag_id: str, run_id: str) -> list[AssetEvent]:
        starts = {run.run_id: run.start or NEVER for run in self._runs(dag_id)}
        if run_id not in starts:
            return []
        since = max((start for start in starts.values() if start < starts[run_id]), default=LONG_AGO)
        inputs = self.inputs.get(dag_id, ())
        return [one for one in self.events if one.asset_id in inputs and since < one.at <= starts[run_id]]

    def _runs(self, dag_id: str | None) -> list[RunInfo]:
        dags = [self.dags[dag_id]] if dag_id in self.dags else () if dag_id else self.dags.values()
        return [run.at(self.now) for dag in dags for run in dag.runs_at(self.now).values()]

    def _tasks(self, dag_id: str, run_id: str) -> list[Instance]:
        run = self.dags[dag_id].runs_at(self.now).get(run_id) if dag_id in self.dags else None
        return [span.at(self.now) for span in run.spans] if run else []

    def _events(self) -> list[AssetEvent]:
        return sorted((one for one in self.events if one.at <= self.now), key=lambda one: one.at)


def run_with(info: RunInfo, spans: Sequence[Span], graph: Graph) -> SimulatedRun:
    """Have a run end with its last task, and fail if one of its leaves does."""
    work = [span for span in spans if span.task_id not in graph.watchers]
    end, leaves = max((span.end or NEVER for span in work), default=NEVER), graph.select_any(())[1]
    has_failed = any(span.final_state in FAILED and span.task_id in leaves for span in work)
    return SimulatedRun(
        info._replace(state="failed" if has_failed else "success", end=None if end == NEVER else end), spans
    )
