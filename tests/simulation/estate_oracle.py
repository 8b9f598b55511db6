"""
Decides from what each update truly holds whether a deadline's data came in time. Nothing here comes from the product.

The rules leave room in places, so there are two questions. ``is_in_time`` is true only if every fair reading agrees
that nobody should be paged, and ``must_miss`` only if every fair reading agrees that somebody should.

A path is a tuple of DAG names, from the watched DAG up to a source.
"""

import itertools

from tests.simulation.estates import HOUR, SECOND, is_met, names_in, schedule_runs, ticks_in_period

_ROLLOVER = 12 * HOUR
#: A source is frequent if this many of its ticks lead to a deadline, and none is longer than this after the last.
_MANY_TICKS, _LONGEST_FREQUENT_GAP = 4, 4 * HOUR


class Oracle:
    """:param estate: An estate without faults. It shows which tick of a frequent source could have arrived."""

    def __init__(self, estate, deadline):
        self.estate, self.deadline = estate, deadline
        self.runs = schedule_runs(estate)
        self._root = (estate.watched,)
        #: By source, the last few ticks that lead to the deadline, newest first. A rollup's are its whole period.
        self.leading_ticks = {source.name: self._leading_ticks(source) for source in estate.sources}
        #: By path, the tick that is needed, and when an estate without faults delivers it.
        self._needed, self._arrivals = {}, {}
        for path in self._paths(self._root):
            self._find_needed_tick(path)
        self.may_be_owed, _ = self._may_be_owed_and_rate(estate.watched)

    def is_in_time(self, estate, runs):
        if self._is_at_the_end_of_a_period():
            return False
        if not self.may_be_owed:
            return True

        def is_needed_tick(path, tick):
            if path not in self._needed:  # A source with no tick for this deadline brings its last, beside the others.
                return not estate.has_alternatives and tick == next(self._ticks_up_to_deadline(estate.dags[path[-1]]))
            # A later tick that leads to a later deadline may or may not stand in for the needed one.
            return self._needed[path] <= tick <= self.leading_ticks[path[-1]][0]

        keepers = [run for run in self._updates(runs) if self._holds(run, self._root, is_needed_tick)]
        if estate.missing_lineage:  # `rollover` then decides, and it cannot know better.
            rollover = _ROLLOVER if len(estate.calendar.minutes) == 1 else 0 * HOUR
            keepers = [run for run in keepers if estate.calendar.deadline_of(run.due - rollover) == self.deadline]
        return bool(keepers)

    def must_miss(self, estate, runs):
        """True if the data would have come in time, and with the source stopped no update holds it."""
        if not (all(self.leading_ticks.values()) and self.is_in_time(self.estate, self.runs)):
            return False

        # With `a & (b | c)`, the update that either of the two starts is enough, and so a frequent `a` can be old.
        has_and = any("&" in str(dag.condition) for dag in estate.dags.values())
        may_be_old = has_and and estate.has_alternatives and self._is_frequent(estate.stop.dag)

        def may_be_recent_enough(path, tick):
            if path[-1] == estate.stop.dag and not may_be_old:
                return tick >= estate.stop.at
            return estate.calendar.deadline_of(tick) >= self.deadline

        return not any(self._holds(run, self._root, may_be_recent_enough) for run in self._updates(runs))

    def has_late_alternative(self):
        """True if a side of an ``a | b`` is late even without faults, and so is as good a cause as the stopped side."""
        return self.estate.has_alternatives and self._arrivals.keys() != self._needed.keys()

    def needed_tick(self, source):
        return min((tick for path, tick in self._needed.items() if path[-1] == source), default=None)

    def first_tick_to_stop(self, source):
        """Return the latest tick from which a source can stop, such that the deadline has to notice."""
        needed, ticks = self.needed_tick(source), self.leading_ticks[source]
        arrival = max(self._arrivals.get(path, self.deadline) for path in self._needed if path[-1] == source)
        is_beyond_grace = arrival < self.deadline - 2 * HOUR and not self._is_frequent(source)
        if len(ticks) == 1 or is_beyond_grace or "rollup" in self.estate.dags:
            return needed
        # Data that takes over an hour, or waits for a slower source, counts from the last tick that could arrive.
        timetable = self.estate.dags[source].timetable
        is_prompt = needed >= next(timetable.ticks_before(min(self.deadline - HOUR, ticks[0]) + SECOND))
        end = min(self.deadline, next(timetable.ticks_after(ticks[0]))) if is_prompt else needed + SECOND
        third_last = list(itertools.islice(timetable.ticks_before(end), 3))[-1]
        return min(third_last, next(timetable.ticks_after(end - 3 * HOUR - SECOND)))

    def _leading_ticks(self, source):
        if "rollup" in self.estate.dags:
            return self._partitions_of_last_period(source)
        deadline_of = self.estate.calendar.deadline_of
        ticks = itertools.islice(self._ticks_up_to_deadline(source), _MANY_TICKS)
        return [tick for tick in ticks if deadline_of(tick) == self.deadline]

    def _ticks_up_to_deadline(self, source):
        """Yield the ticks that lead to this deadline or an earlier one, newest first."""
        ticks = source.timetable.ticks_before(self.deadline)
        return itertools.dropwhile(lambda tick: self.estate.calendar.deadline_of(tick) > self.deadline, ticks)

    def _periods(self, source):
        """Yield the end and the ticks of each period of the rollup, newest first."""
        start, end = self.estate.dags["rollup"].period_of(self.deadline.replace(second=0))
        for _ in range(10):
            yield end, ticks_in_period(source.timetable, start, end)
            start, end = start - (end - start), start

    def _partitions_of_last_period(self, source):
        deadline_of = self.estate.calendar.deadline_of
        return next((ticks[::-1] for _, ticks in self._periods(source) if deadline_of(ticks[-1]) == self.deadline), [])

    def _is_at_the_end_of_a_period(self):
        """True if it matters whether a rollup counts from its period's last tick or from the period's end."""
        if "rollup" not in self.estate.dags:
            return False
        deadline_of = self.estate.calendar.deadline_of
        periods = self._periods(self.estate.sources[0])
        readings = ({deadline_of(end), deadline_of(ticks[-1])} for end, ticks in periods)
        return any(self.deadline in deadlines and len(deadlines) > 1 for deadlines in readings)

    def _is_frequent(self, source):
        ticks = self.leading_ticks[source]
        is_close = all(later - earlier <= _LONGEST_FREQUENT_GAP for later, earlier in itertools.pairwise(ticks))
        return len(ticks) == _MANY_TICKS and is_close and "rollup" not in self.estate.dags

    def _paths(self, path):
        dag = self.estate.dags[path[-1]]
        if dag.timetable:
            yield path
        for name in names_in(dag.condition):
            yield from self._paths((*path, name))

    def _find_needed_tick(self, path):
        ticks = self.leading_ticks[path[-1]]
        if not ticks:
            return
        self._needed[path] = ticks[0]
        arrived = [(tick, run.end) for run in self._updates(self.runs) for tick in _ticks_held(run, path[1:])]
        if self._is_frequent(path[-1]):
            newest = max((tick for tick, _ in arrived if tick <= ticks[0]), default=None)
            if newest and self.estate.calendar.deadline_of(newest) == self.deadline:
                self._needed[path] = newest
        if ends := [end for tick, end in arrived if tick == self._needed[path]]:
            self._arrivals[path] = min(ends)

    def _may_be_owed_and_rate(self, condition):
        """Return whether a tick of what may be the slowest source leads to the deadline, and its ticks a week."""
        if isinstance(condition, tuple):
            operator, parts = condition[0], list(map(self._may_be_owed_and_rate, condition[1:]))
        else:
            dag = self.estate.dags[condition]
            operator, parts = "|", [self._may_be_owed_and_rate(dag.condition)] if dag.condition else []
            if dag.timetable:
                parts.append((bool(self.leading_ticks[dag.name]), dag.timetable.ticks_a_week))
        if operator == "|":
            return any(is_owed for is_owed, _ in parts), max(rate for _, rate in parts)
        slowest = min(rate for _, rate in parts)
        return any(is_owed for is_owed, rate in parts if rate < 2 * slowest), slowest

    def _updates(self, runs):
        return [run for run in runs[self.estate.watched] if run.state == "success" and run.end < self.deadline]

    def _holds(self, run, path, accepts):
        if run.tick:
            return accepts(path, run.tick)
        good_inputs = {given.dag for given in run.inputs if self._holds(given, (*path, given.dag), accepts)}
        return is_met(self.estate.dags[run.dag].condition, good_inputs)


def _ticks_held(run, upstream):
    """Return the ticks that reached a run through these DAGs."""
    if not upstream:
        return [run.tick] if run.tick else []
    return [tick for given in run.inputs if given.dag == upstream[0] for tick in _ticks_held(given, upstream[1:])]
