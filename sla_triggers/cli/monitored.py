"""Which DAGs a monitor watches, as far as the DAG files tell."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from sla_triggers.adapters.dags import assets_in
from sla_triggers.declare.monitor import SlaMonitorOperator
from sla_triggers.facts.metadata import AssetInfo, DagInfo
from sla_triggers.monitor.catalog import Catalog
from sla_triggers.monitor.selection import subjects_of


def monitored_by(monitor: Any, dags: Collection[Any]) -> dict[str, set[str]]:
    """Return the DAG ids by the name of the SLA. An asset stands for its producers."""
    catalog = Catalog((), {})
    catalog.dags = {dag.dag_id: DagInfo(dag.dag_id, frozenset(dag.tags or ())) for dag in dags}
    producers: dict[tuple[str, str], list[tuple[str, str]]] = defaultdict(list)
    for task in (task for dag in dags for task in dag.tasks):
        for asset in assets_in(task.outlets).items():
            producers[asset].append((task.dag_id, task.task_id))
    catalog.take_over((), (AssetInfo(at, *asset, tuple(own)) for at, (asset, own) in enumerate(producers.items())))
    return {
        rule.name: {
            dag_id
            for one in subjects_of(rule, catalog, monitor.dag_id)[0]
            for dag_id in ([dag_id for dag_id, _ in catalog.producers(one.name)] if one.is_asset else [one.name])
        }
        for rule in monitor.plan.rules
        if rule.dags or rule.assets
    }


def is_monitor(task: Any) -> bool:
    return isinstance(task, SlaMonitorOperator)
