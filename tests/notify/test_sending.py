"""The real hooks of Slack, SMTP and HTTP, against servers on loopback."""

import asyncio
import itertools
import logging
import socket
import sys
import threading
from dataclasses import replace

import pytest

from sla_triggers import Sla
from sla_triggers.cli.check import callbacks
from sla_triggers.cli.check.notify import notify_recipients, unusable_connections
from sla_triggers.cli.stack import LOOPBACK
from sla_triggers.runtime.notify import channels, in_triggerer
from sla_triggers.runtime.notify.in_triggerer import attempt_notify
from sla_triggers.runtime.notify.pace import Rate
from sla_triggers.runtime.notify.sending import send_and_wait
from sla_triggers.spec.notify import Notify
from sla_triggers.testing import simulate
from sla_triggers.text.masking import CallbackError
from tests.declare.helpers import chain, minutes
from tests.harness.servers import Listeners
from tests.notify.helpers import MISS, named

SECRET = "T0KEN-of-the-team"


@pytest.fixture(autouse=True)
def quick_slack(monkeypatch):
    for channel in (channels.SlackWebhook, channels.SlackApi):
        assert channel.rate == Rate(interval=1)
        monkeypatch.setattr(channel, "rate", Rate(interval=0.05))


@pytest.fixture(params=["triggerer", "worker"])
def send(request):
    """Makes one attempt by either route, and returns its error."""

    def attempt(conn_id, to=None, alert=MISS):
        if request.param == "triggerer":
            return asyncio.run(attempt_notify(Notify(conn_id, to), {"sla": alert}))
        try:
            return send_and_wait(Notify(conn_id, to), {"sla": alert})
        except CallbackError as error:
            return error

    return attempt


def burst(conn_id, count):
    alerts = (replace(MISS, alert_id=str(number), summary=str(number)) for number in range(count))
    return asyncio.gather(*(attempt_notify(Notify(conn_id), {"sla": alert}) for alert in alerts))


def test_simulate_delivers_a_warning_a_miss_and_a_recovery(receiver, connect):
    conn_id = connect("http", host=f"{receiver.url}/alerts")
    watcher = chain(sla="1h", warn_before="10m", name='a "b" {{ 7 * 7 }}', notify=conn_id)
    alerts = simulate(watcher, minutes(70, 1, 1), deliver=True)
    assert [alert.event for alert in alerts] == ["warning", "miss", "recovery"]
    bodies = receiver.accepted("/alerts")
    assert [(body["alert_id"], body["name"]) for body in bodies] == [(a.alert_id, 'a "b" {{ 7 * 7 }}') for a in alerts]


def test_a_webhooks_address_as_people_give_it(receiver, connect, send):
    conn_ids = [
        connect("HTTP", host=f" {receiver.url}/a/?sig=1%2F2 "),
        connect("http", host=f"http://{LOOPBACK}/b", port=receiver.port),
        connect(uri=f"{receiver.url}/c/d"),
        connect("http", host=LOOPBACK, port=receiver.port, login="me", password="pw", extra={"X-Team": "data"}),
    ]
    assert list(map(send, conn_ids)) == [None] * 4
    assert [request.path for request in receiver.requests] == ["/a/?sig=1%2F2", "/b", "/c/d", "/"]
    headers = receiver.requests[-1].headers
    assert (headers["X-Team"], headers["Authorization"]) == ("data", "Basic bWU6cHc=")


@pytest.mark.parametrize("conn_type", ["http", "slackwebhook"])
@pytest.mark.parametrize("status", [308, 403, 500, None])
def test_a_failure_counts_and_shows_no_secret(receiver, connect, send, caplog, conn_type, status):
    caplog.set_level(logging.DEBUG, "urllib3")
    receiver.answers[f"/{SECRET}"] = lambda request: (status, {"Location": "/elsewhere"}, f"Cannot POST /{SECRET}")
    with socket.socket() as closed:
        closed.bind((LOOPBACK, 0))
        url = f"http://{LOOPBACK}:{receiver.port if status else closed.getsockname()[1]}/{SECRET}"
        conn_id = connect(
            conn_type, extra={"check_response": "False"}, **{"host" if conn_type == "http" else "password": url}
        )
        error = send(conn_id)
    assert (f"status {status}" if status else "Error") in str(error)
    assert SECRET not in f"{error} {error.cause} {error.stack} {caplog.text}"


