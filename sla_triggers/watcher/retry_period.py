"""
How long a watcher with nothing left to judge keeps its run open, to retry a callback.

It stays for ``retry_for``. It leaves sooner when another run is waiting for its place, when ``dagrun_timeout`` would
fail the run, or when no triggerer runs. What it then gives up on goes to the DAG's next watcher.
"""

from __future__ import annotations

from datetime import datetime, timedelta

from sla_triggers.facts.snapshot import LONG_AGO, NEVER
from sla_triggers.incidents.delivery import Delivery
from sla_triggers.loop.deliveries import FEWEST_ATTEMPTS
from sla_triggers.loop.requests import CountRuns, Start, StartReason
from sla_triggers.spec.choices import DeliveryStatus
from sla_triggers.spec.plan import Plan
from sla_triggers.watcher.journal import WatcherJournal
from sla_triggers.watcher.timeouts import before_run_timeout

_COUNT_INTERVAL = timedelta(seconds=15)


class Holding:
    def __init__(self, plan: Plan, journal: WatcherJournal, start: Start) -> None:
        self._plan, self._journal, self._record, self._start = plan, journal, journal.record, start
        self._count_at = LONG_AGO
        self._is_in_the_way = False
        self.next_check_at: datetime | None = None

    def next_request(self, now: datetime, *, is_delivering: bool) -> CountRuns | None:
        """:param is_delivering: An attempt is under way, or one is owed before anything is given up."""
        record, start, self.next_check_at = self._record, self._start, None
        if is_delivering or start.reason == StartReason.STANDBY:
            return None
        pending = record.with_status(DeliveryStatus.PENDING)
        own = [one for one in pending if not one.inherited]
        if not pending or not (start.is_last or (record.closed and not any(one.is_held for one in pending))):
            return None
        leave_at = self._leave_at(pending) if own and not (start.is_last or self._is_in_the_way) else now
        if now >= leave_at:
            for delivery in pending:
                self._journal.give_up(delivery, delivery.error or _why_not_attempted(delivery))
            return None
        if now >= self._count_at:
            self._count_at = NEVER
            return CountRuns(record.run.dag_id)
        moments = () if start.on_worker else (leave_at, self._count_at)
        self.next_check_at = min((one for one in moments if one != NEVER), default=None)
        return None

    def _leave_at(self, pending: list[Delivery]) -> datetime:
        record = self._record
        if self._start.reason == StartReason.TIMED_OUT and record.warned_of_triggerer:
            return LONG_AGO
        has_tried_enough = max(one.attempts for one in pending) >= FEWEST_ATTEMPTS
        leave_at = record.closed_at + self._start.retry_for if record.closed_at and has_tried_enough else NEVER
        return min(leave_at, before_run_timeout(self._plan, record.run))

    def receive(self, result: tuple[int, int] | BaseException, now: datetime) -> None:
        self._count_at = now + _COUNT_INTERVAL
        if isinstance(result, BaseException):
            return
        running, queued = result
        # At its limit, the scheduler does not even create the next scheduled run.
        is_awaited = queued > 0 or now >= (self._record.next_run_at or NEVER)
        self._is_in_the_way = is_awaited and running >= self._plan.options.max_active_runs


def _why_not_attempted(delivery: Delivery) -> str:
    return "a silence holds it" if delivery.is_held else "it is held until its miss has been delivered"
