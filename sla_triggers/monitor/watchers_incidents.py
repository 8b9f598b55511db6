"""Sends the recovery of an incident that a watcher left open, without waiting for that DAG's next watcher."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime

from sla_triggers.judge.alert import id_in_run
from sla_triggers.loop.claim_repairs import claim_repaired
from sla_triggers.loop.requests import UpdateBacklog
from sla_triggers.record.backlog import Backlog, BacklogChange, LeftIncident
from sla_triggers.record.journal import Journal
from sla_triggers.spec.choices import Event


class WatchersIncidents:
    def __init__(self, journal: Journal, clock: Callable[[], datetime]) -> None:
        self._journal, self._record, self._clock = journal, journal.record, clock
        #: The DAGs in which a cleared run has succeeded since their backlogs were last read.
        self.repaired_dag_ids: set[str] = set()
        self._dropped_from_backlog: set[str] = set()

    async def close_repaired(self) -> None:
        record = self._record
        dag_ids, self.repaired_dag_ids = self.repaired_dag_ids, set()
        # An incident leaves its backlog only once the saved record shows its recovery as sent.
        sent_ids = record.repaired.keys() - record.outbox.pending_incident_ids - self._dropped_from_backlog
        sent = [] if self._journal.unsaved else [record.repaired[incident_id] for incident_id in sent_ids]
        for dag_id in sorted(dag_ids | {incident.dag_id for incident in sent}):
            closed_ids = frozenset(incident.incident_id for incident in sent if incident.dag_id == dag_id)
            change = BacklogChange(closed_incidents=closed_ids)
            backlog = await UpdateBacklog(dag_id, change.apply)
            self._dropped_from_backlog |= closed_ids
            repaired = await claim_repaired(dag_id, self._closable(backlog), id_in_run(record.run), self._clock())
            for incident, recovery in repaired:
                self._journal.add_recovery(incident, recovery)

    def _closable(self, backlog: Backlog) -> list[LeftIncident]:
        """A plain callback is in the watched DAG's file, so an incident that has one is left to the next watcher."""
        with_undelivered_miss = {delivery.alert.incident_id for delivery in backlog.undelivered}
        return [
            incident
            for incident in backlog.incidents
            if incident.incident_id not in self._record.repaired.keys() | with_undelivered_miss
            and all(recipient.path for recipient in incident.rule.callbacks(Event.RECOVERY))
        ]
