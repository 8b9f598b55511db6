"""Airflow DAGs for test_companion.py, which fills in a schedule with one run, due within a minute or so."""

import datetime

from probes import DAG, FAIL_FAST, DeferredWork, Quick, Work, hear

from sla_triggers import companion_dag

START = datetime.datetime.min.replace(tzinfo=datetime.timezone.utc)
CRON = "0 0 * * *"


def scheduled(dag_id, **arguments):
    arguments = {"is_paused_upon_creation": False, **arguments}
    return DAG(dag_id, schedule=CRON, start_date=START, catchup=False, **arguments)


def watch(dag, sla, **arguments):
    companion_dag(dag, sla=sla, on_sla_miss_callback=hear, on_sla_recovery_callback=hear, poke_interval=1, **arguments)


with scheduled("healthy") as dag:
    Quick(task_id="work")
watch(dag, "1h")

with scheduled("paused", is_paused_upon_creation=True) as dag:
    Quick(task_id="work")
watch(dag, "10s")

with scheduled("held_back", max_active_runs=1) as dag:
    DeferredWork(task_id="work")
watch(dag, "10s")

with scheduled("stays_queued") as dag:
    Quick(task_id="work", pool="closed")
watch(dag, "30s")

with scheduled("timed_out", dagrun_timeout=datetime.timedelta(seconds=10)) as dag:
    Quick(task_id="work", pool="closed")
watch(dag, "1h")

with scheduled("failed_fast", **FAIL_FAST) as dag:
    Work(task_id="other")
    Quick(task_id="work", pool="closed")
watch(dag, "1h", watch="work")

with scheduled("marked_failed") as dag:
    Quick(task_id="work", pool="closed")
watch(dag, "1h")
