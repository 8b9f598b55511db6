"""Reads schedules through Airflow's own timetables."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta, tzinfo
from importlib import import_module
from typing import Any, get_args

import pendulum
from airflow.timetables.base import DagRunInfo, DataInterval, TimeRestriction

from sla_triggers.adapters.version import AIRFLOW_3, VERSION
from sla_triggers.facts.metadata import Condition, Rollup, RollupPeriod, Tick
from sla_triggers.text.durations import ANY_TIME, ZoneKey, utc, zone_key, zone_of

_MOST_STEPS = 10_000
_SECOND = timedelta(seconds=1)
_LONGEST_CLOCK_CHANGE = timedelta(hours=2)


def _core_timetable(dag: Any) -> Any:
    """From 3.2 a DAG file's timetable only describes a schedule, and the scheduler has another that works it out."""
    if VERSION >= (3, 2):
        return import_module("airflow.serialization.encoders").coerce_to_core_timetable(dag.timetable)
    return dag.timetable


def zone_of_dag(dag: Any) -> ZoneKey:
    """Return the zone of the DAG's timetable if that has one, and otherwise the DAG's own."""
    timetable = getattr(dag.timetable, "timetable", dag.timetable)  # An AssetOrTimeSchedule wraps its time schedule.
    timetable = next(iter(getattr(timetable, "timetables", ())), timetable)  # From 3.2, several crons wrap one each.
    zone = getattr(timetable, "timezone", None)
    # The scheduler's timetables give their zone only in serialize(), which a custom timetable may not implement.
    with contextlib.suppress(Exception):
        zone = zone or timetable.serialize().get("timezone")
    if isinstance(zone, (str, int)):
        zone = zone_of(zone)
    return zone_key(zone if isinstance(zone, tzinfo) else dag.timezone, ANY_TIME)


def is_partitioned(dag: Any) -> bool:
    return bool(getattr(_core_timetable(dag), "partitioned", False))


def partition_date(dag: Any, partition_key: str) -> datetime | None:
    """Return the date that a key stands for, or None. Timetables can decode a key only from Airflow 3.3 on."""
    timetable = _core_timetable(dag)
    date = timetable.resolve_partition_date(partition_key) if VERSION >= (3, 3) else None
    return date and utc(date)


def condition_of(dag: Any) -> Condition | None:
    """Return the condition over assets that starts the DAG's runs, if it has one."""
    timetable = _core_timetable(dag)

    def read(given: Any) -> Condition | None:
        class_name = type(given).__name__
        if "Alias" not in class_name and hasattr(given, "objects"):
            parts = tuple(filter(None, map(read, given.objects)))
            return Condition(parts=parts, needs_all=class_name.endswith("All")) if parts else None
        # A reference or an alias has a name or a URI, and not both.
        name, uri = getattr(given, "name", ""), getattr(given, "uri", "")
        return Condition(name or uri, _rollup(timetable, name, uri)) if name or uri else None

    return read(getattr(timetable, "asset_condition" if AIRFLOW_3 else "dataset_condition", None))


def _rollup(timetable: Any, name: str, uri: str) -> Rollup | None:
    """Return how the timetable gathers an asset's partitions, if it does so by one of Airflow's own periods."""
    if VERSION < (3, 3) or not (timetable.partitioned and hasattr(timetable, "default_partition_mapper")):
        return None
    mapper = timetable.get_partition_mapper(name=name, uri=uri)
    period: Any = type(getattr(mapper, "window", None)).__name__.removesuffix("Window").lower()
    if period not in get_args(RollupPeriod):
        return None
    zone = mapper.upstream_mapper.serialize().get("timezone", "UTC")
    return Rollup(period, zone, waits_for_all=type(mapper.wait_policy).__name__ == "WaitForAll")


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
    ticks = _ticks(dag, timetable, after, last, planned)
    return (tick._replace(moved_by=tick_moved_by(cron, tick.at)) for tick in ticks if tick.at > after)


def _ticks(
    dag: Any, timetable: Any, after: datetime, last: datetime | None, planned: datetime | None
) -> Iterator[Tick]:
    is_built_in = type(timetable).__module__.startswith("airflow.")
    delta = timetable.serialize().get("delta") if is_built_in else None
    if not delta:
        known_tick = planned or last
        # A custom timetable is trusted only if it gives a known tick again without being told of earlier runs.
        if known_tick and not is_built_in:
            by_calendar = next(_calendar_ticks(dag, timetable, known_tick - _SECOND), None)
            if by_calendar is None or by_calendar.at != known_tick:
                raise ValueError("its ticks depend on its earlier runs")
        yield from _calendar_ticks(dag, timetable, after)
    elif tick := last or planned:  # An interval counts from the run before, and not from the calendar.
        if not isinstance(delta, dict):  # A dict is a relativedelta, whose steps differ in length.
            interval = timedelta(seconds=delta)
            steps = (after - tick) // interval  # This many steps lead to the last tick that is not past `after`.
            if last or steps > 0:  # No tick comes before the first planned run.
                tick += steps * interval
        if (dag.start_date or tick) <= tick <= (dag.end_date or tick):
            has_data_intervals = "DataInterval" in type(timetable).__name__ and not isinstance(delta, dict)
            yield Tick(tick, logical_date=tick - interval if has_data_intervals else tick)
        yield from _catch_up_ticks(dag, timetable, DagRunInfo.exact(pendulum.instance(tick)), None, after)


def _calendar_ticks(dag: Any, timetable: Any, after: datetime) -> Iterator[Tick]:
    """A data interval begins before its tick, so this starts at the last one that was complete by ``after``."""
    start = pendulum.instance(after.replace(microsecond=0)).in_tz(pendulum.timezone(zone_of_dag(dag)))
    earlier, later = start.subtract(hours=2), start.add(hours=2)
    if earlier.offset != later.offset:  # A tick whose time is skipped or repeated by a clock change may be yet to come.
        start = earlier
    earliest = timetable.infer_manual_data_interval(run_after=start.in_tz("UTC")).start
    return _catch_up_ticks(dag, timetable, None, max(earliest, dag.start_date or earliest), after)


def _catch_up_ticks(dag: Any, timetable: Any, info: Any, earliest: Any, after: datetime) -> Iterator[Tick]:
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
            date = getattr(info, "partition_date", None) or info.logical_date  # Partitions came with 3.2.
            yield Tick(after, logical_date=date and utc(date), partition_key=getattr(info, "partition_key", None))
    raise ValueError("its ticks do not advance")
