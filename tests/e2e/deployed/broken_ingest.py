"""An Airflow DAG that test_monitor.py breaks and mends."""

from probes import Asset, Work, manual

with manual("broken_ingest", is_paused_upon_creation=False):
    Work(task_id="work", outlets=[Asset("broken_raw")])
