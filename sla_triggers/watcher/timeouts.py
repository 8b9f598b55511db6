"""How long the scheduler waits for a watcher's trigger. That timeout is how alerts get out with no triggerer."""

from __future__ import annotations

from datetime import datetime, timedelta

from sla_triggers.facts.snapshot import NEVER, Run
from sla_triggers.judge.next_look import moments_to_look, next_look, open_checks
from sla_triggers.loop.deferral import FIRST_DEFERRAL, SHORTEST_DEFERRAL, timeout_for
from sla_triggers.record.record import Record
from sla_triggers.spec.choices import Outcome
from sla_triggers.spec.plan import Plan

#: Time enough to end before ``dagrun_timeout``, even by way of a worker.
_TIME_TO_LEAVE = timedelta(seconds=45)
#: A task that has not started is given this many times the run's age, so a long wait costs few worker visits.
_RUN_AGE_FACTOR = 3
#: A reminder is not worth a worker of its own. If the triggerer dies, reminders pause for up to this long.
_LONGEST_WHILE_REMINDING = timedelta(hours=8)
#: Stands in for a limit that is yet to be learned.
_GUESSED_LIMIT = timedelta(hours=1)


def deferral_timeout(plan: Plan, record: Record, now: datetime) -> timedelta:
    timeout = timeout_for(_worker_due_at(plan, record, now), now)
    if record.watcher.has_had_triggerer and not record.watcher.unwatched_since:
        return timeout
    # With no triggerer, a watcher that was still waiting would make a finished run time out.
    time_left = last_moment_before_run_timeout(plan, record.run) - now
    if time_left > 3 * SHORTEST_DEFERRAL:  # A shorter timeout would leave the trigger too little time to fire.
        timeout = min(timeout, time_left)
    return min(timeout, FIRST_DEFERRAL)


def last_moment_before_run_timeout(plan: Plan, run: Run) -> datetime:
    return run.started_at + plan.options.run_timeout - _TIME_TO_LEAVE if plan.options.run_timeout else NEVER


def _worker_due_at(plan: Plan, record: Record, now: datetime) -> datetime:
    """Return the next deadline if an alert then needs a worker anyway, and the last if the triggerer can send all."""
    recovery_timeout = plan.options.recovery_timeout
    needs_no_worker = bool(plan.recipients) and all(recipient.path for recipient in plan.recipients)
    if moments := _moments_of_pending_checks(plan, record, now):
        return max(moments) if needs_no_worker else min(moments)
    checks = list(open_checks(record.deadlines.values()))
    if needs_no_worker and any(deadline.next_reminder(check) for deadline, check in checks):
        last = max(
            moment for deadline, check in checks for moment in moments_to_look(recovery_timeout, deadline, check)
        )
        return min(last, now + _LONGEST_WHILE_REMINDING)
    return next_look(recovery_timeout, record.deadlines.values()) or now


def _moments_of_pending_checks(plan: Plan, record: Record, now: datetime) -> list[datetime]:
    """Return when the undecided checks may alert. That has to be guessed if a task's clock or a limit is not known."""
    moments: list[datetime] = []
    checks = list(open_checks(record.deadlines.values()))
    guessed_wait = _RUN_AGE_FACTOR * (now - record.run.started_at)
    for deadline, check in checks:
        if check.outcome == Outcome.PENDING:
            moments += moments_to_look(plan.options.recovery_timeout, deadline, check)
            if (limit := deadline.limit_of(check)) and not check.starts:
                moments.append(now + max(limit, guessed_wait))
    is_only_timing_the_run = record.watcher.run_times and not checks
    if is_only_timing_the_run or any(deadline.awaits_history or check.is_learning for deadline, check in checks):
        moments.append(now + max(_GUESSED_LIMIT, guessed_wait))
    return moments
