"""
Sends what a watcher owes when its run fails without it.

``dagrun_timeout`` and fail-fast skip the watcher, and a failure upstream keeps it from starting. Airflow then calls
nothing of the task's, but it does call the DAG's ``on_failure_callback``, once, in the DAG processor.
"""

from __future__ import annotations

import logging
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from sla_triggers.adapters.classes import Variable
from sla_triggers.adapters.record_store import DagCallbackStore, MirroredStore, RecordStore, XComStore
from sla_triggers.adapters.runs import is_local_test
from sla_triggers.adapters.secrets import redact
from sla_triggers.adapters.urls import link
from sla_triggers.facts.metadata import CannotRead
from sla_triggers.facts.snapshot import Times
from sla_triggers.loop.requests import End, Loaded, Operation, Read, StartReason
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
            identity = {"dag_id": watcher.task.dag_id, "run_id": context["run_id"]}
            context = {"dag_run": SimpleNamespace(**identity, run_type="manual", **unknown)}
        super().__init__(watcher, reason, detail, context)
        if not self._knows_run:
            self._context = stand_in_context(watcher.task, self._run)
        assert isinstance(self._store, XComStore)
        # A store is mirrored in a Variable only on an Airflow whose DAG callbacks can read nothing else.
        self._can_read_states = not isinstance(self._store, MirroredStore)
        is_after_error = reason == StartReason.OWN_ERROR
        self._store = RecordStore() if is_after_error else DagCallbackStore(self._store, self._run, Variable)

    def _perform(self, request: Operation[Any]) -> Any:
        if isinstance(request, Read) and not self._can_read_states:
            raise CannotRead("this Airflow tells a DAG's callback no task states")
        return super()._perform(request)

    def _load(self) -> Loaded:
        if self._start.reason == StartReason.OWN_ERROR:
            return Loaded(self._run, None)
        stored = self._store.load()
        run = stored.run if stored and not self._knows_run else self._watcher.with_schedule(self._run)
        # Durations cannot be read here.
        times = Times.EXACT if self._reader.times_of(run) == Times.EXACT else Times.NOTHING
        return Loaded(run, stored, times, link=link)
