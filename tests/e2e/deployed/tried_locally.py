"""An Airflow DAG for dag.test() and `airflow dags test`."""

import time

import airflow  # noqa: F401  # Puts `probes` on the path, when this file runs as a script.
from probes import hear, manual, task

from sla_triggers import SlaWatchOperator

with manual("local_test") as dag:
    SlaWatchOperator(task_id="sla", sla=["1s", "1h"], on_sla_miss_callback=hear)
    task(task_id="work")(lambda: time.sleep(2))()

if __name__ == "__main__":
    print("The run ended as", str(dag.test().state).lower())
