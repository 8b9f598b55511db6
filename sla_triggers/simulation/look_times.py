"""
When a backtest has the monitor look, beside the moments that the monitor asks for itself.

After a gap, a monitor judges every change by its exact time. So a look is needed only where a message could be sent:

1. At once when a run or a task fails, and when a watched task is skipped.
2. At once for any change in a DAG or an asset that has an open incident, or whose SLA learns from its history.
3. For a run or a task that is still going, by the time that its first warning or miss could be due.
4. When a stretch of counted deadlines ends, so that the monitor sets the next deadline.
5. Just before a cleared run starts again, since the monitor tells a rerun by the time of its last look.
6. For anything else within an hour, which keeps each look small.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from sla_triggers.facts.metadata import RunInfo
from sla_triggers.facts.snapshot import FAILED, NEVER
from sla_triggers.judge.deadline import Subject
from sla_triggers.monitor.counted import CountedDeadlines
from sla_triggers.monitor.read_work import is_about_whole_runs
from sla_triggers.monitor.schedules import INSTANT
from sla_triggers.simulation.past_airflow import PastAirflow
from sla_triggers.simulation.stored_history import end_of, start_of
from sla_triggers.spec.choices import Since
from sla_triggers.spec.plan import Rule

_LONGEST_WAIT = timedelta(hours=1)
_RUNS_PER_READ = 20


class _Change(NamedTuple):
    at: datetime
    #: The latest moment for the look that sees this change, unless an incident is open.
    look_by: datetime


def time_to_first_alert(rule: Rule) -> timedelta:
    """Return how long after its clock starts an SLA with a fixed limit can first warn or miss."""
    assert rule.within is not None
    return rule.within - (rule.warn_before or timedelta(0))


class LookTimes:
    """:param rules_of: The SLAs that cover each DAG and asset."""

    def __init__(
        self, past: PastAirflow, rules_of: Mapping[Subject, Sequence[Rule]], counted: CountedDeadlines
    ) -> None:
        self._past, self._history, self._rules_of = past, past.history, rules_of
        self._asset_names = {asset.asset_id: asset.name for asset in past.assets}
        # An update can start the clock of a DAG that the asset schedules.
        all_rules = (rule for rules in rules_of.values() for rule in rules)
        self._wait_after_update = _longest_wait(rule for rule in all_rules if rule.follows_asset_schedules)
        #: A heap with the next change of each DAG and asset, a number that breaks ties, its name and its later changes.
        self._coming: list[tuple[_Change, int, str, Iterator[_Change]]] = []
        self._tie_breakers = itertools.count()
        self._dags_followed = self._assets_followed = 0
        #: When each stretch of counted deadlines ends, with its subject. The next is last.
        self._resuming = sorted(
            ((stretch.end, subject) for (_, subject), stretches in counted.stretches.items() for stretch in stretches),
            reverse=True,
        )

    def take_resumed(self, now: datetime) -> set[Subject]:
        """Return the subjects for which the monitor has to set deadlines again."""
        subjects = set()
        while self._resuming and self._resuming[-1][0] <= now:
            subjects.add(self._resuming.pop()[1])
        return subjects

    def next_look(self, latest: datetime, with_incidents: Collection[str]) -> datetime:
        """
        Return when to look next. The caller must look then.

        :param with_incidents: The names of the DAGs and assets that have an open incident.
        """
        self._follow_what_has_been_read()
        if self._resuming:
            latest = min(latest, self._resuming[-1][0])
        while self._coming and self._coming[0][0].at <= latest:
            change, _, name, later_changes = heapq.heappop(self._coming)
            self._follow(name, later_changes)
            if change.at > self._past.now:
                latest = min(latest, change.at if name in with_incidents else change.look_by)
        return latest

    def _follow_what_has_been_read(self) -> None:
        runs, events = self._history.runs, self._history.events
        for dag_id in itertools.islice(runs, self._dags_followed, None):
            self._follow(dag_id, self._changes_of_dag(dag_id))
        for asset_id in itertools.islice(events, self._assets_followed, None):
            self._follow(self._asset_names.get(asset_id, ""), self._changes_of_asset(asset_id))
        self._dags_followed, self._assets_followed = len(runs), len(events)

    def _follow(self, name: str, changes: Iterator[_Change]) -> None:
        if change := next(changes, None):
            heapq.heappush(self._coming, (change, next(self._tie_breakers), name, changes))

    def _changes_of_asset(self, asset_id: int) -> Iterator[_Change]:
        rules = self._rules_of.get(Subject(self._asset_names.get(asset_id, ""), is_asset=True), ())
        wait = min(_longest_wait(rules), self._wait_after_update)
        return (_Change(event.at, event.at + wait) for event in self._past.events_to_play(asset_id))

    def _changes_of_dag(self, dag_id: str) -> Iterator[_Change]:
        """Yield the changes in their order, though runs can overlap."""
        rules = self._rules_of.get(Subject(dag_id), ())
        watches_tasks = not all(map(is_about_whole_runs, rules))
        reads_tasks = watches_tasks or any(rule.uses_history for rule in rules)
        runs = [run for run in self._past.runs_to_play(dag_id) if end_of(run) > self._past.now]
        wait = _longest_wait(rules)
        changes: list[_Change] = []
        for position, run in enumerate(runs):
            while changes and changes[0].at <= start_of(run):
                yield heapq.heappop(changes)
            changes += _start_and_end(run, wait)
            if reads_tasks and position % _RUNS_PER_READ == 0:
                self._history.read_tasks(runs[position : position + _RUNS_PER_READ])
            if watches_tasks or run.state == "failed":
                changes += self._task_changes(run, wait)
            heapq.heapify(changes)
        yield from sorted(changes)

    def _task_changes(self, run: RunInfo, wait: timedelta) -> Iterator[_Change]:
        self._history.read_tasks([run])
        for span in self._history.tasks_of(*run.key):
            if span.start:
                yield _start(span.start, span.start + wait, span.end or NEVER)
            if span.end:
                yield _end(span.end, at_once=not wait or span.final_state in (*FAILED, "skipped"))


def _longest_wait(rules: Iterable[Rule]) -> timedelta:
    """A time of day, and a fixed limit on an age, always have a next deadline, for which the monitor asks to look."""
    waits = [_LONGEST_WAIT]
    for rule in rules:
        if rule.uses_history:
            waits.append(timedelta(0))
        elif rule.within and rule.since != Since.LAST_UPDATE:
            waits.append(time_to_first_alert(rule))
    return min(waits)


def _start_and_end(run: RunInfo, wait: timedelta) -> Iterator[_Change]:
    start, end = start_of(run), end_of(run)
    if run.is_cleared:
        yield _Change(start - INSTANT, start - INSTANT)
    yield _start(start, min(start, run.run_after) + wait, end)
    if end != NEVER:
        yield _end(end, at_once=not wait or run.state == "failed")


def _start(start: datetime, first_alert_at: datetime, end: datetime) -> _Change:
    return _Change(start, max(start, first_alert_at) if end > first_alert_at else start + _LONGEST_WAIT)


def _end(end: datetime, *, at_once: bool) -> _Change:
    return _Change(end, end if at_once else end + _LONGEST_WAIT)
