"""The ticks of the DAGs' timetables, and which of them lead to a time of day."""

from __future__ import annotations

import functools
from datetime import datetime, timedelta

from sla_triggers.facts.metadata import TICKS_PER_QUERY, GetSchedule, Schedule, Tick
from sla_triggers.loop.requests import Steps
from sla_triggers.monitor.catalog import Catalog
from sla_triggers.record.monitor_record import Subject
from sla_triggers.spec.time_of_day import TimeOfDay, deadline_before, due_at

INSTANT = timedelta(microseconds=1)
_DAY = timedelta(days=1)
#: The last tick before a moment is looked for this near to it first, which spares walking a day of minutes.
_REACHES = (timedelta(minutes=10), timedelta(hours=3), _DAY)
_WINDOWS_KEPT = 4


class Schedules:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def of(self, dag_id: str, now: datetime) -> Steps[Schedule]:
        """For its zone and its kind, which are the same in every answer."""
        windows = self._catalog.definition(dag_id).schedules
        return windows[-1][1] if windows else (yield from self._read(dag_id, now))

    def still_has(self, dag_id: str, at: datetime) -> Steps[bool]:
        """Whether there is still such a tick. The DAG may have been edited, or its interval may have shifted."""
        dag = yield from self._catalog.fresh_dag(dag_id)
        if dag is None or dag.is_gone:
            return False
        if (yield from self.of(dag_id, at - INSTANT)).is_fixed:
            tick = yield from self.tick_after(dag_id, at - INSTANT)
            return tick is not None and tick.at == at
        ticks = (yield from self._catalog.ask(GetSchedule(dag_id, at - INSTANT, 2))).ticks or ()
        is_there = bool(ticks) and ticks[0].at == at
        if not is_there or (yield from self.tick_after(dag_id, at)) not in ticks[1:]:
            self._catalog.definition(dag_id).schedules = []
        return is_there

    def tick_after(self, dag_id: str, moment: datetime) -> Steps[Tick | None]:
        for after, schedule in self._catalog.definition(dag_id).schedules:
            ticks = schedule.ticks or ()
            if after <= moment and (len(ticks) < TICKS_PER_QUERY or moment < ticks[-1].at):
                return next((tick for tick in ticks if tick.at > moment), None)
        return next(iter((yield from self._read(dag_id, moment)).ticks or ()), None)

    def _read(self, dag_id: str, after: datetime) -> Steps[Schedule]:
        known = self._catalog.definition(dag_id)
        schedule = yield from self._catalog.ask(GetSchedule(dag_id, after))
        # Most DAGs have one of a few schedules, and so can share their ticks in memory.
        schedule = _shared(schedule)
        known.schedules = [*(one for one in known.schedules if one[0] != after), (after, schedule)][-_WINDOWS_KEPT:]
        return schedule

    def owed_after(self, dag_id: str, moment: datetime, time_of_day: TimeOfDay | None) -> Steps[Tick | None]:
        """Return the next tick that is owed a run. Of the ticks that lead to one time of day, only the last is."""
        first = yield from self.tick_after(dag_id, moment)
        if first is None or time_of_day is None:
            return first
        deadline = due_at(time_of_day, first.at, scheduled=True, moved_by=first.moved_by)
        return (yield from self._last_tick(dag_id, first, ticks_leading_to(time_of_day, deadline)[1]))

    def _last_tick(self, dag_id: str, last: Tick, before: datetime) -> Steps[Tick]:
        """:param last: The latest that is known so far."""
        reaches = list(_REACHES)
        while (tick := (yield from self.tick_after(dag_id, last.at))) and tick.at < before:
            last = tick
            while reaches and before - reaches[0] > last.at:
                near = yield from self.tick_after(dag_id, before - reaches.pop(0))
                last = near if near and near.at < before else last
        return last

    def counts_from(self, subject: Subject, due: TimeOfDay, deadline: datetime) -> Steps[datetime | None]:
        """Return when the runs that keep an update's deadline begin, if a schedule upstream tells."""
        since, before = ticks_leading_to(due, deadline)
        starts = []
        for dag_id in (yield from self._scheduled_sources(subject, since, set())):
            first = yield from self.tick_after(dag_id, since - INSTANT)
            if first and first.at < before:
                starts.append(keepers_from(due, deadline, (yield from self._last_tick(dag_id, first, before)).at))
        return min(starts, default=None)

    def _scheduled_sources(self, subject: Subject, now: datetime, seen: set[Subject]) -> Steps[set[str]]:
        """Walk up through assets and triggers, to the DAGs that the clock starts."""
        seen.add(subject)
        if subject.is_asset:
            above = [Subject(dag_id) for dag_id, _ in self._catalog.producers(subject.name)]
        elif (yield from self.of(subject.name, now)).is_timed:
            return {subject.name}
        else:
            above = [Subject(asset.name, True) for asset in (yield from self._catalog.inputs(subject.name))]
            above += [Subject(one.dag_id) for one in (yield from self._catalog.triggers_of(subject.name))]
        found: set[str] = set()
        for one in above:
            found |= set() if one in seen else (yield from self._scheduled_sources(one, now, seen))
        return found


@functools.lru_cache(maxsize=1_000)
def _shared(schedule: Schedule) -> Schedule:
    return schedule


def ticks_leading_to(due: TimeOfDay, deadline: datetime) -> tuple[datetime, datetime]:
    """Return the span in which a scheduled run has this deadline. Its start is included, and its end is not."""
    for _ in range(due.days_later):
        deadline = deadline_before(due, deadline)
    return deadline_before(due, deadline), deadline


def keepers_from(due: TimeOfDay, deadline: datetime, last_tick: datetime) -> datetime:
    """The last tick keeps a deadline, and so does any run that was due in the 12 hours before the deadline."""
    if due.later_times:  # But not one that was for the deadline before.
        return min(last_tick, max(deadline - _DAY / 2, deadline_before(due, deadline)))
    return min(last_tick, deadline - (_DAY - due.rollover))
