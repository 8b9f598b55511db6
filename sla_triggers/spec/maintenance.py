"""Maintenance that is planned or recurs: how people write it, and when its windows are."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Collection, Mapping
from datetime import date, datetime, time, timedelta, tzinfo
from typing import Any, NamedTuple

import pendulum
from croniter import CroniterError, croniter
from msgspec import Struct

from sla_triggers.facts.snapshot import NEVER
from sla_triggers.spec.calendar_parsing import parse_zone
from sla_triggers.spec.choices import parse_flag
from sla_triggers.text.durations import ANY_TIME, Instant, ZoneKey, parse_duration, utc, zone_key, zone_of
from sla_triggers.text.errors import Refusal, as_keywords, as_list, fix_for_unknown_key, refusal, under

LONGEST_WINDOW = timedelta(days=30)
MAX_REASON_LENGTH = 500
MOST_WINDOWS = 100
#: The keys of a window in a monitor's file. Those that ``sla-triggers silence`` also has mean the same there.
WINDOW_KEYS = ("dag", "sla", "from", "every", "for", "timezone", "reason", "excuse", "downstream")
#: When clocks go back, an earlier moment can have a local time that is this much later.
_CLOCK_CHANGE = timedelta(hours=1)


class Window(NamedTuple):
    start: datetime
    end: datetime


class Recurrence(Struct, frozen=True):
    #: A cron expression for the start of each window, in the zone below.
    cron: str
    lasts: timedelta
    timezone: ZoneKey = "UTC"

    def __post_init__(self) -> None:
        """The stored silences can be edited by hand, and a mistake in them must raise as they are loaded."""
        zone_of(self.timezone)
        if not _is_cron(self.cron):
            raise ValueError(f"{self.cron!r} is not a cron expression")

    def first_window_ending_after(self, moment: datetime, earliest_start: datetime | None) -> Window:
        """Return the window that is open at this moment, or else the next one."""
        after = moment - self.lasts
        if earliest_start:
            after = max(after, earliest_start - timedelta.resolution)
        start = _first_start_after(self.cron, self.timezone, after.replace(second=0, microsecond=0))
        return Window(start, start + self.lasts)


@functools.lru_cache(maxsize=4_096)
def _first_start_after(cron: str, timezone: ZoneKey, after: datetime) -> datetime:
    """Cron counts in wall-clock time. A time that the clocks skip comes an hour later. A repeated one comes once."""
    zone = zone_of(timezone)
    starts = croniter(cron, after.astimezone(zone).replace(tzinfo=None) - _CLOCK_CHANGE)
    while (start := utc(starts.get_next(datetime).replace(tzinfo=zone))) <= after:
        pass
    return start


@functools.lru_cache(maxsize=1_024)
def _is_cron(text: str) -> bool:
    """An expression that never comes true, such as one for 31 February, does not count. Nor does one with seconds."""
    with contextlib.suppress(CroniterError):
        return len(text.split()) in (1, 5) and bool(croniter(text, ANY_TIME).get_next(datetime))
    return False


@functools.lru_cache(maxsize=1_024)
def _longest_gap(cron: str) -> timedelta:
    """Return the longest time from one start to the next, around moments on each day of a month and at each hour."""
    moments = (ANY_TIME + timedelta(hours=25 * number, seconds=30) for number in range(31))
    return max(
        croniter(cron, moment).get_next(datetime) - croniter(cron, moment).get_prev(datetime) for moment in moments
    )


class Timing(NamedTuple):
    """When a silence or a window of maintenance holds."""

    #: With ``every``, no window starts before this. None means at once.
    starts_at: Instant | None
    until: Instant
    every: Recurrence | None


def parse_timing(start: object, length: object, every: object, zone: tzinfo, now: datetime | None) -> Timing:
    """:param now: None in a file, which is read again and again, and so has to give dates."""
    lasts = parse_duration("for", length)
    if lasts > LONGEST_WINDOW:
        raise Refusal(f"A silence lasts at most {LONGEST_WINDOW.days} days. For longer, remove the SLA.", ("for",))
    starts_at = None if start is None else _parse_start(start, zone, now)
    if every is not None:
        cron = " ".join(str(every).lower().split())
        if not _is_cron(cron):
            fix = 'Write it as "0 2 * * sat", for Saturdays at 02:00'
            raise refusal("every", every, "is not a cron expression, or names a day that never comes", fix)
        if lasts >= _longest_gap(cron):
            raise refusal("for", length, f"is so long that the windows of {cron!r} would never close", "Shorten it")
        return Timing(starts_at, NEVER, Recurrence(cron, lasts, zone_key(zone, now or ANY_TIME)))
    if (begins_at := starts_at or now) is None:
        raise Refusal("A window of maintenance needs `from`, for its start, or `every`, for a cron expression.")
    return Timing(starts_at, begins_at + lasts, None)


def _parse_start(value: object, zone: tzinfo, now: datetime | None) -> datetime:
    """Read a date with a time, which can end in a zone's name. Given ``now``, a bare time is the next such time."""
    text = " ".join((value.isoformat() if isinstance(value, date) else str(value)).split())
    if named := re.fullmatch(r"(.*\d) ([A-Za-z][\w/+ -]{2,})", text):
        text, zone = named[1], parse_zone(named[2])
    with contextlib.suppress(ValueError, OverflowError):
        if now and (clock := re.fullmatch(r"(\d\d?):(\d\d)", text)):
            today = now.astimezone(zone).date()
            days = today, today + timedelta(days=1)
            times = (utc(datetime.combine(day, time(int(clock[1]), int(clock[2])), zone)) for day in days)
            return next(moment for moment in times if moment >= now.replace(second=0, microsecond=0))
        parsed = pendulum.parse(text.upper(), tz=None) if re.match(r"2\d{3}[-/]\d+[-/]", text) else None
        if isinstance(parsed, datetime):
            return utc(parsed if parsed.tzinfo else datetime.combine(parsed.date(), parsed.time(), zone))
    raise refusal("from", value, "is not a date with a time", 'Write it as "2026-11-28 22:00"')


