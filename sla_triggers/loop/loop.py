"""
The life of a watcher or a monitor, as a state machine with no I/O and no clock.

A driver calls ``next_request``, does what it says, and passes the result or the exception to ``receive``. It may have
several requests under way at once. It decides nothing, and may die between any two steps.

The rules:

1. First load the record, and continue from it.
2. Then, in this order: deliver what is due and not silenced, let the source look, save what has changed, leave.
3. A delivery is recorded only after its callback has returned. A crash can repeat an alert, but not lose it. A message
   that a restarted loop could not work out again is saved before it is sent, so that its incident is closed.
4. Nothing leaves with unsaved changes, or while a callback is running.
5. A worker looks, delivers and leaves. The waiting is done in the triggerer.
6. The triggerer hands off to a worker only for what it cannot do itself, or to renew its deferral. It then stands by,
   and goes on watching until a worker has taken over.
7. The triggerer ends the task only after confirming that the task is still waiting for it.
8. A loop that finds that another process has saved the record drops its own copy, and continues from the stored one.
"""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from sla_triggers.incidents.delivery import Delivery
from sla_triggers.loop.deferral import defer, time_to_leave, wait_for_record
from sla_triggers.loop.deliveries import Deliveries
from sla_triggers.loop.requests import (
    Deliver,
    End,
    HandOff,
    ImportCallback,
    Load,
    Loaded,
    Log,
    Overtaken,
    OwnTask,
    ReadOwnTask,
    ReadSilences,
    Request,
    ResolveDeadline,
    Save,
    SleepUntil,
    Start,
    StartReason,
    Work,
)
from sla_triggers.loop.silences import Silences
from sla_triggers.loop.source import Setup, Source
from sla_triggers.loop.standby import Standby
from sla_triggers.record.codec import FormatError
from sla_triggers.record.journal import Journal
from sla_triggers.record.record import Record
from sla_triggers.record.stored_record import StoredRecord
from sla_triggers.spec.choices import DeliveryStatus, FinalState, Place
from sla_triggers.spec.plan import Plan
from sla_triggers.text.masking import describe_error

#: Between attempts to load or save.
RETRY_PAUSE = timedelta(seconds=2)
#: A worker tries this long, since it holds a slot; longer for a save, which may be all that prevents a repeated alert.
#: The triggerer tries until its deferral times out.
WORKER_LOAD_TIME = timedelta(seconds=15)
WORKER_SAVE_TIME = timedelta(seconds=90)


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

    def has_failed_for(self, duration: timedelta, now: datetime) -> bool:
        return self.failing_since is not None and now - self.failing_since >= duration


