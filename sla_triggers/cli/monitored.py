"""Which DAGs a monitor watches, as far as the DAG files tell."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from sla_triggers.declare.monitor import SlaMonitorOperator
from sla_triggers.model.metadata import DagInfo
from sla_triggers.monitor.catalog import Catalog
from sla_triggers.monitor.selection import subjects_of


def monitored_by(monitor: Any, dags: Iterable[Any]) -> dict[str, set[str]]:
    """Return the DAG ids by the name of the SLA."""
    catalog = Catalog((), {})
    catalog.dags = {dag.dag_id: DagInfo(dag.dag_id, frozenset(dag.tags or ())) for dag in dags}
    return {
        rule.name: {subject.name for subject in subjects_of(rule, catalog, monitor.dag_id)[0]}
        for rule in monitor.plan.rules
        if rule.dags
    }


def is_monitor(task: Any) -> bool:
    return isinstance(task, SlaMonitorOperator)
