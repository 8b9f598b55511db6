"""
Airflow 2's `sla=`: a task must finish within a time of when its run was due to start.

Unpause or trigger it: `report` is quick, but it waits 40 s for `extract`, against an SLA of 20 s.
"""

import time
from datetime import datetime, timezone

try:
    from airflow.sdk import DAG, task
except ImportError:  # Airflow 2
    from airflow import DAG
    from airflow.decorators import task

from sla_triggers import SlaWatchOperator


def page(context):
    alert = context["sla"]
    print(f"{alert.name} is late, blocked by", [blocker.task_id for blocker in alert.blocking])


with DAG(
    "sla_scheduled_start",
    schedule="0 2 * * *",
    start_date=datetime(2026, 1, 1, tzinfo=timezone.utc),
    catchup=False,
    tags=["sla"],
):

    @task
    def extract():
        time.sleep(40)

    @task
    def report():
        print("The report is out.")

    extract() >> report()

    SlaWatchOperator(task_id="sla", sla="20s", watch="report", since="scheduled_start", on_sla_miss_callback=page)
