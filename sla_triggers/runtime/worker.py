"""Drives a watcher on a worker, where the DAG file's own objects are at hand."""

from __future__ import annotations

import contextlib
import time
from dataclasses import replace
from typing import Any

from sla_triggers.adapters import config
from sla_triggers.adapters.classes import Variable
from sla_triggers.adapters.dags import single_try_tasks
from sla_triggers.adapters.monitor_store import store_for
from sla_triggers.adapters.record_store import ErrorStore
from sla_triggers.adapters.runs import run_from_dag_run
from sla_triggers.adapters.states import state_reader
from sla_triggers.adapters.urls import link
from sla_triggers.adapters.variables import read_silences
from sla_triggers.adapters.version import RETRIES_KILLED_TASKS, TASKS_CAN_TELL_WHO_STARTED_A_RUN
from sla_triggers.facts.metadata import CannotRead, WasStartedByTask
from sla_triggers.facts.snapshot import Instance, Snapshot, Times
from sla_triggers.loop.requests import (
    Ask,
    Compute,
    Deliver,
    End,
    HandOff,
    Load,
    Loaded,
    Operation,
    Read,
    ReadSilences,
    ReadTimes,
    ResolveDeadline,
    Save,
    Start,
    StartReason,
)
from sla_triggers.record.record import Record
from sla_triggers.record.stored_plan import LARGEST_IN_KWARGS, PLAN_KEY, split_plan
from sla_triggers.runtime.callbacks.on_worker import attempt_on_worker
from sla_triggers.runtime.declared import DeclaredWatcher
from sla_triggers.runtime.driving import drive, loop_for, perform_blocking
from sla_triggers.runtime.metadata import ask_and_wait
from sla_triggers.runtime.time_limit import OutOfTime, time_limit
from sla_triggers.spec.choices import Place

#: Exact times cost a request per task instance, so one look spends at most this many seconds on them.
_MOST_SECONDS_FOR_TIMES = 60


