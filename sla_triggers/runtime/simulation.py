"""Drives a watcher through a timeline, on a clock that jumps from one change to the next."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from sla_triggers.forecast.history import observe, past_run
from sla_triggers.model.alert import SlaAlert
from sla_triggers.model.choices import Place
from sla_triggers.model.history import Observation, PastRun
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
    loop = WatchLoop(watcher.plan, Start(Place.WORKER, StartReason.NEW, stays=True))
    changes = sorted({moment for span in spans or () for moment in (span.start, span.end) if moment})
    now = run.started_at
    while not isinstance(request := loop.next_request(now), (End, HandOff)):
        result: Any = None
        match request:
            case Log() | Metric() | SleepUntil():
                continue
            case Load():
                result = Loaded(run, None)
            case ResolveDeadline(name):
                try:
                    result = watcher.resolve(name, context)
                except Exception as error:
                    result = error
            case Read():
                if request.after:
                    moments = [*changes[bisect.bisect_right(changes, now) :][:1], *filter(None, [request.deadline])]
                    if not moments:
                        break
                    now = max(min(moments), now)
                result = _snapshot(spans, now)
            case UpdateHistory():
                result = history = request.change(history)
            case Compute():
                result = request.call()
            case Deliver() if deliver:
                _call(watcher, request, context)
        loop.receive(request, result, now)
    assert loop.record is not None
    if loop.record.errors:
        raise ValueError(" ".join(loop.record.errors))
    return loop.record.alerts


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
