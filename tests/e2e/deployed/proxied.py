"""An Airflow DAG for test_sample_alert.py. That test also puts this file where the triggerer can import it."""

import httpx
from airflow.providers.slack.notifications.slack_webhook import SlackWebhookNotifier
from probes import Quick, manual

from sla_triggers import SlaWatchOperator, TriggererCallback
from sla_triggers.adapters.classes import BaseNotifier


class ProxyOnlyWhenBlocking(BaseNotifier):
    """Like the HTTP provider's notifier, it follows ``HTTP_PROXY`` only in ``notify``."""

    def __init__(self, url):
        super().__init__()
        self.url = url

    def notify(self, context):
        httpx.post(self.url, json={"text": "through the proxy"}).raise_for_status()

    async def async_notify(self, context):
        async with httpx.AsyncClient(trust_env=False) as client:
            (await client.post(self.url, json={"text": "direct"})).raise_for_status()


async def needs_the_task_instance(context):
    return context["ti"]


with manual("proxied"):
    Quick(task_id="work")
    callbacks = [
        TriggererCallback("proxied_channels.ProxyOnlyWhenBlocking", url="URL_BEHIND_THE_PROXY"),
        TriggererCallback("proxied_channels.needs_the_task_instance"),
        TriggererCallback(needs_the_task_instance),
        TriggererCallback(SlackWebhookNotifier, slack_webhook_conn_id="sampled_slack", text="sample {{ sla.event }}"),
    ]
    SlaWatchOperator(task_id="sla", sla="1h", on_sla_miss_callback=callbacks)