class Maintenance(Struct, frozen=True):
    """A window that a monitor's file lists. It holds only that monitor's alerts."""

    #: A glob over DAG ids and asset names.
    dags: str
    sla: str | None
    timing: Timing
    reason: str
    excuses: bool = False
    downstream: bool = False


def parse_maintenance(value: object, zone: tzinfo, sla_names: Collection[str]) -> tuple[Maintenance, ...]:
    """:param zone: The zone of a window that names none."""
    entries = [] if value is None else as_list(value)
    if len(entries) > MOST_WINDOWS:
        raise refusal("maintenance", value, "is too long a list", f"Give at most {MOST_WINDOWS} windows")
    windows: list[Maintenance] = []
    for position, entry in enumerate(entries):
        if not isinstance(entry, Mapping):
            fix = 'Write each as {"every": "0 2 * * sat", "for": "2h", "reason": "Backup"}'
            raise refusal(
                "maintenance", entry, "is not a window", fix, "Give each the keys `every`, `for` and `reason`"
            )
        with under("maintenance", position):
            windows += _parse_window(as_keywords(entry), zone, sla_names)
    return tuple(windows)


def _parse_window(keys: dict[str, Any], zone: tzinfo, sla_names: Collection[str]) -> list[Maintenance]:
    for key in keys.keys() - WINDOW_KEYS:
        raise Refusal(
            f"A window of maintenance does not take {key!r}. {fix_for_unknown_key(key, WINDOW_KEYS)}.", (key,)
        )
    reason = str(keys.get("reason") or "").strip()
    if not keys.get("for"):
        raise Refusal("A window of maintenance needs `for`, which says how long it lasts, such as 2h.")
    if not reason:
        raise Refusal("A window of maintenance needs a `reason`, for the people who see it.")
    if len(reason) > MAX_REASON_LENGTH:
        raise refusal("reason", reason, "is too long", f"Keep it to {MAX_REASON_LENGTH} characters")
    if keys.get("timezone") is not None:
        zone = parse_zone(keys["timezone"])
    timing = parse_timing(keys.get("from"), keys["for"], keys.get("every"), zone, None)
    if isinstance(keys.get("sla"), (list, tuple)):
        raise refusal("sla", keys["sla"], "is a list, and a window takes one name", "Give a window for each SLA")
    sla = None if keys.get("sla") is None else str(keys["sla"]).strip()
    if sla is not None and sla.casefold() not in map(str.casefold, sla_names):
        raise refusal("sla", sla, "is not an SLA of this monitor", fix_for_unknown_key(sla, sla_names))
    excuses, downstream = (parse_flag(key, keys.get(key, False)) for key in ("excuse", "downstream"))
    names = as_list(keys.get("dag", "*"))
    if not (names and all(isinstance(name, str) and name.strip() for name in names)):
        raise refusal(
            "dag", keys["dag"], "is not a name", "Give a DAG id, an asset's name or a glob, or a list of them"
        )
    targets = [target_of(part) for name in names for part in name.split(",")]
    for target in targets:
        if re.match(r"(?i)!|(tag|owner)\s*:", target):
            fix = (
                "A window takes DAG ids, asset names and globs. To cover all that one SLA selects, give its name as sla"
            )
            raise refusal("dag", target, "cannot be used in a window of maintenance", fix)
    return [Maintenance(target, sla, timing, reason, excuses, downstream) for target in targets]


def target_of(text: str) -> str:
    """A silence names an asset as it does a DAG, so the prefix that ``watch`` needs is dropped."""
    return re.sub(r"(?i)^(asset|dataset)\s*:\s*", "", text.strip())
