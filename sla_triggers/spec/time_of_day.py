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

from sla_triggers.spec.choices import is_whole_number
from sla_triggers.spec.holidays import parse_holidays
from sla_triggers.text.durations import parse_duration, utc
from sla_triggers.text.errors import as_list, from_keywords, refusal
from sla_triggers.text.names import single_spaced

C = TypeVar("C")

_DAY = dt.timedelta(days=1)
_DAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_CLOCK = re.compile(r"(?P<hour>\d{1,2})(?:[:.](?P<minute>\d\d)(?::(?P<second>\d\d))?)?\s*(?:(?P<am_pm>[ap])\.?m\.?)?")
_NAMED_TIMES = {"noon": "12:00", "midnight": "00:00"}
_DAYS_SEARCHED = 366
# These are real IANA names, but they have no daylight saving, which is rarely what was meant.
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
        times = _parse_times("time", time)
        if not is_whole_number(days_later, 0, 366):
            raise refusal("days_later", days_later, "is not a number of days", "Give a whole number from 0 to 366")
        days_later = int(str(days_later).strip())
        first, *later = sorted({clock.replace(tzinfo=None, fold=0) for clock in times})
        zone_of_times = times[0].tzinfo
        if any(clock.tzinfo != zone_of_times for clock in times):
            raise refusal("time", time, "has times in different zones", "Give each zone an Sla of its own")
        if later and (days_later or rollover is not None):
            argument, value = ("days_later", days_later) if days_later else ("rollover", rollover)
            raise refusal(argument, value, "is ambiguous beside several times", "Give each time an Sla of its own")
        if zone_of_times and timezone is not None:
            raise refusal("timezone", timezone, "is given twice, since the time has a zone", "Keep one of the two")
        zone = zone_of_times or timezone
        rollover = "12h" if rollover is None else rollover
        vars(self).update(
            time=first,
            later_times=tuple(later),
            timezone=None if zone is None else parse_zone(zone),
            days_later=days_later,
            business_days=parse_days(business_days),
            holidays=parse_holidays(holidays),
            rollover=dt.timedelta(0) if later else parse_duration("rollover", rollover),
        )

    def __str__(self) -> str:
        times = (self.time, *self.later_times)
        text = ", ".join(clock.isoformat("seconds" if clock.second else "minutes") for clock in times)
        if self.timezone:
            text += f" {self.timezone}"
        return text + (f" +{self.days_later}d" if self.days_later else "")


def with_default_zone(calendar: C, default: dt.tzinfo) -> C:
    """Give the default zone to a ``TimeOfDay`` or ``BusinessHours`` that names none."""
    return with_fields(calendar, timezone=vars(calendar)["timezone"] or parse_zone(default))


def with_fields(calendar: C, **values: object) -> C:
    """Copy with new field values. ``dataclasses.replace`` would put them through the checks on what users type."""
    duplicate = copy.copy(calendar)
    vars(duplicate).update(values)
    return duplicate


def _single_times(deadline: TimeOfDay) -> list[TimeOfDay]:
    return [with_fields(deadline, time=time, later_times=()) for time in (deadline.time, *deadline.later_times)]


def due_at(
    deadline: TimeOfDay, start: dt.datetime, *, scheduled: bool, moved_by: dt.timedelta = dt.timedelta(0)
) -> dt.datetime:
    """
    Return the UTC instant at which a run that was meant to start at ``start`` is due.

    :param moved_by: How far daylight saving has pushed the run's tick along the wall clock.
    """
    if deadline.later_times:
        return min(due_at(single, start, scheduled=scheduled, moved_by=moved_by) for single in _single_times(deadline))
    start = utc(start)
    zone = deadline.timezone or dt.timezone.utc
    day = _day_of_next_time(deadline, start)
    # If the clocks skip from 02:00 to 03:00, a run for 02:15 starts at 03:15, and is still due at that day's 03:00.
    wall_clock_start = start.astimezone(zone).replace(tzinfo=None)
    if start.astimezone(zone).utcoffset() != (start - moved_by).astimezone(zone).utcoffset():
        wall_clock_start -= moved_by
    is_before_previous = wall_clock_start < dt.datetime.combine(day - _DAY, deadline.time)
    is_within_rollover = not scheduled and start - _instant_on(deadline, day - _DAY) < deadline.rollover
    if is_before_previous or is_within_rollover:
        day -= _DAY
    day = _business_day_from(deadline, day)
    for _ in range(deadline.days_later):
        day = _business_day_from(deadline, day + _DAY)
    due = _instant_on(deadline, day)
    # When the clocks go back, a time comes twice. A run that starts between the two is due at the second.
    repeated = utc(dt.datetime.combine(day, deadline.time.replace(fold=1), zone))
    return repeated if due <= start < repeated else due


def falls_on_a_non_business_day(deadline: TimeOfDay, start: dt.datetime) -> bool:
    """True if the deadline's first time after ``start`` is not on a business day, so that ``due_at`` moves it."""
    day = min(_day_of_next_time(single, start) for single in _single_times(deadline))
    return _business_day_from(deadline, day) != day


