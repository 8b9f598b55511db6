"""Airflow DAGs for test_callbacks.py."""

import os
import signal
import time
from datetime import datetime, timedelta, timezone

import probes
from airflow.hooks.base import BaseHook
from airflow.providers.slack.notifications.slack_webhook import SlackWebhookNotifier
from airflow.providers.smtp.notifications.smtp import SmtpNotifier
from probes import Work, hear, hear_async, manual, recipient

from sla_triggers import Sla, SlaWatchOperator, TriggererCallback
from sla_triggers.adapters.version import VERSION

MAIL = {"from_email": "airflow@example.com", "subject": "{{ sla.run_id }} {{ sla.name }}"}
MAIL["html_content"] = "{{ sla.summary }} ds={{ ds }}"


def late(dag_id, callbacks, sla="15s", **arguments):
    with manual(dag_id):
        Work(task_id="work")
        SlaWatchOperator(task_id="sla", sla=sla, on_sla_miss_callback=callbacks, poke_interval=1, **arguments)


def raises(context):
    hear(context, "raiser")
    password = BaseHook.get_connection("slack_default").password
    raise ValueError(f"the pager is on fire\0at {password}")


def hangs(context):
    hear(context, "hanger")
    time.sleep(3600)


def dies_once(context):
    marker = probes.HOME / f"{context['sla'].alert_id}.died"
    if not marker.exists():
        marker.touch()
        # The work ends before the retry, which then has only the record for evidence.
        (probes.HOME / "gates" / f"worker_dies.{context['run_id']}.work").touch()
        if VERSION == (3, 0):  # Airflow 3.0 retries a killed task only if its supervisor dies with it.
            os.kill(os.getppid(), signal.SIGKILL)
        os.kill(os.getpid(), signal.SIGKILL)
    hear(context, "second")


async def in_the_dag_file(context, text):
    hear(context, "local", text=text)


two_names = [Sla("15s", name="first {{ 6 * 7 }}"), Sla("16s", name="second")]
late("mail", SmtpNotifier(to="team@example.com", **MAIL), sla=two_names)
late("bad_callbacks", [raises, hangs, SmtpNotifier(to="x@example.com", smtp_conn_id="absent", **MAIL), hear])
late("fail_on_error", raises, fail_on_error=True)
late("worker_dies", [recipient("first"), dies_once])
late("bad_template", hear, sla=[Sla("{{ var.value.never_set }}", name="broken"), Sla("15s", name="sound")])

pager = TriggererCallback(hear_async, text="{{ sla.name }} on {{ ds }}", nested={"list": ["{{ dag_id }}", 1]})
late("in_triggerer", [pager, TriggererCallback(probes.flaky_async)], sla=Sla("60s", name="{{ 6 * 7 }}"))
late(
    "async_notifiers",
    [
        TriggererCallback(SmtpNotifier, to="async@example.com", **MAIL),
        TriggererCallback(SlackWebhookNotifier, text="{{ sla.run_id }} {{ sla.name }}"),
    ],
    sla=Sla("60s", name="{{ 6 * 7 }}"),
)
late("not_importable", [TriggererCallback(in_the_dag_file, text="{{ run_id }}")], sla="60s")
misbehaving = (probes.hang_async, probes.exit_async, probes.chatter_async, hear_async)
late("bad_async", [TriggererCallback(target) for target in misbehaving], sla="60s")


class OwnOperator(probes.BaseOperator):
    def execute(self, context):
        from sla_triggers import SlaDeadlineTrigger

        conf = context["dag_run"].conf
        moment = datetime.now(timezone.utc) + timedelta(seconds=conf["seconds"])
        trigger = SlaDeadlineTrigger(moment, dag_id=self.dag_id, run_id=context["run_id"], task_ids=conf["tasks"])
        self.defer(trigger=trigger, method_name="done")

    def done(self, context, event):
        return event


with manual("own_operator"):
    Work(task_id="work")
    OwnOperator(task_id="sla")
