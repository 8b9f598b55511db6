"""
Works out whether a time of day is owed, and which tick of each source it then needs.

The rules:

1. A deadline is owed if a tick leads to it. With ``a | b`` that is a tick of either, and with ``a & b`` of the slower.
2. A source that ticks once a day or less must bring its last tick.
3. A source that ticks more often must bring the last tick that could arrive in time, given how long the DAGs on the way
   usually take. If it ticks many times a day, it has an hour of grace.
4. With ``a & b`` the run starts when the slower arrives, so the faster has to be recent at that moment.
5. ``lookback`` replaces all of these.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from statistics import median
from typing import Literal, NamedTuple

from sla_triggers.facts.snapshot import LONG_AGO, NEVER
from sla_triggers.judge.needs import Need, Needs
from sla_triggers.monitor.catalog import Catalog
from sla_triggers.monitor.lineage import Lineage, Node
from sla_triggers.monitor.schedules import INSTANT, Schedules, tick_range_for
from sla_triggers.spec.plan import Rule
from sla_triggers.spec.time_of_day import TimeOfDay, deadline_after, deadline_before
from sla_triggers.spec.time_of_day import due_at as deadline_of_run

#: A source whose ticks are closer than this is frequent. A day can have 23 hours.
_ALMOST_A_DAY = timedelta(hours=20)
_GRACE = timedelta(hours=1)
#: The grace never reaches back to a tick that is older than this, such as yesterday's last one.
_LONGEST_GAP_FOR_GRACE = timedelta(hours=7)
#: Months and days differ in length, so periods that are this near to each other count as equal.
_SAME_PERIOD = 0.8
#: With ``every_run``, a tick has twice its usual time and this much more, or else it is left to the next deadline.
_TIME_TO_START = timedelta(minutes=5)
_MOST_DEADLINES_SEARCHED = 40


class _Pace(NamedTuple):
    """How a node's data comes, around the end of the range of ticks that lead to one deadline."""

    period: timedelta
    #: The last tick before that end, the one before it, and the first from that end on.
    last: datetime
    previous: datetime
    following: datetime
    is_owed: bool
    #: For ``a & b``, the parts whose arrival starts the run.
    slowest: Sequence[Node] = ()

    @property
    def is_frequent(self) -> bool:
        return self.period < _ALMOST_A_DAY


class _Asked(NamedTuple):
    """What the nodes further down ask of a node."""

    arrives_by: datetime
    #: The node is the faster side of an ``a & b``, so it needs recent data and no particular tick.
    is_beside_a_slower: bool = False


