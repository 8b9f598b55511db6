"""Finds which of the incidents that watchers left open have been repaired. Later watchers ask, and so do monitors."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from functools import partial

from sla_triggers.judge.alert import SlaAlert
from sla_triggers.loop.requests import ReadRuns, Steps, UpdateBacklog
from sla_triggers.record.backlog import OpenIncident
from sla_triggers.record.handover import with_incidents_claimed
from sla_triggers.record.repairs import may_be_repaired, recovery_of


def claim_repaired(
    dag_id: str, incidents: Sequence[OpenIncident], claimant: str, now: datetime
) -> Steps[list[tuple[OpenIncident, SlaAlert]]]:
    """Return the incidents whose recovery the claimant is now to send."""
    if incidents:
        # First without the runs' own states, which cost a request each.
        snapshots = yield _read(dag_id, incidents, with_run_state=False)
        incidents = [one for one in incidents if may_be_repaired(one, snapshots[one.run.run_id])]
    if not incidents:
        return []
    snapshots = yield _read(dag_id, incidents, with_run_state=True)
    found = {one.incident_id: alert for one in incidents if (alert := recovery_of(one, snapshots[one.run.run_id]))}
    if not found:
        return []
    backlog = yield UpdateBacklog(dag_id, partial(with_incidents_claimed, found.keys(), claimant, now))
    return [
        (one, found[one.incident_id])
        for one in backlog.incidents
        if one.incident_id in found and one.claimed_by == claimant
    ]


def _read(dag_id: str, incidents: Sequence[OpenIncident], *, with_run_state: bool) -> ReadRuns:
    task_ids = frozenset(
        task_id for one in incidents for task_id in (*one.plan.upstream, *one.plan.loop_gates.values())
    )
    return ReadRuns(dag_id, frozenset(one.run.run_id for one in incidents), task_ids, with_run_state)
