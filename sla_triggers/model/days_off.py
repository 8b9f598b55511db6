"""The days on which an SLA asks nothing of a run."""

from __future__ import annotations

import datetime as dt
from typing import NamedTuple

from sla_triggers.model.durations import ZoneKey, utc, zone_of
from sla_triggers.model.errors import refusal
from sla_triggers.model.holidays import is_holiday_code, parse_holidays, spelled_out
from sla_triggers.model.time_of_day import parse_days


class DaysOff(NamedTuple):
    days: frozenset[int] = frozenset()
    dates: frozenset[dt.date] = frozenset()
    timezone: ZoneKey = "UTC"

    def holds(self, moment: dt.datetime) -> bool:
        day = moment.astimezone(zone_of(self.timezone)).date()
        return day.weekday() in self.days or day in self.dates

    def end_of_day(self, moment: dt.datetime) -> dt.datetime:
        zone = zone_of(self.timezone)
        return utc(dt.datetime.combine(moment.astimezone(zone).date() + dt.timedelta(days=1), dt.time(), zone))


def parse_days_off(argument: str, value: object) -> DaysOff:
    """Read day names, dates and holiday codes, alone or in a list."""
    if isinstance(value, DaysOff):
        return value
    days, dates = frozenset[int](), frozenset[dt.date]()
    given = value.split(",") if isinstance(value, str) else value
    for item in given if isinstance(given, (list, tuple, set, frozenset)) else [given]:
        text = item.strip() if isinstance(item, str) else None
        if isinstance(item, dt.date) or (text and text[0].isdigit()):
            dates |= spelled_out(parse_holidays([item], argument))
        elif text is not None and not is_holiday_code(text):
            days |= parse_days(text, argument)
        else:
            dates |= spelled_out(parse_holidays(item, argument))
    if len(days) == 7:
        raise refusal(argument, value, "is every day", "Name only the days on which nothing is owed")
    return DaysOff(days, dates)
