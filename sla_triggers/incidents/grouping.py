"""Puts the alerts of one look through their incidents, and writes the messages that follow."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sla_triggers.facts.snapshot import LONG_AGO
from sla_triggers.incidents.audiences import Audiences, Channel, Message
from sla_triggers.incidents.incident import Audience, Incident, is_early_warning, topic_of
from sla_triggers.incidents.joining import OpenIncidents
from sla_triggers.incidents.storms import MOST_MESSAGES, time_to_split
from sla_triggers.incidents.wording import reworded, with_labels
from sla_triggers.judge.alert import SlaAlert, shortened
from sla_triggers.record.record import Record
from sla_triggers.spec.choices import Event
from sla_triggers.spec.plan import Plan, Recipient, Rule
from sla_triggers.text.ids import hashed


class Ending(NamedTuple):
    """How a warning or a miss ended, where its own work did not recover."""

    #: The summary of the recovery to make. None if the judge has raised one, or none is needed.
    text: str | None = None
    #: The run that was never repaired, in words.
    unrepaired: str | None = None


class Outlook(NamedTuple):
    """What a look knows beside its alerts. Warnings and misses are named by their own incident ids."""

    now: datetime
    next_deadline: datetime | None = None
    #: All the misses that have ended in this look. A watcher leaves it out, since each of its own has a recovery.
    ended: Mapping[str, Ending] = {}
    #: The misses of runs that have failed or never came, with each run in words.
    stalled: Mapping[str, str] = {}
    #: The alerts whose cause there was no time to find. They go together.
    undiagnosed: Collection[str] = ()
    #: The warnings whose deadlines are no longer waited for, whether they were met, missed or made void.
    lapsed: Collection[str] = ()
    #: No look follows this one, so a storm's messages cannot wait.
    is_last: bool = False


class Grouping:
    """:param rules: By name, with those that have been removed."""

    def __init__(
        self, plan: Plan, audiences: Audiences, rules: Mapping[str, Rule], record: Record, outlook: Outlook
    ) -> None:
        self._plan, self._audiences, self._rules, self._record, self._outlook = plan, audiences, rules, record, outlook
        self._open = OpenIncidents(plan, audiences, record, outlook.now, outlook.undiagnosed)
        #: By incident id, the recoveries of the misses that have ended in this look.
        self._ended_misses: dict[str, list[SlaAlert]] = defaultdict(list)
        self._held_until: list[datetime] = []

    def messages(self, alerts: Sequence[SlaAlert]) -> list[Message]:
        record, outlook = self._record, self._outlook
        recoveries = {alert.incident_id: alert for alert in alerts if alert.event == Event.RECOVERY}
        if self._plan.is_monitor:
            self._open.exclude_closing_incidents(recoveries.keys() | outlook.ended.keys())
        messages = []
        # Early warnings go last, since a miss in the same look can make them no news.
        for alert in sorted(alerts, key=is_early_warning):
            if alert.event == Event.MISS and not alert.reminder:
                self._open.add_miss(alert)
            elif alert.event == Event.WARNING and not self._open.add_warning(alert):
                messages.append(Message(alert, ()))  # A warning that nobody is to hear still belongs in the record.
        messages += self._reminders([alert for alert in alerts if alert.reminder])
        self._end_members(recoveries)
        for incident in list(record.incidents.values()):
            messages += self._messages_of(incident)
        record.recent = self._open.caps[Event.MISS].recent()
        record.recent_warnings = self._open.caps[Event.WARNING].recent()
        record.storm_message_at = min(self._held_until, default=None)
        return messages

    def _end_members(self, recoveries: Mapping[str, SlaAlert]) -> None:
        outlook = self._outlook
        # A warning that a storm still holds is never sent once its work is done, so it needs no recovery.
        dropped = {
            (incident.incident_id, warning.incident_id)
            for incident in self._record.incidents.values()
            for warning in filter(is_early_warning, incident.unsent_warnings)
        }
        for own_id in dict.fromkeys([*recoveries, *outlook.ended, *sorted(outlook.lapsed)]):
            ending = outlook.ended.get(own_id, Ending())
            for incident in self._open.of_member.get(own_id, ()):
                recovery = recoveries.get(own_id)
                if warning := incident.at_risk.get(own_id):
                    recovery = recovery or self._recovery_of(warning, ending.text or _no_longer_at_risk(warning))
                    incident.end_warning(own_id, recovery, is_told=(incident.incident_id, own_id) not in dropped)
                elif recovery or own_id in outlook.ended:
                    if ending.text and not recovery:
                        recovery = self._recovery_of(incident.outstanding[own_id], ending.text)
                    incident.end_miss(own_id, recovery, ending.unrepaired)
                    self._ended_misses[incident.incident_id] += [recovery] if recovery else []

    def _messages_of(self, incident: Incident) -> list[Message]:
        incident.forget_what_has_ended()
        is_over = incident.is_over(self._outlook.stalled)
        messages = []
        if incident.unsent_warnings and (is_over or self._may_send(incident, Event.WARNING)):
            messages += self._warnings(incident)
        if incident.unsent and (is_over or self._may_send(incident, Event.MISS)):
            messages.append(self._misses(incident))
        if is_over:
            messages += self._close(incident)
        elif (split_at := time_to_split(incident)) and self._has_come(split_at):
            messages += self._split(incident)
        return messages

    def _may_send(self, incident: Incident, event: Event) -> bool:
        if event == Event.WARNING:
            unsent, sent_at = incident.unsent_warnings, incident.warned_at
        else:
            unsent, sent_at = incident.unsent, incident.sent_at
        return self._has_come(
            self._open.caps[event].holds_until(incident, unsent, sent_at, self._outlook.next_deadline)
        )

    def _has_come(self, moment: datetime) -> bool:
        """A moment that is yet to come is noted, so that the loop comes back for it."""
        if moment <= self._outlook.now or self._outlook.is_last:
            return True
        self._held_until.append(moment)
        return False

    def _warnings(self, incident: Incident) -> list[Message]:
        """The SLAs of one audience share their miss callbacks, but can have different callbacks for warnings."""
        groups: dict[tuple[Channel, ...], list[SlaAlert]] = defaultdict(list)
        for warning in incident.unsent_warnings:
            rule = self._rules[warning.name]
            channels = (self._audiences.channel(rule, recipient) for recipient in self._recipients(incident, warning))
            groups[tuple(channels)].append(warning)
        incident.unsent_warnings, incident.warned_at = [], self._outlook.now
        messages = []
        for lead, *others in groups.values():
            is_repeat = self._plan.is_monitor and incident.topics >= set(map(topic_of, (lead, *others)))
            messages.append(self._message(incident, [replace(lead, repeat=is_repeat), *others]))
        return messages

    def _misses(self, incident: Incident) -> Message:
        alert, recipients = self._message(incident, incident.unsent)
        if incident.sent_at and not incident.has_news and self._plan.is_monitor:
            alert = replace(alert, repeat=True)
        if incident.repeats:
            count = incident.repeats + len(incident.unsent)
            alert = reworded(alert, before=f"{count:,} more misses since the last message. The latest: ")
        incident.unsent, incident.repeats, incident.sent_at = [], 0, self._outlook.now
        incident.has_news = False
        return Message(alert, recipients)

    def _message(self, incident: Incident, alerts: Sequence[SlaAlert]) -> Message:
        """A message dates from when it is raised, so that one that a storm has held is not called late."""
        message = _for_incident(incident, alerts)
        message = replace(message, noticed_at=max(message.noticed_at, self._outlook.now))
        return Message(message, self._recipients(incident, alerts[0]))

    def _recipients(self, incident: Incident, alert: SlaAlert) -> list[Recipient]:
        rule = self._rules[alert.name]
        return self._audiences.recipients(incident.audience, rule, rule.event_for(alert))

    def _reminders(self, reminders: Sequence[SlaAlert]) -> list[Message]:
        """One message for each incident of a monitor, and for each SLA of a watcher."""
        groups: dict[Audience, dict[str, list[tuple[Incident, SlaAlert]]]] = defaultdict(lambda: defaultdict(list))
        incidents = self._record.incidents.values()
        unsent = {(incident.incident_id, miss.incident_id) for incident in incidents for miss in incident.unsent}
        for reminder in reminders:
            interval = self._rules[reminder.name].remind_every or timedelta(0)
            for incident in self._open.of_member.get(reminder.incident_id, ()):
                was_sent = incident.sent_at and (incident.incident_id, reminder.incident_id) not in unsent
                if was_sent and self._outlook.now - (incident.released_at or LONG_AGO) >= interval:
                    incident.sent_at = self._outlook.now
                    key = incident.incident_id if self._plan.is_monitor else reminder.name
                    groups[incident.audience][key].append((incident, reminder))
        messages: list[Message] = []
        for of_audience in groups.values():
            every = list(of_audience.values())
            rest = [member for group in every[MOST_MESSAGES:] for member in group]
            messages += (self._reminder(group) for group in (*every[:MOST_MESSAGES], rest) if group)
        return messages

    def _reminder(self, group: Sequence[tuple[Incident, SlaAlert]]) -> Message:
        incident = group[0][0]
        alert, recipients = self._message(incident, [reminder for _, reminder in group])
        if self._plan.is_monitor:  # A monitor that has lost its state counts from 1 again, and must not reuse an id.
            alert = replace(alert, alert_id=hashed(alert.alert_id, incident.first.noticed_at.isoformat()))
        return Message(alert, recipients)

    def _split(self, storm: Incident) -> list[Message]:
        """Close a storm for the work that has recovered. What is still late is told again, as a new incident."""
        still_late = list(storm.outstanding.values())
        first = replace(shortened(still_late[0], 1), noticed_at=self._outlook.now)
        rest = Incident(hashed(storm.incident_id, "rest"), storm.audience, first)
        rest.is_storm, rest.at_risk, rest.unsent_warnings = len(still_late) > 1, storm.at_risk, storm.unsent_warnings
        for miss in still_late:
            rest.add(miss, None)
        self._record.incidents[rest.incident_id] = rest
        alert, recipients = self._misses(rest)
        count = f"{storm.recovered_count:,} of {storm.recovered_count + len(still_late):,}"
        before = f"{count} misses have recovered. This is still late, and its miss said: "
        alert = reworded(replace(alert, repeat=True), before=before)
        storm.outstanding, storm.at_risk = {}, {}
        before = f"{count} misses have recovered, and the rest has a new incident. The first: "
        return [Message(alert, recipients), *self._close(storm, before)]

    def _close(self, incident: Incident, before: str = "") -> list[Message]:
        """Each recovery callback of any SLA that the audience was told of hears the recovery once."""
        del self._record.incidents[incident.incident_id]
        if not (incident.sent_at or incident.warned_at):
            return []
        for own_id in list(incident.outstanding):
            incident.end_miss(own_id, None, self._outlook.stalled[own_id])
        lead, *others = self._recoveries_of(incident)
        lead = reworded(lead, before=before, after=_never_repaired(incident))
        # A callback may route by the labels, and the recovery must go where the miss went.
        labels = {**incident.first.labels, **{name: text for name, text in lead.labels.items() if name == "runbook"}}
        lead = replace(lead, labels=labels, noticed_at=max(lead.noticed_at, self._outlook.now))
        messages, heard = [], set[Channel]()
        for name in dict.fromkeys([lead.name, *sorted(incident.sla_names & self._rules.keys())]):
            rule = self._rules[name]
            every = self._audiences.recipients(incident.audience, rule, Event.RECOVERY)
            channels = [(self._audiences.channel(rule, recipient), recipient) for recipient in every]
            if recipients := [recipient for channel, recipient in channels if channel not in heard]:
                named = lead if name == lead.name else replace(lead, name=name, alert_id=hashed(name, lead.alert_id))
                messages.append(Message(_for_incident(incident, [named, *others]), recipients))
            heard.update(channel for channel, _ in channels)
        return messages or [Message(_for_incident(incident, [lead, *others]), ())]

    def _recoveries_of(self, incident: Incident) -> list[SlaAlert]:
        """Return what the recovery that closes an incident tells of. What was late leads what was only at risk."""
        of_misses = incident.recoveries or self._ended_misses[incident.incident_id]
        if not of_misses and incident.last_recovery:
            of_misses = [incident.last_recovery]
        elif not of_misses and (incident.sent_at or not incident.warning_recoveries):
            of_misses = [self._recovery_of(incident.first, "It is no longer late or at risk.")]
        return [*of_misses, *incident.warning_recoveries]

    def _recovery_of(self, alert: SlaAlert, text: str) -> SlaAlert:
        changes: dict[str, Any] = {"tasks": (), "blocking": (), "cause": None, "chain": (), "summary": text}
        alert_id = hashed(alert.incident_id, Event.RECOVERY)
        recovery = replace(alert, event=Event.RECOVERY, noticed_at=self._outlook.now, alert_id=alert_id, **changes)
        return with_labels(recovery, alert.labels)


def _no_longer_at_risk(warning: SlaAlert) -> str:
    text = f'{warning.asset or warning.dag_id}: SLA "{warning.name}" no longer judges the work that it warned of'
    run = f" Run {warning.run_id}." if warning.run_id else ""
    return f"{text}, so the warning is closed. That does not mean that the work succeeded.{run}"


def _never_repaired(incident: Incident) -> str:
    if not incident.unrepaired:
        return ""
    unnamed = incident.unrepaired_count - len(incident.unrepaired)
    more = f" and {unnamed} more" if unnamed else ""
    return f" Never repaired: {', '.join(incident.unrepaired)}{more}."


def _for_incident(incident: Incident, alerts: Sequence[SlaAlert]) -> SlaAlert:
    """Each audience's copy of an alert has an id of its own, or a channel that drops repeats would lose one."""
    message = as_one(alerts, incident.incident_id)
    if alerts[0].incident_id == incident.incident_id:
        return message
    return replace(message, alert_id=hashed(message.alert_id, incident.incident_id))


def as_one(alerts: Sequence[SlaAlert], incident_id: str) -> SlaAlert:
    first, *others = (replace(alert, incident_id=incident_id) for alert in alerts)
    # A reminder that is raised again after a crash is the same one, even if some of its work has recovered since.
    is_own = first.reminder or not others
    alert_id = first.alert_id if is_own else hashed(first.name, *(alert.alert_id for alert in alerts))
    return replace(first, related=tuple(others), alert_id=alert_id)
