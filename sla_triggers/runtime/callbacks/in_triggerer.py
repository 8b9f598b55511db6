"""Runs ``TriggererCallback``s on the triggerer's event loop, where an uncaught error would stop every trigger."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from typing import Any

from asgiref.sync import sync_to_async

from sla_triggers.adapters import config
from sla_triggers.adapters.secrets import redact
from sla_triggers.adapters.supervisor import allow_sync_sdk_calls, cancel_safely
from sla_triggers.loop.requests import CannotRunInTriggerer
from sla_triggers.runtime.callbacks.http_logs import masked_http_logs
from sla_triggers.runtime.callbacks.targets import call_target, import_target
from sla_triggers.runtime.notify.in_triggerer import attempt_notify, warm_up
from sla_triggers.spec.notify import Notify
from sla_triggers.spec.plan import Recipient
from sla_triggers.text.masking import CallbackError

# The event loop holds tasks only weakly.
_running: set[asyncio.Task[Any]] = set()
_imported: dict[str, Any] = {}


async def find_target(path: str) -> Any:
    """Raises ``CannotRunInTriggerer``. Importing takes long enough to need a thread, so watchers call this early."""
    if notify := Notify.at_path(path, {}):
        return await warm_up(notify.conn_id)
    if path not in _imported:
        importing = sync_to_async(import_target, thread_sensitive=False)(path)
        try:
            _imported[path] = await asyncio.wait_for(asyncio.shield(importing), max(config.callback_timeout(), 30))
        except asyncio.TimeoutError:
            raise CannotRunInTriggerer(f"importing {path} did not finish") from None
    return _imported[path]


async def attempt_in_triggerer(recipient: Recipient, context: Mapping[str, Any]) -> BaseException | None:
    """Call a callback once, under the time limit, and return what went wrong."""
    if notify := Notify.at_path(recipient.path, recipient.kwargs):
        return await attempt_notify(notify, context)
    target = await find_target(str(recipient.path))
    # Shielded, so that cancelling the watcher never cancels a request that the callback has in flight.
    return await asyncio.shield(_start_task(_with_time_limit(_call_and_catch(target, recipient.kwargs, context))))


def _start_task(coroutine: Any) -> asyncio.Task[BaseException | None]:
    task = asyncio.create_task(coroutine)
    _running.add(task)
    task.add_done_callback(_running.discard)
    return task


async def _with_time_limit(call: Any) -> BaseException | None:
    task, limit = _start_task(call), config.callback_timeout()
    await asyncio.wait([task], timeout=limit)
    if task.done():
        return task.result()
    await cancel_safely(task)
    return CallbackError(f"it did not return within {limit:g} s")


async def _call_and_catch(target: Any, kwargs: Mapping[str, Any], context: Mapping[str, Any]) -> BaseException | None:
    try:
        await allow_sync_sdk_calls()
        with masked_http_logs():
            await call_target(target, kwargs, dict(context))
    except BaseException as error:  # A SystemExit that left this task would stop the event loop.
        return CallbackError.of(error, redact, kwargs)
    return None
