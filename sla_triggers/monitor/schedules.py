"""The ticks of the DAGs' timetables, and which of them lead to a time of day."""

from __future__ import annotations

import functools
from datetime import datetime, timedelta

from sla_triggers.facts.metadata import TICKS_PER_QUERY, GetSchedule, Rollup, Schedule, Tick
from sla_triggers.facts.snapshot import NEVER
from sla_triggers.monitor.catalog import Catalog
from sla_triggers.spec.time_of_day import TimeOfDay, deadline_before, occurrences_of
from sla_triggers.spec.time_of_day import due_at as deadline_of_run

INSTANT = timedelta(microseconds=1)
_DAY = timedelta(days=1)
#: The last tick before a moment is looked for this near to it first, which spares walking a day of minutes.
_LOOK_BACKS = (timedelta(minutes=10), timedelta(hours=3), _DAY)
_ANSWERS_KEPT = 6
#: A tick is looked for this far back, which finds that of a yearly schedule.
_LONGEST_GAP = timedelta(days=370)
#: Where every tick is needed, one deadline can have this many. A day of minutes fits.
MOST_TICKS = 2_000


class Schedules:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    async def of(self, dag_id: str, now: datetime) -> Schedule:
        """Return any answer about the DAG's schedule. Its zone and its kind are the same in every answer."""
        answers = self._catalog.definition(dag_id).schedules
        return next(reversed(answers.values()), None) or await self._read(dag_id, now)

    async def confirm_tick(self, dag_id: str, tick_at: datetime) -> bool:
        """Return False if an edit or a shifted interval has removed this tick. Drop cached ticks that are wrong."""
        dag = await self._catalog.fresh_dag(dag_id)
        if dag is None or dag.is_gone:
            return False
        if (await self.of(dag_id, tick_at - INSTANT)).is_fixed:
            tick = await self.tick_after(dag_id, tick_at - INSTANT)
            return tick is not None and tick.at == tick_at
        ticks = (await self._catalog.ask(GetSchedule(dag_id, tick_at - INSTANT, count=2))).ticks or ()
        exists = bool(ticks) and ticks[0].at == tick_at
        if not exists or await self.tick_after(dag_id, tick_at) not in ticks[1:]:
            self._catalog.definition(dag_id).schedules = {}
        return exists

    def forget_ticks_that_can_shift(self, dag_id: str) -> None:
        """The ticks of an interval count from the last run, so a pause moves them."""
        known = self._catalog.definition(dag_id)
        known.schedules = {after: schedule for after, schedule in known.schedules.items() if schedule.is_fixed}

    async def _tick_after(self, dag_id: str, moment: datetime) -> Tick | None:
        for after, schedule in self._catalog.definition(dag_id).schedules.items():
            ticks = schedule.ticks or ()
            if after <= moment and (len(ticks) < TICKS_PER_QUERY or moment < ticks[-1].at):
                return next((tick for tick in ticks if tick.at > moment), None)
        return next(iter((await self._read(dag_id, moment)).ticks or ()), None)

    async def _read(self, dag_id: str, after: datetime) -> Schedule:
        known = self._catalog.definition(dag_id)
        schedule = _interned(await self._catalog.ask(GetSchedule(dag_id, after)))
        known.schedules.pop(after, None)
        known.schedules = dict([*known.schedules.items(), (after, schedule)][-_ANSWERS_KEPT:])
        return schedule

    async def next_tick_with_deadline(
        self, dag_id: str, moment: datetime, time_of_day: TimeOfDay | None
    ) -> Tick | None:
        """Of the ticks that lead to one time of day, only the last has a deadline. Otherwise each tick has one."""
        first = await self.tick_after(dag_id, moment)
        if first is None or time_of_day is None:
            return first
        due_at = deadline_of_run(time_of_day, first.at, scheduled=True, moved_by=first.moved_by)
        return await self._last_tick(dag_id, first, tick_range_for(time_of_day, due_at)[1])

    async def _last_tick(self, dag_id: str, last: Tick, before: datetime) -> Tick:
        """Return the last tick before a moment, searching forward from ``last``, the latest tick known so far."""
        look_backs = list(_LOOK_BACKS)
        while (tick := await self.tick_after(dag_id, last.at)) and tick.at < before:
            last = tick
            while look_backs and before - look_backs[0] > last.at:
                near = await self.tick_after(dag_id, before - look_backs.pop(0))
                last = near if near and near.at < before else last
        return last

    async def _tick_before(self, dag_id: str, moment: datetime) -> Tick | None:
        """A timetable only goes forward, so the search begins ever further back, at first by a few of its steps."""
        following = await self._tick_after(dag_id, moment - INSTANT)
        after_that = following and await self._tick_after(dag_id, following.at)
        look_back = 3 * (after_that.at - following.at) if following and after_that else _DAY
        while True:
            first = await self._tick_after(dag_id, moment - min(look_back, _LONGEST_GAP))
            if first and first.at < moment:
                return await self._last_tick(dag_id, first, moment)
            if look_back >= _LONGEST_GAP:
                return None
            look_back *= 4

    async def tick_before(self, dag_id: str, moment: datetime, rollup: Rollup | None = None) -> Tick | None:
        """With a rollup, only the ticks count that bring the last partition of one of its periods."""
        tick = await self._tick_before(dag_id, moment)
        if tick is None or rollup is None:
            return tick
        following = await self._tick_after(dag_id, tick.at)
        return await self._last_tick_dated_before(dag_id, rollup.period_start(_date_of(following or tick)), tick)

    async def tick_after(self, dag_id: str, moment: datetime, rollup: Rollup | None = None) -> Tick | None:
        """With a rollup, only the ticks count that bring the last partition of one of its periods."""
        tick = await self._tick_after(dag_id, moment)
        if tick is None or rollup is None:
            return tick
        return await self._last_tick_dated_before(dag_id, rollup.period_end(_date_of(tick)), tick)

    async def time_of_tick_after(self, dag_id: str, moment: datetime, rollup: Rollup | None = None) -> datetime:
        """Return ``NEVER`` if the schedule has ended."""
        tick = await self.tick_after(dag_id, moment, rollup)
        return tick.at if tick else NEVER

    async def first_tick_of_period(self, dag_id: str, last_tick_at: datetime, rollup: Rollup) -> datetime:
        """Return the tick that brings the first partition of the period that this tick completes."""
        last = await self._tick_after(dag_id, last_tick_at - INSTANT)
        if last is None:
            return last_tick_at
        period_start = rollup.period_start(_date_of(last))
        of_period_before = await self._last_tick_dated_before(dag_id, period_start, last)
        first = await self._tick_after(dag_id, of_period_before.at if of_period_before else period_start - INSTANT)
        return first.at if first else last_tick_at

    async def _last_tick_dated_before(self, dag_id: str, date: datetime, example: Tick) -> Tick | None:
        """:param example: Shows about how long after its logical date a tick comes."""
        tick = await self._tick_before(dag_id, date + (example.at - _date_of(example)))
        while tick and _date_of(tick) >= date:
            tick = await self._tick_before(dag_id, tick.at)
        while tick and (following := await self._tick_after(dag_id, tick.at)) and _date_of(following) < date:
            tick = following
        return tick

    async def first_tick_dated_from(self, dag_id: str, date: datetime) -> Tick | None:
        """Return the first tick whose logical date, or whose partition's date, is not before this one."""
        example = await self._tick_after(dag_id, date - INSTANT)
        if example is None or _date_of(example) == example.at:
            return example
        earlier = await self._last_tick_dated_before(dag_id, date, example)
        return await self._tick_after(dag_id, earlier.at) if earlier else example

    async def ticks_between(self, dag_id: str, first: datetime, last: datetime) -> list[Tick]:
        """Both ends are included. The list stops once it is longer than ``MOST_TICKS``."""
        ticks: list[Tick] = []
        moment = first - INSTANT
        while len(ticks) <= MOST_TICKS and (tick := await self._tick_after(dag_id, moment)) and tick.at <= last:
            ticks.append(tick)
            moment = tick.at
        return ticks


def _date_of(tick: Tick) -> datetime:
    return tick.logical_date or tick.at


@functools.lru_cache(maxsize=1_000)
def _interned(schedule: Schedule) -> Schedule:
    """Most DAGs have one of a few schedules, so equal schedules share their ticks in memory."""
    return schedule


def tick_range_for(due: TimeOfDay, due_at: datetime) -> tuple[datetime, datetime]:
    """Return the range of the ticks whose runs have this deadline. Its start is included, and its end is not."""
    for _ in range(due.days_later):
        due_at = deadline_before(due, due_at)
    return deadline_before(due, due_at), occurrences_of(due, due_at)[-1]
