"""An Airflow DAG for test_companion.py, which fills in the capitals and deploys a copy for each cron timetable."""

import pendulum
from probes import DAG, Quick, hear, timetable

from sla_triggers import companion_dag

schedule = timetable("KIND", "CRON", timezone="Asia/Tokyo")
start = pendulum.parse("START")
with DAG("KIND", schedule=schedule, start_date=start, catchup=False, is_paused_upon_creation=False) as dag:
    Quick(task_id="work")

companion_dag(dag, sla="1h", on_sla_miss_callback=hear, poke_interval=1)
