"""The kinds of day, and the hours, in which work is often heavier."""

from __future__ import annotations

import calendar
from collections import defaultdict
from collections.abc import Sequence
from datetime import date, datetime

#: How many days of each kind are remembered.
DAYS_PER_KIND = 3
HOUR = "in the hour from"
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


def kinds_of(moment: datetime) -> list[str]:
    """Return its kinds of day, the rarest first, and then its hour."""
    left, weekday = calendar.monthrange(moment.year, moment.month)[1] - moment.day, moment.weekday()
    kinds = {
        "on the last day of a month": left == 0,
        "on the first day of a month": moment.day == 1,
        "on the last weekday of a month": weekday < 5 and left <= 2 * (weekday == 4),
        "on the first weekday of a month": weekday < 5 and moment.day <= 1 + 2 * (weekday == 0),
    }
    return [*(kind for kind, is_one in kinds.items() if is_one), f"on a {_WEEKDAYS[weekday]}", f"{HOUR} {moment:%H}:00"]


def latest_of_each_kind(moments: Sequence[datetime]) -> dict[str, list[int]]:
    """
    For each kind, return the position of one entry on each of its latest days. ``moments`` are in order.

    That is a day's last entry, and an hour's first, since heavy work tends to be scheduled on the hour.
    """
    found: dict[str, dict[date, int]] = defaultdict(dict)
    for position, moment in enumerate(moments):
        *days, hour = kinds_of(moment)
        found[hour].setdefault(moment.date(), position)
        for kind in days:
            found[kind][moment.date()] = position
    return {kind: list(positions.values())[-DAYS_PER_KIND:] for kind, positions in found.items()}
