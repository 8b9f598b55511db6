"""
A monitor's predictions.

The path to the owed work is laid out over the tasks of every DAG that still has to run for it, joined at their assets.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial

from sla_triggers.forecast.history import observe
from sla_triggers.forecast.replay import Forecast, Past, Present, Replay, own_past, pasts_of, presents_of
from sla_triggers.forecast.run import forecast_interval
from sla_triggers.judge.duties import judge_forecast, select_tasks
from sla_triggers.judge.verdict import wants_forecast
from sla_triggers.model.choices import Until
from sla_triggers.model.graph import Graph
from sla_triggers.model.history import Observation
from sla_triggers.model.metadata import ACTIVE, RunInfo
from sla_triggers.model.progress import SHARED, Case
from sla_triggers.model.promise import Duty, DutyKey, Promise
from sla_triggers.model.snapshot import NEVER, Snapshot
from sla_triggers.watch.journal import Journal
from sla_triggers.watch.messages import Compute, Steps
from sla_triggers.watch.monitor.look import MonitorLook

#: Forecasts take requests, and a look must stay short.
_MOST_PER_LOOK = 20
_DEADLINE_MARGIN = timedelta(seconds=2)
_RUNS_CONSIDERED = 10


@dataclass
class _Path:
    """Its tasks are named ``dag_id/task_id``, and its times are seconds from now."""

    upstream: dict[str, set[str]] = field(default_factory=dict)
    presents: dict[str, Present] = field(default_factory=dict)
    #: By DAG: when its first tasks are ready, and how to work out its tasks' pasts.
    released: dict[str, float] = field(default_factory=dict)
    pasts: dict[str, Callable[[], dict[str, Past] | None]] = field(default_factory=dict)
    runs: dict[str, RunInfo] = field(default_factory=dict)

    def forecast(self, goals: Collection[str], until: Until, deadline: float) -> Forecast | None:
        pasts = {f"{dag_id}/{one}": past for dag_id, of in self.pasts.items() for one, past in (of() or {}).items()}
        if not goals or not pasts.keys() >= set(goals):
            return None
        # The DAGs' past runs are paired newest first. A DAG with too little history is taken to need no time.
        count = min(len(one.waits) for one in pasts.values())
        pasts = {one: Past(past.waits[-count:], past.durations[-count:]) for one, past in pasts.items()}
        upstream = {one: parents & pasts.keys() for one, parents in self.upstream.items()}
        replay = Replay(upstream, goals, pasts, until)
        return replay.forecast(0, deadline, self.presents, lambda one: self.released[one.partition("/")[0]])


class MonitorForecasts:
    def __init__(self, journal: Journal, poke_interval: timedelta) -> None:
        self._journal, self._poke_interval = journal, poke_interval
        self._due_at: dict[DutyKey, datetime] = {}

    def next_at(self) -> datetime | None:
        return min(self._due_at.values(), default=None)

    def make(self, look: MonitorLook, next_deadline: datetime | None) -> Steps[None]:
        state = look.state
        wanted = [
            key
            for key, duty in state.duties.items()
            if state.promises[key.sla].predict
            and any(wants_forecast(one, look.now) for one in duty.progress.cases.values())
        ]
        self._due_at = {key: self._due_at.get(key, look.now) for key in wanted}
        for key in sorted((key for key in wanted if self._due_at[key] <= look.now), key=self._due_at.__getitem__)[
            :_MOST_PER_LOOK
        ]:
            if look.times.received_at > max(look.now, (next_deadline or NEVER) - _DEADLINE_MARGIN):
                return
            duty = state.duties[key]
            case = duty.progress.worst
            limit = duty.progress.limit_of(case) or (case.deadline or look.now) - key.origin
            self._due_at[key] = look.now + max(forecast_interval(limit), self._poke_interval)
            try:
                yield from _predict(look, state.promises[key.sla], duty)
            except Exception as error:
                self._journal.warn_once("A forecast failed.", error)


def _predict(look: MonitorLook, promise: Promise, duty: Duty) -> Steps[None]:
    path, subject = _Path(), duty.key.subject
    if subject.is_asset:
        goals = yield from _add_producer(look, path, subject.name)
    else:
        if promise.spans_runs:
            graph = yield from _add_next_run(look, path, subject.name)
        else:
            run = look.catalog.runs.get((subject.name, duty.run_id or ""))
            graph = yield from _add_run(look, path, subject.name, run, duty.key.origin)
        goals = {f"{subject.name}/{one}" for one in select_tasks(promise, graph)[0]} if graph else set()

    for key, case in duty.progress.cases.items():
        if not (goals and case.deadline and wants_forecast(case, look.now)):
            continue
        own = path if key == SHARED else _own_clock(look, subject.name, key, case)
        deadline = (case.deadline - look.now).total_seconds()
        forecast = yield Compute(
            partial(own.forecast, goals if key == SHARED else own.upstream, promise.until, deadline)
        )
        if forecast:
            dag_id, _, task_id = forecast.head.partition("/")
            cause = look.causes.expected(dag_id, path.runs.get(dag_id), task_id)
            duty, alerts = judge_forecast(look.monitor_id, promise, duty, key, forecast, cause, look.times)
            look.keep(promise, duty, alerts)


def _own_clock(look: MonitorLook, dag_id: str, task_id: str, case: Case) -> _Path:
    start = min((one.latest for one in case.starts.values()), default=look.now)
    node, past = f"{dag_id}/{task_id}", partial(own_past, look.histories.of(dag_id) or [], task_id)
    return _Path({node: set()}, {node: Present((start - look.now).total_seconds(), None)}, {dag_id: 0}, {dag_id: past})


def _add_producer(look: MonitorLook, path: _Path, asset: str) -> Steps[set[str]]:
    """Return the task that updates the asset. Of several, any could be the first, so there is no forecast."""
    producers = look.causes.producers(asset)
    if len(producers) != 1:
        return set()
    ((dag_id, task_id),) = producers
    if dag_id not in path.released:
        yield from _add_next_run(look, path, dag_id)
    return {f"{dag_id}/{task_id}"} & path.upstream.keys()


def _add_next_run(look: MonitorLook, path: _Path, dag_id: str) -> Steps[Graph | None]:
    path.released[dag_id] = 0  # Marks it as reached, since assets can form a circle.
    active = [run for run in look.runs_of(dag_id) if run.state in ACTIVE and run.run_type != "backfill"]
    run = min(active, key=lambda one: one.run_after, default=None)
    planned = look.catalog.dags[dag_id].next_run_after if dag_id in look.catalog.dags else None
    inputs: set[str] = set()
    if run is None and planned is None:
        for asset in (yield from _awaited_inputs(look, dag_id)):
            inputs |= yield from _add_producer(look, path, asset)
    graph = yield from _add_run(look, path, dag_id, run, planned or look.now)
    for task_id in (one for one, parents in graph.upstream.items() if not parents) if graph else ():
        path.upstream[f"{dag_id}/{task_id}"] = inputs
    return graph


def _awaited_inputs(look: MonitorLook, dag_id: str) -> Steps[list[str]]:
    """An input that the last run did without is taken to be optional, since the API does not tell the condition."""
    catalog, awaited = look.catalog, []
    for asset in [one for one in catalog.assets.values() if dag_id in one.consumers]:
        runs = yield from catalog.ask("runs", dag_id=dag_id, latest=_RUNS_CONSIDERED)
        starts = sorted(run.start or run.run_after for run in runs if run.run_type != "backfill")
        events = yield from catalog.ask("events", asset_id=asset.asset_id, latest=1)
        if events and len(starts) > 1 and starts[-2] < events[0].at <= starts[-1]:
            awaited.append(asset.name)
    return awaited


def _add_run(look: MonitorLook, path: _Path, dag_id: str, run: RunInfo | None, due: datetime) -> Steps[Graph | None]:
    """:param due: When a run that does not exist yet is expected."""
    history = look.histories.of(dag_id)
    graph: Graph | None = yield from look.catalog.shape("graph", dag_id)
    if not (history and graph):
        return None
    path.upstream |= {
        f"{dag_id}/{one}": {f"{dag_id}/{parent}" for parent in parents} for one, parents in graph.upstream.items()
    }
    start = run.start if run and run.state != "queued" else None
    path.released[dag_id] = ((start or (run.run_after if run else due)) - look.now).total_seconds()
    path.pasts[dag_id] = partial(pasts_of, history, graph.upstream, from_schedule=start is None)
    if run:
        path.runs[dag_id] = run
    if run and start:
        snapshot = Snapshot(look.now, look.now, (yield from look.catalog.tasks(run, fresh=True)))
        seen = observe(Observation(), look.now, snapshot, snapshot.tasks)
        path.presents |= {f"{dag_id}/{one}": present for one, present in presents_of(seen, snapshot).items()}
    return graph
