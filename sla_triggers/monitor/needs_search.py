"""
Works out whether a time of day is owed, and which tick of each source it then needs.

The rules:

1. A deadline is owed if a tick leads to it. With ``a | b`` that is a tick of either, and with ``a & b`` of the slower.
2. A source that ticks once a day or less must bring its last tick.
3. A source that ticks more often must bring the last tick that could arrive in time, given how long the DAGs on the way
   usually take, and with an hour of grace. That tick must still be one that leads to this deadline.
4. With ``a & b`` the run starts when the slower arrives, so the faster has to be recent at that moment.
5. ``lookback`` replaces all of these.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from sla_triggers.facts.snapshot import LONG_AGO, NEVER
from sla_triggers.judge.needs import Need, Needs
from sla_triggers.monitor.catalog import Catalog
from sla_triggers.monitor.lineage import Lineage, Node
from sla_triggers.monitor.paces import NO_TICK, Paces
from sla_triggers.monitor.schedules import INSTANT, Schedules, tick_range_for
from sla_triggers.spec.plan import Rule
from sla_triggers.spec.time_of_day import TimeOfDay, deadline_after, deadline_before
from sla_triggers.spec.time_of_day import due_at as deadline_of_run

_GRACE = timedelta(hours=1)
#: The grace never reaches back to a tick that is older than this, such as yesterday's last one.
_LONGEST_GAP_FOR_GRACE = timedelta(hours=7)
#: Even a quick run can take this much longer than usual, since it has to be scheduled and to find a worker.
_TIME_TO_START = timedelta(minutes=5)
_MOST_DEADLINES_SEARCHED = 40


class _ArrivalLimit(NamedTuple):
    """What the nodes further down ask of a node."""

    #: The node must bring the last data that usually arrives by this moment.
    arrives_by: datetime
    #: For a frequent source, what usually arrives by this earlier moment is enough.
    with_grace: datetime
    #: The node is the faster side of an ``a & b``, so its tick need not be one that leads to this deadline.
    is_beside_a_slower: bool = False

    def earlier_by(self, time: timedelta) -> _ArrivalLimit:
        return self._replace(arrives_by=self.arrives_by - time, with_grace=self.with_grace - time)


class NeedsSearch:
    def __init__(self, catalog: Catalog, lineage: Lineage, rule: Rule, due: TimeOfDay) -> None:
        self._catalog, self._schedules = catalog, Schedules(catalog)
        self._lineage, self._rule, self._due = lineage, rule, due

    async def first_owed_after(self, moment: datetime) -> tuple[datetime, Needs] | None:
        """Return None if no tick leads to a later deadline, as when the sources have passed their end dates."""
        due_at = deadline_after(self._due, moment)
        for _ in range(_MOST_DEADLINES_SEARCHED):
            paces = await Paces(self._catalog, *tick_range_for(self._due, due_at)).read(self._lineage)
            top = paces.of.get(self._lineage.top)
            if top is None or top.is_owed or self._rule.lookback:
                return due_at, await self._needs(due_at, paces)
            if top.following == NEVER:
                break
            due_at = max(deadline_of_run(self._due, top.following, scheduled=True), deadline_after(self._due, due_at))
        return None

    async def of_deadline(self, due_at: datetime, last_tick: datetime = LONG_AGO) -> Needs:
        """:param last_tick: A tick that is known to lead to the deadline, though daylight saving may have moved it."""
        start, end = tick_range_for(self._due, due_at)
        paces = await Paces(self._catalog, start, max(end, last_tick + INSTANT)).read(self._lineage)
        return await self._needs(due_at, paces)

    async def _needs(self, due_at: datetime, paces: Paces) -> Needs:
        await paces.read_usual_times()
        if lookback := self._rule.lookback:
            return await self._needs_within(due_at - lookback, due_at, paces)
        asked = await self._asked_of_each(due_at, paces)
        needs = {node: await self._need_of(node, asked[node], paces, due_at) for node in asked if node.source}
        nodes = _without_stale_alternatives([node for node in paces.of if node in asked], needs, paces.start)
        sources: dict[str, Need] = {}
        first_chance: dict[Node, datetime] = {}
        for node in nodes:
            if node.source:
                need = needs[node]
                sources[node.source] = min(need, sources.get(node.source, need), key=lambda need: need.tick)
                first_chance[node] = need.tick
            else:
                moments = [first_chance[part] for part in node.parts if part in first_chance]
                first_chance[node] = max(moments) if node.needs_all else min(moments)
        not_owed = dict.fromkeys(self._lineage.sources, Need(paces.end, later_from=paces.end))
        after_rollover = deadline_before(self._due, due_at) + max(self._due.rollover, INSTANT)
        return Needs(
            # An evening run comes before the rollover. Its update must count even if its lineage has been cleaned away.
            unknown_counts_from=min(after_rollover, first_chance.get(self._lineage.top, NEVER)),
            sources=not_owed | sources,
            runs_count_from=paces.start + INSTANT,
            sources_needed=_how_many(first_chance),
        )

    async def _needs_within(self, since: datetime, due_at: datetime, paces: Paces) -> Needs:
        sources = {}
        for node in paces.of:
            if node.source:
                first = await paces.tick_from(node, since)
                first = due_at if first == NEVER else first
                sources[node.source] = Need(first, last_chance=max(first, await paces.tick_before(node, due_at)))
                if self._rule.every_run and first < due_at:
                    allowance = 2 * paces.time_to(self._lineage.top) + _TIME_TO_START
                    last = await paces.tick_before(node, due_at - allowance)
                    sources[node.source] = Need(max(first, last), every_tick_from=first)
        return Needs(since, sources, runs_count_from=since, sources_needed=_how_many(paces.of))

    async def _asked_of_each(self, due_at: datetime, paces: Paces) -> dict[Node, _ArrivalLimit]:
        """Go from the deadline up to its sources. Where two paths meet, the easier one counts."""
        top = self._lineage.top
        asked = {top: _ArrivalLimit(due_at, due_at - _GRACE)} if top in paces.of and paces.of[top].is_owed else {}
        for node in reversed(paces.of):
            if node not in asked or node.source:
                continue
            parts = paces.parts_of(node)
            of_parts = asked[node].earlier_by(paces.time_to(node) - max(map(paces.time_to, parts)))
            if node.needs_all and len(parts) > 1:
                by_part = await _asked_of_all(node, of_parts, paces)
            else:
                by_part = {part: of_parts for part in parts if paces.of[part].is_owed or of_parts.is_beside_a_slower}
            for part, of_part in by_part.items():
                asked[part] = min(of_part, asked.get(part, of_part))
        return asked

    async def _need_of(self, source: Node, asked: _ArrivalLimit, paces: Paces, due_at: datetime) -> Need:
        pace = paces.of[source]
        if pace.is_frequent or asked.is_beside_a_slower:
            tick = await _recent_tick(source, asked, paces)
            need = Need(tick, last_chance=max(tick, pace.last))
        else:
            need = Need(pace.last, later_from=None if pace.following == NEVER else pace.following)
        if self._rule.every_run:
            return await self._with_every_tick(source, need, asked, paces, due_at)
        if source.rollup:
            first = await self._schedules.first_tick_of_period(str(source.source), need.tick, source.rollup)
            if source.rollup.waits_for_all:
                return need._replace(every_tick_from=first)
            return need._replace(tick=first, last_chance=need.last_chance or need.tick)
        return need

    async def _with_every_tick(
        self, source: Node, need: Need, asked: _ArrivalLimit, paces: Paces, due_at: datetime
    ) -> Need:
        """Ticks that come too late for one deadline are needed by the next, so that no hole passes unseen."""
        allowance = timedelta(0)
        if asked.is_beside_a_slower:
            allowance = max(due_at - need.tick - INSTANT, allowance)
        elif paces.of[source].is_frequent:
            allowance = 2 * (due_at - asked.arrives_by) + _TIME_TO_START
        last = await paces.tick_before(source, min(due_at - allowance, paces.end))
        start = min(paces.start, deadline_before(self._due, due_at) - allowance)
        first = await self._schedules.tick_after(str(source.source), start - INSTANT)
        if first is None or first.at > last:
            return need
        return Need(last, later_from=need.later_from, every_tick_from=first.at)


async def _recent_tick(source: Node, asked: _ArrivalLimit, paces: Paces) -> datetime:
    pace = paces.of[source]
    tick = await paces.last_arrival_by(source, min(asked.arrives_by, pace.last))
    if pace.is_frequent:
        with_grace = await paces.last_arrival_by(source, min(asked.with_grace, pace.last))
        if tick - with_grace <= _LONGEST_GAP_FOR_GRACE:
            tick = min(tick, with_grace)
    # A source that is new may have no older tick.
    if tick == NO_TICK or (tick < paces.start and not asked.is_beside_a_slower):
        return min(await paces.tick_from(source, paces.start), paces.end)
    return tick


async def _asked_of_all(node: Node, asked: _ArrivalLimit, paces: Paces) -> dict[Node, _ArrivalLimit]:
    """One part of an ``a & b`` starts the last run that is in time, and the others are as recent as that allows."""
    parts, pace = paces.parts_of(node), paces.of[node]
    if pace.is_frequent or asked.is_beside_a_slower:
        starter = await _part_that_starts_last_run(parts, asked.arrives_by, paces)
        leading = [part for part in parts if paces.come_together(part, starter)]
        starts_at = await paces.last_arrival_by(starter, asked.arrives_by)
    else:
        starter = pace.slowest[0]
        leading = [part for part in pace.slowest if paces.of[part].is_owed]
        starts_at = pace.last + paces.time_to(starter)

    by_part = dict.fromkeys(leading, asked)
    for part in parts:
        if part in leading:
            continue
        if not pace.is_frequent and await paces.last_arrival_by(part, starts_at) <= pace.previous + paces.time_to(
            starter
        ):
            # This part has been quiet since the last run, so the next run waits for its next tick.
            arrival = await paces.tick_from(paces.of[part].source, starts_at - paces.time_to(part))
            arrival = min(arrival, paces.end) + paces.time_to(part)
            by_part[part] = _ArrivalLimit(arrival, arrival, is_beside_a_slower=True)
            continue
        starts_with_grace = starts_at
        if paces.of[starter].is_frequent and paces.of[part].period < paces.of[starter].period:
            # The grace may excuse the starter's last tick, and the run before it holds older data of this part.
            earlier = await paces.last_arrival_by(starter, asked.with_grace)
            starts_with_grace = earlier if starts_at - earlier <= _LONGEST_GAP_FOR_GRACE else starts_at
        # Either of the two can be quicker or slower than usual, and they then arrive in the other order.
        margin = min(_GRACE, 2 * _TIME_TO_START + max(paces.time_to(part), paces.time_to(starter)) / 2)
        if starts_with_grace > asked.with_grace:  # The hour of grace already allows for that.
            margin = timedelta(0)
        by_part[part] = _ArrivalLimit(
            starts_at, min(asked.with_grace, starts_with_grace - margin), is_beside_a_slower=True
        )
    return by_part


async def _part_that_starts_last_run(parts: Sequence[Node], by: datetime, paces: Paces) -> Node:
    """
    Return the part with the latest arrival that is sure to get into a run, whatever Airflow had queued before.

    An arrival gets into a run if each other part comes after it, or has come twice since this part's arrival before.
    Of those two, the first may have gone into an earlier run, and the second is then still waiting.
    """
    arrivals = {part: await paces.last_arrival_by(part, by) for part in parts}
    *candidates, earliest = sorted(parts, key=arrivals.__getitem__, reverse=True)
    for part in candidates:
        arrival_before = await paces.last_arrival_by(part, arrivals[part] - INSTANT)
        earlier_parts = [other for other in parts if arrivals[other] < arrivals[part]]
        second_lasts = [await paces.last_arrival_by(other, arrivals[other] - INSTANT) for other in earlier_parts]
        if all(second_last > arrival_before for second_last in second_lasts):
            return part
    return earliest


def _without_stale_alternatives(nodes: Sequence[Node], needs: Mapping[Node, Need], start: datetime) -> list[Node]:
    """Leave out a side of an ``a | b`` whose data is for an earlier deadline, if the other's is for this one."""
    is_current: dict[Node, bool] = {}
    for node in nodes:
        of_parts = [is_current[part] for part in node.parts if part in is_current]
        if node.source:
            is_current[node] = needs[node].tick >= start or node.rollup is not None
        else:
            is_current[node] = all(of_parts) if node.needs_all else any(of_parts)
    kept = set(nodes[-1:])
    for node in reversed(nodes):
        if node in kept:
            parts = [part for part in node.parts if part in is_current]
            has_a_choice = is_current[node] and not node.needs_all
            kept.update(filter(is_current.__getitem__, parts) if has_a_choice else parts)
    return [node for node in nodes if node in kept]


def _how_many(nodes: Collection[Node]) -> Literal["all", "any", "some"]:
    """Return how many of the sources among these nodes have to bring their data."""
    joins = [node.needs_all for node in nodes if sum(part in nodes for part in node.parts) > 1]
    if all(joins):
        return "all"
    return "some" if any(joins) else "any"
