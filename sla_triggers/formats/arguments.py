"""Takes the arguments of a monitor's callbacks out of its record, and puts them back. They can be tokens."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from sla_triggers.formats.codec import FORMAT, convert, format_of, pack, reading, unpack
from sla_triggers.model.monitor_record import MonitorRecord
from sla_triggers.model.plan import Recipient, Rule

#: By a text that says where in the record each callback is.
Arguments: TypeAlias = Mapping[str, Mapping[str, Any]]


def split_arguments(record: MonitorRecord) -> tuple[MonitorRecord, Arguments]:
    arguments = {}

    def take(place: str, recipient: Recipient) -> Recipient:
        if not recipient.kwargs:
            return recipient
        arguments[place] = recipient.kwargs
        return replace(recipient, kwargs={})

    return _with_recipients(record, take), arguments


def join_arguments(record: MonitorRecord, arguments: Arguments) -> MonitorRecord:
    def put_back(place: str, recipient: Recipient) -> Recipient:
        return replace(recipient, kwargs=arguments[place]) if place in arguments else recipient

    return _with_recipients(record, put_back) if arguments else record


def dump_arguments(arguments: Arguments) -> str:
    """It is not JSON, since Airflow's API masks a JSON value only by the keys inside it."""
    return pack({"format": FORMAT, "arguments": arguments})


def load_arguments(packed: str | None) -> Arguments:
    if not packed:
        return {}
    with reading("list of arguments"):
        stored = unpack(packed)
        format_of("list of arguments", stored)
        return convert(stored["arguments"], dict[str, dict[str, Any]])


def _with_recipients(record: MonitorRecord, change: Callable[[str, Recipient], Recipient]) -> MonitorRecord:
    """Return a copy of the record in which each callback has been through ``change``."""

    def changed(place: str, recipients: Sequence[Recipient]) -> tuple[Recipient, ...]:
        return tuple(change(f"{place} {recipient.label}", recipient) for recipient in recipients)

    def changed_rule(place: str, rule: Rule) -> Rule:
        groups = {event: changed(f"{place} {event}", group) for event, group in rule.recipients.items()}
        return rule if groups == rule.recipients else replace(rule, recipients=groups)

    rules = {name: changed_rule(f"sla {name}", rule) for name, rule in record.state.rules.items()}
    settings = record.settings and replace(record.settings, heartbeat=changed("heartbeat", record.settings.heartbeat))
    repaired = {}
    for incident_id, incident in record.repaired.items():
        own_rules = tuple(changed_rule(f"incident {incident_id}", rule) for rule in incident.plan.rules)
        repaired[incident_id] = replace(incident, plan=replace(incident.plan, rules=own_rules))
    return replace(record, state=replace(record.state, rules=rules), settings=settings, repaired=repaired)
