"""
Works out whether a time of day is owed, and which tick of each source it then needs.

The rules:

1. A deadline is owed if a tick leads to it. With ``a | b`` that is a tick of either, and with ``a & b`` of the slower.
2. A source that ticks once a day or less must bring its last tick.
3. A source that ticks more often must bring the last tick that could arrive in time, given how long the DAGs on the way
   usually take, and with an hour of grace. That tick must still be one that leads to this deadline.
4. With ``a & b``, what Airflow had queued decides which updates get into a run. So the slowest sides must bring their
   last ticks, and any other side the last that is sure to get in.
5. Rules 3 and 4 allow for slow runs and for the queue, and not for a source that has stopped. So a source must also
   have had a successful run since the last tick that could at best arrive, less the grace. If it ticks every few hours
   or more often, a run in the last three ticks or hours will do. Until it has had that run, that newer tick is needed.
6. ``lookback`` replaces all of these.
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
from sla_triggers.spec.time_of_day import TimeOfDay, deadline_after, deadline_before, occurrences_of
from sla_triggers.spec.time_of_day import due_at as deadline_of_run

_GRACE = timedelta(hours=1)
#: The grace never reaches back to a tick that is older than this, such as yesterday's last one.
_LONGEST_GAP_FOR_GRACE = timedelta(hours=7)
#: Even a quick run can take this much longer than usual, since it has to be scheduled and to find a worker.
_TIME_TO_START = timedelta(minutes=5)
#: Data can well come this much sooner than usual.
_LUCK = timedelta(minutes=15)
#: A source with a tick at least this often has stopped only when it has left out three ticks, and three hours.
_EVERY_FEW_HOURS, _SHORTEST_STOP = timedelta(hours=4), timedelta(hours=3)
_MOST_DEADLINES_SEARCHED = 40


class _ArrivalLimit(NamedTuple):
    """What the nodes further down ask of a node. Each moment is one by which the node's data usually arrives."""

    #: Data that arrives by this moment is in time, if no ``a & b`` holds it up.
    in_time: datetime
    #: Data that arrives by this moment is sure to get through each ``a & b`` as well.
    surely: datetime
    #: The same for an hour before the deadline. For a frequent source, that is enough.
    with_grace: datetime
    #: Data that arrives after this moment cannot get through in time, whatever Airflow had queued.
    at_best: datetime
    #: The node waits for the other side of an ``a & b``, so its tick need not be one that leads to this deadline.
    is_beside_a_slower: bool = False

    def earlier_by(self, time: timedelta) -> _ArrivalLimit:
        moments = self.in_time - time, self.surely - time, self.with_grace - time, self.at_best - time
        return _ArrivalLimit(*moments, self.is_beside_a_slower)


