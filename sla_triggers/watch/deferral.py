"""When a watcher moves between a worker and the triggerer, and how long each deferral lasts."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime, timedelta

from sla_triggers.judge.next_look import due_moments, next_look, open_cases
from sla_triggers.model.choices import Outcome, Place
from sla_triggers.model.plan import Plan
from sla_triggers.model.progress import Progress
from sla_triggers.model.record import Record
from sla_triggers.watch.messages import HandOff, Start, StartReason

#: Airflow can fail a task that resumes while the worker process that deferred it is still exiting.
SHORTEST_DEFERRAL = timedelta(seconds=10)
#: How long after a deadline the deferral times out. The scheduler notices within 15 s, even with no triggerer.
TIMEOUT_SLACK = timedelta(seconds=65)
#: A trigger returns to a worker this long before its timeout, so a timeout means that nothing was looking.
RENEWAL_MARGIN = timedelta(seconds=10)
#: How often a watcher with no working trigger looks from a worker.
INTERVAL_WITHOUT_TRIGGER = timedelta(minutes=3)


def deferral_timeout(plan: Plan, progress: Mapping[str, Progress], now: datetime) -> timedelta:
    moments: list[datetime] = []
    for sla, case in open_cases(progress):
        if case.outcome == Outcome.PENDING:
            moments += due_moments(plan, sla, case)
            if sla.limit and not case.starts:
                moments.append(now + sla.limit)
    # A worker is needed at the next deadline anyway, unless the triggerer can deliver everything by itself.
    needs_no_worker = bool(plan.recipients) and all(recipient.path for recipient in plan.recipients)
    moment = (max if needs_no_worker else min)(moments) if moments else next_look(plan, progress) or now
    return max(moment - now, timedelta(0)) + TIMEOUT_SLACK


def earliest_resume(deferred_at: datetime | None, now: datetime) -> datetime:
    return deferred_at + SHORTEST_DEFERRAL if deferred_at else now


def must_renew_deferral(start: Start, now: datetime) -> bool:
    return start.timeout_at is not None and now >= start.timeout_at - RENEWAL_MARGIN


def time_to_leave(start: Start, needs_worker: bool, now: datetime) -> datetime | None:
    """Return when a watcher that is not over should hand off, if ever."""
    if start.on_worker:
        return None if start.stays else now
    if needs_worker:
        return earliest_resume(start.deferred_at, now)
    return start.timeout_at and start.timeout_at - RENEWAL_MARGIN


def hand_off(plan: Plan, record: Record, start: Start, now: datetime) -> HandOff:
    if not start.on_worker:
        return HandOff(Place.WORKER)
    moment = next_look(plan, record.progress)
    if start.reason in (StartReason.TRIGGER_FAILED, StartReason.TRIGGER_FAILED_EARLIER):
        # Our trigger would fail again at once, perhaps because the triggerer lacks this package.
        wait = max(min(moment - now if moment else timedelta.max, INTERVAL_WITHOUT_TRIGGER), SHORTEST_DEFERRAL)
        return HandOff(Place.TRIGGERER, now + wait, wait + TIMEOUT_SLACK, only_wait=True)
    timeout = deferral_timeout(plan, record.progress, now)
    if start.reason == StartReason.TIMED_OUT:
        until_look = max(moment - now, timedelta(0)) if moment else timeout
        timeout = min(timeout, INTERVAL_WITHOUT_TRIGGER, until_look + TIMEOUT_SLACK)
    return HandOff(Place.TRIGGERER, moment or now + timeout, timeout)
