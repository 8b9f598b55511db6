"""How long the scheduler waits for a watcher's trigger. That timeout is how alerts get out with no triggerer."""

from __future__ import annotations

from datetime import datetime, timedelta

from sla_triggers.facts.snapshot import NEVER, Run
from sla_triggers.judge.next_look import due_moments, next_look, open_checks
from sla_triggers.loop.deferral import FIRST_DEFERRAL, SHORTEST_DEFERRAL, TIMEOUT_SLACK
from sla_triggers.record.watcher_record import WatcherRecord
from sla_triggers.spec.choices import Outcome
from sla_triggers.spec.plan import Plan

#: Time enough to end before ``dagrun_timeout``, even by way of a worker.
_TIME_TO_LEAVE = timedelta(seconds=45)
#: A task that has not started is given this many times the run's age, so a long wait costs few worker visits.
_PATIENCE = 3
#: A reminder is not worth a worker of its own. If the triggerer dies, reminders pause for up to this long.
_WHILE_REMINDING = timedelta(hours=8)
#: Stands in for a limit that is yet to be learned.
_GUESSED_LIMIT = timedelta(hours=1)


def deferral_timeout(plan: Plan, record: WatcherRecord, now: datetime) -> timedelta:
    timeout = _until_a_worker_is_due(plan, record, now)
    if record.has_had_triggerer and not record.unwatched_since:
        return timeout
    # With no triggerer, a watcher that was still waiting would make a finished run time out.
    time_left = before_run_timeout(plan, record.run) - now
    return min(timeout, FIRST_DEFERRAL, time_left if time_left > 3 * SHORTEST_DEFERRAL else timeout)


def before_run_timeout(plan: Plan, run: Run) -> datetime:
    return run.started_at + plan.options.run_timeout - _TIME_TO_LEAVE if plan.options.run_timeout else NEVER


def _until_a_worker_is_due(plan: Plan, record: WatcherRecord, now: datetime) -> timedelta:
    moments: list[datetime] = []
    progress, patience = record.progress, _PATIENCE * (now - record.run.started_at)
    for sla, check in open_checks(progress):
        if check.outcome == Outcome.PENDING:
            moments += due_moments(plan.options.recovery_timeout, sla, check)
            if (limit := sla.limit_of(check)) and not check.starts:
                moments.append(now + max(limit, patience))
    if any(sla.awaits_history for sla, _ in open_checks(progress)) or (
        record.run_times and not any(open_checks(progress))
    ):
        moments.append(now + max(_GUESSED_LIMIT, patience))
    # A worker is needed at the next deadline anyway, unless the triggerer can deliver everything by itself.
    needs_no_worker = bool(plan.recipients) and all(recipient.path for recipient in plan.recipients)
    otherwise = next_look(plan.options.recovery_timeout, progress) or now
    if needs_no_worker and any(sla.next_reminder(check) for sla, check in open_checks(progress)):
        timeout = plan.options.recovery_timeout
        last = max(at for sla, check in open_checks(progress) for at in due_moments(timeout, sla, check))
        otherwise = min(last, now + _WHILE_REMINDING)
    moment = (max if needs_no_worker else min)(moments, default=otherwise)
    return max(moment - now, timedelta(0)) + TIMEOUT_SLACK
