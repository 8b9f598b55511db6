"""
Takes the arguments of callbacks out of a monitor's record or a backlog, and puts them back.

An argument can be a token, so they are stored in a Variable of their own. Airflow masks the value of a Variable that
has "secret" in its name, in its UI, its API and its logs.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

from sla_triggers.record.backlog import Backlog, LeftIncident
from sla_triggers.record.codec import FORMAT, DamagedError, convert, format_of, pack, reading, unpack
from sla_triggers.record.record import Record
from sla_triggers.spec.plan import Recipient, Rule

#: This suffix is added to the key of the Variable from which the arguments were taken.
SECRETS_SUFFIX = ".secrets"
#: The arguments of each callback, by a key that names the callback and its SLA.
Arguments: TypeAlias = Mapping[str, Mapping[str, Any]]
_Change: TypeAlias = Callable[[str, Recipient], Recipient]
T = TypeVar("T", Record, Backlog)


def split_arguments(holder: T) -> tuple[T, Arguments]:
    arguments = {}

    def take(key: str, recipient: Recipient) -> Recipient:
        if not recipient.kwargs:
            return recipient
        arguments[key] = recipient.kwargs
        return replace(recipient, kwargs={})

    return _map_callbacks(holder, take), arguments


def join_arguments(holder: T, arguments: Arguments) -> T:
    def put_back(key: str, recipient: Recipient) -> Recipient:
        return replace(recipient, kwargs=arguments[key]) if key in arguments else recipient

    return _map_callbacks(holder, put_back) if arguments else holder


def dump_arguments(arguments: Arguments) -> str:
    """The text is not JSON, since Airflow's API masks a JSON value only by the keys inside it."""
    return pack({"format": FORMAT, "arguments": arguments})


def load_arguments(packed: str | None) -> Arguments:
    """Damaged arguments count as none, since most callbacks get theirs from the DAG file again."""
    if not packed:
        return {}
    try:
        with reading("list of arguments"):
            stored = unpack(packed)
            format_of("list of arguments", stored)
            return convert(stored["arguments"], dict[str, dict[str, Any]])
    except DamagedError:
        return {}


def _map_callbacks(holder: T, change: _Change) -> T:
    """Return a copy in which each callback has been through ``change``."""
    if isinstance(holder, Backlog):
        return replace(holder, incidents=tuple(_map_incident(incident, change) for incident in holder.incidents))
    rules = {name: _map_rule("sla", rule, change) for name, rule in holder.monitor.rules.items()}
    repaired = {key: _map_incident(incident, change) for key, incident in holder.repaired.items()}
    settings = holder.monitor.settings
    if settings:
        settings = replace(settings, heartbeat=_map_group("heartbeat", settings.heartbeat, change))
    return replace(holder, monitor=replace(holder.monitor, rules=rules, settings=settings), repaired=repaired)


def _map_incident(incident: LeftIncident, change: _Change) -> LeftIncident:
    prefix = f"watcher {incident.run.dag_id} {incident.run.watcher_id}"
    rules = tuple(_map_rule(prefix, rule, change) for rule in incident.plan.rules)
    return replace(incident, plan=replace(incident.plan, rules=rules))


def _map_rule(prefix: str, rule: Rule, change: _Change) -> Rule:
    groups = {event: _map_group(f"{prefix} {rule.name} {event}", old, change) for event, old in rule.recipients.items()}
    return rule if groups == rule.recipients else replace(rule, recipients=groups)


def _map_group(prefix: str, recipients: Sequence[Recipient], change: _Change) -> tuple[Recipient, ...]:
    return tuple(change(f"{prefix} {recipient.label}", recipient) for recipient in recipients)
