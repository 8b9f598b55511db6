"""Drives a watcher through a timeline, on a clock that jumps from one change to the next."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

from sla_triggers.adapters.dags import graph_of
from sla_triggers.forecast.history import observe, past_run
from sla_triggers.model.alert import SlaAlert
from sla_triggers.model.choices import Place
from sla_triggers.model.history import Observation, PastRun
from sla_triggers.model.record import Record
from sla_triggers.model.snapshot import NEVER, NO_RUN, Instance, Run, Snapshot
from sla_triggers.runtime.callbacks.on_worker import call
from sla_triggers.runtime.declared import DeclaredWatcher
from sla_triggers.runtime.simulated_airflow import SimulatedAirflow
from sla_triggers.runtime.timeline import Span
from sla_triggers.watch.loop import WatchLoop
from sla_triggers.watch.messages import (
    Ask,
    AwaitLook,
    Compute,
    Deliver,
    End,
    HandOff,
    Load,
    Loaded,
    Log,
    Metric,
    Read,
    ResolveDeadline,
    SleepUntil,
    Start,
    StartReason,
    UpdateHistory,
)


def play(
    watcher: DeclaredWatcher,
    run: Run,
    spans: Sequence[Span] | None,
    context: Any,
    history: list[PastRun],
    *,
    deliver: bool,
) -> list[SlaAlert]:
    """:param spans: None if the watched run never exists."""
    play_from = partial(_play_loop, watcher, run, context, history, deliver=deliver)
    own_id, options = run.watcher_id, watcher.plan.options
    work = [span for span in spans or () if span.task_id != own_id]
    cut_at = min(
        [
            run.started_at + options.run_timeout if options.run_timeout else NEVER,
            *(span.end for span in work if options.fail_fast and span.end and span.final_state == "failed"),
        ]
    )
    empty = graph_of(watcher.task.dag).empty
    parents = [span for span in work if span.task_id in watcher.task.upstream_task_ids]
    begins_at = max([run.started_at, *(span.end or NEVER for span in parents if span.task_id not in empty)])
    record, own_state = None, "skipped"
    if any(span.task_id == own_id and span.final_state == "upstream_failed" for span in spans or ()):
        ends_at = max(span.end or NEVER for span in work if span.start or span.end)
        cut_at, own_state = (ends_at, "upstream_failed") if ends_at < cut_at else (cut_at, own_state)
    elif begins_at < cut_at and not any(span.final_state == "skipped" for span in parents):
        record = play_from(StartReason.NEW, None, spans, begins_at, cut_at)
    if cut_at != NEVER and not (record and record.ended):
        left = [_cut_short(span, cut_at) for span in work] + [Span(own_id, -1, None, cut_at, own_state)]
        record = play_from(StartReason.RUN_FAILED, record, left, cut_at, NEVER)
    if record and record.errors:
        raise ValueError(" ".join(record.errors))
    return record.alerts if record else []


def _cut_short(span: Span, at: datetime) -> Span:
    return span if span.end and span.end <= at else span._replace(start=None, end=at, final_state="skipped")


def _play_loop(
    watcher: DeclaredWatcher,
    run: Run,
    context: Any,
    history: list[PastRun],
    reason: StartReason,
    stored: Record | None,
    spans: Sequence[Span] | None,
    now: datetime,
    stop_at: datetime,
    *,
    deliver: bool,
) -> Record | None:
    loop = WatchLoop(watcher.plan, Start(Place.WORKER, reason, stays=True))
    changes = sorted({moment for span in spans or () for moment in (span.start, span.end) if moment})
    while not isinstance(request := loop.next_request(now), (End, HandOff)):
        result: Any = None
        match request:
            case Log() | Metric() | SleepUntil():
                continue
            case Load():
                result = Loaded(run, stored)
            case ResolveDeadline(name):
                try:
                    result = watcher.resolve(name, context)
                except Exception as error:
                    result = error
            case Read():
                if request.after:
                    moment = min([*changes[bisect.bisect_right(changes, now) :][:1], request.deadline or NEVER])
                    if moment >= stop_at:
                        break
                    now = max(moment, now)
                result = _snapshot(spans, now)
            case UpdateHistory():
                result = history = request.change(history)
            case Compute():
                result = request.call()
            case Deliver() if deliver:
                _call(watcher, request, context)
        loop.receive(request, result, now)
    return loop.record


def past_run_of(started_at: datetime, spans: Sequence[Span]) -> PastRun | None:
    """Return None for a run that teaches nothing."""
    snapshot = replace(_snapshot(spans, NEVER), received_at=started_at)
    seen = observe(Observation(), started_at, snapshot, snapshot.tasks)
    has_ended = all(span.end or not span.start for span in spans)
    return (
        past_run(f"before__{started_at.isoformat()}", started_at, started_at, seen)
        if seen.can_teach and has_ended
        else None
    )


def _snapshot(spans: Sequence[Span] | None, now: datetime) -> Snapshot:
    tasks: dict[str, list[Instance]] = {}
    for span in spans or ():
        tasks.setdefault(span.task_id, []).append(span.at(now))
    return Snapshot(now, now, tasks, NO_RUN if spans is None else None)


def play_monitor(
    monitor: DeclaredWatcher,
    run: Run,
    airflow: SimulatedAirflow,
    until: datetime | None,
    context: Any,
    *,
    deliver: bool,
) -> list[SlaAlert]:
    """:param until: Default: the last change."""
    loop = WatchLoop(monitor.plan, Start(Place.WORKER, StartReason.NEW, stays=True))
    changes, pause = airflow.changes(), monitor.plan.options.poke_interval
    until = until or max([*changes, run.started_at])
    histories: dict[str, list[PastRun]] = {}
    # A monitor can take two looks to see that a task has started or ended.
    looks = sorted({*changes, *(moment + pause for moment in changes)})
    while not isinstance(request := loop.next_request(airflow.now), (End, HandOff)):
        result: Any = None
        match request:
            case Log() | Metric() | SleepUntil():
                continue
            case Load():
                result = Loaded(run, None)
            case Ask():
                result = airflow.answer(request)
            case AwaitLook():
                moments = [*looks[bisect.bisect_right(looks, airflow.now) :][:1], *filter(None, [request.deadline])]
                if not moments or min(moments) > until:
                    break
                airflow.now = max(min(moments), airflow.now)
            case UpdateHistory():
                result = histories[request.dag_id] = request.change(histories.get(request.dag_id, []))
            case Compute():
                result = request.call()
            case Deliver() if deliver:
                _call(monitor, request, context)
        loop.receive(request, result, airflow.now)
    assert loop.record is not None
    return loop.record.alerts


def _call(watcher: DeclaredWatcher, request: Deliver, context: Any) -> None:
    call(watcher.callback(request), request.alert, request.run, context)
