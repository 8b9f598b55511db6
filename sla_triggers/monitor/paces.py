"""How often the data of each step of a lineage comes, how long it takes, and whether any is owed for one deadline."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta, timezone
from statistics import median
from typing import NamedTuple

from sla_triggers.monitor.catalog import Catalog
from sla_triggers.monitor.lineage import Lineage, Node
from sla_triggers.monitor.schedules import INSTANT, Schedules

#: Stands for the tick before a source's first. Unlike ``datetime.min``, it can have a duration taken from it.
NO_TICK = datetime(1900, 1, 1, tzinfo=timezone.utc)
#: A source whose ticks are closer than this is frequent. A day can have 23 hours.
_ALMOST_A_DAY = timedelta(hours=20)
#: Months and days differ in length, so periods that are this near to each other count as equal.
_SAME_PERIOD = 0.8


class Pace(NamedTuple):
    """A node's period, and its ticks around the end of the range of those that lead to one deadline."""

    #: The source whose ticks set this pace.
    source: Node
    period: timedelta
    #: The last tick before that end, the one before it, and the first from that end on.
    last: datetime
    previous: datetime
    following: datetime
    is_owed: bool
    #: For an ``a & b`` that comes once a day or less, the parts whose arrival starts the run. The latest is first.
    slowest: Sequence[Node] = ()

    @property
    def is_frequent(self) -> bool:
        return self.period < _ALMOST_A_DAY


