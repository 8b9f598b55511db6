"""When a loop moves between a worker and the triggerer, and how long each deferral lasts."""

from __future__ import annotations

from datetime import datetime, timedelta

from sla_triggers.facts.snapshot import NEVER
from sla_triggers.incidents.delivery import Delivery
from sla_triggers.loop.requests import HandOff, Start, StartReason
from sla_triggers.loop.source import Source
from sla_triggers.record.record import Record
from sla_triggers.spec.choices import Place
from sla_triggers.spec.plan import Plan

#: Airflow can fail a task that resumes while the worker process that deferred it is still exiting.
SHORTEST_DEFERRAL = timedelta(seconds=10)
#: How long after a deadline the deferral times out. The scheduler notices within 15 s, even with no triggerer.
TIMEOUT_SLACK = timedelta(seconds=65)
#: A trigger returns to a worker this long before its timeout, so a timeout means that nothing was looking.
RENEWAL_MARGIN = timedelta(seconds=10)
#: How often a watcher with no working trigger looks from a worker.
INTERVAL_WITHOUT_TRIGGER = timedelta(minutes=3)
#: The first deferral is this short, since only a timeout reveals a missing triggerer. Renewing it costs a worker slot.
FIRST_DEFERRAL = timedelta(minutes=6)
#: A ``TriggererCallback`` that keeps failing is tried on a worker this often, in case only the triggerer is at fault.
_WORKER_ATTEMPT_INTERVAL = timedelta(minutes=15)
#: How long a worker leaves it before it tries again to load or save its record.
_PAUSE_WITHOUT_RECORD = timedelta(minutes=1)


def earliest_resume(deferred_at: datetime | None, now: datetime) -> datetime:
    return deferred_at + SHORTEST_DEFERRAL if deferred_at else now


def hand_off_time(
    start: Start, worker_needed_at: datetime | None, now: datetime, *, renews_deferral: bool
) -> datetime | None:
    """Return when a loop that is not over should hand off, if ever."""
    if start.on_worker:
        return now
    if start.reason == StartReason.STANDBY:
        return None
    moments = []
    if worker_needed_at:
        moments.append(max(worker_needed_at, earliest_resume(start.deferred_at, now)))
    if renews_deferral and start.timeout_at:
        moments.append(start.timeout_at - RENEWAL_MARGIN)
    return min(moments, default=None)


def next_deferral(source: Source, record: Record, start: Start, now: datetime) -> HandOff:
    """Return the deferral with which a loop leaves its worker."""
    retries = [max(delivery.retry_at or now, now) for delivery in record.outbox.deliverable]
    moment = min(filter(None, [source.next_look_at(), *retries]), default=None)
    if start.reason in (StartReason.TRIGGER_FAILED, StartReason.TRIGGER_FAILED_EARLIER):
        # Our trigger would fail again at once, perhaps because the triggerer lacks this package.
        wait = max(min((moment or NEVER) - now, INTERVAL_WITHOUT_TRIGGER), SHORTEST_DEFERRAL)
        return HandOff(
            Place.TRIGGERER, now + wait, wait + TIMEOUT_SLACK, only_wait=True, trigger_fails=source.looks_from_worker
        )
    timeouts = [timeout_for(_worker_attempt_at(delivery, now), now) for delivery in record.outbox.deliverable]
    timeouts += [timeout_for(delivery.silence.until, now) for delivery in record.outbox.held if delivery.silence]
    waits_only_for_deliveries = record.closed and bool(timeouts)
    if not waits_only_for_deliveries:
        timeouts.append(source.longest_deferral(now))
    if start.reason == StartReason.TIMED_OUT and source.looks_from_worker:
        # No triggerer is running, so only the timeout brings the next look.
        timeouts.append(INTERVAL_WITHOUT_TRIGGER)
        if moment:
            timeouts.append(timeout_for(moment, now))
    timeout = min(timeouts)
    return HandOff(Place.TRIGGERER, moment or now + timeout, timeout)


def timeout_for(due_at: datetime, now: datetime) -> timedelta:
    return max(due_at - now, timedelta(0)) + TIMEOUT_SLACK


def _worker_attempt_at(delivery: Delivery, now: datetime) -> datetime:
    if delivery.place == Place.WORKER:
        return delivery.retry_at or now
    return now + _WORKER_ATTEMPT_INTERVAL


def deferral_without_record(plan: Plan, start: Start, now: datetime) -> HandOff | None:
    """Return a short deferral for a worker that cannot reach its record, or None once the run is too old for that."""
    longest = max(rule.within or timedelta(days=1) for rule in plan.rules) + plan.options.recovery_timeout
    if start.run_started_at is None or now > start.run_started_at + longest:
        return None
    return HandOff(Place.TRIGGERER, now + _PAUSE_WITHOUT_RECORD, _PAUSE_WITHOUT_RECORD + TIMEOUT_SLACK, only_wait=True)
