"""
What goes into a DAG's backlog, what comes out, and how it is sent.

Every change here can be applied twice, because Airflow has no conditional write and a change may have to be repeated.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from sla_triggers.facts.snapshot import WatcherKey
from sla_triggers.incidents.audiences import channel_of
from sla_triggers.incidents.delivery import Delivery
from sla_triggers.incidents.storms import MOST_MESSAGES
from sla_triggers.incidents.wording import reworded
from sla_triggers.judge.alert import SlaAlert, shortened
from sla_triggers.record.backlog import Backlog, DeliveryRef, Inherited, PastMiss, Undelivered
from sla_triggers.record.record import Record
from sla_triggers.record.repairs import left_open
from sla_triggers.record.watcher_record import WatcherRecord
from sla_triggers.spec.choices import DeliveryStatus, Event, Outcome, Reason
from sla_triggers.spec.plan import Plan, Recipient
from sla_triggers.text.ids import hashed

#: How long an alert is tried, by its own watcher and by later ones.
DELIVERED_WITHIN = timedelta(days=7)
#: After this many workers in a row have died in one callback, it may be what kills them.
#: One later watcher tries it once more.
MOST_INTERRUPTIONS = 3
#: A silence can last a month, and then a monthly DAG's next run can be a month away.
_HELD_KEPT_FOR = timedelta(days=62)
_INCIDENTS_KEPT_FOR = timedelta(days=30)
_MOST_INCIDENTS = 50
_MOST_UNFINISHED = 50
_MOST_UNDELIVERED = 1_000
_MOST_MISSES = 1_000
_MOST_RELATED = _MOST_TASKS = 100
#: After this long, a watcher that claimed an incident and never dropped it is taken to be gone.
_CLAIM_LASTS = timedelta(hours=1)


@dataclass(frozen=True)
class Update:
    added: Backlog = field(default_factory=Backlog)
    closed_incidents: frozenset[str] = frozenset()
    delivered: frozenset[DeliveryRef] = frozenset()
    #: The record of this watcher needs no more looking after.
    finished: WatcherKey | None = None

    def apply(self, now: datetime, backlog: Backlog) -> Backlog:
        added = self.added
        incidents = {one.incident_id: one for one in (*added.incidents, *backlog.incidents)}
        still_open = [
            one
            for one in incidents.values()
            if one.incident_id not in self.closed_incidents and now - one.missed_at < _INCIDENTS_KEPT_FOR
        ]
        undelivered = {one.ref: one for one in (*added.undelivered, *backlog.undelivered)}
        owed = [
            one
            for one in undelivered.values()
            if one.ref not in self.delivered
            and now - one.alert.noticed_at < (_HELD_KEPT_FOR if one.silence else DELIVERED_WITHIN)
        ]
        misses = {(one.watcher, one.sla): one for one in (*backlog.misses, *added.misses)}
        unfinished = {one.watcher: one for one in (*backlog.unfinished, *added.unfinished)}
        return Backlog(
            tuple(sorted(still_open, key=lambda one: (one.missed_at, one.incident_id))[-_MOST_INCIDENTS:]),
            tuple(sorted(owed, key=lambda one: (one.alert.noticed_at, one.ref))[-_MOST_UNDELIVERED:]),
            tuple(misses.values())[-_MOST_MISSES:],
            tuple(one for key, one in unfinished.items() if key != self.finished)[-_MOST_UNFINISHED:],
        )


def after_redelivery(record: Record) -> Update:
    """What has been sent by hand need not be sent by the DAG's next watcher."""
    delivered = record.with_status(DeliveryStatus.DELIVERED)
    return Update(delivered=frozenset(DeliveryRef(record.run.run_id, *one.key) for one in delivered))


def misses_of(record: WatcherRecord) -> tuple[PastMiss, ...]:
    checks = ((name, sla.worst) for name, sla in record.progress.items())
    return tuple(
        PastMiss(record.run.watcher, name, check.reason, check.deadline)
        for name, check in checks
        if check.outcome == Outcome.MISSED
    )


