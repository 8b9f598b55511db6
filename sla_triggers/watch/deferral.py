"""When a watcher moves between a worker and the triggerer, and how long each deferral lasts."""

from __future__ import annotations

from datetime import datetime, timedelta

from sla_triggers.judge.next_look import due_moments, next_look, open_cases
from sla_triggers.model.choices import Outcome, Place
from sla_triggers.model.plan import Plan
from sla_triggers.model.record import Delivery, Record
from sla_triggers.model.snapshot import LONG_AGO, NEVER, Run
from sla_triggers.watch.messages import HandOff, Start, StartReason

#: Airflow can fail a task that resumes while the worker process that deferred it is still exiting.
SHORTEST_DEFERRAL = timedelta(seconds=10)
#: How long after a deadline the deferral times out. The scheduler notices within 15 s, even with no triggerer.
TIMEOUT_SLACK = timedelta(seconds=65)
#: A trigger returns to a worker this long before its timeout, so a timeout means that nothing was looking.
RENEWAL_MARGIN = timedelta(seconds=10)
#: How often a watcher with no working trigger looks from a worker.
INTERVAL_WITHOUT_TRIGGER = timedelta(minutes=3)
#: The longest first deferral. Only its timeout can show that no triggerer runs; with one, it costs a worker's visit.
_FIRST_DEFERRAL = timedelta(minutes=6)
#: A ``TriggererCallback`` that keeps failing is tried on a worker this often, in case only the triggerer is at fault.
_WORKER_ATTEMPT_INTERVAL = timedelta(minutes=15)
#: Time enough to end before ``dagrun_timeout``, even by way of a worker.
_TIME_TO_LEAVE = timedelta(seconds=45)
#: How long one run of a monitor lasts.
RUN_LENGTH = timedelta(hours=1)
#: A task that has not started is given this many times the run's age, so a long wait costs few worker visits.
_PATIENCE = 3
#: Stands in for a limit that is yet to be learned.
_GUESSED_LIMIT = timedelta(hours=1)
#: How long a worker leaves it before it tries again to load or save its record.
_PAUSE_WITHOUT_RECORD = timedelta(minutes=1)


def deferral_timeout(plan: Plan, record: Record, now: datetime) -> timedelta:
    if record.monitor:
        timeout = max(record.run.started_at + RUN_LENGTH - now, INTERVAL_WITHOUT_TRIGGER) + TIMEOUT_SLACK
        is_proven = record.has_had_triggerer or now - (record.monitor.read_until or LONG_AGO) < INTERVAL_WITHOUT_TRIGGER
        return timeout if is_proven else min(timeout, _FIRST_DEFERRAL)
    timeout = _until_a_worker_is_due(plan, record, now)
    if record.has_had_triggerer and not record.unwatched_since:
        return timeout
    # With no triggerer, a watcher that was still waiting would make a finished run time out.
    time_left = before_run_timeout(plan, record.run) - now
    return min(timeout, _FIRST_DEFERRAL, time_left if time_left > 3 * SHORTEST_DEFERRAL else timeout)


def before_run_timeout(plan: Plan, run: Run) -> datetime:
    return run.started_at + plan.options.run_timeout - _TIME_TO_LEAVE if plan.options.run_timeout else NEVER


def _until_a_worker_is_due(plan: Plan, record: Record, now: datetime) -> timedelta:
    moments: list[datetime] = []
    progress, patience = record.progress, _PATIENCE * (now - record.run.started_at)
    for sla, case in open_cases(progress):
        if case.outcome == Outcome.PENDING:
            moments += due_moments(plan, sla, case)
            if (limit := sla.limit_of(case)) and not case.starts:
                moments.append(now + max(limit, patience))
    if any(sla.awaits_history for sla, _ in open_cases(progress)) or (
        record.observation and not any(open_cases(progress))
    ):
        moments.append(now + max(_GUESSED_LIMIT, patience))
    # A worker is needed at the next deadline anyway, unless the triggerer can deliver everything by itself.
    needs_no_worker = bool(plan.recipients) and all(recipient.path for recipient in plan.recipients)
    moment = (max if needs_no_worker else min)(moments) if moments else next_look(plan, progress) or now
    return max(moment - now, timedelta(0)) + TIMEOUT_SLACK


def earliest_resume(deferred_at: datetime | None, now: datetime) -> datetime:
    return deferred_at + SHORTEST_DEFERRAL if deferred_at else now


def time_to_leave(start: Start, worker_needed_at: datetime | None, now: datetime) -> datetime | None:
    """Return when a watcher that is not over should hand off, if ever."""
    if start.on_worker:
        return None if start.stays else now
    if start.reason == StartReason.STANDBY:
        return None
    moments = [
        worker_needed_at and max(worker_needed_at, earliest_resume(start.deferred_at, now)),
        start.timeout_at and start.timeout_at - RENEWAL_MARGIN,
    ]
    return min(filter(None, moments), default=None)


def defer(plan: Plan, record: Record, start: Start, now: datetime) -> HandOff:
    """Hand off from a worker."""
    pending = record.deliverable()
    retries = [max(one.retry_at or now, now) for one in pending]
    moment = min(filter(None, [next_look(plan, record.progress), *retries]), default=None)
    if start.reason in (StartReason.TRIGGER_FAILED, StartReason.TRIGGER_FAILED_EARLIER):
        # Our trigger would fail again at once, perhaps because the triggerer lacks this package.
        wait = max(min(moment - now if moment else timedelta.max, INTERVAL_WITHOUT_TRIGGER), SHORTEST_DEFERRAL)
        return HandOff(
            Place.TRIGGERER, now + wait, wait + TIMEOUT_SLACK, only_wait=True, trigger_fails=not plan.monitor
        )
    timeouts = [max(_worker_due_at(one, now) - now, timedelta(0)) + TIMEOUT_SLACK for one in pending]
    timeouts += [max(one.silence.until - now, timedelta(0)) + TIMEOUT_SLACK for one in record.held() if one.silence]
    timeout = min(timeouts if record.closed and timeouts else [*timeouts, deferral_timeout(plan, record, now)])
    if start.reason == StartReason.TIMED_OUT and not plan.monitor:
        until_look = max(moment - now, timedelta(0)) if moment else timeout
        timeout = min(timeout, INTERVAL_WITHOUT_TRIGGER, until_look + TIMEOUT_SLACK)
    return HandOff(Place.TRIGGERER, moment or now + timeout, timeout)


def _worker_due_at(delivery: Delivery, now: datetime) -> datetime:
    if delivery.place == Place.WORKER:
        return delivery.retry_at or now
    return now + _WORKER_ATTEMPT_INTERVAL


def wait_for_record(plan: Plan, start: Start, now: datetime) -> HandOff | None:
    """Leave a worker that cannot reach its record, and come back; unless the run has been held open long enough."""
    longest = max(rule.within or timedelta(days=1) for rule in plan.rules) + plan.options.recovery_timeout
    if start.run_started_at is None or (now > start.run_started_at + longest and not plan.monitor):
        return None
    return HandOff(Place.TRIGGERER, now + _PAUSE_WITHOUT_RECORD, _PAUSE_WITHOUT_RECORD + TIMEOUT_SLACK, only_wait=True)
