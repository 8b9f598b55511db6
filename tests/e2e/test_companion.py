"""Runs that never start or are cut short, seen from a companion DAG."""

import functools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone

import pytest

from tests.harness.deployment import DEPLOYED
from tests.harness.run import RunHandle, instant, sleep_until
from tests.harness.versions import AIRFLOW_3, VERSION
from tests.harness.zones import write_zone

pytestmark = pytest.mark.concurrent

LOGICAL_DATE = "logical_date" if AIRFLOW_3 else "execution_date"

_deploying = threading.Lock()


def minute_soon():
    """A whole minute, 30 to 90 s from now."""
    return (datetime.now(timezone.utc) + timedelta(seconds=90)).replace(second=0, microsecond=0)


def next_minute():
    """Return source for a start date, and a daily cron, that give one run soon."""
    due = minute_soon()
    # Airflow 2 runs a cron's interval once it has ended.
    start = due if AIRFLOW_3 else due - timedelta(days=1)
    return f"__import__('pendulum').parse({start.isoformat()!r})", f"{due.minute} {due.hour} * * *"


@functools.cache
def _deploy(airflow):
    airflow.api("POST", "/pools", {"name": "closed", "slots": 1})
    airflow.sql("UPDATE slot_pool SET slots = 0 WHERE pool = 'closed'")
    start, cron = next_minute()
    replacements = {"datetime.datetime.min.replace(tzinfo=datetime.timezone.utc)": start, "0 0 * * *": cron}
    airflow.deploy(DEPLOYED / "companions.py", replacements)
    return airflow.trigger("held_back", dated=False)


def deploy(airflow):
    with _deploying:
        return _deploy(airflow)


def runs(airflow, dag_id):
    """Return the companion's run, and the watched run, which need not exist."""
    deploy(airflow)
    companion = airflow.first_run(f"{dag_id}__sla")
    return companion, RunHandle(airflow, dag_id, companion.run_id)


def logical_dates(airflow, dag_id):
    rows = airflow.sql(f"SELECT {LOGICAL_DATE} FROM dag_run WHERE dag_id = :dag", dag=dag_id)
    return [instant(date) for (date,) in rows]


def events_and_reasons(watched):
    return [(call["event"], call["reason"]) for call in watched.heard()]


def test_a_run_that_stays_queued(airflow):
    _, watched = runs(airflow, "stays_queued")
    watched.wait_task("work", "scheduled")
    airflow.set_paused("stays_queued", True)
    watched.mark("queued")
    watched.wait_heard()
    assert (watched.state, events_and_reasons(watched)) == ("queued", [("miss", "not_started")])


def test_a_healthy_run_has_the_same_logical_date_and_no_alert(airflow):
    companion, watched = runs(airflow, "healthy")
    assert (companion.finish(), watched.finish()) == ("success", "success")
    assert (companion.sla()["outcome"], events_and_reasons(watched)) == ("met", [])
    assert logical_dates(airflow, "healthy") == logical_dates(airflow, "healthy__sla")


def test_both_dags_get_the_same_logical_date_under_each_cron_timetable(airflow):
    due = minute_soon()
    starts = {"CronDataIntervalTimetable": due - timedelta(days=1), "CronTriggerTimetable": due}
    if AIRFLOW_3:
        starts["MultipleCronTriggerTimetable"] = due
    cron_in_tokyo = f"{due.minute} {(due.hour + 9) % 24} * * *"
    for kind, start in starts.items():
        blanks = {"KIND": kind, "CRON": cron_in_tokyo, "START": start.isoformat()}
        airflow.deploy(DEPLOYED / "cron_timetable.py", blanks, name=kind)
    for kind, start in starts.items():
        companion, watched = airflow.first_run(f"{kind}__sla"), airflow.first_run(kind)
        assert (companion.finish(), companion.sla()["outcome"], events_and_reasons(watched)) == ("success", "met", [])
        assert logical_dates(airflow, kind) == logical_dates(airflow, companion.dag_id) == [start]
        assert instant(companion.sla()["deadline"]) == due + timedelta(hours=1)