def left_by(plan: Plan, record: WatcherRecord) -> Backlog:
    """Return what later watchers must take on, now that this record's watcher does no more."""
    labels: dict[str, set[str]] = defaultdict(set)
    for one in record.deliveries:
        labels[one.alert.alert_id].add(one.callback)
    standing = record.standing()
    undelivered = tuple(
        Undelivered(
            DeliveryRef(record.run.run_id, *one.key),
            shortened(one.alert, _MOST_TASKS),
            record.run_of(one),
            record.position_of(one),
            frozenset(labels[one.alert.alert_id]),
            silence=one.silence,
            interruptions=one.interruptions,
        )
        for one in record.undelivered()
        if _is_still_news(one.alert) and _closes_something(standing.openers_of(one))
    )
    return Backlog(tuple(left_open(plan, record)), undelivered, misses_of(record))


def _is_still_news(alert: SlaAlert) -> bool:
    """A reminder, or a warning of a deadline, means nothing once its run is over."""
    return not alert.reminder and (alert.event != Event.WARNING or alert.reason == Reason.UNVERIFIED)


def _closes_something(openers: Sequence[Delivery]) -> bool:
    return not openers or any(one.status == DeliveryStatus.DELIVERED or _is_still_news(one.alert) for one in openers)


def with_incidents_claimed(ids: Collection[str], claimant: str, now: datetime, backlog: Backlog) -> Backlog:
    incidents = (
        replace(one, claimed_by=claimant, claimed_at=now)
        if one.incident_id in ids and (one.claimed_at is None or now - one.claimed_at > _CLAIM_LASTS)
        else one
        for one in backlog.incidents
    )
    return replace(backlog, incidents=tuple(incidents))


def with_alerts_claimed(free: Sequence[Undelivered], run_id: str, backlog: Backlog) -> Backlog:
    """What another watcher has claimed since ``free`` was read stays with that one."""
    claims = {(one.ref, one.sent_by) for one in free}
    undelivered = (
        one._replace(sent_by=run_id) if (one.ref, one.sent_by) in claims else one for one in backlog.undelivered
    )
    return replace(backlog, undelivered=tuple(undelivered))


def deliveries_for(plan: Plan, owed: Sequence[Undelivered]) -> list[Delivery]:
    """Return the deliveries that send what earlier watchers could not."""
    groups: dict[tuple[Event, int | str], list[tuple[Undelivered, Recipient]]] = defaultdict(list)
    for one in sorted(owed, key=lambda one: (one.alert.deadline, one.alert.incident_id)):
        for recipient in _recipients_of(plan, one):
            groups[one.alert.event, channel_of(recipient)].append((one, recipient))
    deliveries: dict[tuple[str, str], Delivery] = {}
    for group in groups.values():
        for members in [group] if len(group) > MOST_MESSAGES else [[one] for one in group]:
            latest, recipient = members[-1]
            alert = _as_one([one.alert for one, _ in members])
            known = deliveries.get((alert.alert_id, recipient.label))
            refs = (*(known.inherited.refs if known and known.inherited else ()), *(one.ref for one, _ in members))
            deliveries[alert.alert_id, recipient.label] = Delivery(
                recipient.label,
                recipient.place,
                alert=alert,
                first_attempt_at=alert.noticed_at,
                silence=latest.silence,
                interruptions=min(latest.interruptions, MOST_INTERRUPTIONS - 1),
                is_held=len(members) == 1 and latest.silence is not None,
                inherited=Inherited(latest.run, latest.position, refs),
            )
    return sorted(deliveries.values(), key=lambda one: one.alert.noticed_at)


def _recipients_of(plan: Plan, owed: Undelivered) -> list[Recipient]:
    """A callback that is gone has probably been corrected, so the SLA's new callbacks stand in for it."""
    alert = owed.alert
    if rule := plan.rule_for(alert, owed.ref.callback, owed.position):
        return [one for one in rule.recipients_of(alert) if one.label == owed.ref.callback]
    rule = plan.by_name.get(alert.name) or plan.rules[min(owed.position, len(plan.rules) - 1)]
    return [one for one in rule.recipients_of(alert) if one.label not in owed.meant_for]


def _as_one(alerts: Sequence[SlaAlert]) -> SlaAlert:
    """The latest leads, so that the recoveries' message has the ``incident_id`` of the misses'."""
    *earlier, latest = alerts
    if not earlier:
        return latest
    merged = replace(
        latest, related=tuple(earlier[-_MOST_RELATED:]), alert_id=hashed(*(one.alert_id for one in alerts))
    )
    return reworded(merged, before=f"{len(alerts)} alerts of {latest.dag_id} could not be delivered. The latest: ")
