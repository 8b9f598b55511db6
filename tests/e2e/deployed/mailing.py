"""An Airflow 2 DAG that relied on the old SLA e-mail."""

from datetime import timedelta

from probes import Work, manual

from sla_triggers import add_sla_watcher

with manual("mailing", default_args={"email": "a@example.com; b@example.com"}) as dag:
    Work(task_id="work", sla=timedelta(seconds=10))
add_sla_watcher(dag)
