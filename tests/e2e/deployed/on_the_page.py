"""Airflow DAGs for the page under the FAB auth manager."""

from probes import Asset, DeferredWork, Quick, Work, hear_async, manual, monitor

from sla_triggers import Sla, SlaWatchOperator, TriggererCallback

PAGER = TriggererCallback(hear_async)

with manual("orders", default_args={"owner": "shop"}):
    DeferredWork(task_id="extract") >> Work(task_id="load")
    SlaWatchOperator(
        task_id="sla",
        sla=[Sla("5s", name="in time", remind_every="6s"), Sla("1h", name="by lunch")],
        on_sla_miss_callback=PAGER,
        on_sla_recovery_callback=PAGER,
        poke_interval=1,
    )

with manual("secret_source"):
    Quick(task_id="work", outlets=[Asset("raw")])
with manual("mart", schedule=[Asset("raw")], is_paused_upon_creation=False, default_args={"owner": "finance"}):
    Quick(task_id="work", outlets=[Asset("board_pack")])
with manual("unwatched", is_paused_upon_creation=False):
    Quick(task_id="work")

page_monitor = monitor("page_monitor", Sla("20s", watch=Asset("board_pack"), name="fresh", remind_every="6s"))
