"""One look of a monitor. It works on copies of what it changes, so a look that fails half way changes nothing."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from sla_triggers.facts.graph import Graph
from sla_triggers.facts.metadata import RunInfo
from sla_triggers.facts.snapshot import LONG_AGO, NEVER, Instance, Snapshot
from sla_triggers.incidents.grouping import Ending, LookFacts
from sla_triggers.incidents.incident import Topic, topics_of
from sla_triggers.incidents.silence import Silence
from sla_triggers.incidents.wording import with_labels
from sla_triggers.judge.alert import SlaAlert, WorkNames, copy_of
from sla_triggers.judge.cause import Chain
from sla_triggers.judge.deadline import EMPTY, Coverage, Deadline, Subject
from sla_triggers.judge.evidence import Evidence
from sla_triggers.judge.next_look import next_look
from sla_triggers.judge.result import Result, with_miss_noted
from sla_triggers.judge.set_deadline import reminder_hours, with_current_settings
from sla_triggers.judge.verdict import Verdict, judge
from sla_triggers.loop.coroutines import Steps
from sla_triggers.loop.reader import if_time_allows
from sla_triggers.loop.requests import Link
from sla_triggers.monitor.catalog import OVERLAP, Catalog
from sla_triggers.monitor.causes import CauseSearch, Explanation
from sla_triggers.monitor.histories import Histories
from sla_triggers.monitor.look_results import LookResults
from sla_triggers.monitor.read_work import trusted_end
from sla_triggers.monitor.schedules import Schedules
from sla_triggers.monitor.supply import Supply
from sla_triggers.monitor.upstream import Awaited
from sla_triggers.record.journal import Journal
from sla_triggers.record.problems import Problem
from sla_triggers.spec.business_hours import Limit
from sla_triggers.spec.choices import Event, Since
from sla_triggers.spec.labels import owner_of, with_owner
from sla_triggers.spec.plan import Rule
from sla_triggers.spec.time_of_day import TimeOfDay, with_default_zone
from sla_triggers.text.durations import ANY_TIME, LONGEST_DURATION, ZoneKey, format_local, zone_key, zone_of
from sla_triggers.text.ids import stable_id
from sla_triggers.text.names import short_list

#: Of one SLA's runs of one DAG that have failed, never came or wait to be rerun, this many misses are followed.
_MOST_KEPT_FOR_REPAIR = 20
#: Of a paused DAG's queued runs, this many misses are followed. Few are enough, as Airflow starts such runs in order.
_MOST_KEPT_IN_QUEUE = 5
_owner_of = functools.lru_cache(maxsize=1_000)(owner_of)


def due_of(rule: Rule, zone: ZoneKey) -> TimeOfDay | Limit:
    """Return when an SLA is due, in a DAG's zone unless it has its own. A learned limit is yet to be filled in."""
    if rule.time_of_day:
        return with_default_zone(rule.time_of_day, zone_of(zone))
    return Limit(rule.within or LONGEST_DURATION, rule.during and with_default_zone(rule.during, zone_of(zone)))


def own_zone(rule: Rule) -> ZoneKey | None:
    calendar = rule.time_of_day or rule.during
    return zone_key(calendar.timezone, ANY_TIME) if calendar and calendar.timezone else None


def with_days_off_in(zone: ZoneKey, rule: Rule) -> Rule:
    """One SLA covers DAGs in many zones, and its days off are those of each DAG's own zone."""
    return replace(rule, days_off=rule.days_off._replace(timezone=zone)) if rule.days_off else rule


def next_look_at(deadline: Deadline) -> datetime | None:
    return next_look(LONGEST_DURATION, [deadline])


