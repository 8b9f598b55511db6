"""
Looks behind work that is still running, for the finished work that lost the time.

It goes back one run at a time: to the run that a slow sensor waited for, or to the one that started this run.
"""

from __future__ import annotations

from datetime import datetime, timedelta
from statistics import median
from typing import NamedTuple

from sla_triggers.facts.graph import Graph
from sla_triggers.facts.metadata import STARTED_BY_ASSETS, GetRun, RunInfo
from sla_triggers.facts.snapshot import NEVER, Snapshot
from sla_triggers.forecast.history import observe
from sla_triggers.forecast.lost_time import FEWEST_FOR_USUAL, RunSoFar
from sla_triggers.forecast.past_runs import RunTimes
from sla_triggers.forecast.replay import task_progress_of
from sla_triggers.judge.cause import Cause, Chain
from sla_triggers.loop.alert_details import cause_of_delay, with_usual_duration
from sla_triggers.monitor.look import Look
from sla_triggers.monitor.upstream import triggering_runs
from sla_triggers.spec.choices import CauseKind

#: A run that starts less than this much later than usual has only waited for the scheduler.
_LEAST_LATE_START = timedelta(minutes=1)


class _Step(NamedTuple):
    run: RunInfo
    #: The tasks of the run that the later work waited for. Empty is all of them.
    goals: tuple[str, ...]


class LostTimeSearch:
    """:param since: The SLA counts from then, so time that was lost earlier does not matter to it."""

    def __init__(self, look: Look, since: datetime) -> None:
        self._look, self._catalog, self._since = look, look.catalog, since
        #: What a task or a start must lose to become the cause, and the cause so far. A running task leaves None.
        self._loss_to_beat = timedelta(0)
        self._cause: Cause | None = None

    async def steps_up_to(self, first: Cause) -> Chain:
        """Return ``(first,)``, or ``(culprit, first)`` if finished work before that step has lost the time."""
        run = await self._run_of(first) if first.kind == CauseKind.RUNNING else None
        step = run and _Step(run, (first.task_id,) if first.task_id else ())
        visited = set()
        while step and step.run.dag_id not in visited and (step.run.end or NEVER) > self._since:
            visited.add(step.run.dag_id)
            graph = await self._catalog.graph(step.run.dag_id)
            so_far = graph and await self._run_so_far(step.run, graph)
            if not (graph and so_far):
                break
            if step.run is run:
                first = with_usual_duration(first, so_far)
            step = await self._search_run(step, graph, so_far)
        return (self._cause, first) if self._cause else (first,)

    async def _run_of(self, cause: Cause) -> RunInfo | None:
        if not (cause.dag_id and cause.run_id):
            return None
        known = self._catalog.runs.get((cause.dag_id, cause.run_id))
        return known or await self._catalog.ask(GetRun(cause.dag_id, cause.run_id))

    async def _run_so_far(self, run: RunInfo, graph: Graph) -> RunSoFar | None:
        """Return None if nothing is known to be usual."""
        history = [past for past in await self._look.histories.recent(run.dag_id) if past.run_id != run.run_id]
        if run.start is None or len(history) < FEWEST_FOR_USUAL:
            return None
        now = self._look.now
        snapshot = Snapshot(now, now, await self._catalog.tasks(run, fresh=True))
        progress = task_progress_of(observe(RunTimes(), run.start, snapshot, snapshot.tasks), snapshot)
        return RunSoFar(graph.upstream, progress, (now - run.start).total_seconds(), history)

    async def _search_run(self, step: _Step, graph: Graph, so_far: RunSoFar) -> _Step | None:
        """Note what has lost time in this run, and return the run to search next."""
        run, goals = step.run, step.goals or graph.select_existing(()).tasks
        delay = so_far.worst_delay(goals, counts_from=(self._since - (run.start or self._since)).total_seconds())
        if delay and timedelta(seconds=delay.lost) > self._loss_to_beat:
            self._loss_to_beat = timedelta(seconds=delay.lost)
            self._cause = None
            if delay.has_ended:
                self._cause = cause_of_delay(*run.key, delay, graph.sensors, self._look.link)
                if awaited := await self._awaited_by(delay.task_id, graph, run, so_far):
                    self._loss_to_beat /= 2  # The run that was waited for is the cause if it explains half of the wait.
                    return awaited
        self._note_late_start(run, so_far)
        await self._note_failure_before(run)
        return await self._started_by(run) if run.run_after > self._since else None

    def _note_late_start(self, run: RunInfo, so_far: RunSoFar) -> None:
        if run.start is None or run.run_type not in ("scheduled", *STARTED_BY_ASSETS):
            return
        usual_wait = median((past.started_at - past.scheduled_start).total_seconds() for past in so_far.history)
        lost = run.start - max(run.run_after, self._since) - timedelta(seconds=usual_wait)
        if lost > max(self._loss_to_beat, _LEAST_LATE_START):
            url = self._look.link(*run.key, None)
            self._loss_to_beat, self._cause = lost, Cause(CauseKind.SLOW, *run.key, url=url, took=lost)

    async def _note_failure_before(self, run: RunInfo) -> None:
        """A run that a person has started in place of a failed one is late by the time since that one began."""
        if run.start is None or run.run_type in ("scheduled", *STARTED_BY_ASSETS):
            return
        runs = await self._catalog.latest_runs(run.dag_id)
        previous = next((other for other in reversed(runs) if (other.end or NEVER) <= run.start), None)
        if previous and previous.state == "failed" and (previous.end or NEVER) > self._since:
            lost = run.start - max(previous.start or previous.run_after, self._since)
            if lost > max(self._loss_to_beat, _LEAST_LATE_START):
                url = self._look.link(*previous.key, None)
                cause = Cause(CauseKind.SLOW, *previous.key, url=url, took=lost, failed_runs=1)
                self._loss_to_beat, self._cause = lost, cause

    async def _awaited_by(self, task_id: str, graph: Graph, run: RunInfo, so_far: RunSoFar) -> _Step | None:
        """Return the other DAG's run that ended the wait of a sensor, or of a task that triggered it."""
        if task_id not in graph.other_dags or run.start is None:
            return None
        dag_id, awaited = graph.other_dags[task_id]
        ended_at = run.start + timedelta(seconds=so_far.progress[task_id].end or 0)
        runs = [other for other in await self._catalog.latest_runs(dag_id) if (other.start or NEVER) < ended_at]
        other_graph = await self._catalog.graph(dag_id) if runs else None
        if other_graph is None or (runs[-1].end or NEVER) < run.start:
            return None
        return _Step(runs[-1], tuple(sorted(other_graph.select_existing(awaited or ()).tasks)))

    async def _started_by(self, run: RunInfo) -> _Step | None:
        """Return the run whose asset update came last, or the one that triggered this run."""
        catalog = self._catalog
        if run.run_type in STARTED_BY_ASSETS:
            events = await catalog.consumed_events(run)
            if not (events and (maker := events[-1].run)):
                return None
            assets = [asset for asset in await catalog.inputs(run.dag_id) if asset.asset_id == events[-1].asset_id]
            producers = (producer for asset in assets for producer in asset.producers)
            return _Step(maker, tuple(task_id for dag_id, task_id in producers if dag_id == maker.dag_id))
        if not (parents := await triggering_runs(catalog, run)):
            return None
        triggers = await catalog.triggers_of(run.dag_id)
        return _Step(parents[0], tuple(trigger.task_id for trigger in triggers if trigger.dag_id == parents[0].dag_id))
