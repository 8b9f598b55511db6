"""
Hear about the run that never began.

Leave `sla_companion` paused, and `sla_companion__sla` alerts half an hour after each run was due.
"""

from datetime import datetime, timezone

try:
    from airflow.sdk import DAG, task
except ImportError:  # Airflow 2
    from airflow import DAG
    from airflow.decorators import task

from sla_triggers import companion_dag


def page(context):
    print("PAGE:", context["sla"].summary)


with DAG(
    "sla_companion",
    schedule="0 2 * * *",
    start_date=datetime(2026, 1, 1, tzinfo=timezone.utc),
    catchup=False,
    tags=["sla"],
) as dag:

    @task
    def load():
        print("Loading.")

    load()

companion = companion_dag(dag, sla="30m", on_sla_miss_callback=page)
