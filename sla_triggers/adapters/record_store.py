"""The interface of a record's store, and the stores of a watcher."""

from __future__ import annotations

import contextlib
import json
import logging
from typing import Any

from sla_triggers.adapters import clock
from sla_triggers.adapters.states.base import StateReader
from sla_triggers.adapters.variables import read_backlog, update_backlog, update_ended_runs
from sla_triggers.facts.snapshot import Run, WatcherKey
from sla_triggers.loop.requests import UpdateBacklog, UpdateRecord
from sla_triggers.record.backlog import Backlog, BacklogChange, UnfinishedRecord
from sla_triggers.record.codec import DamagedError, reading
from sla_triggers.record.record import Record
from sla_triggers.record.report import DUE_LATER_KEY, MISSED_KEY, REPORT_KEY
from sla_triggers.record.stored_record import StoredRecord, dump_record, load_record, load_watcher_record
from sla_triggers.text.ids import stable_id

_ERROR_KEY = "sla_error"
_MOST_ENDED_RUNS = 200


class RecordStore:
    """The interface of every place where a record is kept. This class keeps nothing. Every method blocks."""

    def load(self, *, is_retry: bool = False, is_new: bool = False) -> Record | None:
        """:param is_new: Nothing can be stored yet, and Airflow would log an error if it were asked."""
        return None

    def save(self, record: StoredRecord) -> None:
        pass

    def is_unchanged(self) -> bool:
        """True if the stored record is as this store last read or wrote it."""
        return True

    # The triggerer gives calls that use Variables a thread of their own, since those can be slow.

    def load_needs_variable(self, *, is_retry: bool) -> bool:
        return True

    def save_needs_variable(self, record: StoredRecord) -> bool:
        return True


class XComStore(RecordStore):
    """
    Keeps a watcher's record in the XComs ``sla_report`` and ``sla_missed``.

    :param variables: From ``variable_access``.
    :param keep_spare: Also keep the record in a Variable while it owes a message. Airflow wipes a task's XComs when a
        retry starts on a worker, and from 3.4 any new attempt hides them.
    """

    def __init__(self, reader: StateReader, watcher: WatcherKey, variables: Any, *, keep_spare: bool) -> None:
        self._reader, self._watcher, self._variables, self._keep_spare = reader, watcher, variables, keep_spare
        self._spare_key = "sla_triggers.undelivered." + stable_id(*watcher)[:24]
        self._has_spare = False
        #: The value of ``sla_missed`` that this store last wrote. A loaded record may have left another there.
        self._written_missed: bool | None = None
        self._missed_may_be_stale = self._has_written_due_later = False
        #: The hash of the record as this store last read or wrote it.
        self._last_seen = _hash_of(None)

    def load(self, *, is_retry: bool = False, is_new: bool = False) -> Record | None:
        report = None if is_new else self._reader.get_xcom(self._watcher, REPORT_KEY)
        record = None if report is None else load_record(report)
        self._last_seen = _hash_of(report)
        if record is None and is_retry and self._keep_spare:
            record = self._load_spare()
        if record:
            self._has_spare = self._needs_spare(record)
            self._missed_may_be_stale = record.missed is not None
        return record

    def load_in_dag_callback(self, run: Run) -> Record | None:
        return self.load(is_retry=True)

    def _load_spare(self) -> Record | None:
        """Without a spare, the run is judged afresh. That can repeat an alert, but it loses none."""
        text = self._variables.get(self._spare_key, None)
        if text is None:
            return None
        self._has_spare = True
        try:
            with reading("spare record"):
                return load_record(json.loads(text))
        except DamagedError as error:
            logging.getLogger(__name__).warning("Variable %s is passed over. %s", self._spare_key, error)
            return None

    def _needs_spare(self, record: Record | StoredRecord) -> bool:
        return self._keep_spare and record.owes_a_message

    def drop_spare(self) -> None:
        if self._has_spare:
            self._variables.delete(self._spare_key)
            self._has_spare = False

    def is_unchanged(self) -> bool:
        return _hash_of(self._reader.get_xcom(self._watcher, REPORT_KEY)) == self._last_seen

    def load_needs_variable(self, *, is_retry: bool) -> bool:
        return self._keep_spare and is_retry

    def save_needs_variable(self, record: StoredRecord) -> bool:
        return self._has_spare or self._needs_spare(record)

    def save(self, record: StoredRecord) -> None:
        if self._needs_spare(record):
            description = f"Undelivered SLA alerts of {self._watcher.dag_id}"
            self._variables.set(self._spare_key, json.dumps(record.report), description)
            self._has_spare = True
        self._reader.set_xcom(self._watcher, REPORT_KEY, record.report)
        self._last_seen = _hash_of(record.report)
        ends_undecided = record.ended and record.missed is None
        if record.missed != self._written_missed or self._missed_may_be_stale or ends_undecided:
            self._reader.set_xcom(self._watcher, MISSED_KEY, record.missed)
            self._written_missed, self._missed_may_be_stale = record.missed, False
        if record.is_due_later and not self._has_written_due_later:
            self._reader.set_xcom(self._watcher, DUE_LATER_KEY, True)
            self._has_written_due_later = True
        if not self._needs_spare(record):
            self.drop_spare()


