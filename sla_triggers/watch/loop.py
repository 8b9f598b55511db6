"""
The life of a watcher, as a state machine with no I/O and no clock.

A driver calls ``next_request``, does what it says, and passes the result or the exception to ``receive``. It may have
several requests under way at once. It decides nothing, and may die between any two steps.

The rules:

1. First load the record, and continue from it.
2. Then, in this order: deliver what is due, look at the tasks, save what has changed, leave.
3. A delivery is recorded only after its callback has returned. A crash can repeat an alert, but not lose it.
4. Nothing leaves with unsaved changes, or while a callback is running.
5. A worker looks, delivers and leaves. The waiting is done in the triggerer.
6. The triggerer hands off to a worker only for what it cannot do itself, or to renew its deferral.
"""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

from sla_triggers.formats.fields import FormatError
from sla_triggers.judge.deadlines import Due, open_record, unresolved
from sla_triggers.model.choices import DeliveryStatus, FinalState
from sla_triggers.model.errors import describe_error
from sla_triggers.model.plan import Plan
from sla_triggers.model.record import Record
from sla_triggers.watch.deferral import hand_off, time_to_leave
from sla_triggers.watch.deliveries import Deliveries
from sla_triggers.watch.journal import Journal
from sla_triggers.watch.looks import Looks
from sla_triggers.watch.messages import (
    Deliver,
    End,
    ImportCallback,
    Load,
    Loaded,
    Log,
    Read,
    ReadTimes,
    Request,
    ResolveDeadline,
    Save,
    SleepUntil,
    Start,
    StartReason,
    Work,
)

#: Between attempts to load or save.
RETRY_PAUSE = timedelta(seconds=2)
#: A worker tries this long, since it holds a slot. The triggerer tries until its deferral times out.
WORKER_RETRY_TIME = timedelta(seconds=90)


class _Attempts:
    """Keeps one kind of request to one at a time, with a pause after a failure."""

    def __init__(self) -> None:
        self.under_way = False
        self.retry_at: datetime | None = None
        self.failing_since: datetime | None = None

    def begin(self, now: datetime) -> bool:
        if self.under_way or (self.retry_at and now < self.retry_at):
            return False
        self.under_way, self.retry_at = True, None
        return True

    def finish(self, failed: bool, now: datetime) -> None:
        self.under_way = False
        self.retry_at, self.failing_since = (now + RETRY_PAUSE, self.failing_since or now) if failed else (None, None)

    def out_of_time(self, now: datetime) -> bool:
        return self.failing_since is not None and now - self.failing_since >= WORKER_RETRY_TIME


class WatchLoop:
    """
    Its methods raise an error that trying again cannot mend, such as a record from a newer release.

    :param redact: Masks secrets in the errors that go into the record.
    """

    _looks: Looks
    _deliveries: Deliveries

    def __init__(self, plan: Plan, start: Start, redact: Callable[[str], str] = str) -> None:
        self._plan, self._start, self._redact = plan, start, redact
        self._requests: deque[Request] = deque()
        self._loading, self._saving = _Attempts(), _Attempts()
        self._loaded: Loaded | None = None
        self._resolved: dict[str, Due | str] = {}
        self._unresolved: list[str] = []
        self._journal: Journal | None = None

    @property
    def record(self) -> Record | None:
        return self._journal.record if self._journal else None

    def next_request(self, now: datetime) -> Request:
        if not self._requests:
            self._requests.append(self._decide(now))
        return self._requests.popleft()

    def receive(self, request: Work, result: Any, now: datetime) -> None:
        error = result if isinstance(result, BaseException) else None
        match request:
            case Load():
                self._on_loaded(result, now)
            case ResolveDeadline(name):
                self._resolved[name] = describe_error(error, self._redact) if error else result
            case Read() | ReadTimes():
                self._looks.receive(request, result, now)
            case ImportCallback(recipient):
                self._deliveries.on_imported(recipient, error)
            case Deliver():
                self._deliveries.on_attempted(request, error, now)
                self._looks.look_again()
            case Save():
                self._on_saved(error, now)

    def _decide(self, now: datetime) -> Request:
        if self._loaded is None:
            return Load() if self._loading.begin(now) else SleepUntil(self._loading.retry_at)
        if self._unresolved:
            return ResolveDeadline(self._unresolved.pop(0))
        journal = self._journal or self._open(self._loaded)
        record, options = journal.record, self._plan.options
        if self._start.reason == StartReason.LOCAL_TEST:
            return End(*record.final_state(options))

        if request := self._deliveries.next_request(now) or self._looks.next_request(now):
            return request
        needs_worker = self._needs_worker(record)
        is_over = record.closed and not record.with_status(DeliveryStatus.PENDING) and not needs_worker
        if is_over and not record.ended:
            journal.end()
        if journal.unsaved and self._saving.begin(now):
            return journal.save()
        leave_at = time_to_leave(self._start, needs_worker, now)
        if not (journal.unsaved or self._saving.under_way or self._deliveries.busy):
            if is_over:
                return End(*record.final_state(options))
            if leave_at and now >= leave_at:
                return hand_off(self._plan, record, self._start, now)
        moments = self._saving.retry_at, self._deliveries.next_attempt_at, leave_at
        return SleepUntil(min((moment for moment in moments if moment and moment > now), default=None))

    def _needs_worker(self, record: Record) -> bool:
        if self._start.on_worker:
            return False
        if self._looks.needs_times or self._deliveries.needs_worker:
            return True
        # Only a worker can run the task's own hooks, or fail it without a retry.
        options = self._plan.options
        return record.closed and (options.ends_on_worker or record.final_state(options)[0] == FinalState.FAILED)

    def _on_loaded(self, result: Loaded | BaseException, now: datetime) -> None:
        is_first_failure = self._loading.failing_since is None
        self._loading.finish(isinstance(result, BaseException), now)
        if isinstance(result, Loaded):
            self._loaded = result
            self._unresolved = unresolved(self._plan, result.run, result.stored) if self._start.on_worker else []
        elif isinstance(result, (FormatError, LookupError, AttributeError)) or (
            self._start.on_worker and self._loading.out_of_time(now)
        ):  # Asking again would not change these.
            raise result
        elif is_first_failure:
            text = f"Airflow does not answer; trying until it does: {describe_error(result, self._redact)}"
            self._requests.append(Log(logging.WARNING, text))

    def _open(self, loaded: Loaded) -> Journal:
        record = open_record(self._plan, loaded.run, loaded.stored, self._resolved)
        journal = self._journal = Journal(self._plan, record, self._start, self._requests.append, self._redact)
        journal.begin(is_new=record is not loaded.stored)
        self._looks = Looks(self._plan, journal, self._start, loaded.can_get_times)
        self._deliveries = Deliveries(self._plan, journal, self._start, self._requests.append)
        return journal

    def _on_saved(self, error: BaseException | None, now: datetime) -> None:
        assert self._journal is not None
        self._saving.finish(error is not None, now)
        if error:
            self._journal.save_failed(error)
            # An alert matters more than the record of it, so a worker gives up only once it has delivered.
            if self._start.on_worker and self._saving.out_of_time(now) and not self._deliveries.busy:
                raise error
