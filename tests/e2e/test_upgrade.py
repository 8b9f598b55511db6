"""Watchers and a monitor that a released version deferred, and its records, under the code of this checkout."""

import json
import subprocess

import pytest

from tests.harness.deployment import DEPLOYED, ROOT
from tests.harness.run import instant

pytestmark = pytest.mark.stress

#: By stored format.
RELEASES = {1: "8d83e4a", 2: "c8ed8e4", 3: "b72276f"}


@pytest.mark.parametrize("stored_format", RELEASES)
def test_watchers_in_flight_resume_and_old_records_open(own_airflow, tmp_path, stored_format):
    archive = subprocess.check_output(["git", "archive", RELEASES[stored_format], "sla_triggers"], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive, check=True)
    # The entry points are those of the installed package, which the old code has elsewhere or not at all.
    (tmp_path / "sla_triggers" / "policy.py").touch()
    airflow = own_airflow(dags=["upgrade"], env={"PYTHONPATH": str(tmp_path)})
    if has_monitor := stored_format >= 2:
        airflow.deploy(DEPLOYED / "upgrade_monitor.py")
        monitor = airflow.start_monitor("upgrade_monitor")
        late, upcoming = airflow.trigger("monitored_late"), airflow.trigger("monitored_upcoming")
    ended, told, owed, waiting, standalone = runs = [
        airflow.trigger(f"upgrade_{name}") for name in ("told", "told", "owed", "waiting", "standalone")
    ]
    ended.wait_heard(2)
    assert ended.finish("work") == "success"
    told.wait_heard(2)
    for run in runs[1:]:
        run.wait_task("sla", "deferred"), run.wait_task("work", "deferred")
    airflow.set_paused("upgrade_owed", True)
    deadline = waiting.wait_watched()
    owed.wait_task("sla", "scheduled")
    assert {run.record()["format"] for run in runs[:4]} == {stored_format}
    assert {call["package"] for call in airflow.heard(event="miss")} == {str(tmp_path)}
    if has_monitor:
        assert (len(late.heard()), upcoming.heard(), monitor.record()["format"]) == (1, [], stored_format)
    assert (waiting.heard(), owed.heard(who="team"), told.task("sla").state) == ([], [], "deferred")

    for service in airflow.services:
        airflow.kill(service)
    del airflow.extra_env["PYTHONPATH"]
    for service in airflow.services:
        airflow.start(service)
    airflow.wait_for("Airflow to start", airflow.is_up, 400)
    airflow.set_paused("upgrade_owed", False)

    waiting.wait_heard(2)
    assert [run.finish("work") for run in runs[1:]] == ["success"] * 4
    for run in (told, owed, waiting):
        calls = run.heard()
        assert sorted((call["event"], call["who"]) for call in calls) == [
            ("miss", "pager"),
            ("miss", "team"),
            ("recovery", "team"),
        ]
        assert (len({call["incident_id"] for call in calls}), calls[-1]["package"]) == (1, str(ROOT))
        assert (run.task("sla").state, run.task("sla").tries, run.record()["errors"]) == ("success", 1, [])
    assert instant(waiting.heard()[0]["deadline"]) == deadline
    assert standalone.xcom("return_value")["outcome"] == "met"
    if has_monitor:
        upcoming.wait_heard()
        assert [run.finish("work") for run in (late, upcoming)] == ["success"] * 2
        for run in (late, upcoming):
            miss, recovery = run.wait_heard(2)
            assert (recovery["event"], recovery["incident_id"]) == ("recovery", miss["incident_id"])
        # From format 2 the plan changes, which counts as an edit, so a new run has taken over the open incident.
        states = ["success", "running"] if stored_format == 2 else ["running"]
        monitor_runs = airflow.runs("upgrade_monitor")
        latest = monitor_runs[-1]
        latest.wait(
            "its record", lambda: [result["closed"] for result in latest.record()["monitor"]["results"]] == [True] * 2
        )
        assert ([run.state for run in monitor_runs], airflow.heard(reason="unverified")) == (states, [])
        assert {run.task("sla_monitor").tries for run in monitor_runs} == {1}
    report = airflow.command("report", "--output", "json")
    assert [row["outcome"] for row in json.loads(report.stdout)] == ["missed"] * (4 + 2 * has_monitor), report.stderr
