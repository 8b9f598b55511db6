"""Keeps a watcher's record in its two XComs."""

from __future__ import annotations

import hashlib
import json
import logging
from typing import Any

from sla_triggers.adapters.states.base import StateReader
from sla_triggers.adapters.variables import update_ended_runs
from sla_triggers.facts.snapshot import Run, WatcherKey
from sla_triggers.loop.requests import UpdateRecord
from sla_triggers.record.codec import DamagedError, reading
from sla_triggers.record.record import Record
from sla_triggers.record.report import MISSED_KEY, REPORT_KEY
from sla_triggers.record.stored_record import StoredRecord, dump_record, load_record, load_watcher_record
from sla_triggers.record.watcher_record import WatcherRecord

_MOST_ENDED_RUNS = 200


class RecordStore:
    """
    Every method blocks.

    :param variables: From ``variable_access``.
    :param keep_spare: Airflow wipes a task's XComs when a retry starts on a worker. From 3.4, any new attempt
        hides them. For such a watcher the record is also kept in a Variable while it owes a message.
    """

    def __init__(self, reader: StateReader, watcher: WatcherKey, variables: Any, *, keep_spare: bool) -> None:
        self._variables = variables
        self._reader = reader
        self._watcher = watcher
        self._keep_spare = keep_spare
        self._spare_key = "sla_triggers.undelivered." + hashlib.sha256(json.dumps(watcher).encode()).hexdigest()[:24]
        self._has_spare = False
        self._flag: bool | None = None
        self._flag_may_be_stale = False
        self._last_seen: Any = None

    def load(self, *, is_retry: bool = False, is_new: bool = False) -> Record | None:
        """:param is_new: Nothing can be stored yet. Airflow would log an error if it were asked."""
        stored = self._last_seen = None if is_new else self._reader.get_xcom(self._watcher, REPORT_KEY)
        record: Record | None = None if stored is None else load_record(stored)
        if record is None and is_retry and self._keep_spare:
            record = self._load_spare()
        if record is None:
            return None
        self._has_spare = self._needs_spare(ended=record.ended, owes_a_message=record.owes_a_message())
        self._flag_may_be_stale = record.missed is not None
        return record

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

    def _needs_spare(self, *, ended: bool, owes_a_message: bool) -> bool:
        return self._keep_spare and owes_a_message

    def drop_spare(self) -> None:
        if self._has_spare:
            self._variables.delete(self._spare_key)
            self._has_spare = False

    def is_unchanged(self) -> bool:
        return bool(self._reader.get_xcom(self._watcher, REPORT_KEY) == self._last_seen)

    def load_needs_variable(self, *, is_retry: bool) -> bool:
        return self._keep_spare and is_retry

    def save_needs_variable(self, record: StoredRecord) -> bool:
        return self._has_spare or self._needs_spare(ended=record.ended, owes_a_message=record.owes_a_message)

    def save(self, record: StoredRecord) -> None:
        if needs_spare := self._needs_spare(ended=record.ended, owes_a_message=record.owes_a_message):
            self._variables.set(
                self._spare_key, json.dumps(record.report), f"Undelivered SLA alerts of {self._watcher.dag_id}"
            )
            self._has_spare = True
        self._reader.set_xcom(self._watcher, REPORT_KEY, record.report)
        self._last_seen = record.report
        if record.missed != self._flag or self._flag_may_be_stale or (record.ended and record.missed is None):
            self._reader.set_xcom(self._watcher, MISSED_KEY, record.missed)
            self._flag, self._flag_may_be_stale = record.missed, False
        if not needs_spare:
            self.drop_spare()


class MirroredStore(RecordStore):
    """For Airflow 3.0, where the DAG's failure callback can read only Variables."""

    def _needs_spare(self, *, ended: bool, owes_a_message: bool) -> bool:
        return not ended

    def save_needs_variable(self, record: StoredRecord) -> bool:
        return True

    def save(self, record: StoredRecord) -> None:
        if record.ended:  # Or its spare's absence would look like a watcher that never started.
            run_id = self._watcher.run_id
            update_ended_runs(
                self._variables, self._watcher, lambda ids: [*dict.fromkeys([*ids, run_id])][-_MOST_ENDED_RUNS:]
            )
        super().save(record)

    def load_without_xcoms(self, run: Run) -> Record | None:
        if record := self._load_spare():
            return record
        has_ended = run.run_id in update_ended_runs(self._variables, self._watcher, list)
        return WatcherRecord(run, run.dag_id, ended=True) if has_ended else None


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
