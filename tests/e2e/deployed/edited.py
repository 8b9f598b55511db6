"""An Airflow DAG that loses a task in mid-run."""

from probes import Quick, Work, hear, manual

from sla_triggers import SlaWatchOperator

with manual("edited"):
    work = Work(task_id="work")
    work >> Quick(task_id="doomed")
    SlaWatchOperator(task_id="sla", sla="1h", on_sla_miss_callback=hear, poke_interval=1)
