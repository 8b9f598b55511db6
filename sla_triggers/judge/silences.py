"""
What a silence does to each pending delivery.

The rules:

1. A warning or a miss is held while a silence covers it, and sent when none does. A reminder is dropped.
2. What is no longer true by then is dropped: a miss that has recovered, and a warning whose deadline has been decided.
3. A recovery is never held. It is dropped if nobody heard what it closes.
"""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from enum import Enum, auto
from typing import NamedTuple

from sla_triggers.model.alert import SlaAlert
from sla_triggers.model.choices import DeliveryStatus, Event, Outcome, Reason
from sla_triggers.model.progress import Check
from sla_triggers.model.record import Delivery, Record
from sla_triggers.model.silence import Silence


class Ruling(Enum):
    HOLD = auto()
    RELEASE = auto()
    DROP = auto()
    #: The watcher cannot stay any longer, so the miss is left for ``redeliver``.
    GIVE_UP = auto()


class Change(NamedTuple):
    delivery: Delivery
    ruling: Ruling
    silence: Silence | None = None


def rule_on(record: Record, pending: Sequence[Delivery], silences: Sequence[Silence], now: datetime) -> list[Change]:
    active = sorted((one for one in silences if one.until > now), key=lambda one: one.until, reverse=True)
    recovered = {alert.incident_id for alert in record.alerts if alert.event == Event.RECOVERY}
    checks = record.checks_by_incident()
    changes = []
    for delivery in (one for one in pending if one.alert.event != Event.RECOVERY):
        alert, check = delivery.alert, checks.get(delivery.alert.incident_id)
        silence = next((one for one in active if one.covers(alert, record.run.dag_id)), None)
        if not (silence or delivery.is_held):
            continue
        if alert.reminder or alert.incident_id in recovered or _is_outdated_warning(alert, check, now):
            changes.append(Change(delivery, Ruling.DROP, silence))
        elif silence is None:
            changes.append(Change(delivery, Ruling.RELEASE))
        elif delivery.is_held and check and check.closed:
            changes.append(Change(delivery, Ruling.GIVE_UP))
        elif silence != delivery.silence or not delivery.is_held:
            changes.append(Change(delivery, Ruling.HOLD, silence))

    dropped = {change.delivery for change in changes if change.ruling == Ruling.DROP}
    for recovery, openers in record.with_openers([one for one in pending if one.alert.event == Event.RECOVERY]):
        if openers and all(one in dropped or one.status == DeliveryStatus.SILENCED for one in openers):
            changes.append(Change(recovery, Ruling.DROP))
    return changes


def _is_outdated_warning(alert: SlaAlert, check: Check | None, now: datetime) -> bool:
    if alert.event != Event.WARNING:
        return False
    return check.outcome != Outcome.PENDING if check else alert.reason != Reason.UNVERIFIED and alert.deadline <= now
