"""The ticks of the DAGs' timetables, and which of them lead to a time of day."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import partial

from sla_triggers.facts.metadata import TICKS_PER_QUERY, GetSchedule, Schedule, Tick
from sla_triggers.judge.deadline import Subject
from sla_triggers.monitor.catalog import Catalog
from sla_triggers.monitor.walk import Walk
from sla_triggers.spec.time_of_day import TimeOfDay, deadline_before
from sla_triggers.spec.time_of_day import due_at as deadline_of_run

INSTANT = timedelta(microseconds=1)
_DAY = timedelta(days=1)
#: The last tick before a moment is looked for this near to it first, which spares walking a day of minutes.
_LOOK_BACKS = (timedelta(minutes=10), timedelta(hours=3), _DAY)
_ANSWERS_KEPT = 4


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

    async def tick_after(self, dag_id: str, moment: datetime) -> Tick | None:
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

    async def earliest_run(self, subject: Subject, due: TimeOfDay, due_at: datetime) -> datetime | None:
        """Return when the runs that keep an update's deadline begin, if a schedule upstream tells."""
        since, before = tick_range_for(due, due_at)
        starts = []
        for dag_id in await self._scheduled_dags_upstream(subject, since):
            first = await self.tick_after(dag_id, since - INSTANT)
            if first and first.at < before:
                last = await self._last_tick(dag_id, first, before)
                starts.append(earliest_run_for(due, due_at, last.at))
        return min(starts, default=None)

    async def _scheduled_dags_upstream(self, subject: Subject, now: datetime) -> list[str]:
        """Walk up through assets and triggers, to the DAGs that the clock starts."""
        catalog, walk = self._catalog, Walk[None]()
        scheduled: list[str] = []

        async def visit_all(dag_ids: Iterable[str]) -> None:
            for dag_id in dag_ids:
                await walk.visit(dag_id, partial(add, dag_id))

        async def add(dag_id: str) -> None:
            if (await self.of(dag_id, now)).is_timed:
                scheduled.append(dag_id)
                return
            inputs, triggers = await catalog.inputs(dag_id), await catalog.triggers_of(dag_id)
            await visit_all(producer for asset in inputs for producer in catalog.producer_dags(asset.name))
            await visit_all(trigger.dag_id for trigger in triggers)

        await walk.run(visit_all(catalog.producer_dags(subject.name) if subject.is_asset else [subject.name]))
        return scheduled


@functools.lru_cache(maxsize=1_000)
def _interned(schedule: Schedule) -> Schedule:
    """Most DAGs have one of a few schedules, so equal schedules share their ticks in memory."""
    return schedule


def tick_range_for(due: TimeOfDay, due_at: datetime) -> tuple[datetime, datetime]:
    """Return the range of the ticks whose runs have this deadline. Its start is included, and its end is not."""
    for _ in range(due.days_later):
        due_at = deadline_before(due, due_at)
    return deadline_before(due, due_at), due_at


def earliest_run_for(due: TimeOfDay, due_at: datetime, last_tick: datetime) -> datetime:
    """The last tick keeps a deadline, and so does any run that was due in the 12 hours before the deadline."""
    if due.later_times:  # With several deadlines a day, a run that was for the previous deadline does not count.
        return min(last_tick, max(due_at - _DAY / 2, deadline_before(due, due_at)))
    return min(last_tick, due_at - (_DAY - due.rollover))
