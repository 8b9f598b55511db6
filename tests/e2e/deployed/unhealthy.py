"""Airflow DAGs with everything that `sla-triggers check` looks for."""

from datetime import datetime, timedelta, timezone

from airflow.providers.slack.notifications.slack_webhook import SlackWebhookNotifier
from airflow.providers.smtp.notifications.smtp import SmtpNotifier
from probes import FAIL_FAST, Quick, hear_async, manual

from sla_triggers import SlaWatchOperator, TriggererCallback, companion_dag


async def local(context):
    pass


def watched(dag_id, callback=(), **arguments):
    with manual(dag_id, **arguments) as dag:
        Quick(task_id="work")
        SlaWatchOperator(task_id="sla", sla="2h", on_sla_miss_callback=callback)
    return dag


watched("check_sound", TriggererCallback(hear_async))
watched("check_local", TriggererCallback(local))
watched("check_typo", TriggererCallback("probes.hear_asnyc"))
watched("check_timeout", dagrun_timeout=timedelta(hours=1))
watched("check_fail_fast", **FAIL_FAST)
mail = SmtpNotifier(
    to="a@example.com",
    from_email="b@example.com",
    smtp_conn_id="no_such_smtp",
    subject="{{ sla.sumary }}",
    html_content="",
)
slack = TriggererCallback(SlackWebhookNotifier, slack_webhook_conn_id="no_such_slack", text="{{ params.team }}")
watched("check_template", [mail, slack])
watched("check_crowded", print, max_active_tasks=1)
with manual("check_nobody"):
    Quick(task_id="work")
    SlaWatchOperator(task_id="sla", sla="2h")
with manual("check_pool"):
    Quick(task_id="work")
    SlaWatchOperator(
        task_id="sla", sla="2h", on_sla_miss_callback=[], pool="absent", execution_timeout=timedelta(hours=1)
    )
never = {"schedule": "@daily", "start_date": datetime(2037, 1, 1, tzinfo=timezone.utc)}
companion_dag(watched("check_paused", **never), sla="1h", on_sla_miss_callback=[])

with manual("check_unwatched"):
    # The test stack's policy cannot add a watcher where its id is taken.
    Quick(task_id="sla_watcher", sla=timedelta(hours=1))
