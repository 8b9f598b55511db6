"""
Counts the deadlines that were surely met, and keeps from the monitor the changes that only those deadlines need.

Each SLA is taken by itself. One that cannot be counted, such as a learned limit, is played in full beside the others.
A run or an update that is kept from the monitor is left out only of the lists of changes. Any other query still finds
it, so the search for a cause sees all that happened.
"""

from __future__ import annotations

import bisect
import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import date, datetime, tzinfo
from typing import NamedTuple

from sla_triggers.facts.metadata import GetGraph, ListInputs, RunInfo, Schedule, Tick
from sla_triggers.facts.snapshot import LONG_AGO, NEVER, SUCCEEDED, Instance
from sla_triggers.judge.deadline import Subject
from sla_triggers.judge.result import Result
from sla_triggers.monitor.catalog import Catalog
from sla_triggers.monitor.counted import CountedDeadlines
from sla_triggers.monitor.look import due_of, own_zone, with_days_off_in
from sla_triggers.monitor.read_work import is_about_whole_runs, with_watched_tasks
from sla_triggers.monitor.schedules import INSTANT
from sla_triggers.record.daily_results import DailyResults, day_of
from sla_triggers.simulation.past_ages import SureUpdates, past_ages
from sla_triggers.simulation.past_airflow import PastAirflow
from sla_triggers.simulation.past_run_deadlines import (
    PastRunDeadlines,
    TasksOfRuns,
    has_exact_task_times,
    is_ordinary_success,
    last_ticks_before,
)
from sla_triggers.simulation.stored_history import end_of, start_of
from sla_triggers.simulation.uneventful import PastDeadline, stretches_of, which_to_count
from sla_triggers.spec.business_hours import Limit
from sla_triggers.spec.choices import Since
from sla_triggers.spec.labels import owner_of, with_owner
from sla_triggers.spec.plan import Plan, Rule
from sla_triggers.spec.time_of_day import TimeOfDay
from sla_triggers.text.durations import ZoneKey

#: The names of the watched tasks go into each query for their times, and a query has a greatest size.
_MOST_TASKS = 500


class _Period(NamedTuple):
    start: datetime
    end: datetime


