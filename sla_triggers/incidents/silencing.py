"""
What a silence does to each pending delivery.

The rules:

1. A message is held while silences cover all of the alerts in it, and sent when they do not. A reminder is dropped.
2. What is no longer true by then is dropped: a miss that has recovered, and a warning whose deadline has been decided.
3. A recovery is never held. It is dropped if nobody heard what it closes.
4. A watcher does not keep a finished run open for a silence. It leaves what is held to the DAG's next watcher.
5. An acknowledgement drops the reminders and the repeats of its incidents. It holds nothing.
"""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from enum import Enum, auto
from typing import NamedTuple

from sla_triggers.incidents.delivery import Delivery
from sla_triggers.incidents.incident import Told
from sla_triggers.incidents.silence import Silence
from sla_triggers.judge.alert import SlaAlert
from sla_triggers.record.record import Record
from sla_triggers.spec.choices import DeliveryStatus, Event


class Ruling(Enum):
    HOLD = auto()
    RELEASE = auto()
    DROP = auto()
    HAND_ON = auto()


class Change(NamedTuple):
    delivery: Delivery
    ruling: Ruling
    silence: Silence | None = None
    #: What is left of the message, if some of its misses have ended.
    left: Sequence[SlaAlert] | None = None


def rule_on(record: Record, pending: Sequence[Delivery], silences: Sequence[Silence], now: datetime) -> list[Change]:
    """For warnings and misses."""
    active = sorted((one for one in silences if one.until > now), key=lambda one: one.until, reverse=True)
    standing, changes = record.standing(), []
    for delivery in (one for one in pending if one.alert.event != Event.RECOVERY):
        alert, parts = delivery.alert, [delivery.alert, *delivery.alert.related]
        if acknowledgement := next((one for one in active if one.acknowledges(alert)), None):
            changes.append(Change(delivery, Ruling.DROP, acknowledgement))
            continue
        incident = record.incidents.get(alert.incident_id) if delivery.is_held else None
        left = incident.still_true(parts) if incident else parts
        silence, narrowed = _holding(left, active, record.run.dag_id), None if left == parts else left
        if not (silence or delivery.is_held):
            continue
        if alert.reminder or standing.is_closed(alert.incident_id) or not left:
            changes.append(Change(delivery, Ruling.DROP, silence, narrowed))
        elif silence is None:
            changes.append(Change(delivery, Ruling.RELEASE, None, narrowed))
        elif record.hands_on_what_is_held:
            changes.append(Change(delivery, Ruling.HAND_ON, silence, narrowed))
        elif silence != delivery.silence or narrowed or not delivery.is_held:
            changes.append(Change(delivery, Ruling.HOLD, silence, narrowed))
    return changes


def unheard_recoveries(record: Record) -> list[Change]:
    standing, pending = record.standing(), record.with_status(DeliveryStatus.PENDING)
    return [Change(one, Ruling.DROP) for one in pending if standing.told_before(one) == Told.NOTHING]


def _holding(alerts: Sequence[SlaAlert], silences: Sequence[Silence], raised_in: str) -> Silence | None:
    """Return the first to end, of the silences that together cover all of these alerts."""
    found = []
    for alert in alerts:
        if (silence := next((one for one in silences if one.covers(alert, raised_in)), None)) is None:
            return None
        found.append(silence)
    return min(found, key=lambda one: one.until, default=None)
