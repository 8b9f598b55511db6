"""
The life of a watcher, as a state machine with no I/O and no clock.

A driver calls ``next_request``, does what it says, and passes the result or the exception to ``receive``. It may have
several requests under way at once. It decides nothing, and may die between any two steps.

The rules:

1. First load the record, and continue from it.
2. Then, in this order: deliver what is due and not silenced, look at the tasks, save what has changed, leave.
3. A delivery is recorded only after its callback has returned. A crash can repeat an alert, but not lose it.
4. Nothing leaves with unsaved changes, or while a callback is running.
5. A worker looks, delivers and leaves. The waiting is done in the triggerer.
6. The triggerer hands off to a worker only for what it cannot do itself, or to renew its deferral. It then stands by,
   and goes on watching until a worker has taken over.
"""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from sla_triggers.formats.fields import FormatError
from sla_triggers.judge.deadlines import Due, open_record, unresolved
from sla_triggers.model.choices import DeliveryStatus, FinalState, Place
from sla_triggers.model.masking import describe_error
from sla_triggers.model.plan import Plan
from sla_triggers.model.record import Delivery, Record
from sla_triggers.watch.deferral import defer, time_to_leave, wait_for_record
from sla_triggers.watch.deliveries import Deliveries
from sla_triggers.watch.journal import Journal
from sla_triggers.watch.looks import Looks
from sla_triggers.watch.messages import (
    Deliver,
    End,
    HandOff,
    ImportCallback,
    Load,
    Loaded,
    Log,
    OwnTask,
    ReadOwnTask,
    ReadRuns,
    ReadSilences,
    Request,
    ResolveDeadline,
    Save,
    SleepUntil,
    Start,
    StartReason,
    UpdateIncidents,
    Work,
)
from sla_triggers.watch.monitor.looks import MonitorLooks, open_monitor_record
from sla_triggers.watch.repairs import Repairs
from sla_triggers.watch.silences import Silences
from sla_triggers.watch.standby import Standby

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

    :param redact: Masks secrets in the errors that go into the record.
    """

    _looks: Looks | MonitorLooks
    _deliveries: Deliveries
    _repairs: Repairs
    _silences: Silences

    def __init__(self, plan: Plan, start: Start, redact: Callable[[str], str] = str) -> None:
        self._plan, self._start, self._redact = plan, start, redact
        self._requests: deque[Request] = deque()
        self._loading, self._saving = _Attempts(), _Attempts()
        self._loaded: Loaded | None = None
        self._resolved: dict[str, Due | str] = {}
        self._unresolved: list[str] = []
        self._journal: Journal | None = None
        self._standby = Standby() if start.reason == StartReason.STANDBY else None
        self._has_reloaded = False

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
            case Load() if self._journal:
                self._on_reloaded(result, now)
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
                self._looks.look_again()
            case ReadRuns() | UpdateIncidents() if not self._plan.monitor:
                self._repairs.receive(result, now)
            case Save() | ReadOwnTask():
                if isinstance(request, Save):
                    self._on_saved(error, now)
                if self._standby and (isinstance(request, ReadOwnTask) or isinstance(result, OwnTask)):
                    self._standby.receive(result, now)
            case _:
                self._looks.receive(request, result, now)

    def _decide(self, now: datetime) -> Request:
        if self._standby and (request := self._stand_by(self._standby, now)):
            return request
        if self._loaded is None:
            return Load() if self._loading.begin(now) else SleepUntil(self._loading.retry_at)
        if self._unresolved:
            return ResolveDeadline(self._unresolved.pop(0))
        journal = self._journal or self._open(self._loaded)
        if self._start.reason == StartReason.LOCAL_TEST:
            return End(*journal.record.final_state(self._plan.options))
        if self._must_reload(journal):
            return Load() if self._loading.begin(now) else SleepUntil(None)
        return self._watch(journal, now)

    def _watch(self, journal: Journal, now: datetime) -> Request:
        record, start = journal.record, self._start
        is_redelivery = start.reason == StartReason.REDELIVERY
        request: Request | None
        deadline = None if start.on_worker else self._looks.awaited_deadline
        if request := self._silences.next_request(now, self._deliveries.due(now), deadline):
            return request
        worker_needed_at = self._worker_needed_at(record, now)
        # A monitor does not renew its deferral: that would need the scheduler, whose death it is there to tell of.
        leave_at = time_to_leave(
            replace(start, timeout_at=None) if self._plan.monitor else start, worker_needed_at, now
        )
        leaving = leave_at is not None and now >= leave_at
        if self._silences.are_known(now) and (request := self._deliveries.next_request(now, leaving=leaving)):
            return request
        if not is_redelivery and (request := self._looks.next_request(now)):
            return request

        at_end = record.closed and not record.has_deliveries_to_wait_for() and worker_needed_at is None
        is_saved = not (journal.unsaved or self._saving.under_way)
        # The list of incidents changes only after the record has, and is not begun by a watcher about to leave.
        may_check = is_saved and (at_end or not leaving or self._repairs.busy)
        if may_check and (request := self._repairs.next_request(now, at_end=at_end)):
            return request
        is_over = is_redelivery or (at_end and not self._standby)
        if is_over and not (record.ended or is_redelivery or self._repairs.is_needed(at_end=at_end)):
            journal.end()
        if journal.unsaved and self._saving.begin(now):
            return journal.save()
        if is_saved and not (
            journal.unsaved or self._deliveries.under_way or self._silences.under_way or self._repairs.busy
        ):
            if is_over:
                return End(*record.final_state(self._plan.options))
            if leaving and start.on_worker:
                return defer(self._plan, record, start, now)
            has_work_here = not record.closed or self._deliveries.has_work_here
            if leaving or (self._standby and not has_work_here):
                return HandOff(Place.WORKER, stand_by=has_work_here)
        moments = [self._saving.retry_at, self._repairs.retry_at, leave_at, self._silences.read_ahead_at(deadline)]
        moments += [] if start.on_worker else [*self._deliveries.retry_times(), self._silences.next_check_at()]
        moments += [self._standby.next_check_at] if self._standby else []
        return SleepUntil(min((moment for moment in moments if moment and moment > now), default=None))

    def _stand_by(self, standby: Standby, now: datetime) -> Request | None:
        if standby.is_over:
            return HandOff(Place.WORKER)
        if self._saving.under_way:  # The stored record is changing by our own hand, so nothing can be confirmed.
            return SleepUntil(None)
        return standby.next_request(now, not self._journal or bool(self._deliveries.due(now)))

    def _worker_needed_at(self, record: Record, now: datetime) -> datetime | None:
        if self._start.on_worker:
            return None
        if self._looks.needs_times:
            return now
        if not record.closed or record.has_deliveries_to_wait_for():
            return self._deliveries.worker_needed_at(now)
        # Only a worker can run the task's own hooks, or fail it without a retry.
        options = self._plan.options
        return now if options.ends_on_worker or record.final_state(options)[0] == FinalState.FAILED else None

    def _must_reload(self, journal: Journal) -> bool:
        """``redeliver`` may since have sent what was given up on, and a save would undo its mark."""
        has_waited = self._start.reason == StartReason.DEFERRED
        if not (has_waited and journal.unsaved) or self._has_reloaded or self._saving.under_way:
            return self._loading.under_way
        return bool(journal.record.with_status(DeliveryStatus.FAILED))

    def _on_reloaded(self, result: Loaded | BaseException, now: datetime) -> None:
        assert self._journal is not None
        self._loading.finish(False, now)
        self._has_reloaded = True
        if isinstance(result, Loaded) and result.stored:
            self._journal.record.adopt_deliveries(result.stored)

    def _on_loaded(self, result: Loaded | BaseException, now: datetime) -> None:
        is_first_failure = self._loading.failing_since is None
        self._loading.finish(isinstance(result, BaseException), now)
        if isinstance(result, Loaded):
            self._loaded = result
            is_watcher = (
                self._start.on_worker and self._start.reason != StartReason.REDELIVERY and not self._plan.monitor
            )
            self._unresolved = unresolved(self._plan, result.run, result.stored) if is_watcher else []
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

    def _open(self, loaded: Loaded) -> Journal:
        start = self._start
        if start.reason == StartReason.REDELIVERY:
            record = _for_redelivery(loaded)
        elif self._plan.monitor:
            record = open_monitor_record(self._plan, loaded.run, loaded.stored)
        else:
            record = open_record(self._plan, loaded.run, loaded.stored, self._resolved, self._redact)
        journal = self._journal = Journal(self._plan, record, start, self._requests.append, self._redact)
        journal.begin(is_new=record is not loaded.stored)
        if self._plan.monitor:
            self._looks = MonitorLooks(self._plan, journal, start, loaded.link)
        else:
            self._looks = Looks(self._plan, journal, start, loaded.times)
        self._deliveries = Deliveries(self._plan, journal, start, self._requests.append)
        self._silences = Silences(journal, start)
        is_in_charge = not (start.stays or self._standby or loaded.is_still_watched or self._plan.monitor)
        self._repairs = Repairs(self._plan, journal, enabled=is_in_charge and self._plan.options.enabled)
        return journal

    def _on_saved(self, error: BaseException | None, now: datetime) -> None:
        assert self._journal is not None
        self._saving.finish(error is not None, now)
        self._has_reloaded = False
        if error:
            self._journal.save_failed(error)
            # An alert matters more than the record of it, so a worker gives up only once it has delivered.
            is_idle = not (self._deliveries.under_way or self._deliveries.due(now))
            if self._start.on_worker and is_idle and self._saving.has_failed_for(WORKER_SAVE_TIME, now):
                # Coming back with no record of a delivery would repeat it every time.
                if any(one.key in self._deliveries.attempted for one in self._delivered()):
                    raise error
                self._come_back_later(error, now)

    def _delivered(self) -> list[Delivery]:
        return self._journal.record.with_status(DeliveryStatus.DELIVERED) if self._journal else []


def _for_redelivery(loaded: Loaded) -> Record:
    record = loaded.stored
    assert record is not None
    if loaded.is_still_watched or record.monitor:  # What is pending is its watcher's to deliver.
        record.deliveries = [one for one in record.deliveries if one.status != DeliveryStatus.PENDING]
    for delivery in record.held():  # Its watcher has gone, and someone is asking for it by hand.
        delivery.start_again()
    record.retry_undelivered()
    return record
