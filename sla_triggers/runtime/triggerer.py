"""Drives a watcher in the triggerer. All its requests to Airflow go through the shared poller."""

from __future__ import annotations

import asyncio
import logging
from collections import defaultdict, deque
from collections.abc import Awaitable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

from sla_triggers.adapters import clock
from sla_triggers.adapters.classes import Variable
from sla_triggers.adapters.monitor_store import store_for
from sla_triggers.adapters.runs import run_from_dag_run
from sla_triggers.adapters.urls import link
from sla_triggers.facts.metadata import Query
from sla_triggers.facts.snapshot import NEVER, Run, WatcherKey
from sla_triggers.loop.requests import (
    Ask,
    AwaitLook,
    Compute,
    Deliver,
    End,
    FileResults,
    HandOff,
    Heartbeat,
    ImportCallback,
    Load,
    Loaded,
    Operation,
    OwnTask,
    Read,
    ReadOwnTask,
    ReadSilences,
    Save,
    Start,
    UpdateBacklog,
    UpdateHistory,
)
from sla_triggers.monitor.edits import last_good_plan
from sla_triggers.record.stored_plan import IN_XCOM, PLAN_KEY, join_plan, unpack_plan
from sla_triggers.runtime.callbacks.context import alert_context, heartbeat_context
from sla_triggers.runtime.callbacks.in_triggerer import attempt_in_triggerer, find_target
from sla_triggers.runtime.driving import drive_async, loop_for, perform_blocking, sleep_until
from sla_triggers.runtime.metadata import MetadataClient
from sla_triggers.runtime.poller import shared_poller
from sla_triggers.runtime.shared_listings import can_be_shared
from sla_triggers.runtime.silences import read_silences

#: In seconds. Long, since the watchers of a busy hour all ask at once.
_HISTORY_TIMEOUT = 120
_TASKS_IN_LARGE_DAG = 100
#: No other triggerer can have had a watcher, and have lost it, this soon after its run began.
_TOO_SOON_FOR_A_RESTART = timedelta(seconds=10)
#: The watchers that have lately begun here. Airflow can start a trigger again just after it has fired.
_recently_begun: deque[WatcherKey] = deque(maxlen=2_000)
#: By a monitor's DAG id: what it keeps while it visits a worker, and from one of its runs to the next.
_monitor_caches: dict[str, dict[str, Any]] = defaultdict(dict)