class Shortcut:
    """:param results_of: Gives the results of a day, to which the counted deadlines are added."""

    def __init__(
        self, past: PastAirflow, plan: Plan, catalog: Catalog, results_of: Callable[[date], DailyResults]
    ) -> None:
        self._past, self._history, self._plan = past, past.history, plan
        self._catalog, self._results_of = catalog, results_of
        self.counted = CountedDeadlines()
        self._sure_updates = SureUpdates(past.history)
        #: By SLA, zone and the identity of a list of ticks, which many DAGs can share.
        self._due_times: dict[tuple[str, tzinfo | None, int], list[tuple[datetime, datetime]]] = {}
        #: The assets whose updates start a clock of a DAG that they schedule.
        self._awaited_assets: set[int] = set()

    def take(self, subject: Subject, rules: Sequence[Rule], first_seen: datetime) -> None:
        """
        Take all DAGs before any asset.

        :param rules: All SLAs of the subject. A DAG that only updates a watched asset has none.
        """
        if subject.is_asset:
            self._take_asset(subject, rules, first_seen)
        else:
            self._take_dag(subject, rules, first_seen)

    def _take_dag(self, subject: Subject, rules: Sequence[Rule], first_seen: datetime) -> None:
        dag_id, runs = subject.name, self._history.runs[subject.name]
        rules = [self._for_dag(rule, dag_id) for rule in rules]
        tasks = self._watched_tasks(dag_id, rules)
        # A failed task can make a deadline downstream miss, even in a run that succeeds.
        needed = {run.run_id for run in runs if not is_ordinary_success(run)}
        needed.update(run_id for run_id, of_run in tasks.items() if _has_unsuccessful_task(of_run))
        for rule in rules:
            if not self._can_count(rule, subject):
                needed.update(run.run_id for run in runs)
            elif rule.since == Since.LAST_UPDATE:
                self._count_ages(rule, subject, *self._sure_updates.of_dag(dag_id), first_seen)
                needed.update(run.run_id for run in runs if self._is_played_update(rule, subject, end_of(run)))
            else:
                needed.update(run.run_id for run in self._count_runs(rule, subject, tasks, first_seen))
        self._past.played_runs[dag_id] = [run for run in runs if run.run_id in needed]
        if any(rule.follows_asset_schedules for rule in rules) and self._schedule(dag_id).condition:
            self._awaited_assets.update(asset.asset_id for asset in self._history.read_all(ListInputs(dag_id)))

    def _take_asset(self, subject: Subject, rules: Sequence[Rule], first_seen: datetime) -> None:
        asset_id = self._catalog.assets[subject.name].asset_id
        events = self._history.events[asset_id]
        countable = [rule for rule in rules if self._can_count(rule, subject)]
        for rule in countable:
            self._count_ages(rule, subject, *self._sure_updates.of_asset(events), first_seen)
        if len(countable) == len(rules) and asset_id not in self._awaited_assets:
            times = {event.at for rule in rules for event in events if self._is_played_update(rule, subject, event.at)}
            self._past.played_events[asset_id] = [event for event in events if event.at in times]

    def _can_count(self, rule: Rule, subject: Subject) -> bool:
        if rule.uses_history:
            return False
        if subject.is_asset or rule.since == Since.LAST_UPDATE:
            return rule.time_of_day is None and is_about_whole_runs(rule)
        if rule.watch:
            graph = self._history.read_once(GetGraph(subject.name))
            if not (graph and 0 < len(rule.tasks) <= _MOST_TASKS and has_exact_task_times(rule, graph)):
                return False
        elif not is_about_whole_runs(rule):
            return False
        if rule.since != Since.SCHEDULED_START:
            return True
        schedule = self._schedule(subject.name)
        if schedule.condition or schedule.ticks is None:  # More than the DAG's ticks can then set a deadline.
            return False
        return rule.time_of_day is None or (schedule.is_timed and not (rule.lookback or rule.every_run))

    def _for_dag(self, rule: Rule, dag_id: str) -> Rule:
        if rule.watch:
            rule = with_watched_tasks(rule, self._history.read_once(GetGraph(dag_id)))
        return with_days_off_in(self._zone(rule, Subject(dag_id)), rule)

    def _schedule(self, dag_id: str) -> Schedule:
        return self._history.kind_of_schedule(dag_id)

    def _zone(self, rule: Rule, subject: Subject) -> ZoneKey:
        if (zone := own_zone(rule)) is not None:
            return zone
        if subject.is_asset or not (rule.during or rule.days_off or rule.time_of_day):
            return self._plan.timezone
        return self._schedule(subject.name).timezone

    def _watched_tasks(self, dag_id: str, rules: Iterable[Rule]) -> TasksOfRuns:
        task_ids = {task_id for rule in rules if self._can_count(rule, Subject(dag_id)) for task_id in rule.tasks}
        tasks: dict[str, dict[str, list[Instance]]] = defaultdict(lambda: defaultdict(list))
        for _, run_id, instance in self._history.watched_tasks(dag_id, task_ids):
            tasks[run_id][instance.task_id].append(instance)
        return tasks

    # SLAs on each run.

    def _count_runs(self, rule: Rule, subject: Subject, tasks: TasksOfRuns, first_seen: datetime) -> list[RunInfo]:
        """Return the runs that have to be played for this SLA."""
        history, runs = self._history, self._history.runs[subject.name]
        past, due = PastRunDeadlines(rule, runs, tasks), due_of(rule, self._zone(rule, subject))
        ticks = history.ticks(subject.name) if rule.since == Since.SCHEDULED_START else []
        if isinstance(due, TimeOfDay):
            return self._count_times_of_day(
                rule, subject, past.of_time_of_day(self._due_at(rule, due, ticks)), first_seen
            )
        deadlines = past.of_limit(due, [tick for tick in ticks if tick.at > first_seen])
        is_counted = which_to_count(deadlines, first_seen, history.until)
        self._count(rule, subject, deadlines, is_counted)
        played = {deadline.origin for deadline, counted in zip(deadlines, is_counted, strict=True) if not counted}
        if rule.days_off:  # A run with no deadline can hold up another, or end the wait for one that never came.
            return _runs_during(runs, _times_of_trouble(deadlines), played)
        return [run for run in runs if run.run_after in played or run.start in played]

    def _due_at(self, rule: Rule, due: TimeOfDay, ticks: Sequence[Tick]) -> list[tuple[datetime, datetime]]:
        key = rule.name, due.timezone, id(ticks)
        if key not in self._due_times:
            self._due_times[key] = list(last_ticks_before(due, ticks))
        return self._due_times[key]

    def _count_times_of_day(
        self, rule: Rule, subject: Subject, deadlines: Sequence[PastDeadline], first_seen: datetime
    ) -> list[RunInfo]:
        # The first deadline can be that of a tick before the period, so the period begins as if with trouble.
        unknown = PastDeadline(first_seen, first_seen, None, first_seen)
        deadlines = [unknown, *(deadline for deadline in deadlines if deadline.origin > first_seen)]
        is_counted = which_to_count(deadlines, first_seen, self._history.until)
        # A deadline works out which runs can keep it when the one before has passed, so that one is played too.
        for position, following in enumerate(deadlines[1:]):
            is_counted[position] &= following.met_at is not None
        self._count(rule, subject, deadlines, is_counted)
        played = {deadline.origin for deadline, counted in zip(deadlines, is_counted, strict=True) if not counted}
        return _runs_during(self._history.runs[subject.name], _times_of_trouble(deadlines), played)

    # SLAs on an age.

    def _count_ages(
        self, rule: Rule, subject: Subject, sure: Iterable[datetime], doubtful: Iterable[datetime], first_seen: datetime
    ) -> None:
        limit = due_of(rule, self._zone(rule, subject))
        assert isinstance(limit, Limit)
        deadlines = past_ages(rule, limit, sure, doubtful, first_seen)
        self._count(rule, subject, deadlines, which_to_count(deadlines, first_seen, self._history.until))

    def _is_played_update(self, rule: Rule, subject: Subject, moment: datetime) -> bool:
        """The update that begins a stretch is played, since it meets the deadline before that stretch."""
        return moment > self.counted.until(rule.name, subject, moment - INSTANT)

    # Counting.

    def _count(
        self, rule: Rule, subject: Subject, deadlines: Sequence[PastDeadline], is_counted: Sequence[bool]
    ) -> None:
        stretches = self.counted.stretches[rule.name, subject] = []
        for stretch, row in stretches_of(deadlines, is_counted, are_ages=rule.since == Since.LAST_UPDATE):
            stretches.append(stretch)
            for day, results in itertools.groupby(self._results(rule, subject, row), day_of):
                self._results_of(day).count(*results)

    def _results(self, rule: Rule, subject: Subject, deadlines: Iterable[PastDeadline]) -> Iterable[Result]:
        """Yield what a monitor would have recorded of these deadlines, as far as a tally keeps it."""
        dags = self._catalog.dags
        dag_ids = self._catalog.producer_dags(subject.name) if subject.is_asset else [subject.name]
        labels = dict(with_owner(rule.labels, owner_of(dags[dag_id].owner for dag_id in dag_ids if dag_id in dags)))
        dag_id, asset = (None, subject.name) if subject.is_asset else (subject.name, None)
        producers = tuple(sorted(set(dag_ids))) if subject.is_asset else ()
        is_freshness = rule.since == Since.LAST_UPDATE
        for origin, due_at, met_at, _ in deadlines:
            yield Result(
                rule.name,
                "met",
                None,
                due_at,
                met_at,
                True,
                True,
                counted_from=origin,
                labels=labels,
                target=rule.target,
                dag_id=dag_id,
                asset=asset,
                producers=producers,
                is_freshness=is_freshness,
            )


