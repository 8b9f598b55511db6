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
    """Return the ids of the DAGs that each SLA covers, by the SLA's name. An asset stands for its producers."""
    catalog = _catalog_of(dags)
    dag_ids = defaultdict[str, set[str]](set)
    for rule in monitor.plan.rules:
        if rule.dags or rule.assets:
            subjects, _ = subjects_of(rule, catalog, monitor.dag_id)
            for subject in subjects:
                if subject.is_asset:
                    dag_ids[rule.name].update(dag_id for dag_id, _ in catalog.producers(subject.name))
                else:
                    dag_ids[rule.name].add(subject.name)
    return dag_ids


def _catalog_of(dags: Collection[Any]) -> Catalog:
    producers = defaultdict(list)
    for dag in dags:
        for task in dag.tasks:
            for name, uri in assets_in(task.outlets).items():
                producers[name, uri].append((task.dag_id, task.task_id))
    assets = [AssetInfo(number, name, uri, tuple(producers[name, uri])) for number, (name, uri) in enumerate(producers)]
    catalog = Catalog((), {})
    catalog.dags = {dag.dag_id: DagInfo(dag.dag_id, frozenset(dag.tags or ())) for dag in dags}
    catalog.take_over((), assets)
    return catalog


def is_monitor(task: Any) -> bool:
    return isinstance(task, SlaMonitorOperator)
