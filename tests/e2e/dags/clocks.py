"""Airflow DAGs for test_clocks.py."""

from datetime import datetime, timedelta, timezone

from probes import Asset, DeferredWork, PokingWork, Quick, TaskGroup, Work, hear, manual, recipient, task, wait_at_gate

from sla_triggers import Sla, SlaWatchOperator


def watcher(**arguments):
    return SlaWatchOperator(**{"task_id": "sla", "on_sla_miss_callback": hear, "poke_interval": 1, **arguments})


with manual("on_time"):
    watcher(sla="1h")  # Declared before the tasks that it watches.
    Work(task_id="work")

with manual("late"):
    Work(task_id="work")
    watcher(sla="15s", on_sla_recovery_callback=hear)

with manual("blocked"):
    Work(task_id="a") >> Quick(task_id="b") >> Quick(task_id="checkpoint")
    watcher(sla="15s", watch="checkpoint", since="scheduled_start")

with manual("time_limits"):
    steps = [Work(task_id=name) for name in "abc"]
    steps[0] >> steps[1] >> steps[2]
    watcher(sla="40s", watch=steps, since="task_start")

with manual("retrying"):
    watcher(sla="25s", watch=Work(task_id="work", retries=1, retry_delay=timedelta(hours=1)), since="task_start")

with manual("waiting_kinds"):
    kinds = [DeferredWork(task_id="deferred"), PokingWork(task_id="poking", mode="reschedule", poke_interval=10)]
    watcher(sla="25s", watch=kinds, since="task_start")

with manual("mapped", params={"items": [0, 1, 2]}):

    @task
    def items(params=None, ti=None):
        wait_at_gate(ti)
        return params["items"]

    @task
    def work(item, ti=None):
        wait_at_gate(ti)

    result = work.expand(item=items())
    Quick(task_id="work_2")  # In Airflow 3's replies, index 2 of `work` has the same key.
    watcher(sla=[Sla("40s", watch=[result, "work_2"], since="task_start", name="each")])

with manual("unexpanded"):
    watcher(sla="10s", watch=work.expand(item=items()))

with manual("grouped"):
    with TaskGroup("stage") as stage:
        Work(task_id="inner")
    Work(task_id="outer")
    watcher(
        sla=[
            Sla("15s", watch=stage, on_sla_miss_callback=recipient("stage owner")),
            Sla("1h", watch="outer", on_sla_miss_callback=recipient("outer owner")),
        ]
    )

with manual("branching"):

    @task.branch
    def choose():
        return []

    choose() >> Work(task_id="work")
    watcher(sla="1h", watch="work")

for policy, limit in (("miss", "1h"), ("wait", "60s"), ("ignore", "1h")):
    with manual(f"if_failed_{policy}"):
        Work(task_id="work")
        watcher(sla=limit, if_failed=policy)

with manual("repaired"):
    Work(task_id="work")
    watcher(sla=[Sla("1h", if_failed="wait"), Sla("1h", if_failed="ignore")])

with manual("fail_on_miss"):
    Work(task_id="work")
    watcher(sla="10s", fail_on_miss=True)

with manual("disabled"):
    Work(task_id="work")
    watcher(sla="1s", enabled=False)

with manual("producer"):
    Quick(task_id="produce", outlets=[Asset("s3://bucket/sales")])

with manual("consumer", schedule=[Asset("s3://bucket/sales")]):
    Work(task_id="work")
    watcher(sla=[Sla("10s", watch="work", since=since, name=since) for since in ("task_start", "scheduled_start")])

with manual("once", schedule="@once"):
    Quick(task_id="work")
    watcher(sla="1h", since="scheduled_start", stale_after=None)

with manual("catch_up", schedule="@daily", catchup=True, end_date=datetime(2024, 1, 2, tzinfo=timezone.utc)):
    Quick(task_id="work")
    watcher(sla="1s", since="scheduled_start")

with manual("backfilled", schedule="@daily", end_date=datetime(2024, 2, 1, tzinfo=timezone.utc)):
    Quick(task_id="work")
    watcher(sla="1s")

hostile_defaults = {
    "depends_on_past": True,
    "execution_timeout": timedelta(seconds=1),
    "pool": "no_such_pool",
    "poke_interval": 3600,
    "name": "for another operator",
    "on_sla_miss_callback": recipient("default"),
}
with manual("defaults", default_args=hostile_defaults):
    Work(task_id="work", depends_on_past=False, execution_timeout=None, pool="default_pool")
    SlaWatchOperator(task_id="sla", sla="10s")
