"""Drives ``sla-triggers redeliver`` for one record: in the command's own process, straight on the database."""

from __future__ import annotations

from typing import Any

from sla_triggers.adapters.outside_tasks import database_variables, template_accessors
from sla_triggers.adapters.secrets import redact
from sla_triggers.adapters.tables import write_xcom
from sla_triggers.adapters.variables import update_backlog
from sla_triggers.facts.snapshot import WatcherKey
from sla_triggers.loop.loop import WatchLoop
from sla_triggers.loop.requests import (
    Deliver,
    Load,
    Loaded,
    Operation,
    ReadSilences,
    Save,
    Start,
    StartReason,
    UpdateBacklog,
)
from sla_triggers.loop.source import Redelivery
from sla_triggers.record.handover import after_redelivery
from sla_triggers.record.record import Record
from sla_triggers.record.report import REPORT_KEY
from sla_triggers.runtime.callbacks.context import stand_in_context
from sla_triggers.runtime.callbacks.on_worker import attempt_on_worker
from sla_triggers.runtime.declared import DeclaredWatcher
from sla_triggers.runtime.driving import drive
from sla_triggers.spec.choices import Place


class RedeliveryDriver:
    def __init__(self, watcher: DeclaredWatcher, key: WatcherKey, record: Record) -> None:
        self._watcher, self._key, self._record = watcher, key, record
        self._variables = database_variables()

    def run(self, log: Any) -> Record:
        loop = WatchLoop(Redelivery, self._watcher.plan, Start(Place.WORKER, StartReason.REDELIVERY), redact)
        drive(loop, self._perform, log)
        change = after_redelivery(self._record).apply
        update_backlog(self._variables, UpdateBacklog(self._record.watched_dag_id, change))
        return self._record

    def _perform(self, request: Operation[Any]) -> Any:
        match request:
            case Load():
                return Loaded(self._record.run, self._record)
            case Deliver(alert, run):
                context = stand_in_context(self._watcher.task, run) | template_accessors()
                return attempt_on_worker(self._watcher.callback(request), alert, run, context)
            case ReadSilences():  # Someone is asking for it by hand, so nothing holds it.
                return []
            case Save(record):
                return write_xcom(self._key, REPORT_KEY, record.report)
        raise NotImplementedError(request)
