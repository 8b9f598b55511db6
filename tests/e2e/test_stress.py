"""Races and limits, at full size."""

from collections import Counter
from pathlib import Path

import pytest

pytestmark = pytest.mark.stress

DEPLOYED = Path(__file__).with_name("deployed")


def test_200_deadlines_just_after_deferral_fail_no_watcher_and_repeat_no_alert(airflow):
    airflow.deploy(DEPLOYED / "at_the_limits.py")
    watchers = "FROM task_instance WHERE dag_id = 'quick_resume' AND task_id <> 'work'"
    runs = []
    for _ in range(20):
        runs.append(airflow.trigger("quick_resume"))
        runs[-1].wait("the deferrals", lambda: not airflow.sql(f"SELECT 1 {watchers} AND start_date IS NULL"))
    for run in runs:
        run.wait_heard(10)
    for run in runs:
        run.release("work")
    assert [run.finish() for run in runs] == ["success"] * 20
    assert Counter(map(tuple, airflow.sql(f"SELECT state, try_number {watchers}"))) == {("success", 1): 200}
    ids = [call["alert_id"] for run in runs for call in run.heard()]
    assert len(ids) == len(set(ids)) == 200


def test_an_expansion_past_the_limit_is_refused_and_harms_nothing(airflow):
    airflow.deploy(DEPLOYED / "at_the_limits.py")
    run = airflow.trigger("outgrown")
    run.wait_task("sla", "skipped")
    assert "covers 25,000 task instances" in run.record()["errors"][0]
    assert run.finish(*(f"work.{index}" for index in range(25))) == "success"


def test_1000_slas_over_20000_instances(airflow):
    airflow.deploy(DEPLOYED / "huge.py")
    run = airflow.trigger("huge")
    run.wait("the watcher", lambda: run.task("sla").state == "deferred", seconds=900)
    run.wait("its end", lambda: run.task("sla").state == "success", seconds=900)
    airflow.set_paused("huge", True)
    heard = run.heard()
    assert len({call["name"] for call in heard}) == len(heard) == 1000
    assert {len(call["tasks"]) for call in heard} == {20}
    assert run.record()["errors"] == []