class Paces:
    """:param start: The ticks from this moment up to ``end`` lead to the deadline."""

    def __init__(self, catalog: Catalog, start: datetime, end: datetime) -> None:
        self._catalog, self._schedules = catalog, Schedules(catalog)
        self.start, self.end = start, end
        #: Each node comes after its parts. A node that has no schedule upstream is left out.
        self.of: dict[Node, Pace] = {}
        self._times: dict[Node, timedelta] = {}
        #: By node, the sources whose every tick brings it data, each with the usual time from there.
        self._feeds: dict[Node, dict[Node, timedelta]] = {}

    async def read(self, lineage: Lineage) -> Paces:
        for node in lineage.nodes:
            parts = {part: self.of[part] for part in self.parts_of(node)}
            if node.source:
                self.of[node] = await self._pace_of_source(node)
            elif node.needs_all and len(parts) > 1:
                self.of[node] = await self._pace_of_all(parts)
            elif parts:
                self.of[node] = _pace_of_any(list(parts.values()))
            if node in self.of:
                self._note_times(node, timedelta(0))
        return self

    def _note_times(self, node: Node, own_time: timedelta) -> None:
        parts = self.parts_of(node)
        self._times[node] = max(map(self.time_to, parts), default=timedelta(0)) + own_time
        if node.needs_all:  # Only the part that sets the pace starts a run each time.
            parts = [part for part in parts if self.of[part].source is self.of[node].source]
        feeds = self._feeds[node] = {node: own_time} if node.source else {}
        for part in parts:
            for source, time in self._feeds[part].items():
                feeds[source] = max(time + own_time, feeds.get(source, time))

    def parts_of(self, node: Node) -> list[Node]:
        return [part for part in dict.fromkeys(node.parts) if part in self.of]

    async def _pace_of_source(self, source: Node) -> Pace:
        last = await self.tick_before(source, self.end)
        previous = await self.tick_before(source, last)
        following = await self.tick_from(source, self.end)
        period = min(last - previous, following - last) if previous != NO_TICK else following - last
        return Pace(source, period, last, previous, following, is_owed=last >= self.start)

    async def _pace_of_all(self, parts: dict[Node, Pace]) -> Pace:
        in_a_run = {part: pace for part, pace in parts.items() if not await self._is_left_in_queue(part, parts)}
        longest = max(in_a_run.values(), key=lambda pace: pace.period)
        if longest.is_frequent:
            is_owed = all(pace.is_owed for pace in parts.values())
            return longest._replace(is_owed=is_owed, following=max(pace.following for pace in parts.values()))
        slowest = [part for part, pace in in_a_run.items() if pace.period >= longest.period * _SAME_PERIOD]
        slowest.sort(key=lambda part: parts[part].last, reverse=True)
        latest, earliest = parts[slowest[0]], parts[slowest[-1]]
        # Of a Monday's source and a Wednesday's, the Wednesday's completes the pair.
        completes_the_set = earliest.last >= self.start or latest.last - earliest.last <= longest.period / 2
        return latest._replace(
            is_owed=latest.is_owed and completes_the_set,
            following=min(parts[part].following for part in slowest),
            slowest=slowest,
        )

    async def _is_left_in_queue(self, part: Node, parts: Mapping[Node, Pace]) -> bool:
        """True if this part's last tick came after the last run of an ``a & b``, and so waits for another part."""
        pace = parts[part]
        for other in parts:
            other_last = await self.last_arrival_by(other, self.end - INSTANT)
            if pace.last > other_last and (pace.previous > other_last or await self.is_queued(part, other, other_last)):
                return True
        return False

    async def is_queued(self, part: Node, other: Node, arrival: datetime, margin: timedelta = timedelta(0)) -> bool:
        """
        True if one part of an ``a & b`` is sure to be in Airflow's queue at an arrival of the other.

        That takes two arrivals since the other's previous one, because the first may have gone into a run with that.
        """
        second_last = await self.arrival_before(part, await self.last_arrival_by(part, arrival))
        return second_last > await self.arrival_before(other, arrival) + margin

    async def tick_before(self, source: Node, moment: datetime) -> datetime:
        if moment <= NO_TICK + timedelta(days=365):
            return NO_TICK
        tick = await self._schedules.tick_before(str(source.source), moment, source.rollup)
        return tick.at if tick else NO_TICK

    async def tick_from(self, source: Node, moment: datetime) -> datetime:
        return await self._schedules.time_of_tick_after(str(source.source), moment - INSTANT, source.rollup)

    def time_to(self, node: Node) -> timedelta:
        """Return how long data usually takes from a tick to the end of this node, or 0 if that was not read."""
        return self._times.get(node, timedelta(0))

    async def last_arrival_by(self, node: Node, moment: datetime) -> datetime:
        """Return when the node's data usually comes for the last time up to a moment."""
        feeds = self._feeds[node].items()
        return max([await self.tick_before(source, moment - time + INSTANT) + time for source, time in feeds])

    async def arrival_before(self, node: Node, moment: datetime) -> datetime:
        return await self.last_arrival_by(node, moment - INSTANT)

    async def arrival_after(self, node: Node, moment: datetime) -> datetime:
        """Return when the node's data usually comes next, if a tick up to the end of the range brings it."""
        feeds = self._feeds[node].items()
        return min([min(await self.tick_from(source, moment - time), self.end) + time for source, time in feeds])

    def come_together(self, node: Node, other: Node) -> bool:
        """True for two paths from one source, unless one is so much slower that it brings an earlier tick."""
        pace = self.of[node]
        is_about_as_slow = abs(self.time_to(node) - self.time_to(other)) <= pace.period / 2
        return pace.source.source == self.of[other].source.source and is_about_as_slow

    async def read_usual_times(self) -> None:
        """This costs a request for each DAG, so it is skipped where every source simply has to bring its last tick."""
        has_faster_part = (
            node.needs_all and len(pace.slowest) < len(self.parts_of(node)) for node, pace in self.of.items()
        )
        if not (any(pace.is_frequent for pace in self.of.values()) or any(has_faster_part)):
            return
        for node, pace in self.of.items():
            self._note_times(node, await self._usual_time(node.work.dag_id, pace) if node.work else timedelta(0))

    async def _usual_time(self, dag_id: str, pace: Pace) -> timedelta:
        seconds = []
        for run in await self._catalog.latest_runs(dag_id):
            # A manual run can be dated long before it was triggered.
            began = run.start if run.run_type == "manual" else run.run_after
            if run.state == "success" and began and run.end and not run.is_cleared:
                seconds.append((run.end - began).total_seconds())
        usual = timedelta(seconds=median(seconds or [0]))
        dag = self._catalog.dags.get(dag_id)
        # A DAG that runs once at a time, and cannot keep up, has to finish its earlier run first.
        is_behind = dag is not None and dag.max_active_runs == 1 and usual > pace.period
        return 2 * usual if is_behind else usual


def _pace_of_any(parts: Sequence[Pace]) -> Pace:
    """Of the parts that have ticked lately, the fastest sets the pace, and of equally fast ones the first."""
    latest = max(parts, key=lambda pace: pace.last)
    lately = [pace for pace in parts if pace.is_owed and latest.last - pace.last < max(pace.period, latest.period)]
    fastest = min(lately, key=lambda pace: (pace.period, pace.last), default=latest)
    return fastest._replace(following=min(pace.following for pace in parts), slowest=())
