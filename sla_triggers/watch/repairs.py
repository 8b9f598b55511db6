"""
Closes incidents that outlive their watcher.

A watcher that ends with an open incident, such as a failure, adds it to a list that its DAG's watchers share. Each one
looks at that list when it begins and when it ends. It claims what has been repaired, takes the recovery into its own
record, and drops the incident from the list once that is delivered. So a crash can repeat a recovery, but not lose it.
"""

from __future__ import annotations

from collections.abc import Collection, Generator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any, TypeAlias

from sla_triggers.judge.repairs import left_open, may_be_repaired, recovery_of
from sla_triggers.model.alert import SlaAlert, identify
from sla_triggers.model.choices import DeliveryStatus, Event
from sla_triggers.model.incident import OpenIncident
from sla_triggers.model.plan import Plan
from sla_triggers.watch.journal import Journal
from sla_triggers.watch.messages import ReadRuns, UpdateIncidents

MOST_KEPT = 50
KEPT_FOR = timedelta(days=30)
#: After this long, a watcher that claimed an incident and never dropped it is taken to be gone.
_CLAIM_LASTS = timedelta(hours=1)
_MOST_ATTEMPTS = 3
_RETRY_PAUSE = timedelta(seconds=2)

_Steps: TypeAlias = Generator[UpdateIncidents | ReadRuns, Any, None]


class Repairs:
    def __init__(self, plan: Plan, journal: Journal, *, enabled: bool) -> None:
        self._plan, self._journal, self._record = plan, journal, journal.record
        self._enabled = enabled and any(rule.recipients.get(Event.RECOVERY) for rule in plan.rules)
        self._steps: _Steps | None = None
        self._request: UpdateIncidents | ReadRuns | None = None
        self._failures = 0
        self._dropped: set[str] = set()
        self._has_checked_at_end = False
        self.retry_at: datetime | None = None

    @property
    def busy(self) -> bool:
        return self._steps is not None or self.retry_at is not None

    def is_needed(self, *, at_end: bool) -> bool:
        return self.busy or (self._enabled and self._is_due(at_end))

    def next_request(self, now: datetime, *, at_end: bool) -> UpdateIncidents | ReadRuns | None:
        """Call it only while the record is saved."""
        if self._enabled and self._steps is None and (self.retry_at or now) <= now:
            self.retry_at = None
            if self._is_due(at_end):
                self._steps = self._check(now, at_end)
                self._request = next(self._steps)
        request, self._request = self._request, None
        return request

    def receive(self, result: Any, now: datetime) -> None:
        assert self._steps is not None
        if isinstance(result, BaseException):
            self._steps, self._failures = None, self._failures + 1
            if self._failures < _MOST_ATTEMPTS:
                self.retry_at = now + _RETRY_PAUSE
            else:
                self._enabled = False
                self._journal.warn_once("Open incidents could not be read or kept; a recovery may be lost.", result)
            return
        try:
            self._request = self._steps.send(result)
        except StopIteration:
            self._steps = None

    def _is_due(self, at_end: bool) -> bool:
        record = self._record
        if record.inherited_incidents is None or self._finished() - self._dropped:
            return True
        return at_end and not self._has_checked_at_end and bool(record.inherited_incidents or self._own())

    def _own(self) -> list[OpenIncident]:
        return left_open(self._plan, self._record)

    def _finished(self) -> set[str]:
        pending = {one.alert.incident_id for one in self._record.with_status(DeliveryStatus.PENDING)}
        return self._record.repaired.keys() - pending

    def _check(self, now: datetime, at_end: bool) -> _Steps:
        record, dag_id, finished = self._record, self._record.watched_dag_id, self._finished()
        listed = yield UpdateIncidents(dag_id, partial(updated_incidents, self._own() if at_end else [], finished, now))
        self._dropped |= finished
        watcher = record.run.dag_id, record.run.watcher_id
        ours = [
            one
            for one in listed
            if (one.run.dag_id, one.run.watcher_id) == watcher and one.incident_id not in record.repaired
        ]
        for incident, recovery in (yield from claim_repaired(dag_id, ours, identify(record.run), now)):
            self._journal.add_recovery(incident, recovery)
        if record.inherited_incidents is None:
            self._journal.inherits(len(ours))
        self._has_checked_at_end |= at_end


def claim_repaired(
    dag_id: str, incidents: Sequence[OpenIncident], claimant: str, now: datetime
) -> Generator[UpdateIncidents | ReadRuns, Any, list[tuple[OpenIncident, SlaAlert]]]:
    """Return the incidents whose recovery the claimant is now to send."""
    if incidents:
        # First without the runs' own states, which cost a request each.
        snapshots = yield _read(dag_id, incidents, with_run_state=False)
        incidents = [one for one in incidents if may_be_repaired(one, snapshots[one.run.run_id])]
    if not incidents:
        return []
    snapshots = yield _read(dag_id, incidents, with_run_state=True)
    found = {one.incident_id: alert for one in incidents if (alert := recovery_of(one, snapshots[one.run.run_id]))}
    listed = (yield UpdateIncidents(dag_id, partial(_claimed, found.keys(), claimant, now))) if found else []
    return [(one, found[one.incident_id]) for one in listed if one.incident_id in found and one.claimed_by == claimant]


def _read(dag_id: str, incidents: Sequence[OpenIncident], *, with_run_state: bool) -> ReadRuns:
    task_ids = frozenset(
        task_id for one in incidents for task_id in (*one.plan.upstream, *one.plan.loop_gates.values())
    )
    return ReadRuns(dag_id, frozenset(one.run.run_id for one in incidents), task_ids, with_run_state)


def updated_incidents(
    added: Sequence[OpenIncident], dropped: Collection[str], now: datetime, listed: Sequence[OpenIncident]
) -> list[OpenIncident]:
    merged = {one.incident_id: one for one in (*added, *listed)}
    kept = [one for one in merged.values() if one.incident_id not in dropped and now - one.missed_at < KEPT_FOR]
    return sorted(kept, key=lambda one: (one.missed_at, one.incident_id))[-MOST_KEPT:]


def _claimed(ids: Collection[str], claimant: str, now: datetime, listed: Sequence[OpenIncident]) -> list[OpenIncident]:
    return [
        replace(one, claimed_by=claimant, claimed_at=now)
        if one.incident_id in ids and (one.claimed_at is None or now - one.claimed_at > _CLAIM_LASTS)
        else one
        for one in listed
    ]
