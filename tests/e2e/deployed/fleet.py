"""Airflow DAGs whose watchers wait by the thousand, plain or predicting. Their work never gets a slot."""

from probes import Quick, hear_async, manual

from sla_triggers import SlaWatchOperator, TriggererCallback

for kind in ("plain", "predicting"):
    for number in range(20):
        with manual(f"{kind}_{number}", is_paused_upon_creation=False):
            Quick(task_id="load", pool="closed") >> Quick(task_id="report")
            SlaWatchOperator(
                task_id="sla",
                sla="1h",
                predict=kind == "predicting",
                on_sla_miss_callback=TriggererCallback(hear_async),
            )

with manual("probe"):
    Quick(task_id="load", pool="closed")
    SlaWatchOperator(task_id="sla", sla="20s", on_sla_miss_callback=TriggererCallback(hear_async))
