"""
The life of a watcher or a monitor, as a state machine with no I/O and no clock.

A driver calls ``next_request``, does what it says, and passes the result or the exception to ``receive``. It may have
several requests under way at once. It decides nothing, and may die between any two steps.

The rules:

1. First load the record, and continue from it.
2. Then, in this order: deliver what is due and not silenced, let the source look, save what has changed, leave.
   To leave is to end the task, or to hand off from a worker to the triggerer or back.
3. A delivery is recorded only after its callback has returned. A crash can repeat an alert, but not lose it. A message
   that a restarted loop could not work out again is saved before it is sent, so that its incident is closed.
4. Nothing leaves with unsaved changes, or while a callback is running.
5. A worker looks, delivers and leaves. The waiting is done in the triggerer.
6. The triggerer hands off to a worker only for what it cannot do itself, or to renew its deferral. It then stands by,
   and goes on watching until a worker has taken over. A monitor also stands by after ending its run.
7. The triggerer ends the task only after confirming that the task is still waiting for it.
8. A loop that finds that another process has saved the record drops its own copy, and continues from the stored one.
"""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial
from logging import INFO, WARNING
from typing import Any

from sla_triggers.judge.set_deadline import Due
from sla_triggers.loop.deferral import deferral_without_record, hand_off_time, next_deferral
from sla_triggers.loop.deliveries import Deliveries
from sla_triggers.loop.failures import Failures
from sla_triggers.loop.requests import (
    Deliver,
    End,
    HandOff,
    ImportCallback,
    Load,
    Loaded,
    Operation,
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
)
from sla_triggers.loop.silence_checks import SilenceChecks
from sla_triggers.loop.source import Setup, Source
from sla_triggers.loop.standby import Standby
from sla_triggers.record.codec import FormatError
from sla_triggers.record.journal import Journal, Log
from sla_triggers.record.metric_series import Metric
from sla_triggers.record.record import Record
from sla_triggers.record.stored_record import StoredRecord
from sla_triggers.spec.choices import FinalState, Place
from sla_triggers.spec.plan import Plan
from sla_triggers.text.masking import describe_error

#: A worker holds a slot, so it tries to load only this long. It tries longer to save, since a save may be all that
#: prevents a repeated alert. The triggerer tries until its deferral times out.
_WORKER_RETRIES_LOAD_FOR = timedelta(seconds=15)
_WORKER_RETRIES_SAVE_FOR = timedelta(seconds=90)
_MANY_LOG_LINES = 100


