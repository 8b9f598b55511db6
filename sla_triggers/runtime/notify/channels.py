"""
The kinds of Connection that ``notify`` sends through, each by way of its provider's hook. All of this blocks.

The providers' notifiers will not do: they render their text as a template, some hide a failure, and before Airflow 3.1
none is async. A ``CallbackError`` is stored in the record, so its text has the fix and no secret.
"""

from __future__ import annotations

import json
import logging
import pkgutil
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from email.utils import parseaddr
from importlib import import_module
from typing import Any, ClassVar

from sla_triggers.adapters import clock, config
from sla_triggers.adapters.classes import AirflowNotFoundException, BaseHook
from sla_triggers.adapters.connection import address_of
from sla_triggers.adapters.mail import configured_sender, smtp_client_of
from sla_triggers.judge.alert import SlaAlert
from sla_triggers.runtime.notify import layouts
from sla_triggers.runtime.notify.pace import Rate, RateLimited
from sla_triggers.spec.callbacks import accepts
from sla_triggers.text.masking import CallbackError

#: Slack's client logs its requests, and a webhook's URL is its password.
_NO_LOG = logging.Logger("sla_triggers.notify", logging.CRITICAL + 1)
_SLACK_FIXES = {
    "channel_not_found": "Correct `to`, or invite the app to that channel",
    "not_in_channel": "Invite the app to that channel",
    "missing_scope": "Give the app the scope chat:write",
    "is_archived": "Choose another channel",
}


@dataclass(frozen=True)
class Connection:
    """A copy of Airflow's Connection for the hooks. Airflow's own calls the supervisor each time its extra is read."""

    conn_id: str
    conn_type: str
    host: str | None = field(repr=False)
    port: int | None
    schema: str | None = field(repr=False)
    login: str | None
    password: str | None = field(repr=False)
    extra: str = field(repr=False)

    @property
    def extra_dejson(self) -> dict[str, Any]:
        return dict(json.loads(self.extra))


class Channel:
    """Its constructor refuses a Connection that cannot work, and sends nothing."""

    #: The hook's module and class under ``airflow.providers``. Its first part names the provider.
    hook_path: ClassVar[str]
    #: The limit on each destination.
    rate: ClassVar[Rate] = Rate()
    #: How many messages may be on their way at a time, to each destination if there is a rate, and else to all.
    at_once: ClassVar[int] = 1

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        try:
            self._hook_class = pkgutil.resolve_name(f"airflow.providers.{self.hook_path}")
        except ImportError as error:
            package = f"apache-airflow-providers-{self.hook_path.partition('.')[0]}"
            missing = f" (no module {error.name})" if error.name and not error.name.startswith("airflow") else ""
            fix = f"Run `pip install {package}` for the triggerer and the workers"
            raise self.fault(f"needs a provider that is not installed{missing}", fix) from None
        self._prepare()

    def _prepare(self) -> None:
        """Check the Connection, and work out what every message needs."""

    def destinations(self, to: list[str]) -> list[str]:
        """Return a name for each request that one message takes. Each succeeds or fails by itself."""
        if to:
            raise self.fault(f"is of type {self.connection.conn_type}, which has its own destination", "Drop `to`")
        return [""]

    def check_destinations(self) -> None:
        """Raise a fault that only one of the Connection's own destinations has, and that must not stop the others."""

    def send(self, alert: SlaAlert, destination: str) -> None:
        raise NotImplementedError

    def fault(self, problem: str, fix: str) -> CallbackError:
        return CallbackError(f"Connection {self.connection.conn_id} {problem}. {fix}.")

    def _hook(self, **arguments: Any) -> Any:
        """Return a hook that uses the Connection as it was read, and does not ask Airflow for it again."""
        hook = self._hook_class(**arguments)
        hook.get_connection = lambda *_, **__: self.connection
        return hook

    def _require_password(self, what: str) -> None:
        if not (self.connection.password or "").strip():
            raise self.fault("has no password", f"Put {what} there")

    def _require_to(self, to: list[str], pattern: str, what: str, example: str) -> list[str]:
        entry = json.dumps({"conn_id": self.connection.conn_id, "to": example})
        if not to:
            raise self.fault(f"needs {what} in `to`", f"Write notify={entry}")
        for destination in to:
            if not re.fullmatch(pattern, destination):
                problem = f"is given {destination[:80]!r} in `to`, which is not {what}"
                raise self.fault(problem, f"Write it as {example}, with commas between several")
        return to


def _refuse_if_rate_limited(status: int, headers: Mapping[str, Any]) -> None:
    if status == 429:
        raise RateLimited(next((value for name, value in headers.items() if name.lower() == "retry-after"), None))


