"""
A warning before the miss, and a limit that nobody had to type.

Trigger it five times, and then with {"extract": 40}. That misses the learned limit of `extract`, and the warning that
the run will be late comes about half way through its minute.
"""

import time

try:
    from airflow.sdk import DAG, task
except ImportError:  # Airflow 2
    from airflow import DAG
    from airflow.decorators import task

from sla_triggers import Learned, Sla, SlaWatchOperator


def tell(context):
    print(f"{context['sla'].event.upper()}:", context["sla"].summary)


with DAG("sla_predict", schedule=None, params={"extract": 5}, tags=["sla"]):

    @task
    def extract(params=None):
        time.sleep(params["extract"])

    @task
    def load():
        time.sleep(30)

    extract() >> load()

    SlaWatchOperator(
        task_id="sla",
        sla=[Sla("1m", predict=True), Sla(Learned(at_least="20s"), watch="*", since="task_start")],
        on_sla_warning_callback=tell,
        on_sla_miss_callback=tell,
        on_sla_recovery_callback=tell,
    )
