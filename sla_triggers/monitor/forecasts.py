"""
A monitor's predictions.

The path to the owed work is laid out over the tasks of every DAG that still has to run for it.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple

from sla_triggers.facts.graph import Graph
from sla_triggers.facts.metadata import GetRun, RunInfo
from sla_triggers.facts.snapshot import NEVER, Instance, Snapshot
from sla_triggers.forecast.forecaster import Forecaster, forecast_interval, path_node_id
from sla_triggers.forecast.history import observe
from sla_triggers.forecast.past_runs import PastRun, RunTimes
from sla_triggers.forecast.replay import Forecast, TaskProgress, task_progress_of
from sla_triggers.judge.alert import SlaAlert, TaskState
from sla_triggers.judge.cause import Cause
from sla_triggers.judge.deadline import SHARED, Deadline, DeadlineKey, Subject
from sla_triggers.judge.summary import deadline_in_words
from sla_triggers.judge.verdict import judge_forecast, wants_forecast
from sla_triggers.judge.work import WHOLE
from sla_triggers.loop.alert_details import without_failures
from sla_triggers.loop.coroutines import Steps
from sla_triggers.loop.requests import Compute
from sla_triggers.monitor.look import Look
from sla_triggers.monitor.upstream import Awaited, Upstream, Wait
from sla_triggers.monitor.walk import Walk
from sla_triggers.record.journal import Journal
from sla_triggers.spec.learned import FEWEST_RUNS
from sla_triggers.spec.plan import Rule

#: Forecasts take requests, and a look must stay short.
_MOST_FORECASTS_PER_LOOK = 20
_NO_FORECASTS_BEFORE_DEADLINE = timedelta(seconds=2)
#: The path itself can change with no sign in the DAGs that were on it, so it is laid out again this often.
_LONGEST_PAUSE = timedelta(hours=1)
#: Work that could not be forecast, as with too little history, is tried again after this long.
_PAUSE_WITH_NO_FORECAST = timedelta(minutes=15)


class _NextForecast(NamedTuple):
    at: datetime
    #: The forecast is brought forward to this moment if one of these DAGs changes.
    after_a_change: datetime
    dag_ids: Collection[str] = ()
    #: The last forecast's forecaster. It is kept only while a run is under way, since more forecasts then follow.
    forecaster: Forecaster | None = None


class Forecasts:
    """A deadline is forecast often only while a miss is possible, or after a change in a DAG on its path."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._next: dict[DeadlineKey, _NextForecast] = {}

    def next_at(self) -> datetime | None:
        return min((planned.at for planned in self._next.values()), default=None)

    def note_changes(self, subjects: Iterable[Subject]) -> None:
        changed = {subject.name for subject in subjects}
        for key, planned in self._next.items():
            if not changed.isdisjoint(planned.dag_ids):
                self._next[key] = planned._replace(at=planned.after_a_change, dag_ids=())

    async def make_due(self, look: Look, next_deadline: datetime | None) -> None:
        """Make the forecasts that are due, as far as there is time before the next deadline."""
        if not any(rule.predict for rule in look.rules.values()):
            return
        at_once = _NextForecast(look.now, look.now)
        self._next = {
            key: self._next.get(key, at_once)
            for key, deadline in look.deadlines.items()
            if look.rules[key.sla].predict and _may_yet_miss(deadline, look.now)
        }
        due = [key for key, planned in self._next.items() if planned.at <= look.now]
        for key in sorted(due, key=lambda key: self._next[key].at)[:_MOST_FORECASTS_PER_LOOK]:
            if look.clock() > max(look.now, (next_deadline or NEVER) - _NO_FORECASTS_BEFORE_DEADLINE):
                return
            await self._make(look, look.deadlines[key])

    async def _make(self, look: Look, deadline: Deadline) -> None:
        key, prediction = deadline.key, Prediction(look, look.histories.whole)
        limit = deadline.limit_of(deadline.worst) or (deadline.worst.due_at or look.now) - key.origin
        soonest = look.now + max(forecast_interval(limit), self._journal.plan.options.poke_interval)
        earlier, self._next[key] = self._next[key].forecaster, _NextForecast(soonest, soonest)
        try:
            safe_for = await prediction.forecast(look.rules[key.sla], deadline, earlier)
        except Exception as error:
            self._journal.warn_once("A forecast failed.", error)
            return
        next_at = max(soonest, look.now + safe_for)
        if not deadline.is_update and len(prediction.dag_ids) == 1:
            # Until the run is due, a change in its DAG is about another run.
            soonest = max(soonest, min(key.origin, next_at))
        self._next[key] = _NextForecast(next_at, soonest, prediction.dag_ids, prediction.forecaster_to_keep)


