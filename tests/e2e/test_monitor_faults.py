"""A monitor while parts of Airflow are down. The tests take turns on an Airflow of their own."""

import json
import time
from datetime import timedelta

import httpx
import pytest

from sla_triggers.adapters.monitor_store import monitor_key
from sla_triggers.record.callback_arguments import SECRETS_SUFFIX
from tests.harness.deployment import DEPLOYED, Deployment
from tests.harness.run import instant, sleep_until
from tests.harness.versions import AIRFLOW_3, VERSION
from tests.record.test_released import values_in

pytestmark = pytest.mark.stress


@pytest.fixture(scope="module")
def stack(request):
    deployment = Deployment(
        {"scheduler.scheduler_health_check_threshold": 15, "scheduler.allowed_run_id_pattern": ".+"}
    )
    request.addfinalizer(lambda: deployment.close(keep_files=request.session.testsfailed > 0))
    deployment.deploy(DEPLOYED / "monitored.py")
    deployment.boot()
    return deployment


@pytest.fixture
def start_monitor(stack):
    """Starts a monitor for one test, and leaves every service running."""
    started = []

    def start(dag_id):
        started.append(dag_id)
        return stack.start_monitor(dag_id)

    yield start
    for service in stack.services.keys() - stack.processes.keys():
        stack.start(service)
    stack.wait_for("Airflow to recover", stack.is_up)
    for dag_id in started:
        stack.stop_monitor(dag_id)


def events(calls):
    return [(call["event"], call["reason"]) for call in calls]


def test_with_the_scheduler_killed_the_miss_arrives_and_names_it(stack, start_monitor):
    start_monitor("scheduler_monitor")
    stack.kill("scheduler")
    (miss,) = stack.wait_heard(name="unmade", event="miss")
    assert (miss["cause"]["kind"], miss["reason"], miss["on_worker"]) == ("scheduler_down", "stale", False)


def test_a_monitor_whose_run_is_over_goes_on_watching_until_it_gets_a_slot(stack, start_monitor):
    def wait_for_state(state):
        query = "SELECT 1 FROM task_instance WHERE dag_id = 'slot_monitor' AND state = :state"
        stack.wait_for(f"the monitor to be {state}", lambda: stack.sql(query, state=state), 240)

    def wait_for_reminders():
        stack.wait_heard(len(stack.heard(name="no slot")) + 3, name="no slot")

    first_run = start_monitor("slot_monitor")
    stack.sql("UPDATE slot_pool SET slots = 0")
    try:
        # An edit ends a run in the same way as the end of its hour.
        stack.deploy(DEPLOYED / "monitored.py", {'Sla("10s", watch="asset:stock"': 'Sla("11s", watch="asset:stock"'})
        wait_for_state("scheduled")
        wait_for_reminders()
    finally:
        stack.sql("UPDATE slot_pool SET slots = 128")
    wait_for_state("deferred")
    wait_for_reminders()
    calls = stack.heard(name="no slot")
    assert (first_run.state, len(stack.runs("slot_monitor"))) == ("success", 2)
    assert (len({call["incident_id"] for call in calls}), len({call["alert_id"] for call in calls})) == (1, len(calls))


@pytest.mark.skipif(not AIRFLOW_3, reason="on Airflow 2 a monitor reads the database")
def test_with_the_api_server_killed_there_is_one_warning_and_then_only_the_true_miss(stack, start_monitor):
    assert [stack.trigger(name).finish() for name in ("orders", "stock")] == ["success"] * 2
    start_monitor("api_monitor")
    time.sleep(30)
    stack.kill("api-server")
    stack.wait_heard(dag_id="api_monitor")
    beats = len(stack.heard(heartbeat="api_monitor"))
    # An update that the monitor cannot see until both deadlines have gone by.
    stack.sql(
        "INSERT INTO asset_event (asset_id, extra, timestamp) SELECT id, '{}', now() FROM asset WHERE name = 'stock'"
    )
    sleep_until(stack.runs("stock")[-1].task("work").end, plus=103)
    assert events(stack.heard(dag_id="api_monitor")) == [("warning", "unverified")]
    assert len(stack.heard(heartbeat="api_monitor")) == beats
    stack.start("api-server")
    stack.wait_heard(dag_id="api_monitor", event="miss")
    time.sleep(5)
    calls = [(call["event"], call["asset"], call["related"]) for call in stack.heard(dag_id="api_monitor")[1:]]
    assert sorted(calls) == [("miss", "orders", []), ("recovery", None, [])]


def test_an_open_incident_outlives_the_triggerer_and_the_monitors_run(stack, start_monitor):
    stack.trigger("orders").finish()
    first = start_monitor("restart_monitor")
    stack.kill("triggerer")
    sleep_until(stack.runs("orders")[-1].task("work").end, plus=42)
    stack.start("triggerer")
    (miss,) = stack.wait_heard(name="restart")
    first.wait("its record", lambda: '"delivered"' in json.dumps(first.record()))

    # A cleared task takes the run's start afresh, and a run that is an hour old ends.
    stack.sql("UPDATE dag_run SET start_date = start_date - interval '1 h' WHERE dag_id = 'restart_monitor'")
    first.clear("sla_monitor")
    assert first.finish() == "success"
    assert first.record()["monitor"]["is_over"]
    second = stack.wait_for("the next run", lambda: stack.runs("restart_monitor")[1:])[0]
    second.wait_task("sla_monitor", "deferred")
    stack.trigger("orders").finish()
    stack.wait_heard(name="restart", event="recovery")
    assert [(call["event"], call["incident_id"]) for call in stack.heard(name="restart")] == [
        (event, miss["incident_id"]) for event in ("miss", "recovery")
    ]


