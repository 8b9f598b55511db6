"""Drives ``SlaDeadlineTrigger`` in someone else's operator: one SLA, with no stored record and no callbacks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from sla_triggers.facts.snapshot import LONG_AGO, Instance, Run, Snapshot
from sla_triggers.loop.requests import Load, Loaded, Operation, Read, Start, StartReason
from sla_triggers.record.trigger_events import dump_outcome
from sla_triggers.runtime.driving import drive_async, loop_for
from sla_triggers.runtime.poller import shared_poller
from sla_triggers.spec.choices import Event, Outcome, Place
from sla_triggers.spec.plan import Options, Plan, Rule
from sla_triggers.text.names import short_list


class StandaloneDriver:
    def __init__(self, dag_id: str, run_id: str, task_ids: Sequence[str], deadline: datetime) -> None:
        self._tasks = frozenset(task_ids)
        # The run's real start is not known, so the run starts LONG_AGO and the limit reaches from then to the deadline.
        rule = Rule("deadline", tuple(sorted(self._tasks)), self._tasks, within=deadline - LONG_AGO)
        # The event is due at the miss, so there is no waiting for a recovery.
        self._plan = Plan((rule,), upstream={}, options=Options(stale_after=None, recovery_timeout=timedelta(0)))
        self._run = Run(dag_id, run_id, watcher_id="", run_type="manual", started_at=LONG_AGO, scheduled_start=LONG_AGO)
        self._snapshot: Snapshot | None = None

    async def run(self, log: Any) -> dict[str, Any]:
        """Return the event's payload."""
        loop = loop_for(self._plan, Start(Place.TRIGGERER, StartReason.DEFERRED))
        await drive_async(loop, self._perform, log, send_metrics=False)
        record, snapshot = loop.record, self._snapshot
        assert record and snapshot
        if absent := sorted(self._tasks - snapshot.tasks.keys()):
            log.warning("Run %s of %s has no task %s.", self._run.run_id, self._run.dag_id, short_list(absent))
        late = next((alert.tasks for alert in record.outbox.alerts if alert.event == Event.MISS), ())
        (deadline,) = record.deadlines.values()
        check = deadline.worst
        if absent and all(task.task_id in absent for task in late):  # Such as a typo, or a group's id.
            check, late = check.replace(outcome=Outcome.UNKNOWN, reason=f"the run has no task {short_list(absent)}"), ()
        return dump_outcome(check, snapshot.received_at, late, absent)

    async def _perform(self, request: Operation[Any]) -> Loaded | Snapshot | None:
        if isinstance(request, Load):
            return Loaded(self._run, None)
        if not isinstance(request, Read):
            return None
        snapshot = self._snapshot = await shared_poller().look(request)
        # Nothing has checked these ids, so a task that is not there counts as not started, never as removed.
        tasks = {task_id: snapshot.tasks.get(task_id) or [Instance(task_id)] for task_id in self._tasks}
        return replace(snapshot, tasks=tasks)
