"""An Airflow DAG for test_companion.py, which fills in the capitals and deploys a copy for each change of clocks."""

import pendulum
from probes import DAG, DeferredWork, hear

from sla_triggers import companion_dag

start = pendulum.parse("START").in_timezone("ZONE")
with DAG("DAG_ID", schedule="CRON", start_date=start, catchup=False, is_paused_upon_creation=False) as dag:
    DeferredWork(task_id="work")

# Shorter than the hour by which the clocks move.
companion_dag(dag, sla="30m", on_sla_miss_callback=hear, poke_interval=1)
