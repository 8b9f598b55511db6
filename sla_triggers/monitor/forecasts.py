"""
A monitor's predictions.

The path to the owed work is laid out over the tasks of every DAG that still has to run for it.
"""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

from sla_triggers.facts.graph import Graph
from sla_triggers.facts.metadata import RunInfo
from sla_triggers.facts.snapshot import NEVER, Instance, Snapshot
from sla_triggers.forecast.history import observe
from sla_triggers.forecast.past_runs import RunTimes
from sla_triggers.forecast.replay import Present, presents_of
from sla_triggers.forecast.run import Forecaster, forecast_interval, node
from sla_triggers.judge.alert import TaskState
from sla_triggers.judge.deadline import SHARED
from sla_triggers.judge.verdict import judge_forecast, wants_forecast
from sla_triggers.loop.requests import Compute, Steps
from sla_triggers.monitor.look import Look
from sla_triggers.monitor.upstream import Awaited, Upstream, Wait
from sla_triggers.record.journal import Journal
from sla_triggers.record.monitor_record import Owed, OwedKey
from sla_triggers.spec.plan import Rule

#: Forecasts take requests, and a look must stay short.
_MOST_PER_LOOK = 20
_DEADLINE_MARGIN = timedelta(seconds=2)


class Forecasts:
    def __init__(self, journal: Journal, poke_interval: timedelta) -> None:
        self._journal, self._poke_interval = journal, poke_interval
        self._due_at: dict[OwedKey, datetime] = {}

    def next_at(self) -> datetime | None:
        return min(self._due_at.values(), default=None)

    def make(self, look: Look, next_deadline: datetime | None) -> Steps[None]:
        state = look.state
        self._due_at = {
            key: self._due_at.get(key, look.now)
            for key, owed in state.owed.items()
            if state.rules[key.sla].predict
            and any(wants_forecast(one, look.now) for one in owed.progress.checks.values())
        }
        due = sorted((key for key, at in self._due_at.items() if at <= look.now), key=self._due_at.__getitem__)
        for key in due[:_MOST_PER_LOOK]:
            if look.clock() > max(look.now, (next_deadline or NEVER) - _DEADLINE_MARGIN):
                return
            owed = state.owed[key]
            check = owed.progress.worst
            limit = owed.progress.limit_of(check) or (check.deadline or look.now) - key.origin
            self._due_at[key] = look.now + max(forecast_interval(limit), self._poke_interval)
            try:
                yield from _Path(look).predict(state.rules[key.sla], owed)
            except Exception as error:
                self._journal.warn_once("A forecast failed.", error)


