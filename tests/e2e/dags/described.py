"""Airflow DAGs for test_metadata_contract.py."""

from datetime import timedelta

import pendulum
from airflow.sensors.python import PythonSensor
from probes import Asset, AssetAlias, ExternalTaskSensor, Quick, TaskGroup, TriggerDagRunOperator, Work, manual, task

from sla_triggers import SlaWatchOperator


def is_there(item):
    return True


with manual("described", tags=["contract"]):
    with TaskGroup("loads", prefix_group_id=False) as loads:
        for name in "abc":
            Quick(task_id=name)
    loads >> Quick(task_id="publish", outlets=[Asset("described")])

with manual("described_consumer", schedule=[Asset("described")]):
    Quick(task_id="work")

with manual("described_cron", schedule="0 2 * * *", start_date=pendulum.datetime(2024, 1, 1, tz="Asia/Tokyo")):
    PythonSensor(task_id="wait", python_callable=bool, mode="reschedule") >> Quick(task_id="tidy").as_teardown()
    PythonSensor.partial(task_id="each", python_callable=bool).expand(op_args=[[1], [2]])
    task.sensor(is_there, task_id="decorated")(1)
    task.sensor(is_there, task_id="each_decorated").expand(item=[1, 2])
    SlaWatchOperator(task_id="sla", sla="1h")

with manual("described_interval", schedule=timedelta(minutes=90)):
    Quick(task_id="work")

with manual("undisclosed"):
    Quick(task_id="first", outlets=[Asset("undisclosed")]) >> Work(task_id="work")


class ThroughAlias(Quick):
    def execute(self, context):
        context["outlet_events"][self.outlets[0]].add(Asset("linked"))


with manual("linking", params={"other": "linked_trigger"}):
    ThroughAlias(task_id="write", outlets=[AssetAlias("linked_tables")])
    TriggerDagRunOperator(task_id="start", trigger_dag_id="{{ params.other }}")
    Quick(task_id="declare", outlets=[Asset("linked_source")])

with manual("linked_trigger"):
    ExternalTaskSensor(task_id="wait", external_dag_id="linking", external_task_id="write")
    TriggerDagRunOperator(task_id="never", trigger_dag_id="{{ ds }}")
    TriggerDagRunOperator(task_id="plain", trigger_dag_id="linked_alias")

with manual("linked_alias", schedule=[AssetAlias("linked_tables")]):
    Quick(task_id="work")

source = Asset.ref(name="linked_source") if hasattr(Asset, "ref") else Asset("linked_source")
with manual("linked_reference", schedule=[source], is_paused_upon_creation=False):
    Quick(task_id="work")
