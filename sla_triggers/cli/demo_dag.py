"""The DAGs of `sla-triggers demo`, which copies this file into its throwaway Airflow."""

import time
from pathlib import Path
from typing import Any

from airflow.sdk import DAG, Asset, task

from sla_triggers import Sla, SlaWatchOperator, monitor_dag


def page(context: Any) -> None:
    alert = context["sla"]
    # The demo prints each file that appears here; renaming keeps it from reading half of one.
    draft = Path(__file__).parent.parent / f"{alert.alert_id}.draft"
    draft.write_text(alert.summary)
    draft.rename(draft.with_name(f"{alert.run_id or alert.asset}.{alert.event}.alert"))


with DAG("sla_demo", schedule=None, is_paused_upon_creation=False, default_args={"owner": "sales"}):

    @task
    def load(run_id: str | None = None) -> None:
        # The late run stays stuck until its alert is out, to show that the alert does not wait for the work.
        # Any run that you trigger yourself is stuck for two minutes.
        alert_file = Path(__file__).parent.parent / "late.miss.alert"
        for _ in range(120):
            if run_id == "on_time" or (run_id == "late" and alert_file.exists()):
                break
            time.sleep(1)

    @task
    def report() -> None:
        print("The report is out.")

    load() >> report()

    SlaWatchOperator(task_id="sla", sla="30s", on_sla_miss_callback=page, on_sla_recovery_callback=page)


@task
def build() -> None:
    print("Built.")


with DAG("sla_demo_ingest", schedule="0 2 * * *", is_paused_upon_creation=True):
    build.override(outlets=[Asset("ledger")])()

with DAG(
    "sla_demo_publish", schedule=[Asset("ledger")], is_paused_upon_creation=False, default_args={"owner": "finance"}
):
    build.override(outlets=[Asset("board_pack")])()

monitor_dag(
    "sla_demo_monitor",
    sla=[
        Sla(
            "20s", watch=Asset("board_pack"), name="board pack is fresh", labels={"runbook": "https://example.com/pack"}
        ),
        Sla("12h", dag="sla_demo", since="last_update", name="sales ran today"),
    ],
    on_sla_miss_callback=page,
    is_paused_upon_creation=True,
)
