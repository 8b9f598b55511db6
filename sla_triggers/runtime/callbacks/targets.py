"""Finds and calls the target of a ``TriggererCallback``."""

from __future__ import annotations

import copy
import functools
import inspect
import pkgutil
from collections.abc import Mapping
from typing import Any

import jinja2
from jinja2.sandbox import SandboxedEnvironment

from sla_triggers.adapters.classes import BaseNotifier
from sla_triggers.adapters.version import HAS_ASYNC_NOTIFIERS
from sla_triggers.loop.requests import CannotRunInTriggerer
from sla_triggers.spec.callbacks import TriggererCallback, is_notifier
from sla_triggers.text.durations import is_template
from sla_triggers.text.masking import CallbackError


def import_target(path: str) -> Any:
    """Import a target as the triggerer has to. This blocks."""
    if path.startswith(("unusual_prefix_", "__main__.")) or "<locals>" in path:
        raise CannotRunInTriggerer(
            "it is defined in the DAG file or inside a function; move it to an installed package or the plugins folder"
        )
    try:
        target = pkgutil.resolve_name(path)
    except (Exception, SystemExit) as error:
        raise CannotRunInTriggerer(
            f"importing {path} raised {type(error).__name__}: {error}; "
            "install it on the triggerer or move it to the plugins folder"
        ) from error
    if not is_notifier(target):
        if not inspect.iscoroutinefunction(target):
            raise CannotRunInTriggerer(f"{path} is not an async function")
    elif not HAS_ASYNC_NOTIFIERS:
        raise CannotRunInTriggerer("async notifiers need Airflow 3.1 or later")
    elif not has_async_notify(target):
        raise CannotRunInTriggerer(f"{path} has no async_notify; upgrade its provider")
    return target


def has_async_notify(notifier_class: Any) -> bool:
    return HAS_ASYNC_NOTIFIERS and notifier_class.async_notify is not BaseNotifier.async_notify


def build_notifier(notifier_class: Any, kwargs: Mapping[str, Any], context: Mapping[str, Any]) -> Any:
    # A notifier renders its template fields itself. Rendering them here too would run users' text as a template.
    fields = notifier_class.template_fields
    return notifier_class(
        **{name: copy.deepcopy(value) if name in fields else render(value, context) for name, value in kwargs.items()}
    )


async def call_target(target: Any, kwargs: Mapping[str, Any], context: Any) -> None:
    if is_notifier(target):
        notifier = build_notifier(target, kwargs, context)
        notifier.context = context
        await notifier
        return
    # A dotted path can name a plain function, which a worker then calls.
    result = target(context, **render(dict(kwargs), context))
    refuse_factory(await result if inspect.isawaitable(result) else result)


def refuse_factory(result: object) -> None:
    """A callback that returns another callback has sent nothing, and must not count as delivered."""
    if inspect.isfunction(result) or is_notifier(result) or isinstance(result, (functools.partial, TriggererCallback)):
        raise CallbackError("it returned a callback and sent nothing. Call it in the DAG file, and pass its result")


def render(value: Any, context: Mapping[str, Any]) -> Any:
    if isinstance(value, dict):
        return {key: render(element, context) for key, element in value.items()}
    if isinstance(value, list):
        return [render(element, context) for element in value]
    return _compile(value).render(context) if is_template(value) else value


@functools.lru_cache(maxsize=256)
def _compile(source: str) -> jinja2.Template:
    return SandboxedEnvironment(undefined=jinja2.StrictUndefined).from_string(source)