def deadline_after(deadline: TimeOfDay, moment: dt.datetime) -> dt.datetime:
    if deadline.later_times:
        return min(deadline_after(single, moment) for single in _single_times(deadline))
    return _instant_on(deadline, _business_day_from(deadline, _day_of_next_time(deadline, moment)))


def deadline_before(deadline: TimeOfDay, moment: dt.datetime) -> dt.datetime:
    if deadline.later_times:
        return max(deadline_before(single, moment) for single in _single_times(deadline))
    day = _day_of_next_time(deadline, moment - dt.timedelta(microseconds=1)) - _DAY
    return _instant_on(deadline, _business_day_from(deadline, day, step=-_DAY))


def holidays_around(holidays: Container[dt.date], around: dt.datetime) -> frozenset[dt.date]:
    """List the holidays that can matter, since a calendar object cannot be sent to the triggerer."""
    days = (around.date() + offset * _DAY for offset in range(-40, _DAYS_SEARCHED))
    return frozenset(day for day in days if day in holidays)


def _instant_on(deadline: TimeOfDay, day: dt.date) -> dt.datetime:
    # With fold=0, zoneinfo takes the first of a repeated time and moves a missing one forward by the gap.
    return utc(dt.datetime.combine(day, deadline.time, deadline.timezone or dt.timezone.utc))


def _day_of_next_time(deadline: TimeOfDay, start: dt.datetime) -> dt.date:
    day = start.astimezone(deadline.timezone or dt.timezone.utc).date() - _DAY
    while _instant_on(deadline, day) <= utc(start):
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
        fix = "To switch a watcher off, pass enabled=False"
        raise refusal("deadline", value, "is too far away to be waited for", fix)
    return utc(instant)


def _parse_times(argument: str, value: object) -> list[dt.time]:
    if isinstance(value, str):
        value = re.split(r",|\s+and\s+", single_spaced(value))
    # An empty list goes to parse_time whole, to be refused there.
    return [parse_time(argument, time) for time in as_list(value) or [value]]


def parse_time(argument: str, value: object) -> dt.time:
    if isinstance(value, dt.time):
        return value
    if type(value) is int and 60 <= value < 24 * 3600:  # YAML reads an unquoted 17:30 as 1050.
        typed = f"{value // 60}:{value % 60:02}" if value < 24 * 60 else str(dt.timedelta(seconds=value))
        fix = f'YAML reads an unquoted {typed} as one, so quote it: "{typed}"'
        if 100 <= value < 2400 and value % 100 < 60:  # The number may also be a time with no colon, such as 930.
            fix = f'Write "{value // 100:02}:{value % 100:02}". Or, if the file says {typed}, quote that: "{typed}"'
        raise refusal(argument, value, "is a number", fix)
    text = value.strip().lower() if isinstance(value, str) else ""
    match = _CLOCK.fullmatch(_NAMED_TIMES.get(text, text))
    if match and (match["minute"] or match["am_pm"]):
        hour, minute, second = (int(match[part] or 0) for part in ("hour", "minute", "second"))
        is_real_hour = 1 <= hour <= 12 if match["am_pm"] else hour < 24
        if match["am_pm"]:
            hour = hour % 12 + (12 if match["am_pm"] == "p" else 0)
        if is_real_hour and minute < 60 and second < 60:
            return dt.time(hour, minute, second)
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
    meant = _ABBREVIATED_ZONES.get(name.upper()) or _nearest_zone(name, known)
    fix = f"Use an IANA name; the nearest is {meant!r}" if meant else "Name a place, as in 'Europe/Paris'"
    raise refusal("timezone", value, "is not a known time zone", fix)


def _nearest_zone(name: str, known: list[str]) -> str | None:
    matches = [key for key in known if key.lower().endswith(f"/{name.lower()}")]
    # An offset or an abbreviation is spelled like names that have nothing to do with it.
    if not matches and len(name) > 4 and not any(map(str.isdigit, name)):
        matches = difflib.get_close_matches(name.title(), known, n=1, cutoff=0.75)
    return matches[0] if matches else None


def parse_days(value: object, argument: str = "business_days") -> frozenset[int]:
    if value is None:
        return frozenset(range(7))
    fix = 'Name the days, as in "mon-fri" or "mon, wed, fri"'

    def weekday_of(name: str) -> int:
        for weekday, full_name in enumerate(_DAY_NAMES):
            if len(name) >= 2 and full_name.startswith(name):
                return weekday
        raise refusal(argument, value, f"holds {name!r}, which is not the name of a day", fix)

    text = ",".join(map(str, value)) if isinstance(value, Iterable) and not isinstance(value, str) else str(value)
    text = re.sub(r"\s*[-\N{EN DASH}]\s*|\s+to\s+", "-", single_spaced(text).lower())
    text = re.sub(r"\bweekends?\b", "sat-sun", re.sub(r"\b(weekdays?|m-f)\b", "mon-fri", text))
    days: set[int] = set()
    for span in re.findall(r"[^,;\s]+", text):
        first, _, last = span.partition("-")
        start, end = weekday_of(first), weekday_of(last or first)
        days.update((start + step) % 7 for step in range((end - start) % 7 + 1))
    if not days:
        raise refusal(argument, value, "leaves no business day", fix)
    return frozenset(days)