def _has_unsuccessful_task(tasks: Mapping[str, Sequence[Instance]]) -> bool:
    return any(instance.state not in SUCCEEDED for instances in tasks.values() for instance in instances)


def _times_of_trouble(deadlines: Sequence[PastDeadline]) -> list[_Period]:
    """Return the times in which other runs matter: from the deadline before trouble, until one after it is met."""
    periods: list[_Period] = []
    start, trouble_ends_at = None, LONG_AGO
    for position, (origin, _, met_at, over_at) in enumerate(deadlines):
        if met_at is None:
            start = start or deadlines[max(position - 1, 0)].origin
            trouble_ends_at = max(trouble_ends_at, over_at)
        elif start and origin > trouble_ends_at:
            periods.append(_Period(start, over_at))
            start = None
    return [*periods, _Period(start, NEVER)] if start else periods


def _runs_during(runs: Sequence[RunInfo], periods: Sequence[_Period], origins: Collection[datetime]) -> list[RunInfo]:
    """Return the runs that overlap one of the periods, and those whose deadlines count from one of these origins."""
    ends = list(itertools.accumulate((period.end for period in periods), max))

    def is_in_a_period(run: RunInfo) -> bool:
        position = bisect.bisect_left(ends, min(run.run_after, start_of(run)))
        return position < len(periods) and periods[position].start <= end_of(run)

    return [run for run in runs if run.run_after in origins or run.start in origins or is_in_a_period(run)]
