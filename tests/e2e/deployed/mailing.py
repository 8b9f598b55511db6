"""An Airflow 2 DAG that relied on the old SLA e-mail. test_migration.py follows the warning's advice."""

from datetime import timedelta

from airflow.providers.smtp.notifications.smtp import SmtpNotifier  # noqa: F401
from probes import Work, manual

from sla_triggers import add_sla_watcher

with manual("mailing", default_args={"email": "a@example.com; b@example.com"}) as dag:
    Work(task_id="work", sla=timedelta(seconds=10))
add_sla_watcher(dag)
