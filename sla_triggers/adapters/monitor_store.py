"""
Keeps a monitor's record.

Its Variable holds all of it, and is what the monitor continues from after any restart, clear or new run. A large one
has a second Variable, for the changes since the first was written. The XComs of each run hold what reports read.
"""

from __future__ import annotations

from typing import Any

from sla_triggers.adapters.config import has_teams
from sla_triggers.adapters.record_store import MirroredStore, RecordStore
from sla_triggers.adapters.states.base import StateReader
from sla_triggers.adapters.variables import read_surely
from sla_triggers.adapters.version import DAG_CALLBACKS_CAN_READ_TASKS, XCOMS_BELONG_TO_AN_ATTEMPT
from sla_triggers.formats.changes import Base, load_monitor
from sla_triggers.formats.codec import pack
from sla_triggers.formats.record import StoredRecord, load_record
from sla_triggers.formats.report import REPORT_KEY
from sla_triggers.model.alert import hashed
from sla_triggers.model.plan import Plan
from sla_triggers.model.record import Record
from sla_triggers.model.snapshot import WatcherKey

PREFIX, CHANGES = "sla_triggers.monitor.", ".changes"


def key_of(monitor_id: str) -> str:
    return PREFIX + hashed(monitor_id)[:24]


class MonitorStore:
    """
    Every method blocks. It is used as a ``RecordStore`` is.

    :param may_create: False on a worker of an Airflow with teams. A Variable that such a worker creates belongs to its
        team, and a triggerer can read none of those. So the record waits in the XCom until the triggerer has it.
    """

    def __init__(self, reader: StateReader, monitor: WatcherKey, variables: Any, *, may_create: bool = True) -> None:
        self._reader, self._monitor, self._variables, self._may_create = reader, monitor, variables, may_create
        self._key = key_of(monitor.dag_id)
        self._changes_key = self._key + CHANGES
        self._last_seen: dict[str, str | None] = {}
        self._base: Base | None = None

    def load(self, *, is_retry: bool = False, is_new: bool = False) -> Record | None:
        self._last_seen = {}
        if not (packed := self._read(self._key)):
            report = self._reader.get_xcom(self._monitor, REPORT_KEY)
            return load_record(report) if report and "state" in report else None
        record, self._base = load_monitor(packed, lambda: self._read(self._changes_key))
        self._may_create = True
        return record

    def _read(self, key: str) -> str | None:
        self._last_seen[key] = read_surely(self._variables, key, self._reader)
        return self._last_seen[key]

    def is_unchanged(self) -> bool:
        return all(self._variables.get(key, None) == seen for key, seen in self._last_seen.items())

    def load_needs_variable(self, *, is_retry: bool) -> bool:
        return True

    def save_needs_variable(self, record: StoredRecord) -> bool:
        return True

    def save(self, record: StoredRecord) -> None:
        # The batches go first, since the record no longer has their results.
        for key, batch in record.batches.items():
            self._reader.set_xcom(self._monitor, key, batch)
        if not self._may_create:
            self._reader.set_xcom(self._monitor, REPORT_KEY, record.without_arguments)
            return
        base, self._base = self._base, None
        if base and (changes := base.changes_to(record.whole)):
            self._write(self._changes_key, changes)
        else:
            self._write(self._key, packed := pack(record.whole))
            base = Base.of(packed, record.whole)
            if base.is_large and self._changes_key not in self._last_seen:
                self._last_seen[self._changes_key] = self._variables.get(self._changes_key, None)
        self._reader.set_xcom(self._monitor, REPORT_KEY, record.report)
        self._base = base

    def _write(self, key: str, packed: str) -> None:
        self._variables.set(key, packed, f"The state of SLA monitor {self._monitor.dag_id}")
        self._last_seen[key] = packed


def store_for(
    plan: Plan, reader: StateReader, key: WatcherKey, variables: Any, *, on_worker: bool
) -> RecordStore | MonitorStore:
    if plan.is_monitor:
        return MonitorStore(reader, key, variables, may_create=not (on_worker and has_teams()))
    if plan.options.needs_failure_callback and not DAG_CALLBACKS_CAN_READ_TASKS:
        return MirroredStore(reader, key, variables, keep_spare=True)
    return RecordStore(reader, key, variables, keep_spare=plan.options.starts_on_worker or XCOMS_BELONG_TO_AN_ATTEMPT)
