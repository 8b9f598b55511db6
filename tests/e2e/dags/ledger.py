"""Airflow DAGs for test_answers.py: a task that raises at each try, and a DAG that someone pauses."""

from datetime import timedelta

from probes import Quick, hear_async, manual, monitor, task

from sla_triggers import Sla, SlaWatchOperator, TriggererCallback


class IntegrityError(Exception):
    pass


def reconcile():
    try:
        {}["account"]
    except KeyError as error:
        raise IntegrityError("Duplicate key <b>customer_4711</b>\nThe second line") from error


with manual("ledger_daily", default_args={"owner": "books"}):
    task(reconcile, retries=1, retry_delay=timedelta(0))() >> Quick(task_id="publish")
    SlaWatchOperator(
        task_id="sla",
        sla=Sla("1h", name="ledger watched"),
        on_sla_miss_callback=TriggererCallback(hear_async),
        poke_interval=1,
    )

with manual("ledger_feed"):
    Quick(task_id="work")

ledger_monitor = monitor(
    "ledger_monitor",
    [
        Sla("1h", dag="ledger_daily", name="ledger monitored"),
        Sla("5s", dag="ledger_feed", since="last_update", name="ledger fed"),
    ],
)