def test_healthy_runs_are_quiet_when_the_clocks_change_before_or_during_them(airflow):
    due = minute_soon()
    before = due - timedelta(hours=2)
    during = due + timedelta(seconds=20)
    # Airflow puts a daily time in a repeated hour off until its second coming, so the last two are hourly.
    clock_changes = {
        "forward_before": (before, 0, 1, (due.hour + 1) % 24, timedelta(hours=23)),
        "back_before": (before, 1, 0, due.hour, timedelta(hours=25)),
        "forward_during": (during, 0, 1, "*", timedelta(hours=1)),
        "back_during": (during, 1, 0, "*", timedelta(hours=1)),
    }
    starts = {}
    for dag_id, (change_at, old_offset, new_offset, hour, interval) in clock_changes.items():
        write_zone(airflow.home / "zones" / "Test" / dag_id, change_at, old_offset, new_offset)
        starts[dag_id] = due if AIRFLOW_3 else due - interval
        blanks = {"DAG_ID": dag_id, "ZONE": f"Test/{dag_id}", "START": starts[dag_id].isoformat()}
        airflow.deploy(DEPLOYED / "clock_change.py", blanks | {"CRON": f"{due.minute} {hour} * * *"}, name=dag_id)

    pairs = [(airflow.first_run(f"{dag_id}__sla"), airflow.first_run(dag_id)) for dag_id in clock_changes]
    for companion, _ in pairs:
        assert companion.wait_watched() == due + timedelta(minutes=30)
    sleep_until(during, plus=5)
    for _, watched in pairs:
        watched.release("work")
    for companion, watched in pairs:
        assert (watched.finish(), companion.finish()) == ("success", "success")
        assert (companion.sla()["outcome"], events_and_reasons(watched)) == ("met", [])
        dates = [starts[watched.dag_id]]
        assert logical_dates(airflow, watched.dag_id) == logical_dates(airflow, companion.dag_id) == dates


def test_a_paused_dag_and_its_recovery(airflow):
    companion, watched = runs(airflow, "paused")
    (alert,) = watched.wait_heard()
    assert "may be paused" in alert["summary"]
    airflow.set_paused("paused", False)
    assert companion.finish() == "success"
    assert events_and_reasons(watched) == [("miss", "no_run"), ("recovery", "no_run")]


def test_a_run_held_back_by_max_active_runs(airflow):
    companion, watched = runs(airflow, "held_back")
    (alert,) = watched.wait_heard()
    # Airflow makes the run and leaves it queued, unless it has already noticed that the DAG is at its limit.
    # A busy scheduler can also make it only after the deadline.
    made = airflow.sql("SELECT queued_at FROM dag_run WHERE dag_id = 'held_back' AND run_id = :run", run=watched.run_id)
    if made and instant(made[0][0]) < instant(alert["deadline"]) - timedelta(seconds=5):
        assert alert["reason"] == "not_started"
    else:
        assert alert["reason"] in (("no_run", "not_started") if made else ("no_run",))
    watched.release("work")
    assert (deploy(airflow).finish("work"), companion.finish()) == ("success", "success")
    assert [event for event, _ in events_and_reasons(watched)] == ["miss", "recovery"]


def mark_failed_slowly(airflow, run):
    """Before 3.3 the skips are committed ahead of the run's failure. Hold the two apart for a few looks."""
    if VERSION >= (3, 3) or not airflow.postgres:
        run.mark("failed")
        return
    with ThreadPoolExecutor(1) as pool, run.locked():
        marking = pool.submit(run.mark, "failed")
        run.wait_task("work", "skipped")
        assert run.state == "running"
        time.sleep(3)
    marking.result()


@pytest.mark.parametrize("dag_id", ["timed_out", "failed_fast", "marked_failed"])
def test_a_run_that_is_cut_short(airflow, dag_id):
    companion, watched = runs(airflow, dag_id)
    if dag_id == "failed_fast":
        watched.release("other", fail=True)
    elif dag_id == "marked_failed":
        watched.wait_task("work", "scheduled")
        companion.wait_watched()
        mark_failed_slowly(airflow, watched)
    assert (companion.finish(), watched.finish()) == ("success", "failed")
    assert events_and_reasons(watched) == [("miss", "failed")]
    assert watched.heard()[0]["tasks"] == [["work", -1, "skipped"]]
