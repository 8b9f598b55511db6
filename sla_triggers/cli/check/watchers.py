"""Checks that the SLAs have watchers, and that these will be running when they are needed."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from airflow.configuration import conf

from sla_triggers.adapters import clock
from sla_triggers.adapters.dags import declared_sla, is_asset_triggered, is_watcher, old_checker_runs
from sla_triggers.operators import SlaWatchOperator
from sla_triggers.reporting.health import FAIL, WARN, CheckResult
from sla_triggers.spec.time_of_day import TimeOfDay
from sla_triggers.text.names import some_of


def unwatched(dags: Iterable[Any], watchers: list[SlaWatchOperator]) -> Iterator[CheckResult]:
    watched = {
        ((watcher.watched_dag or watcher.dag).dag_id, task_id)
        for watcher in watchers
        for sla, rule in zip(watcher.slas, watcher.plan.rules, strict=True)
        if sla.watch
        for task_id in rule.tasks
    }
    for dag in dags:
        task_ids = [
            task.task_id
            for task in dag.tasks
            if not is_watcher(task) and declared_sla(task) and (dag.dag_id, task.task_id) not in watched
        ]
        if task_ids:
            old = old_checker_runs(dag)
            who = (
                "only Airflow 2's own checker watches, which misses first and manual runs" if old else "nothing watches"
            )
            text = f"DAG {dag.dag_id} has an sla= that {who}: {some_of(task_ids)}."
            yield CheckResult(WARN if old else FAIL, text, "Call add_sla_watcher(dag) after its last task.")


def ended_early(watchers: list[SlaWatchOperator]) -> Iterator[CheckResult]:
    for watcher in watchers:
        if watcher.execution_timeout:
            text = (
                f"Watcher {watcher.task_id} of DAG {watcher.dag_id} has an execution_timeout, which can end its wait."
            )
            yield CheckResult(WARN, text, "Drop it; in a cluster policy, pass over tasks with is_sla_watcher.")


def paused_companions(watchers: list[SlaWatchOperator], paused: set[str]) -> Iterator[CheckResult]:
    for watcher in watchers:
        if watcher.companion_of and watcher.dag_id in paused:
            text = f"Companion DAG {watcher.dag_id} is paused, so nothing watches {watcher.companion_of.dag_id}."
            yield CheckResult(FAIL, text, f"Run `airflow dags unpause {watcher.dag_id}`.")


def starting_late(watchers: list[SlaWatchOperator]) -> Iterator[CheckResult]:
    for watcher in watchers:
        where = f"Watcher {watcher.task_id} of DAG {watcher.dag_id}"
        if is_asset_triggered(watcher.dag) and any(isinstance(sla.deadline, TimeOfDay) for sla in watcher.slas):
            text = f"{where} has a time of day, and is silent if the DAG's assets are never updated."
            yield CheckResult(WARN, text, "Give the SLA to monitor_dag.")


def skipped_files(bag: Any) -> Iterator[CheckResult]:
    """Airflow parses only the files that have the word "airflow", and "dag" or "asset"."""
    if conf.getboolean("core", "dag_discovery_safe_mode"):
        for file in sorted(Path(bag.dag_folder).rglob("*.py")):
            text = file.read_bytes().lower()
            if (
                b"sla_triggers" in text
                and b"airflow" not in text
                and re.search(rb"(load_monitors|monitor_dag)\(", text)
            ):
                fix = 'Add a comment such as "# The SLA monitors of this Airflow, a DAG for each file".'
                yield CheckResult(FAIL, f'Airflow skips {file}, because it lacks the word "airflow".', fix)
            elif b"load_monitors(" in text and b"dag" not in text and b"asset" not in text:
                yield CheckResult(
                    FAIL, f'Airflow skips {file}, because it lacks the word "DAG".', "Add it in a comment."
                )


def holidays_run_out(watchers: list[SlaWatchOperator]) -> Iterator[CheckResult]:
    for watcher in watchers:
        for sla in watcher.slas:
            lists = getattr(sla.deadline or sla.during, "holidays", None), sla.days_off and sla.days_off.dates
            for last in (max(one) for one in lists if one and isinstance(one, frozenset)):
                if last < clock.now().date():
                    text = f'The holidays of SLA "{sla.name}" in DAG {watcher.dag_id} ran out on {last}.'
                    yield CheckResult(WARN, text, 'Add the next ones, or give a code such as "GB-ENG".')
