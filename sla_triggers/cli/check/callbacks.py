"""Checks that the callbacks exist, can be imported, and have what they need."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import itertools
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
from sla_triggers.adapters.mail import describe_mail_route, try_mail_route
from sla_triggers.adapters.secrets import redact
from sla_triggers.cli.check.watching import describe_watcher
from sla_triggers.declare.task_slas import task_email
from sla_triggers.judge.alert import SlaAlert
from sla_triggers.operators import SlaWatchOperator
from sla_triggers.reporting.health import FAIL, OK, WARN, CheckResult
from sla_triggers.spec.callbacks import TriggererCallback, accepts, callback_name, is_notifier
from sla_triggers.spec.choices import Event
from sla_triggers.spec.sla import UNSET, callbacks_of
from sla_triggers.text.durations import is_template
from sla_triggers.text.errors import nearest
from sla_triggers.text.masking import describe_error
from sla_triggers.text.names import short_list

#: The only names that a ``TriggererCallback``'s templates get.
_NAMES_IN_TRIGGERER = frozenset({"sla", "dag_id", "run_id", "logical_date", "ds"})


def _callbacks(watchers: list[SlaWatchOperator]) -> list[tuple[str, Any]]:
    """Return each callback once per DAG, with that DAG's id."""
    by_identity = {}
    for watcher in watchers:
        for sla, event in itertools.product(watcher.slas, Event):
            for callback in callbacks_of(sla, event).values():
                by_identity[watcher.dag_id, id(callback)] = getattr(callback, "wrapped", callback)
    for watcher in watchers:
        for callback in getattr(watcher, "heartbeat", ()):
            by_identity[watcher.dag_id, id(callback)] = callback
    return [(dag_id, callback) for (dag_id, _), callback in by_identity.items()]


def triggerer_callbacks(watchers: list[SlaWatchOperator]) -> list[tuple[str, TriggererCallback]]:
    return [(dag_id, callback) for dag_id, callback in _callbacks(watchers) if isinstance(callback, TriggererCallback)]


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
    return {name: parameter.default for name, parameter in parameters.items()} | dict(callback.kwargs)


def missing(watchers: list[SlaWatchOperator]) -> Iterator[CheckResult]:
    for watcher in watchers:
        if watcher.plan.load_error:
            continue
        for problem in watcher.migration_problems:
            yield CheckResult(FAIL, problem, "Correct the callback.")
        # An explicit [] is deliberate, and so is an SLA that is there only to fail its watcher.
        names = [str(sla.name) for sla in watcher.slas if sla.on_sla_miss_callback is sla.notify is UNSET]
        if names and not watcher.options.fail_on_miss:
            text = f"{describe_watcher(watcher)} tells nobody of a miss of: {short_list(names)}."
            yield CheckResult(FAIL, text, "Add notify or on_sla_miss_callback, or pass [] to only record it.")
        slas_that_warn = [sla for sla in watcher.slas if (sla.predict or sla.warn_before) and sla.notify is UNSET]
        if names := [str(sla.name) for sla in slas_that_warn if sla.on_sla_warning_callback is UNSET]:
            text = f"{describe_watcher(watcher)} tells nobody of the warnings of: {short_list(names)}."
            yield CheckResult(WARN, text, "Add notify or on_sla_warning_callback.")


def unknown_connections(watchers: list[SlaWatchOperator]) -> Iterator[CheckResult]:
    users: dict[str, set[str]] = defaultdict(set)
    for dag_id, callback in _callbacks(watchers):
        for name, value in _arguments(callback).items():
            if name.endswith("conn_id") and isinstance(value, str) and not is_template(value):
                users[value].add(f"{callback_name(callback)} of DAG {dag_id}")
    for conn_id, names in users.items():
        try:
            BaseHook.get_connection(conn_id)
        except AirflowNotFoundException:
            text = f"Connection {conn_id} does not exist, and is needed by {short_list(sorted(names))}."
            yield CheckResult(FAIL, text, f"Correct the id, or run `airflow connections add {conn_id} ...`.")


def bad_templates(watchers: list[SlaWatchOperator]) -> Iterator[CheckResult]:
    for dag_id, callback in _callbacks(watchers):
        in_triggerer = isinstance(callback, TriggererCallback)
        fields = getattr(callback, "template_fields", ())
        values = callback.kwargs if in_triggerer else [getattr(callback, name, None) for name in fields]
        for template in _templates_in(values):
            for problem, fix in _mistakes(template, in_triggerer=in_triggerer):
                yield CheckResult(FAIL, f"A template of {callback_name(callback)} in DAG {dag_id} {problem}.", fix)


