"""The ways in which a late or failed run could go untold, or an incident stay open."""

import json
import shutil

import pytest

from tests.harness.deployment import DEPLOYED
from tests.harness.run import RunHandle
from tests.harness.versions import VERSION

pytestmark = pytest.mark.concurrent


@pytest.mark.smoke
def test_a_failure_names_its_root_and_the_next_watcher_closes_it_after_the_repair(airflow):
    run = airflow.trigger("repaired_late")
    run.release("root", fail=True)
    assert run.finish() == "failed"
    miss = run.wait_heard(who="pager")[0]
    assert (miss["blocking"], miss["summary"][:27]) == ([["root", -1, "failed"]], "repaired_late: root failed,")

    run.release("root")
    run.clear("root", *(f"mart_{name}" for name in "abcde"))
    run.wait("the repair", lambda: run.state == "success")
    assert run.heard(event="recovery") == []
    later = [airflow.trigger("repaired_late") for _ in range(2)]
    assert [later_run.finish("root") for later_run in later] == ["success"] * 2
    recoveries = run.heard(event="recovery")
    assert sorted((call["who"], call["incident_id"]) for call in recoveries) == [
        (who, miss["incident_id"]) for who in ("pager", "team")
    ]
    assert airflow.trigger("repaired_late").finish("root") == "success"
    assert run.heard(event="recovery") == recoveries


@pytest.mark.smoke
def test_redeliver_sends_the_miss_and_then_its_recovery_with_their_own_ids(airflow):
    airflow.api("POST", "/variables", {"key": "redelivery_team", "value": "ops"})
    run = airflow.trigger("redelivered")
    run.wait_heard()
    assert (run.finish("work"), run.task("sla").state) == ("success", "skipped")
    folder = airflow.home / "redelivered"
    folder.mkdir()
    shutil.copy(airflow.dags / "untold.py", folder)

    def redeliver():
        done = airflow.command("redeliver", "--dag-id", "redelivered", env={"AIRFLOW__CORE__DAGS_FOLDER": str(folder)})
        return done.returncode, [line[:4] for line in done.stdout.splitlines()]

    assert redeliver() == (1, ["FAIL", "FAIL"])
    smtp = json.loads(airflow.listeners.env["AIRFLOW_CONN_SMTP_DEFAULT"])
    airflow.api("POST", "/connections", smtp | {"connection_id": "added_later", "extra": json.dumps(smtp["extra"])})
    assert redeliver() == (0, ["sent", "sent"])
    alerts = run.sla()["alerts"]
    assert [mail["Subject"] for mail in airflow.listeners.mails if mail["Subject"].startswith(run.run_id)] == [
        f"{run.run_id} {event} {alert['alert_id']} ops"
        for event, alert in zip(("miss", "recovery"), alerts, strict=True)
    ]
    assert {delivery["status"] for alert in alerts for delivery in alert["deliveries"]} == {"delivered"}
    assert len(run.heard()) == 1


@pytest.mark.smoke
def test_the_other_slas_stay_watched_while_the_watcher_waits_for_a_worker(airflow):
    run = airflow.trigger("stands_by")
    run.wait_watched()
    run.wait_task("work", "deferred")
    airflow.set_paused("stands_by", True)
    run.wait_heard(who="pager")
    run.wait("its record", lambda: '"delivered"' in json.dumps(run.record()))
    assert (run.task("sla").state, run.heard(who="team")) == ("scheduled", [])
    airflow.set_paused("stands_by", False)
    assert run.finish("work") == "success"
    assert [call["who"] for call in run.heard()] == ["pager", "team"]


@pytest.mark.smoke
def test_a_run_that_a_task_triggers_after_its_time_of_day_is_late_and_one_by_hand_is_not(airflow):
    airflow.wait_for_dag("child")
    parent, by_hand = airflow.trigger("parent"), airflow.trigger("child")
    parent.finish()
    by_task = RunHandle(airflow, "child", f"by_{parent.run_id}")
    assert (by_task.finish(), by_hand.finish()) == ("success", "success")
    assert (by_task.sla()["outcome"], by_hand.sla()["outcome"]) == ("missed", "void")
    assert "the run started only 1h" in by_task.heard()[0]["summary"]


def test_skipped_work_can_be_a_miss_and_plain_data_can_say_so(airflow):
    run = airflow.trigger("all_skipped")
    assert (run.finish(), [call["reason"] for call in run.heard()]) == ("success", ["skipped"])


@pytest.mark.smoke
@pytest.mark.skipif(VERSION < (3, 4), reason="task-group loops need 3.4")
def test_a_looped_task_is_not_finished_after_its_first_pass(airflow):
    airflow.deploy(DEPLOYED / "looping.py")
    run = airflow.trigger("looping")
    run.wait_heard(2)
    assert run.finish("work") == "success"
    assert sorted((call["event"], call["name"]) for call in run.heard()) == [
        (event, name) for event in ("miss", "recovery") for name in ("own", "shared")
    ]
    report = airflow.command("report", "--dag-id", "looping", "--output", "json")
    assert [row["outcome"] for row in json.loads(report.stdout)] == ["missed"] * 2


@pytest.mark.smoke
@pytest.mark.skipif(VERSION < (3, 4), reason="XComs belong to an attempt from 3.4")
def test_an_earlier_attempts_record_is_reported_until_a_later_one_has_its_own(airflow):
    def outcomes():
        rows = json.loads(airflow.command("report", "--dag-id", "attempts", "--output", "json").stdout)
        return [row["outcome"] for row in rows if row["run_id"] == run.run_id]

    run = airflow.trigger("attempts")
    run.finish()
    airflow.set_paused("attempts", True)
    run.clear("sla")
    assert (run.record(), outcomes()) == (None, ["missed"])
    airflow.set_paused("attempts", False)
    run.wait_task("sla", "success")
    assert outcomes() == ["missed"]
