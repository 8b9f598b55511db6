"""The kinds of day, and the hours, in which work is often heavier."""

from __future__ import annotations

import calendar
import functools
from collections import defaultdict
from collections.abc import Sequence
from datetime import date, datetime

#: How many days of each kind are remembered.
DAYS_PER_KIND = 3
#: A kind is named by the words that explain a limit to users. Each kind that is an hour begins with these words.
HOUR = "in the hour from"
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


def kinds_of(moment: datetime) -> tuple[str, ...]:
    """Return the moment's kinds of day, the rarest first, and then its hour."""
    return _kinds_of(moment.date(), moment.hour)


@functools.lru_cache(maxsize=10_000)
def _kinds_of(day: date, hour: int) -> tuple[str, ...]:
    """Each new run has the kinds of all runs in its history worked out again, so they are kept."""
    days_left = calendar.monthrange(day.year, day.month)[1] - day.day
    weekday = _WEEKDAYS[day.weekday()]
    is_weekday = weekday not in ("Saturday", "Sunday")
    kinds = {
        "on the last day of a month": days_left == 0,
        "on the first day of a month": day.day == 1,
        "on the last weekday of a month": is_weekday and days_left <= (2 if weekday == "Friday" else 0),
        "on the first weekday of a month": is_weekday and day.day <= (3 if weekday == "Monday" else 1),
    }
    return (*(kind for kind, applies in kinds.items() if applies), f"on a {weekday}", f"{HOUR} {hour:02}:00")


def latest_of_each_kind(moments: Sequence[datetime]) -> dict[str, list[int]]:
    """
    For each kind, return the position of one entry on each of its latest days. ``moments`` are in order.

    That is a day's last entry, and an hour's first, since heavy work tends to be scheduled on the hour.
    """
    positions_by_kind: dict[str, dict[date, int]] = defaultdict(dict)
    for position, moment in enumerate(moments):
        *days, hour = kinds_of(moment)
        positions_by_kind[hour].setdefault(moment.date(), position)
        for kind in days:
            positions_by_kind[kind][moment.date()] = position
    return {kind: list(positions.values())[-DAYS_PER_KIND:] for kind, positions in positions_by_kind.items()}
