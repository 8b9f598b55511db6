"""What people do to a run while it is watched: clear, mark, pause, edit, test locally."""

import re
import shutil
import subprocess
import sys
import time
from datetime import timedelta

import pytest

from tests.harness.deployment import DEPLOYED
from tests.harness.run import instant, sleep_until
from tests.harness.versions import STARTS_IN_TRIGGERER

pytestmark = pytest.mark.concurrent


def wait_until_watcher_defers(run, tries):
    run.wait("the next try", lambda: (run.task("sla").state, run.task("sla").tries) == ("deferred", tries))


def test_a_paused_dag_alerts_from_the_triggerer_and_owes_the_rest_until_unpaused(airflow):
    run = airflow.trigger("to_be_paused")
    run.wait_watched()
    run.wait_task("work", "running")
    airflow.set_paused("to_be_paused", True)
    run.wait_heard(who="pager")
    run.wait_task("sla", "scheduled")
    assert run.heard(who="team") == []
    airflow.set_paused("to_be_paused", False)
    assert run.finish("work") == "success"
    assert [call["who"] for call in run.heard()] == ["pager", "team"]


def test_work_that_ends_in_time_in_a_paused_dag_is_not_reported_when_it_is_unpaused_late(airflow):
    run = airflow.trigger("paused_in_time")
    deadline = run.wait_watched()
    run.wait_task("work", "running")
    airflow.set_paused("paused_in_time", True)
    run.release("work")
    assert run.wait_task("work", "success").end < deadline
    sleep_until(deadline, plus=5)
    airflow.set_paused("paused_in_time", False)
    assert (run.finish(), run.sla()["outcome"], run.heard()) == ("success", "met", [])


def test_a_dag_paused_after_the_alert_still_sends_the_recovery(airflow):
    run = airflow.trigger("paused_when_late")
    run.wait_heard()
    run.wait_watched()
    run.wait_task("work", "running")
    airflow.set_paused("paused_when_late", True)
    run.release("work")
    run.wait_heard(event="recovery", who="pager")
    airflow.set_paused("paused_when_late", False)
    assert run.finish() == "success"
    expected = [("miss", "pager"), ("recovery", "pager"), ("recovery", "team")]
    assert [(call["event"], call["who"]) for call in run.heard()] == expected


def test_a_watcher_cleared_before_the_deadline_keeps_it(airflow):
    run = airflow.trigger("medium_sla")
    deadline = run.wait_watched()
    run.clear("sla")
    assert instant(run.wait_heard()[0]["deadline"]) == deadline
    assert run.finish("work") == "success"
    assert (len(run.heard()), run.task("sla").tries) == (1, 2)


def test_a_watcher_cleared_after_the_alert_never_sends_a_new_one(airflow):
    run = airflow.trigger("short_sla")
    run.wait_heard()
    wait_until_watcher_defers(run, tries=1)
    run.clear("sla")
    wait_until_watcher_defers(run, tries=2)
    assert run.finish("work") == "success"
    # Where the watcher starts on a worker, Airflow wipes its record, so the same alert comes again.
    misses = run.heard(event="miss")
    assert (len(misses), len({call["alert_id"] for call in misses})) == (1 if STARTS_IN_TRIGGERER else 2, 1)
    assert (len(run.heard(event="recovery")), run.sla()["outcome"]) == (1, "missed")


@pytest.mark.parametrize(("dag_id", "events"), [("long_sla", []), ("short_sla", ["miss", "recovery"])])
@pytest.mark.parametrize("action", ["cleared", "marked"])
@pytest.mark.stress
def test_a_watched_task_cleared_or_marked_before_and_after_the_deadline(airflow, dag_id, events, action):
    run = airflow.trigger(dag_id)
    run.wait_task("work", "running")
    if events:
        run.wait_heard()
    else:
        run.wait_watched()
    if action == "marked":
        run.mark("success", "work")
    else:
        run.clear("work")
        run.wait("the second try", lambda: (run.task("work").state, run.task("work").tries) == ("running", 2))
        run.release("work")
    assert run.finish() == "success"
    assert [call["event"] for call in run.heard()] == events


def test_a_watched_task_marked_failed_is_a_miss(airflow):
    run = airflow.trigger("long_sla")
    run.wait_task("work", "running")
    run.mark("failed", "work")
    assert run.finish() == "failed"
    assert [call["reason"] for call in run.heard()] == ["failed"]


def test_a_watched_task_marked_failed_after_the_alert_sends_nothing_more(airflow):
    run = airflow.trigger("short_sla")
    run.wait_task("work", "running")
    alerts = run.wait_heard()
    run.mark("failed", "work")
    assert (run.finish(), run.task("sla").state, run.heard()) == ("failed", "success", alerts)