def _templates_in(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, (list, tuple)):
        for element in value:
            yield from _templates_in(element)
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
    alert_fields = [field.name for field in dataclasses.fields(SlaAlert)] + ["details"]
    for node in tree.find_all(nodes.Getattr):
        if isinstance(node.node, nodes.Name) and node.node.name == "sla" and node.attr not in alert_fields:
            yield f"uses sla.{node.attr}, which no alert has", f"The nearest is sla.{nearest(node.attr, alert_fields)}."
    for name in sorted(undeclared - _NAMES_IN_TRIGGERER):
        yield f"uses {name}, which the triggerer does not have", f"Use only {', '.join(sorted(_NAMES_IN_TRIGGERER))}."


def mail_route(watchers: list[SlaWatchOperator]) -> Iterator[CheckResult]:
    """Check that the e-mail of a migrated ``sla=`` can get out."""
    dag_ids = {
        watcher.dag_id
        for watcher in watchers
        for sla in watcher.slas
        if task_email in callbacks_of(sla, Event.MISS).values()
    }
    if not dag_ids:
        return
    route = describe_mail_route()
    try:
        try_mail_route()
    except Exception as error:
        cause = describe_error(error, redact)
        text = f"The SLA e-mail of {short_list(sorted(dag_ids))} cannot go through {route}: {cause}"
        yield CheckResult(FAIL, text, "Correct that route, which Airflow's failure mail also takes.")
    else:
        yield CheckResult(OK, f"SLA e-mail goes through {route}. `sla-triggers test-alert` sends a sample.")


def bad_settings() -> Iterator[CheckResult]:
    for level, read_setting in ((WARN, config.retry_for), (FAIL, config.callback_timeout)):
        try:
            read_setting()
        except Exception as error:
            yield CheckResult(level, str(error), "Correct it under [sla_triggers].")


def unimportable(watchers: list[SlaWatchOperator]) -> Iterator[CheckResult]:
    for dag_id, callback in triggerer_callbacks(watchers):
        yield from _wrong_keywords(dag_id, callback)
    by_dag_and_path = {(dag_id, callback.path): callback for dag_id, callback in triggerer_callbacks(watchers)}
    errors = triggerer_import_errors({path for _, path in by_dag_and_path})
    for (dag_id, path), callback in by_dag_and_path.items():
        if error := errors.get(path):
            worker_can_run = not isinstance(callback.target, str) or _resolves(path)
            effect = "so its alerts wait for a worker" if worker_can_run else "nor can a worker, so its alerts are lost"
            text = f"The triggerer cannot run {path} of DAG {dag_id}, {effect}."
            yield CheckResult(WARN if worker_can_run else FAIL, text, f"{error[0].upper()}{error[1:]}.")


def _wrong_keywords(dag_id: str, callback: TriggererCallback) -> Iterator[CheckResult]:
    """The keywords of a target that is given by its path are not checked when the DAG is parsed."""
    if not (isinstance(callback.target, str) and _resolves(callback.path)):
        return
    target = pkgutil.resolve_name(callback.path)
    positional_count = 0 if is_notifier(target) else 1  # A function also gets the context.
    if callable(target) and not accepts(target, positional_count, callback.kwargs):
        known = inspect.signature(target).parameters
        hints = "".join(f" For {key}, the nearest is {nearest(key, known)}." for key in callback.kwargs.keys() - known)
        text = f"{callback.path} of DAG {dag_id} cannot be called with the keywords {sorted(callback.kwargs)}."
        yield CheckResult(FAIL, text, f"Match its signature.{hints}")


def _resolves(path: str) -> bool:
    try:
        pkgutil.resolve_name(path)
    except Exception:
        return False
    return True


def triggerer_import_errors(paths: set[str]) -> Mapping[str, str]:
    """
    Return why the triggerer cannot run a target, by its path.

    The test runs in a new process. Parsing has put the DAG folders on this process's path, and a triggerer lacks them.
    """
    if not paths:
        return {}
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "problems.json")
        subprocess.run([sys.executable, "-m", "sla_triggers.cli.import_probe", answer, *paths], cwd=folder, check=True)
        return dict(json.loads(answer.read_text()))
