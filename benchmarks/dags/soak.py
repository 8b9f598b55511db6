"""The Airflow DAGs of the soak. Their watchers have only miss callbacks."""

import contextlib
import os
import time
from datetime import timedelta

from probes import FAIL_FAST, HOME, BaseOperator, hear, hear_async, manual

from sla_triggers import SlaWatchOperator, TriggererCallback


class Sleep(BaseOperator):
    def execute(self, context):
        time.sleep(context["dag_run"].conf["seconds"])


class MayFail(BaseOperator):
    def execute(self, context):
        if context["dag_run"].conf["fails"]:
            time.sleep(5)
            raise RuntimeError("told to fail")


def hear_slowly(context):
    """When the soak is aiming at a worker, stay long enough to be hit: before or after the alert has gone out."""
    is_heard_first = context["sla"].alert_id[0] < "8"
    if is_heard_first:
        hear(context)
    with contextlib.suppress(FileNotFoundError):
        (HOME / "aim").rename(HOME / "aimed")
        (HOME / "aimed").write_text(str(os.getpid()))
        (HOME / "aimed").rename(HOME / "caught")
        time.sleep(3)
    if not is_heard_first:
        hear(context)


def hear_unless_down(context):
    if (HOME / "outage").exists():
        raise ConnectionError("the channel is down")
    hear(context)


def soak(dag_id, team=hear_slowly, **arguments):
    with manual(dag_id, **arguments) as dag:
        Sleep(task_id="work", retries=3, retry_delay=1)
        callbacks = [TriggererCallback(hear_async), team]
        SlaWatchOperator(task_id="sla", sla="30s", watch="work", on_sla_miss_callback=callbacks)
    return dag


soak("plain")
soak("timeout", dagrun_timeout=timedelta(seconds=50))
MayFail(task_id="other", dag=soak("fail_fast", **FAIL_FAST))
soak("outage", hear_unless_down)