class Look:
    """:param clock: Gives the time at which Airflow last answered a request."""

    def __init__(
        self, journal: Journal, catalog: Catalog, histories: Histories, link: Link, clock: Callable[[], datetime]
    ) -> None:
        record = self._record = journal.record
        self._journal, self._plan, self.link = journal, journal.plan, link
        self.catalog, self.schedules, self.histories = catalog, Schedules(catalog), histories
        self.clock, self.now = clock, clock()
        self.monitor_id, self.rules = record.run.dag_id, record.monitor.rules
        #: All that happened before this moment was judged by earlier looks. None at a monitor's very first look.
        self.read_until = record.monitor.read_until
        self.changes_since = (self.read_until or self.now) - OVERLAP
        self.deadlines, self.decided = dict(record.deadlines), dict(record.monitor.decided)
        self.queue_given_up_until = {key.coverage: key.origin for key in record.monitor.queue_given_up_until}
        self.first_seen, self.has_given_timezone = record.monitor.first_seen, journal.plan.has_given_timezone
        #: What ``if_paused="ignore"`` leaves out, and what it has stopped leaving out in this look.
        self.paused, self.unpaused = set(record.monitor.paused), set[Coverage]()

        self.alerts: list[SlaAlert] = []
        self.results = LookResults()
        #: By key: what keeps an SLA from being watched, or None if that has been seen to be over.
        self.problems: dict[str, Problem | None] = {}
        #: By check id, the misses and warnings that have ended in this look with no recovery from the judge.
        self.ended: dict[str, Ending] = {}
        #: By check id, the SLA and the deadline of each alert.
        self._origins: dict[str, tuple[Rule, Deadline]] = {}
        self._open_warnings = record.open_warnings()
        self._undiagnosed: set[str] = set()
        self._explanations: dict[Awaited, Explanation] = {}
        self._affects_incidents = False
        self._reminded_of: set[Coverage] = set()

    def is_due(self, deadline: Deadline) -> bool:
        return (next_look_at(deadline) or NEVER) <= self.now

    def cause_search(self, since: datetime, supply: Supply | None = None) -> CauseSearch:
        return CauseSearch(self.catalog, self.link, self.now, since, supply, self._explanations)

    async def diagnose(self, deadline: Deadline, search: Steps[Chain]) -> Chain:
        """Return the search's chain of causes, or none if the time for causes has run out or the search fails."""
        try:
            chain = await if_time_allows(search)
        except Exception as error:
            chain = None
            self._journal.warn_once("The search for an alert's cause failed.", error)
        if chain is None:
            self._undiagnosed.update(map(deadline.id_of, deadline.checks))
        return chain or ()

    async def zone_for(self, rule: Rule, subject: Subject) -> ZoneKey:
        if (zone := own_zone(rule)) is not None:
            return zone
        # A DAG's zone costs a request, which is not worth it only to word an alert.
        if subject.is_asset or not (rule.during or rule.days_off or rule.since == Since.SCHEDULED_START):
            return self._plan.timezone
        return (await self.schedules.of(subject.name, self.now)).timezone

    def evidence_of_whole(self, deadline: Deadline, whole: Instance, run_state: str | None = None) -> Evidence:
        """:param whole: Stands for all of the work, so that no task has to be read."""
        snapshot = Snapshot(self.now, self.clock(), {}, run_state)
        poke_interval = self._plan.options.poke_interval
        return Evidence(
            snapshot, deadline.key.origin, LONGEST_DURATION, from_outside=True, whole=whole, poke_interval=poke_interval
        )

    def evidence_of_tasks(
        self, deadline: Deadline, run: RunInfo, graph: Graph, tasks: Mapping[str, Sequence[Instance]]
    ) -> Evidence:
        # Airflow overwrites the start of a rescheduled sensor at each poke.
        sensors = {
            task_id: [instance._replace(start_is_first=False) for instance in tasks[task_id]]
            for task_id in graph.rescheduling & tasks.keys()
        }
        return Evidence(
            Snapshot(self.now, self.clock(), {**tasks, **sensors}, run.state),
            deadline.key.origin,
            LONGEST_DURATION,
            graph.upstream,
            graph.loop_gates,
            from_outside=True,
            fail_fast=graph.fail_fast,
            poke_interval=self._plan.options.poke_interval,
            sensors=graph.sensors,
            run_ended_at=trusted_end(run),
        )

    def about(self, rule: Rule, deadline: Deadline) -> WorkNames:
        subject, zone = deadline.key.subject, self._zone_of_alerts(rule, deadline)
        if not deadline.is_update:
            return WorkNames(subject.name, deadline.run_id, self.link(subject.name, deadline.run_id, None), zone)
        work = f"{short_list(rule.watch, 3)} of {subject}" if rule.watch else str(subject)
        if not subject.is_asset:
            return WorkNames(subject.name, None, self.link(subject.name, None, None), zone, update=work)
        producer = next(iter(self.catalog.producer_dags(subject.name)), self.monitor_id)
        return WorkNames(self.monitor_id, None, self.link(producer, None, None), zone, asset=subject.name, update=work)

    def _zone_of_alerts(self, rule: Rule, deadline: Deadline) -> ZoneKey:
        """A plain limit on runs has no zone of its own. It takes its DAG's, or the monitor's if that is only UTC."""
        zone = deadline.timezone or self._plan.timezone
        if rule.time_of_day or rule.during or rule.days_off or deadline.is_update:
            return zone
        if graph := self.catalog.definition(deadline.key.subject.name).graph:
            zone = graph.timezone
        return self._plan.timezone if zone in ("UTC", 0) else zone

    def judge(self, rule: Rule, deadline: Deadline, evidence: Evidence) -> Verdict:
        """A miss that was closed is judged again, in case its work has been repaired."""
        return judge(rule, deadline.reopened(), evidence, self.about(rule, deadline))

    def judge_whole(self, rule: Rule, deadline: Deadline, whole: Instance, run_state: str | None = None) -> Verdict:
        return self.judge(rule, deadline, self.evidence_of_whole(deadline, whole, run_state))

    def keep(self, rule: Rule, deadline: Deadline, alerts: Sequence[SlaAlert] = ()) -> None:
        """Take a deadline as it now stands, with its new alerts. Drop it if nothing more can happen to it."""
        subject, is_closed = deadline.key.subject, deadline.closed
        self._affects_incidents |= bool(deadline.open_misses or alerts)
        if deadline.open_misses and not is_closed and self._may_have_been_told(rule, deadline):
            # Of the deadlines that go by in one outage, only the first is reminded of.
            if (deadline.sla, subject) in self._reminded_of:
                alerts = [alert for alert in alerts if not alert.reminder]
            self._reminded_of.add((deadline.sla, subject))

        dag_ids = self.catalog.producer_dags(subject.name) if subject.is_asset else [subject.name]
        owners = tuple(self.catalog.dags[dag_id].owner for dag_id in dag_ids if dag_id in self.catalog.dags)
        labels = with_owner(rule.labels, _owner_of(owners))
        producers = tuple(sorted(set(dag_ids))) if subject.is_asset else ()
        self.alerts += (copy_of(_with_id_per_deadline(alert), producers=producers, labels=labels) for alert in alerts)
        self._origins |= {alert.incident_id: (rule, deadline) for alert in alerts}

        cause = next((alert.cause for alert in alerts if alert.cause), deadline.cause)
        deadline = with_current_settings(deadline, rule).replace(labels=labels, cause=cause, producers=producers)
        if deadline.open_misses and rule.remind_every:
            zone = deadline.timezone or "UTC"
            hours = reminder_hours(with_days_off_in(zone, rule), due_of(rule, zone), self.now)
            deadline = deadline.replace(reminder_hours=hours)
        if is_closed and not (deadline.is_reported and deadline.open_misses):
            self.results.add(deadline)
            deadline = deadline.replace(is_reported=True)
        if is_closed and not deadline.open_misses:
            self.drop(deadline)
        else:
            self.deadlines[deadline.key] = deadline

    def _may_have_been_told(self, rule: Rule, deadline: Deadline) -> bool:
        if rule.alert_after == 1:
            return True
        check_ids = deadline.open_miss_ids()
        return any(
            not incident.misses.open.keys().isdisjoint(check_ids) for incident in self._record.incidents.values()
        )

    def origin_of(self, alert: SlaAlert) -> tuple[Rule, Deadline]:
        return self._origins[alert.incident_id]

    def note_cause(self, alert: SlaAlert) -> None:
        """Reports show a deadline's cause to people who may not read the task's log, so it has no error text."""
        _, deadline = self.origin_of(alert)
        if alert.cause and deadline.key in self.deadlines:
            cause = replace(alert.cause, error_text=None)
            self.deadlines[deadline.key] = self.deadlines[deadline.key].replace(cause=cause)

    def drop(self, deadline: Deadline) -> None:
        self.deadlines.pop(deadline.key, None)
        if not deadline.is_update:
            self.decided[deadline.key] = deadline.run_id or "", max(self.now, deadline.key.origin)

    def give_up(self, deadline: Deadline, ending: Ending, ended_at: datetime | None = None) -> None:
        """Stop following a deadline, though its work has not recovered. A miss stays in the reports."""
        self.ended |= dict.fromkeys(deadline.open_miss_ids(), ending)
        if self._open_warnings:
            self.ended |= dict.fromkeys(sorted(self._open_warnings.keys() & deadline.pending_ids()), ending)
        if deadline.open_misses:
            self._affects_incidents = True
            if ending.summary:
                self.results.note_end_of_outage(deadline, ended_at or self.now)
            if not deadline.is_reported:
                self.results.add(deadline)
        self.drop(deadline)

    def note_miss(self, miss: SlaAlert, incident_ids: Sequence[str]) -> None:
        """A window in the monitor's file is applied now, so that a later edit of the file changes no result."""
        key, missed_at = self.origin_of(miss)[1].key, min(miss.deadline, miss.noticed_at)
        windows = Silence.of_maintenance(self._plan.maintenance, self.monitor_id)
        covering = (window for window in windows if window.excuses and window.covers(miss, self.monitor_id))
        excuse = next((window.reason for window in covering if window.in_force_at(missed_at)), None)
        for deadlines in (self.deadlines, self.results.missed):
            if key in deadlines:
                deadlines[key] = with_miss_noted(deadlines[key], miss, incident_ids, excuse)

    def conclude(self) -> LookFacts:
        """Forget what can no longer matter, and return what the incidents need to know."""
        self.decided = {
            key: (run_id, decided_at)
            for key, (run_id, decided_at) in self.decided.items()
            if decided_at > self.changes_since - OVERLAP or (key.subject.name, run_id) in self.catalog.runs
        }
        self.queue_given_up_until = {
            (sla, subject): origin
            for (sla, subject), origin in self.queue_given_up_until.items()
            if any(run.run_after <= origin for run in self.catalog.runs_of(subject.name))
        }
        self.alerts = [with_labels(alert, alert.labels) for alert in self.alerts]
        facts = LookFacts(self.clock(), met=self._met_by_topic(), is_watched=self._is_watched)
        # Each look works out anew when a flapping becomes an outage, and that depends on the runs that have failed.
        is_flapping = any(incident.flapping for incident in self._record.incidents.values())
        if not (self._affects_incidents or self.results.judged or is_flapping):
            return facts._replace(ended=self.ended, lapsed_warnings=self._lapsed_warnings())
        self._give_up_on_failed_runs()
        return facts._replace(
            ended=dict.fromkeys(sorted(self._ended_miss_ids()), Ending()) | self.ended,
            failed_runs={
                check_id: run_in_words(deadline)
                for deadline in self.deadlines.values()
                if deadline.open_misses and deadline.has_failed_or_missing_run
                for check_id in deadline.open_miss_ids()
            },
            undiagnosed=self._undiagnosed,
            lapsed_warnings=self._lapsed_warnings(),
        )

    def _ended_miss_ids(self) -> Iterator[str]:
        for key, before in self._record.deadlines.items():
            still_open = self.deadlines[key].open_misses if key in self.deadlines else EMPTY
            yield from map(before.id_of, before.open_misses - still_open)

    def _met_by_topic(self) -> dict[Topic, list[datetime]]:
        met = defaultdict(list)
        for result in self.results.judged:
            if result.counts_as_success:
                met[result.name, str(result.asset or result.dag_id)].append(result.deadline or self.now)
        return met

    def _is_watched(self, topic: Topic) -> bool:
        sla, name = topic
        coverages = {(sla, Subject(name)), (sla, Subject(name, is_asset=True))}
        return any(coverage in self.first_seen and coverage not in self.paused for coverage in coverages)

    def _lapsed_warnings(self) -> set[str]:
        """Return the check ids of the open warnings whose checks are no longer pending."""
        lapsed = set(self._open_warnings)
        if lapsed:
            warned_topics = topics_of(self._open_warnings.values())
            for key, deadline in self.deadlines.items():
                if (key.sla, key.subject.name) in warned_topics:
                    lapsed.difference_update(deadline.pending_ids())
        return lapsed

    def _run_that_waits_for_unpause(self, deadline: Deadline) -> RunInfo | None:
        """Airflow queues each run that is triggered for a paused DAG, and starts none."""
        dag_id = deadline.key.subject.name
        dag, run = self.catalog.dags.get(dag_id), self.catalog.runs.get((dag_id, deadline.run_id or ""))
        return run if dag and dag.is_paused and run and run.state == "queued" else None

    def _give_up_on_failed_runs(self) -> None:
        """A failed run stops being outstanding once a later run meets its SLA, or when there are too many like it."""
        by_age = sorted(self.results.judged, key=_origin_of)
        last_met = {(result.name, result.dag_id): result for result in by_age if result.counts_as_success}
        missed = (deadline for deadline in self.deadlines.values() if deadline.open_misses)
        waiting: dict[Coverage, list[Deadline]] = defaultdict(list)
        queued: dict[Coverage, list[Deadline]] = defaultdict(list)
        for deadline in sorted(missed, key=lambda deadline: deadline.key.origin):
            sla, subject = deadline.key.sla, deadline.key.subject
            met = last_met.get((sla, subject.name))
            has_failed_run = deadline.has_failed_or_missing_run and deadline.run_id
            if has_failed_run and met and _origin_of(met) > deadline.key.origin:
                summary = f'{subject}: a later run has met SLA "{sla}". Run {met.run_id}.'
                self.give_up(deadline, Ending(summary, run_in_words(deadline)), met.finished_at)
            elif deadline.has_failed_or_missing_run or deadline.is_update:
                waiting[sla, subject].append(deadline)
            elif run := self._run_that_waits_for_unpause(deadline):
                group = waiting if run.is_cleared else queued
                group[sla, subject].append(deadline)
        for deadline in _all_but_first_and_latest(waiting.values(), _MOST_KEPT_FOR_REPAIR):
            unrepaired = run_in_words(deadline) if deadline.has_failed_or_missing_run else None
            self.give_up(deadline, Ending(unrepaired=unrepaired))
        for deadline in _all_but_first_and_latest(queued.values(), _MOST_KEPT_IN_QUEUE):
            self._give_up_in_queue(deadline)

    def _give_up_in_queue(self, deadline: Deadline) -> None:
        """Only the latest origin is stored, and no entry for each run, so a long queue makes no save larger."""
        key = deadline.key
        self.give_up(deadline, Ending())
        self.decided[key] = "", self.now  # With no run id, the entry expires though the run is still queued.
        given_up_until = self.queue_given_up_until.get(key.coverage, LONG_AGO)
        self.queue_given_up_until[key.coverage] = max(key.origin, given_up_until)


def _all_but_first_and_latest(groups: Iterable[Sequence[Deadline]], most: int) -> Iterator[Deadline]:
    """The first of a group is kept because it is reminded of, and the latest because they show the outage's end."""
    latest_kept = most - 1
    for oldest_first in groups:
        yield from oldest_first[1:-latest_kept]


def _with_id_per_deadline(alert: SlaAlert) -> SlaAlert:
    """An edit can move a monitor's deadline, and the warning of the new time is another message."""
    if alert.event != Event.WARNING:
        return alert
    return replace(alert, alert_id=stable_id(alert.alert_id, alert.deadline.isoformat()))


def _origin_of(result: Result) -> datetime:
    return result.counted_from or LONG_AGO


def run_in_words(deadline: Deadline) -> str:
    if deadline.run_id:
        return f"run {deadline.run_id} of {deadline.key.subject}"
    return f"the run of {deadline.key.subject} for {format_local(deadline.key.origin, deadline.timezone or 'UTC')}"
