"""Every channel of ``notify``, through its real provider and a receiver on loopback."""

import asyncio
import json

import pytest

from sla_triggers.cli.check.notify import notify_recipients, unusable_connections
from sla_triggers.runtime.notify.in_triggerer import attempt_notify
from sla_triggers.spec.notify import Notify
from tests.declare.helpers import chain
from tests.harness.deployment import Deployment
from tests.harness.servers import Listeners
from tests.notify.conftest import connect, receiver
from tests.notify.helpers import MISS

__all__ = ["connect", "receiver"]

SLOTS = 2
# The provider has no setting for PagerDuty's address, and its client takes only https. The Connection is made after
# the patch, so a process that lacked the patch could send nothing.
LOCAL_PAGERDUTY = """
import os
import pagerduty

pagerduty.EventsApiV2Client.url = property(lambda _: "{url}", lambda *_: None)
assert pagerduty.EventsApiV2Client("key").normalize_url("/v2/enqueue") == "{url}/v2/enqueue"
os.environ["AIRFLOW_CONN_PAGER"] = "pagerduty-events://:integration-key@"
"""
DAGS = """
# Airflow DAGs.
from probes import DeferredWork, Work, manual
from sla_triggers import SlaWatchOperator

with manual("hog"):
    Work(task_id="work")
with manual("five_channels"):
    DeferredWork(task_id="work")
    bot = {"conn_id": "bot", "to": "#{{ sla.labels.team }}"}
    notify = ["slack", bot, "pager", {"conn_id": "mail", "to": "data@example.com"}, "webhook", "apprise"]
    labels = {"team": "finance", "severity": "Error"}
    # The long SLA keeps the watcher from needing a worker to renew its deferral.
    slas = [{"within": "60s", "name": "<!channel> {{ 7 * 7 }}"}, "1h"]
    SlaWatchOperator(task_id="sla", sla=slas, labels=labels, notify=notify)
"""


def test_each_channel_gets_a_miss_and_its_recovery_with_every_worker_slot_taken(receiver, request):
    listeners = Listeners()
    request.addfinalizer(listeners.remove)
    connections = {
        "slack": {"conn_type": "slackwebhook", "password": f"{receiver.url}/slack"},
        "bot": {"conn_type": "slack", "password": "xoxb-test", "extra": {"base_url": f"{receiver.url}/"}},
        "mail": json.loads(listeners.env["AIRFLOW_CONN_SMTP_DEFAULT"]),
        "webhook": {"conn_type": "http", "host": f"{receiver.url}/webhook"},
        "apprise": {"conn_type": "apprise", "extra": {"config": [{"path": apprise_url(receiver, "/apprise")}]}},
    }
    paths = ["/slack", "/chat.postMessage", "/v2/enqueue", "/webhook", "/apprise"]

    def counts():
        return [*(len(receiver.accepted(path)) for path in paths), len(listeners.mails)]

    with Deployment({"core.parallelism": SLOTS}) as airflow:
        (airflow.home / "config" / "airflow_local_settings.py").write_text(LOCAL_PAGERDUTY.format(url=receiver.url))
        airflow.write_dag("five_channels", DAGS)
        airflow.boot()
        for conn_id, fields in connections.items():
            extra = json.dumps(fields.get("extra", {}))
            assert airflow.api("POST", "/connections", fields | {"connection_id": conn_id, "extra": extra})
        run = airflow.trigger("five_channels")
        run.wait_watched()
        run.wait_task("work", "deferred")
        hogs = [airflow.trigger("hog") for _ in range(SLOTS + 1)]

        def is_every_slot_taken():
            states = [hog.task("work").state for hog in hogs]
            return states.count("running") == SLOTS and ("scheduled" in states or "queued" in states)

        run.wait("every slot to be taken", is_every_slot_taken, seconds=60)
        assert counts() == [0] * 6
        run.wait("the misses", lambda: counts() == [1, 1, 2, 1, 1, 1])
        run.release("work")
        run.wait("the recoveries", lambda: counts() == [2, 2, 4, 2, 2, 2])
        run.wait_task("sla", "success")
        assert is_every_slot_taken()
        alerts = run.sla()["alerts"]

    deliveries = [(sent["status"], sent["place"], sent["attempts"]) for alert in alerts for sent in alert["deliveries"]]
    assert deliveries == [("delivered", "triggerer", 1)] * 12
    slack, bot, pager, webhook, apprise = map(receiver.accepted, paths)
    titles = ["Late: five_channels", "Recovered: five_channels"]
    assert [post["blocks"][0]["text"]["text"] for post in slack + bot] == titles * 2
    assert [post["channel"] for post in bot] == ["#finance"] * 2
    assert [mail["Subject"] for mail in listeners.mails] == [body["title"] for body in webhook] == titles
    assert [(body["title"], body["type"]) for body in apprise] == [(titles[0], "failure"), (titles[1], "success")]
    assert webhook[0]["name"] == "<!channel> {{ 7 * 7 }}"
    assert "<!" not in slack[0]["text"] + apprise[0]["message"]
    key = alerts[0]["incident_id"]
    assert [(event["event_action"], event["dedup_key"]) for event in pager] == [
        ("trigger", key),
        ("resolve", f"{key}-warning"),
        ("resolve", key),
        ("resolve", f"{key}-warning"),
    ]
    assert (pager[0]["routing_key"], pager[0]["payload"]["severity"]) == ("integration-key", "error")


