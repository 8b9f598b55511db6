"""Airflow DAGs for test_stress.py."""

import random
from datetime import datetime, timedelta, timezone

from probes import DeferredWork, Work, hear, manual, task

from sla_triggers import SlaWatchOperator


def in_a_moment(context):
    seconds = random.Random(context["run_id"] + context["ti"].task_id).uniform(1, 6)
    return datetime.now(timezone.utc) + timedelta(seconds=seconds)


with manual("quick_resume", max_active_runs=20):
    DeferredWork(task_id="work")
    for index in range(10):
        SlaWatchOperator(task_id=f"sla{index}", deadline=in_a_moment, on_sla_miss_callback=hear, recovery_timeout="1s")

with manual("outgrown"):

    @task
    def many():
        return list(range(25))

    # Leaves a slot free, since on 3.0 a watcher needs one to end.
    Work.partial(task_id="work", max_active_tis_per_dag=8).expand(item=many())
    SlaWatchOperator(task_id="sla", sla=["1h"] * 1000, watch="work", poke_interval=1)
