"""
Decides whether the triggerer may still act for a watcher that it has handed off.

A watcher can wait long for a slot, or for its DAG to be unpaused. Meanwhile a standby loop goes on judging and
delivering in the triggerer. Airflow has no lock to offer, so the loop confirms before each act that no worker has
begun.

A monitor's next run needs the scheduler and a slot too, so a standby loop also watches between two of its runs.
"""

from __future__ import annotations

from datetime import datetime, timedelta

from sla_triggers.facts.snapshot import LONG_AGO
from sla_triggers.loop.requests import OwnTask, ReadOwnTask, SleepUntil, Start

#: The pause before the first check, and after a failed one. A worker normally takes over within the first pause.
_SHORT_PAUSE = timedelta(seconds=5)
#: The pause before the first check once the task has ended. A new run takes longer to reach a worker.
_PAUSE_AFTER_END = timedelta(seconds=30)
_CHECK_INTERVAL = timedelta(seconds=15)
_CONFIRMATION_LASTS = timedelta(seconds=2)
#: A busy triggerer can take this many checks to pass on the event that ends the deferral.
_MOST_FAILED_CHECKS = 8


class Standby:
    def __init__(self, start: Start) -> None:
        self._start = start
        self.is_over = False
        self.next_check_at: datetime | None = None
        self._under_way = False
        self._confirmed_at = LONG_AGO
        self._failed_checks = 0

    def next_request(self, now: datetime, wants_to_act: bool) -> ReadOwnTask | SleepUntil | None:
        """Return the check or the sleep that must come first, or None if the loop may go on."""
        first_pause = _PAUSE_AFTER_END if self._start.after_end else _SHORT_PAUSE
        self.next_check_at = self.next_check_at or now + first_pause
        if self._under_way:
            return SleepUntil(None)
        is_check_due = now >= self.next_check_at
        if not is_check_due and (self._confirmed_at == LONG_AGO or self._failed_checks):
            return SleepUntil(self.next_check_at)
        needs_confirmation = wants_to_act and now - self._confirmed_at >= _CONFIRMATION_LASTS
        if not (is_check_due or needs_confirmation):
            return None
        self._under_way = True
        return ReadOwnTask()

    def receive(self, result: OwnTask | BaseException, now: datetime) -> None:
        self._under_way = False
        if isinstance(result, OwnTask) and result.awaits_worker(self._start):
            self._failed_checks = 0
            self._confirmed_at, self.next_check_at = now, now + _CHECK_INTERVAL
            return
        self._failed_checks += 1
        self.next_check_at = now + _SHORT_PAUSE
        event_is_on_its_way = result == OwnTask("deferred", record_is_unchanged=True) and self._confirmed_at == LONG_AGO
        is_worth_retrying = event_is_on_its_way or isinstance(result, BaseException)
        self.is_over |= not is_worth_retrying or self._failed_checks >= _MOST_FAILED_CHECKS
