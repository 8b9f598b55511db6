"""One look of a monitor. It works on a copy of the state, so a look that fails half way changes nothing."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from sla_triggers.facts.graph import Graph
from sla_triggers.facts.snapshot import LONG_AGO, NEVER, Instance, Snapshot
from sla_triggers.incidents.grouping import Ending, Outlook
from sla_triggers.incidents.incident import topic_of
from sla_triggers.incidents.wording import with_labels
from sla_triggers.judge.alert import About, SlaAlert
from sla_triggers.judge.deadline import Check
from sla_triggers.judge.evidence import Evidence
from sla_triggers.judge.next_look import next_look
from sla_triggers.judge.result import Result
from sla_triggers.judge.set_deadline import described, reminder_hours
from sla_triggers.judge.verdict import judge
from sla_triggers.loop.asking import if_time_allows
from sla_triggers.loop.requests import Link, Steps
from sla_triggers.monitor.catalog import OVERLAP, Catalog
from sla_triggers.monitor.causes import Causes, Chain
from sla_triggers.monitor.histories import Histories
from sla_triggers.monitor.journal import Problem
from sla_triggers.monitor.schedules import Schedules
from sla_triggers.record.monitor_record import MonitorRecord, MonitorState, Owed, Subject
from sla_triggers.spec.business_hours import Limit
from sla_triggers.spec.choices import Event, Outcome, Since
from sla_triggers.spec.labels import owner_of, with_owner
from sla_triggers.spec.plan import Plan, Rule
from sla_triggers.spec.time_of_day import TimeOfDay, in_zone
from sla_triggers.text.durations import ANY_TIME, LONGEST, ZoneKey, format_local, zone_key, zone_of
from sla_triggers.text.ids import hashed
from sla_triggers.text.names import some_of

#: Of the runs of one DAG that have failed or never came, this many are kept for one SLA, in case of a repair.
_MOST_STALLED = 20
_owner_of = functools.lru_cache(maxsize=1_000)(owner_of)


def due_of(rule: Rule, zone: ZoneKey) -> TimeOfDay | Limit:
    """Return when an SLA is due, in a DAG's zone unless it has its own. A learned limit is yet to be filled in."""
    if rule.time_of_day:
        return in_zone(rule.time_of_day, zone_of(zone))
    return Limit(rule.within or LONGEST, rule.during and in_zone(rule.during, zone_of(zone)))


def own_zone(rule: Rule) -> ZoneKey | None:
    calendar = rule.time_of_day or rule.during
    return zone_key(calendar.timezone, ANY_TIME) if calendar and calendar.timezone else None


