"""
Sends what a watcher owes when its run fails without it.

``dagrun_timeout`` and fail-fast skip the watcher, and a failure upstream keeps it from starting. Airflow then calls
nothing of the task's, but it does call the DAG's ``on_failure_callback``, once, in the DAG processor.
"""

from __future__ import annotations

import logging
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

from sla_triggers.adapters import clock
from sla_triggers.adapters.classes import Variable
from sla_triggers.adapters.record_store import MirroredStore, RecordStore
from sla_triggers.adapters.runs import is_local_test
from sla_triggers.adapters.secrets import redact
from sla_triggers.adapters.variables import read_backlog
from sla_triggers.facts.metadata import CannotRead
from sla_triggers.facts.snapshot import Times
from sla_triggers.loop.requests import End, Load, Loaded, Read, Save, StartReason, UpdateBacklog, Work
from sla_triggers.record.backlog import Backlog, UnfinishedRecord
from sla_triggers.record.handover import Update
from sla_triggers.record.stored_record import load_watcher_record
from sla_triggers.runtime.callbacks.context import stand_in_context
from sla_triggers.runtime.declared import DeclaredWatcher
from sla_triggers.runtime.worker import WorkerDriver
from sla_triggers.text.masking import describe_error


@dataclass(frozen=True)
class SendWhatIsOwed:
    """The DAG's failure callback for one watcher."""

    task_id: str

    def __call__(self, context: Any) -> None:
        if is_local_test(context):
            return
        watcher, log = DeclaredWatcher(context["dag"].get_task(self.task_id)), logging.getLogger(__name__)
        try:
            result = FailedRunDriver(watcher, StartReason.RUN_FAILED, None, context).run(log)
            why = None if isinstance(result, End) else "its record is out of reach"
        except Exception as error:
            why = describe_error(error, redact)
        if why:
            FailedRunDriver(watcher, StartReason.OWN_ERROR, f"the run failed, and {why}", context).run(log)


class FailedRunDriver(WorkerDriver):
    def __init__(self, watcher: DeclaredWatcher, reason: StartReason, detail: str | None, context: Any) -> None:
        # Airflow 3 gives only the run's id when it finds no task instance to make a context from.
        self._knows_run = "dag_run" in context
        if not self._knows_run:
            unknown = dict.fromkeys(("start_date", "run_after", "logical_date", "clear_number"))
            dag_run = SimpleNamespace(
                dag_id=watcher.task.dag_id, run_id=context["run_id"], run_type="manual", **unknown
            )
            context = {"dag_run": dag_run}
        super().__init__(watcher, reason, detail, context)
        if not self._knows_run:
            self._context = stand_in_context(watcher.task, self._run)

    def _perform(self, request: Work) -> Any:
        if self._start.reason == StartReason.OWN_ERROR and isinstance(request, (Load, Save)):
            return Loaded(self._run, None) if isinstance(request, Load) else None
        if isinstance(request, Read) and isinstance(self._store, MirroredStore):
            raise CannotRead("this Airflow tells a DAG's callback no task states")
        if not isinstance(request, Save):
            return super()._perform(request)
        # Airflow 3 lets this process write no XCom, so the DAG's next watcher copies the record there.
        note = UnfinishedRecord(self._key, clock.now(), request.record.report)
        self._perform(
            UpdateBacklog(self._key.dag_id, partial(Update(Backlog(unfinished=(note,))).apply, note.noted_at))
        )
        assert isinstance(self._store, RecordStore)
        return self._store.drop_spare()

    def _load(self) -> Loaded:
        store, run = self._store, self._watcher.with_schedule(self._run)
        stored = store.load_without_xcoms(run) if isinstance(store, MirroredStore) else store.load(is_retry=True)
        report = read_backlog(Variable, run.dag_id).report_of(self._key)
        if report and (earlier := load_watcher_record(report)).replaces(stored):
            stored = earlier
        run = stored.run if stored and not self._knows_run else run
        # Durations cannot be read here.
        return Loaded(run, stored, Times.EXACT if self._reader.times_of(run) == Times.EXACT else Times.NOTHING)
