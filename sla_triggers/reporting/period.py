"""The time that a report covers."""

from __future__ import annotations

import contextlib
import re
from datetime import datetime, timedelta
from typing import NamedTuple

import pendulum

from sla_triggers.facts.snapshot import NEVER
from sla_triggers.text.durations import LONGEST_DURATION, parse_duration, utc
from sla_triggers.text.errors import refusal

_DAYS_AGO = {"today": 0, "yesterday": 1, "tomorrow": -1}
_DEFAULT_LENGTH = timedelta(days=30)
_FEW_DAYS = timedelta(days=2)


class Period(NamedTuple):
    since: datetime
    #: With no end, a period also has the deadlines that are yet to come, and that finished work has already met.
    until: datetime | None = None

    def includes(self, deadline: datetime) -> bool:
        return self.since <= deadline < (self.until or NEVER)

    def before(self, now: datetime) -> Period:
        """Return the period to compare this one with: the months before whole months, or else as long a time."""
        since, until = pendulum.instance(self.since), pendulum.instance(self.until or NEVER)
        if self.until not in (None, NEVER) and since == since.start_of("month") and until == until.start_of("month"):
            months = 12 * (until.year - since.year) + until.month - since.month
            return Period(utc(since.subtract(months=months)), self.since)
        length = max(min(self.until or now, now) - self.since, timedelta(minutes=1))
        return _in_whole_days(Period(self.since - length, self.since), now)


def parse_report_period(since: str | None, until: str | None, now: datetime) -> Period:
    """Like ``parse_period``, but a long period that is counted back from now begins at midnight, as tallies do."""
    period = parse_period(since, until, now)
    return period if since and _is_date(since) else _in_whole_days(period, now)


def _in_whole_days(period: Period, now: datetime) -> Period:
    if min(period.until or now, now) - period.since <= _FEW_DAYS:
        return period
    return period._replace(since=period.since.replace(hour=0, minute=0, second=0, microsecond=0))


def parse_period(since: str | None, until: str | None, now: datetime) -> Period:
    """``since`` and ``until`` are each a day, a month or a time, and are included. ``since`` can also be a duration."""
    end = _parse_end("until", until, now) if until else None
    if since is not None and _is_date(since):
        period = Period(_parse_date("since", since, now), end or NEVER)
    elif since is not None:
        period = Period(now - parse_duration("since", since), end)
    elif until and _is_month(until):  # A month with no start means all of that month.
        period = Period(_parse_date("until", until, now), end)
    else:
        period = Period(min(end or now, now) - _DEFAULT_LENGTH, end)
    if end and end <= period.since:
        fix = "Swap the two" if since and _is_date(since) else "A duration counts back from now, so give a date instead"
        raise refusal("until", until, f"is before {since}", fix)
    return period


def parse_coming_period(first: str | None, last: str | None, now: datetime) -> Period:
    """Read ``--from`` and ``--until``. The period begins now unless ``first`` is given, and need not have an end."""
    since = now if first is None else _parse_date("--from", first, now)
    if since > now + LONGEST_DURATION:
        raise refusal("--from", first, "is too far ahead", "Give a date in the next ten years")
    end = None if last is None else _parse_end("--until", last, now)
    if end and end <= since and first is None:
        raise refusal("--until", last, "has passed", "Give a later date, or an earlier one with --from")
    if end and end <= since:
        raise refusal("--until", last, f"is before {first}", "Swap the two")
    return Period(since, end)


def _is_date(text: str) -> bool:
    return text.strip().lower() in _DAYS_AGO or re.match(r"\s*\d+[-/.]\d+([-/.]|\s*$)", text) is not None


def _is_month(text: str) -> bool:
    return len(re.findall(r"\d+", text)) == 2


def _parse_end(argument: str, text: str, now: datetime) -> datetime:
    """Return the time that the text gives, or else the end of its day or month."""
    moment = _parse_date(argument, text, now)
    if moment.year >= 9999:
        return NEVER
    if _is_month(text):
        return utc(pendulum.instance(moment).start_of("month").add(months=1))
    has_time = len(re.findall(r"\d+", text)) > 3
    return moment if has_time else moment + timedelta(days=1)


def _parse_date(argument: str, text: str, now: datetime) -> datetime:
    if (days := _DAYS_AGO.get(text.strip().lower())) is not None:
        return utc(now).replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(days=days)
    with contextlib.suppress(ValueError):
        if re.match(r"\s*\d{4}[-/]", text):
            parsed = pendulum.parse(text.strip().upper())
            if isinstance(parsed, datetime) and parsed.year >= 1970:
                return utc(parsed)
    raise refusal(argument, text, "is not a date", 'Write it as "2026-11-30", or "2026-11" for a whole month')
