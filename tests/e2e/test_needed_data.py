"""Which data a time of day needs, with the runs, logical dates and lineage that a real Airflow makes."""

import html
import json
from datetime import datetime, timedelta, timezone

import httpx
import pytest

from tests.harness.deployment import DEPLOYED
from tests.harness.run import RunHandle
from tests.harness.versions import AIRFLOW_3, VERSION

pytestmark = pytest.mark.concurrent
HAS_ROLLUPS, HAS_PAGE = VERSION >= (3, 3), VERSION >= (3, 1)
MONITOR = '''"""An Airflow monitor."""
from probes import monitor
from sla_triggers import Sla

slas = [Sla(name=name, labels={{"case": name}}, **keywords) for name, keywords in {slas!r}.items()]
needs_monitor = monitor("needs_monitor", slas)
'''


def redo(airflow, dag_id, logical_date):
    body = {"dag_run_id": "by_hand", "logical_date": logical_date.isoformat()}
    assert airflow.api("POST", f"/dags/{dag_id}/dagRuns", body)
    return RunHandle(airflow, dag_id, "by_hand")


def text_of_page(airflow, path):
    headers = {"Cookie": f"_token={airflow.log_in('admin')}"}
    return html.unescape(
        httpx.get(f"{airflow.url}/sla-triggers{path}", headers=headers, trust_env=False, timeout=60).text
    )


def test_a_deadline_is_kept_only_by_the_data_that_it_needs(airflow):
    tick = (datetime.now(timezone.utc) - timedelta(hours=2)).replace(second=0, microsecond=0)
    # A data interval's logical date is its start.
    todays_date, yesterdays_date = tick - timedelta(days=1), tick - timedelta(days=2)
    airflow.deploy(DEPLOYED / "needed_data.py", {"2026-01-05T01:00:00+00:00": tick.isoformat()})
    airflow.wait_for_dag("joining")
    if AIRFLOW_3:  # The backfill takes the tick, so the scheduler never makes its run.
        dates = {"from_date": todays_date.isoformat(), "to_date": todays_date.isoformat()}
        assert airflow.api("POST", "/backfills", {"dag_id": "caught_up", **dates})
        airflow.set_paused("caught_up", False)
    if HAS_ROLLUPS:
        airflow.set_paused("days", False)
    for dag_id in ("redone", "old_input"):
        airflow.set_paused(dag_id, False)
    failed = {dag_id: airflow.first_run(dag_id) for dag_id in ("redone", "old_input")}
    assert [run.finish() for run in failed.values()] == ["failed", "failed"]
    assert [run.finish() for run in [redo(airflow, dag_id, yesterdays_date) for dag_id in failed]] == ["success"] * 2
    airflow.set_paused("new_input", False)
    assert airflow.first_run("joining").finish() == "success"
    if AIRFLOW_3:
        assert airflow.first_run("caught_up").finish() == "success"
        assert airflow.sql("SELECT run_type FROM dag_run WHERE dag_id = 'caught_up'") == [("backfill",)]
    if HAS_ROLLUPS:
        airflow.wait_for("a week of partitions", lambda: len(airflow.runs("days")) >= 7)
        week = airflow.runs("days")[:7]
        assert [run.finish() for run in week] == ["success"] * 2 + ["failed"] + ["success"] * 4

    due = datetime.now(timezone.utc) + timedelta(seconds=100)
    ready_by = {"deadline": f"{due:%H:%M:%S} UTC", "if_failed": "wait"}
    dag_ids = ["redone", "joining", "new_input", *["caught_up"] * AIRFLOW_3]
    slas = {f"{dag_id} DAG": {"dag": dag_id, **ready_by} for dag_id in dag_ids}
    slas |= {f"{dag_id} asset": {"watch": f"asset:{dag_id}_table", **ready_by} for dag_id in dag_ids}
    slas["paused consumer"] = {"dag": "paused_mart", "within": "5s", "since": "scheduled_start"}
    if HAS_ROLLUPS:
        weekly = {"time": f"{due:%H:%M:%S}", "business_days": f"{due:%a}"}
        slas["rollup"] = {"watch": "asset:weeks_table", "deadline": weekly}
    airflow.write_dag("needs_monitor", MONITOR.format(slas=slas))
    monitor, began = airflow.start_monitor("needs_monitor"), datetime.now(timezone.utc)
    try:
        assert airflow.trigger("vendor").finish() == "success"
        # JSON is YAML too.
        file, of_assets = airflow.home / "needs.yaml", [name for name in slas if name.endswith(" asset")]
        file.write_text(json.dumps([{"name": name, **slas[name]} for name in of_assets]))
        needs = f"joining_table needs new_input's run of {tick:%a %H:%M} and old_input's run of {tick:%a %H:%M}"
        if HAS_PAGE:
            airflow.wait_for("Due next", lambda: needs in text_of_page(airflow, "/?q=joining_table"))
        assert needs in airflow.command("explain", str(file), "--from", began.isoformat()).stdout
        expected = {
            **dict.fromkeys(["redone DAG", "redone asset"], ("failed", "redone", failed["redone"].run_id)),
            **dict.fromkeys(["joining DAG", "joining asset"], ("failed", "old_input", failed["old_input"].run_id)),
            "paused consumer": ("paused", "paused_mart", None),
        }
        if HAS_ROLLUPS:
            expected["rollup"] = "failed", "days", week[2].run_id
        misses = {name: airflow.wait_heard(name=name, event="miss")[0] for name in expected}
        causes = {name: miss["cause"] for name, miss in misses.items()}
        assert {name: (cause["kind"], cause["dag_id"], cause["run_id"]) for name, cause in causes.items()} == expected
        met = {result["name"] for result in monitor.record()["monitor"]["results"] if result["outcome"] == "met"}
        assert met == slas.keys() - expected.keys()
        assert [call["name"] for call in airflow.heard() if call.get("name") in met] == []
        backtest = airflow.command(
            "backtest", str(file), "--since", began.isoformat(), "--by", "sla", "--output", "json"
        )
        assert {row["name"] for row in json.loads(backtest.stdout) if row["missed"]} == expected.keys() & of_assets

        body = {"dag_run_id": "today", "logical_date": datetime.now(timezone.utc).isoformat()}
        assert airflow.api("POST", "/dags/redone/dagRuns", body)
        for name in ("redone DAG", "redone asset"):
            airflow.wait_heard(name=name, event="recovery")
        if HAS_ROLLUPS:
            wednesday = tick - timedelta(days=tick.isoweekday() % 7 + 4)
            assert f"It lacks partition {wednesday:%Y-%m-%d} of days." in misses["rollup"]["summary"]
            (airflow.home / "wednesday_is_fixed").write_text("yes")
            week[2].clear()
            airflow.wait_heard(name="rollup", event="recovery")
        assert airflow.heard(name="joining asset", event="recovery") == []
    finally:
        airflow.stop_monitor("needs_monitor")
