"""A watcher's trigger keeps its run from the context that Airflow builds for it, and not the DAG."""

import gc
import uuid
import weakref
from datetime import datetime, timezone

import pytest

from sla_triggers import SlaWatchOperator
from sla_triggers.triggers import SlaDeadlineTrigger
from tests.harness.versions import VERSION

pytestmark = pytest.mark.skipif(VERSION < (3, 3), reason="earlier versions give a trigger no context")


def test_the_dag_is_freed_while_airflow_still_holds_the_context_and_the_task_instance():
    from airflow.executors.workloads.task import TaskInstanceDTO
    from airflow.jobs.triggerer_job_runner import TriggerRunner
    from airflow.sdk import DAG, BaseOperator
    from airflow.serialization.serialized_objects import DagSerialization

    with DAG("sales", schedule=None) as dag:
        BaseOperator(task_id="work")
        watcher = SlaWatchOperator(task_id="sla", sla="1h")
    ids = {"dag_id": "sales", "run_id": "r1"}
    row = {"id": uuid.uuid4(), "dag_version_id": uuid.uuid4(), "task_id": "sla", "try_number": 1}
    row |= {"map_index": -1, "pool_slots": 1, "queue": "default", "priority_weight": 1}
    run = dict.fromkeys(["logical_date", "data_interval_start", "data_interval_end", "end_date", "partition_key"])
    run |= dict.fromkeys(["run_after", "start_date"], datetime(2026, 1, 1, tzinfo=timezone.utc))
    run |= {"run_type": "manual", "state": "running", "consumed_asset_events": []}
    ti = TriggerRunner.create_runtime_ti(TaskInstanceDTO(**ids, **row), DagSerialization.to_dict(dag), ids | run)
    trigger, context = SlaDeadlineTrigger(**watcher.start_trigger_args.trigger_kwargs), ti.get_template_context()
    trigger.task_instance, copy_of_dag = ti, weakref.ref(context["dag"])

    trigger.render_template_fields(context=context)
    gc.collect()
    assert (copy_of_dag(), trigger._dag_run.run_id, trigger.task_instance.try_number) == (None, "r1", 1)
    copy_of_run, trigger._dag_run = weakref.ref(trigger._dag_run), None
    gc.collect()
    assert copy_of_run() is None
