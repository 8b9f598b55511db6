"""Finds the incident that each warning and each miss belongs in, by the rules in ``incidents/incident.py``."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Set
from dataclasses import replace
from datetime import datetime

from sla_triggers.incidents.audiences import Audiences
from sla_triggers.incidents.incident import Audience, Incident, Topic, topic_of
from sla_triggers.incidents.storms import STORM_WINDOW, StormCap
from sla_triggers.judge.alert import SlaAlert, shortened
from sla_triggers.record.record import Record
from sla_triggers.spec.choices import CauseKind, Event
from sla_triggers.spec.plan import Plan
from sla_triggers.text.ids import hashed


class OpenIncidents:
    """
    An index of a record's incidents, for the length of one look.

    :param undiagnosed: The own incident ids of the alerts whose cause there was no time to find. They go together.
    """

    def __init__(
        self, plan: Plan, audiences: Audiences, record: Record, now: datetime, undiagnosed: Collection[str]
    ) -> None:
        self._plan, self._audiences, self._record, self._undiagnosed = plan, audiences, record, undiagnosed
        # A watcher sends each of its misses, since they are all about one run.
        self._repeat_after = plan.repeat_after if plan.is_monitor else None
        self.caps = {Event.MISS: StormCap(record.recent, now), Event.WARNING: StormCap(record.recent_warnings, now)}
        #: By its own incident id, the incidents in which a warning or a miss is. It has one for each audience.
        self.of_member: dict[str, list[Incident]] = defaultdict(list)
        self._by_cause: dict[tuple[Audience, object], Incident] = {}
        #: An edit can make one audience of several. Each of their incidents then takes the new misses of its topics.
        self._by_topic: dict[tuple[Audience, Topic], dict[str, Incident]] = defaultdict(dict)
        self._storms: dict[tuple[Audience, Event], Incident] = {}
        self._audiences_of: dict[str, list[Audience]] = {}
        self._known_faults: set[tuple[str, Topic, object]] = set()
        for incident in record.incidents.values():
            incident.forget_what_has_ended()
            self._audiences_of[incident.incident_id] = audiences.successors(incident)
            for member in incident.members.values():
                self._index(incident, member)
            if incident.is_storm and not incident.is_quiet(now, STORM_WINDOW):
                self._storms[incident.audience, incident.first.event] = incident

    def exclude_closing_incidents(self, ending: Set[str]) -> None:
        """A new alert must not join, by its cause, an incident whose members all end in this look."""
        incidents = self._record.incidents.values()
        closing = {incident.incident_id for incident in incidents if incident.members.keys() <= ending}
        self._by_cause = {key: found for key, found in self._by_cause.items() if found.incident_id not in closing}

    def add_miss(self, miss: SlaAlert) -> None:
        warned_in = self.of_member[miss.incident_id]
        if any(miss.incident_id in incident.outstanding for incident in warned_in):
            return
        incidents = {incident.incident_id: incident for incident in warned_in}
        for position, audience in enumerate(self._audiences.of(miss)):
            incidents |= {found.incident_id: found for found in self._incidents_for(miss, audience, position)}
        for incident in incidents.values():
            had_unsent = len(incident.unsent)
            has_new_cause = miss.cause is not None and _fault_of(incident, miss) not in self._known_faults
            incident.add(miss, self._repeat_after, has_new_cause=has_new_cause)
            if len(incident.unsent) > had_unsent:
                self.caps[Event.MISS].count(incident.audience, begins_message=not had_unsent)
            self._index(incident, miss)

    def add_warning(self, warning: SlaAlert) -> bool:
        """Return whether any callback is there to hear warnings of this kind."""
        rule, is_heard = self._plan.by_name[warning.name], False
        if self._plan.is_monitor:  # An edit can move a deadline, and the warning of the new one is another message.
            warning = replace(warning, alert_id=hashed(warning.alert_id, warning.deadline.isoformat()))
        for position, audience in enumerate(self._audiences.of(warning)):
            if not self._audiences.recipients(audience, rule, rule.event_for(warning)):
                continue
            is_heard = True
            for incident in self._incidents_for(warning, audience, position):
                if self._is_news(incident, warning):
                    self.caps[Event.WARNING].count(incident.audience, begins_message=not incident.unsent_warnings)
                    incident.add_warning(warning)
                    self._index(incident, warning)
        return is_heard

    def _is_news(self, incident: Incident, warning: SlaAlert) -> bool:
        if warning.incident_id in incident.outstanding:
            return False
        if earlier := incident.at_risk.get(warning.incident_id):
            return earlier.alert_id != warning.alert_id
        if self._repeat_after is None or incident.is_quiet(warning.noticed_at, self._repeat_after):
            return True
        topic = topic_of(warning)
        is_known = incident.incident_id in self._by_topic[self._audiences_of[incident.incident_id][0], topic]
        return not is_known or topic in map(topic_of, incident.unsent_warnings)

    def _incidents_for(self, alert: SlaAlert, audience: Audience, position: int) -> list[Incident]:
        """Return the incidents that an alert joins, or else a new one. There are several only after an edit."""
        same_topic = self._by_topic.get((audience, topic_of(alert)), {}).values()
        own = (
            found for found in self.of_member[alert.incident_id] if audience in self._audiences_of[found.incident_id]
        )
        if by_audience := {incident.audience: incident for incident in (*same_topic, *own)}:
            return list(by_audience.values())
        if same_cause := self._by_cause.get((audience, self._cause_of(alert))):
            return [same_cause]
        is_storm = self.caps[alert.event].is_reached(audience)
        if is_storm and (storm := self._storms.get((audience, alert.event))):
            return [storm]
        incident_id = hashed(alert.incident_id, audience.callbacks) if position else alert.incident_id
        new = Incident(incident_id, audience, shortened(alert, 1), is_storm=is_storm)
        incident = self._record.incidents.setdefault(incident_id, new)
        self._audiences_of.setdefault(incident_id, [audience])
        if incident.is_storm:
            self._storms[audience, alert.event] = incident
        return [incident]

    def _cause_of(self, alert: SlaAlert) -> object:
        """A run is one cause, whether it is queued, running or has failed, and at whichever task."""
        if (cause := alert.cause) is None:
            return "undiagnosed" if alert.incident_id in self._undiagnosed else alert.incident_id
        return (None, cause.dag_id, cause.run_id) if cause.run_id else (cause.kind, cause.dag_id, cause.asset)

    def _index(self, incident: Incident, alert: SlaAlert) -> None:
        incidents = self.of_member[alert.incident_id]
        if all(known is not incident for known in incidents):
            incidents.append(incident)
        self._by_cause.setdefault((incident.audience, self._cause_of(alert)), incident)
        if alert.event == Event.MISS:
            self._known_faults.add(_fault_of(incident, alert))
        if self._plan.is_monitor:
            for audience in self._audiences_of[incident.incident_id]:
                self._by_topic[audience, topic_of(alert)][incident.incident_id] = incident


def _fault_of(incident: Incident, miss: SlaAlert) -> tuple[str, Topic, object]:
    """Return what is wrong with the work, in a form that is the same for each run that goes wrong in that way."""
    cause, fault = miss.cause, None
    if cause:
        # A slow run is caught at any task, or before it has begun, so only a failure is told apart by its task.
        kind = CauseKind.RUNNING if cause.kind == CauseKind.QUEUED else cause.kind
        fault = kind, cause.dag_id, cause.asset, cause.task_id if kind == CauseKind.FAILED else None
    return incident.incident_id, topic_of(miss), fault
