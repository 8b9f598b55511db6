"""When a watcher or a monitor must next look, whatever its polling interval."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from sla_triggers.facts.snapshot import LONG_AGO
from sla_triggers.judge.deadline import Check, Deadline


def next_look(
    recovery_timeout: timedelta, deadlines: Iterable[Deadline], after: datetime = LONG_AGO
) -> datetime | None:
    moments: list[datetime] = []
    for deadline, check in open_checks(deadlines):
        if check.skips_confirmed_at and check.looked_at:
            # An unconfirmed skip keeps a check pending past its due time, which must not ask for a second look.
            candidates = (*moments_to_look(recovery_timeout, deadline, check), check.skips_confirmed_at)
            moments += (moment for moment in candidates if moment > check.looked_at)
        else:
            moments += moments_to_look(recovery_timeout, deadline, check)
    return min((moment for moment in moments if moment > after), default=None)


def open_checks(deadlines: Iterable[Deadline]) -> Iterator[tuple[Deadline, Check]]:
    return ((deadline, check) for deadline in deadlines for check in deadline.checks.values() if not check.closed)


def moments_to_look(recovery_timeout: timedelta, deadline: Deadline, check: Check) -> Iterator[datetime]:
    """Yield the moments at which time alone changes the check: a warning, a miss, a reminder, or giving up."""
    if check.missed_at:
        yield deadline.stops_waiting_at(check.missed_at, recovery_timeout)
        if reminder_at := deadline.next_reminder(check):
            yield reminder_at
    elif check.unverified_at:
        yield deadline.stops_waiting_at(check.unverified_at, recovery_timeout)
    elif check.due_at:
        yield check.due_at
        if deadline.warn_before and not check.warned:
            yield check.due_at - deadline.warn_before
