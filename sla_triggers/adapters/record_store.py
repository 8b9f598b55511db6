"""Keeps a watcher's record in its two XComs."""

from __future__ import annotations

import hashlib
import json
from typing import Any

from sla_triggers.adapters.states.base import StateReader, WatcherKey
from sla_triggers.formats.record import MISSED_KEY, REPORT_KEY, StoredRecord, load_record
from sla_triggers.model.choices import DeliveryStatus
from sla_triggers.model.record import Record


class RecordStore:
    """
    Every method blocks.

    :param variables: Airflow's ``Variable``.
    :param keep_spare: Airflow wipes a task's XComs when a retry starts on a worker. From 3.4, any new attempt
        hides them. For such a watcher the record is also kept in a Variable while an alert is pending.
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

    def load(self, *, is_retry: bool = False) -> Record | None:
        stored = self._last_seen = self._reader.get_xcom(self._watcher, REPORT_KEY)
        if stored is None and is_retry and self._keep_spare:
            stored = json.loads(self._variables.get(self._spare_key, "null"))
        if stored is None:
            return None
        record = load_record(stored)
        self._has_spare = self._keep_spare and any(record.with_status(DeliveryStatus.PENDING))
        self._flag_may_be_stale = record.missed is not None
        return record

    def is_unchanged(self) -> bool:
        return bool(self._reader.get_xcom(self._watcher, REPORT_KEY) == self._last_seen)

    def load_needs_variable(self, *, is_retry: bool) -> bool:
        return self._keep_spare and is_retry

    def save_needs_variable(self, record: StoredRecord) -> bool:
        return self._has_spare or (self._keep_spare and record.has_pending_alerts)

    def save(self, record: StoredRecord) -> None:
        if self._keep_spare and record.has_pending_alerts:
            self._variables.set(
                self._spare_key, json.dumps(record.report), f"Undelivered SLA alerts of {self._watcher.dag_id}"
            )
            self._has_spare = True
        self._reader.set_xcom(self._watcher, REPORT_KEY, record.report)
        self._last_seen = record.report
        if record.missed != self._flag or self._flag_may_be_stale or (record.ended and record.missed is None):
            self._reader.set_xcom(self._watcher, MISSED_KEY, record.missed)
            self._flag, self._flag_may_be_stale = record.missed, False
        if self._has_spare and not record.has_pending_alerts:
            self._has_spare = False
            self._variables.delete(self._spare_key)
