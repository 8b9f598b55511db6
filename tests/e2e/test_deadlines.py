"""Deadlines as people state them, on a real Airflow."""

from datetime import timedelta

import pytest

from tests.harness.run import instant

pytestmark = pytest.mark.concurrent


@pytest.mark.parametrize(("page_after", "paged"), [("1h", []), ("60s", [("pager", "miss")])])
def test_warning_miss_escalation_and_recovery(airflow, page_after, paged):  # 50499
    run = airflow.trigger("escalation", conf={"page_after": page_after})
    run.wait_heard(2 + len(paged))
    assert run.finish("work") == "success"
    expected = [("team", "warning"), ("team", "miss"), *paged, ("team", "recovery")]
    assert [(call["who"], call["event"]) for call in run.heard()] == expected
    assert len({call["incident_id"] for call in run.heard(who="team")}) == 1
    assert len({call["alert_id"] for call in run.heard()}) == len(expected)


def test_a_time_of_day_behind_a_sensor_that_never_succeeds(airflow):  # 18031
    run = airflow.trigger("tokyo", dated=False)
    (alert,) = run.wait_heard()
    assert instant(alert["deadline"]) == (run.started_at + timedelta(seconds=20)).replace(microsecond=0)
    assert (alert["reason"], alert["blocking"][0][0]) == ("not_started", "sensor")
    assert run.finish("sensor") == "success"
    assert "started on a worker, because" in run.log()


def test_a_deadline_from_a_template(airflow):
    run = airflow.trigger("templated_deadline", dated=False)
    assert instant(run.wait_heard()[0]["deadline"]) == run.started_at + timedelta(seconds=15)
    assert run.finish("work") == "success"


def test_a_changed_variable_moves_only_the_new_runs_deadline(airflow):  # 64751
    airflow.wait_for_dag("from_variable")  # It was parsed before the Variable existed.
    airflow.api("POST", "/variables", {"key": "sla_limit", "value": "1 Hour"})
    old = airflow.trigger("from_variable")
    old.wait_watched()
    airflow.api("PATCH", "/variables/sla_limit", {"key": "sla_limit", "value": "10s"})
    new = airflow.trigger("from_variable")
    new.wait_heard()
    assert (old.finish("work"), new.finish("work")) == ("success", "success")
    assert (instant(old.sla()["deadline"]), old.heard()) == (old.started_at + timedelta(hours=1), [])


def test_until_started_leaves_as_soon_as_the_tasks_are_running(airflow):
    run = airflow.trigger("must_start")
    (alert,) = run.wait_heard()
    assert (alert["name"], alert["reason"]) == ("tardy", "not_started")
    run.release("first")
    run.wait_task("sla", "success")
    assert run.task("second").state == "running"
    assert [sla["outcome"] for sla in run.record()["slas"]] == ["met", "missed"]
    assert [call["event"] for call in run.heard()] == ["miss", "recovery"]
    assert run.finish("second") == "success"
