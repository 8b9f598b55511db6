"""Airflow DAGs for test_platform.py."""

from datetime import timedelta

from probes import DeferredWork, Work, hear, hear_once_fixed, manual, task, wait_at_gate, write_down

from sla_triggers import SlaWatchOperator, add_sla_watcher
from sla_triggers.adapters.classes import Variable
from sla_triggers.adapters.variables import update_backlog
from sla_triggers.facts.snapshot import WatcherKey
from sla_triggers.loop.requests import UpdateBacklog
from sla_triggers.record.backlog import Backlog, BacklogChange, PastMiss

with manual("times_out", dagrun_timeout=timedelta(seconds=25)):
    DeferredWork(task_id="work")
    SlaWatchOperator(task_id="sla", sla="1h", poke_interval=1, on_sla_miss_callback=hear_once_fixed)

with manual("damaged"):
    Work(task_id="work")
    SlaWatchOperator(task_id="sla", sla="1h", poke_interval=1, on_sla_miss_callback=[hear_once_fixed, hear])


@task
def add_misses(ti=None):
    write_down(dag_id=ti.dag_id, run_id=ti.run_id)
    wait_at_gate(ti)
    for number in range(10):
        miss = PastMiss(WatcherKey(ti.dag_id, ti.run_id, "sla"), str(number), None, None)
        update_backlog(Variable, UpdateBacklog(ti.dag_id, BacklogChange(Backlog(misses=(miss,))).apply))


with manual("writers"):
    add_misses()


@task
def use_variables(ti=None):
    Variable.set("kept", "before", "")
    write_down(dag_id=ti.dag_id, run_id=ti.run_id, found=[Variable.get("kept", None), Variable.get("absent", None)])
    wait_at_gate(ti)
    raised = []
    for name, arguments in {"get": [None], "set": ["after", ""], "delete": []}.items():
        try:
            getattr(Variable, name)("kept", *arguments)
        except Exception:
            raised.append(name)
    write_down(dag_id=ti.dag_id, run_id=ti.run_id, raised=raised)


with manual("variable_outage"):
    use_variables()

with manual("mailed", default_args={"email": "a@example.com"}) as mailed:
    Work(task_id="work", sla=timedelta(hours=1), email_on_failure=True)
add_sla_watcher(mailed)
