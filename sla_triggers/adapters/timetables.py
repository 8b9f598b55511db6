"""Reads schedules through Airflow's own timetables."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from importlib import import_module
from typing import Any

import pendulum

from sla_triggers.adapters.version import VERSION
from sla_triggers.model.durations import ZoneKey, utc, zone_of
from sla_triggers.model.metadata import Schedule
from sla_triggers.model.snapshot import LONG_AGO


def _core_timetable(dag: Any) -> Any:
    if VERSION >= (3, 2):
        return import_module("airflow.serialization.encoders").coerce_to_core_timetable(dag.timetable)
    return dag.timetable


def next_scheduled_start(dag: Any, scheduled_start: datetime) -> datetime | None:
    """Return None if there is no next run, or if the timetable cannot say."""
    from airflow.timetables.base import TimeRestriction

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


def tick_moved_by(dag: Any, scheduled_start: datetime) -> timedelta:
    """Return how far the tick was pushed along the wall clock, because daylight saving skipped its time."""
    if (cron := cron_schedule(dag)) is None:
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
    from airflow.timetables.base import DataInterval, TimeRestriction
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


def schedule_from(
    summary: str | None, zone: ZoneKey, start: datetime | None, end: datetime | None, planned: datetime | None
) -> Schedule:
    """
    Work out a DAG's schedule from the little that the REST API tells. It can take a tenth of a second.

    :param summary: The timetable's, which for a cron timetable is its expressions.
    :param planned: When the scheduler means to make the next run.
    """
    if planned is None:
        return Schedule(zone)
    crons, before = re.sub(r"^(Asset|Dataset) or ", "", summary or "").split(", "), planned - timedelta(seconds=1)
    try:
        fits = next_cron_start(crons, zone, before) == planned
        cron_zone = zone if fits else _offset_that_gives(crons, planned)
    except Exception:  # It is not cron.
        return Schedule(zone)
    if cron_zone is None:
        return Schedule(zone, has_other_zone=True)
    # The first tick may only open the first data interval.
    first = next_cron_start(crons, cron_zone, start - timedelta(seconds=1)) if start else LONG_AGO

    def tick_after(moment: datetime) -> datetime | None:
        tick = next_cron_start(crons, cron_zone, max(moment.replace(microsecond=0), min(first, before)))
        return None if end and tick > end else tick

    return Schedule(zone, tick_after, has_other_zone=not fits)


def _offset_that_gives(crons: Sequence[str], planned: datetime) -> int | None:
    """Return the offset from UTC at which ``planned`` is a tick, unless several would differ on the next ticks."""
    by_ticks = {}
    for offset in range(-11 * 3600, 13 * 3600 + 1, 1800):
        if (tick := next_cron_start(crons, offset, planned - timedelta(seconds=1))) == planned:
            by_ticks[tuple(tick := next_cron_start(crons, offset, tick) for _ in range(8))] = offset
    return next(iter(by_ticks.values())) if len(by_ticks) == 1 else None
