"""
The one route from all the watchers of a triggerer to Airflow.

A triggerer serves one request at a time, for everyone's triggers, so the order matters: looks at a deadline go first,
routine looks get a fixed share, and loading and saving records fills the rest. Looks at one DAG share a read.
While Airflow's metadata can be read, the looks need none of that, and ``shared_reads.py`` answers them.

Requests are made by the poller's own task, which nobody cancels: on Airflow 3.0 and 3.1, cancelling a request in
flight kills the triggerer. All times here are in seconds.
"""

from __future__ import annotations

import asyncio
import contextvars
import gc
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple, TypeVar

from asgiref.sync import sync_to_async

from sla_triggers.adapters.states import state_reader
from sla_triggers.adapters.states.base import StateReader
from sla_triggers.facts.snapshot import Run, Snapshot
from sla_triggers.loop.requests import Read
from sla_triggers.runtime.looks import Look, sleep_unless_woken, unanswered
from sla_triggers.runtime.metadata import WatchersClient
from sla_triggers.runtime.shared_listings import SharedListings
from sla_triggers.runtime.shared_reads import SharedReads
from sla_triggers.runtime.turns import Turns

T = TypeVar("T")

#: Routine looks take at most this share of the time, and this many reads a second: about a tenth of a core.
ROUTINE_SHARE = 0.1
ROUTINE_READS_PER_SECOND = 4
_LONGEST_ROUTINE_PAUSE = 15
#: No other request begins this close to a deadline, unless it has already waited for ``_LONGEST_WAIT``.
_DEADLINE_MARGIN = 0.15
_LONGEST_WAIT = 5.0
_METADATA_THREADS = 16
#: One each for a read at a deadline, a routine read and a trial.
_SHARED_READ_THREADS = 3


class _Job(NamedTuple):
    call: Callable[[], Any]
    queued_at: float
    answer: asyncio.Future[Any]


