"""Airflow DAGs for test_monitor.py: chains of three, and their monitor."""

from probes import Asset, Quick, Work, manual, monitor, set_by_the_test

from sla_triggers import Sla, TimeOfDay

KINDS = ("healthy", "slow", "failed", "paused", "broken")

for kind in KINDS:
    raw, marts, pack = (Asset(f"{kind}_{name}") for name in ("raw", "marts", "pack"))
    if kind != "broken":
        with manual(f"{kind}_ingest"):
            Work(task_id="work", outlets=[raw])
    for step, source, result in (("model", raw, marts), ("publish", marts, pack)):
        with manual(f"{kind}_{step}", schedule=[source], is_paused_upon_creation=False):
            Quick(task_id="work", outlets=[result])

due = TimeOfDay(set_by_the_test("chains_due", "09:00"))
chain_monitor = monitor("chain_monitor", [Sla(deadline=due, watch=Asset(f"{kind}_pack"), name=kind) for kind in KINDS])
