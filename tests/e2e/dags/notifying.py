"""Airflow DAGs for test_notify.py."""

from probes import DeferredWork, Work, manual

from sla_triggers import Sla, SlaWatchOperator


def watch(notify, slas=("15s",), task_id="sla"):
    """The long SLA keeps a busy Airflow's watcher from visiting a worker to renew its deferral."""
    own_clock = {"watch": "work", "since": "task_start"}
    SlaWatchOperator(task_id=task_id, sla=[*slas, "1h"], notify=notify, poke_interval=1, **own_clock)


with manual("notified"):
    DeferredWork(task_id="work")
    watch("notified_webhook")

with manual("notified_later"):
    DeferredWork(task_id="work")
    watch("later_webhook")

with manual("notified_by_worker"):
    DeferredWork(task_id="work")
    watch("refusing_webhook")

with manual("notified_of_failure"):
    first = Work(task_id="first")
    first >> [Work(task_id="work"), SlaWatchOperator(task_id="sla", sla="1h", watch="work", notify="failure_webhook")]

with manual("notified_in_a_burst"):
    DeferredWork(task_id="work")
    for number in range(3):
        watch("burst_slack", [Sla("20s", name=f"burst {number}.{part}") for part in range(8)], f"sla_{number}")
