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
    switch_off_old_checker,
)
from sla_triggers.adapters.mail import send_mail
from sla_triggers.operators import SlaWatchOperator, slas_from
from sla_triggers.runtime.callbacks.legacy import LegacyCallback
from sla_triggers.spec.callbacks import Callbacks, TriggererCallback, parse_callbacks
from sla_triggers.spec.choices import Event, Since
from sla_triggers.spec.limits import MAX_SLAS
from sla_triggers.spec.plan import Options
from sla_triggers.spec.planning import build_plan
from sla_triggers.spec.sla import (
    Declared,
    Sla,
    complete,
    listed,
    parse_within,
    refuse_what_needs_a_monitor,
)
from sla_triggers.text.durations import format_duration, parse_duration
from sla_triggers.text.errors import refusal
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
    existing = next((one for one in watchers if one.migrated_task_ids is not None), None)
    task_id = watcher_keywords.pop("task_id", WATCHER_ID)
    if not existing and task_id in dag.task_group.used_group_ids:
        raise refusal("task_id", task_id, f"is taken in DAG {dag.dag_id!r}", "Pass another task_id= for the watcher")

    by_duration = {} if existing else tasks_by_sla(dag)
    slas = _task_slas(by_duration, Since.parse("since", since))
    if not all(map(is_watcher, dag.tasks)):
        slas += [
            one if isinstance(one, Sla) else Sla(parse_within("sla", one)) for one in listed([] if sla is None else sla)
        ]
        # Unless an Sla takes it as its default, a deadline is an SLA of its own.
        if watcher_keywords.get("deadline") is not None and all(one.within or one.deadline for one in slas):
            slas.append(Sla(deadline=watcher_keywords.pop("deadline")))
    if not slas:
        return existing
    keywords = {"sla": slas, **watcher_keywords}
    old, problems = _old_callbacks(dag)
    if on_sla_miss_callback is not None:
        given = parse_callbacks(Event.MISS.argument, on_sla_miss_callback)
        others = [one for one in old if getattr(one, "wrapped", one) not in given]
        keywords[Event.MISS.argument] = [*others, *given] if given else []
    elif old := _with_email(dag, old):
        keywords[Event.MISS.argument] = old

    if existing:
        return _extended(existing, keywords)

    for one in slas_from(keywords):
        refuse_what_needs_a_monitor(one)
    # An operator joins its DAG as it is built, so whatever can be refused is refused first.
    build_plan(slas_from(keywords), graph_of(dag), Options())
    refuse_bad_templates(dag, slas_from(keywords))
    watcher = SlaWatchOperator(task_id=task_id, dag=dag, task_group=dag.task_group, **keywords)
    migrated = [task for tasks in by_duration.values() for task in tasks]
    watcher.migrated_task_ids = frozenset(task.task_id for task in migrated)
    watcher.migrated_slas = {task.task_id: duration for duration, tasks in by_duration.items() for task in tasks}
    watcher.migration_problems = problems
    for problem in problems:
        warnings.warn(problem, stacklevel=2)
    for task in migrated:
        switch_off_old_checker(task)
    # From a cluster policy, Airflow's own call has already gone by.
    watcher.prepare_template()
    return watcher


def _extended(watcher: SlaWatchOperator, keywords: dict[str, Any]) -> SlaWatchOperator:
    inherited = {event.argument: one for event in Event if (one := watcher.dag.default_args.get(event.argument))}
    known = {sla.name: sla for sla in watcher.slas}
    added = []
    for sla in slas_from(inherited | keywords):
        refuse_what_needs_a_monitor(sla)
        if sla.name not in known:
            added.append(sla)
        elif _timing(sla) != _timing(known[sla.name]):
            raise refusal(
                "name", sla.name, "is used by another SLA of this DAG's watcher", "Give this one its own name"
            )
    slas = complete([*watcher.slas, *added], Sla())
    build_plan(slas, graph_of(watcher.dag), Options())
    refuse_bad_templates(watcher.dag, slas)
    watcher.slas = slas
    return watcher


def _timing(sla: Sla) -> tuple[object, ...]:
    return sla.within, sla.deadline, sla.watch, sla.since, sla.until


def tasks_by_sla(dag: Any) -> dict[timedelta, list[Any]]:
    found: dict[timedelta, list[Any]] = {}
    for task in dag.tasks:
        # Airflow 2 ignores a zero, as it does None.
        if not is_watcher(task) and (declared := declared_sla(task)):
            found.setdefault(parse_duration(f"task {task.task_id!r}: sla", declared), []).append(task)
    return found


def _task_slas(by_duration: dict[timedelta, list[Any]], since: Since) -> list[Sla]:
    slas = [Sla(duration, watch=by_duration[duration], since=since) for duration in sorted(by_duration)]
    if since != Since.TASK_START:
        # Named for the duration alone, so that an SLA keeps its history as tasks come and go.
        origin = since.replace("_", " ")
        names = [f"tasks within {format_duration(duration)} of {origin}" for duration in sorted(by_duration)]
        return [replace(sla, name=name) for sla, name in zip(slas, numbered(names), strict=True)]
    each = [replace(sla, watch=target) for sla in slas for target in sla.watch]
    # A shared SLA also alerts once per task; only the reports are coarser.
    return each if len(each) < MAX_SLAS else slas


def _adapted(callback: Any) -> Any:
    if isinstance(callback, TriggererCallback) or not callable(callback):
        return callback
    return LegacyCallback(callback)


def _old_callbacks(dag: Any) -> tuple[list[Any], list[str]]:
    """Return those that can be called, and what is wrong with the others. Airflow 2 ignored one in ``default_args``."""
    old = getattr(dag, "sla_miss_callback", None) or dag.default_args.get("sla_miss_callback") or []
    callbacks, problems = list[Any](), []
    for one in old if isinstance(old, (list, tuple)) else [old]:
        try:
            callbacks += map(_adapted, parse_callbacks("sla_miss_callback", one))
        except ValueError as error:  # It never worked, and the DAG ran all the same.
            problems.append(f"DAG {dag.dag_id} has an old callback that nobody will hear from: {error}")
    return callbacks, problems


def _with_email(dag: Any, callbacks: list[Any]) -> list[Any]:
    if not any(task.email for tasks in tasks_by_sla(dag).values() for task in tasks):
        return callbacks
    inherited = dag.default_args.get(Event.MISS.argument) or []
    return [*(callbacks or parse_callbacks(Event.MISS.argument, inherited)), task_email]


def task_email(context: Any) -> None:
    """Write to the ``email`` of the late tasks; if the alert names none, to that of every task."""
    alert, tasks = context["sla"], context["dag"].task_dict
    given = [tasks[one].email or [] for one in {task.task_id for task in alert.tasks} & tasks.keys() or tasks]
    typed = [text for email in given for text in ([email] if isinstance(email, str) else email)]
    if addresses := sorted({address.strip() for text in typed for address in re.split("[,;]", text)} - {""}):
        send_mail(addresses, f"[airflow] SLA miss on DAG={alert.dag_id}", html.escape(f"{alert.summary} {alert.url}"))
