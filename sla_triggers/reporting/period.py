"""The time that a report covers."""

from __future__ import annotations

import re
from datetime import datetime, timedelta
from typing import NamedTuple

import pendulum

from sla_triggers.model.durations import parse_duration, utc
from sla_triggers.model.errors import refusal
from sla_triggers.model.snapshot import NEVER

#: A record can be last written this long before its deadline, when the work was early.
_EARLIEST_FINISH = timedelta(days=31)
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
    """Each is a date, a month or a date and time; ``since`` can also be a duration. Both ends are included."""
    end = _parse_end(until) if until else None
    if since is None:  # The misses that a target still allows are counted from the first of the month.
        return Period(end - USUAL_WINDOW if end else min(now - USUAL_WINDOW, start_of_month(now)), end)
    if not re.match(r"\s*\d+[-/.]\d+([-/.]|\s*$)", since):
        return Period(now - parse_duration("since", since), end)
    period = Period(_parse_date("since", since), end or NEVER)
    if end and end <= period.since:
        raise refusal("until", until, f"is before {since}", "Swap the two")
    return period


def _parse_end(text: str) -> datetime:
    moment, parts = _parse_date("until", text), len(re.findall(r"\d+", text))
    return end_of_month(moment) if parts == 2 else moment + timedelta(days=1) if parts == 3 else moment


def _parse_date(argument: str, text: str) -> datetime:
    try:
        parsed = pendulum.parse(text.strip().upper()) if re.match(r"\s*\d{4}[-/]", text) else None
    except ValueError:
        parsed = None
    if not isinstance(parsed, datetime):
        raise refusal(argument, text, "is not a date", 'Write it as "2026-11-30", or "2026-11" for a whole month')
    return utc(parsed)