def test_a_damaged_variable_gives_one_warning_and_a_deleted_one_gives_none(stack, start_monitor):
    key = monitor_key("damaged_monitor")
    stack.trigger("stock").finish()
    run = start_monitor("damaged_monitor")
    (miss,) = stack.wait_heard(name="damaged")
    run.wait("its record", lambda: '"delivered"' in json.dumps(run.record()))
    readable = [stack.api("GET", f"/variables/{name}")["value"] for name in (key, key + SECRETS_SUFFIX)]
    assert miss["key"] == "t0ken"
    assert "t0ken" not in values_in([readable[0], run.record()])
    assert readable[1] == "***" or not AIRFLOW_3  # Airflow 2 masks a Variable only in its UI.

    stack.kill("triggerer")
    stack.api("PATCH", f"/variables/{key}", {"key": key, "value": readable[0][:200]})
    if VERSION >= (3, 2):
        login = {"Authorization": f"Bearer {stack.log_in('admin')}"}
        health = httpx.get(f"{stack.url}/sla-triggers/api/v1/health", headers=login, timeout=60)
        assert "The stored state of monitor damaged_monitor cannot be read" in health.text
    stack.start("triggerer")
    warning, over = stack.wait_heard(2, name="damaged", reason="unverified")
    assert "state was damaged" in warning["summary"]
    assert over["incident_id"] == warning["incident_id"]

    run.wait("its record", lambda: json.dumps(run.record()).count('"delivered"') >= 3)
    stack.kill("triggerer")
    stack.sql("DELETE FROM variable WHERE key = :key", key=key)
    stack.start("triggerer")
    stack.trigger("stock").finish()
    *_, recovery, next_miss = stack.wait_heard(5, name="damaged")
    assert events([recovery, next_miss]) == [("recovery", "stale"), ("miss", "stale")]
    assert recovery["incident_id"] == miss["incident_id"] != next_miss["incident_id"]
    assert len({call["alert_id"] for call in stack.heard(name="damaged")}) == 5


def test_task_limits_missing_runs_and_a_watchers_repair_are_seen_from_outside(stack, start_monitor):
    start_monitor("dags_monitor")
    slow, repaired = stack.trigger("tagged"), stack.trigger("repaired_by_hand")
    repaired.release("work", fail=True)
    (late,) = slow.wait_heard()
    assert (late["tasks"], late["cause"]["task_id"]) == ([["load_ledger", -1, "running"]], "load_ledger")
    assert instant(late["deadline"]) == slow.task("load_ledger").start + timedelta(seconds=15)
    assert (slow.finish("load_ledger"), repaired.finish()) == ("success", "failed")

    repaired.release("work")
    repaired.clear("work")
    for run in (slow, repaired):
        assert [call["event"] for call in run.wait_heard(2)] == ["miss", "recovery"]
    absent = stack.wait_heard(name="ticks")[0]
    assert (absent["reason"], absent["run_id"], absent["cause"]["kind"]) == ("no_run", None, "paused")
    assert "The nearest is 'load_ledger'" in stack.wait_heard(name="misspelt")[0]["summary"]
    assert events(stack.heard(name="typo")) == [("warning", "unverified")]


def test_a_late_run_with_a_slash_in_its_id_and_the_ticks_behind_it_are_missed(stack, start_monitor):
    start_monitor("one_at_once_monitor")
    stack.set_paused("one_at_once", False)
    stack.api("POST", "/dags/slashed/dagRuns", {"dag_run_id": "a/b"} | ({"logical_date": None} if AIRFLOW_3 else {}))
    assert stack.wait_heard(name="slashed")[0]["run_id"] == "a/b"
    stack.wait_heard(2, name="held back", reason="no_run")
    assert len(stack.runs("one_at_once")) == 1


@pytest.mark.skipif(not AIRFLOW_3, reason="on Airflow 2 a monitor reads the database")
def test_a_missing_connection_is_named_with_its_fix(stack):
    stack.set_paused("lost_monitor", False)
    (warning,) = stack.wait_heard(name="lost")
    check = stack.command("check")
    stack.stop_monitor("lost_monitor")
    assert (check.returncode, warning["reason"]) == (1, "unverified")
    assert all("airflow connections add absent" in text for text in (warning["summary"], check.stdout))


def test_a_frozen_event_loop_stops_the_heartbeat_and_a_watcher_still_alerts(stack, start_monitor):  # 65945
    start_monitor("restart_monitor")
    beside = stack.trigger("beside_the_freezer")
    beside.wait_watched()
    stack.trigger("freezer")
    (frozen,) = stack.wait_heard(frozen=True)
    try:
        miss = beside.wait_heard(event="miss")[0]
        time.sleep(max(frozen["at"] + 65 - time.time(), 0))
        assert [call for call in stack.heard(heartbeat="restart_monitor") if call["at"] > frozen["at"]] == []
    finally:
        (stack.home / "gates" / "thaw").touch()
    assert "no triggerer was running" in miss["summary"]
    assert beside.finish("work") == "success"
