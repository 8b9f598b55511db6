"""Gives the ``sla=`` of an Airflow 2 DAG a watcher."""

from __future__ import annotations

import html
import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any

from sla_triggers.adapters.classes import DAG
from sla_triggers.adapters.dags import (
    declared_sla,
    graph_of,
    is_watcher,
    refuse_bad_templates,
    require_dag,
    switch_off_sla_checker,
)
from sla_triggers.adapters.default_args import is_inherited
from sla_triggers.adapters.mail import send_mail
from sla_triggers.operators import SlaWatchOperator, slas_from
from sla_triggers.runtime.callbacks.legacy import LegacyCallback
from sla_triggers.spec.callbacks import Callbacks, parse_callbacks
from sla_triggers.spec.choices import Event, Since
from sla_triggers.spec.limits import MAX_SLAS
from sla_triggers.spec.plan import Options
from sla_triggers.spec.planning import build_plan
from sla_triggers.spec.sla import (
    RECIPIENT_KEYWORDS,
    Declared,
    Sla,
    parse_within,
    refuse_what_needs_a_monitor,
    resolve_slas,
    sla_entries,
)
from sla_triggers.text.durations import format_duration, parse_duration
from sla_triggers.text.errors import as_list, refusal
from sla_triggers.text.names import numbered

WATCHER_ID = "sla_watcher"


def add_sla_watcher(
    dag: DAG,
    *,
    sla: Declared | Sequence[Declared] | None = None,
    since: str = "scheduled_start",
    on_sla_miss_callback: Callbacks | None = None,
    **watcher_keywords: Any,
) -> SlaWatchOperator | None:
    """
    Add one watcher for every ``sla=`` among a DAG's tasks. Call it after the last task.

    Returns the watcher, or None if there is no SLA. A second call adds only the SLAs that the watcher lacks. One
    that raises changes nothing.

    :param dag: The DAG; for a ``@dag`` function, what calling it returns.
    :param sla: A duration for the whole run, from its start; or further ``Sla``s.
    :param since: The clock for the tasks' own ``sla=``. ``"task_start"`` reads each as a time limit.
    :param on_sla_miss_callback: Called beside the DAG's ``sla_miss_callback``. Default: an e-mail to the late tasks'
        ``email``.
    :param watcher_keywords: Passed to ``SlaWatchOperator``.
    """
    require_dag(dag)
    watchers = (task for task in dag.tasks if isinstance(task, SlaWatchOperator))
    existing = next((watcher for watcher in watchers if watcher.is_migrated), None)
    task_id = watcher_keywords.pop("task_id", WATCHER_ID)
    if not existing and task_id in dag.task_group.used_group_ids:
        raise refusal("task_id", task_id, f"is taken in DAG {dag.dag_id!r}", "Pass another task_id= for the watcher")

    by_duration = {} if existing else _tasks_by_duration(dag)
    slas = _task_slas(by_duration, Since.parse("since", since))
    has_work = not all(map(is_watcher, dag.tasks))
    if has_work:
        for entry in sla_entries([] if sla is None else sla):
            slas.append(entry if isinstance(entry, Sla) else Sla(parse_within("sla", entry)))
        # deadline= is the default of any Sla that has no due time. If all have one, it becomes a further SLA.
        if watcher_keywords.get("deadline") is not None and all(entry.within or entry.deadline for entry in slas):
            slas.append(Sla(deadline=watcher_keywords.pop("deadline")))
    if not slas:
        return existing
    keywords = {"sla": slas, **watcher_keywords}
    old_callbacks, problems = _old_callbacks(dag)
    if on_sla_miss_callback is not None:
        keywords[Event.MISS.argument] = _beside_old_callbacks(on_sla_miss_callback, old_callbacks)
    elif callbacks := _with_email(dag, old_callbacks):
        keywords[Event.MISS.argument] = callbacks

    if existing:
        return _extend_watcher(existing, keywords)

    # An operator joins its DAG as it is built, so whatever can be refused is refused first.
    _check_slas_fit(dag, slas_from(keywords))
    watcher = SlaWatchOperator(task_id=task_id, dag=dag, task_group=dag.task_group, **keywords)
    watcher.migrated_slas = {task.task_id: duration for duration, tasks in by_duration.items() for task in tasks}
    watcher.is_migrated = True
    watcher.migration_problems = problems
    for problem in problems:
        warnings.warn(problem, stacklevel=2)
    for migrated_id in watcher.migrated_slas:
        switch_off_sla_checker(dag.task_dict[migrated_id])
    # In a cluster policy, Airflow has already made its own call of prepare_template.
    watcher.prepare_template()
    return watcher


