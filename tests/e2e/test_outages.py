"""What takes minutes to show: a long outage of a channel, a huge DAG, and triggerers that take other triggers."""

import time
from collections import Counter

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
    assert (check.returncode, "FAIL  No triggerer takes the triggers of queue default" in check.stdout) == (1, True)
    assert "airflow triggerer --queues default" in check.stdout
