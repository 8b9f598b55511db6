"""
A callback of your own that needs no worker slot. For Slack, PagerDuty, mail or a webhook, see sla_notify.py.

Copy plugins/sla_example_alerts.py to Airflow's plugins folder, restart the triggerer, and trigger this DAG.
"""

import time

try:
    from airflow.sdk import DAG, task
except ImportError:  # Airflow 2
    from airflow import DAG
    from airflow.decorators import task

from sla_triggers import SlaWatchOperator, TriggererCallback

with DAG("sla_no_worker", schedule=None, tags=["sla"]):

    @task
    def load():
        time.sleep(40)

    load()

    page = TriggererCallback("sla_example_alerts.page", team="on call for {{ dag_id }}")
    SlaWatchOperator(task_id="sla", sla="20s", on_sla_miss_callback=page)
