"""Airflow DAGs for test_deadlines.py."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from probes import PokingWork, Quick, Work, hear, manual, recipient

from sla_triggers import Sla, SlaWatchOperator, TimeOfDay


def watcher(**arguments):
    return SlaWatchOperator(**{"task_id": "sla", "on_sla_miss_callback": hear, "poke_interval": 1, **arguments})


def in_tokyo(context):
    """Stands for 09:00 Tokyo, scaled down to shortly after the run's start."""
    soon = datetime.fromtimestamp(context["dag_run"].start_date.timestamp() + 20, ZoneInfo("Asia/Tokyo"))
    return TimeOfDay(f"{soon:%H:%M:%S}", timezone="Asia/Tokyo")


with manual("tokyo"):
    PokingWork(task_id="sensor", poke_interval=0.5) >> Quick(task_id="report")
    watcher(deadline=in_tokyo, watch="report")

with manual("templated_deadline"):
    Work(task_id="work")
    watcher(deadline="{{ (dag_run.start_date + macros.timedelta(seconds=15)).isoformat() }}")

with manual("from_variable"):
    Work(task_id="work")
    watcher(sla="{{ var.value.sla_limit }}")

with manual("must_start"):
    Work(task_id="first") >> Work(task_id="second")
    watcher(
        sla=[Sla("1h", watch="first", name="prompt"), Sla("20s", watch="second", name="tardy")],
        until="started",
        on_sla_recovery_callback=hear,
    )

with manual("escalation"):
    Work(task_id="work")
    team = recipient("team")
    watcher(
        sla=[
            Sla("45s", warn_before=timedelta(seconds=25), on_sla_warning_callback=team, on_sla_recovery_callback=team),
            Sla("{{ dag_run.conf.page_after }}", on_sla_miss_callback=recipient("pager")),
        ]
    )