class NeedsSearch:
    def __init__(self, catalog: Catalog, lineage: Lineage, rule: Rule, due: TimeOfDay) -> None:
        self._catalog, self._schedules = catalog, Schedules(catalog)
        self._lineage, self._rule, self._due = lineage, rule, due

    async def first_owed_after(self, moment: datetime) -> tuple[datetime, Needs] | None:
        """Return None if no tick leads to a later deadline, as when the sources have passed their end dates."""
        due_at = deadline_after(self._due, moment)
        for _ in range(_MOST_DEADLINES_SEARCHED):
            if self._is_on_a_day_off(due_at):
                due_at = deadline_after(self._due, due_at)
                continue
            paces = await Paces(self._catalog, *tick_range_for(self._due, due_at)).read(self._lineage)
            top = paces.of.get(self._lineage.top)
            if top is None or top.is_owed or self._rule.lookback:
                needs, (_, repeated) = await self._needs(due_at, paces), occurrences_of(self._due, due_at)
                # When the clocks go back, Airflow starts a daily 01:00 run at the second 01:00, after the first 01:30.
                if any(due_at <= need.tick < repeated for need in needs.owed.values()):
                    return repeated, await self._needs(repeated, paces)
                return due_at, needs
            if top.following == NEVER:
                break
            due_at = max(deadline_of_run(self._due, top.following, scheduled=True), deadline_after(self._due, due_at))
        return None

    def _is_on_a_day_off(self, due_at: datetime) -> bool:
        days_off, day = self._rule.days_off, due_at.astimezone(self._due.timezone).date()
        return days_off is not None and (day.weekday() in days_off.days or day in days_off.dates)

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
        of_top = _ArrivalLimit(in_time=due_at, surely=due_at, with_grace=due_at - _GRACE, at_best=due_at + _LUCK)
        asked = {top: of_top} if top in paces.of and paces.of[top].is_owed else {}
        for node in reversed(paces.of):
            if node not in asked or node.source:
                continue
            parts = paces.parts_of(node)
            of_parts = asked[node].earlier_by(paces.time_to(node) - max(map(paces.time_to, parts)))
            if node.needs_all and len(parts) > 1:
                by_part = {part: await _asked_of_side(part, node, of_parts, paces) for part in parts}
            else:
                by_part = {part: of_parts for part in parts if paces.of[part].is_owed or of_parts.is_beside_a_slower}
            for part, of_part in by_part.items():
                asked[part] = min(of_part, asked.get(part, of_part), key=lambda limit: (limit.surely, limit.with_grace))
        return asked

    async def _need_of(self, source: Node, asked: _ArrivalLimit, paces: Paces, due_at: datetime) -> Need:
        pace = paces.of[source]
        if pace.is_frequent or asked.is_beside_a_slower:
            tick = await _recent_tick(source, asked.surely, asked.with_grace, paces)
            # A source that is new may have no older tick.
            if tick == NO_TICK or (tick < paces.start and not asked.is_beside_a_slower):
                tick = min(await paces.tick_from(source, paces.start), paces.end)
            must_run_since = await _tick_that_shows_a_stop(source, asked, paces, due_at)
            if must_run_since > tick and not await self._has_run_since(source, must_run_since):
                tick = must_run_since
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

    async def _has_run_since(self, source: Node, tick: datetime) -> bool:
        """These runs have been read for the source's usual time, so this costs no request."""
        runs = await self._catalog.latest_runs(str(source.source))
        return any(run.run_type == "scheduled" and run.state == "success" and run.run_after >= tick for run in runs)

    async def _with_every_tick(
        self, source: Node, need: Need, asked: _ArrivalLimit, paces: Paces, due_at: datetime
    ) -> Need:
        """Ticks that come too late for one deadline are needed by the next, so that no hole passes unseen."""
        allowance = timedelta(0)
        if asked.is_beside_a_slower:
            allowance = max(due_at - need.tick - INSTANT, allowance)
        elif paces.of[source].is_frequent:
            allowance = 2 * (due_at - asked.in_time) + _TIME_TO_START
        last = await paces.tick_before(source, min(due_at - allowance, paces.end))
        start = min(paces.start, deadline_before(self._due, due_at) - allowance)
        first = await self._schedules.tick_after(str(source.source), start - INSTANT)
        if first is None or first.at > last:
            return need
        return Need(last, later_from=need.later_from, every_tick_from=first.at)


async def _recent_tick(source: Node, by: datetime, by_with_grace: datetime, paces: Paces) -> datetime:
    """Return the last tick up to a moment, or up to an earlier one if the source is frequent enough for grace."""
    pace = paces.of[source]
    tick = await paces.last_arrival_by(source, min(by, pace.last))
    with_grace = await paces.last_arrival_by(source, min(by_with_grace, pace.last))
    if pace.is_frequent and tick - with_grace <= _LONGEST_GAP_FOR_GRACE:
        return min(tick, with_grace)
    return tick


