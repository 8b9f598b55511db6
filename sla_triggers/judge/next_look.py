"""When a watcher or a monitor must next look, whatever its polling interval."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from sla_triggers.facts.snapshot import LONG_AGO
from sla_triggers.judge.deadline import Check, Deadline


def next_look(
    recovery_timeout: timedelta, deadlines: Iterable[Deadline], after: datetime = LONG_AGO
) -> datetime | None:
    soonest = None
    for deadline, check in open_checks(deadlines):
        for moment in _looks(recovery_timeout, deadline, check):
            if after < moment and (soonest is None or moment < soonest):
                soonest = moment
    return soonest


def open_checks(deadlines: Iterable[Deadline]) -> Iterator[tuple[Deadline, Check]]:
    return ((deadline, check) for deadline in deadlines for check in deadline.checks.values() if not check.closed)


def _looks(recovery_timeout: timedelta, deadline: Deadline, check: Check) -> Iterable[datetime]:
    moments, looked_at = due_moments(recovery_timeout, deadline, check), check.looked_at
    if check.skips_confirmed_at and looked_at:  # It can be pending after its deadline was looked at.
        return [moment for moment in (*moments, check.skips_confirmed_at) if moment > looked_at]
    return moments


def due_moments(recovery_timeout: timedelta, deadline: Deadline, check: Check) -> Iterator[datetime]:
    if check.missed_at:
        yield deadline.stops_waiting_at(check.missed_at, recovery_timeout)
        yield from filter(None, [deadline.next_reminder(check)])
    elif check.unverified_at:
        yield deadline.stops_waiting_at(check.unverified_at, recovery_timeout)
    elif check.due_at:
        yield check.due_at
        if deadline.warn_before and not check.warned:
            yield check.due_at - deadline.warn_before