class Poller:
    def __init__(self, reader: StateReader, client: WatchersClient) -> None:
        self.reader, self.client = reader, client
        self._looks: list[Look] = []
        self._urgent_jobs: deque[_Job] = deque()
        self._other_jobs: deque[_Job] = deque()
        self._variables_jobs: asyncio.Queue[_Job] = asyncio.Queue()
        self._routine_allowed_at = 0.0
        self._new_request = asyncio.Event()
        self.loop = asyncio.get_running_loop()
        # The poller has a thread of its own, because every other trigger's blocking calls share asgiref's default one.
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="sla-poller")
        self._variables_thread = ThreadPoolExecutor(1, thread_name_prefix="sla-variables")
        self._compute_thread = ThreadPoolExecutor(1, thread_name_prefix="sla-forecasts")
        self._large_loops_thread = ThreadPoolExecutor(1, thread_name_prefix="sla-judge")
        self._metadata_threads = ThreadPoolExecutor(_METADATA_THREADS, thread_name_prefix="sla-metadata")
        self._detached: set[asyncio.Future[Any]] = set()
        # Requests for the details of alerts can hang in every metadata thread, so the looks have other threads.
        read_threads = ThreadPoolExecutor(_SHARED_READ_THREADS, thread_name_prefix="sla-reads")
        self.turns = Turns()
        self._shared = SharedReads(client, partial(self._in_threads, read_threads), self._add_looks, self.turns)
        self.listings = SharedListings(lambda queries: self.in_metadata_thread(partial(client.ask, queries)))
        for serve in (self._serve, self._serve_variables, self.listings.serve):
            self.detach(serve())
        self.detach(self._shared.serve_deadlines())
        self.detach(self._shared.serve_routine_looks())

    def note_run(self, run: Run) -> None:
        """Tell of a watcher's own run. Any thread may call this."""
        self._shared.known_runs.append(run)

    def look(self, request: Read) -> asyncio.Future[Snapshot]:
        """The answer can come early, with another watcher's. Cancelling the future is safe."""
        look = Look(request)
        if self._shared.is_usable:
            self._shared.take(look)
        else:
            self._add_looks([look])
        return look.answer

    def load(self, call: Callable[[], T]) -> asyncio.Future[T]:
        """Make a blocking call with the priority of a load: after the looks, but before any ``save``."""
        return self._queue(self._urgent_jobs, call)

    def save(self, call: Callable[[], T]) -> asyncio.Future[T]:
        """Make a blocking call with the priority of a save, which is the lowest."""
        return self._queue(self._other_jobs, call)

    def in_variables_thread(self, call: Callable[[], T]) -> asyncio.Future[T]:
        """Make a blocking call that uses Variables. A secrets backend can be slow, so these have their own thread."""
        job = _Job(call, time.time(), self.loop.create_future())
        self._variables_jobs.put_nowait(job)
        return job.answer

    def in_metadata_thread(self, call: Callable[[], T]) -> asyncio.Future[T]:
        """Make a blocking call to the API server or the database. One that hangs holds up no other trigger."""
        return self._in_threads(self._metadata_threads, call)

    def compute(self, call: Callable[[], T]) -> asyncio.Future[T]:
        """Run a forecast. All forecasts share one thread, so that the event loop never has to take turns with more."""
        return self.loop.run_in_executor(self._compute_thread, call)

    def step(self, call: Callable[[], T]) -> asyncio.Future[T]:
        """Take one step of a monitor, or of the watcher of a large DAG. It never waits behind a forecast."""
        return self.loop.run_in_executor(self._large_loops_thread, call)

    def detach(self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
        """Run something that outlives the trigger that began it."""
        # The context is empty, or all that the task logs would land in the log of that trigger.
        task = contextvars.Context().run(self.loop.create_task, coroutine)
        self._detached.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Future[Any]) -> None:
        """If a watcher has stopped waiting, nobody takes the error, and asyncio would log it with a traceback."""
        self._detached.discard(task)
        if not task.cancelled():
            task.exception()

    def _in_threads(self, threads: ThreadPoolExecutor, call: Callable[[], T]) -> asyncio.Future[T]:
        return asyncio.shield(self.detach(_run_in(threads, call)))

    def _add_looks(self, looks: list[Look]) -> None:
        self._looks += looks
        self._new_request.set()

    def _queue(self, jobs: deque[_Job], call: Callable[[], T]) -> asyncio.Future[T]:
        jobs.append(_Job(call, time.time(), self.loop.create_future()))
        self._new_request.set()
        return jobs[-1].answer

    async def _serve(self) -> None:
        while True:
            self._looks = unanswered(self._looks)
            self._share_looks()
            turn = self._next_turn(time.time())
            await (sleep_unless_woken(self._new_request, turn) if isinstance(turn, float) else turn)

    async def _serve_variables(self) -> None:
        """Watchers that start together all wait here. A job in a queue takes less memory than a task."""
        while True:
            job = await self._variables_jobs.get()
            # The job has a task of its own, so that nothing which it raises can end this loop.
            await asyncio.wait([self.detach(_run_job(self._variables_thread, job))])

    def _share_looks(self) -> None:
        if self._shared.is_usable:
            for look in self._looks:
                if not look.is_hidden:
                    self._shared.take(look)
            self._looks = [look for look in self._looks if look.is_hidden]
        elif self._looks and self._shared.claim_trial():
            self.detach(self._shared.make_trial())

    def _next_turn(self, now: float) -> Awaitable[None] | float:
        """Return what to do now, or how long there is nothing to do."""
        urgent = min(self._looks, key=lambda look: look.deadline, default=None)
        deadline = urgent.deadline if urgent else math.inf
        if urgent and deadline <= now:
            return self._read([look for look in self._looks_at_same_dag(urgent) if look.deadline <= now], routine=False)
        is_deadline_near = min(deadline, self._shared.next_deadline) - now <= _DEADLINE_MARGIN

        def may_begin(ready_at: float) -> bool:
            return ready_at <= now and (not is_deadline_near or now - ready_at > _LONGEST_WAIT)

        routine = min(self._looks, key=lambda look: look.routine_at, default=None)
        routine_at = max(routine.routine_at, self._routine_allowed_at) if routine else math.inf
        if routine and may_begin(routine_at):
            return self._read(self._looks_at_same_dag(routine), routine=True)
        for jobs in (self._urgent_jobs, self._other_jobs):
            if jobs and may_begin(jobs[0].queued_at):
                return _run_job(self._thread, jobs.popleft())
        return min(deadline - now, _DEADLINE_MARGIN if is_deadline_near else routine_at - now)

    def _looks_at_same_dag(self, first: Look) -> list[Look]:
        return [look for look in self._looks if look.request.dag_id == first.request.dag_id]

    async def _read(self, looks: list[Look], *, routine: bool) -> None:
        began = time.time()
        # A routine read may end up being sent after a close deadline, and its alert then needs the ancestors too.
        wanted = {
            look.request.all_tasks if look.deadline <= began + 1 else look.request.routine_tasks for look in looks
        }
        dag_id, run_ids = looks[0].request.dag_id, {look.request.run_id for look in looks}
        run_states = any(look.request.with_run_state for look in looks)
        read = partial(self.reader.take_snapshots, dag_id, run_ids, frozenset().union(*wanted), run_states=run_states)
        try:
            snapshots = await _run_in(self._thread, read)
        except Exception as error:
            for look in looks:
                look.fail(error)
        else:
            for look in looks:
                look.succeed(snapshots[look.request.run_id])
        if routine:
            cost = time.time() - began
            interval = min(cost / ROUTINE_SHARE, cost + _LONGEST_ROUTINE_PAUSE)
            self._routine_allowed_at = began + max(interval, 1 / ROUTINE_READS_PER_SECOND)
        # Let the watchers judge, and their callbacks begin, before the next request takes the supervisor.
        await asyncio.sleep(0)


async def _run_job(thread: ThreadPoolExecutor, job: _Job) -> None:
    """A job runs even if its watcher was cancelled meanwhile, because a lost save could mean a repeated alert."""
    try:
        result = await _run_in(thread, job.call)
    except Exception as error:
        if not job.answer.done():
            job.answer.set_exception(error)
    else:
        if not job.answer.done():
            job.answer.set_result(result)


def _run_in(threads: ThreadPoolExecutor, call: Callable[[], T]) -> Coroutine[Any, Any, T]:
    # asyncio.to_thread will not do: on 3.0 and 3.1 the SDK finds its way back to the event loop only through asgiref.
    return sync_to_async(call, thread_sensitive=False, executor=threads)()


_shared: Poller | None = None


def shared_poller() -> Poller:
    global _shared
    if _shared is None or _shared.loop is not asyncio.get_running_loop():
        _shared = Poller(state_reader(), WatchersClient())
        # A full garbage collection stops the event loop while it walks every object, and most of those are Airflow's
        # modules. Airflow's DAG processor and its LocalExecutor leave them out in the same way.
        gc.freeze()
    return _shared
