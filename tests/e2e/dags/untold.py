"""Airflow DAGs for test_untold.py."""

from airflow.providers.smtp.notifications.smtp import SmtpNotifier
from probes import DeferredWork, Quick, Skipping, TriggerDagRunOperator, Work, hear, hear_async, manual

from sla_triggers import Sla, SlaWatchOperator, TriggererCallback

PAGER = TriggererCallback(hear_async)


def watch(**arguments):
    SlaWatchOperator(task_id="sla", poke_interval=1, **{"on_sla_miss_callback": hear, **arguments})


with manual("repaired_late"):
    Work(task_id="root") >> [Quick(task_id=f"mart_{name}") for name in "abcde"]
    watch(sla="1h", watch="mart_*", on_sla_miss_callback=[PAGER, hear], on_sla_recovery_callback=[PAGER, hear])

with manual("redelivered"):
    DeferredWork(task_id="work")
    subject = "{{ sla.run_id }} {{ sla.event }} {{ sla.alert_id }} {{ var.value.redelivery_team }}"
    mail = SmtpNotifier(
        to="a@example.com", from_email="b@example.com", smtp_conn_id="added_later", subject=subject, html_content="late"
    )
    watch(sla="5s", on_sla_miss_callback=[mail, hear], on_sla_recovery_callback=mail)

with manual("stands_by"):
    DeferredWork(task_id="work")
    watch(sla=[Sla("60s"), Sla("80s", on_sla_miss_callback=PAGER)])

with manual("parent"):
    TriggerDagRunOperator(task_id="start", trigger_dag_id="child", trigger_run_id="by_{{ run_id }}")

with manual("child", is_paused_upon_creation=False):
    Quick(task_id="work")
    watch(deadline="{{ (dag_run.start_date - macros.timedelta(hours=1)).strftime('%H:%M') }}")

for dag_id in ("all_skipped", "attempts"):
    with manual(dag_id):
        Skipping(task_id="work")
        watch(sla={"within": "1h", "if_skipped": "miss"}, on_sla_miss_callback="probes.hear")
