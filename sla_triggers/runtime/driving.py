"""The two ways to drive a watch loop: one request at a time, or many at once on an event loop."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

from sla_triggers.adapters import clock
from sla_triggers.adapters.classes import Variable
from sla_triggers.adapters.metrics import send_metric
from sla_triggers.adapters.record_store import update_record
from sla_triggers.adapters.results_store import file_results
from sla_triggers.adapters.secrets import redact
from sla_triggers.adapters.states.base import StateReader
from sla_triggers.adapters.variables import update_backlog, update_history
from sla_triggers.loop.loop import WatchLoop
from sla_triggers.loop.requests import (
    CountRuns,
    Deliver,
    End,
    FileResults,
    HandOff,
    Operation,
    ReadRuns,
    SleepUntil,
    Start,
    UpdateBacklog,
    UpdateHistory,
    UpdateRecord,
)
from sla_triggers.monitor.monitor import Monitor
from sla_triggers.record.journal import Log
from sla_triggers.record.metric_series import Metric
from sla_triggers.record.record import Record
from sla_triggers.record.stored_record import StoredRecord
from sla_triggers.spec.plan import Plan
from sla_triggers.watcher.watcher import Watcher

T = TypeVar("T")
#: In seconds. A callback begins before its record is dumped for a save, and a quick one then needs no second save.
_HEAD_START_OF_CALLBACKS = 0.02


def loop_for(plan: Plan, start: Start, dump: Callable[[Record], StoredRecord] = StoredRecord.of) -> WatchLoop:
    return WatchLoop(Monitor if plan.is_monitor else Watcher, plan, start, redact, dump)


def drive(loop: WatchLoop, perform: Callable[[Operation[Any]], Any], log: Any) -> HandOff | End:
    while True:
        match request := loop.next_request(clock.now()):
            case HandOff() | End():
                return request
            case Log() | Metric():
                _emit(request, log)
            case SleepUntil(moment):
                time.sleep(seconds_until(moment) if moment else 0)
            case _:
                try:
                    result = perform(request)
                except Exception as error:
                    result = error
                loop.receive(request, result, clock.now())


async def _call_inline(call: Callable[[], T]) -> T:
    return call()


async def drive_async(
    loop: WatchLoop,
    begin: Callable[[Operation[Any]], Awaitable[Any]],
    log: Any,
    *,
    send_metrics: bool = True,
    step: Callable[[Callable[[], Any]], Awaitable[Any]] = _call_inline,
) -> HandOff | End:
    """:param step: Makes each call into the watch loop. For a large DAG, a call can be too long for the event loop."""
    under_way: dict[asyncio.Future[Any], Operation[Any]] = {}
    try:
        while True:
            match request := await step(lambda: loop.next_request(clock.now())):
                case HandOff() | End():
                    return request
                case Log() | Metric():
                    if send_metrics or isinstance(request, Log):
                        _emit(request, log)
                case SleepUntil(moment):
                    futures = list(under_way) or [asyncio.Future()]
                    timeout = seconds_until(moment) if moment else None
                    if timeout == 0 and any(isinstance(begun, Deliver) for begun in under_way.values()):
                        timeout = _HEAD_START_OF_CALLBACKS
                    await asyncio.wait(futures, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
                    for future in filter(asyncio.Future.done, futures):
                        result = future.exception() or future.result()
                        await step(partial(loop.receive, under_way.pop(future), result, clock.now()))
                case _:
                    under_way[asyncio.ensure_future(begin(request))] = request
    finally:
        for future in under_way:
            future.cancel()


def perform_blocking(reader: StateReader, request: Operation[Any], *, on_worker: bool) -> Any:
    """Carry out a request that is one blocking call, on a worker and in the triggerer alike."""
    match request:
        case ReadRuns(dag_id, run_ids, task_ids):
            return reader.take_snapshots(dag_id, run_ids, task_ids, run_states=request.with_run_state)
        case CountRuns(dag_id):
            return reader.count_runs(dag_id, "running"), reader.count_runs(dag_id, "queued")
        case UpdateRecord():
            return update_record(reader, request)
        case UpdateBacklog():
            return update_backlog(Variable, request, on_worker=on_worker)
        case FileResults():
            return file_results(Variable, request)
        case UpdateHistory():
            return update_history(Variable, request, on_worker=on_worker)
    raise NotImplementedError(request)


async def sleep_until(moment: datetime) -> None:
    """The wall clock is read again after each sleep, so this never returns early."""
    while left := seconds_until(moment):  # noqa: ASYNC110
        await asyncio.sleep(left)


def seconds_until(moment: datetime) -> float:
    return max((moment - clock.now()).total_seconds(), 0)


def _emit(request: Log | Metric, log: Any) -> None:
    if isinstance(request, Log):
        log.log(request.level, "%s", request.text)
    else:
        send_metric(request)
