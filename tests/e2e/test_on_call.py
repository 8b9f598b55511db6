"""`sla-triggers silence` and `test-alert`."""

import json
import shutil
import time

import pytest

pytestmark = pytest.mark.concurrent


@pytest.mark.smoke
def test_a_silence_holds_the_alert_of_a_waiting_watcher_until_it_ends(airflow):  # healthchecks 451
    late, recovered = runs = [airflow.trigger("silenced") for _ in range(2)]
    late.wait_watched()
    added = airflow.command("silence", "silence?", "--sla", "Close", "--for", "1 Hour", "--reason", "Moving <racks>")
    assert added.returncode == 0, added.stderr
    for run in runs:
        run.wait("the held miss", lambda run=run: json.dumps(run.sla()["alerts"]).count('"is_held": true') == 2)
    assert (recovered.finish("work"), recovered.sla()["outcome"], late.heard()) == ("success", "missed", [])

    assert airflow.command("silence", "--end", added.stdout.split()[1]).returncode == 0
    misses = late.wait_heard(2)
    assert {call["summary"].split(": ")[0] for call in misses} == {"Held until now by a silence (Moving <racks>)"}
    assert misses[0]["summary"].endswith("Owner: finance. Runbook: https://example.com/close")
    assert late.finish("work") == "success"
    assert (sorted(call["event"] for call in late.heard()), recovered.heard()) == (["miss"] * 2 + ["recovery"] * 2, [])


def test_a_sample_goes_through_every_callback_and_records_nothing(airflow):
    folder = airflow.home / "sampled"
    folder.mkdir()
    shutil.copy(airflow.dags / "on_call.py", folder)
    done = airflow.command("test-alert", "half_reachable", env={"AIRFLOW__CORE__DAGS_FOLDER": str(folder)})
    assert (done.returncode, [line[:4] for line in done.stdout.splitlines()]) == (1, ["FAIL", "sent", "sent"])
    heard = airflow.heard(dag_id="half_reachable")
    assert [(call["event"], call["test"], call["summary"][:14]) for call in heard] == [
        (event, True, "This is a test") for event in ("miss", "recovery")
    ]
    assert airflow.sql("SELECT 1 FROM xcom WHERE dag_id = 'half_reachable'") == []


@pytest.mark.stress
def test_of_two_late_runs_only_the_one_that_is_acknowledged_goes_quiet(airflow):
    acknowledged, unacknowledged = runs = [airflow.trigger("reminded") for _ in range(2)]
    misses = [run.wait_heard()[0] for run in runs]
    done = airflow.command("silence", "reminded", "--until-recovered", "--incident", misses[0]["incident_id"])
    assert done.returncode == 0, done.stderr
    began = time.time() + 6
    unacknowledged.wait("two more reminders", lambda: sum(call["at"] > began for call in unacknowledged.heard()) >= 2)
    assert [call for call in acknowledged.heard() if call["at"] > began] == []
    refused = airflow.command("silence", "reminded", "--until-recovered", "--incident", "123")
    assert refused.returncode == 2
    assert "no open incident with that id" in refused.stderr
    assert [run.finish("work") for run in runs] == ["success"] * 2


@pytest.mark.stress
def test_a_silence_ends_by_itself_and_mistakes_are_refused(airflow):
    run = airflow.trigger("reminded")
    run.wait_heard()
    airflow.command("silence", "reminded", "--for", "50s", "--reason", "known")
    began = time.time()
    assert "known" in airflow.command("silence", "--list").stdout
    run.wait("a reminder after it", lambda: run.heard()[-1]["at"] > began + 6)
    assert run.heard()[-1]["at"] > began + 40
    assert (run.finish("work"), airflow.command("silence", "--list").stdout) == ("success", "Nothing is silenced.\n")

    for arguments, fix in {
        "silence Remindd --for 1h --reason x": "The nearest is 'reminded'",
        "silence reminded --for 1h": "--reason",
        "silence reminded --for 31d --reason x": "at most 30 days",
        "silence --end 123": "--list",
        "test-alert silenced --sla clos": "The nearest is 'close'",
    }.items():
        done = airflow.command(*arguments.split())
        assert done.returncode == 2, done.stderr
        assert fix in done.stderr, done.stderr
