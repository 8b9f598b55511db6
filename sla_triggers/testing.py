"""Test your SLAs and callbacks in plain pytest, with no Airflow running."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta, timezone
from typing import Any

from sla_triggers.adapters.classes import DAG
from sla_triggers.adapters.dags import graph_of
from sla_triggers.facts.metadata import DagInfo, RunInfo
from sla_triggers.facts.snapshot import Run
from sla_triggers.forecast.past_runs import PastRun
from sla_triggers.judge.alert import SlaAlert
from sla_triggers.operators import SlaWatchOperator
from sla_triggers.record.backlog import Backlog
from sla_triggers.runtime.callbacks.context import stand_in_context
from sla_triggers.runtime.declared import DeclaredWatcher
from sla_triggers.simulation.airflow import SimulatedAirflow, SimulatedDag, SimulatedRun, run_from_spans
from sla_triggers.simulation.monitor_timeline import parse_monitor_timeline
from sla_triggers.simulation.play import Player
from sla_triggers.simulation.timeline import parse_moment, parse_silence, parse_timeline, past_run_of, require_aware
from sla_triggers.spec.plan import MONITOR_TASK_ID
from sla_triggers.text.errors import refusal

__all__ = ["simulate"]

_A_MONDAY = datetime(2026, 1, 5, tzinfo=timezone.utc)


def simulate(
    watcher: SlaWatchOperator | DAG,
    timeline: Mapping[Any, Any] | None,
    *,
    deliver: bool = False,
    run_start: datetime | None = None,
    scheduled_start: datetime | None = None,
    context: Mapping[str, Any] | None = None,
    history: Sequence[Any] = (),
    dags: Sequence[DAG] = (),
    until: Any = None,
    silences: Sequence[Any] = (),
) -> list[SlaAlert]:
    """
    Play one scheduled run, or some days of a monitor, through the real watch loop. Return the alerts in order.

    :param watcher: A watcher in a complete DAG, or what ``monitor_dag`` returns.
    :param timeline: Maps each task, or its id, to ``(start, end)`` or ``(start, end, state)``; a mapped task to a list
        of them. A time is an aware datetime, or counts from the run's start: ``"20m"``, a ``timedelta`` or seconds.
        None is never, and a task that is left out never starts, or fails with its upstream.
        For a companion, a timeline of None is no run at all.
        For a monitor, it maps each asset to the times of its updates, and each DAG to a list of such spans, whose
        state can also be ``"paused"`` or ``"import_error"``.
    :param deliver: Call the real callbacks too, and let their errors through.
    :param run_start: Default: the scheduled start.
    :param scheduled_start: Default: the run's start, or else Monday 2026-01-05 00:00 UTC.
    :param context: Added to what templates and callbacks see, such as ``{"var": {"value": {"limit": "1h"}}}``.
    :param history: For learned limits, usual times and ``alert_after``: the timelines of earlier runs, oldest first and
        one a day, or ``(run_start, timeline)`` pairs. A monitor finds its history in ``timeline``, as at ``"-22h"``.
    :param dags: For a monitor: the DAGs, which give their tasks, tags, schedules and assets.
    :param until: For a monitor: when to stop. Default: at the timeline's last change.
    :param silences: Each is ``(target, start, end)``, perhaps with an SLA's name after that. A target is a DAG id, a
        glob or an asset.
    """
    if isinstance(watcher, DAG) and isinstance(task := watcher.task_dict.get(MONITOR_TASK_ID), SlaWatchOperator):
        watcher = task
    if not isinstance(watcher, SlaWatchOperator):
        raise refusal("watcher", watcher, "is not a watcher", 'Pass the SlaWatchOperator, as in dag.get_task("sla")')
    scheduled = require_aware("scheduled_start", scheduled_start or run_start or _A_MONDAY)
    started = require_aware("run_start", run_start or scheduled)
    run = _scheduled_run(watcher, scheduled, started)
    declared = DeclaredWatcher(watcher, started)
    if declared.plan.is_monitor:
        if history:
            fix = 'List earlier runs in the timeline, at times such as "-22h"'
            raise refusal("history", history, "is for a watcher", fix)
        airflow = parse_monitor_timeline(timeline or {}, dags, started)
    else:
        airflow = _airflow_with_one_run(declared, run, timeline)
    airflow.silences = [parse_silence(silence, started) for silence in silences]
    player = Player(declared, airflow, stand_in_context(watcher, run) | dict(context or {}), deliver=deliver)
    if declared.plan.is_monitor:
        player.play_monitor(run, parse_moment("until", until, started))
        return list(player.alerts.values())

    past = _with_starts(history, scheduled)
    player.histories[declared.watched_dag.dag_id] = _add_past_runs(airflow, past, declared.watched_dag)
    if past and any(rule.alert_after > 1 for rule in declared.plan.rules):
        player.backlog = _backlog_after(past, watcher, context or {})
    player.play_watcher(declared.with_schedule(run))
    return list(player.alerts.values())


def _scheduled_run(watcher: SlaWatchOperator, scheduled: datetime, started: datetime) -> Run:
    run_id = f"scheduled__{scheduled.isoformat()}"
    return Run(watcher.dag_id, run_id, watcher.task_id, "scheduled", started, scheduled, logical_date=scheduled)


def _with_starts(history: Sequence[Any], scheduled: datetime) -> list[tuple[datetime, Any]]:
    past = []
    for days_later, entry in enumerate(history, -len(history)):
        start, timeline = (scheduled + timedelta(days=days_later), entry) if isinstance(entry, Mapping) else entry
        past.append((require_aware("history", start), timeline))
    return past


def _backlog_after(
    past: Sequence[tuple[datetime, Any]], watcher: SlaWatchOperator, context: Mapping[str, Any]
) -> Backlog:
    """Play the earlier runs too, since ``alert_after`` counts their misses."""
    backlog = Backlog()
    for start, timeline in past:
        run, declared = _scheduled_run(watcher, start, start), DeclaredWatcher(watcher, start)
        airflow = _airflow_with_one_run(declared, run, timeline)
        player = Player(declared, airflow, stand_in_context(watcher, run) | dict(context), deliver=False)
        player.backlog = backlog
        player.play_watcher(declared.with_schedule(run))
        backlog = player.backlog
    return backlog


def _airflow_with_one_run(watcher: DeclaredWatcher, run: Run, timeline: Mapping[Any, Any] | None) -> SimulatedAirflow:
    dag = watcher.watched_dag
    simulated = SimulatedDag(DagInfo(dag.dag_id), graph_of(dag))
    if timeline is not None or not watcher.plan.companion_of:
        info = RunInfo(dag.dag_id, run.run_id, run.run_type, "running", run.scheduled_start, run.started_at)
        spans = parse_timeline(timeline or {}, dag, run.started_at)
        simulated.runs.append(run_from_spans(info, spans, simulated.graph))
    return SimulatedAirflow(run.started_at, {dag.dag_id: simulated})


def _add_past_runs(airflow: SimulatedAirflow, past: Sequence[tuple[datetime, Any]], dag: Any) -> list[PastRun]:
    """Give the simulated Airflow the runs that show how long the work takes, and return them as a stored history."""
    simulated, runs = airflow.dags[dag.dag_id], []
    for start, timeline in past:
        spans = parse_timeline(timeline, dag, start)
        if run := past_run_of(start, spans):
            runs.append(run)
            end = start + timedelta(seconds=max((times.end for times in run.tasks.values()), default=0))
            info = RunInfo(dag.dag_id, run.run_id, "scheduled", "success", start, start, end)
            simulated.runs.append(SimulatedRun(info, spans))
    return runs
