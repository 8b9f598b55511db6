"""A watcher's brief stay on a worker: look, deliver what is owed, and leave."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import tenacity

from sla_triggers.core.callbacks import Callback
from sla_triggers.core.judge import judge, tasks_to_read
from sla_triggers.core.plan import FormatError
from sla_triggers.core.record import MAX_ATTEMPTS, Owed, Place, Status
from sla_triggers.core.snapshot import Instance, Snapshot
from sla_triggers.core.words import describe_error
from sla_triggers.delivery.worker import attempt
from sla_triggers.states import take_snapshots
from sla_triggers.states.base import StateReader
from sla_triggers.states.store import Draft, RecordStore
from sla_triggers.watching.journal import Journal

T = TypeVar("T")

#: Exact times cost a request per task instance, so a look spends only this many seconds on them.
_TIME_FOR_TIMES = 60
#: With more deliveries owed than this, the record is saved every few seconds rather than before each.
_FEW = 20


def patiently(call: Callable[[], T]) -> T:
    """Ride out a short absence of the database or the API server."""
    retrying = tenacity.Retrying(
        stop=tenacity.stop_after_delay(90),
        wait=tenacity.wait_exponential(max=5),
        retry=tenacity.retry_if_not_exception_type((FormatError, LookupError)) & tenacity.retry_if_exception_type(),
        reraise=True,
    )
    return retrying(call)


class Stint:
    def __init__(
        self,
        journal: Journal,
        reader: StateReader,
        store: RecordStore,
        context: Any,
        callback_for: Callable[[Owed], Callback | None],
        rescheduling: set[str],
    ) -> None:
        self._journal = journal
        self._record = journal.record
        self._reader = reader
        self._store = store
        self._context = context
        self._callback_for = callback_for
        self._rescheduling = rescheduling
        self._saved_at = 0.0

    def work(self, delay_cause: str) -> None:
        """Returns when nothing is owed. It looks between rounds, since no trigger does while a callback is retried."""
        self._deliver_round()
        while True:
            self._look(delay_cause)
            owed = self._record.deliverable()
            if not owed:
                return
            time.sleep(min(delivery.attempts for _, delivery in owed))
            self._deliver_round()

    def save(self) -> None:
        patiently(lambda: self._store.save(Draft.of(self._record)))

    def _look(self, delay_cause: str) -> None:
        record, plan = self._record, self._journal.plan
        if record.closed:
            return
        can_ask = self._reader.can_tell_times(record.run)
        _, tasks = tasks_to_read(plan, record.progress)
        try:
            snapshot = take_snapshots(
                self._reader, record.watched_dag_id, [record.run.run_id], tasks, run_states=plan.outside is not None
            )[record.run.run_id]
        except Exception as error:
            self._journal.warn(f"Task states could not be read on a worker. {describe_error(error)}")
            return
        try:
            verdict = judge(plan, record.run, record.progress, snapshot, can_ask=can_ask)
            wanted = verdict.doubts | {
                key for sla in verdict.progress.values() for key, case in sla.cases.items() if case.clocks
            }
            if can_ask and wanted:
                verdict = judge(plan, record.run, record.progress, self._with_times(snapshot, wanted))
        except Exception as error:
            self._journal.abandon(error)
        else:
            self._journal.apply(verdict, delay_cause)

    def _with_times(self, snapshot: Snapshot, task_ids: frozenset[str]) -> Snapshot:
        stop_at = time.monotonic() + _TIME_FOR_TIMES

        def timed(instance: Instance) -> Instance:
            if instance.state in (None, "scheduled", "queued") or time.monotonic() > stop_at:
                return instance
            try:
                exact = self._reader.with_times(self._record.watched_dag_id, self._record.run, instance)
            except Exception as error:
                self._journal.warn(f"Exact times could not be read. {describe_error(error)}")
                return instance
            return exact._replace(start_is_first=exact.start_is_first and instance.task_id not in self._rescheduling)

        tasks = {
            task_id: list(map(timed, instances)) if task_id in task_ids else instances
            for task_id, instances in snapshot.tasks.items()
        }
        return replace(snapshot, tasks=tasks)

    def _deliver_round(self) -> None:
        """Give each owed delivery one attempt. Those tried least go first, in case one of them kills the process."""
        owed_now = sorted(self._record.deliverable(), key=lambda owed: owed.delivery.attempts)
        for owed in owed_now:
            alert, delivery = owed
            if delivery.place == Place.TRIGGERER:
                self._journal.move_to_worker(owed, "a worker noticed the alert")
            callback = self._callback_for(owed)
            if callback is None:
                delivery.error = "the callback is no longer in the DAG"
            elif delivery.attempts < MAX_ATTEMPTS:
                delivery.attempts += 1
                delivery.error = "the worker stopped during the call"
                self._checkpoint(always=len(owed_now) <= _FEW)
                self._journal.attempted(owed, attempt(callback, alert, self._record.run, self._context))
            if delivery.status == Status.PENDING and (callback is None or delivery.attempts >= MAX_ATTEMPTS):
                self._journal.give_up(owed)

    def _checkpoint(self, *, always: bool) -> None:
        if always or time.monotonic() - self._saved_at > 2:
            try:
                self._store.save(Draft.of(self._record))
            except Exception as error:  # The alert matters more than the note of it.
                self._journal.warn(f"The record could not be saved before a delivery. {type(error).__name__}")
            self._saved_at = time.monotonic()
