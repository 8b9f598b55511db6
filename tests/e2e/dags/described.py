"""Airflow DAGs for test_metadata_contract.py."""

from datetime import timedelta

import pendulum
from airflow.sensors.python import PythonSensor
from probes import Asset, Quick, TaskGroup, Work, manual

from sla_triggers import SlaWatchOperator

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
    SlaWatchOperator(task_id="sla", sla="1h")

with manual("described_interval", schedule=timedelta(minutes=90)):
    Quick(task_id="work")

with manual("undisclosed"):
    Quick(task_id="first", outlets=[Asset("undisclosed")]) >> Work(task_id="work")
