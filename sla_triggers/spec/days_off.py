"""The days on which an SLA asks nothing of a run."""

from __future__ import annotations

import datetime as dt
import re
from typing import NamedTuple

from sla_triggers.spec.calendar_parsing import parse_days
from sla_triggers.spec.holidays import holiday_dates, is_holiday_code, parse_holidays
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

    def includes(self, moment: dt.datetime) -> bool:
        day = moment.astimezone(zone_of(self.timezone)).date()
        return day.weekday() in self.days or day in self.dates

    def end_of_day(self, moment: dt.datetime) -> dt.datetime:
        zone = zone_of(self.timezone)
        return utc(dt.datetime.combine(moment.astimezone(zone).date() + dt.timedelta(days=1), dt.time(), zone))


def parse_days_off(argument: str, value: object) -> DaysOff:
    """Read day names, dates and holiday codes, alone or in a list."""
    if isinstance(value, DaysOff):
        return value
    entries = _entries_in(value)
    countries = _countries_spelled_like_days(argument, value, [entry for entry in entries if isinstance(entry, str)])
    days: frozenset[int] = frozenset()
    calendars: set[frozenset[dt.date]] = set()
    for entry in entries:
        if isinstance(entry, str) and entry not in countries and _is_meant_as_days(entry):
            days |= parse_days(entry, argument)
        else:
            calendars.add(holiday_dates(parse_holidays(entry, argument)))
    if len(days) == 7:
        raise refusal(argument, value, "is every day", "Name only the days on which nothing is owed")
    return DaysOff(days, frozenset[dt.date]().union(*calendars))


def _entries_in(value: object) -> list[object]:
    entries: list[object] = []
    for entry in value if isinstance(value, (list, tuple, set, frozenset)) else [value]:
        if isinstance(entry, str):
            entries += [part.strip() for part in re.split("[,;]", entry) if part.strip()] or [entry]
        else:
            entries.append(entry)
    return entries


def _is_meant_as_days(text: str) -> bool:
    if _DAY_NAME_START.match(text) or _TWO_LETTER_DAYS.match(text):
        return True
    return not text[:1].isdigit() and not is_holiday_code(text)


def _countries_spelled_like_days(argument: str, value: object, texts: list[str]) -> list[str]:
    """Return the entries such as "FR" that mean a country, and refuse those that could as well mean a day."""
    ambiguous = [text for text in texts if text.lower() in _DAY_OR_COUNTRY]
    if "su" in map(str.lower, texts):  # No country is SU, so "sa, su" is the weekend.
        ambiguous = [text for text in ambiguous if text.lower() != "sa"]
    days_in_capitals = [text for text in texts if text in ("MO", "TU", "WE", "TH", "FR", "SA", "SU")]
    # Capitals mean a country, unless another day is written in the same way, as in "FR, WE".
    is_a_country = len(ambiguous) == 1 and ambiguous == days_in_capitals
    if not ambiguous or is_a_country:
        return ambiguous
    readings = dict.fromkeys(_DAY_OR_COUNTRY[text.lower()] for text in ambiguous)
    days, countries, codes = zip(*readings, strict=True)
    problem = f"could mean {' and '.join(days)}, or the holidays of {' and '.join(countries)}"
    day_names = ", ".join(day[:3].lower() for day in days)
    raise refusal(argument, value, problem, f'Write "{day_names}" for days, or "{", ".join(codes)}" for holidays')