def next_moment(owed: Owed) -> datetime | None:
    return next_look(LONGEST, {"": owed.progress})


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
        #: By their own incident ids, the misses that have ended in this look.
        self.ended: dict[str, Ending] = {}
        self._undiagnosed: set[str] = set()
        self._has_changed = False
        self._reminding: set[tuple[str, Subject]] = set()
        self._plan, self.clock, self._at_risk = plan, clock, record.at_risk()

    def is_due(self, owed: Owed) -> bool:
        return (next_moment(owed) or NEVER) <= self.now

    def diagnose(self, owed: Owed, search: Steps[Chain]) -> Steps[Chain]:
        """Return no cause if the time for causes has run out."""
        if (chain := (yield from if_time_allows(search, None))) is None:
            self._undiagnosed.update(hashed(*owed.identity(self.monitor_id), key) for key in owed.progress.checks)
        return chain or ()

    def zone_for(self, rule: Rule, subject: Subject) -> Steps[ZoneKey]:
        if (zone := own_zone(rule)) is not None:
            return zone
        # A DAG's zone costs a request, which is not worth it only to word an alert.
        if subject.is_asset or not (rule.during or rule.days_off or rule.since == Since.SCHEDULED_START):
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
            LONGEST,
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
            producer = next((dag_id for dag_id, _ in self.catalog.producers(subject.name)), self.monitor_id)
            return About(identity, self.monitor_id, None, self.link(producer, None, None), zone, subject.name, work)
        return About(identity, subject.name, None, self.link(subject.name, None, None), zone, None, work)

    def judge(self, rule: Rule, owed: Owed, evidence: Evidence) -> tuple[Owed, Sequence[SlaAlert]]:
        """A check that failed is judged again, in case it has been repaired."""
        about, before = self.about(rule, owed), reopened(owed).progress
        verdict = judge(rule, before, evidence, about)
        recovered = {alert.incident_id for alert in verdict.alerts if alert.event == Event.RECOVERY}
        still_open = frozenset(
            key
            for key, check in verdict.progress.checks.items()
            if check.outcome == Outcome.MISSED
            and not before.checks.get(key, Check()).closed
            and hashed(*about.identity, key) not in recovered
        )
        return owed.but(progress=verdict.progress, open_checks=still_open), verdict.alerts

    def keep(self, rule: Rule, owed: Owed, alerts: Sequence[SlaAlert] = ()) -> None:
        subject, is_closed = owed.key.subject, owed.progress.closed
        self._has_changed |= bool(owed.open_checks or alerts)
        if owed.open_checks and not is_closed:
            # Of the deadlines that go by in one outage, only the first is reminded of.
            alerts = [alert for alert in alerts if not (alert.reminder and owed.key[:2] in self._reminding)]
            self._reminding.add(owed.key[:2])
        dag_ids = [dag_id for dag_id, _ in self.catalog.producers(subject.name)] if subject.is_asset else [subject.name]
        dags = self.catalog.dags
        labels = with_owner(rule.labels, _owner_of(tuple(dags[one].owner for one in dag_ids if one in dags)))
        producers = tuple(sorted(set(dag_ids))) if subject.is_asset else ()
        self.alerts += (with_labels(replace(alert, producers=producers), labels) for alert in alerts)
        progress = described(owed.progress, rule).but(labels=labels)
        if owed.open_checks and rule.remind_every:
            zone = progress.timezone or "UTC"
            in_its_zone = replace(rule, days_off=rule.days_off and rule.days_off._replace(timezone=zone))
            hours = reminder_hours(in_its_zone, due_of(rule, zone), self.now)
            progress = progress.but(reminder_hours=hours)
        owed = owed.but(progress=progress, cause=next((one.cause for one in alerts if one.cause), owed.cause))
        if is_closed and not owed.is_reported:
            self.results.append(owed.result(closed=True))
        if is_closed and not owed.open_checks:
            self.drop(owed)
        else:
            self.state.owed[owed.key] = owed.but(is_reported=True) if is_closed else owed

    def drop(self, owed: Owed) -> None:
        self.state.owed.pop(owed.key, None)
        if not owed.is_update:
            self.state.decided[owed.key] = owed.run_id or "", max(self.now, owed.key.origin)

    def give_up(self, owed: Owed, ending: Ending) -> None:
        """Stop following it, though its work has not recovered. A miss stays in the reports."""
        self.ended |= dict.fromkeys(owed.incident_ids(self.monitor_id), ending)
        if self._at_risk:
            self.ended |= dict.fromkeys(sorted(self._at_risk.keys() & owed.pending_ids(self.monitor_id)), ending)
        if owed.open_checks and not owed.is_reported:
            self.results.append(owed.result(closed=True))
        self._has_changed |= bool(owed.open_checks)
        self.drop(owed)

    def conclude(self, before: MonitorState, judged_until: datetime) -> Outlook:
        """Forget what can no longer matter, and return what the incidents need to know."""
        state = self.state
        state.decided = {
            key: (run_id, at)
            for key, (run_id, at) in state.decided.items()
            if at > self.changes_since - OVERLAP or (key.subject.name, run_id) in self.catalog.runs
        }
        state.read_until = max(judged_until, state.read_until or self.now)
        if not (self._has_changed or self.results):
            return Outlook(self.clock(), ended=self.ended, lapsed=self._lapsed_warnings())
        self._give_up_stalled()
        were_open, are_open = (
            {one: owed for owed in own.owed.values() if owed.open_checks for one in owed.incident_ids(self.monitor_id)}
            for own in (before, state)
        )
        stalled = {own_id: run_in_words(owed) for own_id, owed in are_open.items() if owed.is_stalled}
        return Outlook(
            self.clock(),
            None,
            dict.fromkeys(sorted(were_open.keys() - are_open.keys()), Ending()) | self.ended,
            stalled,
            self._undiagnosed,
            self._lapsed_warnings(),
        )

    def _lapsed_warnings(self) -> set[str]:
        lapsed, topics = set(self._at_risk), set(map(topic_of, self._at_risk.values()))
        for key, owed in self.state.owed.items() if lapsed else ():
            if (key.sla, key.subject.name) in topics:
                lapsed.difference_update(owed.pending_ids(self.monitor_id))
        return lapsed

    def _give_up_stalled(self) -> None:
        """A failed run stops being outstanding once a later run meets its SLA."""
        met = {(one.name, one.dag_id): one for one in sorted(self.results, key=_origin_of) if one.outcome == "met"}
        waiting: dict[tuple[str, Subject], list[Owed]] = defaultdict(list)
        for owed in sorted(
            (one for one in self.state.owed.values() if one.open_checks), key=lambda one: one.key.origin
        ):
            sla, subject, origin, _ = owed.key
            later = met.get((sla, subject.name)) if owed.is_stalled and owed.run_id else None
            if later and _origin_of(later) > origin:
                text = f'{subject}: a later run has met SLA "{sla}". Run {later.run_id}.'
                self.give_up(owed, Ending(text, run_in_words(owed)))
            elif owed.is_stalled or owed.is_update:
                waiting[sla, subject].append(owed)
        # The first is reminded of, and the latest show when the outage is over.
        for owed in (one for own in waiting.values() for one in own[1 : 1 - _MOST_STALLED]):
            self.give_up(owed, Ending(None, None if owed.is_update else run_in_words(owed)))


def _origin_of(result: Result) -> datetime:
    return result.counted_from or LONG_AGO


def run_in_words(owed: Owed) -> str:
    if owed.run_id:
        return f"run {owed.run_id} of {owed.key.subject}"
    return f"the run of {owed.key.subject} for {format_local(owed.key.origin, owed.progress.timezone or 'UTC')}"


def reopened(owed: Owed) -> Owed:
    if not any(owed.progress.checks[key].closed for key in owed.open_checks):
        return owed
    checks = {
        key: one.but(closed=False) if key in owed.open_checks else one for key, one in owed.progress.checks.items()
    }
    return owed.but(progress=owed.progress.but(checks=checks))
