"""Reads cron schedules through Airflow's own timetables."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from importlib import import_module
from typing import Any

import pendulum

from sla_triggers.adapters.version import VERSION
from sla_triggers.model.durations import utc


def cron_schedule(dag: Any) -> tuple[Sequence[str], str | int] | None:
    """Return the expressions and zone of a plain cron timetable, or None for any other kind."""
    timetable = dag.timetable
    plain = ("CronDataIntervalTimetable", "CronTriggerTimetable", "MultipleCronTriggerTimetable")
    if type(timetable).__name__ not in plain or not type(timetable).__module__.startswith("airflow."):
        return None
    if VERSION >= (3, 2):
        timetable = import_module("airflow.serialization.encoders").coerce_to_core_timetable(timetable)
    stored = timetable.serialize()
    return stored.get("expressions") or [stored["expression"]], stored["timezone"]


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