class SlackWebhook(Channel):
    hook_path = "slack.hooks.slack_webhook:SlackWebhookHook"
    rate = Rate(interval=1)

    def _prepare(self) -> None:
        self._require_password("the webhook's URL")

    def destinations(self, to: list[str]) -> list[str]:
        if to:
            fix = "Drop `to`, or use a Connection of type slack, with a bot's token"
            raise self.fault("is a Slack webhook, which always posts to its own channel", fix)
        return [""]

    def send(self, alert: SlaAlert, destination: str) -> None:
        hook = self._hook(slack_webhook_conn_id=self.connection.conn_id, **_slack_arguments(self.connection))
        # The hook's own `send` would drop the reply's headers.
        reply = hook.client.send_dict(layouts.slack_message(alert))
        _refuse_if_rate_limited(reply.status_code, reply.headers)
        if reply.status_code != 200:
            raise _slack_refusal(self, reply.status_code, reply.body, "Check the webhook's URL")


class SlackApi(Channel):
    hook_path = "slack.hooks.slack:SlackHook"
    rate = Rate(interval=1)

    def _prepare(self) -> None:
        self._require_password("the bot's token")
        if "://" in str(self.connection.password):
            raise self.fault("has a URL where a bot's token belongs", "For a webhook, change its type to slackwebhook")

    def destinations(self, to: list[str]) -> list[str]:
        return self._require_to(to, r"\S{1,255}", "a Slack channel", "#alerts")

    def send(self, alert: SlaAlert, destination: str) -> None:
        hook = self._hook(slack_conn_id=self.connection.conn_id, **_slack_arguments(self.connection))
        try:
            hook.call("chat.postMessage", json={"channel": destination, **layouts.slack_message(alert)})
        except import_module("slack_sdk.errors").SlackApiError as error:
            reply = error.response
            _refuse_if_rate_limited(reply.status_code, reply.headers)
            raise _slack_refusal(self, reply.status_code, reply.get("error"), "Check the bot's token") from None


def _slack_arguments(connection: Connection) -> dict[str, Any]:
    timeout = None if connection.extra_dejson.get("timeout") else config.callback_timeout()
    return {"timeout": timeout, "logger": _NO_LOG}


def _slack_refusal(channel: Channel, status: int, code: object, usual_fix: str) -> CallbackError:
    """Only a code such as ``not_in_channel`` is kept, since a proxy's error page can quote the URL."""
    why = str(code) if re.fullmatch(r"[a-z_]{1,50}", str(code)) else f"status {status}"
    fix = "It is down, or out of reach" if status >= 500 else _SLACK_FIXES.get(why, usual_fix)
    return channel.fault(f"was refused by Slack ({why})", fix)


class PagerDuty(Channel):
    hook_path = "pagerduty.hooks.pagerduty_events:PagerdutyEventsHook"
    #: A message is up to two events, and a key takes 120 events a minute. The hook's client waits after a 429.
    rate = Rate(interval=1.5, burst=19)

    def _prepare(self) -> None:
        self._require_password("the integration key")

    def send(self, alert: SlaAlert, destination: str) -> None:
        hook = self._hook(integration_key=str(self.connection.password).strip())
        for event in layouts.pagerduty_events(alert):
            hook.send_event(**event)


class Mail(Channel):
    hook_path = "smtp.hooks.smtp:SmtpHook"
    at_once = 3

    def _prepare(self) -> None:
        if not self.connection.host:
            raise self.fault("has no host", "Give it the mail server's")
        self._sender = str(self.connection.extra_dejson.get("from_email") or configured_sender() or "").strip()
        if not self._sender:
            raise self.fault("has no sender", "Set its extra `from_email`, or `[email] from_email`")

    def destinations(self, to: list[str]) -> list[str]:
        address = r"[^\s<>@]+@[^\s<>@]+"
        return self._require_to(to, rf"{address}|[^<>]*<{address}>", "a mail address", "data@example.com")

    def send(self, alert: SlaAlert, destination: str) -> None:
        message = layouts.mail_message(alert, self._sender, destination, clock.now())
        # The hook connects and logs in. Its own `send_email_smtp` cannot send plain text beside the HTML.
        with self._hook(smtp_conn_id=self.connection.conn_id) as hook:
            smtp_client_of(hook).send_message(message, parseaddr(self._sender)[1], [parseaddr(destination)[1]])