@pytest.mark.parametrize(("dag_id", "alerts"), [("medium_sla", 0), ("short_sla", 1)])
@pytest.mark.parametrize(("state", "task_id"), [("success", "sla"), ("failed", None), ("success", None)])
@pytest.mark.stress
def test_a_marked_watcher_or_run_ends_and_says_no_more(airflow, dag_id, alerts, state, task_id):
    run = airflow.trigger(dag_id)
    if alerts:
        run.wait_heard(alerts)
    deadline = run.wait_watched()
    wait_until_watcher_defers(run, tries=1)
    run.wait_task("work", "running")  # Airflow 2 can deadlock on a run that is marked while one of its tasks starts.
    run.mark(state, task_id)
    if task_id:
        sleep_until(deadline, plus=5)
    assert run.finish("work") == state
    assert (run.task("sla").state, len(run.heard(event="miss"))) == (state, alerts)


def test_a_running_run_cleared_before_the_deadline_keeps_it(airflow):
    run = airflow.trigger("long_sla")
    deadline = run.wait_watched()
    run.wait_task("work", "running")
    run.clear()
    wait_until_watcher_defers(run, tries=2)
    assert run.finish("work") == "success"
    assert (instant(run.sla()["deadline"]), run.sla()["outcome"], run.heard()) == (deadline, "met", [])


def test_a_running_run_cleared_after_the_alert_closes_the_same_incident(airflow):
    run = airflow.trigger("short_sla")
    run.wait_task("work", "running")
    (alert,) = run.wait_heard()
    wait_until_watcher_defers(run, tries=1)
    run.clear()
    wait_until_watcher_defers(run, tries=2)
    assert run.finish("work") == "success"
    assert {call["alert_id"] for call in run.heard(event="miss")} == {alert["alert_id"]}
    assert [call["incident_id"] for call in run.heard(event="recovery")] == [alert["incident_id"]]
    assert (run.sla()["outcome"], instant(run.sla()["deadline"])) == ("missed", instant(alert["deadline"]))


def test_a_finished_run_that_is_cleared_gets_a_new_deadline_and_a_new_alert(airflow):
    run = airflow.trigger("short_sla")
    run.wait_heard()
    assert run.finish("work") == "success"
    run.hold("work")
    run.clear()
    first, second = run.wait_heard(2, event="miss")
    assert first["alert_id"] != second["alert_id"]
    assert instant(second["deadline"]) == run.started_at + timedelta(seconds=10)
    assert run.finish("work") == "success"


def test_a_cleared_run_that_restarts_after_its_scheduled_deadline_is_not_judged_again(airflow):
    airflow.set_paused("long_overdue", False)
    run = airflow.first_run("long_overdue")
    run.wait_heard()
    assert (run.finish("work"), run.xcom("sla_missed")) == ("success", True)
    run.clear()
    assert (run.finish(), run.task("sla").tries) == ("success", 2)
    assert "the run was cleared, and restarted after its deadline" in run.log()
    assert (run.sla()["outcome"], run.xcom("sla_missed"), len(run.heard())) == ("missed", True, 1)


@pytest.mark.parametrize(("sla", "outcome", "events"), [("1h", "met", []), ("10s", "missed", ["miss", "recovery"])])
def test_a_task_removed_before_or_after_the_deadline_counts_as_finished(airflow, sla, outcome, events):
    dag_id = f"edited_{outcome}"
    blanks = {"DAG_ID": dag_id, "DURATION": sla}
    airflow.deploy(DEPLOYED / "edited.py", blanks, name=dag_id)
    run = airflow.trigger(dag_id)
    if events:
        run.wait_heard()
    else:
        run.wait_watched()
    run.wait_task("work", "running")
    time.sleep(1)
    airflow.deploy(DEPLOYED / "edited.py", blanks | {'work >> Quick(task_id="doomed")': ""}, name=dag_id)
    run.wait_task("doomed", "removed")
    assert run.finish("work") == "success"
    assert (run.sla()["outcome"], [call["event"] for call in run.heard()]) == (outcome, events)


@pytest.mark.smoke
def test_local_tests_finish_without_waiting_or_alerting(airflow):
    airflow.deploy(DEPLOYED / "tried_locally.py")
    airflow.wait_for_dag("local_test")
    # A folder of its own: on 3.1+ a local test stores all the DAGs beside it, and a clash kills the DAG processor.
    folder = airflow.home / "local"
    folder.mkdir()
    file = shutil.copy(DEPLOYED / "tried_locally.py", folder)
    env = airflow.env | {"AIRFLOW__CORE__DAGS_FOLDER": str(folder)}
    script, command = (
        subprocess.run([sys.executable, *arguments], env=env, capture_output=True, text=True, timeout=600)
        for arguments in ([file], ["-m", "airflow", "dags", "test", "local_test"])
    )
    assert (script.returncode, command.returncode) == (0, 0), script.stderr + command.stderr
    assert re.search(r"^The run ended as \S*success$", script.stdout, re.MULTILINE)
    for output in (script.stdout + script.stderr, command.stdout + command.stderr):
        assert "neither waits nor alerts" in output
        assert "work must have finished by" in output
    assert airflow.heard(dag_id="local_test") == []
