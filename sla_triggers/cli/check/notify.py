"""Checks that each Connection of ``notify`` could be sent through. Nothing is sent."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterator

from sla_triggers.adapters import clock
from sla_triggers.cli.samples import sample_alert, sample_run
from sla_triggers.operators import SlaWatchOperator
from sla_triggers.reporting.health import FAIL, WARN, CheckResult
from sla_triggers.runtime.callbacks.context import alert_context
from sla_triggers.runtime.notify.channels import Channel, PagerDuty, open_channel
from sla_triggers.runtime.notify.layouts import PAGERDUTY_SEVERITIES
from sla_triggers.runtime.notify.sending import Sending, masked_errors
from sla_triggers.spec.choices import Event
from sla_triggers.spec.notify import Notify
from sla_triggers.spec.plan import Rule
from sla_triggers.text.masking import CallbackError
from sla_triggers.text.names import short_list


def notify_recipients(watchers: list[SlaWatchOperator]) -> list[tuple[SlaWatchOperator, Rule, Notify]]:
    return [
        (watcher, rule, notify)
        for watcher in watchers
        for rule in watcher.plan.rules
        for recipient in rule.callbacks(Event.MISS)
        if (notify := Notify.at_path(recipient.path, recipient.kwargs))
    ]


def unusable_connections(recipients: list[tuple[SlaWatchOperator, Rule, Notify]]) -> Iterator[CheckResult]:
    open_once = functools.cache(_checked_channel)
    dag_ids: dict[tuple[str, str], set[str]] = defaultdict(set)
    for watcher, rule, notify in recipients:
        run = sample_run(watcher, clock.now())
        alert = sample_alert(watcher.dag_id, run, rule, Event.MISS)
        try:
            with masked_errors():
                channel = open_once(notify.conn_id)
                Sending(notify, channel, alert_context(alert, run))
        except CallbackError as error:
            dag_ids[FAIL, error.cause].add(watcher.dag_id)
        else:
            if problem := _unknown_severity(channel, rule):
                dag_ids[WARN, problem].add(watcher.dag_id)
    for (level, message), users in dag_ids.items():
        problem, _, fix = message.partition(". ")  # The first sentence is the problem.
        text = f"{problem}. It is in the notify of {short_list(sorted(users))}."
        yield CheckResult(level, text, fix or "Correct the Connection.")


def _checked_channel(conn_id: str) -> Channel:
    channel = open_channel(conn_id)
    channel.check_destinations()
    return channel


def _unknown_severity(channel: Channel, rule: Rule) -> str | None:
    severity = rule.labels.get("severity", "critical")
    if not isinstance(channel, PagerDuty) or severity.lower() in PAGERDUTY_SEVERITIES:
        return None
    problem = f"Connection {channel.connection.conn_id} gets the severity label {severity!r} as critical"
    return f"{problem}. Give one that PagerDuty knows: {', '.join(PAGERDUTY_SEVERITIES)}."
