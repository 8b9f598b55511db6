"""Airflow DAGs whose work is done in a run that fails, or is all skipped in a run that succeeds."""

from probes import Quick, Skipping, Work, hear, manual, monitor

from sla_triggers import Sla, SlaWatchOperator

with manual("done_then_failed"):
    optional = Work(task_id="optional")
    load = Quick(task_id="load", trigger_rule="all_done")
    # A task that Airflow itself skips, and one whose failure is tolerated.
    optional >> Quick(task_id="unneeded", trigger_rule="all_skipped") >> load
    optional >> load >> Work(task_id="report")

with manual("skipped_inside"):
    Skipping(task_id="check") >> Quick(task_id="load")
    SlaWatchOperator(task_id="sla", sla=Sla("1h", if_skipped="miss"), on_sla_miss_callback=hear)

for dag_id in ("skipped_run", "skipped_update"):
    with manual(dag_id):
        Skipping(task_id="check") >> Quick(task_id="load")

slas = [
    Sla("1h", dag="done_then_failed", watch=["unneeded", "load"], since="last_update", name="done"),
    Sla("1h", dag="skipped_run", if_skipped="miss", name="run"),
    Sla("5s", dag="skipped_update", watch="load", since="last_update", if_skipped="miss", name="update"),
]
work_monitor = monitor("work_monitor", slas, on_sla_miss_callback=hear)
