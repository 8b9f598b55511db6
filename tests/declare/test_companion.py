import itertools
from datetime import timedelta
from importlib import import_module

import pendulum
import pytest
from airflow.timetables.base import TimeRestriction

from sla_triggers import Sla, companion_dag
from sla_triggers.adapters.dags import is_fail_fast
from sla_triggers.adapters.timetables import next_cron_start
from sla_triggers.adapters.version import AIRFLOW_3, VERSION
from sla_triggers.testing import simulate
from tests.declare.helpers import FAIL_FAST, SERIALISER, new_dag, serialised, steps

triggers = import_module("airflow.sdk" if VERSION >= (3, 2) else "airflow.timetables.trigger")
intervals = import_module("airflow.sdk" if VERSION >= (3, 2) else "airflow.timetables.interval")

SCHEDULES = {
    "text": lambda zone: "30 1 * * *",
    "preset": lambda zone: "@hourly",
    "interval": lambda zone: intervals.CronDataIntervalTimetable("30 2 * * *", timezone=zone),
    "trigger": lambda zone: triggers.CronTriggerTimetable("30 2 * * *", timezone=zone, interval=timedelta(hours=3)),
}
if AIRFLOW_3:
    SCHEDULES["multiple"] = lambda zone: triggers.MultipleCronTriggerTimetable("30 1 * * *", "0 9 * * *", timezone=zone)


def scheduled_runs(dag, count):
    """Yield the runs that the scheduler would make from the DAG as it is stored."""
    timetable = SERIALISER.from_dict(serialised(dag)).timetable
    last = None
    for _ in range(count):
        restriction = TimeRestriction(dag.start_date, None, catchup=True)
        info = timetable.next_dagrun_info(last_automated_data_interval=last, restriction=restriction)
        last = info.data_interval
        yield info


@pytest.mark.parametrize("kind", SCHEDULES)
@pytest.mark.parametrize(
    ("zone", "day"),
    [
        ("Europe/London", "03-28"),
        ("Europe/London", "10-24"),
        ("Australia/Sydney", "04-04"),
        ("Australia/Sydney", "10-03"),
    ],
)
def test_both_dags_get_the_same_runs_and_healthy_ones_are_quiet_across_a_clock_change(kind, zone, day):
    start = pendulum.parse(f"2026-{day}T20:00", tz=zone).subtract(days=0 if kind == "preset" else 2)
    with new_dag(schedule=SCHEDULES[kind](zone), start_date=start) as dag:
        steps("load")
    companion = companion_dag(dag, sla="30m")
    watcher = companion.get_task("sla")
    runs = list(scheduled_runs(dag, 10))
    assert runs == list(scheduled_runs(companion, 10))
    for run, following in itertools.pairwise(runs):
        assert simulate(watcher, {"load": ("1m", "29m")}, scheduled_start=run.run_after) == []
        next_start = next_cron_start(watcher.companion_of.crons, watcher.companion_of.timezone, run.run_after)
        assert next_start.timestamp() == following.run_after.timestamp()


def test_the_companion_takes_none_of_the_watched_dags_limits():
    limits = {"dagrun_timeout": timedelta(hours=1), "max_active_runs": 1, "catchup": True, **FAIL_FAST}
    with new_dag(schedule="@daily", default_args={"owner": "data", "pool": "small"}, **limits) as dag:
        steps("load")
    companion = companion_dag(dag, deadline="09:00", watch="load")
    assert (companion.dag_id, companion.is_paused_upon_creation, companion.catchup) == ("sales__sla", False, False)
    assert (companion.dagrun_timeout, is_fail_fast(companion)) == (None, False)
    assert companion.max_active_runs > 1
    assert (companion.tasks[0].owner, companion.tasks[0].pool, dag.task_ids) == ("data", "default_pool", ["load"])
    assert [alert.reason for alert in simulate(companion.tasks[0], None)] == ["no_run"]


@pytest.mark.parametrize("schedule", [None, "@once", timedelta(hours=1)])
def test_any_other_timetable_is_refused(schedule):
    with pytest.raises(ValueError, match="is not a cron timetable"):
        companion_dag(new_dag(schedule=schedule), sla="1h")


def test_the_watched_runs_own_start_is_refused():
    with pytest.raises(ValueError, match="since='run_start' cannot be seen"):
        companion_dag(new_dag(schedule="@daily"), sla=Sla("1h", since="run_start"))
