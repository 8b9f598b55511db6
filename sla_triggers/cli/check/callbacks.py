"""Checks that the callbacks exist, can be imported, and have what they need."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import json
import pkgutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jinja2
from jinja2 import meta, nodes
from jinja2.sandbox import SandboxedEnvironment

from sla_triggers.adapters import config
from sla_triggers.adapters.classes import AirflowNotFoundException, BaseHook
from sla_triggers.judge.alert import SlaAlert
from sla_triggers.operators import SlaWatchOperator
from sla_triggers.reporting.health import FAIL, WARN, CheckResult
from sla_triggers.spec.callbacks import TriggererCallback, accepts, is_notifier, name_of
from sla_triggers.spec.choices import Event
from sla_triggers.spec.sla import UNSET, callbacks_of
from sla_triggers.text.durations import is_template
from sla_triggers.text.errors import nearest
from sla_triggers.text.names import some_of

#: All that a ``TriggererCallback``'s templates get.
_IN_TRIGGERER = frozenset({"sla", "dag_id", "run_id", "logical_date", "ds"})


def _callbacks(watchers: list[SlaWatchOperator]) -> Iterator[tuple[str, Any]]:
    """Each callback once per DAG, with that DAG's id."""
    found = {
        (watcher.dag_id, id(callback)): getattr(callback, "wrapped", callback)
        for watcher in watchers
        for sla in watcher.slas
        for event in Event
        for callback in callbacks_of(sla, event).values()
    } | {(watcher.dag_id, id(one)): one for watcher in watchers for one in getattr(watcher, "heartbeat", ())}
    return ((dag_id, callback) for (dag_id, _), callback in found.items())


def _arguments(callback: Any) -> Mapping[str, Any]:
    """Return what a callback is set up with, as far as that can be seen from outside."""
    if isinstance(callback, functools.partial):
        return callback.keywords
    if not isinstance(callback, TriggererCallback):
        return vars(callback) if is_notifier(callback) else {}
    try:
        target = pkgutil.resolve_name(callback.path) if isinstance(callback.target, str) else callback.target
        parameters = inspect.signature(target).parameters
    except Exception:  # `unimportable` reports it.
        return callback.kwargs
    return {name: one.default for name, one in parameters.items()} | dict(callback.kwargs)


def missing(watchers: list[SlaWatchOperator]) -> Iterator[CheckResult]:
    for watcher in (one for one in watchers if not one.plan.load_error):
        for problem in watcher.migration_problems:
            yield CheckResult(FAIL, problem, "Correct the callback.")
        # An explicit [] is meant, and so is an SLA that is there to fail its watcher.
        names = [str(sla.name) for sla in watcher.slas if sla.on_sla_miss_callback is UNSET]
        if names and not watcher.options.fail_on_miss:
            text = f"Watcher {watcher.task_id} of DAG {watcher.dag_id} tells nobody of a miss of: {some_of(names)}."
            yield CheckResult(FAIL, text, "Add on_sla_miss_callback, or pass [] to only record it.")
        if names := [
            str(sla.name)
            for sla in watcher.slas
            if (sla.predict or sla.warn_before) and sla.on_sla_warning_callback is UNSET
        ]:
            text = (
                f"Watcher {watcher.task_id} of DAG {watcher.dag_id} tells nobody of the warnings of: {some_of(names)}."
            )
            yield CheckResult(WARN, text, "Add on_sla_warning_callback.")


def unknown_connections(watchers: list[SlaWatchOperator]) -> Iterator[CheckResult]:
    users: dict[str, set[str]] = defaultdict(set)
    for dag_id, callback in _callbacks(watchers):
        for name, value in _arguments(callback).items():
            if name.endswith("conn_id") and isinstance(value, str) and not is_template(value):
                users[value].add(f"{name_of(callback)} of DAG {dag_id}")
    for conn_id, names in users.items():
        try:
            BaseHook.get_connection(conn_id)
        except AirflowNotFoundException:
            text = f"Connection {conn_id} does not exist, and is needed by {some_of(sorted(names))}."
            yield CheckResult(FAIL, text, f"Correct the id, or run `airflow connections add {conn_id} ...`.")


