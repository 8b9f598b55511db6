"""Builds DAGs, tasks and watchers for tests, with the same names on Airflow 2 and 3."""

import itertools
from datetime import datetime, timezone
from importlib import import_module

from sla_triggers import SlaWatchOperator
from sla_triggers.adapters.classes import DAG, BaseOperator
from sla_triggers.adapters.version import AIRFLOW_3, VERSION
from sla_triggers.declare.monitor import monitor_dag
from sla_triggers.testing import simulate

if AIRFLOW_3:
    from airflow.providers.standard.operators.empty import EmptyOperator as Empty
    from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
    from airflow.providers.standard.sensors.external_task import ExternalTaskSensor
    from airflow.sdk import Asset, AssetAlias, TaskGroup, task, task_group
else:
    from airflow.datasets import Dataset as Asset
    from airflow.datasets import DatasetAlias as AssetAlias
    from airflow.decorators import task, task_group
    from airflow.operators.empty import EmptyOperator as Empty
    from airflow.operators.trigger_dagrun import TriggerDagRunOperator
    from airflow.sensors.external_task import ExternalTaskSensor
    from airflow.utils.task_group import TaskGroup

__all__ = [
    "Asset",
    "AssetAlias",
    "Empty",
    "ExternalTaskSensor",
    "TaskGroup",
    "TriggerDagRunOperator",
    "task",
    "task_group",
]

FAIL_FAST = {"fail_fast" if AIRFLOW_3 else "fail_stop": True}
_serialisers = import_module("airflow.serialization.serialized_objects")
SERIALISER = _serialisers.DagSerialization if VERSION >= (3, 2) else _serialisers.SerializedDAG
START = datetime(2026, 1, 1, tzinfo=timezone.utc)


class Step(BaseOperator):
    def __init__(self, *, item=None, **kwargs):
        super().__init__(**kwargs)
        self.item = item


def new_dag(dag_id="sales", **keywords):
    return DAG(dag_id, **{"schedule": None, "start_date": START, **keywords})


def steps(*task_ids):
    return [Step(task_id=task_id) for task_id in task_ids]


def watcher(**keywords):
    return SlaWatchOperator(**{"task_id": "sla", **keywords})


def serialised(dag):
    return SERIALISER.to_dict(dag)


def chain_of_dags():
    """ingest runs at 02:00, and its asset starts model, whose asset starts publish."""
    dags, schedule = [], "0 2 * * *"
    for dag_id, asset in (("ingest", "raw"), ("model", "marts"), ("publish", "board_pack")):
        with new_dag(dag_id, schedule=schedule) as dag:
            Step(task_id="work", outlets=[Asset(asset)])
        dags.append(dag)
        schedule = [Asset(asset)]
    return dags


def play(sla, timeline, repeat_after="4h", **keywords):
    return simulate(monitor_dag("monitor", sla=sla, repeat_after=repeat_after), timeline, **keywords)


def chain(**keywords):
    """A watcher of extract >> load >> report."""
    with new_dag():
        extract, load, report = steps("extract", "load", "report")
        extract >> load >> report
        return watcher(**keywords)


def minutes(*durations):
    """The timeline in which the chain's tasks take this long."""
    ends = [0, *itertools.accumulate(60 * duration for duration in durations)]
    return dict(zip(("extract", "load", "report"), itertools.pairwise(ends), strict=False))


def told(alerts):
    return [(alert.event, alert.reason) for alert in alerts]
