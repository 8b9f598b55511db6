"""Airflow DAGs for test_on_call.py, and for the reminders in test_faults.py."""

from probes import DeferredWork, Quick, hear, hear_async, manual

from sla_triggers import SlaWatchOperator, TriggererCallback

PAGER = TriggererCallback(hear_async)
BOTH = {"on_sla_miss_callback": [PAGER, hear], "on_sla_recovery_callback": [PAGER, hear]}


def out_of_order(context):
    raise ConnectionError("no line")


with manual("silenced", default_args={"owner": "finance"}):
    DeferredWork(task_id="work")
    SlaWatchOperator(task_id="sla", sla="100s", name="close", labels={"runbook": "https://example.com/close"}, **BOTH)

with manual("reminded"):
    DeferredWork(task_id="work")
    SlaWatchOperator(
        task_id="sla", sla="5s", remind_every="15s", on_sla_miss_callback=PAGER, on_sla_recovery_callback=PAGER
    )

with manual("half_reachable"):
    Quick(task_id="work")
    SlaWatchOperator(task_id="sla", sla="1h", on_sla_miss_callback=[out_of_order, PAGER], on_sla_recovery_callback=hear)
