"""One look of a monitor. It works on a copy of the state, so a look that fails half way changes nothing."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple

from sla_triggers.judge.evidence import Evidence
from sla_triggers.judge.next_look import next_look
from sla_triggers.judge.summary import with_labels
from sla_triggers.judge.verdict import judge
from sla_triggers.loop.requests import Link, Steps
from sla_triggers.model.alert import About, SlaAlert, hashed
from sla_triggers.model.business_hours import Limit
from sla_triggers.model.choices import Event, Outcome, Since
from sla_triggers.model.durations import ANY_TIME, LONGEST, ZoneKey, zone_key, zone_of
from sla_triggers.model.graph import Graph
from sla_triggers.model.labels import owner_of, with_owner
from sla_triggers.model.metadata import RunInfo
from sla_triggers.model.monitor_record import MonitorRecord, Owed, Subject
from sla_triggers.model.names import some_of
from sla_triggers.model.plan import Plan, Rule
from sla_triggers.model.result import Result
from sla_triggers.model.snapshot import NEVER, Instance, Snapshot
from sla_triggers.model.time_of_day import TimeOfDay, in_zone
from sla_triggers.monitor.catalog import OVERLAP, Catalog
from sla_triggers.monitor.causes import Causes
from sla_triggers.monitor.histories import Histories
from sla_triggers.monitor.journal import Problem
from sla_triggers.monitor.schedules import Schedules

#: How long a run that is late or has failed can still get its recovery.
RUN_RECOVERY_TIMEOUT = timedelta(days=7)
#: Failed runs that are kept in case of a repair.
_MOST_AWAITING_REPAIR = 2_000


def due_of(rule: Rule, zone: ZoneKey) -> TimeOfDay | Limit:
    """Return when an SLA is due, in a DAG's zone unless it has its own. A learned limit is yet to be filled in."""
    if rule.time_of_day:
        return in_zone(rule.time_of_day, zone_of(zone))
    return Limit(rule.within or LONGEST, rule.during and in_zone(rule.during, zone_of(zone)))


def own_zone(rule: Rule) -> ZoneKey | None:
    calendar = rule.time_of_day or rule.during
    return zone_key(calendar.timezone, ANY_TIME) if calendar and calendar.timezone else None


def recovery_timeout_of(rule: Rule) -> timedelta:
    return LONGEST if rule.spans_runs else RUN_RECOVERY_TIMEOUT


def next_moment(rule: Rule, owed: Owed) -> datetime | None:
    return next_look(recovery_timeout_of(rule), {rule.name: owed.progress})


class Knowledge(NamedTuple):
    """What outlasts a look, though it is not stored."""

    catalog: Catalog
    schedules: Schedules
    histories: Histories
    link: Link


