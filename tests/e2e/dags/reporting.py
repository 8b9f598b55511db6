"""Airflow DAGs for test_reporting.py and test_ui.py."""

from probes import DeferredWork, Quick, manual

from sla_triggers import Sla, SlaWatchOperator

NASTY = '=1+1 <img src=x onerror="document.title=1"> [red]\x1b[2J'


def broken(context):
    raise ValueError("<b>no pager</b>")


for dag_id in ("reported", "finance_close", "payroll"):
    with manual(dag_id):
        quick = Quick(task_id="quick")
        stuck = DeferredWork(task_id="stuck")
        slas = [
            Sla("1h", watch=quick, name="quick"),
            Sla("5s", watch=stuck, name=NASTY),
            Sla("1h", name="whole", target="99%", labels={"owner": "ops", "runbook": "http://127.0.0.1/book"}),
        ]
        labels = {"owner": "<i>books</i>", "runbook": "javascript:document.title=1"}
        SlaWatchOperator(task_id="sla", sla=slas, labels=labels, on_sla_miss_callback=broken, poke_interval=1)
