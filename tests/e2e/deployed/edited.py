"""An Airflow DAG that loses a task in mid-run. test_interventions.py fills in the capitals."""

from probes import Quick, Work, hear, manual

from sla_triggers import SlaWatchOperator

with manual("DAG_ID"):
    work = Work(task_id="work")
    work >> Quick(task_id="doomed")
    SlaWatchOperator(task_id="sla", sla="DURATION", on_sla_miss_callback=hear, on_sla_recovery_callback=hear)
