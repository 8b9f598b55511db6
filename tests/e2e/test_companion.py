"""Runs that never start or are cut short, seen from a companion DAG."""

import functools
import threading
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

from tests.harness.deployment import AIRFLOW_3
from tests.harness.run import RunHandle

pytestmark = pytest.mark.concurrent

_deploying = threading.Lock()


def next_minute():
    """Return source for a start date, and a daily cron, that give one run at a whole minute 30 to 90 s from now."""
    due = (datetime.now(timezone.utc) + timedelta(seconds=90)).replace(second=0, microsecond=0)
    # Airflow 2 runs a cron's interval once it has ended.
    start = due if AIRFLOW_3 else due - timedelta(days=1)
    return f"__import__('pendulum').parse({start.isoformat()!r})", f"{due.minute} {due.hour} * * *"


@functools.cache
def _deploy(airflow):
    airflow.api("POST", "/pools", {"name": "closed", "slots": 1})
    airflow.sql("UPDATE slot_pool SET slots = 0 WHERE pool = 'closed'")
    start, cron = next_minute()
    replacements = {"datetime.datetime.min.replace(tzinfo=datetime.timezone.utc)": start, "0 0 * * *": cron}
    airflow.deploy(Path(__file__).with_name("deployed") / "companions.py", replacements)
    return airflow.trigger("held_back", dated=False)


def deploy(airflow):
    with _deploying:
        return _deploy(airflow)


def runs(airflow, dag_id):
    """Return the companion's run, and the watched run, which need not exist."""
    deploy(airflow)
    companion = airflow.first_run(f"{dag_id}__sla")
    return companion, RunHandle(airflow, dag_id, companion.run_id)


def told(watched):
    return [(call["event"], call["reason"]) for call in watched.heard()]


def test_a_run_that_stays_queued(airflow):
    _, watched = runs(airflow, "stays_queued")
    watched.wait_task("work", "scheduled")
    airflow.set_paused("stays_queued", True)
    watched.mark("queued")
    watched.wait_heard()
    assert (watched.state, told(watched)) == ("queued", [("miss", "not_started")])


def test_a_healthy_run_has_the_same_logical_date_and_no_alert(airflow):
    companion, watched = runs(airflow, "healthy")
    assert (companion.finish(), watched.finish()) == ("success", "success")
    assert (companion.sla()["outcome"], told(watched)) == ("met", [])
    column = "logical_date" if AIRFLOW_3 else "execution_date"
    first, second = airflow.sql(f"SELECT {column} FROM dag_run WHERE dag_id IN ('healthy', 'healthy__sla')")
    assert first == second


def test_a_paused_dag_and_its_recovery(airflow):
    companion, watched = runs(airflow, "paused")
    (alert,) = watched.wait_heard()
    assert "may be paused" in alert["summary"]
    airflow.set_paused("paused", False)
    assert companion.finish() == "success"
    assert told(watched) == [("miss", "no_run"), ("recovery", "no_run")]


def test_a_run_held_back_by_max_active_runs(airflow):
    companion, watched = runs(airflow, "held_back")
    (alert,) = watched.wait_heard()
    # Airflow makes the run and leaves it queued, unless it has already noticed that the DAG is at its limit.
    is_queued = len(airflow.runs("held_back")) == 2
    assert alert["reason"] == ("not_started" if is_queued else "no_run")
    watched.release("work")
    assert (deploy(airflow).finish("work"), companion.finish()) == ("success", "success")
    assert [event for event, _ in told(watched)] == ["miss", "recovery"]


@pytest.mark.parametrize("dag_id", ["timed_out", "failed_fast", "marked_failed"])
def test_a_run_that_is_cut_short(airflow, dag_id):
    companion, watched = runs(airflow, dag_id)
    if dag_id == "failed_fast":
        watched.release("other", fail=True)
    elif dag_id == "marked_failed":
        watched.wait_task("work", "scheduled")
        watched.mark("failed")
    assert (companion.finish(), watched.finish()) == ("success", "failed")
    assert told(watched) == [("miss", "failed")]
    assert watched.heard()[0]["tasks"] == [["work", -1, "skipped"]]