def _check_slas_fit(dag: DAG, slas: Sequence[Sla]) -> None:
    for sla in slas:
        refuse_what_needs_a_monitor(sla)
    build_plan(slas, graph_of(dag), Options())
    refuse_bad_templates(dag, slas)


def _extend_watcher(watcher: SlaWatchOperator, keywords: dict[str, Any]) -> SlaWatchOperator:
    default_args = watcher.dag.default_args
    inherited = {name: default_args[name] for name in RECIPIENT_KEYWORDS if is_inherited(name, default_args.get(name))}
    known = {sla.name: sla for sla in watcher.slas}
    added = []
    for sla in slas_from(inherited | keywords):
        refuse_what_needs_a_monitor(sla)
        if sla.name not in known:
            added.append(sla)
        elif _timing(sla) != _timing(known[sla.name]):
            problem = "is used by another SLA of this DAG's watcher"
            raise refusal("name", sla.name, problem, "Give this one its own name")
    slas = resolve_slas([*watcher.slas, *added], Sla())
    _check_slas_fit(watcher.dag, slas)
    watcher.slas = slas
    return watcher


def _timing(sla: Sla) -> tuple[object, ...]:
    return sla.within, sla.deadline, sla.watch, sla.since, sla.until


def _tasks_by_duration(dag: Any) -> dict[timedelta, list[Any]]:
    by_duration: dict[timedelta, list[Any]] = {}
    for task in dag.tasks:
        # Airflow 2 ignores a zero, as it does None.
        if not is_watcher(task) and (declared := declared_sla(task)):
            by_duration.setdefault(parse_duration(f"task {task.task_id!r}: sla", declared), []).append(task)
    return by_duration


def _task_slas(by_duration: dict[timedelta, list[Any]], since: Since) -> list[Sla]:
    slas = [Sla(duration, watch=by_duration[duration], since=since) for duration in sorted(by_duration)]
    if since != Since.TASK_START:
        # An SLA is named for its duration alone, so that it keeps its history as tasks come and go.
        origin = since.replace("_", " ")
        names = [f"tasks within {format_duration(duration)} of {origin}" for duration in sorted(by_duration)]
        return [replace(sla, name=name) for sla, name in zip(slas, numbered(names), strict=True)]
    per_task = [replace(sla, watch=target) for sla in slas for target in sla.watch]
    # A shared SLA also alerts once per task; only the reports are coarser.
    return per_task if len(per_task) < MAX_SLAS else slas


def _old_callbacks(dag: Any) -> tuple[list[Any], list[str]]:
    """Return each ``sla_miss_callback`` that can be called, and what is wrong with the others."""
    # Airflow 2 ignored an sla_miss_callback in default_args, but its author meant it to be called.
    declared = getattr(dag, "sla_miss_callback", None) or dag.default_args.get("sla_miss_callback") or []
    callbacks: list[Any] = []
    problems = []
    for entry in as_list(declared):
        try:
            for callback in parse_callbacks("sla_miss_callback", entry):
                callbacks.append(LegacyCallback(callback) if callable(callback) else callback)
        except ValueError as error:  # Such a callback never worked, and the DAG ran all the same.
            problems.append(f"DAG {dag.dag_id} has an old callback that nobody will hear from: {error}")
    return callbacks, problems


def _beside_old_callbacks(given: Callbacks, old_callbacks: list[Any]) -> list[Any]:
    """Keep each old callback that is not given again. An empty list switches the old callbacks off too."""
    new_callbacks = parse_callbacks(Event.MISS.argument, given)
    kept = [callback for callback in old_callbacks if getattr(callback, "wrapped", callback) not in new_callbacks]
    return [*kept, *new_callbacks] if new_callbacks else []


def _with_email(dag: Any, callbacks: list[Any]) -> list[Any]:
    """Add the e-mail that Airflow 2 sent for a miss, if a task that has an ``sla=`` also has an ``email``."""
    if not any(task.email for tasks in _tasks_by_duration(dag).values() for task in tasks):
        return callbacks
    inherited = dag.default_args.get(Event.MISS.argument) or []
    return [*(callbacks or parse_callbacks(Event.MISS.argument, inherited)), task_email]


def task_email(context: Any) -> None:
    """Write to the ``email`` of the late tasks; if the alert names none, to that of every task."""
    alert = context["sla"]
    tasks = context["dag"].task_dict
    late_task_ids = {task.task_id for task in alert.tasks} & tasks.keys()
    emails = [tasks[task_id].email or [] for task_id in late_task_ids or tasks]
    typed = ",".join(email if isinstance(email, str) else ",".join(email) for email in emails)
    if addresses := sorted({address.strip() for address in re.split("[,;]", typed)} - {""}):
        send_mail(addresses, f"[airflow] SLA miss on DAG={alert.dag_id}", html.escape(f"{alert.summary} {alert.url}"))
