"""One look of a monitor. It works on a copy of the state, so a look that fails half way changes nothing."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from datetime import datetime

from sla_triggers.judge.duties import (
    RUN_RECOVERY_TIMEOUT,
    calendar_of,
    next_moment,
    own_incident_id,
    own_zone,
    select_tasks,
)
from sla_triggers.judge.summary import with_labels
from sla_triggers.model.alert import SlaAlert
from sla_triggers.model.choices import Outcome, Since
from sla_triggers.model.durations import ZoneKey
from sla_triggers.model.graph import Graph
from sla_triggers.model.labels import owner_of, with_owner
from sla_triggers.model.metadata import AssetEvent, RunInfo, Schedule
from sla_triggers.model.names import some_of
from sla_triggers.model.plan import Plan
from sla_triggers.model.promise import Duty, Promise, Result, Subject
from sla_triggers.model.record import Record
from sla_triggers.model.snapshot import Snapshot
from sla_triggers.watch.messages import Link, Steps
from sla_triggers.watch.monitor.catalog import OVERLAP, Catalog
from sla_triggers.watch.monitor.causes import Causes
from sla_triggers.watch.monitor.histories import Histories

#: Failed runs that are kept in case of a repair.
_MOST_AWAITING_REPAIR = 2_000


def is_pending(duty: Duty) -> bool:
    return any(case.outcome == Outcome.PENDING for case in duty.progress.cases.values())


class MonitorLook:
    """:param clock: Gives the time of the latest answer."""

    def __init__(
        self,
        plan: Plan,
        record: Record,
        catalog: Catalog,
        histories: Histories,
        link: Link,
        clock: Callable[[], datetime],
        *,
        is_at_deadline: bool,
    ) -> None:
        assert record.monitor is not None
        self.state, self.monitor_id = record.monitor.copy(), record.run.dag_id
        self.catalog, self.link, self.causes = catalog, link, Causes(catalog, link)
        self.now, self.is_at_deadline = clock(), is_at_deadline
        self.changes_since = (self.state.read_until or self.now) - OVERLAP
        self.alerts: list[SlaAlert] = []
        #: What keeps an SLA from being watched: its name and the text, under a key that stays while the problem does.
        self.problems: dict[str, tuple[str, str]] = {}
        #: The keys of problems that this look has seen to be over.
        self.solved: set[str] = set()
        self.histories = histories
        self._reminding: set[tuple[str, Subject]] = set()
        self._plan, self._clock = plan, clock
        self._runs: dict[str, list[RunInfo]] | None = None

    @property
    def times(self) -> Snapshot:
        return Snapshot(self.now, self._clock(), {})

    def runs_of(self, dag_id: str) -> list[RunInfo]:
        if self._runs is None:
            self._runs = defaultdict(list)
            for run in self.catalog.runs.values():
                self._runs[run.dag_id].append(run)
        return self._runs.get(dag_id, [])

    def is_due(self, promise: Promise, duty: Duty) -> bool:
        moment = next_moment(promise, duty)
        return moment is not None and moment <= self.now

    def zone_for(self, promise: Promise, subject: Subject) -> Steps[ZoneKey]:
        if (zone := own_zone(promise)) is not None:
            return zone
        # A DAG's zone costs a request, which is not worth it only to word an alert.
        if subject.is_asset or not (calendar_of(promise) or promise.since == Since.SCHEDULED_START):
            return self._plan.timezone
        schedule: Schedule = yield from self.catalog.shape("schedule", subject.name)
        if schedule.has_other_zone and calendar_of(promise):
            text = f"{subject} has a time zone that Airflow's API does not tell, and the SLA has no timezone="
            self.problems[f"zone {promise.name} {subject}"] = promise.name, text
        return schedule.timezone

    def source_run(self, event: AssetEvent) -> Steps[RunInfo | None]:
        return (yield from self.catalog.run(str(event.dag_id), str(event.run_id)))

    def tasks_of(self, promise: Promise, graph: Graph) -> set[str]:
        tasks, _ = select_tasks(promise, graph)
        if tasks:
            self.solved.add(f"{promise.name} {graph.dag_id}")
        # Among the DAGs of a glob or a tag, it is normal for some to have no such task.
        if not tasks and graph.dag_id in promise.dags:
            text = f"watch={some_of(promise.tasks)} matches no task of {graph.dag_id}"
            self.problems[f"{promise.name} {graph.dag_id}"] = promise.name, text
        return tasks

    def keep(self, promise: Promise, duty: Duty, alerts: Sequence[SlaAlert]) -> None:
        state, subject = self.state, (duty.key.sla, duty.key.subject)
        if duty.open_cases and not duty.run_id and not duty.progress.closed:
            # Of the deadlines that go by in one stoppage, only the first is reminded of.
            alerts = [alert for alert in alerts if not (alert.reminder and subject in self._reminding)]
            self._reminding.add(subject)
        labels = with_owner(promise.labels, self._owner_of(duty.key.subject))
        self.alerts += (with_labels(alert, labels) for alert in alerts)
        progress = replace(duty.progress, labels=labels, remind_every=promise.remind_every)
        duty = replace(duty, progress=progress, cause=next((one.cause for one in alerts if one.cause), duty.cause))
        if progress.closed and not duty.is_reported:
            state.results.append(Result.of(duty, promise))
            duty = replace(duty, is_reported=True)
        state.duties[duty.key] = duty
        if duty.progress.closed and not duty.open_cases:
            self.drop(duty)

    def _owner_of(self, subject: Subject) -> str:
        dag_ids = [dag_id for dag_id, _ in self.causes.producers(subject.name)] if subject.is_asset else [subject.name]
        return owner_of(self.catalog.dags[one].owner for one in dag_ids if one in self.catalog.dags)

    def drop(self, duty: Duty) -> None:
        self.state.duties.pop(duty.key, None)
        if not self.state.promises[duty.key.sla].spans_runs:
            self.state.decided[duty.key] = duty.run_id or "", max(self.now, duty.key.origin)

    def unfinished(self) -> set[str]:
        return {
            own_incident_id(self.monitor_id, duty, key)
            for duty in self.state.duties.values()
            for key in duty.open_cases
            if not duty.progress.cases[key].closed
        }

    def tidy(self, selected: Collection[tuple[str, Subject]]) -> None:
        """Forget what can no longer matter."""
        state = self.state
        awaiting = sorted(
            (duty for duty in state.duties.values() if duty.is_reported), key=lambda duty: duty.key.origin
        )
        for age, duty in enumerate(reversed(awaiting)):
            if (
                age >= _MOST_AWAITING_REPAIR
                or self.now - (duty.progress.worst.missed_at or self.now) > RUN_RECOVERY_TIMEOUT
            ):
                self.drop(duty)
        state.decided = {
            key: (run_id, at)
            for key, (run_id, at) in state.decided.items()
            if at > self.changes_since - OVERLAP or (key.subject.name, run_id) in self.catalog.runs
        }
        still_open = {
            own_incident_id(self.monitor_id, duty, key) for duty in state.duties.values() for key in duty.open_cases
        }
        state.incidents = {
            cause: one for cause, one in state.incidents.items() if not still_open.isdisjoint(one.members)
        }
        if self.catalog.selection_changed:
            state.first_seen = {key: at for key, at in state.first_seen.items() if key in selected}
            in_use = self._plan.by_name.keys() | {key.sla for key in state.duties}
            state.promises = {name: promise for name, promise in state.promises.items() if name in in_use}
        state.read_until = self.now
