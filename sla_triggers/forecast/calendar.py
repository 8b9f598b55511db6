"""The kinds of day on which work is often heavier."""

from __future__ import annotations

import calendar
from collections import defaultdict
from collections.abc import Sequence
from datetime import date

#: How many days of each kind are remembered.
DAYS_PER_KIND = 3
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


def kinds_of_day(day: date) -> list[str]:
    """The rarest first."""
    left, weekday = calendar.monthrange(day.year, day.month)[1] - day.day, day.weekday()
    kinds = {
        "the last day of a month": left == 0,
        "the first day of a month": day.day == 1,
        "the last weekday of a month": weekday < 5 and left <= 2 * (weekday == 4),
        "the first weekday of a month": weekday < 5 and day.day <= 1 + 2 * (weekday == 0),
    }
    return [*(kind for kind, is_one in kinds.items() if is_one), f"a {_WEEKDAYS[weekday]}"]


def latest_of_each_kind(days: Sequence[date]) -> dict[str, list[int]]:
    """For each kind, return the position of the last entry of each of its latest days. ``days`` are in order."""
    found: dict[str, list[int]] = defaultdict(list)
    for day, position in {day: position for position, day in enumerate(days)}.items():
        for kind in kinds_of_day(day):
            found[kind].append(position)
    return {kind: positions[-DAYS_PER_KIND:] for kind, positions in found.items()}
