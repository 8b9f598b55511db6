"""An Airflow DAG with a task-group loop, which needs 3.4."""

from types import SimpleNamespace

from airflow.sdk import task_group
from probes import HOME, BaseOperator, hear, manual, wait_at_gate

from sla_triggers import Sla, SlaWatchOperator


class QuickOnlyAtFirst(BaseOperator):
    def execute(self, context):
        marker = HOME / f"{context['run_id']}.first_pass"
        if marker.exists():
            wait_at_gate(SimpleNamespace(dag_id=self.dag_id, run_id=context["run_id"], task_id="work", map_index=-1))
        marker.touch()


with manual("looping"):

    @task_group
    def rounds():
        QuickOnlyAtFirst(task_id="work")

    rounds.loop(max_iterations=3)
    slas = [Sla("40s", name="shared"), Sla("40s", since="task_start", name="own")]
    SlaWatchOperator(
        task_id="sla",
        sla=slas,
        watch="rounds.work",
        on_sla_miss_callback=hear,
        on_sla_recovery_callback=hear,
        poke_interval=0.2,
    )
