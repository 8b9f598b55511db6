"""Airflow DAGs for test_interventions.py and test_faults.py."""

from datetime import datetime, timedelta, timezone

from probes import LONG_AGO, DeferredWork, Work, hear, hear_async, manual

from sla_triggers import SlaWatchOperator, TriggererCallback

PAGER = TriggererCallback(hear_async)


def watched(dag_id, work=Work, dag_arguments=None, **arguments):
    with manual(dag_id, **dag_arguments or {}):
        work(task_id="work", retry_delay=1)  # Airflow 2 waits that long before it restarts a cleared task.
        SlaWatchOperator(**{"task_id": "sla", "on_sla_miss_callback": hear, "poke_interval": 1, **arguments})


watched("long_sla", sla="1h")
watched("medium_sla", sla="60s")
watched("short_sla", sla="10s", on_sla_recovery_callback=hear)
one_old_run = {"schedule": "@daily", "catchup": True, "end_date": LONG_AGO}
watched("long_overdue", dag_arguments=one_old_run, sla="10s", since="scheduled_start", stale_after=None)
watched("to_be_paused", sla="60s", on_sla_miss_callback=[PAGER, hear])
watched("paused_in_time", sla="60s", on_sla_miss_callback=[PAGER, hear])
watched("paused_when_late", sla="10s", on_sla_miss_callback=PAGER, on_sla_recovery_callback=[PAGER, hear])
watched("very_late", sla="60s", on_sla_miss_callback=PAGER, on_sla_recovery_callback=PAGER)
watched("own_limit", sla="105s", since="task_start", watch="work")
watched("ends_unseen", sla="60s", on_sla_warning_callback=hear)
watched("due_in_outage", sla="60s", on_sla_miss_callback=[PAGER, hear])
watched("due_after_outage", sla="110s", on_sla_miss_callback=[PAGER, hear])
watched("deferred_work", DeferredWork, sla="40s", on_sla_miss_callback=[PAGER, hear])
watched("deferred_in_time", DeferredWork, sla="1h")
watched("pager_only", DeferredWork, sla="40s", on_sla_miss_callback=PAGER)

with manual("slot_hog"):
    Work(task_id="work")


class NotInstalledOnTheTriggerer(SlaWatchOperator):
    def defer(self, *, trigger, **arguments):
        classpath, kwargs = trigger.serialize()
        trigger.serialize = lambda: (classpath.replace("sla_triggers", "not_installed"), kwargs)
        super().defer(trigger=trigger, **arguments)


def in_40s(context):
    """Counts from the watcher's first visit to a worker, however long it waited for one."""
    return datetime.now(timezone.utc) + timedelta(seconds=40)


with manual("broken_trigger"):
    Work(task_id="work")
    NotInstalledOnTheTriggerer(task_id="sla", deadline=in_40s, on_sla_miss_callback=PAGER, recovery_timeout="1s")
