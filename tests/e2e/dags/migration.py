"""Airflow 2 DAGs for test_migration.py. Those named policy_* get their watcher from the cluster policy."""

from datetime import timedelta

from airflow import __version__
from probes import LONG_AGO, Quick, TaskGroup, Work, dag, hear, manual, recipient, task, wait_at_gate, write_down

from sla_triggers import Sla, add_sla_watcher

SOON = timedelta(seconds=15)


def old_callback(dag, task_list, blocking_task_list, slas, blocking_tis):
    """Touches all that callbacks in public DAGs rely on."""
    first = slas[0]
    blocker = blocking_tis[0]
    write_down(
        dag_id=dag.dag_id,
        run_id=blocker.run_id,
        params=dict(dag.params),
        task_list=task_list,
        blocking_task_list=blocking_task_list,
        sla=[first.dag_id, first.task_id, first.execution_date.isoformat(), first.timestamp.isoformat()],
        blocker=[blocker.dag_id, blocker.task_id, blocker.execution_date.isoformat(), blocker.state == "running"],
        dates=[blocker.start_date, blocker.end_date],
        log_url=blocker.log_url,
        printed=f"{slas} {blocking_tis}",
    )


@dag(schedule=None, start_date=LONG_AGO, sla_miss_callback=old_callback, params={"team": "data"})
def migrated():
    @task(sla=timedelta(seconds=40))
    def extract(ti=None):
        wait_at_gate(ti)

    with TaskGroup("publish", default_args={"sla": timedelta(seconds=40)}) as publish:
        Quick(task_id="report")
        Quick(task_id="opted_out", sla=None)
    extract() >> publish >> Quick(task_id="relaxed", sla=timedelta(hours=1))


add_sla_watcher(migrated())

with manual("aip_57") as aip_57:
    Work(task_id="limited", sla=SOON)
    special = Work(task_id="special")
special_sla = Sla(SOON, watch=special, since="task_start", on_sla_miss_callback=recipient("its owner"))
add_sla_watcher(aip_57, sla=["20s", special_sla], since="task_start", on_sla_miss_callback=hear)

if not __version__.startswith("2."):
    with manual("mapped_sla", default_args={"sla": SOON}, sla_miss_callback=old_callback) as mapped_sla:
        Work.partial(task_id="inherited").expand(item=[0, 1])
        Work.partial(task_id="own", sla=timedelta(hours=1)).expand(item=[0])
        Work.partial(task_id="opted_out", sla=None).expand(item=[0])
    add_sla_watcher(mapped_sla)

with manual("policy_adopted", default_args={"sla": SOON}, sla_miss_callback=old_callback):
    Work(task_id="work")

with manual("policy_refused"):
    Quick(task_id="sla_watcher", sla=SOON)

with manual("policy_bad_callback", sla_miss_callback=lambda too, few: None):
    Quick(task_id="work", sla=timedelta(hours=1))
