"""Airflow DAGs for test_interventions.py and test_faults.py."""

from probes import DeferredWork, Work, hear, hear_async, manual

from sla_triggers import SlaWatchOperator, TriggererCallback

PAGER = TriggererCallback(hear_async)


def watched(dag_id, work=Work, **arguments):
    with manual(dag_id):
        work(task_id="work")
        SlaWatchOperator(**{"task_id": "sla", "on_sla_miss_callback": hear, "poke_interval": 1, **arguments})


watched("long_sla", sla="1h")
watched("medium_sla", sla="45s")
watched("short_sla", sla="10s", on_sla_recovery_callback=hear)
watched("short_scheduled_sla", sla="10s", since="scheduled_start")
watched("to_be_paused", sla="45s", on_sla_miss_callback=[PAGER, hear])
watched("own_limit", sla="75s", since="task_start", watch="work")
watched("ends_unseen", sla="30s")
watched("due_in_outage", sla="30s", on_sla_miss_callback=[PAGER, hear])
watched("due_after_outage", sla="80s", on_sla_miss_callback=[PAGER, hear])
watched("deferred_work", DeferredWork, sla="35s", on_sla_miss_callback=[PAGER, hear])
watched("deferred_in_time", DeferredWork, sla="1h")
watched("pager_only", DeferredWork, sla="35s", on_sla_miss_callback=PAGER)

with manual("slot_hog"):
    Work(task_id="work")
