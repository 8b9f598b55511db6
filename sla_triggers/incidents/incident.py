"""
An incident is what one audience knows of one outage. An audience is a callback together with a set of labels.

The rules:

1. A warning or a miss opens an incident. Others join it: those with the same cause, and those of an SLA that is late or
   at risk in it on the same DAG. What has recovered has left the incident.
2. A warning or a miss that is news is sent, and so is a miss with a new kind of cause. One that repeats is not sent,
   until nothing has been sent for ``repeat_after``.
3. The incident closes when nothing in it is late or at risk. It then has one recovery.
4. What becomes of that recovery depends on what the audience has been told, as ``Told`` lists.
5. A silence holds a miss. When the silence ends, only what is still outstanding is sent.
6. A redelivery sends the miss first. A recovery that had overtaken it is then sent again.

An alert's "own incident id" is the id that the judge gave it, before it joined an incident and took that one's id.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import IntEnum, auto
from functools import reduce
from typing import NamedTuple, TypeAlias

from sla_triggers.incidents.delivery import Delivery
from sla_triggers.judge.alert import SlaAlert, shortened
from sla_triggers.spec.choices import DeliveryStatus, Event, Reason
from sla_triggers.text.names import without_number

#: An SLA's name, with the DAG or the asset.
Topic: TypeAlias = tuple[str, str]
_MOST_NAMED = 3
_MOST_RECOVERIES_KEPT = 1_000


def topic_of(alert: SlaAlert) -> Topic:
    return alert.name, alert.asset or alert.dag_id


def is_early_warning(alert: SlaAlert) -> bool:
    """True for a warning of a deadline that is yet to come. Such a warning is worthless once the work has missed."""
    return alert.event == Event.WARNING and alert.reason != Reason.UNVERIFIED


class Audience(NamedTuple):
    #: Identifies the callbacks that hear of exactly the same SLAs. They share their incidents.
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
    #: The warning or the miss that opened the incident.
    first: SlaAlert
    #: By their own incident ids, the misses that have not ended.
    outstanding: dict[str, SlaAlert] = field(default_factory=dict)
    #: What the audience takes to be late now.
    topics: set[Topic] = field(default_factory=set)
    #: An asset's miss with a known cause has joined. A run that has failed then does not keep the incident open.
    has_assets: bool = False
    #: The incident stands for the rest of a storm, whatever the causes.
    is_storm: bool = False
    #: Misses for the incident's next message.
    unsent: list[SlaAlert] = field(default_factory=list)
    #: A miss since the last message has a topic or a cause that the audience has not heard of.
    has_news: bool = False
    #: When the last miss or reminder was sent.
    sent_at: datetime | None = None
    #: When a silence let the incident's miss go. Reminders count from then.
    released_at: datetime | None = None
    #: Misses that joined this incident since its last message, and were not sent.
    repeats: int = 0
    #: The recovery of the miss that ended last.
    last_recovery: SlaAlert | None = None
    #: The first few runs that were never repaired, in words, and the number of them all.
    unrepaired: list[str] = field(default_factory=list)
    unrepaired_count: int = 0
    #: By their own incident ids, the warnings whose work has neither missed nor been done.
    at_risk: dict[str, SlaAlert] = field(default_factory=dict)
    #: Warnings for the incident's next message, and when the last such message was sent.
    unsent_warnings: list[SlaAlert] = field(default_factory=list)
    warned_at: datetime | None = None
    #: The SLAs of the work that has left the incident. Their recovery callbacks still hear when it closes.
    former_slas: set[str] = field(default_factory=set)
    #: In a storm, the first recoveries that the audience has not been told of, and the number of them all.
    recoveries: list[SlaAlert] = field(default_factory=list)
    recovered_count: int = 0
    #: The recoveries of the warnings that no miss followed. The recovery of the incident tells of them.
    warning_recoveries: list[SlaAlert] = field(default_factory=list)

    @property
    def members(self) -> dict[str, SlaAlert]:
        """All that is late or at risk, by its own incident id."""
        return self.at_risk | self.outstanding

    @property
    def sla_names(self) -> set[str]:
        """The SLAs that the audience has been told of."""
        late = {name for name, _ in self.topics}
        return late | {warning.name for warning in self.at_risk.values()} | self.former_slas

    def add(self, miss: SlaAlert, repeat_after: timedelta | None, *, has_new_cause: bool = False) -> None:
        topic = topic_of(miss)
        is_news = has_new_cause or topic not in self.topics
        is_quiet = repeat_after is None or self.sent_at is None or miss.noticed_at - self.sent_at >= repeat_after
        if is_news or is_quiet or topic in map(topic_of, self.unsent):
            self.unsent.append(miss)
        else:
            self.repeats += 1
        self.at_risk.pop(miss.incident_id, None)
        self.outstanding[miss.incident_id] = shortened(miss, _MOST_NAMED)
        self.has_news |= is_news
        self.topics.add(topic)
        self.has_assets |= bool(miss.asset and miss.cause) and not self.is_storm

    def add_warning(self, warning: SlaAlert) -> None:
        self.unsent_warnings.append(warning)
        self.at_risk[warning.incident_id] = shortened(warning, _MOST_NAMED)

    def is_quiet(self, now: datetime, repeat_after: timedelta) -> bool:
        """Whether the audience has heard nothing of this incident for so long that a repeated warning is sent."""
        return now - max(filter(None, (self.first.noticed_at, self.sent_at, self.warned_at))) >= repeat_after

    def release(self, now: datetime, *, was_heard: bool) -> None:
        """A silence lets a miss go. For a callback that got it before the silence, ``repeat_after`` runs on."""
        self.released_at, self.sent_at = now, self.sent_at if was_heard else now

    def end_miss(self, own_id: str, recovery: SlaAlert | None, unrepaired: str | None) -> None:
        del self.outstanding[own_id]
        if recovery:
            self.last_recovery = shortened(recovery, _MOST_NAMED)
        if recovery and self.is_storm:
            self.recovered_count += 1
            if len(self.recoveries) < _MOST_RECOVERIES_KEPT:
                self.recoveries.append(shortened(recovery, _MOST_NAMED))
        if unrepaired:
            self.unrepaired = [*self.unrepaired, unrepaired][:_MOST_NAMED]
            self.unrepaired_count += 1

    def end_warning(self, own_id: str, recovery: SlaAlert, *, is_told: bool) -> None:
        """:param is_told: The audience has had the warning, or is yet to get it."""
        self.former_slas.add(self.at_risk.pop(own_id).name)
        if is_told and len(self.warning_recoveries) < _MOST_RECOVERIES_KEPT:
            self.warning_recoveries.append(shortened(recovery, _MOST_NAMED))

    def forget_what_has_ended(self) -> None:
        """Let go of the topics that have recovered, so that a later miss of one is news, and perhaps a new incident."""
        recovered = self.topics - set(map(topic_of, self.outstanding.values()))
        self.former_slas |= {name for name, _ in recovered}
        self.topics -= recovered
        self.unsent_warnings = [
            warning
            for warning in self.unsent_warnings
            if warning.incident_id in self.at_risk or not is_early_warning(warning)
        ]

    def is_over(self, stalled: Collection[str]) -> bool:
        """:param stalled: Misses of runs that failed or never came. They do not count once the data is there."""
        if self.at_risk:
            return False
        # A run whose cause was not found may have nothing to do with the data that has come.
        return all(self.has_assets and own_id in stalled and miss.cause for own_id, miss in self.outstanding.items())

    def still_true(self, alerts: Sequence[SlaAlert]) -> list[SlaAlert]:
        """Return the parts of a message whose work is still late, or still at risk."""
        if alerts[0].event == Event.WARNING:
            topics_at_risk = set(map(topic_of, self.at_risk.values()))
            return [alert for alert in alerts if topic_of(alert) in topics_at_risk or not is_early_warning(alert)]
        outstanding: dict[Topic, dict[object, SlaAlert]] = defaultdict(dict)
        for miss in self.outstanding.values():
            outstanding[topic_of(miss)][_work_of(miss)] = miss
        kept = [miss for miss in alerts if _work_of(miss) in outstanding[topic_of(miss)]]
        # A later miss of the same topic stands in for a miss that has ended.
        lacking = set(map(topic_of, alerts)) - set(map(topic_of, kept))
        return kept + [miss for topic in sorted(lacking) for miss in list(outstanding[topic].values())[:1]]


def _work_of(miss: SlaAlert) -> object:
    return miss.run_id, miss.deadline, miss.tasks[:1]


class Told(IntEnum):
    """What an audience has been told of an incident. Of its deliveries, the one lowest in this list decides."""

    #: No delivery is known. A recovery is sent, since an earlier run has delivered its miss.
    UNKNOWN = auto()
    #: A silence has dropped the miss. Its recovery is dropped too.
    NOTHING = auto()
    #: A recovery is sent.
    WARNING = auto()
    #: The warning or the miss has been given up on. Its recovery is kept with it, for a later watcher or ``redeliver``.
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
        elif delivery.status == DeliveryStatus.FAILED:
            step = Told.NOT_YET
        else:
            step = Told.WARNING if delivery.alert.event == Event.WARNING else Told.MISS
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

    def is_outdated(self, delivery: Delivery) -> bool:
        """True for a warning whose misses have been raised, and for a reminder that a later one has overtaken."""
        alert = delivery.alert
        if not (alert.reminder or is_early_warning(alert)):
            return False
        messages = [other.alert for other in self._openers[alert.incident_id]]
        later = [message for message in messages if message.noticed_at > alert.noticed_at]
        if alert.reminder:
            return any(message.reminder for message in later)
        misses = [part for message in later if message.event == Event.MISS for part in (message, *message.related)]
        return set(map(topic_of, (alert, *alert.related))) <= set(map(topic_of, misses))

    def told_before(self, delivery: Delivery) -> Told:
        return reduce(Told.after, self.openers_of(delivery), Told.UNKNOWN)

    def openers_of(self, delivery: Delivery) -> list[Delivery]:
        """
        Return the deliveries that this one must not overtake.

        A recovery follows its incident's warning and miss to the same callback. Where that callback gets no miss,
        nothing tells which one opens what it closes, so it follows them all.
        """
        every = self._openers[delivery.alert.incident_id] if delivery.alert.event == Event.RECOVERY else []
        if delivery.alert.reason == Reason.UNVERIFIED:  # Each team has its own copy of such a warning, under one id.
            every = [opener for opener in every if opener.alert.labels == delivery.alert.labels] or every
        own = [one for one in every if without_number(one.callback) == without_number(delivery.callback)]
        opening = Event.MISS if any(one.alert.event == Event.MISS for one in every) else Event.WARNING
        return own if any(one.alert.event == opening for one in own) else every
