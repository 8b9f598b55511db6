"""Airflow DAGs for the page and `redeliver`: a monitor whose one message, with one cause, is about two teams."""

from probes import Asset, Quick, hear, manual, monitor, set_by_the_test

from sla_triggers import Sla


def broken(context):
    if not set_by_the_test("pager_is_back", ""):
        raise ValueError(context["sla"].summary)
    hear(context)


with manual("payroll_source"):
    Quick(task_id="work", outlets=[Asset("wages")])

for dag_id in ("finance_mart", "payroll_mart"):
    with manual(dag_id, schedule=[Asset("wages")], is_paused_upon_creation=False):
        Quick(task_id="work")

sla = Sla("5s", dag=["finance_mart", "payroll_mart"], since="last_update")
page_monitor = monitor("page_monitor", sla, on_sla_miss_callback=broken)
