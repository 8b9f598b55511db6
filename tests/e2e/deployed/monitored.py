"""Airflow DAGs for test_monitor_faults.py. A test starts one of the monitors."""

from probes import Asset, DeferredWork, Quick, Work, freeze, hear, hear_async, manual, monitor

from sla_triggers import Sla, SlaWatchOperator, TriggererCallback

PAGER = TriggererCallback(hear_async)

for name in ("orders", "stock"):
    with manual(name):
        Quick(task_id="work", outlets=[Asset(name)])

with manual("repaired_by_hand"):
    Work(task_id="work")
    SlaWatchOperator(task_id="sla", sla="1h", on_sla_miss_callback=PAGER, on_sla_recovery_callback=PAGER)

with manual("tagged", tags=["Finance"]):
    Work(task_id="load_ledger") >> Quick(task_id="report")

with manual("never_unpaused", schedule="* * * * *"):
    Quick(task_id="work")

with manual("one_at_once", schedule="* * * * *", max_active_runs=1):
    DeferredWork(task_id="work")

with manual("slashed", is_paused_upon_creation=False):
    DeferredWork(task_id="work")

with manual("freezer"):
    DeferredWork(task_id="work")
    SlaWatchOperator(task_id="sla", sla="15s", on_sla_miss_callback=TriggererCallback(freeze))

with manual("beside_the_freezer"):
    Work(task_id="work")
    SlaWatchOperator(task_id="sla", sla="45s", on_sla_miss_callback=hear)

scheduler_monitor = monitor("scheduler_monitor", Sla("80s", watch="asset:unmade", name="unmade"))
slot_monitor = monitor("slot_monitor", Sla("10s", watch="asset:stock", name="no slot", remind_every="15s"))
api_monitor = monitor("api_monitor", [Sla("100s", watch=Asset(name), name=name) for name in ("orders", "stock")])
restart_monitor = monitor("restart_monitor", Sla("40s", dag="orders", since="last_update", name="restart"))
dags_monitor = monitor(
    "dags_monitor",
    [
        Sla("15s", dag="tag:finance", watch="load_*", since="task_start", name="limits"),
        Sla("10s", dag="never_*", since="scheduled_start", name="ticks"),
        Sla("1h", dag="no_such_*", name="typo"),
        Sla("1h", dag="tag:finance", watch="laod_ledger", name="misspelt"),
    ],
)
one_at_once_monitor = monitor(
    "one_at_once_monitor",
    [
        Sla("10s", dag="one_at_once", since="scheduled_start", name="held back"),
        Sla("10s", dag="slashed", name="slashed"),
    ],
    repeat_after=None,
)
damaged_monitor = monitor(
    "damaged_monitor",
    Sla("40s", watch=Asset("stock"), name="damaged", on_sla_miss_callback=TriggererCallback(hear_async, key="t0ken")),
)
lost_monitor = monitor("lost_monitor", Sla("1h", dag="orders", name="lost"), conn_id="absent")
