"""
Forecasts when work will be done, by finishing the present run once with the times of each past run.

Past runs count by their likeness to this one so far. Times are seconds, from any one origin.
"""

from __future__ import annotations

import bisect
import itertools
import math
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from graphlib import TopologicalSorter
from statistics import median
from typing import Literal, NamedTuple

from sla_triggers.facts.graph import Edges, reachable
from sla_triggers.facts.snapshot import Snapshot
from sla_triggers.forecast.past_runs import PastRun, RunTimes
from sla_triggers.spec.choices import Until
from sla_triggers.spec.learned import FEWEST_RUNS, USUAL_RUNS

#: A task that has outlasted its past time needs a further share of what it has taken. Each is as likely as the others.
_OVERRUNS = (0.05, 0.25, 1.0)
#: A past run counts e times less for each tenth by which its tasks' times differ from this run's.
_LIKENESS = 0.1


class Past(NamedTuple):
    """One task in each past run: how long it waited once its upstream tasks had ended, and how long it took."""

    waits: Sequence[float]
    durations: Sequence[float]


class Present(NamedTuple):
    """One task that has begun in this run. A skipped one has no start."""

    start: float | None
    end: float | None


class Behind(NamedTuple):
    task_id: str
    #: How long it has run, or else waited; and the median of that in the past.
    seconds: float
    usual: float
    state: Literal["running", "ended", "waiting"]


class Forecast(NamedTuple):
    probability: float
    #: How long after the deadline the work is expected: the median.
    lateness: float
    #: The first unfinished task of the critical path.
    head: str
    #: The task, on the way to that one, that has lost the most time.
    behind: Behind | None


def pasts_of(history: Sequence[PastRun], upstream: Edges, *, from_schedule: bool = False) -> dict[str, Past] | None:
    """
    Return None with too little history. Waits are measured along today's edges.

    :param from_schedule: The first tasks' waits count from when the run was due, since this one has yet to start.
    """
    runs = [run for run in history if not run.tasks.keys().isdisjoint(upstream)][-USUAL_RUNS:]
    if len(runs) < FEWEST_RUNS:
        return None
    origins = [(run.scheduled_start - run.started_at).total_seconds() * from_schedule for run in runs]
    pasts = {}
    for task_id, parents in upstream.items():
        found: list[tuple[float, float] | None] = []
        for run, origin in zip(runs, origins, strict=True):
            own = run.tasks.get(task_id)
            ready = max((run.tasks[one].end for one in parents if one in run.tasks), default=origin)
            found.append(own and (max(own.start - ready, 0), max(own.end - own.start, 0)))
        # A run from before the task was added borrows from those since. A task that has never run takes no time.
        borrowed = itertools.cycle([one for one in found if one] or [(0.0, 0.0)])
        pasts[task_id] = Past(*zip(*(one or next(borrowed) for one in found), strict=True))
    return pasts


def own_past(history: Sequence[PastRun], task_id: str) -> dict[str, Past] | None:
    """For a task's own clock, which starts with each instance."""
    times = [one.longest for run in history if (one := run.tasks.get(task_id)) and one.longest is not None]
    times = times[-USUAL_RUNS:]
    return {task_id: Past([0.0] * len(times), times)} if len(times) >= FEWEST_RUNS else None


def presents_of(seen: RunTimes, snapshot: Snapshot) -> dict[str, Present]:
    presents = {}
    for task_id, instances in snapshot.tasks.items():
        known = [times for one in instances if (times := seen.instances.get((task_id, one.map_index)))]
        ends = [one.end for one in known if one.end is not None]
        start = min((one.start for one in known if one.start is not None), default=None)
        if ends and len(ends) == len(instances):
            presents[task_id] = Present(start, max(ends))
        elif start is not None:
            presents[task_id] = Present(start, None)
    return presents


