"""
Keeps a monitor's record.

Its Variable holds all of it, and is what the monitor continues from after any restart, clear or new run. The XCom of
each run holds the part that reports read.
"""

from __future__ import annotations

from typing import Any

from sla_triggers.adapters.record_store import MirroredStore, RecordStore
from sla_triggers.adapters.states.base import StateReader
from sla_triggers.adapters.version import DAG_CALLBACKS_CAN_READ_TASKS, XCOMS_BELONG_TO_AN_ATTEMPT
from sla_triggers.formats.codec import pack, unpack
from sla_triggers.formats.record import StoredRecord, load_record
from sla_triggers.formats.report import REPORT_KEY
from sla_triggers.model.alert import hashed
from sla_triggers.model.plan import Plan
from sla_triggers.model.record import Record
from sla_triggers.model.snapshot import WatcherKey


class MonitorStore:
    """Every method blocks. It is used as a ``RecordStore`` is."""

    def __init__(self, reader: StateReader, monitor: WatcherKey, variables: Any) -> None:
        self._reader, self._monitor, self._variables = reader, monitor, variables
        self._key = "sla_triggers.monitor." + hashed(monitor.dag_id)[:24]
        self._last_seen: str | None = None

    def load(self, *, is_retry: bool = False) -> Record | None:
        # Airflow 3 also answers "no such Variable" when it cannot tell. Reading the XCom would then raise.
        self._reader.get_xcom(self._monitor, REPORT_KEY)
        packed = self._last_seen = self._variables.get(self._key, None) or self._variables.get(self._key, None)
        return load_record(unpack(packed)) if packed else None

    def is_unchanged(self) -> bool:
        return bool(self._variables.get(self._key, None) == self._last_seen)

    def load_needs_variable(self, *, is_retry: bool) -> bool:
        return True

    def save_needs_variable(self, record: StoredRecord) -> bool:
        return True

    def save(self, record: StoredRecord) -> None:
        packed = pack(record.whole)
        self._variables.set(self._key, packed, f"The state of SLA monitor {self._monitor.dag_id}")
        self._last_seen = packed
        self._reader.set_xcom(self._monitor, REPORT_KEY, record.report)


def store_for(plan: Plan, reader: StateReader, key: WatcherKey, variables: Any) -> RecordStore | MonitorStore:
    if plan.is_monitor:
        return MonitorStore(reader, key, variables)
    if plan.options.needs_failure_callback and not DAG_CALLBACKS_CAN_READ_TASKS:
        return MirroredStore(reader, key, variables, keep_spare=True)
    return RecordStore(reader, key, variables, keep_spare=plan.options.starts_on_worker or XCOMS_BELONG_TO_AN_ATTEMPT)
