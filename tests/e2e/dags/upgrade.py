"""Airflow DAGs for test_upgrade.py. They use only what the first release offered."""

from datetime import datetime, timedelta, timezone

from probes import BaseOperator, DeferredWork, Work, hear, hear_async, hear_unless_down, manual

from sla_triggers import SlaDeadlineTrigger, SlaWatchOperator, TriggererCallback

#: The test starts this clock, by releasing the task `before`.
FROM_TASK_START = {"sla": "5s", "watch": "work", "since": "task_start"}


def add_watcher(**arguments):
    callbacks = {"on_sla_miss_callback": [TriggererCallback(hear_async), hear], "on_sla_recovery_callback": hear}
    SlaWatchOperator(task_id="sla", **callbacks | arguments)


for name, limit in {"late": "5s", "silenced": "5s", "counting_down": "90s", "in_time": "1d"}.items():
    with manual(f"watched_{name}"):
        DeferredWork(task_id="work")
        add_watcher(sla=limit)

with manual("watched_not_started"):
    DeferredWork(task_id="before") >> DeferredWork(task_id="work")
    add_watcher(**FROM_TASK_START)

with manual("watched_needs_worker"):
    DeferredWork(task_id="before") >> DeferredWork(task_id="work")
    add_watcher(**FROM_TASK_START, pool="watchers")

with manual("watched_failed"):
    Work(task_id="work")
    add_watcher(sla="1d")

with manual("watched_undelivered"):
    DeferredWork(task_id="work")
    channel = TriggererCallback(hear_unless_down)
    add_watcher(sla="5s", on_sla_miss_callback=channel, on_sla_recovery_callback=channel)


class StandaloneTriggerOperator(BaseOperator):
    def execute(self, context):
        deadline = datetime.now(timezone.utc) + timedelta(days=1)
        trigger = SlaDeadlineTrigger(deadline, dag_id=self.dag_id, run_id=context["run_id"], task_ids=["work"])
        self.defer(trigger=trigger, method_name="done")

    def done(self, context, event):
        return event


with manual("standalone_trigger"):
    DeferredWork(task_id="work")
    StandaloneTriggerOperator(task_id="sla")
