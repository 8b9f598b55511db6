"""Airflow DAGs for test_metadata_contract.py."""

import pendulum
from probes import Asset, Quick, TaskGroup, manual

with manual("described", tags=["contract"]):
    with TaskGroup("loads") as loads:
        for name in "abc":
            Quick(task_id=name)
    loads >> Quick(task_id="publish", outlets=[Asset("described")])

with manual("described_consumer", schedule=[Asset("described")]):
    Quick(task_id="work")

with manual("described_cron", schedule="0 2 * * *", start_date=pendulum.datetime(2024, 1, 1, tz="Asia/Tokyo")):
    Quick(task_id="work")
