"""An Airflow DAG of 5,000 tasks, whose plan cannot fit in a trigger's kwargs on MySQL."""

import hashlib

from probes import Quick, hear_async, manual

from sla_triggers import SlaWatchOperator, TriggererCallback

with manual("five_thousand"):
    # The first task's pool does not exist, so nothing starts.
    first = Quick(task_id="first", pool="absent")
    first >> [Quick(task_id=f"model_{hashlib.sha256(str(number).encode()).hexdigest()[:24]}") for number in range(4999)]
    SlaWatchOperator(
        task_id="sla", sla="90s", on_sla_miss_callback=TriggererCallback(hear_async), recovery_timeout="5s"
    )
