"""The DAG of `sla-triggers demo`, which copies this file into its throwaway Airflow."""

import time
from pathlib import Path
from typing import Any

from airflow.sdk import DAG, task

from sla_triggers import SlaWatchOperator


def page(context: Any) -> None:
    alert = context["sla"]
    # The demo prints each file that appears here; renaming keeps it from reading half of one.
    draft = Path(__file__).parent.parent / f"{alert.alert_id}.draft"
    draft.write_text(alert.summary)
    draft.rename(draft.with_name(f"{alert.run_id}.{alert.event}.alert"))


with DAG("sla_demo", schedule=None, is_paused_upon_creation=False):

    @task
    def load(run_id: str | None = None) -> None:
        # The late run stays stuck until its alert is out, to show that the alert does not wait for the work.
        alerted = Path(__file__).parent.parent / "late.miss.alert"
        for _ in range(120):
            if run_id != "late" or alerted.exists():
                break
            time.sleep(1)

    @task
    def report() -> None:
        print("The report is out.")

    load() >> report()

    SlaWatchOperator(task_id="sla", sla="30s", on_sla_miss_callback=page, on_sla_recovery_callback=page)
