"""
An incident is what one audience knows of one outage. An audience is a callback together with a set of labels.

The rules:

1. A warning or a miss opens an incident. Others join it: those with the same cause, and those of an SLA that is late or
   at risk in it on the same DAG. Work that has recovered has left the incident.
2. A warning or a miss that is news is sent, and so is a miss with a new kind of cause. A repeat is not sent until
   nothing has been sent for ``repeat_after``.
3. The incident closes when nothing in it is late or at risk. It then has one recovery.
4. What becomes of that recovery depends on what the audience has been told, as ``NotificationState`` lists.
5. A silence holds a miss. When the silence ends, only what is still late is sent.
6. A redelivery sends the miss first. A recovery that had overtaken it is then sent again.
7. An SLA that flaps stays in its incident between its misses, as ``flapping.py`` describes.

An alert comes from the judge with the id of its check as its ``incident_id``, and an incident knows its members by that
*check id*. Only the messages that are sent carry the incident's own id.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import NamedTuple, TypeAlias

from sla_triggers.facts.snapshot import NEVER
from sla_triggers.incidents.flapping import Flapping
from sla_triggers.judge.alert import SlaAlert, shortened
from sla_triggers.spec.choices import Event, Reason

#: An SLA's name, with the name of a DAG or an asset.
Topic: TypeAlias = tuple[str, str]
_MOST_TASKS_KEPT = 3
_MOST_UNREPAIRED_NAMED = 3
_MOST_RECOVERIES_KEPT = 1_000


def topic_of(alert: SlaAlert) -> Topic:
    return alert.name, alert.asset or alert.dag_id


def topics_of(alerts: Iterable[SlaAlert]) -> set[Topic]:
    return set(map(topic_of, alerts))


def is_early_warning(alert: SlaAlert) -> bool:
    """True for a warning of a deadline that is yet to come. Such a warning is worthless once the work has missed."""
    return alert.event == Event.WARNING and alert.reason != Reason.UNVERIFIED


class Audience(NamedTuple):
    #: Identifies a group of callbacks that hear of exactly the same SLAs, and so share their incidents.
    key: str
    #: The labels that tell audiences apart, as one piece of text.
    labels: str
    #: The names of the group's miss callbacks, by which the group is found again when an edit has changed its key.
    callback_names: frozenset[str] = frozenset()


@dataclass
class Members:
    """The misses of an incident, or its warnings."""

    #: By check id: the misses whose work is still late, or the warnings whose work has neither missed nor been done.
    open: dict[str, SlaAlert] = field(default_factory=dict)
    #: The alerts for the next message of this kind.
    unsent: list[SlaAlert] = field(default_factory=list)
    #: When the last message of this kind was sent. A reminder counts as a miss.
    sent_at: datetime | None = None
    #: Recoveries that the incident's own recovery will tell of. Those of misses are kept only in a storm.
    recoveries: list[SlaAlert] = field(default_factory=list)

    def keep_recovery(self, recovery: SlaAlert) -> None:
        if len(self.recoveries) < _MOST_RECOVERIES_KEPT:
            self.recoveries.append(shortened(recovery, _MOST_TASKS_KEPT))


@dataclass
class Incident:
    """An incident exists for as long as it is open. What it stores does not grow with the length of the outage."""

    incident_id: str
    audience: Audience
    #: The warning or the miss that opened the incident.
    first: SlaAlert
    misses: Members = field(default_factory=Members)
    warnings: Members = field(default_factory=Members)
    #: What the audience takes to be late now.
    topics: set[Topic] = field(default_factory=set)
    #: The SLAs of the work that has left the incident. Their recovery callbacks still hear when it closes.
    former_slas: set[str] = field(default_factory=set)
    #: True once an asset's miss with a known cause has joined. The incident then waits for data, not for failed runs.
    has_assets: bool = False
    #: True if the incident collects all alerts past the storm cap, whatever their causes.
    is_storm: bool = False
    #: A miss since the last message has a topic or a cause that the audience has not heard of.
    has_news: bool = False
    #: When a silence stopped holding the incident's miss. Reminders count from then.
    released_at: datetime | None = None
    #: Misses that joined this incident since its last message, and were not sent.
    repeats: int = 0
    #: The recovery of the miss that ended last.
    last_recovery: SlaAlert | None = None
    #: How many of a storm's misses have recovered.
    recovered_count: int = 0
    #: The first few runs that were never repaired, in words, and the number of them all.
    unrepaired: list[str] = field(default_factory=list)
    unrepaired_count: int = 0
    flapping: list[Flapping] = field(default_factory=list)

    @property
    def members(self) -> dict[str, SlaAlert]:
        """All that is late or at risk, by check id."""
        return self.warnings.open | self.misses.open

    @property
    def sla_names(self) -> set[str]:
        """The SLAs that the audience has been told of."""
        late = {name for name, _ in self.topics | self.flapping_topics}
        return late | {warning.name for warning in self.warnings.open.values()} | self.former_slas

    @property
    def flapping_topics(self) -> set[Topic]:
        return {flapping.topic for flapping in self.flapping}

    def add_miss(self, miss: SlaAlert, repeat_after: timedelta | None, *, is_news: bool = False) -> None:
        """:param is_news: The miss is to be sent even if the audience knows that its topic is late."""
        topic, sent_at = topic_of(miss), self.misses.sent_at
        is_news = is_news or topic not in self.topics
        is_repeat_due = repeat_after is None or sent_at is None or miss.noticed_at - sent_at >= repeat_after
        # A repeat costs no extra message if a miss of its topic is about to be sent.
        if is_news or is_repeat_due or topic in map(topic_of, self.misses.unsent):
            self.misses.unsent.append(miss)
        else:
            self.repeats += 1
        self.warnings.open.pop(miss.incident_id, None)
        self.misses.open[miss.incident_id] = shortened(miss, _MOST_TASKS_KEPT)
        self.has_news |= is_news
        self.topics.add(topic)
        if miss.asset and miss.cause and not self.is_storm:
            self.has_assets = True

    def add_warning(self, warning: SlaAlert) -> None:
        self.warnings.unsent.append(warning)
        self.warnings.open[warning.incident_id] = shortened(warning, _MOST_TASKS_KEPT)

    def topics_called_flapping(self, now: datetime) -> set[Topic]:
        """Work that has stayed late for long is an outage, and is not called flapping."""
        return {flapping.topic for flapping in self.flapping if now < (flapping.becomes_outage_at or NEVER)}

    def has_been_quiet(self, duration: timedelta, now: datetime) -> bool:
        message_times = filter(None, (self.first.noticed_at, self.misses.sent_at, self.warnings.sent_at))
        return now - max(message_times) >= duration

    def release(self, now: datetime, *, was_delivered: bool) -> None:
        """Note that a silence has stopped holding a miss. ``repeat_after`` restarts unless a callback has had it."""
        self.released_at = now
        if not was_delivered:
            self.misses.sent_at = now

    def end_miss(self, check_id: str, recovery: SlaAlert | None, unrepaired: str | None) -> None:
        del self.misses.open[check_id]
        if recovery:
            self.last_recovery = shortened(recovery, _MOST_TASKS_KEPT)
        if recovery and self.is_storm:
            self.recovered_count += 1
            self.misses.keep_recovery(recovery)
        if unrepaired and unrepaired not in self.unrepaired:
            self.unrepaired = [*self.unrepaired, unrepaired][:_MOST_UNREPAIRED_NAMED]
            self.unrepaired_count += 1

    def end_warning(self, check_id: str, recovery: SlaAlert, *, is_announced: bool) -> None:
        """:param is_announced: The audience has had the warning, or is yet to get it."""
        self.former_slas.add(self.warnings.open.pop(check_id).name)
        if is_announced:
            self.warnings.keep_recovery(recovery)

    def forget_what_has_ended(self) -> None:
        """Let go of the topics that have recovered, so that a later miss of one is news, and perhaps a new incident."""
        recovered = self.topics - topics_of(self.misses.open.values()) - self.flapping_topics
        self.former_slas |= {name for name, _ in recovered}
        self.topics -= recovered
        self.warnings.unsent = [
            warning
            for warning in self.warnings.unsent
            if warning.incident_id in self.warnings.open or not is_early_warning(warning)
        ]

    def is_over(self, failed_runs: Collection[str]) -> bool:
        """
        True if nothing is late or at risk, or if the late assets have been updated and only failed runs remain.

        :param failed_runs: The check ids of the runs that failed or never came.
        """
        if self.warnings.open or self.flapping:
            return False
        if not self.has_assets:
            return not self.misses.open
        # A failed run whose cause was not found may have nothing to do with the assets, so it keeps the incident open.
        return all(check_id in failed_runs and miss.cause for check_id, miss in self.misses.open.items())

    def unresolved_parts(self, alerts: Sequence[SlaAlert]) -> list[SlaAlert]:
        """Return the parts of a message whose work is still late, or still at risk."""
        if alerts[0].event == Event.WARNING:
            at_risk = topics_of(self.warnings.open.values())
            return [alert for alert in alerts if topic_of(alert) in at_risk or not is_early_warning(alert)]
        late: dict[Topic, dict[object, SlaAlert]] = defaultdict(dict)
        for miss in self.misses.open.values():
            late[topic_of(miss)][_work_key(miss)] = miss
        kept = [miss for miss in alerts if _work_key(miss) in late[topic_of(miss)]]
        # A later miss of the same topic stands in for a miss that has ended.
        for topic in sorted(topics_of(alerts) - topics_of(kept)):
            kept += list(late[topic].values())[:1]
        return kept

    def rename_slas(self, new_names: Mapping[str, str]) -> None:
        self.first = with_sla_renamed(self.first, new_names)
        if self.last_recovery:
            self.last_recovery = with_sla_renamed(self.last_recovery, new_names)
        for members in (self.misses, self.warnings):
            members.open = {check_id: with_sla_renamed(alert, new_names) for check_id, alert in members.open.items()}
            members.unsent = [with_sla_renamed(alert, new_names) for alert in members.unsent]
            members.recoveries = [with_sla_renamed(alert, new_names) for alert in members.recoveries]
        self.topics = {(new_names.get(name, name), subject) for name, subject in self.topics}
        for flapping in self.flapping:
            flapping.sla = new_names.get(flapping.sla, flapping.sla)
        self.former_slas = {new_names.get(name, name) for name in self.former_slas}


def with_sla_renamed(alert: SlaAlert, new_names: Mapping[str, str]) -> SlaAlert:
    related = tuple(with_sla_renamed(part, new_names) for part in alert.related)
    return replace(alert, name=new_names.get(alert.name, alert.name), related=related)


def _work_key(miss: SlaAlert) -> object:
    """Return what tells the misses of one topic apart, since the parts of a message no longer have their check ids."""
    return miss.run_id, miss.deadline, miss.tasks[:1]
