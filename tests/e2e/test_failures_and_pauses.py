"""What the reader finds in real logs, for each way to fail, and in the real audit log, for each way to pause."""

import re
from datetime import datetime, timezone

import httpx
import pytest

from sla_triggers.facts.metadata import GetPause, GetTaskFailure
from tests.harness.deployment import DEPLOYED, Deployment
from tests.harness.route import ask
from tests.harness.versions import AIRFLOW_3

pytestmark = pytest.mark.stress


@pytest.fixture(scope="module")
def raising_airflow(request):
    airflow = Deployment({"sla_triggers.error_text": "True"})
    request.addfinalizer(lambda: airflow.close(keep_files=request.session.testsfailed > 0))
    airflow.deploy(DEPLOYED / "raising.py")
    airflow.boot()
    return airflow


def test_the_error_is_the_exception_that_ended_the_task(raising_airflow):
    run = raising_airflow.trigger("raising")
    run.wait_task("marked", "running")
    run.mark("failed", "marked")
    run.mark("failed", "never_ran")
    expected = {
        ("own", -1): "AirflowException",
        ("chained", -1): "LocalError",
        ("group", -1): "ExceptionGroup",
        ("exit", -1): "SystemExit",
        ("killed", -1): None,
        ("slow", -1): "AirflowTaskTimeout",
        ("retrying", -1): "RuntimeError",
        ("mapped", 0): "KeyError",
        ("mapped", 1): "IndexError",
        ("sensor", -1): "AirflowSensorTimeout",
        ("marked", -1): None,
        ("never_ran", -1): None,
    }
    for task_id, index in expected:
        run.wait_task(task_id, "failed", "up_for_retry", map_index=index)
    queries = [GetTaskFailure(run.dag_id, run.run_id, *key) for key in expected]
    failures = dict(zip(expected, ask(raising_airflow, *queries), strict=True))

    assert {key: failure.error for key, failure in failures.items()} == expected
    assert failures["own", -1] == (1, 1, run.task("own").end, "AirflowException", "The job failed:")
    assert failures["chained", -1].error_text.rstrip() == "POST https://hooks.example.com/*** failed"
    assert failures["retrying", -1][:2] == (1, 3)
    assert failures["never_ran", -1].try_number == 0
    assert ask(raising_airflow, GetTaskFailure(run.dag_id, run.run_id, "mapped")) == [None]


def press_the_toggle(airflow, dag_id, is_paused):
    """Airflow 3's UI uses the REST API. Airflow 2's has a route of its own, whose parameter is the state before."""
    with httpx.Client(base_url=airflow.url, trust_env=False, timeout=60) as browser:
        (token,) = re.findall(r"csrfToken = '(.+?)'", browser.get("/home").text)
        parameters = {"dag_id": dag_id, "is_paused": str(not is_paused).lower()}
        browser.post("/paused", params=parameters, headers={"X-CSRFToken": token}).raise_for_status()


def test_a_pause_is_told_only_where_the_audit_log_shows_it(raising_airflow):
    airflow, dag_id = raising_airflow, "raising_nothing"
    airflow.wait_for_dag(dag_id)

    def pause():
        return ask(airflow, GetPause(dag_id))[0]

    def patch(is_paused, path=f"/dags/{dag_id}"):
        assert airflow.api("PATCH", path, {"is_paused": is_paused})

    def pause_made_by(action):
        before = datetime.now(timezone.utc)
        action()
        made = pause()
        assert before < made.since < datetime.now(timezone.utc)
        return made

    assert pause() is None, "It has been paused from the start."
    patch(False)
    assert pause_made_by(lambda: patch(True)).by == ("admin" if AIRFLOW_3 else None)
    airflow.run("dags", "unpause", dag_id)
    by_command = pause_made_by(lambda: airflow.run("dags", "pause", dag_id))
    assert [(by_command.by,)] == airflow.sql("SELECT owner FROM log WHERE event = 'cli_dag_pause'")
    airflow.run("dags", "pause", dag_id)
    assert pause() == by_command, "The second request changed nothing."

    for is_paused in (False, True):
        patch(is_paused, f"/dags?dag_id_pattern={dag_id}")
    assert pause() is None
    patch(False)
    pause_made_by(lambda: patch(True))
    for command in ("unpause", "pause"):
        airflow.run("dags", command, "--treat-dag-id-as-regex", "--yes", "raising_noth.*")
    assert pause() is None

    if not AIRFLOW_3:
        press_the_toggle(airflow, dag_id, False)
        pause_made_by(lambda: press_the_toggle(airflow, dag_id, True))
    patch(False)
    pause_made_by(lambda: patch(True))
    assert airflow.trigger(dag_id).finish() == "success"
    airflow.set_paused(dag_id, True)
    assert pause() is None, "The DAG has run since, so a change in the database has paused it."


def test_the_schedulers_own_pause(raising_airflow):
    run = raising_airflow.trigger("raising_until_paused")
    assert run.finish() == "failed"
    (pause,) = ask(raising_airflow, GetPause(run.dag_id))
    assert (pause.by, pause.since > run.task("fail").end) == ("The scheduler", True)
