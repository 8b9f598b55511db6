"""
The board pack is ready by 09:00, whichever of three DAGs holds it up.

Unpause `sla_model` and `sla_publish` but not `sla_ingest`, and at 09:00 the monitor names it. On Airflow 3 it needs the
Connection `airflow_api`.
"""

from datetime import datetime, timezone

try:
    from airflow.sdk import DAG, Asset, task
except ImportError:  # Airflow 2
    from airflow import DAG
    from airflow.datasets import Dataset as Asset
    from airflow.decorators import task

from sla_triggers import Sla, TimeOfDay, monitor_dag


def page(context):
    print("PAGE:", context["sla"].summary)


@task
def build():
    print("Built.")


usual = {"start_date": datetime(2026, 1, 1, tzinfo=timezone.utc), "catchup": False, "tags": ["sla"]}

with DAG("sla_ingest", schedule="0 2 * * *", **usual):
    build.override(outlets=[Asset("ledger")])()

with DAG("sla_model", schedule=[Asset("ledger")], **usual):
    build.override(outlets=[Asset("marts")])()

with DAG("sla_publish", schedule=[Asset("marts")], **usual):
    build.override(outlets=[Asset("board_pack")])()

monitor = monitor_dag(
    "sla_ready_by_monitor",
    sla=Sla(deadline=TimeOfDay("09:00", timezone="Europe/London"), watch=Asset("board_pack"), predict=True),
    on_sla_warning_callback=page,
    on_sla_miss_callback=page,
    on_sla_recovery_callback=page,
)
