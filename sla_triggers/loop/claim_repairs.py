"""Finds the incidents that ended watchers left open, and whose work has since been repaired, such as by a rerun."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from functools import partial

from sla_triggers.judge.alert import SlaAlert
from sla_triggers.loop.requests import ReadRuns, UpdateBacklog
from sla_triggers.record.backlog import LeftIncident, with_incidents_claimed
from sla_triggers.record.repairs import looks_repaired, recovery_of


async def claim_repaired(
    dag_id: str, incidents: Sequence[LeftIncident], claimant: str, now: datetime
) -> list[tuple[LeftIncident, SlaAlert]]:
    """Return the incidents that the claimant, a later watcher or a monitor, is to close, each with its recovery."""
    if not incidents:
        return []
    # The first read leaves out the runs' own states, which cost a request each.
    snapshots = await _read_runs(dag_id, incidents, with_run_state=False)
    candidates = [incident for incident in incidents if looks_repaired(incident, snapshots[incident.run.run_id])]
    if not candidates:
        return []
    snapshots = await _read_runs(dag_id, candidates, with_run_state=True)
    recoveries = {}
    for incident in candidates:
        if recovery := recovery_of(incident, snapshots[incident.run.run_id]):
            recoveries[incident.incident_id] = recovery
    if not recoveries:
        return []
    backlog = await UpdateBacklog(dag_id, partial(with_incidents_claimed, recoveries.keys(), claimant, now))
    return [
        (incident, recoveries[incident.incident_id])
        for incident in backlog.incidents
        if incident.incident_id in recoveries and incident.claimed_by == claimant
    ]


def _read_runs(dag_id: str, incidents: Sequence[LeftIncident], *, with_run_state: bool) -> ReadRuns:
    plans = [incident.plan for incident in incidents]
    task_ids = frozenset(task_id for plan in plans for task_id in (*plan.upstream, *plan.loop_gates.values()))
    return ReadRuns(dag_id, frozenset(incident.run.run_id for incident in incidents), task_ids, with_run_state)
