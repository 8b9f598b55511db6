"""Puts the alerts of one look through their incidents, and writes the messages that follow."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple

from sla_triggers.facts.snapshot import LONG_AGO
from sla_triggers.incidents.audiences import Audiences, Channel, Message, copy_for_sla
from sla_triggers.incidents.flapping import CALM_NOTE, FLAPPING_NOTE, OUTAGE_NOTE
from sla_triggers.incidents.incident import Audience, Incident, Members, Topic, is_early_warning, topic_of, topics_of
from sla_triggers.incidents.joining import OpenIncidents
from sla_triggers.incidents.recipients import event_for
from sla_triggers.incidents.storms import MOST_MESSAGES, StormCap, StormState, time_to_split
from sla_triggers.incidents.wording import reworded, with_labels, with_note
from sla_triggers.judge.alert import SlaAlert, copy_of, shortened
from sla_triggers.spec.choices import Event
from sla_triggers.spec.plan import Recipient, Rule
from sla_triggers.text.durations import format_near
from sla_triggers.text.ids import stable_id


class Ending(NamedTuple):
    """How a warning or a miss ended, if the judge saw no recovery of its own work."""

    #: The summary of the recovery to make. None if the judge has raised one, or none is needed.
    summary: str | None = None
    #: The run that was never repaired, in words.
    unrepaired: str | None = None


class LookFacts(NamedTuple):
    """What a look has found beside its alerts. Warnings and misses are named by their check ids."""

    now: datetime
    next_deadline: datetime | None = None
    #: The misses and the warnings that have ended in this look. One that has a recovery need not be listed.
    ended: Mapping[str, Ending] = {}
    #: The misses of runs that have failed or never came, with each run in words.
    failed_runs: Mapping[str, str] = {}
    #: The alerts whose cause there was no time to find.
    undiagnosed: Collection[str] = ()
    #: The warnings whose deadlines are no longer waited for, whether they were met, missed or made void.
    lapsed_warnings: Collection[str] = ()
    #: By topic, the due times of the deadlines that have been met in this look.
    met: Mapping[Topic, Sequence[datetime]] = {}
    #: Returns False if an SLA has been removed, or no longer covers a DAG or an asset.
    is_watched: Callable[[Topic], bool] = lambda _: True
    #: No look follows this one, so a storm's messages cannot wait.
    is_last: bool = False


class Grouping:
    """
    Changes ``incidents`` and ``storms`` in place.

    :param rules: The SLAs by name, including those that have been removed and still have an incident.
    """

    def __init__(
        self,
        incidents: dict[str, Incident],
        storms: StormState,
        audiences: Audiences,
        rules: Mapping[str, Rule],
        look: LookFacts,
    ) -> None:
        self._incidents, self._storms = incidents, storms
        self._audiences, self._rules, self._look = audiences, rules, look
        self._open = OpenIncidents(incidents, storms, audiences, look.now, look.undiagnosed)
        #: By incident id, the recoveries of the misses that have ended in this look.
        self._recoveries_of_misses: dict[str, list[SlaAlert]] = defaultdict(list)
        self._held_until: list[datetime] = []

    def messages_in_turns(self, alerts: Sequence[SlaAlert]) -> Iterator[list[Message]]:
        """
        Open, join and close incidents with the look's alerts, and yield the messages that are due.

        Each alert and each incident yields a list, even an empty one, so that the caller can pause there.
        """
        recoveries = {alert.incident_id: alert for alert in alerts if alert.event == Event.RECOVERY}
        self._open.exclude_closing_incidents(recoveries.keys() | self._look.ended.keys())
        # Early warnings go last, since a miss in the same look can make them no news.
        for alert in sorted(alerts, key=is_early_warning):
            yield self._add(alert)
        yield self._reminder_messages([alert for alert in alerts if alert.reminder])
        self._end_members(recoveries)
        for incident in list(self._incidents.values()):
            yield self._messages_of(incident)
        self._storms.recent_misses = self._open.miss_cap.recent()
        self._storms.recent_warnings = self._open.warning_cap.recent()
        self._storms.next_message_at = min(self._held_until, default=None)

    def _add(self, alert: SlaAlert) -> list[Message]:
        """Put an alert in its incidents. One that nobody is to hear still belongs in the record, and is returned."""
        if alert.is_withheld:
            return [Message(alert, ())]
        if alert.event == Event.MISS and not alert.reminder:
            self._open.add_miss(alert)
        elif alert.event == Event.WARNING:
            has_callback = self._open.add_warning(alert, self._rules[alert.name])
            return [] if has_callback else [Message(alert, ())]
        return []

    def incident_ids_of(self, alert: SlaAlert) -> list[str]:
        """Return the ids of the incidents that ``messages_in_turns`` has put this alert in."""
        return [incident.incident_id for incident in self._open.by_check_id.get(alert.incident_id, ())]

    def _end_members(self, recoveries: Mapping[str, SlaAlert]) -> None:
        """Take the warnings and the misses that have ended out of their incidents."""
        # A warning that a storm still holds is never sent once its work is done, so it needs no recovery.
        never_sent = {
            (incident.incident_id, warning.incident_id)
            for incident in self._incidents.values()
            for warning in filter(is_early_warning, incident.warnings.unsent)
        }
        for check_id in dict.fromkeys([*recoveries, *self._look.ended, *sorted(self._look.lapsed_warnings)]):
            ending = self._look.ended.get(check_id, Ending())
            recovery = recoveries.get(check_id)
            for incident in self._open.by_check_id.get(check_id, ()):
                if warning := incident.warnings.open.get(check_id):
                    summary = ending.summary or _no_longer_at_risk_text(warning)
                    is_announced = (incident.incident_id, check_id) not in never_sent
                    all_clear = recovery or self._make_recovery(warning, summary)
                    incident.end_warning(check_id, all_clear, is_announced=is_announced)
                elif recovery or check_id in self._look.ended:
                    self._end_miss(incident, check_id, recovery, ending)

    def _end_miss(self, incident: Incident, check_id: str, recovery: SlaAlert | None, ending: Ending) -> None:
        if ending.summary and not recovery:
            recovery = self._make_recovery(incident.misses.open[check_id], ending.summary)
        incident.end_miss(check_id, recovery, ending.unrepaired)
        if recovery:
            self._recoveries_of_misses[incident.incident_id].append(recovery)

    def _messages_of(self, incident: Incident) -> list[Message]:
        was_flapping = bool(incident.flapping)
        if was_flapping:
            self._follow_flapping(incident)
        incident.forget_what_has_ended()
        is_over = incident.is_over(self._look.failed_runs)

        def may_send(members: Members, cap: StormCap) -> bool:
            if not members.unsent:
                return False
            return is_over or self._is_due_else_schedule(cap.holds_until(incident, members, self._look.next_deadline))

        messages = []
        if may_send(incident.warnings, self._open.warning_cap):
            messages += self._warning_messages(incident)
        if may_send(incident.misses, self._open.miss_cap):
            messages.append(self._miss_message(incident))
        if is_over:
            messages += self._close(incident, f"{CALM_NOTE} " if was_flapping else "")
        elif (split_at := time_to_split(incident)) and self._is_due_else_schedule(split_at):
            messages += self._split(incident)
        return messages

    def _follow_flapping(self, incident: Incident) -> None:
        look, misses = self._look, incident.misses
        latest_misses = {topic_of(miss): miss for miss in misses.open.values()}
        at_risk = topics_of(incident.warnings.open.values())
        for flapping in list(incident.flapping):
            topic = flapping.topic
            flapping.follow(
                look.now, look.met.get(topic, ()), is_late=topic in latest_misses, is_at_risk=topic in at_risk
            )
            check_ids = [check_id for check_id, miss in misses.open.items() if topic_of(miss) == topic]
            is_one_failed_run = len(check_ids) == 1 and check_ids[0] in look.failed_runs
            outage_at = flapping.outage_is_told_at(is_one_failed_run=is_one_failed_run)
            if not look.is_watched(topic) or (flapping.ends_at and self._is_due_else_schedule(flapping.ends_at)):
                incident.flapping.remove(flapping)
            elif outage_at and self._is_due_else_schedule(outage_at):
                miss = latest_misses[topic]
                raised_at = format_near(miss.noticed_at, miss.timezone, look.now)
                note = f"{OUTAGE_NOTE} The cause is as it was found at {raised_at}."
                miss = reworded(miss, before=f"{OUTAGE_NOTE} At {raised_at}, its miss said: ", note=note)
                # The miss may have been sent before, and an id never stands for two messages.
                misses.unsent.append(replace(miss, alert_id=stable_id(miss.alert_id, "outage")))
                flapping.is_outage_told = incident.has_news = True
                incident.repeats = max(incident.repeats - 1, 0)  # This miss was counted as a repeat.

    def _is_due_else_schedule(self, moment: datetime) -> bool:
        """True if the moment has come, or no look follows. Otherwise the loop is to come back at that moment."""
        if moment <= self._look.now or self._look.is_last:
            return True
        self._held_until.append(moment)
        return False

    def _warning_messages(self, incident: Incident) -> list[Message]:
        """The SLAs of one audience share their miss callbacks, but can have different callbacks for warnings."""
        by_channels: dict[tuple[Channel, ...], list[SlaAlert]] = defaultdict(list)
        for warning in incident.warnings.unsent:
            channel_now = partial(self._audiences.channel_now, self._rules[warning.name])
            by_channels[tuple(map(channel_now, self._recipients(incident, warning)))].append(warning)
        incident.warnings.unsent, incident.warnings.sent_at = [], self._look.now
        messages = []
        for warnings in by_channels.values():
            is_known_to_be_late = topics_of(warnings) <= incident.topics
            is_repeat = is_known_to_be_late and self._open.is_repeat_in(incident, warnings[0])
            messages.append(self._message(incident, [replace(warnings[0], repeat=is_repeat), *warnings[1:]]))
        return messages

    def _miss_message(self, incident: Incident) -> Message:
        misses = incident.misses
        alert, recipients = self._message(incident, misses.unsent)
        if misses.sent_at and not incident.has_news:
            alert = copy_of(alert, repeat=True)
        if incident.repeats:
            count = incident.repeats + len(misses.unsent)
            more = f"{count:,} more misses since the last message."
            which = "The latest" if len(misses.unsent) == 1 else "One of them"
            alert = reworded(alert, before=f"{more} {which}: ", note=f"There have been {more}")
        misses.unsent, misses.sent_at = [], self._look.now
        incident.repeats, incident.has_news = 0, False
        return Message(alert, recipients)

    def _message(self, incident: Incident, alerts: Sequence[SlaAlert]) -> Message:
        """A message dates from when it is raised, so that one that a storm has held is not called late."""
        message = _merged_with_own_id(incident, alerts)
        message = copy_of(message, noticed_at=max(message.noticed_at, self._look.now))
        if not incident.topics_called_flapping(self._look.now).isdisjoint(topics_of(alerts)):
            message = replace(with_note(message, FLAPPING_NOTE), flapping=True)
        return Message(message, self._recipients(incident, alerts[0]))

    def _recipients(self, incident: Incident, alert: SlaAlert) -> list[Recipient]:
        rule = self._rules[alert.name]
        return self._audiences.recipients(incident.audience, rule, event_for(rule, alert))

    def _reminder_messages(self, reminders: Sequence[SlaAlert]) -> list[Message]:
        """Return one message for each incident, or with ``is_per_run`` for each SLA."""
        now = self._look.now
        incidents = self._incidents.values()
        unsent = {(incident.incident_id, miss.incident_id) for incident in incidents for miss in incident.misses.unsent}
        groups: dict[Audience, dict[str, list[tuple[Incident, SlaAlert]]]] = defaultdict(lambda: defaultdict(list))
        for reminder in reminders:
            interval = self._rules[reminder.name].remind_every or timedelta(0)
            for incident in self._open.by_check_id.get(reminder.incident_id, ()):
                was_sent = incident.misses.sent_at and (incident.incident_id, reminder.incident_id) not in unsent
                if was_sent and now - (incident.released_at or LONG_AGO) >= interval:
                    incident.misses.sent_at = now
                    key = reminder.name if self._audiences.is_per_run else incident.incident_id
                    groups[incident.audience][key].append((incident, reminder))

        messages: list[Message] = []
        for audience_groups in groups.values():
            separate = list(audience_groups.values())
            messages += map(self._reminder_message, separate[:MOST_MESSAGES])
            if past_the_cap := [reminder for group in separate[MOST_MESSAGES:] for reminder in group]:
                messages.append(self._reminder_message(past_the_cap))
        return messages

    def _reminder_message(self, group: Sequence[tuple[Incident, SlaAlert]]) -> Message:
        incident, _ = group[0]
        alert, recipients = self._message(incident, [reminder for _, reminder in group])
        if not self._audiences.is_per_run:
            # A monitor that has lost its state counts its reminders from 1 again, and must not reuse their ids.
            alert = replace(alert, alert_id=stable_id(alert.alert_id, incident.first.noticed_at.isoformat()))
        return Message(alert, recipients)

    def _split(self, storm: Incident) -> list[Message]:
        """Close a storm for the work that has recovered. What is still late is told again, as a new incident."""
        still_late = list(storm.misses.open.values())
        first = replace(shortened(still_late[0], 1), noticed_at=self._look.now)
        rest = Incident(stable_id(storm.incident_id, "rest"), storm.audience, first, is_storm=len(still_late) > 1)
        rest.warnings = Members(storm.warnings.open, storm.warnings.unsent)
        for miss in still_late:
            rest.add_miss(miss, repeat_after=None)
        self._incidents[rest.incident_id] = rest
        storm.misses.open, storm.warnings.open = {}, {}

        recovered = f"{storm.recovered_count:,} of {storm.recovered_count + len(still_late):,} misses have recovered"
        alert, recipients = self._miss_message(rest)
        before = f"{recovered}. This one is still late, and its miss said: "
        alert = reworded(replace(alert, repeat=True), before=before, note=f"{recovered}, but not this one.")
        recoveries = self._close(storm, f"{recovered}, and the rest has a new incident. The first: ")
        return [Message(alert, recipients), *recoveries]

    def _close(self, incident: Incident, introduction: str = "") -> list[Message]:
        del self._incidents[incident.incident_id]
        if not (incident.misses.sent_at or incident.warnings.sent_at):
            return []
        for check_id in list(incident.misses.open):
            incident.end_miss(check_id, None, self._look.failed_runs[check_id])
        lead, *others = self._closing_recoveries(incident)
        lead = reworded(lead, before=introduction, after=_never_repaired_text(incident))
        # A callback may route by the labels, and the recovery must go where the miss went.
        labels = dict(incident.first.labels)
        if "runbook" in lead.labels:
            labels["runbook"] = lead.labels["runbook"]
        lead = replace(lead, labels=labels, noticed_at=max(lead.noticed_at, self._look.now))
        return self._recovery_messages(incident, lead, others)

    def _recovery_messages(self, incident: Incident, lead: SlaAlert, others: Sequence[SlaAlert]) -> list[Message]:
        """Each recovery callback of any SLA that the audience was told of gets the recovery once."""
        messages = []
        addressed: set[Channel] = set()
        for name in dict.fromkeys([lead.name, *sorted(incident.sla_names & self._rules.keys())]):
            rule = self._rules[name]
            callbacks = self._audiences.recipients(incident.audience, rule, Event.RECOVERY)
            channels = [(self._audiences.channel_now(rule, recipient), recipient) for recipient in callbacks]
            if recipients := [recipient for channel, recipient in channels if channel not in addressed]:
                messages.append(Message(_merged_with_own_id(incident, [copy_for_sla(lead, name), *others]), recipients))
            addressed.update(channel for channel, _ in channels)
        return messages or [Message(_merged_with_own_id(incident, [lead, *others]), ())]

    def _closing_recoveries(self, incident: Incident) -> list[SlaAlert]:
        """Return the parts of the message that closes an incident: the recoveries of misses, then of warnings."""
        recoveries = incident.misses.recoveries or self._recoveries_of_misses[incident.incident_id]
        if not recoveries and incident.last_recovery:
            recoveries = [incident.last_recovery]
        elif not recoveries and (incident.misses.sent_at or not incident.warnings.recoveries):
            recoveries = [self._make_recovery(incident.first, "It is no longer late or at risk.")]
        return [*recoveries, *incident.warnings.recoveries]

    def _make_recovery(self, alert: SlaAlert, summary: str) -> SlaAlert:
        alert_id = stable_id(alert.incident_id, Event.RECOVERY)
        recovery = replace(alert, event=Event.RECOVERY, noticed_at=self._look.now, alert_id=alert_id, summary=summary)
        recovery = replace(recovery, tasks=(), blocking=(), cause=None, chain=(), notes=(), is_withheld=False)
        recovery = replace(recovery, at_risk=(), at_risk_count=0, expected_at=None, usual_time_left=None)
        return with_labels(recovery, alert.labels)


def _no_longer_at_risk_text(warning: SlaAlert) -> str:
    text = f'{warning.asset or warning.dag_id}: SLA "{warning.name}" no longer judges the work that it warned of'
    run = f" Run {warning.run_id}." if warning.run_id else ""
    return f"{text}, so the warning is closed. That does not mean that the work succeeded.{run}"


def _never_repaired_text(incident: Incident) -> str:
    if not incident.unrepaired:
        return ""
    unnamed = incident.unrepaired_count - len(incident.unrepaired)
    more = f" and {unnamed} more" if unnamed else ""
    return f" Left undone: {', '.join(sorted(incident.unrepaired))}{more}."


def _merged_with_own_id(incident: Incident, alerts: Sequence[SlaAlert]) -> SlaAlert:
    """Merge alerts into one message. Each audience's copy has its own id, since a channel may drop repeated ids."""
    message = merged(alerts, incident.incident_id)
    if alerts[0].incident_id == incident.incident_id:
        return message
    return copy_of(message, alert_id=stable_id(message.alert_id, incident.incident_id))


def _without_at_risk_in(others: Sequence[SlaAlert], alert: SlaAlert) -> SlaAlert:
    """Work that a message names as late is not listed again as at risk."""
    if not alert.at_risk:
        return alert
    late = {(other.name, other.asset or other.dag_id) for other in others if other.event == Event.MISS}
    at_risk = tuple(work for work in alert.at_risk if (work.name, work.asset or work.dag_id) not in late)
    return copy_of(alert, at_risk=at_risk, at_risk_count=alert.at_risk_count - len(alert.at_risk) + len(at_risk))


def merged(alerts: Sequence[SlaAlert], incident_id: str) -> SlaAlert:
    """Return one message, which is the first alert with the others as its ``related``."""
    first = copy_of(_without_at_risk_in(alerts[1:], alerts[0]), incident_id=incident_id)
    others = [copy_of(alert, incident_id=incident_id, at_risk=(), at_risk_count=0) for alert in alerts[1:]]
    # A reminder that is raised again after a crash is the same one, even if some of its work has recovered since.
    keeps_its_id = first.reminder or not others
    alert_id = first.alert_id if keeps_its_id else stable_id(first.name, *(alert.alert_id for alert in alerts))
    return copy_of(first, related=tuple(others), alert_id=alert_id)
