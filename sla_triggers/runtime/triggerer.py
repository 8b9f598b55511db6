"""Drives a watcher in the triggerer. All its requests to Airflow go through the shared poller."""

from __future__ import annotations

from collections.abc import Awaitable
from typing import Any

from sla_triggers.adapters.classes import Variable
from sla_triggers.adapters.record_store import RecordStore
from sla_triggers.adapters.runs import run_facts
from sla_triggers.adapters.secrets import redact
from sla_triggers.adapters.states.base import WatcherKey
from sla_triggers.model.plan import Plan
from sla_triggers.runtime.callbacks.context import alert_context
from sla_triggers.runtime.callbacks.in_triggerer import attempt_in_triggerer, find_target
from sla_triggers.runtime.driving import drive_async
from sla_triggers.runtime.poller import shared_poller
from sla_triggers.watch.loop import WatchLoop
from sla_triggers.watch.messages import Deliver, End, HandOff, ImportCallback, Load, Loaded, Read, Save, Start, Work


class TriggererDriver:
    def __init__(self, plan: Plan, start: Start, task_instance: Any) -> None:
        self._plan, self._start, self._task_instance = plan, start, task_instance
        self._poller = shared_poller()
        key = WatcherKey(task_instance.dag_id, task_instance.run_id, task_instance.task_id)
        self._store = RecordStore(self._poller.reader, key, Variable, keep_spare=plan.options.starts_on_worker)

    async def run(self, log: Any) -> HandOff | End:
        return await drive_async(WatchLoop(self._plan, self._start, redact), self._begin, log)

    def _begin(self, request: Work) -> Awaitable[Any]:
        match request:
            case Load():
                return self._poller.load(self._load)
            case Read():
                return self._poller.look(request)
            case Save(record):
                return self._poller.save(lambda: self._store.save(record))
            case ImportCallback(recipient):
                return find_target(str(recipient.path))
            case Deliver(alert, run, _, recipient):
                return attempt_in_triggerer(recipient, alert_context(alert, run))
        raise NotImplementedError(request)

    def _load(self) -> Loaded:
        stored, reader = self._store.load(), self._poller.reader
        # Airflow 3 tells a trigger about its run only if the task started here.
        if stored and self._start.deferred_at:
            run = stored.run
        else:
            dag_run = reader.read_own_run(self._task_instance)
            run = run_facts(dag_run, self._task_instance.task_id, self._plan.companion_of)
        return Loaded(run, stored, reader.can_tell_times(run))
