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


def _core_timetable(dag: Any) -> Any:
    if VERSION >= (3, 2):
        return import_module("airflow.serialization.encoders").coerce_to_core_timetable(dag.timetable)
    return dag.timetable


def next_scheduled_start(dag: Any, scheduled_start: datetime) -> datetime | None:
    """Return None if there is no next run, or if the timetable cannot say."""
    try:
        timetable = _core_timetable(dag)
        info = timetable.next_dagrun_info(
            last_automated_data_interval=timetable.infer_manual_data_interval(
                run_after=pendulum.instance(scheduled_start)
            ),
            restriction=TimeRestriction(earliest=None, latest=dag.end_date, catchup=True),
        )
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
    (crons, zone), just_before = cron, scheduled_start - timedelta(seconds=1)
    # No clock goes forward by more than two hours.
    old, new = (
        moment.astimezone(zone_of(zone)).utcoffset() or timedelta(0)
        for moment in (scheduled_start - timedelta(hours=2), scheduled_start)
    )
    if new <= old:
        return timedelta(0)
    ticks = [next_cron_start(crons, int(one.total_seconds()), just_before) == scheduled_start for one in (old, new)]
    return new - old if ticks == [True, False] else timedelta(0)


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
    timetable = getattr(timetable, "timetable", timetable)  # That of a schedule that also waits for assets.
    if not timetable.periodic:
        return None
    moments, cron = _moments(dag, timetable, after, last, planned), cron_schedule(dag)
    return (Tick(at, tick_moved_by(cron, at)) for at in moments if at > after)


def _moments(
    dag: Any, timetable: Any, after: datetime, last: datetime | None, planned: datetime | None
) -> Iterator[datetime]:
    is_airflows = type(timetable).__module__.startswith("airflow.")
    delta = timetable.serialize().get("delta") if is_airflows else None
    known = (last or planned) if delta else (planned or last)
    if delta and known:  # An interval counts from the run before, and not from the calendar.
        if not isinstance(delta, dict):
            steps = (after - known) // timedelta(seconds=delta)
            known += (steps if last else max(steps, 0)) * timedelta(seconds=delta)
        yield from [known] if (dag.start_date or known) <= known <= (dag.end_date or known) else []
        yield from _following(dag, timetable, DagRunInfo.exact(pendulum.instance(known)), None, after)
    elif not delta:
        just_before = known and known - timedelta(seconds=1)
        if just_before and not is_airflows and next(_from_calendar(dag, timetable, just_before), None) != known:
            raise ValueError("its ticks depend on its earlier runs")
        yield from _from_calendar(dag, timetable, after)


def _from_calendar(dag: Any, timetable: Any, after: datetime) -> Iterator[datetime]:
    """A data interval begins before its tick, so this starts at the last one that was complete by ``after``."""
    start = pendulum.instance(after.replace(microsecond=0)).in_tz(dag.timezone)
    if (earlier := start.subtract(hours=2)).offset != start.offset:  # A tick whose time was skipped may be yet to come.
        start = earlier
    earliest = timetable.infer_manual_data_interval(run_after=start.in_tz("UTC")).start
    return _following(dag, timetable, None, max(earliest, dag.start_date or earliest), after)


def _following(dag: Any, timetable: Any, info: Any, earliest: Any, after: datetime) -> Iterator[datetime]:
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
            yield (after := utc(info.run_after))
    raise ValueError("its ticks do not advance")