def _may_yet_miss(deadline: Deadline, now: datetime) -> bool:
    is_kept_by_earlier_run = not deadline.is_update and deadline.needs and deadline.needs.delivered_at
    return not is_kept_by_earlier_run and any(wants_forecast(check, now) for check in deadline.checks.values())


class Prediction:
    """
    Lays out the tasks that lead to one deadline, and forecasts it. Its times are seconds from now.

    :param history_of: Returns a DAG's past runs.
    :param resumed: A cause that has stopped the work. The forecast is then of what happens if it is put right now.
    """

    def __init__(
        self, look: Look, history_of: Callable[[str], Steps[list[PastRun]]], resumed: Cause | None = None
    ) -> None:
        self._history_of, self._resumed = history_of, resumed
        self._look, self._catalog, self._forecaster = look, look.catalog, Forecaster()
        self._upstream, self._walk = Upstream(look.catalog), Walk[Graph | None]()
        self._progress: dict[str, TaskProgress] = {}
        #: By DAG id: the run that is on the path, and the assets on the way from that DAG to the deadline's work.
        self._runs: dict[str, RunInfo] = {}
        self._assets_after: dict[str, tuple[str, ...]] = {}

    @property
    def dag_ids(self) -> Collection[str]:
        """The DAGs on the path."""
        return tuple(self._assets_after)

    @property
    def forecaster_to_keep(self) -> Forecaster | None:
        return self._forecaster if self._runs else None

    async def forecast(self, rule: Rule, deadline: Deadline, earlier: Forecaster | None) -> timedelta:
        """
        Return for how long no further forecast is needed, unless a DAG on the path changes.

        :param earlier: The forecaster of this deadline's last forecast.
        """
        look, dag_id = self._look, deadline.key.subject.name
        pauses = []
        last_tasks = await self._walk.run(self._add_work(rule, deadline))
        if earlier:
            self._forecaster.reuse_replays_of(earlier)
        for key, check in deadline.checks.items():
            if not (last_tasks and check.due_at and wants_forecast(check, look.now)):
                continue
            goals = last_tasks if key == SHARED else {path_node_id(dag_id, key)}
            # The forecaster's times count from `look.now`, so the present is second 0.
            replay = partial(self._forecaster.forecast, goals, rule.until, check.due_at, look.now, 0, self._progress)
            forecast = await Compute(partial(replay, task_started_at=check.task_started_at))
            if forecast:
                pauses.append(min(timedelta(seconds=forecast.safe_for), _LONGEST_PAUSE))
                evidence = look.evidence_of_whole(deadline, Instance(WHOLE))
                verdict = judge_forecast(rule, deadline, key, forecast, evidence, look.about(rule, deadline))
                deadline = verdict.deadline
                alerts = [await self._with_cause(alert, forecast, rule, deadline) for alert in verdict.alerts]
                look.keep(rule, deadline, alerts)
        return min(pauses, default=_PAUSE_WITH_NO_FORECAST)

    async def expected_finish(self, rule: Rule, deadline: Deadline, alert: SlaAlert) -> datetime | None:
        subject = deadline.key.subject
        for dag_id in self._catalog.producer_dags(subject.name) if subject.is_asset else [subject.name]:
            if len(await self._history_of(dag_id)) < FEWEST_RUNS:
                return None
        now, goals = self._look.now, await self._walk.run(self._add_work(rule, deadline))
        if goals and deadline.task_limit:
            goals = {path_node_id(alert.dag_id, task.task_id) for task in alert.tasks}
        replay = partial(self._forecaster.forecast, goals, rule.until, now, now, 0, self._progress)
        forecast = await Compute(partial(replay, task_started_at=None)) if goals else None
        return forecast and now + timedelta(seconds=round(forecast.lateness))

    async def _with_cause(self, alert: SlaAlert, forecast: Forecast, rule: Rule, deadline: Deadline) -> SlaAlert:
        """A forecast takes a failure or a pause for a long wait, so the search for a cause has the last word."""
        subject, search = deadline.key.subject, self._look.cause_search(deadline.key.origin)
        run = self._catalog.runs.get((subject.name, deadline.run_id or ""))
        chain = await (search.of_work_in(run, rule, has_failed=False) if run else search.of_update(subject, rule))
        if chain and chain[0].has_stopped:
            consequence = f"{self._look.about(rule, deadline).update or subject} will be late unless that is put right"
            summary = f"{chain[0]}, so {consequence}. {deadline_in_words(alert)}"
            alert = replace(alert, cause=chain[0], chain=chain, url=chain[0].url or "", summary=summary)
            return replace(alert, expected_at=None, blocking=())

        dag_id, _, task_id = forecast.head.rpartition("/")
        cause = search.of_forecast(dag_id, self._runs.get(dag_id), task_id)
        if chain and (chain[0].dag_id, chain[0].task_id) == (cause.dag_id, cause.task_id):
            cause = chain[0]  # The search knows the task's state too.
        cause = replace(cause, late_assets=self._assets_after.get(dag_id, ()))
        blocking = (TaskState(cause.task_id, -1, None),) if cause.task_id else ()
        return replace(alert, cause=cause, chain=(cause,), url=cause.url or "", blocking=blocking)

    async def _add_work(self, rule: Rule, deadline: Deadline) -> set[str]:
        """Return the tasks whose end keeps the deadline."""
        subject = deadline.key.subject
        if subject.is_asset:
            return await self._add_wait(self._upstream.of_asset(subject.name))
        if not deadline.is_update:
            run = self._catalog.runs.get((subject.name, deadline.run_id or "")) or await self._resumed_run(subject.name)
            await self._walk.visit(subject.name, partial(self._add_run, subject.name, run, deadline.key.origin))
        return await self._add_wait(Wait([Awaited(subject.name, rule.watch, rule)]))

    async def _add_wait(self, wait: Wait, waiting_dag_id: str = "") -> set[str]:
        """Return the tasks that end the wait. Of several sources any could be the first, so there is no forecast."""
        if len(wait.sources) != 1 or (wait.asset and len(wait.sources[0].watch) > 1):
            return set()
        (work,) = wait.sources
        assets = [wait.asset] if wait.asset else []
        assets += self._assets_after.get(waiting_dag_id, ())
        assets += self._assets_after.get(work.dag_id, ())
        self._assets_after[work.dag_id] = tuple(dict.fromkeys(assets))
        graph = await self._walk.visit(work.dag_id, partial(self._add_next_run, work))
        task_ids = graph.select_existing(work.watch).tasks if graph else ()
        return {path_node_id(work.dag_id, task_id) for task_id in task_ids}

    async def _add_next_run(self, work: Awaited) -> Graph | None:
        dag_id, dag = work.dag_id, self._catalog.dags.get(work.dag_id)
        run = await self._resumed_run(dag_id) or await self._upstream.active_run_for(work)
        planned_at = dag.next_run_after if dag else None
        if self._resumed and self._resumed.dag_id == dag_id:
            planned_at = self._look.now
        inputs: set[str] = set()
        if run is None and planned_at is None:
            for wait in await self._upstream.waits_before_run(dag_id):
                if wait.is_needed:
                    inputs |= await self._add_wait(wait, dag_id)
        graph = await self._add_run(dag_id, run, planned_at or self._look.now)
        if graph:
            for task_id, parents in graph.upstream.items():
                if not parents:
                    self._forecaster.upstream[path_node_id(dag_id, task_id)] |= inputs
        return graph

    async def _resumed_run(self, dag_id: str) -> RunInfo | None:
        cause = self._resumed
        if cause and cause.dag_id == dag_id and cause.run_id:
            return await self._catalog.ask(GetRun(dag_id, cause.run_id))
        return None

    async def _add_run(self, dag_id: str, run: RunInfo | None, expected_at: datetime) -> Graph | None:
        """
        Return None if the DAG has no history, or cannot be read.

        :param expected_at: When the run is expected, if it does not exist yet.
        """
        history, now = await self._history_of(dag_id), self._look.now
        graph = await self._catalog.graph(dag_id) if history else None
        if not (history and graph):
            return None
        started_at = None
        if run:
            self._runs[dag_id], expected_at = run, run.run_after
            started_at = None if run.state == "queued" else run.start
        seconds_to_start = ((started_at or expected_at) - now).total_seconds()
        self._forecaster.add(dag_id, graph.upstream, history, seconds_to_start, has_started=started_at is not None)
        progress: dict[str, TaskProgress] = {}
        if run and started_at:
            tasks = await self._catalog.tasks(run, fresh=True)
            if self._resumed:
                tasks = {task_id: without_failures(instances) for task_id, instances in tasks.items()}
            snapshot = Snapshot(now, now, tasks)
            progress = task_progress_of(observe(RunTimes(), now, snapshot, snapshot.tasks), snapshot)

        # A sensor or a trigger that is waiting for another DAG takes as long as that DAG does.
        unfinished = [
            task_id for task_id in graph.other_dags if task_id not in progress or progress[task_id].end is None
        ]
        for wait in await self._upstream.waits_within_run(graph, run, unfinished):
            if awaited := await self._add_wait(wait, dag_id):
                waiting_task = path_node_id(dag_id, str(wait.task_id))
                progress.pop(str(wait.task_id), None)
                self._forecaster.upstream[waiting_task] |= awaited
                self._forecaster.sensors_on_path.add(waiting_task)
        self._progress |= {path_node_id(dag_id, task_id): times for task_id, times in progress.items()}
        return graph