def apprise_url(receiver, path):
    return receiver.url.replace("http", "json") + path


def send(conn_id, alert=MISS):
    return asyncio.run(attempt_notify(Notify(conn_id), {"sla": alert}))


def findings(conn_id, **keywords):
    return list(unusable_connections(notify_recipients([chain(sla="1h", notify=conn_id, **keywords)])))


def test_a_service_that_apprise_fails_to_reach_counts_and_only_that_is_tried_again(receiver, connect):
    services = [{"path": apprise_url(receiver, path)} for path in ("/well", "/T0KEN-down")]
    conn_id = connect("apprise", extra={"config": json.dumps(services)})
    receiver.answers["/T0KEN-down"] = lambda request: (500, {}, "down")
    error = send(conn_id)
    assert "could not send to its service number 2, JSON" in str(error)
    assert "T0KEN" not in f"{error} {error.cause} {error.stack}"
    receiver.answers.clear()
    assert send(conn_id, MISS) is None
    assert [len(receiver.accepted(path)) for path in ("/well", "/T0KEN-down")] == [1, 1]


@pytest.mark.parametrize(
    ("extra", "text"),
    [
        ({}, "lists no service"),
        ({"config": "{"}, "lists no service"),
        ({"config": {"path": "nil://T0KEN"}}, "number 1"),
    ],
)
def test_check_finds_a_fault_in_apprises_config(connect, extra, text):
    conn_id = connect("apprise", extra=extra)
    (finding,) = findings(conn_id)
    assert text in finding.text
    assert text in str(send(conn_id))
    assert "T0KEN" not in finding.text


def test_an_event_that_pagerduty_refuses_counts(receiver, connect, monkeypatch):
    import pagerduty

    monkeypatch.setattr(pagerduty.EventsApiV2Client, "url", property(lambda _: receiver.url, lambda *_: None))
    assert pagerduty.EventsApiV2Client("key").normalize_url("/v2/enqueue") == f"{receiver.url}/v2/enqueue"
    receiver.answers["/v2/enqueue"] = lambda request: (400, {}, f"Invalid routing key {request.body['routing_key']}")
    conn_id = connect("pagerduty_events", password="T0KEN-of-the-service")
    error = send(conn_id, MISS)
    assert "status 400" in str(error)
    assert "T0KEN" not in f"{error} {error.cause} {error.stack}"
    assert len(receiver.requests) == 1
    (finding,) = findings(conn_id, labels={"severity": "P1"})
    assert (finding.level, "'P1' as critical" in finding.text) == ("warn", True)
    assert findings(conn_id, labels={"Severity": "Error"}) == []
