"""The Airflow DAG that the docs' snippets go inside. test_stress.py fills in the capitals."""

from probes import DAG, Quick, Work, hear

import sla_triggers

with DAG("DAG_ID", schedule="CRON", start_date="START", catchup=False, is_paused_upon_creation=False) as dag:
    load = Work(task_id="load")
    report = Quick(task_id="report")
    load >> report
    names = {name: getattr(sla_triggers, name) for name in sla_triggers.__all__}
    names |= {"dag": dag, "load": load, "report": report, "page": hear}
    exec("SNIPPET", names)
companion = names.get("companion")
