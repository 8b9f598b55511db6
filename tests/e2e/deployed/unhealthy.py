"""Airflow DAGs with everything that `sla-triggers check` looks for."""

from datetime import datetime, timedelta, timezone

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
never = {"schedule": "@daily", "start_date": datetime(2100, 1, 1, tzinfo=timezone.utc)}
companion_dag(watched("check_covered", **never, **FAIL_FAST), sla="1h")
companion_dag(watched("check_paused", **never), sla="1h")

with manual("check_unwatched"):
    # The test stack's policy cannot add a watcher where its id is taken.
    Quick(task_id="sla_watcher", sla=timedelta(hours=1))
