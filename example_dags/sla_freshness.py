"""
Orders are never two working hours stale.

Leave `sla_orders` paused to hear of it. On Airflow 3 the monitor needs the Connection `airflow_api`.
"""

from datetime import datetime, timezone

try:
    from airflow.sdk import DAG, Asset, task
except ImportError:  # Airflow 2
    from airflow import DAG
    from airflow.datasets import Dataset as Asset
    from airflow.decorators import task

from sla_triggers import BusinessHours, Sla, monitor_dag


def page(context):
    print("PAGE:", context["sla"].summary)


with DAG(
    "sla_orders", schedule="@hourly", start_date=datetime(2026, 1, 1, tzinfo=timezone.utc), catchup=False, tags=["sla"]
):

    @task(outlets=[Asset("orders")])
    def load():
        print("Loading.")

    load()

monitor = monitor_dag(
    "sla_freshness_monitor",
    sla=Sla("2h", watch=Asset("orders"), since="last_update", during=BusinessHours("08:00-18:00", days="mon-fri")),
    on_sla_miss_callback=page,
    on_sla_recovery_callback=page,
)