class WatchLoop:
    """
    The methods raise only an error that trying again cannot mend, such as a record from a newer release.

    :param source_class: ``Watcher``, ``Monitor`` or ``Redelivery``.
    :param redact: Masks secrets in the errors that go into the record.
    :param dump: Makes what a ``Save`` carries. That takes long, and a driver that stores nothing can do without.
    """

    # These exist once the record has been loaded and opened.
    _source: Source
    _deliveries: Deliveries
    _silences: SilenceChecks

    def __init__(
        self,
        source_class: type[Source],
        plan: Plan,
        start: Start,
        redact: Callable[[str], str] = str,
        dump: Callable[[Record], StoredRecord] = StoredRecord.of,
    ) -> None:
        self._source_class, self._plan, self._start = source_class, plan, start
        self._redact, self._dump = redact, dump
        self._queue: list[Request] = []
        self._load_failures, self._save_failures = Failures(), Failures()
        self._is_loading = self._is_saving = False
        self._loaded: Loaded | None = None
        self._slas_to_resolve: list[str] = []
        self._resolved_deadlines: dict[str, Due | str] = {}
        self._journal: Journal | None = None
        self._standby = Standby(start) if start.reason == StartReason.STANDBY else None
        self._is_confirming_end = False
        self._must_reload = False

    @property
    def record(self) -> Record | None:
        return self._journal.record if self._journal else None

    def next_request(self, now: datetime) -> Request:
        if not self._queue:
            self._queue.append(self._decide(now))
        return self._queue.pop(0)

    def receive(self, request: Operation[Any], result: Any, now: datetime) -> None:
        error = result if isinstance(result, BaseException) else None
        match request:
            case Load():
                self._on_loaded(result, now)
            case ResolveDeadline(name):
                self._resolved_deadlines[name] = describe_error(error, self._redact) if error else result
            case ReadSilences():
                self._silences.receive(result, now)
            case ImportCallback(recipient):
                self._deliveries.on_imported(recipient, error)
            case Deliver():
                self._deliveries.on_attempted(request, error, now)
                self._source.look_again()
            case Save():
                self._on_saved(error, now)
                if self._standby and isinstance(result, OwnTask):
                    self._standby.receive(result, now)
            case ReadOwnTask() if self._standby:
                self._standby.receive(result, now)
            case ReadOwnTask():
                is_waiting_for_us = result == OwnTask("deferred", record_is_unchanged=True)
                self._queue.append(self._end() if is_waiting_for_us else HandOff(Place.WORKER))
            case _:
                self._source.receive(request, result, now)

    def _decide(self, now: datetime) -> Request:
        if self._standby and (request := self._request_for_standby(self._standby, now)):
            return request
        if self._must_reload:  # Rule 8.
            if self._deliveries.under_way or self._silences.under_way:
                return SleepUntil(None)
            self._must_reload = False
            self._loaded = self._journal = None
        if self._loaded is None:
            return self._load(now)
        if self._slas_to_resolve:
            return ResolveDeadline(self._slas_to_resolve.pop(0))
        journal = self._journal or self._open(self._loaded, now)
        if self._start.reason == StartReason.LOCAL_TEST:
            return self._end()
        if self._source.has_lost_task:
            return self._stop_after_losing_task(journal, now)
        request = self._source.request_before_deliveries(now, self._deliveries.owes_an_attempt)
        return request or self._watch(journal, now)

    def _watch(self, journal: Journal, now: datetime) -> Request:
        """Take the first step of rule 2 that has something to do, or else sleep."""
        record, start = journal.record, self._start
        request: Request | None
        if start.reason != StartReason.REDELIVERY:  # A redelivery sends only what has been raised already.
            journal.send_what_a_storm_holds(now)
        self._deliveries.drop_outdated(now)
        next_deadline = None if start.on_worker else self._source.awaited_deadline
        if request := self._silences.next_request(now, self._deliveries.due(now), next_deadline):
            return request

        worker_needed_at = self._worker_needed_at(record, now)
        hand_off_at = hand_off_time(start, worker_needed_at, now, renews_deferral=self._source.looks_from_worker)
        must_hand_off = hand_off_at is not None and now >= hand_off_at
        may_deliver = self._silences.are_fresh(now)
        if may_deliver and (request := self._deliveries.next_request(now, must_hand_off=must_hand_off)):
            return request
        if not start.is_last_loop and (request := self._source.next_request(now)):
            return request

        if len(self._queue) > _MANY_LOG_LINES:  # This step has done much already, so a save is left to the next.
            return self._queue.pop()
        has_judged_all = record.closed or start.is_last_loop
        is_done = has_judged_all and not record.has_deliveries_to_wait_for and not worker_needed_at
        if request := self._save_or_leave(journal, now, is_done=is_done, must_hand_off=must_hand_off):
            return request
        moments = [hand_off_at, self._silences.read_ahead_at(next_deadline), *self._wake_times(record)]
        return SleepUntil(min((moment for moment in moments if moment and moment > now), default=None))

    def _wake_times(self, record: Record) -> list[datetime | None]:
        moments = [self._save_failures.retry_at, *self._source.wake_times()]
        moments += map(self._source.journal.waits_for_save_until, record.outbox.deliverable)
        if not self._start.on_worker:
            moments += [*self._deliveries.retry_times(), self._silences.next_check_at(), record.storms.next_message_at]
        if self._standby:
            moments.append(self._standby.next_check_at)
        return moments

    def _save_or_leave(self, journal: Journal, now: datetime, *, is_done: bool, must_hand_off: bool) -> Request | None:
        """Bring the backlog and the stored record up to date, and then end or hand off if it is time to."""
        is_saved = not (journal.unsaved or self._is_saving)
        # The backlog changes only after the record has, and an alert that needs a worker does not wait for it.
        is_retrying_on_worker = self._start.on_worker and bool(self._deliveries.retry_times())
        may_update_backlog = is_done or is_retrying_on_worker or not must_hand_off
        if is_saved and may_update_backlog and (request := self._source.backlog_request(now, is_done=is_done)):
            return request

        wants_to_end = is_done and not self._standby
        can_end = wants_to_end and self._source.has_finished_with_backlog()
        if can_end and is_saved and not journal.record.ended:
            journal.end()
        if journal.unsaved:
            return self._save(journal, now)
        if self._is_saving or self._deliveries.under_way or self._silences.under_way:
            return None
        if self._source.is_preparing_alerts:
            return None
        if wants_to_end:
            return self._end_or_confirm(journal.record) if can_end else None
        return self._hand_off(journal.record, now, must_hand_off=must_hand_off)

    def _end_or_confirm(self, record: Record) -> Request | None:
        if self._start.on_worker or not record.run.watcher_id:  # A trigger in someone else's operator has no watcher.
            return self._end()
        if self._is_confirming_end:
            return None
        # On SQLite a new trigger can get this one's id, and its task would then be ended in our place.
        self._is_confirming_end = True
        return ReadOwnTask()

    def _hand_off(self, record: Record, now: datetime, *, must_hand_off: bool) -> HandOff | None:
        if self._start.on_worker:
            return next_deferral(self._source, record, self._start, now)
        has_work_here = not record.closed or self._source.expects_next_run or self._deliveries.has_work_in_triggerer
        if must_hand_off or (self._standby and not has_work_here):
            return HandOff(Place.WORKER, stand_by=has_work_here)
        return None

    def _stop_after_losing_task(self, journal: Journal, now: datetime) -> Request:
        """Something else has ended or restarted the watcher's task. All that is left is to record what was sent."""
        if self._deliveries.under_way or self._is_saving:
            return SleepUntil(None)
        is_worth_saving = journal.unsaved and not (self._start.is_last_loop or self._save_failures.count)
        if is_worth_saving and (save := self._save(journal, now)):
            return save
        if self._start.on_worker:
            return End(FinalState.SKIPPED, "The watcher's task was ended.")
        return HandOff(Place.WORKER)

    def _end(self) -> End:
        assert self.record is not None
        return End(*self.record.final_state(self._plan.options), stand_by=self._source.expects_next_run)

    def _request_for_standby(self, standby: Standby, now: datetime) -> Request | None:
        if standby.is_over:
            return HandOff(Place.WORKER)
        if self._is_saving:  # This loop is itself changing the stored record, so nothing can be confirmed.
            return SleepUntil(None)
        return standby.next_request(now, wants_to_act=not self._journal or bool(self._deliveries.due(now)))

    def _worker_needed_at(self, record: Record, now: datetime) -> datetime | None:
        if self._start.on_worker:
            return None
        if self._source.needs_worker:
            return now
        if not record.closed or record.has_deliveries_to_wait_for:
            return self._deliveries.worker_needed_at(now)
        # Only a worker can run the task's own hooks, or fail it without a retry.
        final_state, _ = record.final_state(self._plan.options)
        return now if self._plan.options.ends_on_worker or final_state == FinalState.FAILED else None

    # Loading and saving the record.

    def _load(self, now: datetime) -> Load | SleepUntil:
        if self._is_loading:
            return SleepUntil(None)
        if not self._load_failures.may_retry(now):
            return SleepUntil(self._load_failures.retry_at)
        self._is_loading = True
        return Load()

    def _on_loaded(self, result: Loaded | BaseException, now: datetime) -> None:
        self._is_loading = False
        if isinstance(result, Loaded):
            self._load_failures.clear()
            self._loaded = result
            self._plan = self._source_class.plan_in_force(self._plan, result)
            self._slas_to_resolve = self._source_class.slas_to_resolve(self._plan, self._start, result)
            return
        if isinstance(result, (FormatError, LookupError, AttributeError)):  # Asking again would not change these.
            raise result
        self._load_failures.add(now)
        if self._start.on_worker and self._load_failures.have_lasted(_WORKER_RETRIES_LOAD_FOR, now):
            self._defer_or_raise(result, now)
        elif self._load_failures.count == 1:
            why = describe_error(result, self._redact)
            self._emit(Log(WARNING, f"Airflow does not answer; trying until it does: {why}"))

    def _open(self, loaded: Loaded, now: datetime) -> Journal:
        setup = Setup(self._plan, self._start, loaded, self._resolved_deadlines, self._emit, self._redact, now)
        self._source = self._source_class(setup)
        journal = self._journal = self._source.journal
        self._deliveries = Deliveries(journal, self._start, self._queue.append, partial(self._begin_save, journal))
        self._silences = SilenceChecks(journal)
        return journal

    def _save(self, journal: Journal, now: datetime) -> Save | None:
        if self._is_saving or not self._save_failures.may_retry(now):
            return None
        self._is_saving = True
        return self._begin_save(journal)

    def _begin_save(self, journal: Journal) -> Save:
        return Save(self._dump(journal.begin_save()), only_if_awaiting_worker=self._standby is not None)

    def _on_saved(self, error: BaseException | None, now: datetime) -> None:
        journal = self._journal
        assert journal is not None
        self._is_saving = False
        if self._must_reload or isinstance(error, Overtaken):
            self._must_reload = True
            self._save_failures.clear()
            journal.log(INFO, "Another process has saved the record, so this one continues from that.")
        elif error is None:
            self._save_failures.clear()
            journal.mark_saved()
        else:
            self._save_failures.add(now)
            journal.save_failed(error, now)
            if self._start.on_worker and self._save_failures.have_lasted(_WORKER_RETRIES_SAVE_FOR, now):
                self._give_up_saving(error, now)

    def _give_up_saving(self, error: BaseException, now: datetime) -> None:
        """An alert matters more than the record of it, so a worker gives up only once it has delivered."""
        if self._deliveries.under_way or self._deliveries.due(now):
            return
        if self._deliveries.has_delivered_on_worker:  # Coming back with no record of that would repeat it every time.
            raise error
        self._defer_or_raise(error, now)

    def _defer_or_raise(self, error: BaseException, now: datetime) -> None:
        hand_off = deferral_without_record(self._plan, self._start, now)
        if hand_off is None:
            raise error
        self._emit(Log(WARNING, "The record is out of reach. The watcher tries again in a minute."))
        self._queue.append(hand_off)

    def _emit(self, output: Log | Metric) -> None:
        if isinstance(output, Log) or self._start.reason != StartReason.LOCAL_TEST:
            self._queue.append(output)
