"""Which DAGs a monitor watches, as far as the DAG files tell."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from sla_triggers.declare.monitor import SlaMonitorOperator
from sla_triggers.model.metadata import DagInfo
from sla_triggers.model.plan import Plan
from sla_triggers.watch.monitor.catalog import Catalog
from sla_triggers.watch.monitor.selection import subjects_of


def monitored_by(monitor: Any, dags: Iterable[Any]) -> dict[str, set[str]]:
    """Return the DAG ids by the name of the SLA."""
    plan: Plan = monitor.plan
    assert plan.monitor is not None
    catalog = Catalog((), plan.options.poke_interval)
    catalog.dags = {dag.dag_id: DagInfo(dag.dag_id, frozenset(dag.tags or ())) for dag in dags}
    return {
        name: {subject.name for subject in subjects_of(promise, catalog, monitor.dag_id)[0]}
        for name, promise in plan.monitor.promises.items()
        if promise.dags
    }


def is_monitor(task: Any) -> bool:
    return isinstance(task, SlaMonitorOperator)
