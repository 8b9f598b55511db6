"""Drives ``sla-triggers redeliver`` for one record: in the command's own process, straight on the database."""

from __future__ import annotations

from typing import Any

from sla_triggers.adapters.outside_tasks import accessors, database_variables
from sla_triggers.adapters.secrets import redact
from sla_triggers.adapters.states.base import WatcherKey
from sla_triggers.adapters.states.database import DatabaseReader
from sla_triggers.adapters.states.snapshots import read_runs
from sla_triggers.adapters.variables import update_incidents
from sla_triggers.formats.record import REPORT_KEY, dump_record, load_record
from sla_triggers.model.choices import Place
from sla_triggers.model.record import Record
from sla_triggers.runtime.callbacks.context import stand_in_context
from sla_triggers.runtime.callbacks.on_worker import attempt_on_worker
from sla_triggers.runtime.declared import DeclaredWatcher
from sla_triggers.runtime.driving import drive
from sla_triggers.watch.loop import WatchLoop
from sla_triggers.watch.messages import Deliver, Load, Loaded, ReadRuns, Save, Start, StartReason, UpdateIncidents, Work


class RedeliveryDriver:
    def __init__(self, watcher: DeclaredWatcher, key: WatcherKey, *, is_still_watched: bool) -> None:
        self._watcher, self._key, self._is_still_watched = watcher, key, is_still_watched
        self._reader, self._variables = DatabaseReader(), database_variables()

    def run(self, log: Any) -> Record:
        loop = WatchLoop(self._watcher.plan, Start(Place.WORKER, StartReason.REDELIVERY), redact)
        drive(loop, self._perform, log)
        assert loop.record is not None
        return loop.record

    def _perform(self, request: Work) -> Any:
        match request:
            case Load():
                stored = self._stored()
                return Loaded(stored.run, stored, is_still_watched=self._is_still_watched)
            case Deliver(alert, run):
                context = stand_in_context(self._watcher.task, run) | accessors()
                return attempt_on_worker(self._watcher.callback(request), alert, run, context)
            case ReadRuns():
                return read_runs(self._reader, request)
            case UpdateIncidents():
                return update_incidents(self._variables, request)
            case Save(record) if self._is_still_watched or self._watcher.plan.monitor:  # All else is the watcher's.
                return self._mark_delivered(load_record(record.report))
            case Save(record):
                return self._reader.set_xcom(self._key, REPORT_KEY, record.report)
        raise NotImplementedError(request)

    def _mark_delivered(self, record: Record) -> None:
        before = self._reader.get_xcom(self._key, REPORT_KEY)
        stored = load_record(before)
        stored.adopt_deliveries(record)
        after = dump_record(stored)
        if stored.monitor:  # Its open results are worked out from a state that the XCom does not have.
            after["monitor"]["results"] = before["monitor"]["results"]
        self._reader.set_xcom(self._key, REPORT_KEY, after)

    def _stored(self) -> Record:
        return load_record(self._reader.get_xcom(self._key, REPORT_KEY))
