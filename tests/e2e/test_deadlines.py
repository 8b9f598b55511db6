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


def test_a_duration_from_a_param_that_the_run_overrides(airflow):
    run = airflow.trigger("from_param", conf={"limit": "10 seconds"})
    assert instant(run.wait_heard()[0]["deadline"]) == run.started_at + timedelta(seconds=10)
    assert run.finish("work") == "success"


def test_aware_datetimes_long_past_and_far_off(airflow):
    run = airflow.trigger("fixed_instants")
    assert (run.finish(), len(run.heard())) == ("success", 1)
    assert [(sla["deadline"], sla["outcome"]) for sla in run.record()["slas"]] == [
        ("2025-01-15T00:00:00+00:00", "missed"),
        ("2125-01-15T00:00:00+00:00", "met"),
    ]


@pytest.mark.parametrize(
    ("dag_id", "due"),
    [
        ("north_forward", "2025-03-09 03:30-04:00"),
        ("north_back", "2025-11-02 01:30-04:00"),
        ("south_forward", "2025-10-05 03:30+11:00"),
        ("south_back", "2025-04-06 02:30+11:00"),
        ("thanksgiving", "2025-12-01 09:00-05:00"),
    ],
)
def test_a_time_of_day_when_the_clocks_change_or_the_market_is_shut(airflow, dag_id, due):
    airflow.set_paused(dag_id, False)
    run = airflow.first_run(dag_id)
    assert run.finish() == "success"
    assert [instant(call["deadline"]) for call in run.heard()] == [instant(due)]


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