def _hash_of(report: Any) -> int:
    """The keys are sorted, because PostgreSQL and MySQL return them in an order of their own."""
    return hash(json.dumps(report, sort_keys=True))


class MirroredStore(XComStore):
    """Keeps the spare until the watcher ends, because a DAG's callback on Airflow 3.0 can read only Variables."""

    def _needs_spare(self, record: Record | StoredRecord) -> bool:
        return not record.ended

    def save_needs_variable(self, record: StoredRecord) -> bool:
        return True

    def save(self, record: StoredRecord) -> None:
        def with_this_run(run_ids: list[str]) -> list[str]:
            return list(dict.fromkeys([*run_ids, self._watcher.run_id]))[-_MOST_ENDED_RUNS:]

        if record.ended:  # Without this note, a watcher that has no spare would look like one that never started.
            update_ended_runs(self._variables, self._watcher, with_this_run)
        super().save(record)

    def load_in_dag_callback(self, run: Run) -> Record | None:
        if record := self._load_spare():
            return record
        has_ended = run.run_id in update_ended_runs(self._variables, self._watcher, lambda unchanged: unchanged)
        return Record(run, run.dag_id, ended=True) if has_ended else None


class DagCallbackStore(RecordStore):
    """
    For the DAG's failure callback, which Airflow 3 lets write no XCom.

    The record goes into the backlog instead, and the DAG's next watcher copies it into the XCom.
    """

    def __init__(self, watchers_store: XComStore, run: Run, variables: Any) -> None:
        self._watchers_store, self._run, self._variables = watchers_store, run, variables

    def load(self, *, is_retry: bool = False, is_new: bool = False) -> Record | None:
        stored = self._watchers_store.load_in_dag_callback(self._run)
        report = read_backlog(self._variables, self._run.dag_id).report_of(self._run.watcher)
        in_backlog = load_watcher_record(report) if report else None
        return in_backlog if in_backlog and in_backlog.is_later_than(stored) else stored

    def save(self, record: StoredRecord) -> None:
        note = UnfinishedRecord(self._run.watcher, clock.now(), record.report)
        change = BacklogChange(added=Backlog(unfinished=(note,)))
        update_backlog(self._variables, UpdateBacklog(self._run.dag_id, change.apply))
        self._watchers_store.drop_spare()


class ErrorStore(RecordStore):
    """
    Keeps the record of the warning that a watcher or a monitor cannot go on, in the XCom ``sla_error``.

    The usual record may be the cause of the error. So may Airflow, and then the warning is sent with no record.
    """

    def __init__(self, reader: StateReader, watcher: WatcherKey) -> None:
        self._reader, self._watcher = reader, watcher

    def load(self, *, is_retry: bool = False, is_new: bool = False) -> Record | None:
        with contextlib.suppress(Exception):
            if stored := self._reader.get_xcom(self._watcher, _ERROR_KEY):
                return load_record(stored)
        return None

    def save(self, record: StoredRecord) -> None:
        with contextlib.suppress(Exception):
            self._reader.set_xcom(self._watcher, _ERROR_KEY, record.without_lines)


def update_record(reader: StateReader, request: UpdateRecord) -> Record | None:
    stored = reader.get_xcom(request.watcher, REPORT_KEY)
    before = load_watcher_record(stored) if stored else None
    missed_before = before and before.missed
    after = request.change(before)
    if after and (report := dump_record(after)) != stored:
        reader.set_xcom(request.watcher, REPORT_KEY, report)
        if after.missed != missed_before:
            reader.set_xcom(request.watcher, MISSED_KEY, after.missed)
    return before
