"""
Answers the looks of all the watchers of a triggerer together, from Airflow's metadata.

The rules:

1. One request reads every run that is due, whatever its DAG. A look at a deadline never waits for a routine read.
2. A routine read wakes only the watchers for which it has news, so a watcher that waits costs next to nothing.
3. If a read fails or hangs, every look goes back to the poller, which reads one DAG at a time. So does a look at a DAG
   that the login may not read. No watcher hears of either.
4. Looks come here only after a trial request has succeeded, at the start and after a failure. So no alert waits for a
   login, or for a server that is known to be down.

All times here are in seconds.
"""

from __future__ import annotations

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from sla_triggers.adapters.logins import Refused
from sla_triggers.adapters.secrets import redact
from sla_triggers.adapters.states.snapshots import WantedStates, snapshots_from_metadata
from sla_triggers.facts.metadata import RUNS_PER_QUERY, CannotRead, Misconfigured
from sla_triggers.facts.snapshot import Run, Snapshot
from sla_triggers.runtime.looks import Look, sleep_unless_woken, unanswered
from sla_triggers.runtime.metadata import WatchersClient
from sla_triggers.runtime.turns import Turns
from sla_triggers.text.masking import describe_error

log = logging.getLogger(__name__)
#: Routine reads are under way for at most this share of the time, and begin at least this far apart.
_ROUTINE_SHARE = 0.2
_SHORTEST_ROUTINE_INTERVAL = 0.25
#: A read counts as hung after this long, plus the time that the poller would need for its DAGs and tasks.
_PATIENCE_AT_DEADLINE = 0.5
_ROUTINE_PATIENCE = 5.0
_PATIENCE_PER_DAG = 0.01
_PATIENCE_PER_TASK = 0.0002
#: The pause before a trial doubles with each failure in a row.
_FIRST_PAUSE = 1.0
_LONGEST_PAUSE = 30.0
#: Many deployments have no Connection, and each search for it goes through their secrets backend.
_PAUSE_WHEN_MISCONFIGURED = 300.0


class SharedReads:
    """
    :param in_thread: Makes a blocking call, and lets it run on if the caller stops waiting.
    :param give_back: Takes the looks that cannot be answered here.
    """

    def __init__(
        self,
        client: WatchersClient,
        in_thread: Callable[[Callable[[], Any]], asyncio.Future[Any]],
        give_back: Callable[[list[Look]], None],
        turns: Turns,
    ) -> None:
        self._client, self._in_thread, self._give_back, self._turns = client, in_thread, give_back, turns
        self._looks: list[Look] = []
        self._new_deadline, self._new_routine_look = asyncio.Event(), asyncio.Event()
        self.next_deadline = self._next_routine_at = math.inf
        self.is_usable = False
        #: The runs of the latest watchers, which a trial expects to find.
        self.known_runs: deque[Run] = deque(maxlen=RUNS_PER_QUERY)
        self._trial_at, self._pause = 0.0, _FIRST_PAUSE
        self._logged_problem = ""

    def take(self, look: Look) -> None:
        self._looks.append(look)
        if look.routine_at < self._next_routine_at:
            self._next_routine_at = look.routine_at
            self._new_routine_look.set()
        if look.deadline < self.next_deadline:
            self.next_deadline = look.deadline
            self._new_deadline.set()

    async def serve_deadlines(self) -> None:
        while True:
            self._looks, now = unanswered(self._looks), time.time()
            self.next_deadline = min((look.deadline for look in self._looks), default=math.inf)
            if self.next_deadline <= now:
                await self._read([look for look in self._looks if look.deadline <= now], routine=False)
            else:
                await sleep_unless_woken(self._new_deadline, self.next_deadline - now)

    async def serve_routine_looks(self) -> None:
        while True:
            self._looks, now = unanswered(self._looks), time.time()
            moments = (look.routine_at for look in self._looks if look.deadline > now)
            self._next_routine_at = min(moments, default=math.inf)
            if self._next_routine_at > now:
                await sleep_unless_woken(self._new_routine_look, self._next_routine_at - now)
                continue
            # Looks that are past half of their wait come along, so that all watchers soon fall into step.
            due = [look for look in self._looks if look.routine_at - look.interval / 2 <= now < look.deadline]
            began = time.monotonic()
            took = await self._read(due, routine=True)
            await asyncio.sleep(began + max(took / _ROUTINE_SHARE, _SHORTEST_ROUTINE_INTERVAL) - time.monotonic())

    async def _read(self, looks: list[Look], *, routine: bool) -> float:
        """Return how long the request took, or 0 if it failed."""
        wanted = [_wanted_by(look, routine=routine) for look in looks]
        patience = _ROUTINE_PATIENCE if routine else _PATIENCE_AT_DEADLINE
        patience += _PATIENCE_PER_DAG * len({run.dag_id for run in wanted})
        patience += _PATIENCE_PER_TASK * sum(len(run.task_ids) for run in wanted)
        began = time.monotonic()
        try:
            reading = self._in_thread(partial(snapshots_from_metadata, self._client.ask, wanted))
            await asyncio.wait([reading], timeout=patience)
            if reading.cancel():
                raise CannotRead(f"no answer came within {patience:.1f} s")
            snapshots = reading.result()
        except Exception as error:
            if self.is_usable:
                self._stop(error)
            return 0
        took, self._pause = time.monotonic() - began, _FIRST_PAUSE

        for look, snapshot in zip(looks, snapshots, strict=True):
            if snapshot is None:
                look.is_hidden = True
            elif routine:
                await self._turns.take(partial(_answer_routine_look, look, snapshot))
            else:
                look.succeed(snapshot)
        if hidden := [look for look in self._looks if look.is_hidden]:
            self._looks = [look for look in self._looks if not look.is_hidden]
            self._give_back(hidden)
        return took

    def _stop(self, error: Exception) -> None:
        looks, self._looks = self._looks, []
        self.is_usable, self.next_deadline = False, math.inf
        self._give_back(looks)
        is_misconfigured = isinstance(error, Misconfigured)
        self._trial_at = time.monotonic() + (_PAUSE_WHEN_MISCONFIGURED if is_misconfigured else self._pause)
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        problem = describe_error(error, redact)
        if problem != self._logged_problem:
            self._logged_problem = problem
            level = logging.INFO if is_misconfigured and not isinstance(error, Refused) else logging.WARNING
            log.log(level, "SLA watchers read one DAG at a time, because the metadata cannot be read: %s", problem)

    def claim_trial(self) -> bool:
        """If this returns True, the caller must have ``make_trial`` run."""
        is_due = time.monotonic() >= self._trial_at and self._client.can_try(self.known_runs)
        if is_due:
            self._trial_at = math.inf
        return is_due

    async def make_trial(self) -> None:
        try:
            await self._in_thread(partial(self._client.try_reading, list(self.known_runs)))
        except Exception as error:
            self._stop(error)
        else:
            self.is_usable, self._logged_problem = True, ""
            self._give_back([])  # This wakes the poller, which then hands its looks over.
            log.info("SLA watchers share their reads of Airflow's metadata.")


def _answer_routine_look(look: Look, snapshot: Snapshot) -> None:
    if look.deadline <= time.time():
        return  # The read at its deadline is under way, and only that one can decide.
    if look.request.is_news(snapshot):
        look.succeed(snapshot)
    else:
        look.wait_for_next_read(snapshot)


def _wanted_by(look: Look, *, routine: bool) -> WantedStates:
    request = look.request
    task_ids = request.routine_tasks if routine else request.all_tasks
    return WantedStates(request.dag_id, request.run_id, task_ids, request.with_run_state)