class NeedsSearch:
    def __init__(self, catalog: Catalog, lineage: Lineage, rule: Rule, due: TimeOfDay) -> None:
        self._catalog, self._schedules = catalog, Schedules(catalog)
        self._lineage, self._rule, self._due = lineage, rule, due

    async def first_owed_after(self, moment: datetime) -> tuple[datetime, Needs] | None:
        """Return None if no tick leads to a later deadline, as when the sources have passed their end dates."""
        due_at = deadline_after(self._due, moment)
        for _ in range(_MOST_DEADLINES_SEARCHED):
            ticks = tick_range_for(self._due, due_at)
            paces = await self._paces(*ticks)
            top = paces.get(self._lineage.top)
            if top is None or top.is_owed or self._rule.lookback:
                return due_at, await self._needs(due_at, ticks, paces)
            if top.following == NEVER:
                break
            due_at = max(deadline_of_run(self._due, top.following, scheduled=True), deadline_after(self._due, due_at))
        return None

    async def of_deadline(self, due_at: datetime, last_tick: datetime = LONG_AGO) -> Needs:
        """:param last_tick: A tick that is known to lead to the deadline, though daylight saving may have moved it."""
        start, end = tick_range_for(self._due, due_at)
        ticks = start, max(end, last_tick + INSTANT)
        return await self._needs(due_at, ticks, await self._paces(*ticks))

    # Upward, from the sources: is anything owed?

    async def _paces(self, start: datetime, end: datetime) -> dict[Node, _Pace]:
        """A node that has no schedule upstream is left out."""
        paces: dict[Node, _Pace] = {}
        for node in self._lineage.nodes:
            parts = {part: paces[part] for part in node.parts if part in paces}
            if node.source:
                paces[node] = await self._pace_of_source(node, start, end)
            elif parts:
                paces[node] = _pace_of_all(parts, start) if node.needs_all else _pace_of_any(list(parts.values()))
        return paces

    async def _pace_of_source(self, node: Node, start: datetime, end: datetime) -> _Pace:
        last = await self._tick_before(node, end)
        previous = await self._tick_before(node, last)
        following = await self._tick_from(node, end)
        period = min(last - previous, following - last) if previous != LONG_AGO else following - last
        return _Pace(period, last, previous, following, is_owed=last >= start)

    async def _tick_before(self, node: Node, moment: datetime) -> datetime:
        if moment == LONG_AGO:
            return LONG_AGO
        tick = await self._schedules.tick_before(str(node.source), moment, node.rollup)
        return tick.at if tick else LONG_AGO

    async def _tick_from(self, node: Node, moment: datetime) -> datetime:
        tick = await self._schedules.tick_after(str(node.source), moment - INSTANT, node.rollup)
        return tick.at if tick else NEVER

    # Downward, from the deadline: what must each source bring?

    async def _needs(self, due_at: datetime, ticks: tuple[datetime, datetime], paces: dict[Node, _Pace]) -> Needs:
        start, end = ticks
        if lookback := self._rule.lookback:
            return await self._needs_within(due_at - lookback, due_at, paces)
        after_rollover = deadline_before(self._due, due_at) + max(self._due.rollover, INSTANT)
        asked = await self._asked_of_each(due_at, paces)
        sources: dict[str, Need] = {}
        first_chance: dict[Node, datetime] = {}
        for node in paces:
            if node.source and node in asked:
                need = await self._need_of(node, asked[node], paces[node], due_at, start)
                sources[node.source] = min(need, sources.get(node.source, need), key=lambda need: need.tick)
                first_chance[node] = need.tick
            elif node in asked:
                moments = [first_chance[part] for part in node.parts if part in asked]
                first_chance[node] = max(moments) if node.needs_all else min(moments)
        sources = dict.fromkeys(self._lineage.sources, Need(end, later_from=end)) | sources
        # An evening run comes before the rollover. Its update must count even if its lineage has been cleaned away.
        unknown_counts_from = min(after_rollover, first_chance.get(self._lineage.top, NEVER))
        return Needs(unknown_counts_from, sources, runs_count_from=start + INSTANT, sources_needed=_how_many(asked))

    async def _needs_within(self, since: datetime, due_at: datetime, paces: dict[Node, _Pace]) -> Needs:
        sources = {}
        for node in paces:
            if node.source:
                first = await self._tick_from(node, since)
                sources[node.source] = Need(first, last_chance=max(first, await self._tick_before(node, due_at)))
                if self._rule.every_run and first < due_at:
                    path = await self._usual_time(node.source, paces[node])
                    last = await self._tick_before(node, due_at - 2 * path - _TIME_TO_START)
                    sources[node.source] = Need(max(first, last), every_tick_from=first)
        return Needs(since, sources, runs_count_from=since, sources_needed=_how_many(paces))

    async def _asked_of_each(self, due_at: datetime, paces: dict[Node, _Pace]) -> dict[Node, _Asked]:
        """Return what is asked of each node that the deadline needs. Where two paths meet, the easier one counts."""
        top = self._lineage.top
        asked = {top: _Asked(due_at)} if top in paces and paces[top].is_owed else {}
        # The usual times cost a request for each DAG, and a daily chain does not need them.
        needs_times = any(
            pace.is_frequent or len(pace.slowest) < _known_parts(node, paces) for node, pace in paces.items()
        )
        times = await self._times_on_the_way(paces) if needs_times else {}

        def time_to(node: Node) -> timedelta:
            return times.get(node, timedelta(0))

        for node in reversed(paces):
            if node not in asked or node.source:
                continue
            arrives_by, is_beside_a_slower = asked[node]
            parts = [part for part in node.parts if part in paces]
            arrives_by -= time_to(node) - max(map(time_to, parts))
            for part in parts:
                if is_beside_a_slower:
                    of_part = _Asked(arrives_by, is_beside_a_slower=True)
                elif node.needs_all and part not in paces[node].slowest:
                    slower = paces[node].slowest[0]
                    tick = await self._tick_needed_of(slower, arrives_by - time_to(slower), paces)
                    of_part = _Asked(tick + time_to(slower), is_beside_a_slower=True)
                elif node.needs_all or paces[part].is_owed:
                    of_part = _Asked(arrives_by)
                else:
                    continue
                asked[part] = min(of_part, asked.get(part, of_part))
        return asked

    async def _tick_needed_of(self, node: Node, starts_by: datetime, paces: dict[Node, _Pace]) -> datetime:
        """Return a moment that is no later than the tick which the slower side of an ``a & b`` must bring."""
        pace = paces[node]
        return min(pace.last, starts_by - _GRACE - pace.period) if pace.is_frequent else pace.last

    async def _times_on_the_way(self, paces: dict[Node, _Pace]) -> dict[Node, timedelta]:
        """Return how long data usually takes from a tick to the end of each node, by the longest path."""
        times: dict[Node, timedelta] = {}
        for node, pace in paces.items():
            times[node] = max((times[part] for part in node.parts if part in times), default=timedelta(0))
            if node.work:
                times[node] += await self._usual_time(node.work.dag_id, pace)
        return times

    async def _usual_time(self, dag_id: str, pace: _Pace) -> timedelta:
        runs = await self._catalog.latest_runs(dag_id)
        ordinary = (run for run in runs if run.state == "success" and run.run_type != "manual" and not run.is_cleared)
        times = [run.end - run.run_after for run in ordinary if run.end]
        usual = timedelta(seconds=median(time.total_seconds() for time in times)) if times else timedelta(0)
        dag = self._catalog.dags.get(dag_id)
        # A DAG that runs once at a time, and cannot keep up, has to finish its earlier run first.
        is_behind = dag is not None and dag.max_active_runs == 1 and usual > pace.period
        return 2 * usual if is_behind else usual

    async def _need_of(self, node: Node, asked: _Asked, pace: _Pace, due_at: datetime, start: datetime) -> Need:
        if pace.is_frequent or asked.is_beside_a_slower:
            need = await self._recent_data(node, asked, pace)
        else:
            need = Need(pace.last, later_from=None if pace.following == NEVER else pace.following)
        if self._rule.every_run:
            return await self._with_every_tick(node, need, asked, due_at, start)
        if node.rollup and need.tick != LONG_AGO:
            first = await self._schedules.first_tick_of_period(str(node.source), need.tick, node.rollup)
            if node.rollup.waits_for_all:
                return need._replace(every_tick_from=first)
            return need._replace(tick=first, last_chance=need.last_chance or need.tick)
        return need

    async def _recent_data(self, node: Node, asked: _Asked, pace: _Pace) -> Need:
        last_chance = min(pace.last, await self._tick_before(node, asked.arrives_by + INSTANT))
        tick = last_chance
        if pace.is_frequent:
            with_grace = await self._tick_before(node, asked.arrives_by - _GRACE + INSTANT)
            if tick - with_grace <= _LONGEST_GAP_FOR_GRACE:
                tick = min(tick, with_grace)
        if tick == LONG_AGO:  # The source is new, so its first tick is the oldest data that there can be.
            tick = await self._tick_from(node, asked.arrives_by - _ALMOST_A_DAY)
        return Need(tick, last_chance=max(tick, pace.last))

    async def _with_every_tick(self, node: Node, need: Need, asked: _Asked, due_at: datetime, start: datetime) -> Need:
        """Ticks that come too late for one deadline are needed by the next, so that no hole passes unseen."""
        dag_id, last = str(node.source), need.last_chance or need.tick
        allowance = timedelta(0)
        if need.last_chance and asked.is_beside_a_slower:
            allowance = due_at - need.tick - INSTANT
        elif need.last_chance:
            allowance = 2 * (due_at - asked.arrives_by) + _TIME_TO_START
        last = min(last, await self._tick_before(node, due_at - allowance))
        start = min(start, deadline_before(self._due, due_at) - allowance)
        first = await self._schedules.tick_after(dag_id, start - INSTANT)
        if first is None or first.at > last:
            return need
        return Need(last, later_from=need.later_from, every_tick_from=first.at)


