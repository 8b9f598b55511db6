"""``notify`` with a webhook, whose Connection is in Airflow's database. tests/integrations/ has the other channels."""

import itertools
import json
import shutil

import pytest

from tests.harness.receiver import Receiver

pytestmark = pytest.mark.concurrent

SECRET_PATH = "/T0KEN-of-the-webhook"


def add_connection(airflow, conn_id, conn_type="http", **fields):
    assert airflow.api("POST", "/connections", {"connection_id": conn_id, "conn_type": conn_type, **fields})


def deliveries(run):
    return [delivery for alert in run.sla()["alerts"] for delivery in alert["deliveries"]]


def events(receiver):
    return [body["event"] for body in receiver.accepted(SECRET_PATH)]


@pytest.mark.smoke
def test_a_webhook_gets_a_miss_and_its_recovery_from_the_triggerer(airflow):
    with Receiver() as receiver:
        add_connection(airflow, "notified_webhook", host=receiver.url + SECRET_PATH, extra='{"X-Token": "s3cret"}')
        run = airflow.trigger("notified")
        run.wait("the miss", lambda: events(receiver))
        assert run.finish("work") == "success"
    miss, recovery = receiver.accepted(SECRET_PATH)
    assert (miss["event"], miss["run_id"], recovery["event"]) == ("miss", run.run_id, "recovery")
    assert miss["incident_id"] == recovery["incident_id"]
    assert [(sent["callback"], sent["place"], sent["attempts"]) for sent in deliveries(run)] == [
        ("Connection notified_webhook", "triggerer", 1)
    ] * 2


@pytest.mark.stress
def test_a_missing_connection_says_its_fix_and_redeliver_sends_once_it_is_there(airflow):
    folder = airflow.home / "notify_dags"
    folder.mkdir()
    shutil.copy(airflow.dags / "notifying.py", folder)

    def command(*arguments):
        return airflow.command(*arguments, env={"AIRFLOW__CORE__DAGS_FOLDER": str(folder)}).stdout

    run = airflow.trigger("notified_later")
    run.wait("the attempt on a worker", lambda: "its last attempt failed" in run.log())
    run.finish("work")
    fix = "Correct the id, or run `airflow connections add later_webhook --conn-type TYPE ...`."
    assert deliveries(run)[0]["error"] == f"Connection later_webhook does not exist. {fix}"
    assert f"It is in the notify of notified_later.\n      Fix: {fix}" in command("check")
    with Receiver() as receiver:
        add_connection(airflow, "later_webhook", host=receiver.url + SECRET_PATH)
        assert "later_webhook" not in command("check")
        assert command("redeliver", "--dag-id", "notified_later").count("sent  ") == 2
        assert events(receiver) == ["miss", "recovery"]
        assert command("test-alert", "notified_later").count("by the triggerer's route") == 3
    samples = [(body["event"], body["test"]) for body in receiver.accepted(SECRET_PATH)[2:]]
    assert samples == [("warning", True), ("miss", True), ("recovery", True)]


@pytest.mark.stress
def test_a_worker_sends_what_keeps_failing_in_the_triggerer_and_no_secret_is_kept(airflow):
    logs = []

    def refuse_three_times(request):
        logs.append(run.log())  # A task's next trigger overwrites the log of the one before.
        return (503, {}, f"Cannot POST {SECRET_PATH}") if len(logs) <= 3 else None

    with Receiver() as receiver:
        receiver.answers[SECRET_PATH] = refuse_three_times
        add_connection(airflow, "refusing_webhook", host=receiver.url + SECRET_PATH)
        run = airflow.trigger("notified_by_worker")
        run.wait("the miss", lambda: events(receiver))
        assert run.finish("work") == "success"
    assert events(receiver) == ["miss", "recovery"]
    assert deliveries(run)[0]["attempts"] == 4
    assert "to Connection refusing_webhook, from the worker" in run.log()
    assert "status 503" in "".join(logs)
    assert SECRET_PATH not in "".join(logs) + run.log() + json.dumps(run.record()) + airflow.log_of("triggerer")


@pytest.mark.stress
def test_the_dags_failure_callback_notifies_for_a_watcher_that_never_started(airflow):
    with Receiver() as receiver:
        add_connection(airflow, "failure_webhook", host=receiver.url + SECRET_PATH)
        run = airflow.trigger("notified_of_failure")
        run.release("first", fail=True)
        (body,) = run.wait("the alert", lambda: receiver.accepted(SECRET_PATH))
    assert (body["run_id"], run.task("sla").state) == (run.run_id, "upstream_failed")


@pytest.mark.stress
def test_a_burst_keeps_to_slacks_rate_with_no_failure_and_no_repeat(airflow):
    """It lasts three times as long as this Airflow's ``callback_timeout``."""
    with Receiver() as receiver:
        add_connection(airflow, "burst_slack", "slackwebhook", password=receiver.url + SECRET_PATH)
        run = airflow.trigger("notified_in_a_burst")
        run.wait("the misses", lambda: len(receiver.requests) >= 24)
        assert run.finish("work") == "success"
    texts = [request.body["text"] for request in receiver.requests]
    assert len(texts) == len(set(texts)) == 48
    records = [run.record(f"sla_{number}") for number in range(3)]
    alerts = [alert for record in records for sla in record["slas"] for alert in sla.get("alerts", ())]
    assert {(sent["place"], sent["attempts"]) for alert in alerts for sent in alert["deliveries"]} == {("triggerer", 1)}
    assert min(later.at - earlier.at for earlier, later in itertools.pairwise(receiver.requests)) >= 1