async def _tick_that_shows_a_stop(source: Node, asked: _ArrivalLimit, paces: Paces, due_at: datetime) -> datetime:
    """Return the tick of rule 5. A source with no successful run from that tick on has stopped."""
    best = await paces.last_arrival_by(source, min(asked.at_best, paces.of[source].last))
    last_four = [best]
    for _ in range(3):
        last_four.append(await paces.tick_before(source, last_four[-1]))
    has_many_ticks = last_four[-1] >= paces.start and best - last_four[-1] <= 3 * _EVERY_FEW_HOURS
    if not has_many_ticks:
        tick = await _recent_tick(source, min(best, asked.in_time), asked.in_time - _GRACE, paces)
        # The grace never accepts a tick that was for the previous deadline.
        return max(tick, min(best, await paces.tick_from(source, paces.start)))

    before_the_deadline = await _start_of_a_stop(source, min(due_at, paces.end), paces)
    if before_the_deadline <= min(best, asked.in_time - _GRACE / 2):
        return before_the_deadline
    return await _start_of_a_stop(source, best + INSTANT, paces)  # The data is three hours old even at best.


async def _start_of_a_stop(source: Node, end: datetime, paces: Paces) -> datetime:
    """Return the first of the last three ticks before a moment, or of the last three hours if that is earlier."""
    third_last = end
    for _ in range(3):
        third_last = await paces.tick_before(source, third_last)
    return min(third_last, await paces.tick_from(source, end - _SHORTEST_STOP))


async def _asked_of_side(side: Node, join: Node, asked: _ArrivalLimit, paces: Paces) -> _ArrivalLimit:
    """Return what an ``a & b`` asks of one side. Each other side can hold this one's last update back in the queue."""
    slowest = paces.of[join].slowest
    if side in slowest and paces.of[side].is_owed and not asked.is_beside_a_slower:
        return asked

    surely, with_grace, at_best = asked.surely, asked.with_grace, asked.at_best
    for other in paces.parts_of(join):
        if other is side:
            continue
        if other in slowest and not asked.is_beside_a_slower:  # Its last tick is needed, however late that comes.
            last = last_with_grace = last_at_best = paces.of[other].last + paces.time_to(other)
        else:
            last = await paces.last_arrival_by(other, asked.surely)
            last_with_grace = await paces.last_arrival_by(other, asked.with_grace)
            last_at_best = await paces.last_arrival_by(other, asked.at_best)
        if not paces.come_together(side, other):
            surely = await _sure_to_get_in(side, surely, other, last, paces)
            with_grace = await _sure_to_get_in(side, with_grace, other, last_with_grace, paces)
        at_best = min(at_best, await _last_that_can_get_in(side, other, last_at_best, paces))
    is_held_back = bool(slowest) or surely < await paces.last_arrival_by(side, asked.surely)
    return _ArrivalLimit(asked.in_time, surely, with_grace, at_best, asked.is_beside_a_slower or is_held_back)


async def _sure_to_get_in(side: Node, by: datetime, other: Node, others_last: datetime, paces: Paces) -> datetime:
    """An update gets into a run if the other side is in the queue already, or comes after it."""
    # Either side can be quicker or slower than usual, and they then arrive in the other order.
    margin = min(_GRACE, 2 * _TIME_TO_START + max(paces.time_to(side), paces.time_to(other)) / 2)
    if await paces.is_queued(other, side, await paces.last_arrival_by(side, by), margin):
        return by
    # The order matters only if an earlier update of this side is in the queue, and lets the run start without this one.
    earlier_update = await paces.last_arrival_by(side, others_last - margin)
    if earlier_update > await paces.arrival_before(other, others_last):
        return min(by, others_last - margin)
    return min(by, others_last)


async def _last_that_can_get_in(side: Node, other: Node, others_last: datetime, paces: Paces) -> datetime:
    """The other side's last update starts the last run, or else this side's next update does."""
    if await paces.is_queued(side, other, others_last, _LUCK):
        return others_last + _LUCK
    return max(others_last + _LUCK, await paces.arrival_after(side, others_last + INSTANT))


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
