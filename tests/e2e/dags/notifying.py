"""Airflow DAGs for test_notify.py."""

from probes import DeferredWork, Work, manual

from sla_triggers import Sla, SlaWatchOperator

# These count from the task's start, so that the triggerer has the watcher by then, however late Airflow starts it.
OWN_CLOCK = {"watch": "work", "since": "task_start", "poke_interval": 1}

with manual("notified"):
    DeferredWork(task_id="work")
    SlaWatchOperator(task_id="sla", sla="15s", notify="notified_webhook", **OWN_CLOCK)

with manual("notified_later"):
    DeferredWork(task_id="work")
    SlaWatchOperator(task_id="sla", sla="15s", notify="later_webhook", **OWN_CLOCK)

with manual("notified_by_worker"):
    DeferredWork(task_id="work")
    SlaWatchOperator(task_id="sla", sla="15s", notify="refusing_webhook", **OWN_CLOCK)

with manual("notified_of_failure"):
    first = Work(task_id="first")
    first >> [Work(task_id="work"), SlaWatchOperator(task_id="sla", sla="1h", watch="work", notify="failure_webhook")]

with manual("notified_in_a_burst"):
    DeferredWork(task_id="work")
    for number in range(3):
        slas = [Sla("20s", name=f"burst {number}.{part}") for part in range(8)]
        SlaWatchOperator(task_id=f"sla_{number}", sla=slas, notify="burst_slack", **OWN_CLOCK)
