"""A monitor over chains of three DAGs, of which the first goes wrong in each way."""

import json
import os
import re
import time
from datetime import datetime, timedelta, timezone

import pytest

from sla_triggers.record.codec import unpack
from tests.harness.deployment import DEPLOYED
from tests.harness.run import instant
from tests.harness.versions import AIRFLOW_3

pytestmark = pytest.mark.concurrent
CAUSES = {"slow": "running", "failed": "failed", "paused": "paused", "broken": "import_error"}


def trigger_kwargs(airflow, dag_id):
    """Return the trigger's kwargs as text, with the compressed plan spelled out."""
    table = "trigger" if airflow.postgres else "`trigger`"
    rows = airflow.sql(
        f"SELECT kwargs FROM {table} WHERE id IN (SELECT trigger_id FROM task_instance WHERE dag_id = :dag)", dag=dag_id
    )
    return rows and re.sub(r'(?<=")eJ[\w+/=]+', lambda packed: str(unpack(packed[0])), rows[0][0])


@pytest.mark.smoke
def test_each_broken_chain_gets_one_alert_with_its_cause_and_one_recovery(airflow):
    airflow.deploy(DEPLOYED / "chains.py")
    airflow.deploy(DEPLOYED / "broken_ingest.py")
    healthy, slow, failed = (airflow.trigger(f"{kind}_ingest") for kind in ("healthy", "slow", "failed"))
    assert airflow.trigger("broken_ingest").finish("work") == "success"
    airflow.write_dag("broken_ingest", 'raise ValueError("This Airflow DAG is broken on purpose.")')
    # Airflow parses a file again only if it changed after the last parse ended, which may be yet to come.
    os.utime(airflow.dags / "broken_ingest.py", (time.time() + 15,) * 2)
    failed.release("work", fail=True)
    assert (healthy.finish("work"), failed.finish()) == ("success", "failed")
    assert airflow.first_run("healthy_publish").finish() == "success"
    assert airflow.first_run("broken_publish").finish() == "success"
    airflow.sql(
        f"UPDATE {'asset' if AIRFLOW_3 else 'dataset'}_event SET timestamp = :at WHERE source_dag_id LIKE 'broken%'",
        at=datetime.now(timezone.utc) - timedelta(days=1),
    )
    slow.wait_task("work", "running")
    airflow.wait_for("the import error", lambda: airflow.sql("SELECT 1 FROM import_error"))

    versions = "SELECT dag_hash FROM serialized_dag WHERE dag_id = 'chain_monitor'"
    before = set(airflow.sql(versions))
    due = (datetime.now(timezone.utc) + timedelta(seconds=90)).replace(microsecond=0)
    (airflow.home / "chains_due").write_text(f"{due:%H:%M:%S}")
    # The new time edits the monitor, which would begin a new run if Airflow still had the old version.
    os.utime(airflow.dags / "chains.py")
    airflow.wait_for("the edited monitor", lambda: set(airflow.sql(versions)) - before)
    monitor = airflow.start_monitor("chain_monitor")
    misses = {call["name"]: call for call in airflow.wait_heard(4, dag_id="chain_monitor")}
    for kind, cause in CAUSES.items():
        miss = misses[kind]
        assert (miss["cause"]["kind"], miss["cause"]["dag_id"]) == (cause, f"{kind}_ingest")
        assert miss["summary"].startswith(f"{kind}_ingest ")
        assert (miss["asset"], instant(miss["deadline"]), miss["on_worker"]) == (f"{kind}_pack", due, False)
    assert [misses["failed"]["cause"][key] for key in ("run_id", "task_id")] == [failed.run_id, "work"]

    airflow.deploy(DEPLOYED / "broken_ingest.py")
    airflow.wait_for("the DAG to import", lambda: not airflow.sql("SELECT 1 FROM import_error"))
    for run in (slow, *(airflow.trigger(f"{kind}_ingest") for kind in ("failed", "paused", "broken"))):
        run.release("work")
    airflow.wait_heard(4, dag_id="chain_monitor", event="recovery")
    monitor.wait("its record", lambda: sum(result["closed"] for result in monitor.record()["monitor"]["results"]) == 5)
    assert sorted(
        (call["name"], call["event"], call["incident_id"]) for call in airflow.heard(dag_id="chain_monitor")
    ) == [(kind, event, misses[kind]["incident_id"]) for kind in sorted(CAUSES) for event in ("miss", "recovery")]
    if AIRFLOW_3:  # On Airflow 2 a monitor has no password.
        stored = monitor.wait("its trigger", lambda: trigger_kwargs(airflow, "chain_monitor"))
        assert "airflow_api" in stored
        assert airflow.passwords["admin"] not in f"{monitor.record()} {monitor.log()} {stored}"
    airflow.stop_monitor("chain_monitor")

    rows = json.loads(airflow.command("report", "--dag-id", "chain_monitor", "--output", "json").stdout)
    outcomes = {row["asset"]: row["outcome"] for row in rows}
    assert outcomes == {"healthy_pack": "met"} | {f"{kind}_pack": "missed" for kind in CAUSES}
    assert sum("outcome.missed" in line and "chain_monitor" in line for line in airflow.listeners.metrics) == 4


@pytest.mark.stress
def test_a_monitor_retries_until_its_channel_is_back(airflow):
    airflow.deploy(DEPLOYED / "shared_cause.py")
    monitor = airflow.start_monitor("page_monitor")
    monitor.wait("five attempts", lambda: '"attempts": 5' in json.dumps(monitor.record()))
    (airflow.home / "pager_is_back").write_text("yes")
    airflow.wait_heard(dag_id="finance_mart")
    assert airflow.command("redeliver", "--dag-id", "page_monitor").stdout == "Nothing is undelivered.\n"
    (miss,) = airflow.heard(dag_id="finance_mart")
    assert (miss["cause"]["dag_id"], len(miss["related"])) == ("payroll_source", 1)
    airflow.stop_monitor("page_monitor")
