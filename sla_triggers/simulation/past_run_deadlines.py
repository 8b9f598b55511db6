"""Lists the deadlines that an SLA had for the runs of one DAG, and tells which of them were surely met."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from operator import attrgetter
from typing import TypeAlias

from sla_triggers.facts.graph import Graph
from sla_triggers.facts.metadata import RunInfo, Tick
from sla_triggers.facts.snapshot import NEVER, Instance
from sla_triggers.monitor.schedules import tick_range_for
from sla_triggers.simulation.stored_history import end_of
from sla_triggers.simulation.uneventful import PastDeadline, time_that_must_be_left
from sla_triggers.spec import time_of_day
from sla_triggers.spec.business_hours import Limit
from sla_triggers.spec.choices import Since, Until
from sla_triggers.spec.limits import MAX_INSTANCES
from sla_triggers.spec.plan import Rule
from sla_triggers.spec.time_of_day import TimeOfDay

#: By run id and task id.
TasksOfRuns: TypeAlias = Mapping[str, Mapping[str, Sequence[Instance]]]


def is_ordinary_success(run: RunInfo) -> bool:
    return run.state == "success" and run.run_type != "backfill" and not run.is_cleared


def has_exact_task_times(rule: Rule, graph: Graph) -> bool:
    """Airflow keeps only the last pass of a loop, and the last poke of a sensor that is rescheduled."""
    return graph.rescheduling.isdisjoint(rule.tasks) and graph.loop_gates.keys().isdisjoint(rule.tasks)


def last_ticks_before(due: TimeOfDay, ticks: Sequence[Tick]) -> Iterator[tuple[datetime, datetime]]:
    """Yield each tick that has a deadline at a time of day, with that deadline."""

    def due_at(tick: Tick) -> datetime:
        return time_of_day.due_at(due, tick.at, scheduled=True, moved_by=tick.moved_by)

    position = 0
    while position < len(ticks):
        _, end = tick_range_for(due, due_at(ticks[position]))
        position = bisect.bisect_left(ticks, end, lo=position + 1, key=attrgetter("at"))
        yield ticks[position - 1].at, due_at(ticks[position - 1])


class PastRunDeadlines:
    """
    :param rule: The SLA, with the tasks that it watches in this DAG and its days off in the DAG's zone.
    :param tasks: Only the watched tasks are needed.
    """

    def __init__(self, rule: Rule, runs: Sequence[RunInfo], tasks: TasksOfRuns) -> None:
        self._rule, self._runs, self._tasks = rule, runs, tasks
        self._time_left = time_that_must_be_left(rule)

    def of_limit(self, limit: Limit, ticks: Sequence[Tick]) -> list[PastDeadline]:
        """:param ticks: Those for which the SLA expects a run."""
        rule, runs = self._rule, self._runs
        if rule.days_off:
            runs = [run for run in runs if not rule.days_off.includes(run.run_after)]
        with_a_run = {run.run_after for run in runs if run.run_type == "scheduled"}
        deadlines = [
            _without_a_run(tick.at, limit.after(tick.at))
            for tick in ticks
            if tick.at not in with_a_run and not self._is_day_off(tick.at)
        ]
        of_run: Callable[[Limit, RunInfo], PastDeadline]
        of_run = self._of_task_clocks if rule.since == Since.TASK_START else self._of_shared_limit
        deadlines += map(partial(of_run, limit), runs)
        return sorted(deadlines, key=attrgetter("origin"))

    def of_time_of_day(self, due_times: Sequence[tuple[datetime, datetime]]) -> list[PastDeadline]:
        """:param due_times: What ``last_ticks_before`` gives."""
        runs = {run.run_after: run for run in self._runs if run.run_type == "scheduled"}
        return [
            self._of_shared_deadline(runs[tick], tick, due_at) if tick in runs else _without_a_run(tick, due_at)
            for tick, due_at in due_times
            if not self._is_day_off(tick)
        ]

    def _is_day_off(self, moment: datetime) -> bool:
        return self._rule.days_off is not None and self._rule.days_off.includes(moment)

    def _of_shared_limit(self, limit: Limit, run: RunInfo) -> PastDeadline:
        origin = run.run_after if self._rule.since == Since.SCHEDULED_START else run.start or run.run_after
        return self._of_shared_deadline(run, origin, limit.after(origin))

    def _of_shared_deadline(self, run: RunInfo, origin: datetime, due_at: datetime) -> PastDeadline:
        if is_ordinary_success(run) and run.start and run.end and origin <= run.start:
            done_at = self._tasks_done_at(run, origin) if self._rule.watch else run.end
            if done_at and due_at - done_at > self._time_left:
                return PastDeadline(origin, due_at, done_at, run.end)
        return PastDeadline(origin, due_at, None, max(due_at, end_of(run)))

    def _tasks_done_at(self, run: RunInfo, origin: datetime) -> datetime | None:
        if not (times := self._times_of_tasks(run, origin)):
            return None
        if self._rule.until == Until.STARTED:
            return max(min(start for start, _ in of_task) for of_task in times)
        return max(end for of_task in times for _, end in of_task)

    def _of_task_clocks(self, limit: Limit, run: RunInfo) -> PastDeadline:
        """The result is that of the task instance that had the least time left."""
        origin, over_at = run.start or run.run_after, end_of(run)
        if is_ordinary_success(run) and (times := self._times_of_tasks(run, origin)):
            finishes = ((limit.after(start), end) for of_task in times for start, end in of_task)
            due_at, done_at = min(finishes, key=lambda finish: finish[0] - finish[1])
            if due_at - done_at > self._time_left:
                return PastDeadline(origin, due_at, done_at, over_at)
        last_due_at = NEVER if over_at == NEVER else limit.after(over_at)
        return PastDeadline(origin, last_due_at, None, last_due_at)

    def _times_of_tasks(self, run: RunInfo, origin: datetime) -> list[list[tuple[datetime, datetime]]]:
        """Return each watched task's starts and ends. Return none unless all instances succeeded within the run."""
        tasks, times = self._tasks.get(run.run_id, {}), []
        for task_id in self._rule.tasks:
            instances = tasks.get(task_id, ())
            of_task = [
                (task.start, task.end)
                for task in instances
                if task.state == "success" and task.start and task.end and origin <= task.start <= task.end
            ]
            if not instances or len(of_task) < len(instances) or max(end for _, end in of_task) > end_of(run):
                return []
            times.append(of_task)
        return times if sum(map(len, times)) <= MAX_INSTANCES else []


def _without_a_run(tick: datetime, due_at: datetime) -> PastDeadline:
    return PastDeadline(tick, due_at, None, due_at)
