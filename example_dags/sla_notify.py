"""
A warning, a miss and its recovery in Slack, with no callback to write and no worker slot needed.

Add the Connection `slack_default`, of type slackwebhook, with the URL as its password. Then trigger this DAG.
"""

import time

try:
    from airflow.sdk import DAG, task
except ImportError:  # Airflow 2
    from airflow import DAG
    from airflow.decorators import task

from sla_triggers import SlaWatchOperator

with DAG("sla_notify", schedule=None, tags=["sla"]):

    @task
    def load():
        time.sleep(50)

    load()

    SlaWatchOperator(task_id="sla", sla="35s", warn_before="15s", notify="slack_default")
