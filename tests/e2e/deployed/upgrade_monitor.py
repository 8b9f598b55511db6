"""Airflow DAGs for test_upgrade.py. They use only what the first release with a monitor offered."""

from probes import DeferredWork, hear_unless_down, manual, monitor

from sla_triggers import Sla, TriggererCallback

slas = []
for name, limit in {"late": "5s", "silenced": "5s", "undelivered": "5s", "counting_down": "90s"}.items():
    with manual(f"monitored_{name}"):
        DeferredWork(task_id="work")
    slas.append(Sla(limit, dag=f"monitored_{name}"))

with manual("monitored_not_started"):
    DeferredWork(task_id="before") >> DeferredWork(task_id="work")
slas.append(Sla("5s", dag="monitored_not_started", watch="work", since="task_start"))

channel = TriggererCallback(hear_unless_down)
upgrade_monitor = monitor("upgrade_monitor", slas, on_sla_miss_callback=channel, on_sla_recovery_callback=channel)
