"""What takes minutes to show: a long outage of a channel, a huge DAG, and triggerers that take other triggers."""

import json
import time
from collections import Counter
from datetime import timedelta

import pytest

from tests.harness.deployment import DEPLOYED
from tests.harness.run import sleep_until
from tests.harness.servers import Listeners
from tests.harness.versions import VERSION

pytestmark = pytest.mark.stress


def test_a_webhook_is_down_for_five_minutes_and_the_triggerer_restarts_meanwhile(own_airflow, request):
    listeners = Listeners()
    request.addfinalizer(listeners.remove)
    airflow = own_airflow(env=listeners.env)
    airflow.deploy(DEPLOYED / "outage.py")
    listeners.webhook_status = 503
    runs = [airflow.trigger(dag_id) for dag_id in ("in_triggerer", "on_worker")]
    deadline = max(run.wait_watched() for run in runs)
    sleep_until(deadline)
    states = {run.dag_id: Counter() for run in runs}
    for second in range(300):
        sleep_until(deadline, plus=second)
        for run in runs:
            states[run.dag_id][run.task("sla").state] += 1
            if second == 60:
                run.release("work")
        if second == 150:
            airflow.restart("triggerer")
    listeners.webhook_status = 200
    assert [(run.finish(), run.task("sla").state) for run in runs] == [("success", "success")] * 2
    for run in runs:
        heard = [post["text"] for post in listeners.posts if post["text"].startswith(run.dag_id)]
        assert heard == [f"{run.dag_id} miss", f"{run.dag_id} recovery"]
        # A slot is taken for an attempt, and never for the wait between two.
        assert states[run.dag_id]["deferred"] > 200
    print(states)


def test_on_its_default_settings_a_watcher_holds_up_no_run_and_notices_that_no_triggerer_runs(own_airflow):
    airflow = own_airflow()
    airflow.deploy(DEPLOYED / "in_the_way.py")
    first, second = (airflow.trigger("one_at_a_time") for _ in range(2))
    first.wait_task("work", "running")
    first.wait("a failed attempt", lambda: "KeyError" in str(first.record()))
    assert first.finish("work") == "success"
    assert second.started_at - first.task("work").end < timedelta(minutes=1)
    (airflow.home / "one_at_a_time.fixed").touch()
    assert (first.wait_heard()[0]["event"], second.finish("work")) == ("miss", "success")

    airflow.kill("triggerer")
    run = airflow.trigger("forgotten")
    run.wait("the warning", run.heard, seconds=600)
    assert (run.finish(), [call["reason"] for call in run.heard()]) == ("success", ["unverified"])
    assert "Start `airflow triggerer`" in run.heard()[0]["summary"]


@pytest.mark.skipif(VERSION < (3, 0), reason="Airflow 2 needs no Connection")
def test_with_no_connection_a_timeout_is_still_one_miss_and_unseen_work_is_unverified(own_airflow):
    airflow = own_airflow(dags=["defaults"])
    del airflow.extra_env["AIRFLOW_CONN_AIRFLOW_API"]
    for service in ("scheduler", "triggerer", "dag-processor"):
        airflow.restart(service)
    airflow.deploy(DEPLOYED / "in_the_way.py")
    airflow.wait_for_dag("ends_unwatched")
    timed_out, in_time = airflow.trigger("timed_out"), airflow.trigger("failing_fast")
    in_time.release("work")
    in_time.wait_task("sla", "success")
    in_time.release("other", fail=True)
    timed_out.wait_heard(2)
    unseen = airflow.trigger("ends_unwatched", dated=False)
    deadline = unseen.wait_watched()
    airflow.kill("triggerer")
    unseen.release("work")
    sleep_until(deadline, plus=3)
    airflow.start("triggerer")
    assert (unseen.finish(), [call["reason"] for call in unseen.heard()]) == ("success", ["unverified"])
    assert ([call["reason"] for call in timed_out.heard()], in_time.heard()) == (["failed"] * 2, [])
    rows = json.loads(airflow.command("report", "--dag-id", "ends_unwatched", "--output", "json").stdout)
    assert [row["outcome"] for row in rows] == ["met"]


def test_a_dag_of_5000_tasks_is_watched_and_the_scheduler_lives(own_airflow):
    """`make mysql ARGS="-m stress -k 5000"` runs this where it matters."""
    airflow = own_airflow()
    airflow.deploy(DEPLOYED / "five_thousand.py")
    run = airflow.trigger("five_thousand")
    run.wait("the alert", run.heard, seconds=900)
    run.wait_task("sla", "success")
    (alert,) = run.heard()
    assert (len(alert["tasks"]), alert["blocking"][0][0], alert["on_worker"]) == (5000, "first", False)
    assert len(run.xcom("sla_plan")) > 65_535
    assert airflow.processes["scheduler"].poll() is None


@pytest.mark.skipif(VERSION < (3, 2), reason="trigger queues need 3.2")
def test_check_names_a_queue_that_no_triggerer_takes(own_airflow):
    airflow = own_airflow({"triggerer.queues_enabled": True}, dags=["untold"])
    run = airflow.trigger("redelivered")
    run.wait_heard()
    run.wait_task("sla", "deferred")
    time.sleep(16)
    check = airflow.command("check")
    assert check.returncode == 1
    assert "FAIL  No triggerer takes the triggers of queue default" in check.stdout
    assert "airflow triggerer --queues default" in check.stdout
