"""
One outage, one message.

The misses of one look that have the same cause go to each callback as one message. Later misses join that incident for
as long as it is open, and it gets one recovery, when the last of them recovers.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from sla_triggers.model.alert import SlaAlert, hashed
from sla_triggers.model.choices import Event
from sla_triggers.model.monitor_record import SharedIncident
from sla_triggers.model.names import some_of
from sla_triggers.model.plan import Plan, Recipient


class Message(NamedTuple):
    alert: SlaAlert
    recipients: Sequence[Recipient]


def messages_for(
    plan: Plan, alerts: Sequence[SlaAlert], incidents: dict[str, SharedIncident], unfinished: Collection[str]
) -> list[Message]:
    """
    :param incidents: Is updated.
    :param unfinished: The own incident ids of the misses whose work is still to come. A failed run is not among them:
        it may never be repaired, and must not keep an incident open once the data has arrived another way.
    """
    messages = [one for alert in alerts if alert.event == Event.WARNING for one in _together(plan, [alert])]
    by_cause: dict[str, list[SlaAlert]] = defaultdict(list)
    for alert in alerts:
        if alert.event == Event.MISS and not alert.reminder:
            by_cause[_cause_key(alert)].append(alert)
    for cause, misses in by_cause.items():
        incident = incidents.get(cause) or SharedIncident(misses[0].incident_id, {})
        members = {**incident.members, **{one.incident_id: one.name for one in misses}}
        incidents[cause] = incident._replace(members=members)
        messages += _together(plan, [replace(one, incident_id=incident.incident_id) for one in misses])

    shared = {member: incident.incident_id for incident in incidents.values() for member in incident.members}
    reminders: dict[str, list[SlaAlert]] = defaultdict(list)
    for alert in (one for one in alerts if one.reminder):  # They stay in their incident, whatever the cause is by now.
        incident_id = shared.get(alert.incident_id, alert.incident_id)
        reminders[incident_id].append(replace(alert, incident_id=incident_id))
    messages += (one for group in reminders.values() for one in _together(plan, group))

    recoveries = {alert.incident_id: alert for alert in alerts if alert.event == Event.RECOVERY}
    for cause, incident in list(incidents.items()) if recoveries else ():
        own = [recoveries.pop(one) for one in incident.members if one in recoveries]
        if not own:
            continue
        if any(one in unfinished for one in incident.members):
            continue
        del incidents[cause]
        # Whoever heard of any of its misses hears of the recovery, though their own SLA recovered earlier.
        earlier = sorted(set(incident.members.values()) - {one.name for one in own})
        closing = [replace(one, incident_id=incident.incident_id) for one in own]
        messages += _together(plan, closing, also_for=earlier)
    return messages + [one for alert in recoveries.values() for one in _together(plan, [alert])]


def to_everyone(plan: Plan, alert: SlaAlert) -> list[Message]:
    """For an alert about the watcher or the monitor itself."""
    return _together(plan, [alert], also_for=[rule.name for rule in plan.rules])


def _cause_key(alert: SlaAlert) -> str:
    cause = alert.cause
    if cause is None:
        return alert.incident_id
    # A run is one cause, whether it is queued, running or has failed, and at whichever task.
    return hashed(cause.dag_id, cause.run_id) if cause.run_id else hashed(cause.kind, cause.dag_id, cause.asset)


def _together(plan: Plan, alerts: Sequence[SlaAlert], also_for: Sequence[str] = ()) -> list[Message]:
    """Give each callback one message, with those of the alerts that are meant for it."""
    heard: dict[int | str, tuple[str, Recipient, list[int]]] = {}
    for position, alert in enumerate(alerts):
        for recipient in _recipients(plan, alert.name, alert):
            positions = heard.setdefault(recipient.channel or recipient.label, (alert.name, recipient, []))[2]
            positions += [] if position in positions[-1:] else [position]
    for name in also_for:
        for recipient in _recipients(plan, name, alerts[0]):
            heard.setdefault(recipient.channel or recipient.label, (name, recipient, [0]))
    audiences: dict[tuple[str, tuple[int, ...]], list[Recipient]] = defaultdict(list)
    for name, recipient, positions in heard.values():
        audiences[name, tuple(positions)].append(recipient)
    # An alert that nobody is to hear still belongs in the record.
    audiences = audiences or {(alerts[0].name, tuple(range(len(alerts)))): []}
    return [
        Message(_as_one(name, [alerts[position] for position in positions]), recipients)
        for (name, positions), recipients in audiences.items()
    ]


def _recipients(plan: Plan, name: str, alert: SlaAlert) -> Sequence[Recipient]:
    rule = plan.by_name.get(name)
    return rule.recipients_of(alert) if rule else ()


def _as_one(name: str, alerts: Sequence[SlaAlert]) -> SlaAlert:
    first, *others = alerts
    if not others and name == first.name:
        return first
    also = some_of(list(dict.fromkeys(one.asset or one.dag_id for one in others)), 20)
    summary = f"{first.summary} With it: {also}." if others else first.summary
    alert_id = hashed(name, *(one.alert_id for one in alerts))
    return replace(first, name=name, related=tuple(others), summary=summary, alert_id=alert_id)
