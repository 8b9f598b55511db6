"""Puts the alerts of one look through their incidents, by the rules in ``model/incident.py``."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sla_triggers.judge.audiences import Audiences, Channel, Message
from sla_triggers.judge.wording import reworded, with_labels
from sla_triggers.model.alert import SlaAlert, hashed, shortened
from sla_triggers.model.choices import Event
from sla_triggers.model.incident import Audience, Incident, Topic, topic_of
from sla_triggers.model.plan import Plan, Rule
from sla_triggers.model.record import Record
from sla_triggers.model.snapshot import LONG_AGO

#: For one audience within a minute. The rest of a storm goes as one more.
MOST_MESSAGES = 20
_MINUTE = timedelta(minutes=1)
#: The rest of a storm waits for a deadline that is this near, which may add to it.
_STORM_GAP = timedelta(seconds=10)


class Ending(NamedTuple):
    """How a miss ended, where its own work did not recover."""

    #: For a recovery. None if the judge has raised one, or none is called for.
    text: str | None = None
    #: The run that was never repaired, in words.
    unrepaired: str | None = None


class Outlook(NamedTuple):
    """What a look knows beside its alerts. Misses are named by their own incident ids."""

    now: datetime
    next_deadline: datetime | None = None
    #: All the misses that have ended in this look. A watcher leaves it out, since each of its own has a recovery.
    ended: Mapping[str, Ending] = {}
    #: The misses of runs that have failed or never came, with each run in words.
    stalled: Mapping[str, str] = {}
    #: The misses whose cause there was no time to find. They go together.
    undiagnosed: Collection[str] = ()


class Grouping:
    """:param rules: By name. A monitor's include those that have been removed."""

    def __init__(
        self, plan: Plan, audiences: Audiences, rules: Mapping[str, Rule], record: Record, outlook: Outlook
    ) -> None:
        self._plan, self._audiences, self._rules, self._record, self._outlook = plan, audiences, rules, record, outlook
        record.recent = [one for one in record.recent if outlook.now - one[1] < _MINUTE]
        self._counts = Counter(audience for audience, _ in record.recent)
        #: The incidents that each outstanding miss is in, and the one that a new miss would join.
        self._of_miss: dict[str, list[Incident]] = defaultdict(list)
        self._to_join: dict[tuple[Audience, object], Incident] = {}
        #: An edit can make one audience of several. Each of their incidents then takes the new misses of its topics.
        self._of_topic: dict[tuple[Audience, Topic], list[Incident]] = defaultdict(list)
        for incident in record.incidents.values():
            for miss in incident.outstanding.values():
                self._index(incident, miss)
            if incident.is_storm and outlook.now - incident.first.noticed_at < _MINUTE:
                self._to_join[incident.audience, "storm"] = incident
            elif plan.is_monitor and not incident.is_storm:  # What has left a storm has nothing to do with the rest.
                for key in itertools.product(audiences.successors(incident), incident.topics):
                    self._to_join[key] = incident
                    self._of_topic[key].append(incident)

    def messages(self, alerts: Sequence[SlaAlert]) -> list[Message]:
        messages = [self._plainly(alert) for alert in alerts if alert.event == Event.WARNING]
        recoveries = {alert.incident_id: alert for alert in alerts if alert.event == Event.RECOVERY}
        if self._plan.is_monitor:
            self._forget_causes(recoveries.keys() | self._outlook.ended.keys())
        for alert in alerts:
            if alert.event == Event.MISS and not alert.reminder:
                self._add(alert)
        messages += self._reminders([alert for alert in alerts if alert.reminder])
        closing = self._end(recoveries)
        for incident in list(self._record.incidents.values()):
            is_over = incident.is_over(self._outlook.stalled)
            if incident.unsent and (is_over or not self._waits_for_more(incident)):
                messages.append(self._miss(incident))
            if is_over:
                messages += self._recoveries(incident, closing[incident.incident_id])
        # What is left closes a warning. A miss that has outlived its incidents has been answered for already.
        others = recoveries.keys() - self._of_miss.keys() - self._outlook.ended.keys()
        return messages + [self._plainly(alert) for own_id, alert in recoveries.items() if own_id in others]

    def _plainly(self, alert: SlaAlert) -> Message:
        return Message(alert, self._rules[alert.name].recipients_of(alert))

    def _cause_of(self, miss: SlaAlert) -> object:
        """A run is one cause, whether it is queued, running or has failed, and at whichever task."""
        if (cause := miss.cause) is None:
            return "undiagnosed" if miss.incident_id in self._outlook.undiagnosed else miss.incident_id
        return (None, cause.dag_id, cause.run_id) if cause.run_id else (cause.kind, cause.dag_id, cause.asset)

    def _index(self, incident: Incident, miss: SlaAlert) -> None:
        self._of_miss[miss.incident_id].append(incident)
        self._to_join.setdefault((incident.audience, self._cause_of(miss)), incident)
        if self._plan.is_monitor:
            self._to_join[incident.audience, topic_of(miss)] = incident

    def _forget_causes(self, ending: Set[str]) -> None:
        """An incident that is about to close takes no other work: an earlier look would have closed it already."""
        for (audience, key), incident in list(self._to_join.items()):
            if not (incident.is_storm or key in incident.topics) and incident.outstanding.keys() <= ending:
                del self._to_join[audience, key]

    def _add(self, miss: SlaAlert) -> None:
        if miss.incident_id in self._of_miss:
            return
        for position, audience in enumerate(self._audiences.of(miss)):
            is_storm = self._counts[audience] >= MOST_MESSAGES
            keys = topic_of(miss), self._cause_of(miss), is_storm and "storm"
            incident = next(filter(None, (self._to_join.get((audience, key)) for key in keys)), None)
            if incident is None:
                incident_id = hashed(miss.incident_id, audience.callbacks) if position else miss.incident_id
                incident = Incident(incident_id, audience, shortened(miss, 1), is_storm=is_storm)
                self._record.incidents[incident_id] = incident
                self._to_join |= {(audience, "storm"): incident} if is_storm else {}
                self._count(audience)
            others = self._of_topic.get((audience, topic_of(miss)), ())
            for one in (incident, *(one for one in others if one.audience != incident.audience)):
                if one is incident or miss.incident_id not in one.outstanding:
                    one.add(miss, self._plan.repeat_after if self._plan.is_monitor else None)
                    self._index(one, miss)

    def _count(self, audience: Audience) -> None:
        self._counts[audience] += 1
        self._record.recent += [(audience, self._outlook.now)] * (self._counts[audience] <= MOST_MESSAGES)

    def _waits_for_more(self, incident: Incident) -> bool:
        now, next_deadline = self._outlook[:2]
        is_capped = incident.is_storm or (incident.sent_at and self._counts[incident.audience] >= MOST_MESSAGES)
        is_young = now - incident.unsent[0].noticed_at < _MINUTE
        return bool(is_capped and is_young and next_deadline and next_deadline - now <= _STORM_GAP)

    def _miss(self, incident: Incident) -> Message:
        message = self._message(incident, incident.unsent)
        if incident.sent_at and not incident.has_news and self._plan.is_monitor:
            message = message._replace(alert=replace(message.alert, repeat=True))
        if incident.repeats:
            count = f"{incident.repeats + len(incident.unsent):,} more misses since the last message. The latest: "
            message = message._replace(alert=reworded(message.alert, before=count))
        if incident.sent_at:
            self._count(incident.audience)
        incident.unsent, incident.repeats, incident.sent_at = [], 0, self._outlook.now
        incident.has_news = False
        return message

    def _message(self, incident: Incident, alerts: Sequence[SlaAlert]) -> Message:
        lead = alerts[0]
        recipients = self._audiences.recipients(incident.audience, self._rules[lead.name], lead.event)
        return Message(self._as_one(incident, alerts), recipients)

    def _as_one(self, incident: Incident, alerts: Sequence[SlaAlert]) -> SlaAlert:
        """Each audience's copy of an alert has an id of its own, or a channel that drops repeats would lose one."""
        alert, is_own = as_one(alerts, incident.incident_id), alerts[0].incident_id == incident.incident_id
        return alert if is_own else replace(alert, alert_id=hashed(alert.alert_id, incident.incident_id))

    def _reminders(self, alerts: Sequence[SlaAlert]) -> list[Message]:
        """One message for each incident of a monitor, and for each SLA of a watcher."""
        groups: dict[Audience, dict[str, list[tuple[Incident, SlaAlert]]]] = defaultdict(lambda: defaultdict(list))
        for alert in alerts:
            for incident in self._of_miss.get(alert.incident_id, ()):
                since_release = self._outlook.now - (incident.released_at or LONG_AGO)
                if incident.sent_at and since_release >= (self._rules[alert.name].remind_every or timedelta(0)):
                    incident.sent_at = self._outlook.now
                    key = incident.incident_id if self._plan.is_monitor else alert.name
                    groups[incident.audience][key].append((incident, alert))
        messages = []
        for own in (list(one.values()) for one in groups.values()):
            for group in filter(None, [*own[:MOST_MESSAGES], [one for rest in own[MOST_MESSAGES:] for one in rest]]):
                messages.append(self._message(group[0][0], [alert for _, alert in group]))
        return messages

    def _end(self, recoveries: Mapping[str, SlaAlert]) -> dict[str, list[SlaAlert]]:
        """Take the misses that have ended out of their incidents. Return their recoveries by incident."""
        closing: dict[str, list[SlaAlert]] = defaultdict(list)
        for own_id, ending in {**dict.fromkeys(recoveries, Ending()), **self._outlook.ended}.items():
            for incident in self._of_miss.get(own_id, ()):
                recovery = recoveries.get(own_id)
                if ending.text and not recovery:
                    recovery = self._recovery_of(incident.outstanding[own_id], ending.text)
                incident.end(own_id, recovery, ending.unrepaired)
                closing[incident.incident_id] += [recovery] if recovery else []
        return closing

    def _recovery_of(self, miss: SlaAlert, text: str) -> SlaAlert:
        changes: dict[str, Any] = {"tasks": (), "blocking": (), "cause": None, "chain": (), "summary": text}
        alert_id = hashed(miss.incident_id, Event.RECOVERY)
        recovery = replace(miss, event=Event.RECOVERY, noticed_at=self._outlook.now, alert_id=alert_id, **changes)
        return with_labels(recovery, miss.labels)

    def _recoveries(self, incident: Incident, alerts: Sequence[SlaAlert]) -> list[Message]:
        """Close the incident. Each recovery callback of any SLA that the audience was told of hears it once."""
        del self._record.incidents[incident.incident_id]
        for own_id in list(incident.outstanding):
            incident.end(own_id, None, self._outlook.stalled[own_id])
        lead, *others = alerts or [incident.last_recovery or self._recovery_of(incident.first, "It is no longer late.")]
        if incident.unrepaired:
            more = incident.unrepaired_count - len(incident.unrepaired)
            lead = reworded(
                lead, after=f" Never repaired: {', '.join(incident.unrepaired)}{f' and {more} more' * bool(more)}."
            )
        # A callback may route by the labels, and the recovery must go where the miss went.
        labels = {**incident.first.labels, **{name: text for name, text in lead.labels.items() if name == "runbook"}}
        lead = replace(lead, labels=labels, noticed_at=max(lead.noticed_at, self._outlook.now))
        messages, heard = [], set[Channel]()
        for name in dict.fromkeys([lead.name, *sorted(name for name, _ in incident.topics if name in self._rules)]):
            rule = self._rules[name]
            every = self._audiences.recipients(incident.audience, rule, Event.RECOVERY)
            own = [(self._audiences.channel(rule, one), one) for one in every]
            if recipients := [one for channel, one in own if channel not in heard]:
                named = lead if name == lead.name else replace(lead, name=name, alert_id=hashed(name, lead.alert_id))
                messages.append(Message(self._as_one(incident, [named, *others]), recipients))
            heard.update(channel for channel, _ in own)
        return messages or [Message(self._as_one(incident, [lead, *others]), ())]


def as_one(alerts: Sequence[SlaAlert], incident_id: str) -> SlaAlert:
    first, *others = (replace(one, incident_id=incident_id) for one in alerts)
    # A reminder that is raised again after a crash is the same one, even if some of its work has recovered since.
    is_own = first.reminder or not others
    alert_id = first.alert_id if is_own else hashed(first.name, *(one.alert_id for one in alerts))
    return replace(first, related=tuple(others), alert_id=alert_id)
