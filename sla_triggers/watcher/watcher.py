"""A watcher, as the loop sees it."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

from sla_triggers.judge.next_look import next_look
from sla_triggers.loop.requests import CountRuns, Loaded, Request, SleepUntil, Start, StartReason, Work
from sla_triggers.loop.source import Setup, Source
from sla_triggers.record.watcher_record import WatcherRecord
from sla_triggers.spec.plan import Plan
from sla_triggers.watcher.backlog_keeper import BacklogKeeper
from sla_triggers.watcher.journal import WatcherJournal
from sla_triggers.watcher.reading import Reading
from sla_triggers.watcher.retry_period import Holding
from sla_triggers.watcher.start import open_record, unresolved
from sla_triggers.watcher.timeouts import deferral_timeout


class Watcher(Source):
    journal: WatcherJournal

    def __init__(self, setup: Setup) -> None:
        plan, start, loaded = setup[:3]
        self._after_the_run = start.reason == StartReason.RUN_FAILED
        plan = self._plan = plan.after_the_run() if self._after_the_run else plan
        stored = loaded.stored if isinstance(loaded.stored, WatcherRecord) else None
        had_ended = bool(stored and stored.ended)
        record = open_record(plan, loaded.run, stored, setup.resolved, setup.redact)
        journal = self.journal = WatcherJournal(record, plan, start, setup.emit, setup.redact)
        self._reading, self._holding = Reading(plan, journal, start, loaded.times), Holding(plan, journal, start)
        self._backlog = BacklogKeeper(plan, journal, start, None if record is stored else stored)
        # The DAG's failure callback is also called for a run whose watcher ended by itself.
        self.is_replaced = self._after_the_run and had_ended and record is stored
        if not self.is_replaced:
            journal.begin(loaded.next_run_at, is_new=record is not stored)
        if start.reason == StartReason.OWN_ERROR:
            journal.abandon(str(start.detail), setup.now)

    @staticmethod
    def unresolved(plan: Plan, start: Start, loaded: Loaded) -> list[str]:
        can_resolve = start.on_worker and start.reason != StartReason.OWN_ERROR
        return unresolved(plan, loaded.run, loaded.stored) if can_resolve else []

    def first_request(self, now: datetime, is_delivering: Callable[[], bool]) -> Request | None:
        if self._after_the_run and not self._reading.has_looked:  # The look shows whether anything is owed at all.
            return self._reading.next_request(now) or SleepUntil(now)
        self.journal.note_time(now)  # It can raise an alert, which must get its attempt.
        return self._holding.next_request(now, is_delivering=is_delivering())

    def next_request(self, now: datetime) -> Work | None:
        request = self._reading.next_request(now)
        self.awaited_deadline = self._reading.awaited_deadline
        return request

    def hand_on(self, now: datetime, *, at_end: bool) -> Work | None:
        return self._backlog.next_request(now, at_end=at_end)

    def has_handed_on(self) -> bool:
        return not self._backlog.is_needed(at_end=True)

    def receive(self, request: Work, result: Any, now: datetime) -> None:
        if isinstance(request, CountRuns):
            self._holding.receive(result, now)
        elif not self._backlog.receive(request, result, now):
            self._reading.receive(request, result, now)
            self.is_replaced, self.needs_worker = self._reading.is_replaced, self._reading.needs_times

    def look_again(self) -> None:
        self._reading.look_again()

    def wake_times(self) -> list[datetime | None]:
        return [self._backlog.retry_at, self._holding.next_check_at]

    def next_look_at(self) -> datetime | None:
        return next_look(self._plan.options.recovery_timeout, self.journal.record.progress)

    def longest_deferral(self, now: datetime) -> timedelta:
        return deferral_timeout(self._plan, self.journal.record, now)
