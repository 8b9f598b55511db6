"""Times of day and business hours as JSON. Their holidays must have been listed."""

from __future__ import annotations

from datetime import date, time, timedelta
from typing import Any

from sla_triggers.formats.fields import dump_duration
from sla_triggers.model.business_hours import BusinessHours
from sla_triggers.model.durations import ANY_TIME, zone_key, zone_of
from sla_triggers.model.time_of_day import TimeOfDay, changed


def dump_business_hours(hours: BusinessHours) -> dict[str, Any]:
    return {"opens": hours.opens.isoformat(), "closes": hours.closes.isoformat()} | _dump_days(hours, hours.days)


def load_business_hours(stored: Any) -> BusinessHours:
    hours = BusinessHours(f"{stored['opens']}-{stored['closes']}")
    return changed(hours, days=frozenset(stored["days"]), **_load_days(stored))


def dump_time_of_day(due: TimeOfDay) -> dict[str, Any]:
    own = {"time": due.time.isoformat(), "days_later": due.days_later, "rollover": dump_duration(due.rollover)}
    return own | _dump_days(due, due.business_days)


def load_time_of_day(stored: Any) -> TimeOfDay:
    rollover = timedelta(seconds=stored["rollover"])
    due = TimeOfDay(time.fromisoformat(stored["time"]), days_later=stored["days_later"], rollover=rollover)
    return changed(due, business_days=frozenset(stored["days"]), **_load_days(stored))


def _dump_days(calendar: BusinessHours | TimeOfDay, days: frozenset[int]) -> dict[str, Any]:
    assert isinstance(calendar.holidays, frozenset)
    return {
        "days": sorted(days),
        "timezone": calendar.timezone and zone_key(calendar.timezone, ANY_TIME),
        "holidays": sorted(day.isoformat() for day in calendar.holidays),
    }


def _load_days(stored: Any) -> dict[str, Any]:
    zone = None if stored["timezone"] is None else zone_of(stored["timezone"])
    return {"timezone": zone, "holidays": frozenset(map(date.fromisoformat, stored["holidays"]))}
