"""The Airflow DAG that watches all of the benchmark's DAGs and assets."""

from probes import monitor

from sla_triggers import Sla

SIZE = "small"

estate_monitor = monitor(
    f"{SIZE}_monitor",
    [
        Sla("6h", watch="asset:table_*", name="fresh"),
        Sla("1h", dag="estate_*", name="runs"),
        *(
            Sla(f"{150 + 3.3 * number:.1f}s", watch=f"asset:table_{number}_a", name=f"probe {number}")
            for number in range(12)
        ),
    ],
    poke_interval=10,
)
