"""Airflow DAGs for test_learning.py."""

from probes import Work, hear_async, manual

from sla_triggers import Learned, SlaWatchOperator, TriggererCallback

PAGER = TriggererCallback(hear_async)
CALLBACKS = {f"on_sla_{event}_callback": PAGER for event in ("warning", "miss", "recovery")}

with manual("predicted"):
    Work(task_id="first") >> Work(task_id="second")
    SlaWatchOperator(task_id="sla", sla="150s", predict=True, poke_interval=1, **CALLBACKS)

with manual("learned"):
    Work(task_id="work")
    SlaWatchOperator(
        task_id="sla", sla=Learned(at_least="5s"), watch="work", since="task_start", poke_interval=1, **CALLBACKS
    )

with manual("still_learning"):
    Work(task_id="work")
    SlaWatchOperator(task_id="sla", sla="auto", poke_interval=1, on_sla_miss_callback=PAGER)
