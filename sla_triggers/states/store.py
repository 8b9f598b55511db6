"""Keeps a watcher's record in its two XComs."""

from __future__ import annotations

import hashlib
import json
from typing import Any, NamedTuple

from sla_triggers.compat import Variable
from sla_triggers.core.record import MISSED_KEY, REPORT_KEY, Record, Status
from sla_triggers.states.base import StateReader, WatcherKey


class Draft(NamedTuple):
    """A record frozen for writing, so that another thread can write it while it goes on changing."""

    report: dict[str, Any]
    missed: bool | None
    ended: bool
    owes_alerts: bool

    @classmethod
    def of(cls, record: Record) -> Draft:
        return cls(record.to_json(), record.missed, record.ended, any(record.with_status(Status.PENDING)))


class RecordStore:
    """
    Every method blocks.

    :param keep_spare: Airflow wipes a task's XComs when a retry starts on a worker. For such a watcher the record is
        also kept in a Variable while it owes an alert, so that a dying worker cannot take the evidence with it.
    """

    def __init__(self, reader: StateReader, watcher: WatcherKey, *, keep_spare: bool) -> None:
        self._reader = reader
        self._watcher = watcher
        self._keep_spare = keep_spare
        self._spare_key = "sla_triggers.undelivered." + hashlib.sha256(json.dumps(watcher).encode()).hexdigest()[:24]
        self._has_spare = False
        self._flag: bool | None = None
        self._flag_may_be_stale = False

    def load(self, *, is_retry: bool = False) -> Record | None:
        stored = self._reader.get_xcom(self._watcher, REPORT_KEY)
        if stored is None and is_retry and self._keep_spare:
            stored = json.loads(Variable.get(self._spare_key, "null"))
        if stored is None:
            return None
        record = Record.from_json(stored)
        self._has_spare = self._keep_spare and any(record.with_status(Status.PENDING))
        self._flag_may_be_stale = record.missed is not None
        return record

    def save(self, draft: Draft) -> None:
        if self._keep_spare and draft.owes_alerts:
            Variable.set(self._spare_key, json.dumps(draft.report), f"Undelivered SLA alerts of {self._watcher.dag_id}")
            self._has_spare = True
        self._reader.set_xcom(self._watcher, REPORT_KEY, draft.report)
        if draft.missed != self._flag or self._flag_may_be_stale or (draft.ended and draft.missed is None):
            self._reader.set_xcom(self._watcher, MISSED_KEY, draft.missed)
            self._flag, self._flag_may_be_stale = draft.missed, False
        if self._has_spare and not draft.owes_alerts:
            self._has_spare = False
            Variable.delete(self._spare_key)
