"""Reads schedules through Airflow's own timetables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from importlib import import_module
from typing import Any

import pendulum
from airflow.timetables.base import DagRunInfo, DataInterval, TimeRestriction

from sla_triggers.adapters.version import VERSION
from sla_triggers.facts.metadata import Tick
from sla_triggers.text.durations import utc, zone_of

_MOST_STEPS = 10_000
_SECOND = timedelta(seconds=1)
_LONGEST_CLOCK_CHANGE = timedelta(hours=2)


def _core_timetable(dag: Any) -> Any:
    if VERSION >= (3, 2):
        return import_module("airflow.serialization.encoders").coerce_to_core_timetable(dag.timetable)
    return dag.timetable


def next_scheduled_start(dag: Any, scheduled_start: datetime) -> datetime | None:
    """Return None if there is no next run, or if the timetable cannot say."""
    try:
        timetable = _core_timetable(dag)
        interval = timetable.infer_manual_data_interval(run_after=pendulum.instance(scheduled_start))
        restriction = TimeRestriction(earliest=None, latest=dag.end_date, catchup=True)
        info = timetable.next_dagrun_info(last_automated_data_interval=interval, restriction=restriction)
    except Exception:  # Anyone's timetable can run here, and without an answer the run is simply judged.
        return None
    return utc(info.run_after) if info and info.run_after > scheduled_start else None


def cron_schedule(dag: Any) -> tuple[Sequence[str], str | int] | None:
    """Return the expressions and zone of a plain cron timetable, or None for any other kind."""
    timetable = dag.timetable
    plain = ("CronDataIntervalTimetable", "CronTriggerTimetable", "MultipleCronTriggerTimetable")
    if type(timetable).__name__ not in plain or not type(timetable).__module__.startswith("airflow."):
        return None
    stored = _core_timetable(dag).serialize()
    return stored.get("expressions") or [stored["expression"]], stored["timezone"]


def tick_moved_by(cron: tuple[Sequence[str], str | int] | None, scheduled_start: datetime) -> timedelta:
    """Return how far the tick was pushed along the wall clock, because daylight saving skipped its time."""
    if cron is None:
        return timedelta(0)
    expressions, zone = cron

    def offset_at(moment: datetime) -> timedelta:
        return moment.astimezone(zone_of(zone)).utcoffset() or timedelta(0)

    def is_tick_under(offset: timedelta) -> bool:
        return next_cron_start(expressions, int(offset.total_seconds()), scheduled_start - _SECOND) == scheduled_start

    old, new = offset_at(scheduled_start - _LONGEST_CLOCK_CHANGE), offset_at(scheduled_start)
    was_moved = new > old and is_tick_under(old) and not is_tick_under(new)
    return new - old if was_moved else timedelta(0)


def next_cron_start(crons: Sequence[str], zone: str | int, after: datetime) -> datetime:
    """Ask Airflow's own timetable, so that daylight saving is settled as its scheduler settles it."""
    from airflow.timetables.trigger import CronTriggerTimetable

    starts = []
    for cron in crons:
        info = CronTriggerTimetable(cron, timezone=pendulum.timezone(zone)).next_dagrun_info(
            last_automated_data_interval=DataInterval.exact(pendulum.instance(after)),
            restriction=TimeRestriction(earliest=None, latest=None, catchup=True),
        )
        assert info is not None
        starts.append(utc(info.run_after))
    return min(starts)


def ticks_after(dag: Any, after: datetime, last: datetime | None, planned: datetime | None) -> Iterator[Tick] | None:
    """
    Return the DAG's ticks, or None if the clock starts none of its runs. The iterator raises if they cannot be known.

    :param last: When its latest scheduled run was due.
    :param planned: When the scheduler means to make its next run.
    """
    timetable = _core_timetable(dag)
    timetable = getattr(timetable, "timetable", timetable)  # An AssetOrTimeSchedule wraps its time schedule.
    if not timetable.periodic:
        return None
    cron = cron_schedule(dag)
    moments = _tick_times(dag, timetable, after, last, planned)
    return (Tick(moment, tick_moved_by(cron, moment)) for moment in moments if moment > after)


def _tick_times(
    dag: Any, timetable: Any, after: datetime, last: datetime | None, planned: datetime | None
) -> Iterator[datetime]:
    is_built_in = type(timetable).__module__.startswith("airflow.")
    delta = timetable.serialize().get("delta") if is_built_in else None
    if not delta:
        known_tick = planned or last
        # A custom timetable is trusted only if it gives a known tick again without being told of earlier runs.
        if known_tick and not is_built_in:
            by_calendar = next(_calendar_ticks(dag, timetable, known_tick - _SECOND), None)
            if by_calendar != known_tick:
                raise ValueError("its ticks depend on its earlier runs")
        yield from _calendar_ticks(dag, timetable, after)
    elif tick := last or planned:  # An interval counts from the run before, and not from the calendar.
        if not isinstance(delta, dict):  # A dict is a relativedelta, whose steps differ in length.
            interval = timedelta(seconds=delta)
            steps = (after - tick) // interval  # This many steps lead to the last tick that is not past `after`.
            if last or steps > 0:  # No tick comes before the first planned run.
                tick += steps * interval
        if (dag.start_date or tick) <= tick <= (dag.end_date or tick):
            yield tick
        yield from _catch_up_ticks(dag, timetable, DagRunInfo.exact(pendulum.instance(tick)), None, after)


def _calendar_ticks(dag: Any, timetable: Any, after: datetime) -> Iterator[datetime]:
    """A data interval begins before its tick, so this starts at the last one that was complete by ``after``."""
    start = pendulum.instance(after.replace(microsecond=0)).in_tz(dag.timezone)
    if (earlier := start.subtract(hours=2)).offset != start.offset:  # A tick whose time was skipped may be yet to come.
        start = earlier
    earliest = timetable.infer_manual_data_interval(run_after=start.in_tz("UTC")).start
    return _catch_up_ticks(dag, timetable, None, max(earliest, dag.start_date or earliest), after)


def _catch_up_ticks(dag: Any, timetable: Any, info: Any, earliest: Any, after: datetime) -> Iterator[datetime]:
    """Ask the timetable as the scheduler would if it were catching up, and leave out what comes by ``after``."""
    restriction = TimeRestriction(earliest=earliest or dag.start_date, latest=dag.end_date, catchup=True)
    for _ in range(_MOST_STEPS):
        if hasattr(timetable, "next_dagrun_info_v2"):
            info = timetable.next_dagrun_info_v2(last_dagrun_info=info, restriction=restriction)
        else:
            interval = info and info.data_interval
            info = timetable.next_dagrun_info(last_automated_data_interval=interval, restriction=restriction)
        if info is None:
            return
        if info.run_after > after:
            after = utc(info.run_after)
            yield after
    raise ValueError("its ticks do not advance")
