"""Deadlines on the wall clock."""

from __future__ import annotations

import copy
import datetime as dt
import difflib
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar
from zoneinfo import ZoneInfo, available_timezones

import pendulum

from sla_triggers.spec.holidays import parse_holidays
from sla_triggers.text.durations import parse_duration, utc
from sla_triggers.text.errors import from_keywords, refusal
from sla_triggers.text.names import single_spaced

C = TypeVar("C")

_DAY = dt.timedelta(days=1)
_DAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_CLOCK = re.compile(r"(\d{1,2})(?:[:.](\d\d)(?::(\d\d))?)?\s*(?:([ap])\.?m\.?)?")
_NAMED_TIMES = {"noon": "12:00", "midnight": "00:00"}
_DAYS_SEARCHED = 366
# Real keys, but without daylight saving, which is rarely what was meant.
_MISLEADING_ZONES = {"EST": "America/New_York", "MST": "America/Denver"}
_ABBREVIATED_ZONES = {
    **dict.fromkeys(("PST", "PDT", "PT"), "America/Los_Angeles"),
    **dict.fromkeys(("EDT", "ET"), "America/New_York"),
    "BST": "Europe/London",
}


@dataclass(frozen=True, init=False)
class TimeOfDay:
    """
    A deadline such as "09:00 in London on trading days".

    :param time: ``"09:00"``, ``"9am"`` or a ``datetime.time``; or a list of them, for several deadlines a day.
    :param timezone: An IANA name or a ``tzinfo``. Default: the DAG's zone.
    :param days_later: Business days to add.
    :param business_days: Day names, such as ``"mon-fri"`` or ``["mon", "thu"]``. Default: every day.
    :param holidays: Dates that are not business days, or a code such as ``"GB-ENG"``.
    :param rollover: An unscheduled run triggered less than this long after the time belongs to that deadline,
        not to the next. Default: 12 hours, or none with several times.
    """

    time: dt.time
    timezone: dt.tzinfo | None
    days_later: int
    business_days: frozenset[int]
    holidays: Container[dt.date] = field(hash=False, repr=False)
    rollover: dt.timedelta
    #: The day's other deadlines, in order.
    later_times: tuple[dt.time, ...] = ()

    def __init__(
        self,
        time: str | dt.time | Sequence[str | dt.time],
        *,
        timezone: str | dt.tzinfo | None = None,
        days_later: int = 0,
        business_days: str | Iterable[str] | None = None,
        holidays: Container[dt.date] | None = None,
        rollover: str | dt.timedelta | None = None,
    ) -> None:
        clock, *others = _parse_times("time", time)
        days_later = _parse_days_later(days_later)
        first, *later = sorted({one.replace(tzinfo=None, fold=0) for one in (clock, *others)})
        if any(one.tzinfo != clock.tzinfo for one in others):
            raise refusal("time", time, "has times in different zones", "Give each zone an Sla of its own")
        if later and (days_later or rollover is not None):
            argument, value = ("days_later", days_later) if days_later else ("rollover", rollover)
            raise refusal(argument, value, "is ambiguous beside several times", "Give each time an Sla of its own")
        if clock.tzinfo and timezone is not None:
            raise refusal("timezone", timezone, "is given twice, since the time has a zone", "Keep one of the two")
        zone = clock.tzinfo or timezone
        vars(self).update(
            time=first,
            later_times=tuple(later),
            timezone=None if zone is None else parse_zone(zone),
            days_later=days_later,
            business_days=parse_days(business_days),
            holidays=parse_holidays(holidays),
            rollover=dt.timedelta(0) if later else parse_duration("rollover", "12h" if rollover is None else rollover),
        )

    def __str__(self) -> str:
        text = ", ".join(
            one.isoformat("seconds" if one.second else "minutes") for one in (self.time, *self.later_times)
        )
        if self.timezone:
            text += f" {self.timezone}"
        return text + (f" +{self.days_later}d" if self.days_later else "")


def in_zone(calendar: C, default: dt.tzinfo) -> C:
    """Give a time of day, or business hours, that names no zone the DAG's."""
    return changed(calendar, timezone=vars(calendar)["timezone"] or parse_zone(default))


def changed(calendar: C, **values: object) -> C:
    """``dataclasses.replace`` would put the values through the checks on what users type."""
    other = copy.copy(calendar)
    vars(other).update(values)
    return other


def _each(deadline: TimeOfDay) -> list[TimeOfDay]:
    return [changed(deadline, time=one, later_times=()) for one in (deadline.time, *deadline.later_times)]


