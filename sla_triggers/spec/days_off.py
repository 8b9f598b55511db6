"""The days on which an SLA asks nothing of a run."""

from __future__ import annotations

import datetime as dt
import re
from typing import NamedTuple

from sla_triggers.spec.holidays import is_holiday_code, parse_holidays, spelled_out
from sla_triggers.spec.time_of_day import parse_days
from sla_triggers.text.durations import ZoneKey, utc, zone_of
from sla_triggers.text.errors import refusal

_DAY_NAME_START = re.compile(r"(?i)mon|tue|wed|thu|fri|sat|sun|week|m-f|(mo|tu|we|th|fr|sa|su)$")
_TWO_LETTER_DAYS = re.compile(r"(?i)(mo|tu|we|th|fr|sa|su)(\W+|\s+to\s+)(mo|tu|we|th|fr|sa|su)\b")
#: Two letters that are both a day and a country: the day, the country, and the country's three-letter code.
_DAY_OR_COUNTRY = {
    "mo": ("Monday", "Macao", "MAC"),
    "th": ("Thursday", "Thailand", "THA"),
    "fr": ("Friday", "France", "FRA"),
    "sa": ("Saturday", "Saudi Arabia", "SAU"),
}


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
    items = _items_in(value)
    countries = _countries_like_days(argument, value, [item for item in items if isinstance(item, str)])
    days, calendars = frozenset[int](), set[frozenset[dt.date]]()
    for item in items:
        if isinstance(item, str) and item not in countries and _is_meant_as_days(item):
            days |= parse_days(item, argument)
        else:
            calendars.add(spelled_out(parse_holidays(item, argument)))
    if len(days) == 7:
        raise refusal(argument, value, "is every day", "Name only the days on which nothing is owed")
    return DaysOff(days, frozenset[dt.date]().union(*calendars))


def _items_in(value: object) -> list[object]:
    items: list[object] = []
    for item in value if isinstance(value, (list, tuple, set, frozenset)) else [value]:
        if isinstance(item, str):
            items += [part.strip() for part in re.split("[,;]", item) if part.strip()] or [item]
        else:
            items.append(item)
    return items


def _is_meant_as_days(text: str) -> bool:
    if _DAY_NAME_START.match(text) or _TWO_LETTER_DAYS.match(text):
        return True
    return not text[:1].isdigit() and not is_holiday_code(text)


def _countries_like_days(argument: str, value: object, texts: list[str]) -> list[str]:
    """Return the items such as "FR" that mean a country, and refuse those that could as well mean a day."""
    unclear = [text for text in texts if text.lower() in _DAY_OR_COUNTRY]
    if "su" in map(str.lower, texts):  # No country is SU, so "sa, su" is the weekend.
        unclear = [text for text in unclear if text.lower() != "sa"]
    days_in_capitals = [text for text in texts if text in ("MO", "TU", "WE", "TH", "FR", "SA", "SU")]
    if not unclear or (len(unclear) == 1 and unclear == days_in_capitals):
        return unclear
    readings = dict.fromkeys(_DAY_OR_COUNTRY[text.lower()] for text in unclear)
    days, countries, codes = zip(*readings, strict=True)
    problem = f"could mean {' and '.join(days)}, or the holidays of {' and '.join(countries)}"
    day_names = ", ".join(day[:3].lower() for day in days)
    raise refusal(argument, value, problem, f'Write "{day_names}" for days, or "{", ".join(codes)}" for holidays')
