"""The Airflow DAG that watches all of the benchmark's DAGs and assets."""

from probes import monitor

from sla_triggers import Sla

estate_monitor = monitor(
    "estate_monitor",
    [
        Sla("1h", dag="estate_*", since="scheduled_start", name="runs"),
        Sla("30m", dag="estate_*", watch="step_5", since="task_start", name="tasks"),
        Sla("6h", watch="asset:table_*", name="fresh"),
    ],
    poke_interval=10,
)
