"""Airflow DAGs for test_upgrade.py. They use only what the first release with a monitor offered."""

from probes import DeferredWork, manual, monitor

from sla_triggers import Sla

for name in ("late", "upcoming"):
    with manual(f"monitored_{name}"):
        DeferredWork(task_id="work")

upgrade_monitor = monitor("upgrade_monitor", [Sla("10s", dag="monitored_late"), Sla("200s", dag="monitored_upcoming")])
