"""Who hears of which SLA."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from sla_triggers.incidents.incident import Audience, Incident
from sla_triggers.incidents.wording import with_labels
from sla_triggers.judge.alert import SlaAlert
from sla_triggers.spec.choices import Event
from sla_triggers.spec.labels import Labels
from sla_triggers.spec.plan import Plan, Recipient, Rule
from sla_triggers.text.ids import hashed
from sla_triggers.text.names import numbered, without_number

Channel: TypeAlias = int | str


class Message(NamedTuple):
    alert: SlaAlert
    recipients: Sequence[Recipient]


def channel_of(recipient: Recipient) -> Channel:
    return recipient.channel or recipient.label


class Audiences:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._slas: dict[tuple[Event, Channel], set[str]] = defaultdict(set)
        for rule in plan.rules:
            for event, recipients in rule.recipients.items():
                for recipient in recipients:
                    self._slas[event, channel_of(recipient)].add(rule.name)
        together: dict[frozenset[str], dict[Channel, Recipient]] = defaultdict(dict)
        for one in {channel_of(one): one for rule in plan.rules for one in _of(rule, Event.MISS)}.values():
            together[frozenset(self._slas[Event.MISS, channel_of(one)])][channel_of(one)] = one
        # Channels are numbered anew after an edit, so a key is made of what the callbacks are.
        keys = numbered(hashed(*sorted(map(_described, own.values())))[:8] for own in together.values())
        self._key_of_slas = dict(zip(together, keys, strict=True))
        self._names = {
            key: frozenset(without_number(one.label) for one in own.values())
            for key, own in zip(keys, together.values(), strict=True)
        }
        self._key_of = {channel: self._key_of_slas[slas] for slas, own in together.items() for channel in own}

    def of(self, alert: SlaAlert) -> list[Audience]:
        keys, labels = self._keys(self._plan.by_name[alert.name]), self._labels(alert.labels)
        if not self._plan.is_monitor:  # A watcher's miss has one id, whichever callback gets it.
            return [Audience(f"all of {keys}", labels)]
        return [Audience(key, labels, self._names.get(key, frozenset())) for key in keys]

    def successors(self, incident: Incident) -> list[Audience]:
        """Return the audiences that an edit has put in the place of an incident's, or else that one."""
        old = incident.audience
        if not self._plan.is_monitor or old.callbacks in self._names:
            return [old]
        members = (alert for alert in incident.members.values() if alert.name in self._plan.by_name)
        found = dict.fromkeys(audience for alert in members for audience in self.of(alert))
        return [audience for audience in found if not old.names or audience.names & old.names] or [old]

    def recipients(self, audience: Audience, rule: Rule, event: Event) -> list[Recipient]:
        """Return those of an SLA's callbacks that belong to this audience."""
        keys, every = self._keys(rule), _of(rule, event)
        if audience.callbacks in keys and rule.name in self._plan.by_name:
            paired = ((one, self._paired(one, event)) for one in every)
            # A callback that belongs to no audience gets the recovery of each, but needs a warning only once.
            takes_others = event != Event.WARNING or audience.callbacks == keys[0]
            return [one for one, key in paired if key == audience.callbacks or (takes_others and key not in keys)]
        others = {without_number(one.label) for one in _of(rule, Event.MISS)} - audience.names
        is_found = any(without_number(one.label) in audience.names for one in _of(rule, Event.MISS))
        return [one for one in every if not (is_found and without_number(one.label) in others)]

    def channel(self, rule: Rule, recipient: Recipient) -> Channel:
        """The channels of an SLA that has been removed were numbered for another plan."""
        if rule.name in self._plan.by_name:
            return channel_of(recipient)
        same = (one for one in self._plan.recipients if _described(one) == _described(recipient))
        return next(map(channel_of, same), _described(recipient))

    def everyone(self, alert: SlaAlert, rules: Iterable[Rule]) -> list[Message]:
        """For an alert about the watcher or the monitor itself. Each callback hears it once for each set of labels."""
        messages, heard = [], set[tuple[Channel, str]]()
        for rule in rules:
            labels = self._labels(rule.labels)
            own = {(self.channel(rule, recipient), labels): recipient for recipient in rule.recipients_of(alert)}
            if recipients := [recipient for key, recipient in own.items() if key not in heard]:
                alert_id = alert.alert_id if rule.name == alert.name else hashed(rule.name, alert.alert_id)
                named = replace(alert, name=rule.name, alert_id=alert_id)
                messages.append(Message(with_labels(named, rule.labels), recipients))
            heard |= own.keys()
        # An alert that nobody is to hear still belongs in the record.
        return messages or [Message(alert, ())]

    def _keys(self, rule: Rule) -> list[str]:
        keys = (self._key_of.get(channel_of(one), "") for one in _of(rule, Event.MISS))
        return list(dict.fromkeys(keys)) or [""]

    def _paired(self, recipient: Recipient, event: Event) -> str | None:
        """A recovery callback goes with itself, or else with the miss callbacks that are given to the same SLAs."""
        channel = channel_of(recipient)
        return self._key_of.get(channel) or self._key_of_slas.get(frozenset(self._slas[event, channel]))

    def _labels(self, labels: Labels) -> str:
        names = labels.keys() - {"runbook"} if self._plan.group_by is None else self._plan.group_by
        return json.dumps([(name, labels.get(name)) for name in sorted(names)])


def _of(rule: Rule, event: Event) -> Sequence[Recipient]:
    return rule.recipients.get(event, ())


def _described(recipient: Recipient) -> str:
    return json.dumps([recipient.label, recipient.kwargs], sort_keys=True)
