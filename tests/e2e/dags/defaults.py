"""Airflow DAGs for test_defaults.py. Most have only a miss callback."""

from datetime import timedelta

import probes
from probes import FAIL_FAST, DeferredWork, Quick, Work, hear, hear_async, manual, write_down

from sla_triggers import Sla, SlaWatchOperator, TriggererCallback, monitor_dag

BOTH = [hear, TriggererCallback(hear_async)]


def own_callback(context):
    write_down(own_callback=context["run_id"])


def watch(**arguments):
    return SlaWatchOperator(**{"task_id": "sla", "poke_interval": 1, "on_sla_miss_callback": BOTH, **arguments})


with manual("timed_out", dagrun_timeout=timedelta(seconds=60), on_failure_callback=own_callback):
    DeferredWork(task_id="work")
    watch(sla="2m")

with manual("timed_out_with_no_slot", dagrun_timeout=timedelta(seconds=60), on_failure_callback=own_callback):
    DeferredWork(task_id="work")
    watch(sla="15s", pool="no_slots")

with manual("failing_fast", on_failure_callback=own_callback, **FAIL_FAST):
    Work(task_id="other")
    DeferredWork(task_id="work")
    watch(sla="1h", watch="work")

with manual("never_started", on_failure_callback=own_callback):
    Work(task_id="other") >> [Quick(task_id="work"), watch(sla="1h", watch="work")]

for dag_id, limit in (("rerun", "1h"), ("rerun_from_worker", "{{ '1h' }}")):
    with manual(dag_id):
        Work(task_id="work")
        watch(sla=limit, on_sla_miss_callback=hear, on_sla_recovery_callback=hear)

with manual("handed_on"):
    Work(task_id="work")
    watch(sla="1h", on_sla_miss_callback=[probes.hear_once_fixed, TriggererCallback("probes.hear", who="by path")])

for dag_id in ("same_trigger_id_a", "same_trigger_id_b"):
    with manual(dag_id):
        Work(task_id="work")
        watch(sla="1h")

with manual("unreadable_record"):
    Work(task_id="work")
    watch(sla="1h", on_sla_miss_callback=hear)

monitor_dag(
    "blind_monitor",
    sla=Sla("1h", dag="same_trigger_id_a"),
    conn_id="added_api",
    on_sla_miss_callback=hear,
    is_paused_upon_creation=True,
)