class WatchLoop:
    """
    Its methods raise an error that trying again cannot mend, such as a record from a newer release.

    :param kind: What supplies the deadlines and the evidence.
    :param redact: Masks secrets in the errors that go into the record.
    :param dump: Makes what a ``Save`` carries. That takes long, and a driver that stores nothing can do without.
    """

    _source: Source
    _deliveries: Deliveries
    _silences: Silences

    def __init__(
        self,
        kind: type[Source],
        plan: Plan,
        start: Start,
        redact: Callable[[str], str] = str,
        dump: Callable[[Record], StoredRecord] = StoredRecord.of,
    ) -> None:
        self._dump = dump
        self._kind, self._plan, self._start, self._redact = kind, plan, start, redact
        self._requests: deque[Request] = deque()
        self._loading, self._saving = _Attempts(), _Attempts()
        self._loaded: Loaded | None = None
        self._resolved: dict[str, Any] = {}
        self._unresolved: list[str] = []
        self._journal: Journal | None = None
        self._standby = Standby() if start.reason == StartReason.STANDBY else None
        self._confirming = self._is_overtaken = False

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
            case ReadSilences():
                self._silences.receive(result, now)
            case ImportCallback(recipient):
                self._deliveries.on_imported(recipient, error)
            case Deliver():
                self._deliveries.on_attempted(request, error, now)
                self._source.look_again()
            case ReadOwnTask() if self._confirming:
                self._requests.append(self._end() if result == OwnTask("deferred", True) else HandOff(Place.WORKER))
            case Save() | ReadOwnTask():
                if isinstance(request, Save):
                    self._on_saved(error, now)
                if self._standby and (isinstance(request, ReadOwnTask) or isinstance(result, OwnTask)):
                    self._standby.receive(result, now)
            case _:
                self._source.receive(request, result, now)

    def _decide(self, now: datetime) -> Request:
        if self._standby and (request := self._stand_by(self._standby, now)):
            return request
        if self._is_overtaken:
            if self._deliveries.under_way or self._silences.under_way:
                return SleepUntil(None)
            self._is_overtaken, self._loaded, self._journal = False, None, None
        if self._loaded is None:
            return Load() if self._loading.begin(now) else SleepUntil(self._loading.retry_at)
        if self._unresolved:
            return ResolveDeadline(self._unresolved.pop(0))
        journal = self._journal or self._open(self._loaded, now)
        if self._start.reason == StartReason.LOCAL_TEST:
            return self._end()
        if self._source.is_replaced:
            return self._give_way(journal, now)
        return self._source.first_request(now, lambda: self._deliveries.owes_an_attempt) or self._watch(journal, now)

    def _watch(self, journal: Journal, now: datetime) -> Request:
        record, start = journal.record, self._start
        request: Request | None
        journal.send_what_a_storm_holds(now)
        self._deliveries.drop_outdated()
        deadline = None if start.on_worker else self._source.awaited_deadline
        if request := self._silences.next_request(now, self._deliveries.due(now), deadline):
            return request
        worker_needed_at = self._worker_needed_at(record, now)
        renewing = start if self._source.looks_from_worker else replace(start, timeout_at=None)
        leave_at = time_to_leave(renewing, worker_needed_at, now)
        leaving = leave_at is not None and now >= leave_at
        if self._silences.are_known(now) and (request := self._deliveries.next_request(now, leaving=leaving)):
            return request
        if not start.is_last and (request := self._source.next_request(now)):
            return request
        at_end = (record.closed or start.is_last) and not record.has_deliveries_to_wait_for() and not worker_needed_at
        if request := self._wind_up(journal, now, at_end=at_end, leaving=leaving):
            return request
        moments = [self._saving.retry_at, *self._source.wake_times(), leave_at, self._silences.read_ahead_at(deadline)]
        moments += self._deliveries.save_timeouts()
        if not start.on_worker:
            moments += [*self._deliveries.retry_times(), self._silences.next_check_at(), record.storm_message_at]
        moments += [self._standby.next_check_at] if self._standby else []
        return SleepUntil(min((moment for moment in moments if moment and moment > now), default=None))

    def _wind_up(self, journal: Journal, now: datetime, *, at_end: bool, leaving: bool) -> Request | None:
        """Bring the backlog and the stored record up to date, and then end or hand off if it is time to."""
        record, start = journal.record, self._start
        is_saved = not (journal.unsaved or self._saving.under_way)
        # The backlog changes only after the record has, and an alert that needs a worker does not wait for it.
        is_retrying = start.on_worker and bool(self._deliveries.retry_times())
        if (
            is_saved
            and (at_end or is_retrying or not leaving)
            and (request := self._source.hand_on(now, at_end=at_end))
        ):
            return request
        is_over = at_end and not self._standby and self._source.has_handed_on()
        if is_over and is_saved and not record.ended:
            journal.end()
        if journal.unsaved and self._saving.begin(now):
            return journal.save()
        if not is_saved or journal.unsaved or self._deliveries.under_way or self._silences.under_way:
            return None
        if is_over and (start.on_worker or not record.run.watcher_id):
            return self._end()
        if is_over:
            # On SQLite a new trigger can get this one's id, and its task would then be ended in our place.
            is_first, self._confirming = not self._confirming, True
            return ReadOwnTask() if is_first else None
        if at_end and not self._standby:
            return None
        if leaving and start.on_worker:
            return defer(self._source, record, start, now)
        has_work_here = not record.closed or self._deliveries.has_work_here
        if leaving or (self._standby and not has_work_here):
            return HandOff(Place.WORKER, stand_by=has_work_here)
        return None

    def _give_way(self, journal: Journal, now: datetime) -> Request:
        """Something else has ended or restarted the watcher's task. All that is left is to record what was sent."""
        if self._deliveries.under_way or self._saving.under_way:
            return SleepUntil(None)
        is_worth_saving = journal.unsaved and not (self._start.is_last or self._saving.failing_since)
        if is_worth_saving and self._saving.begin(now):
            return journal.save()
        if self._start.on_worker:
            return End(FinalState.SKIPPED, "The watcher's task was ended.")
        return HandOff(Place.WORKER)

    def _end(self) -> End:
        assert self.record is not None
        return End(*self.record.final_state(self._plan.options))

    def _stand_by(self, standby: Standby, now: datetime) -> Request | None:
        if standby.is_over:
            return HandOff(Place.WORKER)
        if self._saving.under_way:  # The stored record is changing by our own hand, so nothing can be confirmed.
            return SleepUntil(None)
        return standby.next_request(now, not self._journal or bool(self._deliveries.due(now)))

    def _worker_needed_at(self, record: Record, now: datetime) -> datetime | None:
        if self._start.on_worker:
            return None
        if self._source.needs_worker:
            return now
        if not record.closed or record.has_deliveries_to_wait_for():
            return self._deliveries.worker_needed_at(now)
        # Only a worker can run the task's own hooks, or fail it without a retry.
        options = self._plan.options
        return now if options.ends_on_worker or record.final_state(options)[0] == FinalState.FAILED else None

    def _on_loaded(self, result: Loaded | BaseException, now: datetime) -> None:
        is_first_failure = self._loading.failing_since is None
        self._loading.finish(isinstance(result, BaseException), now)
        if isinstance(result, Loaded):
            self._loaded, self._plan = result, self._kind.plan_in_force(self._plan, result)
            self._unresolved = self._kind.unresolved(self._plan, self._start, result)
        elif isinstance(result, (FormatError, LookupError, AttributeError)):  # Asking again would not change these.
            raise result
        elif self._start.on_worker and self._loading.has_failed_for(WORKER_LOAD_TIME, now):
            self._come_back_later(result, now)
        elif is_first_failure:
            text = f"Airflow does not answer; trying until it does: {describe_error(result, self._redact)}"
            self._requests.append(Log(logging.WARNING, text))

    def _come_back_later(self, error: BaseException, now: datetime) -> None:
        hand_off = wait_for_record(self._plan, self._start, now)
        if hand_off is None:
            raise error
        self._requests.append(Log(logging.WARNING, "The record is out of reach. The watcher tries again in a minute."))
        self._requests.append(hand_off)

    def _open(self, loaded: Loaded, now: datetime) -> Journal:
        emit = self._requests.append
        self._source = self._kind(Setup(self._plan, self._start, loaded, self._resolved, emit, self._redact, now))
        journal = self._journal = self._source.journal
        journal.dump = self._dump
        self._deliveries, self._silences = Deliveries(self._plan, journal, self._start, emit), Silences(journal)
        return journal

    def _on_saved(self, error: BaseException | None, now: datetime) -> None:
        assert self._journal is not None
        self._is_overtaken |= isinstance(error, Overtaken)
        self._saving.finish(error is not None and not self._is_overtaken, now)
        if self._is_overtaken:
            self._journal.log(logging.INFO, "Another process has saved the record, so this one continues from that.")
        elif not error:
            self._journal.saved()
        else:
            self._journal.save_failed(error, now)
            # An alert matters more than the record of it, so a worker gives up only once it has delivered.
            is_idle = not (self._deliveries.under_way or self._deliveries.due(now))
            if self._start.on_worker and is_idle and self._saving.has_failed_for(WORKER_SAVE_TIME, now):
                # Coming back with no record of a delivery would repeat it every time.
                if any(one.key in self._deliveries.attempted for one in self._delivered()):
                    raise error
                self._come_back_later(error, now)

    def _delivered(self) -> list[Delivery]:
        return self._journal.record.with_status(DeliveryStatus.DELIVERED) if self._journal else []