class TriggererDriver:
    """:param dag_run: Airflow's run, if Airflow has given it to the trigger."""

    def __init__(self, packed_plan: str, start: Start, task_instance: Any, dag_run: Any = None) -> None:
        self._packed_plan, self._start = packed_plan, start
        self._task_instance, self._dag_run = task_instance, dag_run
        self._run: Run | None = None
        self._poller = shared_poller()
        self._key = WatcherKey(task_instance.dag_id, task_instance.run_id, task_instance.task_id)
        #: A monitor names its own Connection. Watchers share the poller's client.
        self._own_client: MetadataClient | None = None

    async def run(self, log: Any) -> HandOff | End:
        reader, packed = self._poller.reader, self._packed_plan
        if packed.startswith(IN_XCOM):
            packed = await self._poller.load(lambda: join_plan(reader.get_xcom(self._key, PLAN_KEY), self._packed_plan))
        self._plan = unpack_plan(packed)
        self._store = store_for(self._plan, reader, self._key, Variable, on_worker=False)
        result = await self._drive(log)
        if result.stand_by:
            self._start = self._start.standby_after(result)
            self._poller.detach(self._stand_by())
        return result

    async def _drive(self, log: Any) -> HandOff | End:
        try:
            is_large = self._plan.is_monitor or len(self._plan.upstream) > _TASKS_IN_LARGE_DAG
            step = self._poller.step if is_large else self._poller.turns.take
            return await drive_async(loop_for(self._plan, self._start), self._begin, log, step=step)
        finally:
            if self._own_client:
                self._poller.in_metadata_thread(self._own_client.close)

    async def _stand_by(self) -> None:
        # The task's own log is closed once its trigger has fired.
        log = logging.getLogger(__name__)
        try:
            await self._drive(log)
        except Exception:
            log.exception("Nothing watches for %s until it gets a worker.", self._key)

    def _begin(self, request: Operation[Any]) -> Awaitable[Any]:
        match request:
            case Read():
                return self._poller.look(request)
            case Ask(queries, within) if within:
                return self._ask_within(queries, within)
            case Ask(queries):
                return self._poller.in_metadata_thread(partial(self._ask, queries))
            case AwaitLook(after, deadline):
                return sleep_until(min(clock.now() + after, deadline or NEVER))
            case ReadSilences():
                return read_silences()
            case Compute(computation):
                return self._poller.compute(computation)
            case ImportCallback(recipient):
                return find_target(str(recipient.path))
            case Deliver(alert, run, _, recipient):
                return attempt_in_triggerer(recipient, alert_context(alert, run))
            case Heartbeat(recipient, run):
                return attempt_in_triggerer(recipient, heartbeat_context(run))
        return self._begin_blocking(request)

    def _ask(self, queries: Sequence[Query[Any]]) -> list[Any]:
        return (self._own_client or self._poller.client).ask(queries)

    def _ask_within(self, queries: Sequence[Query[Any]], limit: timedelta) -> Awaitable[Any]:
        if not self._own_client and can_be_shared(queries):
            return asyncio.wait_for(self._poller.listings.ask(queries, limit), limit.total_seconds())
        stop_at = clock.now() + limit

        def ask() -> list[Any]:
            if clock.now() >= stop_at:  # In a burst, requests that nobody waits for must not hold up the rest.
                raise TimeoutError
            return self._ask(queries)

        return asyncio.wait_for(self._poller.in_metadata_thread(ask), limit.total_seconds())

    def _begin_blocking(self, request: Operation[Any]) -> Awaitable[Any]:
        poller, store = self._poller, self._store
        match request:
            case Load():
                is_retry = not self._start.deferred_at and self._task_instance.try_number > 1
                submit = poller.in_variables_thread if store.load_needs_variable(is_retry=is_retry) else poller.load
                return submit(partial(self._load, is_retry))
            case Save(record):
                # Until a miss is saved, a restart would repeat it, so that does not wait behind the other saves.
                submit = poller.load if record.missed else poller.save
                if store.save_needs_variable(record):
                    submit = poller.in_variables_thread
                return submit(partial(self._save, request))
            case ReadOwnTask():
                submit = poller.in_variables_thread if store.load_needs_variable(is_retry=False) else poller.load
                return submit(self._own_task)
        call = partial(perform_blocking, poller.reader, request, on_worker=False)
        if isinstance(request, UpdateHistory):
            return asyncio.wait_for(poller.in_variables_thread(call), _HISTORY_TIMEOUT)
        return (
            poller.in_variables_thread(call) if isinstance(request, (UpdateBacklog, FileResults)) else poller.save(call)
        )

    def _load(self, is_retry: bool) -> Loaded:
        reader = self._poller.reader
        # Airflow 3 tells a trigger about its run only if the task started here.
        run = None if self._start.deferred_at else self._own_run()
        is_young = run and not (run.cleared or is_retry) and clock.now() - run.started_at < _TOO_SOON_FOR_A_RESTART
        stored = self._store.load(is_retry=is_retry, is_new=bool(is_young) and self._key not in _recently_begun)
        _recently_begun.append(self._key)
        run = run or (stored.run if stored else self._own_run())
        if self._plan.is_monitor:
            self._own_client = MetadataClient(last_good_plan(self._plan, stored).conn_id)
        else:
            self._poller.note_run(run)
        cache = _monitor_caches[run.dag_id] if self._plan.is_monitor else {}
        return Loaded(run, stored, reader.times_of(run), link=link, kept=cache)

    def _own_run(self) -> Run:
        if self._run is None:
            dag_run = self._dag_run or self._poller.reader.read_own_run(self._task_instance)
            self._run = run_from_dag_run(dag_run, self._task_instance.task_id, self._plan.companion_of)
            self._dag_run = None  # Airflow's object takes a tenth of a waiting watcher's memory.
        return self._run

    def _own_task(self) -> OwnTask:
        dag_id, run_id, task_id = self._key
        snapshot = self._poller.reader.take_snapshots(dag_id, [run_id], [task_id], run_states=False)[run_id]
        instances = snapshot.tasks.get(task_id)
        return OwnTask(instances[0].state if instances else None, self._store.is_unchanged())

    def _save(self, request: Save) -> OwnTask | None:
        if request.only_if_awaiting_worker and not (own_task := self._own_task()).awaits_worker(self._start):
            return own_task
        self._store.save(request.record)
        return None
