"""
A whole run must finish within a time of its start.

Trigger it: the run takes over 40 s against an SLA of 20 s. The alert is in the log of the task `sla`.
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


with DAG("sla_run_start", schedule=None, tags=["sla"]):

    @task
    def load():
        time.sleep(40)

    @task
    def report():
        print("The report is out.")

    load() >> report()

    SlaWatchOperator(task_id="sla", sla="20s", on_sla_miss_callback=[page])
