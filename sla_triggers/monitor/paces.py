"""How often the data of each step of a lineage comes, how long it takes, and whether any is owed for one deadline."""

from __future__ import annotations

from collections.abc import Sequence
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

    async def read(self, lineage: Lineage) -> Paces:
        for node in lineage.nodes:
            parts = {part: self.of[part] for part in self.parts_of(node)}
            if node.source:
                self.of[node] = await self._pace_of_source(node)
            elif node.needs_all and len(parts) > 1:
                self.of[node] = _pace_of_all(parts, self.start)
            elif parts:
                self.of[node] = _pace_of_any(list(parts.values()))
        return self

    def parts_of(self, node: Node) -> list[Node]:
        return [part for part in dict.fromkeys(node.parts) if part in self.of]

    async def _pace_of_source(self, source: Node) -> Pace:
        last = await self.tick_before(source, self.end)
        previous = await self.tick_before(source, last)
        following = await self.tick_from(source, self.end)
        period = min(last - previous, following - last) if previous != NO_TICK else following - last
        return Pace(source, period, last, previous, following, is_owed=last >= self.start)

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
        time_to = self.time_to(node)
        return await self.tick_before(self.of[node].source, moment - time_to + INSTANT) + time_to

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
            self._times[node] = max(map(self.time_to, node.parts), default=timedelta(0))
            if node.work:
                self._times[node] += await self._usual_time(node.work.dag_id, pace)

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


def _pace_of_all(parts: dict[Node, Pace], start: datetime) -> Pace:
    longest = max(parts.values(), key=lambda pace: pace.period)
    if longest.is_frequent:
        is_owed = all(pace.is_owed for pace in parts.values())
        return longest._replace(is_owed=is_owed, following=max(pace.following for pace in parts.values()))
    slowest = [part for part, pace in parts.items() if pace.period >= longest.period * _SAME_PERIOD]
    slowest.sort(key=lambda part: parts[part].last, reverse=True)
    latest, earliest = parts[slowest[0]], parts[slowest[-1]]
    # Of a Monday's source and a Wednesday's, the Wednesday's completes the pair.
    completes_the_set = earliest.last >= start or latest.last - earliest.last <= longest.period / 2
    have_all_ticked = all(pace.last > latest.previous for pace in parts.values())
    return latest._replace(
        is_owed=latest.is_owed and completes_the_set and have_all_ticked,
        following=min(parts[part].following for part in slowest),
        slowest=slowest,
    )