def test_a_template_picks_slacks_channels_and_a_retry_repeats_none(receiver, connect, send):
    conn_id = connect("slack", password="xoxb-1", extra={"base_url": f"{receiver.url}/"})
    refusal = 200, {}, {"ok": False, "error": "not_in_channel"}
    receiver.answers["/chat.postMessage"] = lambda request: refusal if request.body["channel"] == "#new" else None
    to, alert = "#new, #{{ sla.labels.team }}", replace(MISS, labels={"team": "{{7*7}}"})
    assert str(send(conn_id, to, alert)).endswith("(not_in_channel). Invite the app to that channel.")
    receiver.answers.clear()
    assert send(conn_id, to, alert) is None
    assert [body["channel"] for body in receiver.accepted("/chat.postMessage")] == ["#{{7*7}}", "#new"]


def test_mail(connect, send, request):
    listeners = Listeners()
    request.addfinalizer(listeners.remove)

    async def refuse_some(_server, _session, envelope, address, _options):
        envelope.rcpt_tos.append(address)
        return "550 No such user" if address.startswith("gone") else "250 OK"

    listeners.handle_RCPT = refuse_some
    conn_id = connect(uri=listeners.env["AIRFLOW_CONN_SMTP_DEFAULT"])
    assert send(conn_id, '"Data, EMEA" <data@example.com>', named("caf\xe9 {{ 7 * 7 }}")) is None
    (mail,) = listeners.mails
    assert (mail["From"], mail["To"]) == ("airflow@example.com", '"Data, EMEA" <data@example.com>')
    assert mail["Subject"].startswith("Late: caf\xe9 {{ 7 * 7 }}")
    assert [part.get_content_type() for part in mail.iter_parts()] == ["text/plain", "text/html"]
    assert "SMTPRecipientsRefused" in str(send(conn_id, "{{ 'gone@example.com, ops@example.com' }}"))
    assert listeners.mails[-1]["To"] == "ops@example.com"


MAIL = {"host": LOOPBACK, "port": 1, "extra": {"from_email": "airflow@example.com"}}
BOT = {"password": "xoxb-1", "extra": {"base_url": f"http://{LOOPBACK}:1/"}}


@pytest.mark.parametrize(
    ("conn_type", "fields", "to", "fix"),
    [
        ("postgres", {}, None, "Use one of type slackwebhook, slack, pagerduty_events, smtp, http, apprise"),
        ("http", {}, None, "Put the webhook's URL there"),
        ("http", {"host": LOOPBACK, "port": 1}, "#data", "Drop `to`"),
        ("slackwebhook", {}, None, "Put the webhook's URL there"),
        ("Slack Webhook", {"password": f"http://{LOOPBACK}:1/"}, "#data", "use a Connection of type slack"),
        ("slack", BOT, None, '"to": "#alerts"'),
        ("slack", BOT, "#a #b", "with commas between several"),
        ("slack", BOT, "#{{ sla.labels.team }}", "give the SLA the label"),
        ("slack", BOT, "{{ '' }}", "Give its template a default"),
        ("slack", BOT | {"password": f"http://{LOOPBACK}:1/"}, "#data", "change its type to slackwebhook"),
        ("smtp", MAIL, None, '"to": "data@example.com"'),
        ("smtp", MAIL, "#data", "Write it as data@example.com"),
        ("smtp", MAIL | {"extra": {}}, "a@example.com", "from_email"),
    ],
)
def test_what_cannot_work_says_its_fix_in_the_record_and_in_check(connect, send, conn_type, fields, to, fix):
    conn_id = connect(conn_type, **fields)
    assert fix in str(send(conn_id, to))
    watcher = chain(sla=["1h", "2h"], notify={"conn_id": conn_id, "to": to} if to else conn_id)
    (finding,) = unusable_connections(notify_recipients([watcher]))
    assert (finding.level, conn_id in finding.text, fix in finding.fix) == ("FAIL", True, True)


