"""Airflow DAGs for test_upgrade.py. They use only what the first release offered."""

from datetime import datetime, timedelta, timezone

from probes import BaseOperator, DeferredWork, hear, hear_async, manual

from sla_triggers import SlaDeadlineTrigger, SlaWatchOperator, TriggererCallback

for name, limit in (("told", "10s"), ("owed", "100s"), ("waiting", "150s")):
    with manual(f"upgrade_{name}"):
        DeferredWork(task_id="work")
        callbacks = [TriggererCallback(hear_async), hear]
        SlaWatchOperator(task_id="sla", sla=limit, on_sla_miss_callback=callbacks, on_sla_recovery_callback=hear)


class OwnOperator(BaseOperator):
    def execute(self, context):
        moment = datetime.now(timezone.utc) + timedelta(hours=1)
        trigger = SlaDeadlineTrigger(moment, dag_id=self.dag_id, run_id=context["run_id"], task_ids=["work"])
        self.defer(trigger=trigger, method_name="done")

    def done(self, context, event):
        return event


with manual("upgrade_standalone"):
    DeferredWork(task_id="work")
    OwnOperator(task_id="sla")
