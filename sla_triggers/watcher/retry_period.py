"""
How long a watcher with nothing left to judge keeps its run open, to retry a callback.

It stays for ``retry_for``. It leaves sooner when another run is waiting for its place, when ``dagrun_timeout`` would
fail the run, or when no triggerer runs. What it then gives up on goes to the DAG's next watcher.
"""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timedelta

from sla_triggers.facts.snapshot import LONG_AGO, NEVER
from sla_triggers.incidents.delivery import Delivery
from sla_triggers.incidents.retries import FEWEST_ATTEMPTS
from sla_triggers.loop.requests import CountRuns, Start, StartReason
from sla_triggers.record.journal import Journal
from sla_triggers.watcher.timeouts import last_moment_before_run_timeout

_COUNT_INTERVAL = timedelta(seconds=15)


class RetryPeriod:
    def __init__(self, journal: Journal, start: Start) -> None:
        self._journal, self._plan, self._record, self._start = journal, journal.plan, journal.record, start
        self._count_runs_at = LONG_AGO
        self._is_blocking_next_run = False
        self.next_check_at: datetime | None = None

    def next_request(self, now: datetime, *, owes_an_attempt: bool) -> CountRuns | None:
        """Give up the pending deliveries if the period is over. Otherwise ask at intervals whether a run is waiting."""
        record, start = self._record, self._start
        self.next_check_at = None
        pending = record.outbox.pending
        if owes_an_attempt or not pending or start.reason == StartReason.STANDBY:
            return None
        if not start.is_last_loop and (not record.closed or record.outbox.held):
            return None
        leave_at = self._leave_at(pending)
        if now >= leave_at:
            for delivery in pending:
                why_held = "a silence holds it" if delivery.is_held else "it is held until its miss has been delivered"
                self._journal.give_up(delivery, delivery.error or why_held)
            return None
        if now >= self._count_runs_at:
            self._count_runs_at = NEVER  # The answer sets the time of the next count.
            return CountRuns(record.run.dag_id)
        next_check_at = min(leave_at, self._count_runs_at)
        if not start.on_worker and next_check_at != NEVER:
            self.next_check_at = next_check_at
        return None

    def _leave_at(self, pending: Sequence[Delivery]) -> datetime:
        start, state = self._start, self._record.watcher
        has_no_triggerer = start.reason == StartReason.TIMED_OUT and state.warned_of_triggerer
        has_only_inherited = all(delivery.inherited for delivery in pending)
        if start.is_last_loop or self._is_blocking_next_run or has_no_triggerer or has_only_inherited:
            return LONG_AGO
        has_tried_enough = max(delivery.attempts for delivery in pending) >= FEWEST_ATTEMPTS
        period_ends_at = state.closed_at + start.retry_for if state.closed_at and has_tried_enough else NEVER
        return min(period_ends_at, last_moment_before_run_timeout(self._plan, self._record.run))

    def receive(self, result: tuple[int, int] | BaseException, now: datetime) -> None:
        self._count_runs_at = now + _COUNT_INTERVAL
        if isinstance(result, BaseException):
            return
        running, queued = result
        # At max_active_runs, the scheduler does not even create the next scheduled run.
        is_a_run_waiting = queued > 0 or now >= (self._record.watcher.next_run_at or NEVER)
        self._is_blocking_next_run = is_a_run_waiting and running >= self._plan.options.max_active_runs
