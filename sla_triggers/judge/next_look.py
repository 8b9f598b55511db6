"""When a watcher or a monitor must next look, whatever its polling interval."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta

from sla_triggers.facts.snapshot import LONG_AGO
from sla_triggers.judge.deadline import Check, Progress


def next_look(
    recovery_timeout: timedelta, progress: Mapping[str, Progress], after: datetime = LONG_AGO
) -> datetime | None:
    soonest = None
    for sla, check in open_checks(progress):
        for moment in _looks(recovery_timeout, sla, check):
            if after < moment and (soonest is None or moment < soonest):
                soonest = moment
    return soonest


def open_checks(progress: Mapping[str, Progress]) -> Iterator[tuple[Progress, Check]]:
    return ((sla, check) for sla in progress.values() for check in sla.checks.values() if not check.closed)


def _looks(recovery_timeout: timedelta, sla: Progress, check: Check) -> Iterable[datetime]:
    moments, looked_at = due_moments(recovery_timeout, sla, check), check.looked_at
    if check.skips_confirmed_at and looked_at:  # It can be pending after its deadline was looked at.
        return [moment for moment in (*moments, check.skips_confirmed_at) if moment > looked_at]
    return moments


def due_moments(recovery_timeout: timedelta, sla: Progress, check: Check) -> Iterator[datetime]:
    if check.missed_at:
        yield sla.stops_waiting_at(check.missed_at, recovery_timeout)
        yield from filter(None, [sla.next_reminder(check)])
    elif check.unverified_at:
        yield sla.stops_waiting_at(check.unverified_at, recovery_timeout)
    elif check.deadline:
        yield check.deadline
        if sla.warn_before and not check.warned:
            yield check.deadline - sla.warn_before
