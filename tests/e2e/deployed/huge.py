"""An Airflow DAG at both limits: 1,000 SLAs, over 20,000 task instances."""

from probes import Work, hear_async, manual

from sla_triggers import Sla, SlaWatchOperator, TriggererCallback

with manual("huge"):
    # The pool does not exist, so no task starts.
    parts = [
        Work.partial(task_id=f"part{number:03}", pool="absent").expand(item=list(range(20))) for number in range(1000)
    ]
    SlaWatchOperator(
        task_id="sla",
        sla=[Sla("10s", watch=part) for part in parts],
        on_sla_miss_callback=TriggererCallback(hear_async),
        recovery_timeout="10s",
    )
