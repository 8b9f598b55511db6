"""Checks that the watchers can get a triggerer and a worker."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from airflow.models.pool import Pool
from airflow.utils.session import create_session
from sqlalchemy import select

from sla_triggers.adapters.dags import can_run_at_once
from sla_triggers.adapters.trigger_routing import Routing, routings_in_use, routings_of
from sla_triggers.operators import SlaWatchOperator
from sla_triggers.reporting.health import FAIL, WARN, CheckResult
from sla_triggers.text.names import some_of


def without_triggerer(watchers: list[SlaWatchOperator]) -> Iterator[CheckResult]:
    """Airflow does not record which queue or team a triggerer serves. Only the triggers that it has taken show it."""
    needed: dict[Routing, set[str]] = defaultdict(set)
    for watcher in watchers:
        for routing in routings_of(watcher):
            needed[routing].add(watcher.dag_id)
    taken, waiting = routings_in_use() if needed else (set(), set())
    for routing, dag_ids in needed.items():
        who, command = f"the watchers of {some_of(sorted(dag_ids))}", f"`airflow triggerer{routing.flags}`"
        if routing in waiting - taken:
            yield CheckResult(FAIL, f"No triggerer takes the triggers {routing}, as {who} need.", f"Run {command}.")
        elif routing not in taken:
            text = f"Nothing shows that a triggerer takes the triggers {routing}, as {who} need."
            yield CheckResult(WARN, text, f"Make sure that {command} is running.")


def without_slot(watchers: list[SlaWatchOperator]) -> Iterator[CheckResult]:
    with create_session() as session:
        slots = {name: count for name, count in session.execute(select(Pool.pool, Pool.slots))}  # noqa: C416
    for watcher in watchers:
        where = f"Watcher {watcher.task_id} of DAG {watcher.dag_id}"
        if not slots.get(watcher.pool):
            text = f"{where} is in pool {watcher.pool}, which has no slots or does not exist."
            yield CheckResult(FAIL, text, f"Run `airflow pools set {watcher.pool} 8 watchers`, or use another pool.")
        limit, plan = watcher.dag.max_active_tasks, watcher.plan
        if not all(one.path for one in plan.recipients) and can_run_at_once(watcher.dag) >= limit:
            text = f"{where} has plain callbacks, which wait while its tasks use up max_active_tasks ({limit})."
            yield CheckResult(WARN, text, "Use a TriggererCallback, or raise max_active_tasks.")
