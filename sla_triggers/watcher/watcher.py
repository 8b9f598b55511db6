"""A watcher as the loop sees it: the source of one run's deadlines, and of the evidence from its task states."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

from sla_triggers.judge.next_look import next_look
from sla_triggers.loop.requests import CountRuns, Loaded, Operation, Request, SleepUntil, Start, StartReason
from sla_triggers.loop.source import Setup, Source
from sla_triggers.record.problems import Problem, close_problem, report_problems
from sla_triggers.spec.choices import Outcome
from sla_triggers.spec.plan import Plan
from sla_triggers.watcher.backlog_keeper import BacklogKeeper
from sla_triggers.watcher.reading import Reading
from sla_triggers.watcher.retry_period import RetryPeriod
from sla_triggers.watcher.start import open_record, slas_to_resolve
from sla_triggers.watcher.task_log import log_start
from sla_triggers.watcher.timeouts import deferral_timeout
from sla_triggers.watcher.verdicts import abandon

#: A triggerer that is restarted is back sooner than this, and should wake nobody.
_WARN_OF_TRIGGERER_AFTER = timedelta(minutes=3)
_TRIGGERER_PROBLEM = "triggerer"


class Watcher(Source):
    def __init__(self, setup: Setup) -> None:
        start, stored = setup.start, setup.loaded.stored
        self._start, self._run_has_failed = start, start.reason == StartReason.RUN_FAILED
        if self._run_has_failed:
            setup = setup._replace(plan=setup.plan.after_the_run())
        had_ended = bool(stored and stored.ended)
        record = open_record(setup.plan, setup.loaded.run, stored, setup.resolved, setup.redact)
        is_new = record is not stored
        journal = self.journal = setup.journal_of(record)
        self._reading = Reading(journal, start, setup.loaded)
        self._retry_period = RetryPeriod(journal, start)
        self._backlog = BacklogKeeper(journal, start, before_clear=stored if is_new else None)
        # The DAG's failure callback is also called for a run whose watcher ended by itself.
        self.has_lost_task = self._run_has_failed and had_ended and not is_new
        if not self.has_lost_task:
            self._begin(setup.loaded, is_new=is_new)
        if start.reason == StartReason.OWN_ERROR:
            abandon(journal, str(start.detail), setup.now)

    def _begin(self, loaded: Loaded, *, is_new: bool) -> None:
        journal, start, state = self.journal, self._start, self.journal.record.watcher
        state.next_run_at = loaded.next_run_at or state.next_run_at
        if self._run_has_failed:  # A run that was cut short is no example of how long the work takes.
            state.run_times = None
        journal.unsaved = is_new or start.on_worker
        if not start.on_worker and (state.unwatched_since or not state.has_had_triggerer):
            state.has_had_triggerer, state.unwatched_since = True, None
            journal.unsaved = True
        log_start(journal, start, is_new=is_new)
        if is_new:
            for deadline in journal.record.deadlines.values():
                if deadline.worst.outcome != Outcome.PENDING:
                    journal.count_outcome(deadline.sla, deadline.key.subject, deadline.labels, deadline.worst.outcome)
            for _ in journal.record.errors:
                journal.count_error()

    @staticmethod
    def slas_to_resolve(plan: Plan, start: Start, loaded: Loaded) -> list[str]:
        can_resolve = start.on_worker and start.reason != StartReason.OWN_ERROR
        return slas_to_resolve(plan, loaded.run, loaded.stored) if can_resolve else []

    def request_before_deliveries(self, now: datetime, owes_an_attempt: Callable[[], bool]) -> Request | None:
        if self._run_has_failed and not self._reading.has_looked:  # The look shows whether anything is owed at all.
            return self._reading.next_request(now) or SleepUntil(now)
        record = self.journal.record
        record.watcher.closed_at = (record.watcher.closed_at or now) if record.closed else None
        self._check_for_triggerer(now)  # This can raise an alert, which must get its attempt.
        request = self._backlog.request_before_callbacks()
        return request or self._retry_period.next_request(now, owes_an_attempt=owes_an_attempt())

    def _check_for_triggerer(self, now: datetime) -> None:
        """Warn of a triggerer that has been away too long, and close that warning when nothing is left to judge."""
        record, state = self.journal.record, self.journal.record.watcher
        if self._start.lacks_triggerer and not state.warned_of_triggerer:
            state.unwatched_since = state.unwatched_since or now
            since = state.unwatched_since if state.has_had_triggerer else record.run.started_at
            if now - since >= _WARN_OF_TRIGGERER_AFTER or (record.closed and not state.has_had_triggerer):
                state.warned_of_triggerer = True
                report_problems(self.journal, {_TRIGGERER_PROBLEM: Problem(None, _triggerer_warning(self._start))}, now)
        if state.closed_at:
            text = "the watcher has finished with this run, which closes its warning about the triggerer."
            close_problem(self.journal, _TRIGGERER_PROBLEM, now, text)

    def next_request(self, now: datetime) -> Operation[Any] | None:
        request = self._reading.next_request(now)
        self.awaited_deadline, self.needs_worker = self._reading.awaited_deadline, self._reading.needs_times
        self.is_preparing_alerts = self._reading.is_preparing_alerts
        return request

    def backlog_request(self, now: datetime, *, is_done: bool) -> Operation[Any] | None:
        return self._backlog.next_request(now, is_done=is_done)

    def has_finished_with_backlog(self) -> bool:
        return not self._backlog.has_work(is_done=True)

    def receive(self, request: Operation[Any], result: Any, now: datetime) -> None:
        if isinstance(request, CountRuns):
            self._retry_period.receive(result, now)
        elif not self._backlog.receive(request, result, now):
            self._reading.receive(request, result, now)
            self.has_lost_task = self._reading.has_lost_task
            self.needs_worker = self._reading.needs_times

    def look_again(self) -> None:
        self._reading.look_again()

    def wake_times(self) -> list[datetime | None]:
        return [self._backlog.failures.retry_at, self._retry_period.next_check_at, self._reading.wake_at]

    def next_look_at(self) -> datetime | None:
        return next_look(self.journal.plan.options.recovery_timeout, self.journal.record.deadlines.values())

    def longest_deferral(self, now: datetime) -> timedelta:
        return deferral_timeout(self.journal.plan, self.journal.record, now)


def _triggerer_warning(start: Start) -> str:
    if start.reason == StartReason.TIMED_OUT:
        return "no triggerer is running its watcher, so alerts come late. Start `airflow triggerer`, or add one."
    return "its watcher's trigger fails, so alerts come late. Install sla_triggers on the triggerer, or read its log."
