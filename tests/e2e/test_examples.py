"""Every example DAG, as shipped, with no connection of its own."""

import json
import re
import shutil
import time
from collections import Counter
from datetime import datetime, timedelta, timezone
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from tests.e2e.test_companion import next_minute
from tests.harness.deployment import ROOT
from tests.harness.docs import snippets
from tests.harness.run import instant
from tests.harness.versions import AIRFLOW_3

pytestmark = pytest.mark.concurrent

EXAMPLES = ROOT / "example_dags"
PRINTED = {
    "sla_escalation": [
        ", warning: sla_escalation:",
        ", miss: sla_escalation:",
        "PAGE: sla_escalation:",
        ", recovery: sla_escalation:",
    ],
    "sla_task_start": ["Too slow: [('load', 2)]"],
    "sla_run_start": ["PAGE: sla_run_start: "],
    "sla_scheduled_start": ["is late, blocked by ['extract']"],
    "sla_no_worker": ["to page, from the triggerer"],
    "sla_must_start": ["and holds up load. SLA"],
    "sla_from_airflow_2": ["Late in sla_from_airflow_2:", "Blocked by extract: http"],
}


def run_example(airflow, name):
    airflow.deploy(EXAMPLES / f"{name}.py")
    run = airflow.trigger(name)
    assert run.finish() == "success"
    return run


@pytest.mark.parametrize("name", PRINTED)
def test_an_example_prints_its_alerts_in_order(airflow, name):
    log = run_example(airflow, name).log("sla_watcher" if name == "sla_from_airflow_2" else "sla")
    positions = [log.index(line) for line in PRINTED[name]]
    assert positions == sorted(positions)


@pytest.mark.stress
def test_the_notify_example(airflow):
    run_example(airflow, "sla_notify")
    titles = [post["text"].partition(": sla_notify.") for post in airflow.listeners.posts]
    assert [state for state, is_ours, _ in titles if is_ours] == ["At risk", "Late", "Recovered"]


def test_the_example_of_an_operator_of_your_own(airflow):
    assert run_example(airflow, "sla_own_operator").task("require_in_time").state == "success"


@pytest.mark.skipif(not AIRFLOW_3, reason="it reads the API, which needs Airflow 3")
def test_the_weekly_report_example(airflow):
    run = airflow.trigger("finance_close")
    run.wait("the miss", lambda: run.record() and run.record()["slas"][1]["outcome"] == "missed")
    airflow.deploy(EXAMPLES / "sla_weekly_report.py", {'"0 8 * * 1"': "None"})
    assert airflow.trigger("sla_weekly_report").finish() == "success"
    (text,) = (post["text"] for post in airflow.listeners.posts if post["text"].startswith("&lt;i&gt;books"))
    assert re.search(r"met \d+ of \d+ deadlines last week. Most missed: .*finance_close", text)
    run.mark("success")


def test_the_time_of_day_example(airflow):
    run = run_example(airflow, "sla_time_of_day")
    pack, whole = run.record()["slas"]
    local = instant(pack["deadline"]).astimezone(ZoneInfo("Europe/London"))
    assert f"{local:%H:%M:%S}" == "09:00:00"
    assert local.weekday() < 5
    assert whole["outcome"] == "met"
    assert (instant(whole["deadline"]) - run.started_at).total_seconds() == 7200


def test_the_companion_example(airflow):
    start, cron = next_minute()
    scaled_down = {'"0 2 * * *"': repr(cron), "datetime(2026, 1, 1, tzinfo=timezone.utc)": start, '"30m"': '"10s"'}
    airflow.deploy(EXAMPLES / "sla_companion.py", scaled_down)
    run = airflow.first_run("sla_companion__sla")
    run.wait("the page", lambda: "PAGE: sla_companion: the run does not exist" in run.log())
    assert run.sla()["reason"] == "no_run"


@pytest.mark.skipif(not AIRFLOW_3, reason="the README's DAG has Airflow 3's imports")
def test_the_readmes_dag(airflow):
    code, _ = snippets("README.md")
    airflow.write_dag("readme", code)
    run = airflow.trigger("sales")
    assert (run.finish(), run.record()["errors"]) == ("success", [])
    assert (run.sla()["name"], run.sla()["outcome"]) == ("run within 2h", "met")


MONITORS = ("sla_ready_by", "sla_freshness", "sla_from_yaml", "sla_month_end")


@pytest.mark.stress
def test_the_monitor_examples(airflow):
    due = f"{(datetime.now(timezone.utc) + timedelta(seconds=90)).astimezone(ZoneInfo('Europe/London')):%H:%M:%S}"
    shutil.copytree(EXAMPLES / "slas", airflow.dags / "slas", dirs_exist_ok=True)
    around_the_clock = {'"2h"': '"10s"', '"08:00-18:00", days="mon-fri"': '"00:00-24:00", days="mon-sun"'}
    for name, scaled_down in zip(MONITORS, ({'"09:00"': repr(due)}, around_the_clock, {}, {}), strict=True):
        airflow.deploy(EXAMPLES / f"{name}.py", scaled_down)
    for dag_id in ("sla_model", "sla_publish"):
        airflow.set_paused(dag_id, False)
    monitor_ids = ("sla_ready_by_monitor", "sla_freshness_monitor", "sla_data", "sla_month_end_monitor")
    ready_by, freshness, from_yaml, month_end = (airflow.first_run(name) for name in monitor_ids)
    freshness.wait(
        "the page", lambda: "PAGE: sla_orders is paused, so asset orders has had no update" in freshness.log()
    )
    ready_by.wait("the page", lambda: "PAGE: sla_ingest is paused, so asset board_pack is not ready" in ready_by.log())
    from_yaml.wait("its next deadline", lambda: '"asset": "board_pack"' in json.dumps(from_yaml.record("sla_monitor")))
    month_end.wait("its next deadline", lambda: '"asset": "accounts"' in json.dumps(month_end.record("sla_monitor")))
    for run in (ready_by, freshness, from_yaml, month_end):
        airflow.stop_monitor(run.dag_id)


@pytest.mark.stress
def test_the_predict_example(airflow):
    airflow.deploy(EXAMPLES / "sla_predict.py")
    usual = []
    for _ in range(5):
        time.sleep(5)
        usual.append(airflow.trigger("sla_predict"))
    assert [run.finish() for run in usual] == ["success"] * 5
    slow = airflow.trigger("sla_predict", conf={"extract": 40})
    assert slow.finish() == "success"
    assert all(text in slow.log() for text in ("WARNING: sla_predict: extract has run for", "Its limit, 20s, is"))


def test_no_two_files_of_the_tests_have_a_dag_of_one_name(airflow):
    sources = (file.read_text() for file in Path(__file__).parent.glob("d*/*.py"))
    names = Counter(name for text in sources for name in set(re.findall(r'(?:manual|watched)\(\s*"(\w+)"', text)))
    assert [name for name, count in names.items() if count > 1] == []


def test_no_example_is_left_out(airflow):
    assert {file.stem for file in EXAMPLES.glob("*.py")} == {
        *PRINTED,
        *MONITORS,
        "sla_notify",
        "sla_time_of_day",
        "sla_companion",
        "sla_predict",
        "sla_own_operator",
        "sla_weekly_report",
    }
