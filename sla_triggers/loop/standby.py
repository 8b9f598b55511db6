"""
Decides whether the triggerer may still act for a watcher that it has handed off.

A watcher can wait long for a slot, or for its DAG to be unpaused. Meanwhile a standby loop goes on judging and
delivering in the triggerer. Airflow has no lock to offer, so the loop confirms before each act that no worker has
begun.
"""

from __future__ import annotations

from datetime import datetime, timedelta

from sla_triggers.loop.requests import OwnTask, ReadOwnTask, SleepUntil

#: A worker normally takes over sooner than this, and then the standby loop never acts.
_FIRST_CHECK = timedelta(seconds=5)
_CHECK_INTERVAL = timedelta(seconds=15)
_CONFIRMATION_LASTS = timedelta(seconds=2)
#: A busy triggerer can take this many checks to pass on the event that ends the deferral.
_MOST_UNCONFIRMED = 8


class Standby:
    def __init__(self) -> None:
        self.is_over = False
        self.next_check_at: datetime | None = None
        self._under_way = False
        self._confirmed_at: datetime | None = None
        self._unconfirmed = 0

    def next_request(self, now: datetime, wants_to_act: bool) -> ReadOwnTask | SleepUntil | None:
        """Return what must come first, if anything."""
        self.next_check_at = self.next_check_at or now + _FIRST_CHECK
        if self._under_way:
            return SleepUntil(None)
        is_fresh = self._confirmed_at is not None and now - self._confirmed_at < _CONFIRMATION_LASTS
        if now < self.next_check_at:
            if self._confirmed_at is None or self._unconfirmed:
                return SleepUntil(self.next_check_at)
            if is_fresh or not wants_to_act:
                return None
        self._under_way = True
        return ReadOwnTask()

    def receive(self, result: OwnTask | BaseException, now: datetime) -> None:
        self._under_way = False
        if isinstance(result, OwnTask) and result.awaits_worker:
            self._confirmed_at, self._unconfirmed, self.next_check_at = now, 0, now + _CHECK_INTERVAL
            return
        self._unconfirmed += 1
        self.next_check_at = now + _FIRST_CHECK
        event_is_on_its_way = result == OwnTask("deferred", True) and self._confirmed_at is None
        may_come_right = event_is_on_its_way or isinstance(result, BaseException)
        self.is_over |= not may_come_right or self._unconfirmed >= _MOST_UNCONFIRMED