class Look:
    """:param clock: Gives the time of the latest answer."""

    def __init__(self, plan: Plan, record: MonitorRecord, known: Knowledge, clock: Callable[[], datetime]) -> None:
        self.state, self.monitor_id = record.state.copy(), record.run.dag_id
        self.catalog, self.schedules, self.histories, self.link = known
        self.now, self.causes = clock(), Causes(known.catalog, known.link)
        self.changes_since = (self.state.read_until or self.now) - OVERLAP
        self.alerts: list[SlaAlert] = []
        self.results: list[Result] = []
        #: By key: what keeps an SLA from being watched, or None where that has been seen to be over.
        self.problems: dict[str, Problem | None] = {}
        self._reminding: set[tuple[str, Subject]] = set()
        self._plan, self.clock = plan, clock

    @cached_property
    def _runs(self) -> dict[str, list[RunInfo]]:
        runs = defaultdict(list)
        for run in self.catalog.runs.values():
            runs[run.dag_id].append(run)
        return runs

    def runs_of(self, dag_id: str) -> list[RunInfo]:
        return self._runs.get(dag_id, [])

    def is_due(self, rule: Rule, owed: Owed) -> bool:
        return (next_moment(rule, owed) or NEVER) <= self.now

    def zone_for(self, rule: Rule, subject: Subject) -> Steps[ZoneKey]:
        if (zone := own_zone(rule)) is not None:
            return zone
        # A DAG's zone costs a request, which is not worth it only to word an alert.
        if subject.is_asset or not (rule.during or rule.since == Since.SCHEDULED_START):
            return self._plan.timezone
        return (yield from self.schedules.of(subject.name, self.now)).timezone

    def evidence(
        self,
        rule: Rule,
        owed: Owed,
        work: Instance | tuple[Graph, Mapping[str, Sequence[Instance]]],
        run_state: str | None = None,
    ) -> Evidence:
        """:param work: The work as one piece, or a run's graph and tasks."""
        whole, graph, tasks = (work, Graph("", {}, {}), {}) if isinstance(work, Instance) else (None, *work)
        restarted = {  # Airflow overwrites their start at each poke.
            name: [one._replace(start_is_first=False) for one in tasks[name]]
            for name in graph.rescheduling & tasks.keys()
        }
        return Evidence(
            Snapshot(self.now, self.clock(), {**tasks, **restarted}, run_state),
            owed.key.origin,
            recovery_timeout_of(rule),
            graph.upstream,
            graph.loop_gates,
            from_outside=True,
            fail_fast=graph.fail_fast,
            whole=whole,
            poke_interval=self._plan.options.poke_interval,
        )

    def about(self, rule: Rule, owed: Owed) -> About:
        subject, identity, zone = owed.key.subject, owed.identity(self.monitor_id), self._plan.timezone
        if not owed.is_update:
            return About(identity, subject.name, owed.run_id, self.link(subject.name, owed.run_id, None), zone)
        work = f"{some_of(rule.watch, 3)} of {subject}" if rule.watch else str(subject)
        if subject.is_asset:
            return About(identity, self.monitor_id, None, "", zone, subject.name, work)
        return About(identity, subject.name, None, "", zone, None, work)

    def judge(self, rule: Rule, owed: Owed, evidence: Evidence) -> tuple[Owed, Sequence[SlaAlert]]:
        """A check that failed is judged again, in case it has been repaired."""
        about, before = self.about(rule, owed), reopened(owed).progress
        verdict = judge(rule, before, evidence, about)
        recovered = {alert.incident_id for alert in verdict.alerts if alert.event == Event.RECOVERY}
        still_open = frozenset(
            key
            for key, check in verdict.progress.checks.items()
            if check.outcome == Outcome.MISSED
            and not before.checks[key].closed
            and hashed(*about.identity, key) not in recovered
        )
        return owed.but(progress=verdict.progress, open_checks=still_open), verdict.alerts

    def keep(self, rule: Rule, owed: Owed, alerts: Sequence[SlaAlert] = ()) -> None:
        subject = owed.key.subject
        if owed.open_checks and not owed.run_id and not owed.progress.closed:
            # Of the deadlines that go by in one stoppage, only the first is reminded of.
            alerts = [alert for alert in alerts if not (alert.reminder and owed.key[:2] in self._reminding)]
            self._reminding.add(owed.key[:2])
        dag_ids = [dag_id for dag_id, _ in self.catalog.producers(subject.name)] if subject.is_asset else [subject.name]
        labels = with_owner(
            rule.labels, owner_of(self.catalog.dags[one].owner for one in dag_ids if one in self.catalog.dags)
        )
        self.alerts += (with_labels(alert, labels) for alert in alerts)
        progress = replace(owed.progress, labels=labels, remind_every=rule.remind_every, target=rule.target)
        owed = owed.but(progress=progress, cause=next((one.cause for one in alerts if one.cause), owed.cause))
        if progress.closed and not owed.is_reported:
            self.results.append(owed.result(closed=True))
        self.state.owed[owed.key] = owed.but(is_reported=owed.is_reported or progress.closed)
        if progress.closed and not owed.open_checks:
            self.drop(owed)

    def drop(self, owed: Owed) -> None:
        self.state.owed.pop(owed.key, None)
        if not owed.is_update:
            self.state.decided[owed.key] = owed.run_id or "", max(self.now, owed.key.origin)

    def open_incidents(self, *, only_unfinished: bool = False) -> set[str]:
        """Return the own incident ids of the misses that have not recovered."""
        return {
            hashed(*owed.identity(self.monitor_id), key)
            for owed in self.state.owed.values()
            for key in owed.open_checks
            if not (only_unfinished and owed.progress.checks[key].closed)
        }

    def tidy(self, selected: Collection[tuple[str, Subject]]) -> None:
        """Forget what can no longer matter."""
        state = self.state
        awaiting = sorted((one for one in state.owed.values() if one.is_reported), key=lambda one: one.key.origin)
        for age, owed in enumerate(reversed(awaiting)):
            missed_at = owed.progress.worst.missed_at or self.now
            if age >= _MOST_AWAITING_REPAIR or self.now - missed_at > RUN_RECOVERY_TIMEOUT:
                self.drop(owed)
        state.decided = {
            key: (run_id, at)
            for key, (run_id, at) in state.decided.items()
            if at > self.changes_since - OVERLAP or (key.subject.name, run_id) in self.catalog.runs
        }
        still_open = self.open_incidents() if state.incidents else set()
        state.incidents = {
            cause: one for cause, one in state.incidents.items() if not still_open.isdisjoint(one.members)
        }
        if self.catalog.selection_changed:
            state.first_seen = {key: at for key, at in state.first_seen.items() if key in selected}
            in_use = self._plan.by_name.keys() | {key.sla for key in state.owed}
            state.rules = {name: rule for name, rule in state.rules.items() if name in in_use}
        state.read_until = self.now


def reopened(owed: Owed) -> Owed:
    if not any(owed.progress.checks[key].closed for key in owed.open_checks):
        return owed
    checks = {
        key: one.but(closed=False) if key in owed.open_checks else one for key, one in owed.progress.checks.items()
    }
    return owed.but(progress=replace(owed.progress, checks=checks))