def test_a_provider_that_is_not_installed(connect, send, monkeypatch):
    monkeypatch.setitem(sys.modules, "airflow.providers.pagerduty", None)
    for name in [name for name in sys.modules if name.startswith("airflow.providers.pagerduty.")]:
        monkeypatch.delitem(sys.modules, name)
    assert "pip install apache-airflow-providers-pagerduty" in str(send(connect("pagerduty_events")))


def test_check_takes_notify_for_a_callback(connect):
    notify = {"conn_id": connect("slack", **BOT), "to": "#{{ sla.labels.owner }}"}
    watchers = [chain(sla=[Sla("1h", warn_before="5m")], notify=notify)]
    assert [*callbacks.missing(watchers), *unusable_connections(notify_recipients(watchers))] == []


async def test_a_burst_waits_for_its_turn_for_longer_than_the_time_limit(receiver, connect, monkeypatch):
    monkeypatch.setenv("AIRFLOW__SLA_TRIGGERS__CALLBACK_TIMEOUT", "2")
    refusals = {3: (429, {"Retry-After": "2"}, "rate_limited")}
    receiver.answers["/hook"] = lambda request: refusals.get(len(receiver.requests))
    assert await burst(connect("slackwebhook", password=f"{receiver.url}/hook"), 25) == [None] * 25
    assert [body["text"].split()[-1] for body in receiver.accepted("/hook")] == list(map(str, range(25)))
    gaps = [later.at - earlier.at for earlier, later in itertools.pairwise(receiver.requests)]
    assert min(gaps) >= 0.05
    assert gaps[3] >= 2


def test_a_long_retry_after_fails_the_attempts_and_is_kept(receiver, connect, send):
    receiver.answers["/chat.postMessage"] = lambda request: (429, {"retry-after": "900"}, {"ok": False})
    conn_id = connect("slack", password="xoxb-1", extra={"base_url": f"{receiver.url}/"})
    assert ["status 429" in str(send(conn_id, "#data")) for _ in range(2)] == [True, True]
    assert len(receiver.requests) == 1


async def test_a_channel_that_hangs_holds_up_no_other_and_its_late_success_is_not_repeated(
    receiver, connect, monkeypatch
):
    monkeypatch.setenv("AIRFLOW__SLA_TRIGGERS__CALLBACK_TIMEOUT", "2")
    released = threading.Event()
    receiver.answers["/hangs"] = lambda request: released.wait(60) and None
    hanging = connect("slackwebhook", password=f"{receiver.url}/hangs", extra={"timeout": 60})
    waiting = burst(hanging, 50)
    assert await burst(connect("http", host=f"{receiver.url}/well"), 20) == [None] * 20
    first, *others = map(str, await waiting)
    assert first == "it did not return within 2 s"
    assert set(others) == {"it waited behind other messages, and none got through for 2 s"}
    retries = burst(hanging, 2)
    released.set()
    assert await retries == [None, None]
    assert [body["text"].split()[-1] for body in receiver.accepted("/hangs")] == ["0", "1"]


async def test_a_cancelled_watchers_message_is_dropped_and_frees_its_turn(receiver, connect):
    released, arrived = threading.Event(), threading.Event()
    receiver.answers["/hook"] = lambda request: arrived.set() or (released.wait(60) and None)
    conn_id = connect("slackwebhook", password=f"{receiver.url}/hook")
    cancelled = burst(conn_id, 5)
    assert await asyncio.to_thread(arrived.wait, 60)
    cancelled.cancel()
    with pytest.raises(asyncio.CancelledError):
        await cancelled
    released.set()
    assert await burst(conn_id, 2) == [None, None]
    assert [body["text"].split()[-1] for body in receiver.accepted("/hook")] == ["0", "1"]


async def test_a_read_of_the_connection_that_hangs_fails_no_later_alert(receiver, connect, monkeypatch):
    monkeypatch.setenv("AIRFLOW__SLA_TRIGGERS__CALLBACK_TIMEOUT", "1")
    conn_id, released = connect("http", host=f"{receiver.url}/hook"), threading.Event()
    with monkeypatch.context() as hanging:
        hanging.setattr(in_triggerer, "_SHORTEST_LIMIT_ON_OPENING", 0)
        hanging.setattr(in_triggerer, "open_channel", lambda _: released.wait(60))
        assert "could not be read within 1 s" in str(*await burst(conn_id, 1))
    assert await burst(conn_id, 1) == [None]
    released.set()
