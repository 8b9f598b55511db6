"""
A time limit on a task that alerts, and unlike `execution_timeout` lets the task finish.

Trigger it: of three files, the last takes 50 s against a limit of 25 s.
"""

import time

try:
    from airflow.sdk import DAG, task
except ImportError:  # Airflow 2
    from airflow import DAG
    from airflow.decorators import task

from sla_triggers import SlaWatchOperator


def page(context):
    print("Too slow:", [(late.task_id, late.map_index) for late in context["sla"].tasks])


with DAG("sla_task_start", schedule=None, tags=["sla"]):

    @task
    def load(seconds):
        time.sleep(seconds)

    loads = load.expand(seconds=[1, 1, 50])

    SlaWatchOperator(task_id="sla", sla="25s", watch=loads, since="task_start", on_sla_miss_callback=page)