class Replay:
    """
    Keeps what does not change during a run, so that a forecast costs little more than a pass over the tasks.

    :param pasts: For the goals and their ancestors, all of one length.
    """

    def __init__(self, upstream: Edges, goals: Collection[str], pasts: Mapping[str, Past], until: Until) -> None:
        self._upstream = {one: upstream[one] for one in sorted(reachable(goals, upstream))}
        self._order = list(TopologicalSorter(self._upstream).static_order())
        self._goals, self._pasts, self._until = frozenset(goals), pasts, until
        self._count = len(pasts[self._order[0]].waits)
        self._tails: tuple[frozenset[str], dict[str, list[float]]] | None = None

    def forecast(
        self, now: float, deadline: float, presents: Mapping[str, Present], released: Callable[[str], float]
    ) -> Forecast | None:
        """
        Return None if nothing is left to do.

        :param released: Gives the time before which a task cannot be ready, such as its run's start.
        """
        unfinished = {one for one in self._order if one not in presents or presents[one].end is None}
        held_up = {one for one, parents in self._upstream.items() if not unfinished.isdisjoint(parents)}
        tails = self._tails_without(frozenset(held_up & presents.keys()))
        finishes: dict[str, list[float]] = {}
        waited: dict[str, float] = {}
        # Every unfinished path begins at a task that is running or ready.
        for task_id in (one for one in self._order if one in unfinished and one in tails):
            waits, durations = self._pasts[task_id]
            if task_id in presents:
                start = presents[task_id].start or 0
                ends = [
                    start + one if now - start < one else now + share * (now - start)
                    for share in _OVERRUNS
                    for one in durations
                ]
            elif task_id not in held_up:
                ready = max([released(task_id), *(presents[one].end or 0 for one in self._upstream[task_id])])
                waited[task_id] = now - ready
                ends = [max(now, ready + wait) + one for wait, one in zip(waits, durations, strict=True)] * len(
                    _OVERRUNS
                )
            else:
                continue
            finishes[task_id] = list(map(operator.add, ends, tails[task_id] * len(_OVERRUNS)))
        if not finishes:
            return None

        weights = self._weights(now, presents) * len(_OVERRUNS)
        outcomes = sorted(zip(map(max, zip(*finishes.values(), strict=True)), weights, strict=True))
        total = list(itertools.accumulate(weight for _, weight in outcomes))
        probability = sum(weight for finish, weight in outcomes if finish > deadline) / total[-1]
        expected = outcomes[bisect.bisect_left(total, total[-1] / 2)][0]
        head = max(finishes, key=lambda one: sum(map(operator.mul, finishes[one], weights)))
        return Forecast(round(probability, 4), expected - deadline, head, self._behind(head, now, presents, waited))

    def _tails_without(self, out_of_turn: frozenset[str]) -> dict[str, list[float]]:
        """
        For each task on the way to a goal, return the time from its end until the work is done, in each past run.

        :param out_of_turn: Tasks that began, or were skipped, without waiting for all of their upstream tasks.
        """
        if self._tails and self._tails[0] == out_of_turn:
            return self._tails[1]
        tails: dict[str, list[float]] = {}
        for task_id in reversed(self._order):
            waits, durations = self._pasts[task_id]
            if task_id in self._goals:
                own = [-one for one in durations] if self._until == Until.STARTED else [0.0] * self._count
                tails[task_id] = list(map(max, own, tails.get(task_id, own)))
            if task_id in tails and task_id not in out_of_turn:
                whole = list(map(sum, zip(waits, durations, tails[task_id], strict=True)))
                for parent in self._upstream[task_id]:
                    tails[parent] = list(map(max, whole, tails[parent])) if parent in tails else whole
        self._tails = out_of_turn, tails
        return tails

    def _weights(self, now: float, presents: Mapping[str, Present]) -> list[float]:
        differences, sizes = [0.0] * self._count, [0.0] * self._count
        for task_id in self._order:
            if (present := presents.get(task_id)) is None:
                continue
            taken = 0 if present.start is None else (now if present.end is None else present.end) - present.start
            past = self._pasts[task_id].durations
            # A task that is still running is like any that took longer.
            past = [min(one, taken) for one in past] if present.end is None else past
            differences = [total + abs(one - taken) for total, one in zip(differences, past, strict=True)]
            sizes = [total + (one + taken) / 2 for total, one in zip(sizes, past, strict=True)]
        distances = [difference / max(size, 1) for difference, size in zip(differences, sizes, strict=True)]
        nearest = min(distances)
        return [math.exp((nearest - one) / _LIKENESS) for one in distances]

    def _behind(
        self, head: str, now: float, presents: Mapping[str, Present], waited: Mapping[str, float]
    ) -> Behind | None:
        found = [Behind(head, waited[head], median(self._pasts[head].waits), "waiting")] if head in waited else []
        for task_id in sorted(reachable([head], self._upstream) & presents.keys()):
            start, end = presents[task_id]
            if start is not None:
                usual = median(self._pasts[task_id].durations)
                found.append(
                    Behind(task_id, (now if end is None else end) - start, usual, "running" if end is None else "ended")
                )
        return max(
            (one for one in found if one.seconds - one.usual >= 1),
            key=lambda one: one.seconds - one.usual,
            default=None,
        )
