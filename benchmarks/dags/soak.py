"""The Airflow DAG of the soak."""

import time

from probes import BaseOperator, hear, hear_async, manual

from sla_triggers import SlaWatchOperator, TriggererCallback


class Sleep(BaseOperator):
    def execute(self, context):
        time.sleep(context["dag_run"].conf["seconds"])


with manual("soak"):
    Sleep(task_id="work", retries=3, retry_delay=1)
    SlaWatchOperator(task_id="sla", sla="30s", on_sla_miss_callback=[TriggererCallback(hear_async), hear])