def due_at(
    deadline: TimeOfDay, start: dt.datetime, *, scheduled: bool, moved_by: dt.timedelta = dt.timedelta(0)
) -> dt.datetime:
    """
    Return the UTC instant at which a run that was meant to start at ``start`` is due.

    :param moved_by: How far daylight saving has pushed the run's tick along the wall clock.
    """
    if deadline.later_times:
        return min(due_at(one, start, scheduled=scheduled, moved_by=moved_by) for one in _each(deadline))
    day, start = _first_day_after(deadline, start), utc(start)
    # When the clocks change, a tick can come before the deadline on the wall clock, and not before it in time.
    zone = deadline.timezone or dt.timezone.utc
    offset, earlier_offset = (one.astimezone(zone).utcoffset() for one in (start, start - moved_by))
    tick = start.astimezone(zone).replace(tzinfo=None) - moved_by * (offset != earlier_offset)
    if tick < dt.datetime.combine(day - _DAY, deadline.time) or (
        not scheduled and start - _on(deadline, day - _DAY) < deadline.rollover
    ):
        day -= _DAY
    day = _business_day_from(deadline, day)
    for _ in range(deadline.days_later):
        day = _business_day_from(deadline, day + _DAY)
    repeated = utc(dt.datetime.combine(day, deadline.time.replace(fold=1), zone))
    return repeated if _on(deadline, day) <= start < repeated else _on(deadline, day)


def falls_on_a_day_off(deadline: TimeOfDay, start: dt.datetime) -> bool:
    """Whether the first such time after ``start`` is on no business day, so that ``due_at`` moves it."""
    day = min(_first_day_after(one, start) for one in _each(deadline))
    return _business_day_from(deadline, day) != day


def deadline_after(deadline: TimeOfDay, moment: dt.datetime) -> dt.datetime:
    return min(_on(one, _business_day_from(one, _first_day_after(one, moment))) for one in _each(deadline))


def deadline_before(deadline: TimeOfDay, moment: dt.datetime) -> dt.datetime:
    just_before = moment - dt.timedelta(microseconds=1)
    return max(
        _on(one, _business_day_from(one, _first_day_after(one, just_before) - _DAY, -_DAY)) for one in _each(deadline)
    )


def listed_holidays(holidays: Container[dt.date], around: dt.datetime) -> frozenset[dt.date]:
    """Spell out the holidays that can matter, since a calendar object cannot be sent to the triggerer."""
    days = (around.date() + offset * _DAY for offset in range(-40, _DAYS_SEARCHED))
    return frozenset(day for day in days if day in holidays)


def _on(deadline: TimeOfDay, day: dt.date) -> dt.datetime:
    # With fold=0, zoneinfo takes the first of a repeated time and moves a missing one forward by the gap.
    return utc(dt.datetime.combine(day, deadline.time, deadline.timezone or dt.timezone.utc))


def _first_day_after(deadline: TimeOfDay, start: dt.datetime) -> dt.date:
    day = start.astimezone(deadline.timezone or dt.timezone.utc).date() - _DAY
    while _on(deadline, day) <= utc(start):
        day += _DAY
    return day


def _business_day_from(deadline: TimeOfDay, first: dt.date, step: dt.timedelta = _DAY) -> dt.date:
    for offset in range(_DAYS_SEARCHED):
        day = first + offset * step
        if day.weekday() in deadline.business_days and day not in deadline.holidays:
            return day
    problem = f"leaves no business day in the year from {first}"
    raise refusal("holidays", deadline.holidays, problem, "Check holidays and business_days")


def parse_deadline(value: object) -> TimeOfDay | dt.datetime:
    """Read a fixed ``deadline=``, or what a template or a callable gave for one."""
    if isinstance(value, TimeOfDay):
        return value
    if isinstance(value, Mapping):
        return from_keywords("deadline", TimeOfDay, value)
    instant = value
    if isinstance(value, str) and re.match(r"\s*\d{4}-\d\d-\d\d", value):
        try:
            instant = pendulum.parse(value.strip().upper(), tz=None)
        except ValueError:
            raise refusal("deadline", value, "is not a date and time", 'Write "2026-01-31T09:00:00+00:00"') from None
    if not isinstance(instant, dt.datetime):
        return TimeOfDay(_parse_times("deadline", value))
    if instant.utcoffset() is None:
        raise refusal("deadline", value, "has no time zone", "Give an aware datetime, or end the text with +00:00")
    if instant.year > 3000:
        raise refusal(
            "deadline", value, "is too far away to be waited for", "To switch a watcher off, pass enabled=False"
        )
    return utc(instant)


