"""An Airflow operator of your own on `SlaDeadlineTrigger`, which fails unless `load` is done within 30 seconds."""

import time
from datetime import timedelta

from sla_triggers import SlaDeadlineTrigger

try:
    from airflow.sdk import DAG, BaseOperator, task
except ImportError:
    from airflow.decorators import task
    from airflow.models import DAG, BaseOperator


class RequireInTime(BaseOperator):
    def execute(self, context):
        run = context["dag_run"]
        # It takes the ids of tasks. For a group, pass [task.task_id for task in group.iter_tasks()].
        trigger = SlaDeadlineTrigger(
            run.start_date + timedelta(seconds=30), dag_id=run.dag_id, run_id=run.run_id, task_ids=["load"]
        )
        self.defer(trigger=trigger, method_name="execute_complete")

    def execute_complete(self, context, event):
        if event["outcome"] != "met":
            raise RuntimeError(f"The outcome is {event['outcome']}: {event['reason']}")


with DAG("sla_own_operator", schedule=None, tags=["sla"]) as dag:

    @task
    def load():
        time.sleep(2)

    load()
    RequireInTime(task_id="require_in_time")
