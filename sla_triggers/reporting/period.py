"""The time that a report covers."""

from __future__ import annotations

import re
from datetime import datetime, timedelta
from typing import NamedTuple

import pendulum

from sla_triggers.facts.snapshot import NEVER
from sla_triggers.text.durations import parse_duration, utc
from sla_triggers.text.errors import refusal

#: A record can be last written this long before its deadline, when the work was early.
_EARLIEST_FINISH = timedelta(days=31)
_DAYS_AGO = {"today": 0, "yesterday": 1}
USUAL_WINDOW = timedelta(days=30)


class Period(NamedTuple):
    since: datetime
    #: With it, rows are chosen by their deadlines. Without, records are chosen by when they were last written.
    until: datetime | None = None

    @property
    def written_since(self) -> datetime:
        return self.since - _EARLIEST_FINISH if self.until else self.since

    def holds(self, deadline: datetime) -> bool:
        return self.until is None or self.since <= deadline < self.until


def start_of_month(moment: datetime) -> datetime:
    return utc(pendulum.instance(utc(moment)).start_of("month"))


def end_of_month(moment: datetime) -> datetime:
    return utc(pendulum.instance(start_of_month(moment)).add(months=1))


def parse_period(since: str | None, until: str | None, now: datetime) -> Period:
    """Each is a day, a month or a time; ``since`` can also be a duration. Both ends are included."""
    end = _parse_end(until, now) if until else None
    if since is None and until and end:  # A month alone is all of that month.
        period = Period(_parse_date("until", until, now) if _is_month(until) else min(end, now) - USUAL_WINDOW, end)
    elif since is None:
        period = Period(now - USUAL_WINDOW)
    elif _is_date(since):
        period = Period(_parse_date("since", since, now), end or NEVER)
    else:
        period = Period(now - parse_duration("since", since), end)
    if end and end <= period.since:
        raise refusal("until", until, f"is before {since}", "Swap the two")
    return period


def _is_date(text: str) -> bool:
    return text.strip().lower() in _DAYS_AGO or re.match(r"\s*\d+[-/.]\d+([-/.]|\s*$)", text) is not None


def _is_month(text: str) -> bool:
    return len(re.findall(r"\d+", text)) == 2


def _parse_end(text: str, now: datetime) -> datetime:
    moment, has_time = _parse_date("until", text, now), len(re.findall(r"\d+", text)) > 3
    if moment.year >= 9999:
        return NEVER
    return moment if has_time else end_of_month(moment) if _is_month(text) else moment + timedelta(days=1)


def _parse_date(argument: str, text: str, now: datetime) -> datetime:
    if (days := _DAYS_AGO.get(text.strip().lower())) is not None:
        return utc(now).replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(days=days)
    try:
        parsed = pendulum.parse(text.strip().upper()) if re.match(r"\s*\d{4}[-/]", text) else None
    except ValueError:
        parsed = None
    if not isinstance(parsed, datetime) or parsed.year < 1970:
        raise refusal(argument, text, "is not a date", 'Write it as "2026-11-30", or "2026-11" for a whole month')
    return utc(parsed)