def bad_templates(watchers: list[SlaWatchOperator]) -> Iterator[CheckResult]:
    for dag_id, callback in _callbacks(watchers):
        in_triggerer = isinstance(callback, TriggererCallback)
        fields = getattr(callback, "template_fields", ())
        values = callback.kwargs if in_triggerer else [getattr(callback, name, None) for name in fields]
        for template in _templates_in(values):
            for problem, fix in _mistakes(template, in_triggerer=in_triggerer):
                yield CheckResult(FAIL, f"A template of {name_of(callback)} in DAG {dag_id} {problem}.", fix)


def _templates_in(value: Any) -> Iterator[str]:
    if isinstance(value, (Mapping, list, tuple)):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _templates_in(item)
    elif is_template(value):
        yield value


def _mistakes(template: str, *, in_triggerer: bool) -> Iterator[tuple[str, str]]:
    try:
        tree = SandboxedEnvironment(extensions=["jinja2.ext.do"]).parse(template)
        # On a worker the DAG can add names and filters of its own.
        undeclared = meta.find_undeclared_variables(tree) if in_triggerer else set()
    except jinja2.TemplateSyntaxError as error:
        yield f"is not valid Jinja: {error}", "Correct it."
        return
    known = [one.name for one in dataclasses.fields(SlaAlert)]
    for node in tree.find_all(nodes.Getattr):
        if isinstance(node.node, nodes.Name) and node.node.name == "sla" and node.attr not in known:
            yield f"uses sla.{node.attr}, which no alert has", f"The nearest is sla.{nearest(node.attr, known)}."
    for name in sorted(undeclared - _IN_TRIGGERER):
        yield f"uses {name}, which the triggerer does not have", f"Use only {', '.join(sorted(_IN_TRIGGERER))}."


def bad_settings() -> Iterator[CheckResult]:
    for level, read in ((WARN, config.retry_for), (FAIL, config.callback_timeout)):
        try:
            read()
        except Exception as error:
            yield CheckResult(level, str(error), "Correct it under [sla_triggers].")


def any_for_triggerer(watchers: list[SlaWatchOperator]) -> bool:
    return any(isinstance(one, TriggererCallback) for _, one in _callbacks(watchers))


def unimportable(watchers: list[SlaWatchOperator]) -> Iterator[CheckResult]:
    for dag_id, one in _callbacks(watchers):
        # The keywords of a target that is given by its path are not checked when the DAG is parsed.
        if isinstance(one, TriggererCallback) and isinstance(one.target, str) and _resolves(one.path):
            target = pkgutil.resolve_name(one.path)
            if callable(target) and not accepts(target, 0 if is_notifier(target) else 1, one.kwargs):
                known = inspect.signature(target).parameters
                hints = "".join(
                    f" For {key}, the nearest is {nearest(key, known)}." for key in one.kwargs.keys() - known
                )
                text = f"{one.path} of DAG {dag_id} cannot be called with the keywords {sorted(one.kwargs)}."
                yield CheckResult(FAIL, text, f"Match its signature.{hints}")
    users = {(dag_id, one.path): one for dag_id, one in _callbacks(watchers) if isinstance(one, TriggererCallback)}
    problems = import_as_the_triggerer({path for _, path in users})
    for (dag_id, path), callback in users.items():
        if path in problems:
            falls_back = not isinstance(callback.target, str) or _resolves(path)
            effect = "so its alerts wait for a worker" if falls_back else "nor can a worker, so its alerts are lost"
            text = f"The triggerer cannot run {path} of DAG {dag_id}, {effect}."
            yield CheckResult(WARN if falls_back else FAIL, text, f"{problems[path][0].upper()}{problems[path][1:]}.")


def _resolves(path: str) -> bool:
    try:
        pkgutil.resolve_name(path)
    except Exception:
        return False
    return True


def import_as_the_triggerer(paths: set[str]) -> Mapping[str, str]:
    """
    Return why the triggerer cannot run a target, by its path.

    It uses a new process, because parsing has put the DAG folders on this one's path, and the triggerer has none.
    """
    if not paths:
        return {}
    with tempfile.TemporaryDirectory() as empty:
        answer = Path(empty, "problems.json")
        subprocess.run([sys.executable, "-m", "sla_triggers.cli.import_probe", answer, *paths], cwd=empty, check=True)
        return dict(json.loads(answer.read_text()))
