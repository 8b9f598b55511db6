"""Finds the incident that each warning and each miss belongs in, by the rules in ``incident.py``."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Set
from datetime import datetime, timedelta

from sla_triggers.incidents.audiences import Audiences
from sla_triggers.incidents.flapping import INCIDENTS_THAT_FLAP, Flapping
from sla_triggers.incidents.incident import Audience, Incident, Topic, topic_of
from sla_triggers.incidents.recipients import event_for
from sla_triggers.incidents.storms import STORM_WINDOW, StormCap, StormState
from sla_triggers.judge.alert import SlaAlert, shortened
from sla_triggers.judge.cause import present_cause
from sla_triggers.spec.choices import CauseKind, Event
from sla_triggers.spec.plan import Rule
from sla_triggers.text.ids import stable_id


class OpenIncidents:
    """
    An index of the open incidents, for the length of one look. It adds new incidents to ``incidents``.

    :param undiagnosed: The check ids of the alerts whose cause there was no time to find. They go together.
    """

    def __init__(
        self,
        incidents: dict[str, Incident],
        storms: StormState,
        audiences: Audiences,
        now: datetime,
        undiagnosed: Collection[str],
    ) -> None:
        self._incidents, self._audiences, self._undiagnosed = incidents, audiences, undiagnosed
        self.miss_cap = StormCap(storms.recent_misses, now)
        self.warning_cap = StormCap(storms.recent_warnings, now)
        #: A check that is late or at risk is in one incident for each of its audiences.
        self.by_check_id: dict[str, list[Incident]] = defaultdict(list)
        self._by_cause: dict[tuple[Audience, object], Incident] = {}
        #: An edit can make one audience of several. Each of their incidents then takes the new misses of its topics.
        self._by_topic: dict[tuple[Audience, Topic], dict[str, Incident]] = defaultdict(dict)
        self._storm_incidents: dict[tuple[Audience, Event], Incident] = {}
        #: By incident id: its audience, or the audiences that an edit has put in its place.
        self._audiences_of: dict[str, list[Audience]] = {}
        self._known_faults: set[tuple[str, Topic, str]] = set()
        self._now = now
        self._recent_incidents = storms.recent_incidents = {
            key: recent
            for key, moments in storms.recent_incidents.items()
            if (recent := [moment for moment in moments if now - moment < (audiences.repeat_after or timedelta(0))])
        }
        for incident in incidents.values():
            incident.forget_what_has_ended()
            self._audiences_of[incident.incident_id] = audiences.successors(incident)
            for member in incident.members.values():
                self._index(incident, member)
            for flapping in incident.flapping:
                self._index_topic(incident, flapping.topic)
                self._known_faults.update((incident.incident_id, flapping.topic, fault) for fault in flapping.faults)
            if incident.is_storm and not incident.has_been_quiet(STORM_WINDOW, now):
                self._storm_incidents[incident.audience, incident.first.event] = incident

    def exclude_closing_incidents(self, ending_check_ids: Set[str]) -> None:
        """A new alert must not join, by its cause, an incident whose members all end in this look."""
        incidents = self._incidents.values()
        closing = {
            incident.incident_id
            for incident in incidents
            if incident.members.keys() <= ending_check_ids and not incident.flapping
        }
        self._by_cause = {
            key: incident for key, incident in self._by_cause.items() if incident.incident_id not in closing
        }

    def add_miss(self, miss: SlaAlert) -> None:
        check_id = miss.incident_id
        if any(check_id in incident.misses.open for incident in self.by_check_id[check_id]):
            return
        joined = {incident.incident_id: incident for incident in self.by_check_id[check_id]}
        for position, audience in enumerate(self._audiences.of_alert(miss)):
            joined |= {incident.incident_id: incident for incident in self._find_or_open(miss, audience, position)}
        for incident in joined.values():
            self._check_for_flapping(incident, miss)
            unsent_before = len(incident.misses.unsent)
            has_new_cause = miss.cause is not None and _fault_key(incident, miss) not in self._known_faults
            is_news = has_new_cause or not self.is_repeat_in(incident, miss)
            incident.add_miss(miss, self._audiences.repeat_after, is_news=is_news)
            if len(incident.misses.unsent) > unsent_before:
                self.miss_cap.count(incident.audience, begins_message=not unsent_before)
            self._index(incident, miss)

    def add_warning(self, warning: SlaAlert, rule: Rule) -> bool:
        """Add a warning to its incidents. Return False if the SLA has no callback for warnings of this kind."""
        has_callback = False
        for position, audience in enumerate(self._audiences.of_alert(warning)):
            if not self._audiences.recipients(audience, rule, event_for(rule, warning)):
                continue
            has_callback = True
            for incident in self._find_or_open(warning, audience, position):
                self._check_for_flapping(incident, warning)
                if self._is_warning_news(incident, warning):
                    self.warning_cap.count(incident.audience, begins_message=not incident.warnings.unsent)
                    incident.add_warning(warning)
                    self._index(incident, warning)
        return has_callback

    def _check_for_flapping(self, incident: Incident, alert: SlaAlert) -> None:
        """Call this before the alert is added to the incident."""
        topic = topic_of(alert)
        flapping = next((flapping for flapping in incident.flapping if flapping.topic == topic), None)
        # A relapse counts as an incident, so that an SLA that soon flaps again is damped at once.
        is_new_trouble = flapping.healthy_since is not None if flapping else not self.is_repeat_in(incident, alert)
        if is_new_trouble and not (self._audiences.is_per_run or incident.is_storm):
            key = stable_id(incident.audience.key, incident.audience.labels, *topic)[:12]
            moments = [*self._recent_incidents.get(key, ()), self._now]
            self._recent_incidents[key] = moments[-INCIDENTS_THAT_FLAP:]
            if flapping is None and len(moments) >= INCIDENTS_THAT_FLAP:
                flapping = Flapping(*topic, alert.deadline)
                incident.flapping.append(flapping)
        if flapping:
            flapping.start_again(alert.deadline)
            if alert.event == Event.MISS:
                flapping.faults = sorted({*flapping.faults, _fault_of(alert)})

    def is_repeat_in(self, incident: Incident, alert: SlaAlert) -> bool:
        """True if the alert repeats another in this incident: one of the same SLA, on the same DAG or asset."""
        audience = self._audiences_of[incident.incident_id][0]
        return incident.incident_id in self._by_topic.get((audience, topic_of(alert)), ())

    def _is_warning_news(self, incident: Incident, warning: SlaAlert) -> bool:
        if warning.incident_id in incident.misses.open:
            return False
        if earlier := incident.warnings.open.get(warning.incident_id):
            return earlier.alert_id != warning.alert_id
        repeat_after = self._audiences.repeat_after
        if repeat_after is None or incident.has_been_quiet(repeat_after, warning.noticed_at):
            return True
        return not self.is_repeat_in(incident, warning) or topic_of(warning) in map(topic_of, incident.warnings.unsent)

    def _find_or_open(self, alert: SlaAlert, audience: Audience, position: int) -> list[Incident]:
        """
        Return the incidents that an alert joins, or else a new one. There are several only after an edit.

        :param position: The audience's place among those of the alert. The first one's incident takes the check's id.
        """
        check_id = alert.incident_id
        with_topic = self._by_topic.get((audience, topic_of(alert)), {}).values()
        with_check = [
            incident for incident in self.by_check_id[check_id] if audience in self._audiences_of[incident.incident_id]
        ]
        if by_audience := {incident.audience: incident for incident in (*with_topic, *with_check)}:
            return list(by_audience.values())
        if with_cause := self._by_cause.get((audience, self._cause_key(alert))):
            return [with_cause]
        cap = self.miss_cap if alert.event == Event.MISS else self.warning_cap
        is_storm = cap.is_reached(audience)
        if is_storm and (storm := self._storm_incidents.get((audience, alert.event))):
            return [storm]

        incident_id = stable_id(check_id, audience.key) if position else check_id
        new = Incident(incident_id, audience, shortened(alert, 1), is_storm=is_storm)
        incident = self._incidents.setdefault(incident_id, new)
        self._audiences_of.setdefault(incident_id, [audience])
        if incident.is_storm:
            self._storm_incidents[audience, alert.event] = incident
        return [incident]

    def _cause_key(self, alert: SlaAlert) -> object:
        """Return a key that alerts with the same cause share. A run is one cause, in any state and at any task."""
        if self._audiences.is_per_run:
            return alert.incident_id
        # What lost the time is a detail that may be missing, so alerts go together by what holds them up now.
        if (cause := present_cause(alert.chain) or alert.cause) is None:
            return "undiagnosed" if alert.incident_id in self._undiagnosed else alert.incident_id
        return (None, cause.dag_id, cause.run_id) if cause.run_id else (cause.kind, cause.dag_id, cause.asset)

    def _index(self, incident: Incident, alert: SlaAlert) -> None:
        incidents = self.by_check_id[alert.incident_id]
        if all(known is not incident for known in incidents):
            incidents.append(incident)
        self._by_cause.setdefault((incident.audience, self._cause_key(alert)), incident)
        if alert.event == Event.MISS:
            self._known_faults.add(_fault_key(incident, alert))
        if not self._audiences.is_per_run:
            self._index_topic(incident, topic_of(alert))

    def _index_topic(self, incident: Incident, topic: Topic) -> None:
        for audience in self._audiences_of[incident.incident_id]:
            self._by_topic[audience, topic][incident.incident_id] = incident


def _fault_key(incident: Incident, miss: SlaAlert) -> tuple[str, Topic, str]:
    return incident.incident_id, topic_of(miss), _fault_of(miss)


def _fault_of(miss: SlaAlert) -> str:
    """Return the kind of cause. Unlike ``_cause_key``, it is the same for all runs that go wrong alike."""
    if not (cause := present_cause(miss.chain) or miss.cause):
        return ""
    # A slow run is caught at any task, or before it has begun, so only a failure is told apart by its task.
    kind = CauseKind.RUNNING if cause.kind == CauseKind.QUEUED else cause.kind
    return f"{kind} {cause.dag_id} {cause.asset} {cause.task_id if kind == CauseKind.FAILED else None}"
