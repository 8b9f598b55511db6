"""Airflow DAGs whose watchers could hold up a run, or be left with no triggerer."""

from probes import Quick, Work, hear, hear_once_fixed, manual

from sla_triggers import SlaWatchOperator

with manual("one_at_a_time", max_active_runs=1):
    Work(task_id="work")
    SlaWatchOperator(task_id="sla", sla="10s", on_sla_miss_callback=hear_once_fixed)

with manual("forgotten"):
    Quick(task_id="work")
    SlaWatchOperator(task_id="sla", sla="2h", on_sla_miss_callback=hear)

with manual("ends_unwatched"):
    Work(task_id="work")
    SlaWatchOperator(task_id="sla", sla="40s", on_sla_miss_callback=hear)