class Webhook(Channel):
    hook_path = "http.hooks.http:HttpHook"
    at_once = 8

    def _prepare(self) -> None:
        connection = self.connection
        url = (connection.host or "").strip()
        if not url:
            raise self.fault("has no host", "Put the webhook's URL there")
        # The hook cannot put together a URL whose path is in the host beside a port, or came from a Connection's URI.
        if "://" not in url or connection.port or connection.schema not in (None, "", "http", "https"):
            url = str(address_of(connection))
        self.connection = replace(connection, host=url, port=None, schema=None)

    def send(self, alert: SlaAlert, destination: str) -> None:
        # The hook's session has the Connection's login, headers, proxies and TLS. Its `run` would log the URL.
        with self._hook(http_conn_id=self.connection.conn_id).get_conn() as session:
            reply = session.post(
                self.connection.host,
                json=layouts.webhook_body(alert),
                timeout=float(self.connection.extra_dejson.get("timeout") or config.callback_timeout()),
                # The environment's proxies and certificates would otherwise win over the session's.
                proxies=dict(session.proxies),
                verify=session.verify,
                # A redirect can turn the POST into a GET, which succeeds and tells nobody.
                allow_redirects=False,
            )
        _refuse_if_rate_limited(reply.status_code, reply.headers)
        if not 200 <= reply.status_code < 300:
            fix = "Give it the URL that it redirects to" if reply.is_redirect else "Check its URL and its receiver"
            raise self.fault(f"was refused by its webhook (status {reply.status_code})", fix)


class Apprise(Channel):
    hook_path = "apprise.hooks.apprise:AppriseHook"
    #: Apprise throttles only within one call, and many of its services take what Slack does.
    rate = Rate(interval=1)

    def _prepare(self) -> None:
        fix = 'Write its extra as {"config": [{"path": "APPRISE_URL"}]}'
        read_config = self._hook(apprise_conn_id=self.connection.conn_id).get_config_from_conn
        try:
            services = read_config(self.connection) if accepts(read_config, 1) else read_config()  # Older providers.
            self._urls = [str(service["path"]) for service in (services if isinstance(services, list) else [services])]
        except (KeyError, TypeError, ValueError):
            self._urls = []
        if not self._urls:
            raise self.fault("lists no service", fix)
        import_module("apprise").Apprise(self._urls[0])  # This loads Apprise's plugins, which takes a while.

    def check_destinations(self) -> None:
        for destination in self.destinations([]):
            self._client(destination)

    def destinations(self, to: list[str]) -> list[str]:
        super().destinations(to)
        return [str(number) for number in range(1, len(self._urls) + 1)]

    def send(self, alert: SlaAlert, destination: str) -> None:
        # The hook's own `notify` drops Apprise's answer, so a lost message would count as delivered.
        apprise = self._client(destination)
        if not apprise.notify(**layouts.apprise_message(alert)):
            problem = f"could not send to its service number {destination}, {apprise[0].service_name}"
            raise self.fault(problem, "Check that URL. Apprise has logged why")

    def _client(self, destination: str) -> Any:
        apprise = import_module("apprise")
        client = apprise.Apprise()
        if not client.add(self._urls[int(destination) - 1]):
            raise self.fault(f"has a URL that Apprise cannot use, number {destination}", "Correct it")
        for service in client:
            if service.overflow_mode == apprise.OverflowMode.UPSTREAM:  # The service would refuse a long message.
                service.overflow_mode = apprise.OverflowMode.TRUNCATE
        return client


_CHANNELS: dict[str, type[Channel]] = {
    "slackwebhook": SlackWebhook,
    "slack": SlackApi,
    "pagerduty_events": PagerDuty,
    "smtp": Mail,
    "http": Webhook,
    "apprise": Apprise,
}
#: A Connection's URI has no underscore in its scheme, and that of a webhook begins with https.
_OTHER_SPELLINGS = {"slack_webhook": "slackwebhook", "pagerdutyevents": "pagerduty_events", "https": "http"}


def open_channel(conn_id: str) -> Channel:
    """Read the Connection and import its provider. In the triggerer, call this only through ``sync_to_async``."""
    try:
        stored = BaseHook.get_connection(conn_id)
    except AirflowNotFoundException:
        fix = f"Correct the id, or run `airflow connections add {conn_id} --conn-type TYPE ...`"
        raise CallbackError(f"Connection {conn_id} does not exist. {fix}.") from None
    conn_type = re.sub(r"[\s-]+", "_", (stored.conn_type or "").strip().lower())
    channel = _CHANNELS.get(_OTHER_SPELLINGS.get(conn_type, conn_type))
    if channel is None:
        problem = f"is of type {conn_type[:50]!r}, which notify cannot send through"
        raise CallbackError(f"Connection {conn_id} {problem}. Use one of type {', '.join(_CHANNELS)}.")
    extra = json.dumps(stored.extra_dejson)
    return channel(
        Connection(conn_id, conn_type, stored.host, stored.port, stored.schema, stored.login, stored.password, extra)
    )