class WorkerDriver:
    def __init__(self, watcher: DeclaredWatcher, reason: StartReason, detail: str | None, context: Any) -> None:
        self._watcher, self._context = watcher, context
        self._reader = state_reader()
        self._run = run_from_dag_run(context["dag_run"], watcher.task.task_id, watcher.plan.companion_of)
        retry_for = config.retry_for_or_default()
        self._start = Start(
            Place.WORKER,
            reason,
            detail,
            retry_for=retry_for,
            run_started_at=self._run.started_at,
            is_retried_if_killed=RETRIES_KILLED_TASKS,
        )
        self._key = self._run.watcher
        self._store = store_for(watcher.plan, self._reader, self._key, Variable, on_worker=True)

    def run(self, log: Any) -> HandOff | End:
        return drive(loop_for(self._watcher.plan, self._start), self._perform, log)

    def fit_plan_into_trigger(self, packed_plan: str) -> str:
        """Return what the trigger is to carry. The rest of a plan that is too large for its kwargs goes in an XCom."""
        if len(packed_plan) <= LARGEST_IN_KWARGS:
            return packed_plan
        in_xcom, in_trigger = split_plan(packed_plan)
        self._reader.set_xcom(self._key, PLAN_KEY, in_xcom)
        return in_trigger

    def _perform(self, request: Operation[Any]) -> Any:
        match request:
            case Load():
                return self._load()
            case ResolveDeadline(name):
                return self._watcher.resolve(name, self._context)
            case Read(dag_id, run_id):
                run_states = request.with_run_state
                return self._reader.take_snapshots(dag_id, [run_id], request.all_tasks, run_states=run_states)[run_id]
            case ReadTimes():
                is_exact = self._reader.times_of(request.run) == Times.EXACT
                return self._with_times(request) if is_exact else self._with_durations(request)
            case Ask():
                return self._ask(request)
            case ReadSilences():
                return read_silences(Variable)
            case Compute(computation):
                return computation()
            case Deliver(alert, run):
                return attempt_on_worker(self._watcher.callback(request), alert, run, self._context)
            case Save(record):
                return self._store.save(record)
        return perform_blocking(self._reader, request, on_worker=True)

    def _ask(self, request: Ask) -> list[Any]:
        try:
            with time_limit(request.within.total_seconds()) if request.within else contextlib.nullcontext():
                return ask_and_wait(self._watcher.plan.conn_id, request.queries)
        except OutOfTime:
            raise TimeoutError from None

    def _load(self) -> Loaded:
        run = self._watcher.with_schedule(self._run)
        if self._start.reason == StartReason.LOCAL_TEST:
            return Loaded(run, None)
        stored = self._store.load(is_retry=self._context["ti"].try_number > 1)
        # Who triggered a manual run matters only to a time of day, and finding out can cost a query.
        deadline_needs_a_worker = any(rule.deadline_needs_a_worker for rule in self._watcher.plan.rules)
        if run.run_type == "manual" and deadline_needs_a_worker and self._was_started_by_a_task(stored):
            run = replace(run, run_type="operator_triggered")
        is_retrying = stored and stored.outbox.undelivered
        next_run_at = self._watcher.next_run_at(run) if is_retrying else None
        return Loaded(run, stored, self._reader.times_of(run), next_run_at, link)

    def _was_started_by_a_task(self, stored: Record | None) -> bool:
        if stored:
            return stored.run.run_type == "operator_triggered"
        if self._reader.was_started_by_a_task(self._context["dag_run"]):
            return True
        if TASKS_CAN_TELL_WHO_STARTED_A_RUN:
            return False
        try:
            (answer,) = self._ask(Ask((WasStartedByTask(self._run.dag_id, self._run.run_id),)))
        except CannotRead:  # A guess that a task started the run would page for each repair by hand.
            return False
        return bool(answer)

    def _with_times(self, request: ReadTimes) -> Snapshot:
        stop_at = time.monotonic() + _MOST_SECONDS_FOR_TIMES

        def timed(instance: Instance) -> Instance:
            if instance.state in (None, "scheduled", "queued") or time.monotonic() > stop_at:
                return instance
            return self._reader.with_times(request.dag_id, request.run, instance)

        # The last tasks go first: if the time runs out, they are the ones that can prove a miss.
        parents = {parent for task in self._watcher.watched_dag.tasks for parent in task.upstream_task_ids}
        tasks = dict(request.snapshot.tasks)
        for task_id in sorted(request.task_ids & tasks.keys(), key=parents.__contains__):
            tasks[task_id] = list(map(timed, tasks[task_id]))
        return replace(request.snapshot, tasks=tasks)

    def _with_durations(self, request: ReadTimes) -> Snapshot:
        durations = self._reader.read_durations(request.dag_id, request.run)
        single_try = single_try_tasks(self._watcher.watched_dag)

        def timed(instance: Instance) -> Instance:
            duration = durations.get((instance.task_id, instance.map_index, instance.state))
            return instance._replace(duration=duration, start_is_first=instance.task_id in single_try)

        tasks = {task_id: list(map(timed, instances)) for task_id, instances in request.snapshot.tasks.items()}
        return replace(request.snapshot, tasks=tasks)


class ErrorDriver(WorkerDriver):
    """Tells people that a watcher or a monitor cannot go on."""

    def __init__(self, watcher: DeclaredWatcher, why: str, context: Any) -> None:
        # A monitor comes back every minute, so it retries its callbacks as it does when its trigger fails.
        reason = StartReason.TRIGGER_FAILED if watcher.plan.is_monitor else StartReason.OWN_ERROR
        super().__init__(watcher, reason, why, context)
        self._store = ErrorStore(self._reader, self._key)

    def _load(self) -> Loaded:
        return Loaded(self._run, self._store.load())
