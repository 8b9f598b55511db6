"""The deadlines that a monitor or a watcher will set, collected from their real code. It has no rules of its own."""

from __future__ import annotations

import copy
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import NamedTuple

from sla_triggers.facts.snapshot import Run
from sla_triggers.judge.deadline import Deadline, Subject
from sla_triggers.judge.needs import Need, Needs
from sla_triggers.judge.set_deadline import Due
from sla_triggers.monitor.look import due_of
from sla_triggers.monitor.schedules import INSTANT, tick_range_for
from sla_triggers.record.record import Record
from sla_triggers.runtime.declared import DeclaredWatcher
from sla_triggers.simulation.airflow import SimulatedAirflow
from sla_triggers.simulation.play import Player
from sla_triggers.spec.business_hours import Limit
from sla_triggers.spec.choices import Outcome
from sla_triggers.spec.plan import Rule
from sla_triggers.spec.time_of_day import TimeOfDay, deadline_after
from sla_triggers.text.durations import ZoneKey
from sla_triggers.watcher.start import open_record

#: By default a week is shown, but at least a few deadlines and never a screenful.
_DEFAULT_LENGTH, _FEWEST, _MOST, _MOST_WITH_AN_END = timedelta(days=7), 3, 10, 100
#: A watcher is tried in at most this many runs. Two days of minutes fit.
_MOST_RUNS_TRIED = 3_000


class Upcoming(NamedTuple):
    due_at: datetime
    needs: Needs
    zone: ZoneKey


@dataclass
class UpcomingList:
    """The deadlines of one SLA for one DAG or asset, in a period."""

    since: datetime
    until: datetime | None
    deadlines: list[Upcoming] = field(default_factory=list)
    #: The period has more deadlines than are listed.
    is_cut_off: bool = False
    #: The first deadline that did not fit, if there is one.
    following: Upcoming | None = None

    def add(self, deadline: Upcoming) -> bool:
        """Return False once no later deadline is wanted."""
        if deadline.due_at < self.since:
            return True
        is_in_period = deadline.due_at < (self.until or self.since + _DEFAULT_LENGTH)
        is_too_short = self.until is None and len(self.deadlines) < _FEWEST
        is_full = len(self.deadlines) == (_MOST_WITH_AN_END if self.until else _MOST)
        if is_full or not (is_in_period or is_too_short):
            self.is_cut_off, self.following = is_in_period, deadline
            return False
        self.deadlines.append(deadline)
        return True


class _FirstLook(Player):
    def record_at(self, moment: datetime) -> Record:
        task, self._airflow.now = self._watcher.task, moment
        self.play_monitor(Run(task.dag_id, "explain", task.task_id, "scheduled", moment, moment), until=moment)
        assert self._record is not None
        if self._record.monitor.read_until is None:
            raise ValueError(" ".join(self._record.warnings))
        return self._record


def first_look(monitor: DeclaredWatcher, rule: Rule, airflow: SimulatedAirflow, moment: datetime) -> Record:
    """Return the record of a monitor that has only this SLA, and starts at this moment. It has the next deadlines."""
    monitor = copy.copy(monitor)
    monitor.plan = replace(monitor.plan, rules=(replace(rule, predict=0),))
    return _FirstLook(monitor, airflow, {}, deliver=False).record_at(moment)


def deadlines_of_monitor(
    monitor: DeclaredWatcher, rule: Rule, airflow: SimulatedAirflow, since: datetime, until: datetime | None
) -> dict[Subject, UpcomingList]:
    """Start a monitor afresh for each deadline. One that went on would spend its time on the misses of absent runs."""
    record = first_look(monitor, rule, airflow, since - INSTANT)
    lists = {subject: UpcomingList(since, until) for _, subject in record.monitor.first_seen}
    zones = {key.subject: deadline.timezone for key, deadline in record.deadlines.items()}
    about_updates = {key.subject for key, deadline in record.deadlines.items() if deadline.is_update}
    subjects_by_start = defaultdict[datetime, list[Subject]](list)
    for subject in lists:
        due = due_of(rule, zones.get(subject) or "UTC")
        start = since if subject in about_updates else _earliest_tick(due, since)
        subjects_by_start[start - INSTANT].append(subject)

    while subjects_by_start:
        start = min(subjects_by_start)
        names = tuple(subject.name for subject in subjects_by_start.pop(start))
        for_these = replace(rule, assets=names) if rule.assets else replace(rule, dags=names)
        for key, deadline in first_look(monitor, for_these, airflow, start).deadlines.items():
            upcoming = _upcoming(deadline, "UTC")
            if upcoming and lists[key.subject].add(upcoming):
                subjects_by_start[upcoming.due_at if deadline.is_update else key.origin].append(key.subject)
    return lists


def deadlines_of_watcher(
    watcher: DeclaredWatcher, rule: Rule, airflow: SimulatedAirflow, since: datetime, until: datetime | None
) -> UpcomingList:
    """The SLA must be a fixed one. A template or a function needs a real run, and may need the database."""
    listed, due = UpcomingList(since, until), watcher.resolve(rule.name, {})
    dag_id, plan = watcher.watched_dag.dag_id, replace(watcher.plan, rules=(rule,))
    ticks = airflow.dags[dag_id].ticks_after(_earliest_tick(due, since) - INSTANT) or iter(())

    def deadline_of_each_run() -> Iterator[Upcoming]:
        for tick in itertools.islice(ticks, _MOST_RUNS_TRIED):
            run = watcher.with_schedule(Run(dag_id, "explain", watcher.task.task_id, "scheduled", tick.at, tick.at))
            record = open_record(plan, run, None, {rule.name: due})
            if record.errors:
                raise ValueError(" ".join(record.errors))
            (deadline,) = record.deadlines.values()
            if upcoming := _upcoming(deadline, plan.timezone):
                yield upcoming

    for deadline in _merged_by_due_time(dag_id, deadline_of_each_run()):
        if not listed.add(deadline):
            return listed
    if next(ticks, None):  # The runs of the last deadline may go on beyond those that were tried.
        listed.deadlines, listed.is_cut_off = listed.deadlines[:-1], True
    return listed


def _merged_by_due_time(dag_id: str, deadlines: Iterable[Upcoming]) -> Iterator[Upcoming]:
    """A watcher judges each run, so a time of day that several runs lead to needs them all."""
    for _, of_one_time in itertools.groupby(deadlines, key=lambda deadline: deadline.due_at):
        first, *others = of_one_time
        first_tick, last_tick = (deadline.needs.sources[dag_id].tick for deadline in (first, [first, *others][-1]))
        yield first._replace(needs=Needs(first_tick, {dag_id: Need(last_tick, every_tick_from=first_tick)}))


def _earliest_tick(due: Due, since: datetime) -> datetime:
    """A run that was scheduled before the period can be due in it."""
    if isinstance(due, TimeOfDay):
        return tick_range_for(due, deadline_after(due, since - INSTANT))[0]
    return since - due.duration if isinstance(due, Limit) else since


def _upcoming(deadline: Deadline, default_zone: ZoneKey) -> Upcoming | None:
    """Return None if nothing is owed. A deadline with no needs of its own is about the run of one tick."""
    check, key = deadline.worst, deadline.key
    if check.due_at is None or check.outcome == Outcome.VOID:
        return None
    needs = deadline.needs or Needs(key.origin, {key.subject.name: Need(key.origin)})
    return Upcoming(check.due_at, needs, deadline.timezone or default_zone)
