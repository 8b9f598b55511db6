"""Drives a watcher on a worker, where the DAG file's own objects are at hand."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import Any

from sla_triggers.adapters.classes import Variable
from sla_triggers.adapters.dags import rescheduling_tasks
from sla_triggers.adapters.record_store import RecordStore
from sla_triggers.adapters.runs import run_facts
from sla_triggers.adapters.secrets import redact
from sla_triggers.adapters.states import state_reader
from sla_triggers.adapters.states.base import WatcherKey
from sla_triggers.adapters.states.snapshots import take_snapshots
from sla_triggers.model.snapshot import Instance, Snapshot
from sla_triggers.runtime.callbacks.on_worker import attempt_on_worker
from sla_triggers.runtime.declared import DeclaredWatcher
from sla_triggers.runtime.driving import drive
from sla_triggers.watch.loop import WatchLoop
from sla_triggers.watch.messages import (
    Deliver,
    End,
    HandOff,
    Load,
    Loaded,
    Read,
    ReadTimes,
    ResolveDeadline,
    Save,
    Start,
    StartReason,
    Work,
)

#: Exact times cost a request per task instance, so one look spends at most this many seconds on them.
_TIME_FOR_TIMES = 60


class WorkerDriver:
    def __init__(self, watcher: DeclaredWatcher, start: Start, context: Any) -> None:
        self._watcher, self._start, self._context = watcher, start, context
        self._reader = state_reader()
        self._run = run_facts(context["dag_run"], watcher.task.task_id, watcher.plan.companion_of)
        key = WatcherKey(self._run.dag_id, self._run.run_id, self._run.watcher_id)
        self._store = RecordStore(self._reader, key, Variable, keep_spare=watcher.plan.options.starts_on_worker)

    def run(self, log: Any) -> HandOff | End:
        return drive(WatchLoop(self._watcher.plan, self._start, redact), self._perform, log)

    def _perform(self, request: Work) -> Any:
        match request:
            case Load() if self._start.reason == StartReason.LOCAL_TEST:
                return Loaded(self._run, None)
            case Load():
                stored = self._store.load(is_retry=self._context["ti"].try_number > 1)
                return Loaded(self._run, stored, self._reader.can_tell_times(self._run))
            case ResolveDeadline(name):
                return self._watcher.resolve(name, self._context)
            case Read(dag_id, run_id):
                return take_snapshots(
                    self._reader, dag_id, [run_id], request.all_tasks, run_states=request.with_run_state
                )[run_id]
            case ReadTimes():
                return self._with_times(request)
            case Deliver(alert, run):
                return attempt_on_worker(self._watcher.callback(request), alert, run, self._context)
            case Save(record):
                return self._store.save(record)
        raise NotImplementedError(request)

    def _with_times(self, request: ReadTimes) -> Snapshot:
        stop_at, rescheduling = time.monotonic() + _TIME_FOR_TIMES, rescheduling_tasks(self._watcher.watched_dag)

        def timed(instance: Instance) -> Instance:
            if instance.state in (None, "scheduled", "queued") or time.monotonic() > stop_at:
                return instance
            exact = self._reader.with_times(request.dag_id, request.run, instance)
            return exact._replace(start_is_first=exact.start_is_first and instance.task_id not in rescheduling)

        tasks = {
            task_id: list(map(timed, instances)) if task_id in request.task_ids else instances
            for task_id, instances in request.snapshot.tasks.items()
        }
        return replace(request.snapshot, tasks=tasks)
