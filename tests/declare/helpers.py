from datetime import datetime, timezone
from importlib import import_module

from sla_triggers import SlaWatchOperator
from sla_triggers.adapters.classes import DAG, BaseOperator
from sla_triggers.adapters.version import AIRFLOW_3, VERSION

if AIRFLOW_3:
    from airflow.sdk import Asset, TaskGroup, task, task_group
else:
    from airflow.datasets import Dataset as Asset
    from airflow.decorators import task, task_group
    from airflow.utils.task_group import TaskGroup

__all__ = ["Asset", "TaskGroup", "task", "task_group"]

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
