"""The Airflow DAG that watches all of the benchmark's DAGs and assets."""

from datetime import datetime, timedelta, timezone

from probes import monitor

from sla_triggers import Sla, TimeOfDay

_A_DAY_FAR_OFF = (datetime.now(timezone.utc) + timedelta(days=14)).day

estate_monitor = monitor(
    "estate_monitor",
    [
        Sla("1h", dag="estate_*", since="scheduled_start", name="runs"),
        Sla("30m", dag="estate_*", watch="step_5", since="task_start", name="tasks"),
        Sla("6h", watch="asset:table_*", name="fresh"),
        # The deadline is too far off to be missed in the benchmark, and every look still has to keep track of it.
        Sla(deadline=TimeOfDay("09:00", day_of_month=_A_DAY_FAR_OFF), watch="asset:table_1??", name="ready"),
    ],
    poke_interval=10,
)