def _how_many(nodes: Collection[Node]) -> Literal["all", "any", "some"]:
    """Return how many of the sources among these nodes have to bring their data."""
    joins = [node.needs_all for node in nodes if sum(part in nodes for part in node.parts) > 1]
    if all(joins):
        return "all"
    return "some" if any(joins) else "any"


def _known_parts(node: Node, paces: dict[Node, _Pace]) -> int:
    """Return how many parts of an ``a & b`` have a schedule. Any other node has 0."""
    return sum(part in paces for part in node.parts) if node.needs_all else 0


def _pace_of_any(parts: Sequence[_Pace]) -> _Pace:
    owed = [pace for pace in parts if pace.is_owed]
    fastest = min(owed or parts, key=lambda pace: (pace.period, pace.last))
    last = fastest.last if owed else max(pace.last for pace in parts)
    return fastest._replace(last=last, following=min(pace.following for pace in parts), slowest=())


def _pace_of_all(parts: dict[Node, _Pace], start: datetime) -> _Pace:
    longest = max(pace.period for pace in parts.values())
    slowest = [part for part, pace in parts.items() if pace.period >= longest * _SAME_PERIOD]
    slowest.sort(key=lambda part: parts[part].last, reverse=True)
    latest, earliest = parts[slowest[0]], parts[slowest[-1]]
    # Of a Monday's source and a Wednesday's, the Wednesday's completes the pair.
    completes_the_set = earliest.last >= start or latest.last - earliest.last <= longest / 2
    have_all_ticked = all(pace.last > latest.previous for pace in parts.values())
    return latest._replace(
        is_owed=latest.is_owed and completes_the_set and have_all_ticked,
        following=min(parts[part].following for part in slowest),
        # Frequent sources can pair up in either order, so only one of them is held to the deadline itself.
        slowest=slowest[:1] if latest.is_frequent else slowest,
    )
