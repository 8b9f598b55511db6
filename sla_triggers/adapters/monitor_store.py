"""
Keeps a monitor's record, and chooses the store for a watcher or a monitor.

The monitor continues from the Variable ``<key>`` after any restart, clear or new run. ``<key>.changes`` holds the later
changes to a large record, and ``<key>.secrets`` the arguments of the callbacks. The XComs of each run hold what reports
read, and enough to go on with if the Variable is lost.
"""

from __future__ import annotations

import contextlib
from typing import Any

from sla_triggers.adapters.config import has_teams
from sla_triggers.adapters.record_store import MirroredStore, RecordStore, XComStore
from sla_triggers.adapters.states.base import StateReader
from sla_triggers.adapters.version import DAG_CALLBACKS_CAN_READ_TASKS, XCOMS_BELONG_TO_AN_ATTEMPT
from sla_triggers.facts.snapshot import LONG_AGO, Run, WatcherKey
from sla_triggers.loop.requests import Overtaken
from sla_triggers.record.callback_arguments import (
    SECRETS_SUFFIX,
    Arguments,
    dump_arguments,
    join_arguments,
    load_arguments,
)
from sla_triggers.record.codec import DamagedError, format_of, pack, reading, unpack
from sla_triggers.record.record import Record
from sla_triggers.record.report import REPORT_KEY
from sla_triggers.record.stored_changes import BaseRecord, load_monitor
from sla_triggers.record.stored_record import StoredRecord, load_monitor_record
from sla_triggers.spec.plan import Plan
from sla_triggers.text.ids import stable_id

MONITOR_KEY_PREFIX = "sla_triggers.monitor."
CHANGES_SUFFIX = ".changes"


def monitor_key(monitor_id: str) -> str:
    return MONITOR_KEY_PREFIX + stable_id(monitor_id)[:24]


class MonitorStore(RecordStore):
    """
    :param may_create: False on a worker of an Airflow with teams. A Variable that such a worker creates belongs to its
        team, and a triggerer can read none of those. So the record waits in the XCom until the triggerer has it.
    """

    def __init__(self, reader: StateReader, monitor: WatcherKey, variables: Any, *, may_create: bool = True) -> None:
        self._reader, self._monitor, self._variables, self._may_create = reader, monitor, variables, may_create
        self._key = monitor_key(monitor.dag_id)
        self._changes_key = self._key + CHANGES_SUFFIX
        self._secrets_key = self._key + SECRETS_SUFFIX
        #: Each Variable's text, as this store last read or wrote it.
        self._last_seen: dict[str, str | None] = {}
        #: Each Variable's text before and after this store's last write. A write that raised can have left either.
        self._before_and_after_write: dict[str, tuple[str | None, str]] = {}
        #: The record in ``<key>``, against which changes are written. With None, the next save writes the whole record.
        self._base: BaseRecord | None = None
        self._arguments: Arguments = {}

    def load(self, *, is_retry: bool = False, is_new: bool = False) -> Record | None:
        self._last_seen.clear()
        self._before_and_after_write.clear()
        self._base = None
        self._arguments = {}
        try:
            record = self._from_variables() or self._from_xcom()
        except DamagedError:
            dag_id, _, task_id = self._monitor
            unknown_run = Run(dag_id, "", task_id, run_type="", started_at=LONG_AGO, scheduled_start=LONG_AGO)
            record = self._from_xcom() or Record(unknown_run, dag_id, is_monitor=True)
            record.monitor.was_damaged = True
        if record is None:
            return None
        self._arguments = load_arguments(self._variables.get(self._secrets_key, None))
        return join_arguments(record, self._arguments)

    def _from_variables(self) -> Record | None:
        if not (packed := self._read(self._key)):
            return None
        record, self._base = load_monitor(packed, lambda: self._read(self._changes_key))
        self._may_create = True  # The Variable exists, so a write no longer creates it.
        return record

    def _from_xcom(self) -> Record | None:
        report = self._reader.get_xcom(self._monitor, REPORT_KEY)
        with contextlib.suppress(DamagedError):
            return load_monitor_record(report) if isinstance(report, dict) and "state" in report else None
        return None

    def _read(self, key: str) -> str | None:
        self._last_seen[key] = self._variables.get(key, None)
        return self._last_seen[key]

    def is_unchanged(self) -> bool:
        return all(self._variables.get(key, None) == seen for key, seen in self._last_seen.items())

    def save(self, record: StoredRecord) -> None:
        """Raises ``Overtaken`` if another process has saved since, as when two triggerers run one monitor."""
        batches = record.batches  # This makes the JSON, which must not delay the write after the check below.
        if self._may_create:
            self._check_for_other_writers()
        # The batches of results are written first, because the record no longer holds those results.
        for key, batch in batches.items():
            self._reader.set_xcom(self._monitor, key, batch)
        if not self._may_create:
            self._reader.set_xcom(self._monitor, REPORT_KEY, record.without_lines)
            return
        if record.arguments != self._arguments:
            description = f"The arguments of the callbacks of SLA monitor {self._monitor.dag_id}"
            self._variables.set(self._secrets_key, dump_arguments(record.arguments), description)
            self._arguments = record.arguments
        base = self._base
        self._base = None  # If a write raises, the stored base is unknown, and the next save writes the whole record.
        if base and (changes := base.changes_to(record.whole)):
            self._write(self._changes_key, changes)
        else:
            packed = pack(record.whole)
            self._write(self._key, packed)
            base = BaseRecord.of(packed, record.whole)
            if base.is_large and self._changes_key not in self._last_seen:
                self._read(self._changes_key)  # From now on, another writer's changes must be noticed too.
        self._reader.set_xcom(self._monitor, REPORT_KEY, record.report)
        self._base = base

    def _check_for_other_writers(self) -> None:
        for key, seen in self._last_seen.items():
            if (stored := self._variables.get(key, None)) == seen:
                continue
            if stored not in self._before_and_after_write.get(key, ()) and _is_a_record(stored):
                raise Overtaken
            # The Variable was deleted or damaged, or a write raised. This process has all of it, and writes it anew.
            self._last_seen[key] = stored
            self._base = None

    def _write(self, key: str, packed: str) -> None:
        self._before_and_after_write[key] = self._last_seen.get(key), packed
        self._variables.set(key, packed, f"The state of SLA monitor {self._monitor.dag_id}")
        self._last_seen[key] = packed


def _is_a_record(packed: str | None) -> bool:
    with contextlib.suppress(DamagedError), reading("record"):
        return bool(packed and format_of("record", unpack(packed)))
    return False


def store_for(plan: Plan, reader: StateReader, key: WatcherKey, variables: Any, *, on_worker: bool) -> RecordStore:
    if plan.is_monitor:
        return MonitorStore(reader, key, variables, may_create=not (on_worker and has_teams()))
    if plan.options.needs_failure_callback and not DAG_CALLBACKS_CAN_READ_TASKS:
        return MirroredStore(reader, key, variables, keep_spare=True)
    return XComStore(reader, key, variables, keep_spare=plan.options.starts_on_worker or XCOMS_BELONG_TO_AN_ATTEMPT)
