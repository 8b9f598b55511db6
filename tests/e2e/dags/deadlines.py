"""Airflow DAGs for test_deadlines.py."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import holidays
import pendulum
from probes import DAG, PokingWork, Quick, Work, hear, manual, recipient, timetable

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

with manual("from_param", params={"limit": "1h"}):
    Work(task_id="work")
    watcher(sla="{{ params.limit }}")

with manual("fixed_instants"):
    Quick(task_id="work")
    instants = [datetime(year, 1, 15, 9, tzinfo=ZoneInfo("Asia/Tokyo")) for year in (2025, 2125)]
    watcher(sla=[Sla(deadline=instant) for instant in instants], stale_after=None)


def one_past_run(dag_id, zone, day, deadline):
    midnight = pendulum.parse(day, tz=zone)
    schedule = timetable("CronTriggerTimetable", "0 0 * * *", timezone=zone)
    with DAG(dag_id, schedule=schedule, start_date=midnight, end_date=midnight, catchup=True):
        Quick(task_id="work")
        watcher(deadline=deadline, stale_after=None)


one_past_run("north_forward", "America/New_York", "2025-03-09", "02:30")
one_past_run("north_back", "America/New_York", "2025-11-02", "01:30")
one_past_run("south_forward", "Australia/Sydney", "2025-10-05", "02:30")
one_past_run("south_back", "Australia/Sydney", "2025-04-06", "02:30")
nyse = {"business_days": "mon-fri", "holidays": holidays.financial_holidays("NYSE")}
one_past_run("thanksgiving", "UTC", "2025-11-26", TimeOfDay("9am", timezone="America/New_York", days_later=2, **nyse))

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
