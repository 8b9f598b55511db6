"""Airflow DAGs for test_incidents.py: an asset, a sensor and a trigger in a row."""

from probes import HOME, Asset, ExternalTaskSensor, Quick, TriggerDagRunOperator, Work, manual, monitor

from sla_triggers import Sla

TRANSFORMED = HOME / "transformed"


class Transform(Quick):
    def execute(self, context):
        TRANSFORMED.touch()


class AwaitTransform(ExternalTaskSensor):
    """A run that an asset starts has no logical date for the sensor to match, so users write their own poke."""

    def poke(self, context):
        was_there = TRANSFORMED.exists()
        TRANSFORMED.unlink(missing_ok=True)
        return was_there


def owned(dag_id, team, **arguments):
    return manual(dag_id, default_args={"owner": team}, is_paused_upon_creation=False, **arguments)


with manual("teams_ingest"):
    Work(task_id="work", outlets=[Asset("teams_raw")])

with owned("teams_transform", "data", schedule=[Asset("teams_raw")]):
    Transform(task_id="work")

with owned("teams_finance", "finance"):
    wait = AwaitTransform(
        task_id="wait", external_dag_id="teams_transform", external_task_id="work", mode="reschedule", poke_interval=12
    )
    wait >> TriggerDagRunOperator(task_id="start", trigger_dag_id="teams_export")

with owned("teams_export", "bi"):
    Quick(task_id="work")

teams_monitor = monitor(
    "teams_monitor",
    [Sla("80s", dag=["teams_transform", "teams_export"], since="last_update"), Sla("45s", dag="teams_finance")],
)
