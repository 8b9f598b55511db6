"""One late Airflow 2 DAG, twice: under Airflow's own checker, and under a watcher."""

import datetime

from airflow.operators.empty import EmptyOperator
from probes import DAG, BaseOperator, wait_at_gate, write_down

from sla_triggers import add_sla_watcher

START = datetime.datetime.min.replace(tzinfo=datetime.timezone.utc)
SLA = datetime.timedelta(seconds=45)


class SlowTheSecondTime(BaseOperator):
    def execute(self, context):
        if context["logical_date"] > START:
            wait_at_gate(context["ti"])


def report(dag, task_list, blocking_task_list, slas, blocking_tis):
    write_down(dag_id=dag.dag_id, late=[[sla.task_id, sla.execution_date.isoformat()] for sla in slas])


for dag_id in ("old_checker", "new_watcher"):
    # Two runs, because the old checker looks only at tasks that have succeeded before.
    with DAG(
        dag_id,
        schedule=datetime.timedelta(hours=1),
        start_date=START,
        catchup=True,
        is_paused_upon_creation=False,
        sla_miss_callback=report,
    ) as dag:
        (
            EmptyOperator(task_id="prompt", sla=SLA)
            >> SlowTheSecondTime(task_id="slow", sla=SLA)
            >> EmptyOperator(task_id="behind", sla=SLA)
            >> EmptyOperator(task_id="relaxed", sla=datetime.timedelta(minutes=50))
        )
    if dag_id == "new_watcher":
        add_sla_watcher(dag, stale_after="30m")