class _Path:
    """Its times are seconds from now."""

    def __init__(self, look: Look) -> None:
        self._look, self._catalog, self._forecaster = look, look.catalog, Forecaster()
        self._presents: dict[str, Present] = {}
        self._runs: dict[str, RunInfo] = {}
        self._upstream, self._graphs = Upstream(look.catalog), dict[str, Graph | None]()
        #: By DAG id: the assets on the way from that DAG to the owed work.
        self._assets_after: dict[str, tuple[str, ...]] = {}

    def predict(self, rule: Rule, owed: Owed) -> Steps[None]:
        look, name = self._look, owed.key.subject.name
        if owed.key.subject.is_asset:
            goals = yield from self._add_wait(self._upstream.of_asset(name))
        else:
            if not owed.is_update:
                yield from self._add_run(name, self._catalog.runs.get((name, owed.run_id or "")), owed.key.origin)
            goals = yield from self._add_wait(Wait([Awaited(name, rule.watch, rule)]))
        for key, check in owed.progress.checks.items():
            if not (goals and wants_forecast(check, look.now)):
                continue
            own = goals if key == SHARED else {node(name, key)}
            times = look.now, 0, self._presents
            forecast = yield Compute(
                partial(
                    self._forecaster.forecast,
                    own,
                    rule.until,
                    check.deadline or NEVER,
                    *times,
                    task_started_at=check.task_started_at,
                )
            )
            if forecast:
                dag_id, _, task_id = forecast.head.rpartition("/")
                cause = look.causes.expected(dag_id, self._runs.get(dag_id), task_id)
                cause = replace(cause, late_assets=self._assets_after.get(dag_id, ()))
                verdict = judge_forecast(
                    rule, owed.progress, key, forecast, look.evidence(rule, owed, Instance("")), look.about(rule, owed)
                )
                blocking = (TaskState(cause.task_id, -1, None),) if cause.task_id else ()
                owed = owed.but(progress=verdict.progress)
                look.keep(
                    rule,
                    owed,
                    [
                        replace(one, cause=cause, chain=(cause,), url=cause.url or "", blocking=blocking)
                        for one in verdict.alerts
                    ],
                )

    def _add_wait(self, wait: Wait, waiting_dag_id: str = "") -> Steps[set[str]]:
        """Return the tasks that end the wait. Of several sources any could be the first, so there is no forecast."""
        if len(wait.sources) != 1 or (wait.asset and len(wait.sources[0].watch) > 1):
            return set()
        (work,) = wait.sources
        assets = [wait.asset] if wait.asset else []
        assets += self._assets_after.get(waiting_dag_id, ())
        assets += self._assets_after.get(work.dag_id, ())
        self._assets_after[work.dag_id] = tuple(dict.fromkeys(assets))
        if work.dag_id not in self._graphs:
            yield from self._add_next_run(work)
        graph = self._graphs[work.dag_id]
        return {node(work.dag_id, one) for one in graph.select_any(work.watch)[0]} if graph else set()

    def _add_next_run(self, work: Awaited) -> Steps[None]:
        dag_id, inputs = work.dag_id, set[str]()
        self._graphs[dag_id] = None  # Marks it as reached, since the edges can form a circle.
        run = yield from self._upstream.run_at(work)
        planned = self._catalog.dags[dag_id].next_run_after if dag_id in self._catalog.dags else None
        for wait in (yield from self._upstream.before_run(dag_id)) if run is None and planned is None else ():
            inputs |= (yield from self._add_wait(wait, dag_id)) if wait.is_needed else set()
        graph = yield from self._add_run(dag_id, run, planned or self._look.now)
        for task_id in (one for one, parents in graph.upstream.items() if not parents) if graph else ():
            self._forecaster.upstream[node(dag_id, task_id)] |= inputs

    def _add_run(self, dag_id: str, run: RunInfo | None, due: datetime) -> Steps[Graph | None]:
        """:param due: When a run that does not exist yet is expected."""
        history, now, self._graphs[dag_id] = self._look.histories.of(dag_id), self._look.now, None
        graph = yield from self._catalog.graph(dag_id)
        if not (history and graph):
            return None
        start = run.start if run and run.state != "queued" else None
        released = ((start or (run.run_after if run else due)) - now).total_seconds()
        self._forecaster.add(dag_id, graph.upstream, history, released, has_started=start is not None)
        self._runs |= {dag_id: run} if run else {}
        presents: dict[str, Present] = {}
        if run and start:
            snapshot = Snapshot(now, now, (yield from self._catalog.tasks(run, fresh=True)))
            presents = presents_of(observe(RunTimes(), now, snapshot, snapshot.tasks), snapshot)
        unfinished = [one for one in graph.other_dags if one not in presents or presents[one].end is None]
        for wait in (yield from self._upstream.within_run(graph, run, unfinished)):
            if awaited := (yield from self._add_wait(wait, dag_id)):
                presents.pop(str(wait.task_id), None)
                self._forecaster.upstream[node(dag_id, str(wait.task_id))] |= awaited
                self._forecaster.waiting.add(node(dag_id, str(wait.task_id)))
        self._presents |= {node(dag_id, task_id): present for task_id, present in presents.items()}
        self._graphs[dag_id] = graph
        return graph
