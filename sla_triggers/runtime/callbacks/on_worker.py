"""Runs callbacks in a worker's process, each apart from the others."""

from __future__ import annotations

import asyncio
import copy
import inspect
import pkgutil
from collections.abc import Awaitable, Callable
from typing import Any

from sla_triggers.adapters import config
from sla_triggers.adapters.classes import BaseNotifier
from sla_triggers.adapters.secrets import redact
from sla_triggers.facts.snapshot import Run
from sla_triggers.judge.alert import SlaAlert
from sla_triggers.runtime.callbacks.context import alert_context
from sla_triggers.runtime.callbacks.http_logs import masked_http_logs
from sla_triggers.runtime.callbacks.legacy import LegacyCallback, legacy_arguments
from sla_triggers.runtime.callbacks.targets import build_notifier, call_target, has_async_notify, refuse_factory
from sla_triggers.runtime.notify.sending import send_and_wait
from sla_triggers.runtime.time_limit import OutOfTime, time_limit
from sla_triggers.spec.callbacks import Callback, TriggererCallback, accepts, arguments_of, is_notifier
from sla_triggers.spec.notify import Notify
from sla_triggers.text.masking import CallbackError


def attempt_on_worker(callback: Callback, alert: SlaAlert, run: Run, task_context: Any) -> CallbackError | None:
    """Call a callback once, under the time limit, and return what went wrong."""
    return attempt_in_this_process(lambda: call(callback, alert, run, task_context), arguments_of(callback))


def attempt_in_this_process(send: Callable[[], None], arguments: object) -> CallbackError | None:
    """:param arguments: The callback's arguments, which are masked in its error."""
    limit = config.callback_timeout()
    try:
        with time_limit(limit), masked_http_logs():
            send()
    except OutOfTime:
        return CallbackError(f"it did not return within {limit:g} s")
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        return CallbackError.of(error, redact, arguments)
    return None


def call(callback: Callback, alert: SlaAlert, run: Run, task_context: Any) -> None:
    context = copy.copy(task_context)
    additions = alert_context(alert, run)
    context.update({key: value for key, value in additions.items() if key == "sla" or key not in context})
    result = _call_by_kind(callback, alert, run, context)
    refuse_factory(asyncio.run(_awaited(result)) if inspect.isawaitable(result) else result)


def _call_by_kind(callback: Callback, alert: SlaAlert, run: Run, context: Any) -> Any:
    if isinstance(callback, Notify):
        return send_and_wait(callback, alert_context(alert, run))
    if isinstance(callback, TriggererCallback):
        target: Any = pkgutil.resolve_name(callback.path) if isinstance(callback.target, str) else callback.target
        # On a worker, a notifier's own `notify` is preferred to its `async_notify`.
        if is_notifier(target) and (target.notify is not BaseNotifier.notify or not has_async_notify(target)):
            return _notify(build_notifier(target, callback.kwargs, context), context)
        return call_target(target, callback.kwargs, context)
    is_legacy = isinstance(callback, LegacyCallback) or not (is_notifier(callback) or accepts(callback, 1))
    if is_legacy:
        callback = callback.wrapped if isinstance(callback, LegacyCallback) else callback
        arguments = legacy_arguments(alert, run, context)
        context.update(arguments)
        if not is_notifier(callback) and accepts(callback, 5):
            return callback(*arguments.values())
    return _notify(callback, context) if is_notifier(callback) else callback(context)


async def _awaited(result: Awaitable[Any]) -> Any:
    return await result


def _notify(original: Any, context: Any) -> None:
    # A notifier renders itself in place, and would send its first text again for every later alert.
    notifier = copy.copy(original)
    fields = {name: copy.deepcopy(getattr(original, name)) for name in original.template_fields}
    vars(notifier).update(fields)
    if type(notifier).__call__ is not BaseNotifier.__call__:
        notifier(context)
        return
    # Up to Airflow 3.0, calling the notifier itself swallows errors, and a lost alert would count as delivered.
    context.update(fields)
    notifier.render_template_fields(context)
    notifier.notify(context)
