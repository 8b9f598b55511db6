"""
Sends the messages of ``notify`` from the triggerer, without blocking its event loop.

Hooks block, so each call has a thread. A thread cannot be stopped, so a queue bounds the threads that one Connection
can take, and one that hangs holds up no other. The time limit is on each call, and not on the wait for its turn: a
message waits for as long as those before it are getting through.
"""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from asgiref.sync import sync_to_async

from sla_triggers.adapters import config
from sla_triggers.runtime.notify.channels import Channel, open_channel
from sla_triggers.runtime.notify.pace import RateLimited
from sla_triggers.runtime.notify.sending import Sending, masked_errors
from sla_triggers.spec.notify import Notify
from sla_triggers.text.masking import CallbackError

T = TypeVar("T")

#: A message keeps its turn through this many 429s, of up to this many seconds each. Then its attempt has failed.
_MOST_RATE_LIMITS = 3
_LONGEST_WAIT_IN_TURN = 60
#: The first use of a Connection imports its provider, which can take longer than a short ``callback_timeout``.
_SHORTEST_LIMIT_ON_OPENING = 30

#: Threads are made only when none is idle. The queues bound their number, and this limit is never meant to be reached.
_threads = ThreadPoolExecutor(1_000, thread_name_prefix="sla-notify")
#: The event loop holds tasks only weakly.
_running: set[asyncio.Task[Any]] = set()
_openings: dict[str, asyncio.Task[Channel]] = {}


class _Queue:
    """The messages that wait for one destination, in the order in which they came."""

    def __init__(self, at_once: int) -> None:
        self._turns = asyncio.Semaphore(at_once)
        #: When a message last got through, or when the service has said that one will.
        self.moving_at = 0.0

    async def take_turn(self) -> None:
        limit = config.callback_timeout()
        turn = asyncio.ensure_future(self._turns.acquire())
        try:
            while not (await asyncio.wait([turn], timeout=limit))[0]:
                if time.monotonic() - self.moving_at > limit:
                    raise CallbackError(f"it waited behind other messages, and none got through for {limit:g} s")
        except BaseException:
            if not turn.cancel():
                self.end_turn()
            raise

    def end_turn(self) -> None:
        self._turns.release()


_queues: dict[tuple[str, str], _Queue] = {}


async def warm_up(conn_id: str) -> None:
    """Import the Connection's provider before the first deadline. Whatever is wrong will show in the delivery."""
    if conn_id not in _openings:
        with contextlib.suppress(CallbackError):
            await _open(conn_id)


async def attempt_notify(notify: Notify, context: Mapping[str, Any]) -> CallbackError | None:
    """Make one attempt, and return what went wrong. Cancelling this is safe, and drops what has not yet been sent."""
    try:
        with masked_errors():
            sending = Sending(notify, await _open(notify.conn_id), context)
            errors = await asyncio.gather(*(_attempt(sending, destination) for destination in sending.destinations))
            sending.finish([error for error in errors if error])
    except CallbackError as error:
        return error
    return None


async def _open(conn_id: str) -> Channel:
    """The Connection is read anew for each alert, so that an edit holds at once. Alerts at one time share a read."""
    if conn_id not in _openings or _openings[conn_id].done():
        _openings[conn_id] = _start_in_thread(partial(open_channel, conn_id))
    opening, limit = _openings[conn_id], max(config.callback_timeout(), _SHORTEST_LIMIT_ON_OPENING)
    try:
        return await _result_within(opening, limit, f"Connection {conn_id} could not be read")
    except CallbackError:
        if _openings.get(conn_id) is opening and not opening.done():
            del _openings[conn_id]  # A read that hangs would otherwise fail every later alert too.
        raise


async def _attempt(sending: Sending, destination: str) -> CallbackError | None:
    queue = _queues.setdefault(sending.queue_key(destination), _Queue(sending.channel.at_once))
    try:
        if not sending.is_sent(destination):
            await queue.take_turn()
            await _send_and_end_turn(sending, destination, queue)
    except CallbackError as error:
        return error
    return None


async def _send_and_end_turn(sending: Sending, destination: str, queue: _Queue) -> None:
    request = None
    rate_limits = 0
    try:
        # An earlier attempt that ran out of time may have got through while this one waited.
        while not sending.is_sent(destination):
            await asyncio.sleep(sending.pace(destination).seconds_to_wait(time.monotonic(), _LONGEST_WAIT_IN_TURN))
            request = _start_in_thread(partial(sending.send, destination))
            try:
                await _result_within(request, config.callback_timeout(), "it did not return")
                break
            except RateLimited as error:
                rate_limits += 1
                if rate_limits > _MOST_RATE_LIMITS or error.seconds > _LONGEST_WAIT_IN_TURN:
                    raise
                queue.moving_at = time.monotonic() + error.seconds
        queue.moving_at = max(queue.moving_at, time.monotonic())
    finally:
        if request is None or request.done():
            queue.end_turn()
        else:  # The thread keeps its turn, so that the queue still bounds the threads of a service that hangs.
            request.add_done_callback(lambda _: queue.end_turn())


def _start_in_thread(call: Callable[[], T]) -> asyncio.Task[T]:
    """
    Start a task that nobody cancels, since on Airflow 3.0 and 3.1 a cancelled request kills the triggerer.

    So does a request from a thread that ``sync_to_async`` did not start.
    """

    def masked_call() -> T:
        with masked_errors():
            return call()

    def forget(task: asyncio.Task[T]) -> None:
        _running.discard(task)
        if not task.cancelled():
            task.exception()  # asyncio would otherwise log the error of a call that ran out of time.

    in_thread = sync_to_async(masked_call, thread_sensitive=False, executor=_threads)
    # The context is empty, since the task can outlive the trigger and that trigger's log.
    task = contextvars.Context().run(asyncio.create_task, in_thread())
    _running.add(task)
    task.add_done_callback(forget)
    return task


async def _result_within(task: asyncio.Task[T], seconds: float, problem: str) -> T:
    await asyncio.wait([task], timeout=seconds)
    if not task.done():
        raise CallbackError(f"{problem} within {seconds:g} s")
    return task.result()
