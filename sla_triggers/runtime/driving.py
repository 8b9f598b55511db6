"""The two ways to drive a watch loop: one request at a time, or many at once on an event loop."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from datetime import datetime
from functools import partial
from typing import Any, TypeAlias, TypeVar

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
_Step: TypeAlias = Callable[[Callable[[], Any]], Awaitable[Any]]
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


class _UnderWay:
    """The requests in flight. This replaces ``asyncio.wait``, which takes a kilobyte more for each waiting watcher."""

    def __init__(self) -> None:
        self.requests: dict[asyncio.Future[Any], Operation[Any]] = {}
        self._woken: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None

    def add(self, request: Operation[Any], result: Awaitable[Any]) -> None:
        future = asyncio.ensure_future(result)
        future.add_done_callback(self._wake)
        self.requests[future] = request

    def wait(self, moment: datetime | None) -> asyncio.Future[None]:
        """Wait until a request has its result, or until the moment. Other tasks always get a turn first."""
        timeout = seconds_until(moment) if moment else None
        if any(future.done() for future in self.requests):
            timeout = 0
        elif timeout == 0 and any(isinstance(request, Deliver) for request in self.requests.values()):
            timeout = _HEAD_START_OF_CALLBACKS
        event_loop = asyncio.get_running_loop()
        self._woken = event_loop.create_future()
        self._timer = None if timeout is None else event_loop.call_later(timeout, self._wake)
        return self._woken

    def _wake(self, _: object = None) -> None:
        if self._timer:
            self._timer.cancel()
        if self._woken and not self._woken.done():
            self._woken.set_result(None)

    async def pass_results_to(self, loop: WatchLoop, step: _Step) -> None:
        for future in filter(asyncio.Future.done, list(self.requests)):
            result = future.exception() or future.result()
            await step(partial(loop.receive, self.requests.pop(future), result, clock.now()))

    def cancel(self) -> None:
        self._wake()
        for future in self.requests:
            future.cancel()


async def drive_async(
    loop: WatchLoop,
    begin: Callable[[Operation[Any]], Awaitable[Any]],
    log: Any,
    *,
    send_metrics: bool = True,
    step: _Step = _call_inline,
) -> HandOff | End:
    """:param step: Makes each call into the watch loop. For a large DAG, a call can be too long for the event loop."""
    under_way = _UnderWay()
    try:
        while True:
            match request := await step(lambda: loop.next_request(clock.now())):
                case HandOff() | End():
                    return request
                case Log() | Metric():
                    if send_metrics or isinstance(request, Log):
                        _emit(request, log)
                case SleepUntil(moment):
                    await under_way.wait(moment)
                    await under_way.pass_results_to(loop, step)
                case _:
                    under_way.add(request, begin(request))
    finally:
        under_way.cancel()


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
