"""
An Airflow 2 DAG, whose last line is all that it needs to keep its SLAs on Airflow 3.

Trigger it: `extract` takes 40 s, and both tasks are due 20 s after the run was.
"""

import time
from datetime import timedelta

try:
    from airflow.sdk import DAG, task
except ImportError:  # Airflow 2
    from airflow import DAG
    from airflow.decorators import task

from sla_triggers import add_sla_watcher


def sla_callback(dag, task_list, blocking_task_list, slas, blocking_tis):
    print(f"Late in {dag.dag_id}:\n{task_list}\nBlocked by {blocking_tis[0].task_id}: {blocking_tis[0].log_url}")


with DAG(
    "sla_from_airflow_2",
    schedule=None,
    default_args={"sla": timedelta(seconds=20)},
    sla_miss_callback=sla_callback,
    tags=["sla"],
) as dag:

    @task
    def extract():
        time.sleep(40)

    @task
    def report():
        print("The report is out.")

    extract() >> report()

add_sla_watcher(dag)
