"""The Airflow DAG of the soak."""

import contextlib
import os
import time

from probes import HOME, BaseOperator, hear, hear_async, manual

from sla_triggers import SlaWatchOperator, TriggererCallback


class Sleep(BaseOperator):
    def execute(self, context):
        time.sleep(context["dag_run"].conf["seconds"])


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


with manual("soak"):
    Sleep(task_id="work", retries=3, retry_delay=1)
    callbacks = [TriggererCallback(hear_async), hear_slowly]
    SlaWatchOperator(task_id="sla", sla="30s", on_sla_miss_callback=callbacks, on_sla_warning_callback=callbacks)
