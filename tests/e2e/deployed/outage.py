"""Airflow DAGs whose only channel is a webhook."""

from airflow.providers.slack.notifications.slack_webhook import SlackWebhookNotifier
from probes import DeferredWork, manual

from sla_triggers import SlaWatchOperator, TriggererCallback

TEXT = "{{ sla.dag_id }} {{ sla.event }}"
for dag_id, slack in {
    "in_triggerer": TriggererCallback(SlackWebhookNotifier, text=TEXT),
    "on_worker": SlackWebhookNotifier(text=TEXT),
}.items():
    with manual(dag_id):
        DeferredWork(task_id="work")
        SlaWatchOperator(task_id="sla", sla="20s", on_sla_miss_callback=slack, on_sla_recovery_callback=slack)
