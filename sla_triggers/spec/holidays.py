"""Holidays as people give them: dates, a calendar, or the code of a country, a region or a market."""

from __future__ import annotations

import datetime as dt
import functools
import re
import warnings
from collections.abc import Container

from sla_triggers.text.errors import refusal

#: A code's dates are listed for these years, so that neither a clock nor the `holidays` package is needed afterwards.
_YEARS = range(2020, 2061)
_CODE = re.compile(r"([A-Za-z][A-Za-z0-9]{1,3})(?:[-_\s]+([^\W_][\w .'-]*))?")


def is_holiday_code(text: str) -> bool:
    return _CODE.fullmatch(text) is not None


def parse_holidays(value: object, argument: str = "holidays") -> Container[dt.date]:
    fix = 'Give a list of dates, such as ["2026-12-25"], or a code, such as "GB-ENG"'

    def dates_of(holiday: object) -> frozenset[dt.date]:
        if isinstance(holiday, str) and is_holiday_code(holiday.strip()):
            return _dates_of_code(argument, holiday.strip())
        # Text and datetimes never equal a date, so left as they are they would be ignored in silence.
        if isinstance(holiday, dt.datetime):
            return frozenset([holiday.date()])
        try:
            return frozenset([dt.date.fromisoformat(str(holiday).strip())])
        except ValueError:
            raise refusal(argument, value, f"holds {holiday!r}, which is not a date", fix) from None

    if value is None:
        return frozenset()
    if isinstance(value, (str, dt.date)):
        return dates_of(value)
    if isinstance(value, (list, tuple, set, frozenset)) or type(value) is dict:  # Calendars subclass dict.
        return frozenset[dt.date]().union(*set(map(dates_of, value)))
    if isinstance(value, bytes) or not isinstance(value, Container):
        raise refusal(argument, value, "is not a container of dates", fix)
    return value


@functools.cache
def _dates_of_code(argument: str, code: str) -> frozenset[dt.date]:
    try:
        import holidays
    except ImportError:
        problem = "is a code, which needs the `holidays` package"
        raise refusal(argument, code, problem, "Install it, or list dates") from None
    country, region = _CODE.findall(code)[0]
    problem = "is not a country or region that `holidays` knows"
    try:
        calendar = holidays.country_holidays(country.upper())
    except NotImplementedError:
        raise refusal(argument, code, problem, 'Use an ISO code, such as "US" or "GB-ENG"') from None
    if not region:
        return _dates_in(country.upper(), None)
    regions = {name: name for name in calendar.subdivisions} | calendar.subdivisions_aliases
    for name, region_code in regions.items():
        if _normalised(name) == _normalised(region):
            return _dates_in(country.upper(), region_code)
    fix = f"Its regions are {', '.join(calendar.subdivisions)}" if regions else f'Write "{country.upper()}"'
    raise refusal(argument, code, problem, fix)


def _normalised(region: str) -> str:
    return re.sub(r"[-_\s]+", " ", region.casefold())


@functools.cache
def _dates_in(country: str, region: str | None) -> frozenset[dt.date]:
    import holidays

    # The package repeats a warning for each year that it has no data for.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        dates = frozenset(holidays.country_holidays(country, subdiv=region, years=_YEARS))
    if caught:
        messages = dict.fromkeys(str(warning.message) for warning in caught)
        warnings.warn(f"The holidays of {country}: {' '.join(messages)}", stacklevel=2)
    return dates


def holiday_dates(holidays: Container[dt.date]) -> frozenset[dt.date]:
    if isinstance(holidays, frozenset):
        return holidays
    days = range(dt.date(_YEARS[0], 1, 1).toordinal(), dt.date(_YEARS[-1], 12, 31).toordinal())
    return frozenset(day for day in map(dt.date.fromordinal, days) if day in holidays)
