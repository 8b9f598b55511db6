"""
Picks the deadlines of one SLA and one subject that a backtest counts as met, and does not play.

The rules:

1. A deadline is *trouble* unless its work surely ended well before any warning could come. Only the judge says what
   came of trouble, so that is always played.
2. So are the deadlines that overlap trouble, and the next few. They can close an incident, end a flapping or break a
   row of misses.
3. So are those that reach over the start or the end of the period.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from sla_triggers.facts.snapshot import LONG_AGO, NEVER
from sla_triggers.incidents.flapping import DEADLINES_TO_HOLD
from sla_triggers.monitor.counted import Stretch
from sla_triggers.monitor.schedules import INSTANT
from sla_triggers.spec.plan import Rule

#: A message of a storm waits for any open deadline that is ten seconds away, so such a deadline has to be played.
_LEAST_TIME_LEFT = timedelta(seconds=15)


class PastDeadline(NamedTuple):
    origin: datetime
    due_at: datetime
    #: None if the deadline is trouble.
    met_at: datetime | None
    #: The deadline's work, and the time in which it can first miss, are over by then.
    over_at: datetime


def time_that_must_be_left(rule: Rule) -> timedelta:
    """Return how long before its deadline the work must have ended, for that deadline to be no trouble."""
    return max(rule.warn_before or _LEAST_TIME_LEFT, _LEAST_TIME_LEFT)


def which_to_count(deadlines: Sequence[PastDeadline], since: datetime, until: datetime) -> list[bool]:
    """:param deadlines: In the order of their origins."""
    is_counted = []
    trouble_ends_at, left_to_play = LONG_AGO, 0
    for origin, _, met_at, over_at in deadlines:
        if met_at is None and over_at >= since:
            trouble_ends_at, left_to_play = max(trouble_ends_at, over_at), DEADLINES_TO_HOLD
        is_counted.append(not left_to_play and since < origin and over_at <= until)
        if left_to_play and origin > trouble_ends_at:
            left_to_play -= 1

    # A stretch is told by origins alone, so a deadline is also played if a played one has the same origin.
    next_trouble_at = next_played_at = NEVER
    for position in reversed(range(len(deadlines))):
        origin, _, met_at, over_at = deadlines[position]
        if met_at is None:
            next_trouble_at = origin
        if over_at >= next_trouble_at or origin == next_played_at:
            is_counted[position] = False
        if not is_counted[position]:
            next_played_at = origin
    for position in range(1, len(deadlines)):
        if not is_counted[position - 1] and deadlines[position].origin == deadlines[position - 1].origin:
            is_counted[position] = False
    return is_counted


def stretches_of(
    deadlines: Sequence[PastDeadline], is_counted: Sequence[bool], *, are_ages: bool
) -> Iterator[tuple[Stretch, Sequence[PastDeadline]]]:
    """Yield each row of counted deadlines. A row of ages ends with the update from which the next age counts."""
    first = 0
    for are_counted, row in itertools.groupby(is_counted):
        end = first + len(list(row))
        if are_counted:
            last = deadlines[end - 1]
            ends_at = last.over_at if are_ages else last.origin + INSTANT
            yield Stretch(deadlines[first].origin, ends_at), deadlines[first:end]
        first = end