def _parse_days_later(value: object) -> int:
    text = str(value).strip()
    if not text.isdecimal() or float(text) > 366:
        raise refusal("days_later", value, "is not a number of days", "Give a whole number from 0 to 366")
    return int(text)


def _parse_times(argument: str, value: object) -> list[dt.time]:
    given = re.split(r",|\s+and\s+", single_spaced(value)) if isinstance(value, str) else value
    return [parse_time(argument, one) for one in (given if isinstance(given, (list, tuple)) and given else [value])]


def parse_time(argument: str, value: object) -> dt.time:
    if isinstance(value, dt.time):
        return value
    if type(value) is int and 60 <= value < 24 * 3600:
        typed = f"{value // 60}:{value % 60:02}" if value < 24 * 60 else str(dt.timedelta(seconds=value))
        fix = f'YAML reads an unquoted {typed} as one, so quote it: "{typed}"'
        if 100 <= value < 2400 and value % 100 < 60:
            fix = f'Write "{value // 100:02}:{value % 100:02}". Or, if the file says {typed}, quote that: "{typed}"'
        raise refusal(argument, value, "is a number", fix)
    text = value.strip().lower() if isinstance(value, str) else ""
    match = _CLOCK.fullmatch(_NAMED_TIMES.get(text, text))
    if match and (match[2] or match[4]):
        hour, minute, second = (int(part or 0) for part in match.groups()[:3])
        if minute < 60 and second < 60 and (1 <= hour <= 12 if match[4] else hour < 24):
            return dt.time(hour % 12 + 12 * (match[4] == "p") if match[4] else hour, minute, second)
    fix = 'Write "09:00", "9am" or TimeOfDay("09:00", timezone="Europe/London"); a duration goes in sla='
    raise refusal(argument, value, "is not a time of day", fix)


def parse_zone(value: object) -> dt.tzinfo:
    if isinstance(value, dt.tzinfo):
        # pendulum and pytz settle repeated hours in their own ways, so only their names are kept.
        key = getattr(value, "key", None) or getattr(value, "zone", None)
        return ZoneInfo(key) if key else value
    name = re.sub(r"\s*/\s*", "/", single_spaced(str(value))).replace(" ", "_")
    if meant := _MISLEADING_ZONES.get(name.upper()):
        raise refusal("timezone", value, "ignores daylight saving", f"Name a place, such as {meant!r}")
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        known = sorted(available_timezones())
    for key in known:
        if key.lower() == name.lower():
            return ZoneInfo(key)
    cities = [key for key in known if key.lower().endswith(f"/{name.lower()}")]
    # An offset or an abbreviation is spelled like names that have nothing to do with it.
    is_a_name = len(name) > 4 and not any(map(str.isdigit, name))
    close = cities or (difflib.get_close_matches(name.title(), known, n=1, cutoff=0.75) if is_a_name else [])
    meant = _ABBREVIATED_ZONES.get(name.upper()) or next(iter(close), None)
    fix = f"Use an IANA name; the nearest is {meant!r}" if meant else "Name a place, as in 'Europe/Paris'"
    raise refusal("timezone", value, "is not a known time zone", fix)


def parse_days(value: object, argument: str = "business_days") -> frozenset[int]:
    if value is None:
        return frozenset(range(7))
    fix = 'Name the days, as in "mon-fri" or "mon, wed, fri"'

    def number(name: str) -> int:
        found = [index for index, day in enumerate(_DAY_NAMES) if len(name) >= 2 and day.startswith(name)]
        if not found:
            raise refusal(argument, value, f"holds {name!r}, which is not the name of a day", fix)
        return found[0]

    text = ",".join(map(str, value)) if isinstance(value, Iterable) and not isinstance(value, str) else str(value)
    text = re.sub(r"\s*[-\N{EN DASH}]\s*|\s+to\s+", "-", single_spaced(text).lower())
    text = re.sub(r"\bweekends?\b", "sat-sun", re.sub(r"\b(weekdays?|m-f)\b", "mon-fri", text))
    days: set[int] = set()
    for span in re.findall(r"[^,;\s]+", text):
        first, _, last = span.partition("-")
        start, end = number(first), number(last or first)
        days.update((start + step) % 7 for step in range((end - start) % 7 + 1))
    if not days:
        raise refusal(argument, value, "leaves no business day", fix)
    return frozenset(days)
