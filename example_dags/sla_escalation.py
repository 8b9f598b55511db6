"""
Warn, open an incident, escalate, and close the incident when the work lands.

Trigger it: the run takes a minute. The team is warned at 15 s and told at 30 s; the pager goes at 45 s.
"""

import time

try:
    from airflow.sdk import DAG, task
except ImportError:  # Airflow 2
    from airflow import DAG
    from airflow.decorators import task

from sla_triggers import Sla, SlaWatchOperator


def tell_team(context):
    alert = context["sla"]
    print(f"Incident {alert.incident_id}, {alert.event}: {alert.summary}")


def page(context):
    print("PAGE:", context["sla"].summary)


with DAG("sla_escalation", schedule=None, tags=["sla"]) as dag:

    @task
    def load():
        time.sleep(60)

    load()

    team = Sla(
        "30s",
        name="team",
        warn_before="15s",
        on_sla_warning_callback=tell_team,
        on_sla_miss_callback=tell_team,
        on_sla_recovery_callback=tell_team,
    )
    SlaWatchOperator(task_id="sla", sla=[team, Sla("45s", name="pager", on_sla_miss_callback=page)])
