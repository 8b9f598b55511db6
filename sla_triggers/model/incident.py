"""
An incident is what one audience knows of one outage. An audience is a callback together with a set of labels.

The rules:

1. A miss opens an incident. Other misses join it: those with the same cause, and those of the same SLA on the same DAG.
2. A miss that is news is sent. One that repeats is only counted, until nothing has been sent for ``repeat_after``.
3. The incident closes when none of its misses is outstanding. It then has one recovery.
4. What becomes of that recovery depends on what the audience has been told, as ``Told`` lists.
5. A silence holds a miss. When the silence ends, only what is still outstanding is sent.
6. A redelivery sends the miss first. A recovery that had overtaken it is then sent again.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import IntEnum, auto
from functools import reduce
from typing import NamedTuple, TypeAlias

from sla_triggers.model.alert import SlaAlert, shortened
from sla_triggers.model.choices import DeliveryStatus, Event, Reason
from sla_triggers.model.delivery import Delivery
from sla_triggers.model.names import without_number

#: An SLA's name, with the DAG or the asset.
Topic: TypeAlias = tuple[str, str]
_MOST_NAMED = 3


def topic_of(alert: SlaAlert) -> Topic:
    return alert.name, alert.asset or alert.dag_id


class Audience(NamedTuple):
    #: Callbacks that hear of exactly the same SLAs share their incidents, and this key.
    callbacks: str
    #: Those that tell audiences apart, as one piece of text.
    labels: str
    #: Its miss callbacks' own names, which find them again when an edit has changed the key.
    names: frozenset[str] = frozenset()


@dataclass
class Incident:
    """It exists for as long as it is open. What it stores does not grow with the length of the outage."""

    incident_id: str
    audience: Audience
    #: The miss that opened it.
    first: SlaAlert
    #: By their own incident ids, the misses that have not ended.
    outstanding: dict[str, SlaAlert] = field(default_factory=dict)
    #: All that the audience takes to be late.
    topics: set[Topic] = field(default_factory=set)
    has_assets: bool = False
    #: It stands for the rest of a storm, whatever their causes.
    is_storm: bool = False
    #: Misses for its next message.
    unsent: list[SlaAlert] = field(default_factory=list)
    #: Some of those are about a topic that the audience has not heard of.
    has_news: bool = False
    sent_at: datetime | None = None
    #: When a silence let its miss go. Reminders count from then.
    released_at: datetime | None = None
    #: How many misses have only been counted since then.
    repeats: int = 0
    last_recovery: SlaAlert | None = None
    #: The first few runs that were never repaired, in words, and the number of them all.
    unrepaired: list[str] = field(default_factory=list)
    unrepaired_count: int = 0

    def add(self, miss: SlaAlert, repeat_after: timedelta | None) -> None:
        topic = topic_of(miss)
        is_quiet = repeat_after is None or self.sent_at is None or miss.noticed_at - self.sent_at >= repeat_after
        if is_quiet or topic not in self.topics or any(topic_of(one) == topic for one in self.unsent):
            self.unsent.append(miss)
        else:
            self.repeats += 1
        self.outstanding[miss.incident_id] = shortened(miss, _MOST_NAMED)
        self.has_news |= topic not in self.topics
        self.topics.add(topic)
        self.has_assets |= miss.asset is not None and not self.is_storm

    def release(self, now: datetime, *, was_heard: bool) -> None:
        """A silence lets a miss go. For a callback that got it before the silence, ``repeat_after`` runs on."""
        self.released_at, self.sent_at = now, self.sent_at if was_heard else now

    def end(self, own_id: str, recovery: SlaAlert | None, unrepaired: str | None) -> None:
        """One miss is no longer outstanding."""
        del self.outstanding[own_id]
        self.last_recovery = shortened(recovery, _MOST_NAMED) if recovery else self.last_recovery
        if unrepaired:
            self.unrepaired, self.unrepaired_count = (
                [*self.unrepaired, unrepaired][:_MOST_NAMED],
                self.unrepaired_count + 1,
            )

    def is_over(self, stalled: Collection[str]) -> bool:
        """:param stalled: Misses of runs that failed or never came. They do not count once the data is there."""
        return all(self.has_assets and own_id in stalled for own_id in self.outstanding)

    def still_true(self, misses: Sequence[SlaAlert]) -> list[SlaAlert]:
        """Return these misses without those that have ended. A later miss of the same topic stands in for one."""
        outstanding: dict[Topic, dict[object, SlaAlert]] = defaultdict(dict)
        for one in self.outstanding.values():
            outstanding[topic_of(one)][_work_of(one)] = one
        kept = [one for one in misses if _work_of(one) in outstanding[topic_of(one)]]
        lacking = {topic_of(one) for one in misses} - {topic_of(one) for one in kept}
        return kept + [one for topic in sorted(lacking) for one in list(outstanding[topic].values())[:1]]


def _work_of(miss: SlaAlert) -> object:
    return miss.run_id, miss.deadline, miss.tasks[:1]


class Told(IntEnum):
    """What an audience has been told of an incident. Each delivery can move it down this list, and never up."""

    #: No delivery is known. A recovery is sent, since an earlier run has delivered its miss.
    UNKNOWN = auto()
    #: A silence has dropped the miss. Its recovery is dropped too.
    NOTHING = auto()
    #: A recovery is sent.
    WARNING = auto()
    #: The miss has been given up on. Its recovery is kept with it, for a later watcher or for ``redeliver``.
    NOT_YET = auto()
    #: A recovery is sent.
    MISS = auto()
    #: Something is on its way. A recovery waits for it.
    SOON = auto()

    def after(self, delivery: Delivery) -> Told:
        if delivery.status == DeliveryStatus.PENDING:
            step = Told.SOON
        elif delivery.status == DeliveryStatus.SILENCED:
            step = Told.NOTHING
        elif delivery.alert.event == Event.WARNING:
            is_owed = delivery.status == DeliveryStatus.FAILED and delivery.alert.reason == Reason.UNVERIFIED
            step = Told.NOT_YET if is_owed else Told.WARNING
        else:
            step = Told.NOT_YET if delivery.status == DeliveryStatus.FAILED else Told.MISS
        return max(self, step)


class Incidents:
    """How the incidents of a record stand, by its alerts and their deliveries."""

    def __init__(self, alerts: Iterable[SlaAlert], deliveries: Iterable[Delivery]) -> None:
        self._closed = {alert.incident_id for alert in alerts if alert.event == Event.RECOVERY}
        self._openers: dict[str, list[Delivery]] = defaultdict(list)
        for one in deliveries:
            if one.alert.event != Event.RECOVERY:
                self._openers[one.alert.incident_id].append(one)

    def is_closed(self, incident_id: str) -> bool:
        return incident_id in self._closed

    def awaits_recovery(self, incident_id: str) -> bool:
        misses = (one for one in self._openers[incident_id] if one.alert.event == Event.MISS)
        return not self.is_closed(incident_id) and reduce(Told.after, misses, Told.UNKNOWN) != Told.NOTHING

    def told_before(self, delivery: Delivery) -> Told:
        return reduce(Told.after, self.openers_of(delivery), Told.UNKNOWN)

    def openers_of(self, delivery: Delivery) -> list[Delivery]:
        """
        Return the deliveries that this one must not overtake.

        A recovery follows its incident's warning and miss to the same callback. Where that callback gets no miss,
        nothing tells which one opens what it closes, so it follows them all.
        """
        every = self._openers[delivery.alert.incident_id] if delivery.alert.event == Event.RECOVERY else []
        own = [one for one in every if without_number(one.callback) == without_number(delivery.callback)]
        opening = Event.MISS if any(one.alert.event == Event.MISS for one in every) else Event.WARNING
        return own if any(one.alert.event == opening for one in own) else every
