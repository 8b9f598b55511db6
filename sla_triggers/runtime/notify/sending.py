"""One attempt at a message of ``notify``, as a worker makes it, and the steps of it that the triggerer shares."""

from __future__ import annotations

import contextlib
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import jinja2

from sla_triggers.adapters import config
from sla_triggers.adapters.secrets import redact
from sla_triggers.judge.alert import SlaAlert
from sla_triggers.runtime.callbacks.http_logs import masked_http_logs
from sla_triggers.runtime.callbacks.targets import render
from sla_triggers.runtime.notify.channels import Channel, open_channel
from sla_triggers.runtime.notify.pace import Pace, RateLimited
from sla_triggers.spec.notify import Notify, split_addresses
from sla_triggers.text.masking import CallbackError, describe_error

_paces: dict[tuple[str, str], Pace] = {}
#: The requests that got through in an attempt that failed or ran out of time. Its retry does not repeat them.
_already_sent: deque[tuple[str, Notify, str]] = deque(maxlen=10_000)
_lock = threading.Lock()


class Sending:
    """
    One alert on its way through one Connection.

    :param context: As a ``TriggererCallback`` gets it, so that ``to`` means the same on a worker.
    """

    def __init__(self, notify: Notify, channel: Channel, context: Mapping[str, Any]) -> None:
        self.notify, self.channel = notify, channel
        self._alert: SlaAlert = context["sla"]
        self.destinations = channel.destinations(_rendered_to(notify, context))

    def queue_key(self, destination: str) -> tuple[str, str]:
        """Messages with the same key wait for each other."""
        return self.notify.conn_id, destination if self.channel.rate.interval else ""

    def pace(self, destination: str) -> Pace:
        return _paces.setdefault(self.queue_key(destination), Pace(self.channel.rate))

    def is_sent(self, destination: str) -> bool:
        with _lock:
            return (self._alert.alert_id, self.notify, destination) in _already_sent

    def send(self, destination: str) -> None:
        """Make one request, which blocks. Raises only ``CallbackError``."""
        connection, pace = self.channel.connection, self.pace(destination)
        quiet_until = float("-inf")
        try:
            with masked_errors([connection.password, connection.extra_dejson]), masked_http_logs():
                self.channel.send(self._alert, destination)
        except RateLimited as error:
            quiet_until = time.monotonic() + error.seconds
            raise
        finally:
            pace.count_message(time.monotonic())
            pace.hold_until(quiet_until)
        with _lock:
            _already_sent.append((self._alert.alert_id, self.notify, destination))

    def finish(self, errors: list[CallbackError]) -> None:
        if errors:
            raise errors[0]
        for destination in self.destinations:
            with _lock, contextlib.suppress(ValueError):
                _already_sent.remove((self._alert.alert_id, self.notify, destination))


def send_and_wait(notify: Notify, context: Mapping[str, Any]) -> None:
    """Send from the calling thread, since a worker's SDK is not safe to call from a second one."""
    sending = Sending(notify, open_channel(notify.conn_id), context)
    errors = []
    for destination in sending.destinations:
        try:
            if not sending.is_sent(destination):
                # A longer wait would hold a worker slot, and is left to the retries.
                longest_wait = config.callback_timeout() / 10
                time.sleep(sending.pace(destination).seconds_to_wait(time.monotonic(), longest_wait))
                sending.send(destination)
        except CallbackError as error:
            errors.append(error)
    sending.finish(errors)


@contextlib.contextmanager
def masked_errors(secrets: object = ()) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:  # A SystemExit would stop the triggerer's event loop.
        raise CallbackError.of(error, redact, secrets) from None


def _rendered_to(notify: Notify, context: Mapping[str, Any]) -> list[str]:
    if notify.to is None:
        return []
    where = f"The `to` of Connection {notify.conn_id}"
    try:
        addresses = split_addresses(render(notify.to, context))
    except jinja2.TemplateError as error:
        fix = "Correct the template, or give the SLA the label that it names"
        raise CallbackError(f"{where} cannot be rendered ({describe_error(error, redact)}). {fix}.") from None
    if not addresses:
        raise CallbackError(f"{where} renders to nothing. Give its template a default.")
    return addresses
