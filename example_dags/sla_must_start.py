"""
A task must have started by a certain time, however long it then takes.

Trigger it: `load` waits 40 s for its input, and must start within 20 s.
"""

import time

try:
    from airflow.sdk import DAG, task
except ImportError:  # Airflow 2
    from airflow import DAG
    from airflow.decorators import task

from sla_triggers import SlaWatchOperator


def page(context):
    print("PAGE:", context["sla"].summary)


with DAG("sla_must_start", schedule=None, tags=["sla"]):

    @task
    def wait_for_input():
        time.sleep(40)

    @task
    def load():
        print("Loading.")

    wait_for_input() >> load()

    SlaWatchOperator(task_id="sla", sla="20s", watch="load", until="started", on_sla_miss_callback=page)
