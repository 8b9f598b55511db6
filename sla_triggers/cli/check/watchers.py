"""Checks that the SLAs have watchers, and that these will be running when they are needed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from sla_triggers.adapters.dags import declared_sla, is_asset_triggered, is_watcher, old_checker_runs, ways_to_end_early
from sla_triggers.cli.check.result import FAIL, WARN, CheckResult
from sla_triggers.model.names import some_of
from sla_triggers.model.time_of_day import TimeOfDay
from sla_triggers.operators import SlaWatchOperator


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


def ended_early(watchers: list[SlaWatchOperator], paused: set[str], monitored: set[str]) -> Iterator[CheckResult]:
    covered = monitored | {
        watcher.companion_of.dag_id for watcher in watchers if watcher.companion_of and watcher.dag_id not in paused
    }
    for watcher in watchers:
        for hazard in ways_to_end_early(watcher.dag, watcher.plan) if watcher.dag_id not in covered else ():
            text = f"Watcher {watcher.task_id} of DAG {watcher.dag_id} can be silenced: {hazard}."
            yield CheckResult(FAIL, text, "Watch it from outside with monitor_dag, or drop that setting.")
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
        if parents := sorted(watcher.upstream_task_ids):
            text = f"{where} has an edge from {some_of(parents)}, so it is silent while that is late or failed."
            yield CheckResult(FAIL, text, "Remove the edge; name the tasks in watch= instead.")
        if is_asset_triggered(watcher.dag) and any(isinstance(sla.deadline, TimeOfDay) for sla in watcher.slas):
            text = f"{where} has a time of day, and is silent if the DAG's assets are never updated."
            yield CheckResult(WARN, text, "State the promise in monitor_dag.")
