"""Holidays as people give them: dates, a calendar, or the code of a country, a region or a market."""

from __future__ import annotations

import datetime as dt
import functools
import re
from collections.abc import Container

from sla_triggers.model.errors import refusal

#: A code is spelled out for these years, so that neither a clock nor the `holidays` package is needed afterwards.
_YEARS = range(2020, 2061)
_DAY_NAMES = re.compile(r"(?i)((mon|tue|wed|thu|fri|sat|sun|week)[a-z]*|m-f|\s|-|to)+")


def is_holiday_code(text: str) -> bool:
    """Two letters are a country, so "SA" is Saudi Arabia and never Saturday."""
    return re.fullmatch(r"[A-Za-z]{2,4}([-_ ]\w+)?", text) is not None and not _DAY_NAMES.fullmatch(text)


def parse_holidays(value: object, argument: str = "holidays") -> Container[dt.date]:
    fix = 'Give a list of dates, such as ["2026-12-25"], or a code, such as "GB-ENG"'

    def as_date(item: object) -> dt.date:
        # Text and datetimes never equal a date, so left as they are they would be ignored in silence.
        try:
            return item.date() if isinstance(item, dt.datetime) else dt.date.fromisoformat(str(item).strip())
        except ValueError:
            raise refusal(argument, value, f"holds {item!r}, which is not a date", fix) from None

    def dates_of(item: object) -> frozenset[dt.date]:
        is_code = isinstance(item, str) and is_holiday_code(item.strip())
        return _of_code(argument, str(item).strip().upper()) if is_code else frozenset([as_date(item)])

    if value is None:
        return frozenset()
    if isinstance(value, (str, dt.date)):
        return dates_of(value)
    if isinstance(value, (list, tuple, set, frozenset)) or type(value) is dict:
        return frozenset[dt.date]().union(*map(dates_of, value))
    if isinstance(value, bytes) or not isinstance(value, Container):
        raise refusal(argument, value, "is not a container of dates", fix)
    return value


@functools.lru_cache(maxsize=64)
def _of_code(argument: str, code: str) -> frozenset[dt.date]:
    try:
        import holidays
    except ImportError:
        raise refusal(
            argument, code, "is a code, which needs the `holidays` package", "Install it, or list dates"
        ) from None
    country, *region = re.split("[-_ ]", code)
    try:
        return frozenset(holidays.country_holidays(country, subdiv=next(iter(region), None), years=_YEARS))
    except NotImplementedError:
        regions = holidays.list_supported_countries().get(country)
        fix = f"Its regions are {', '.join(regions)}" if regions else 'Use an ISO code, such as "US" or "GB-ENG"'
        raise refusal(argument, code, "is not a country or region that `holidays` knows", fix) from None


def spelled_out(holidays: Container[dt.date]) -> frozenset[dt.date]:
    if isinstance(holidays, frozenset):
        return holidays
    days = range(dt.date(_YEARS[0], 1, 1).toordinal(), dt.date(_YEARS[-1], 12, 31).toordinal())
    return frozenset(day for day in map(dt.date.fromordinal, days) if day in holidays)
