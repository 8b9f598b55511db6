"""A watcher's time in the triggerer: read, judge, deliver, sleep."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any, TypeVar

from sla_triggers import compat
from sla_triggers.core.judge import judge, tasks_to_read
from sla_triggers.core.opening import open_record
from sla_triggers.core.plan import FormatError, Plan, Recipient
from sla_triggers.core.record import MAX_ATTEMPTS, Ending, Owed, Place, Status
from sla_triggers.core.schedule import HAND_BACK_MARGIN, earliest_resume, next_look
from sla_triggers.core.snapshot import Run, Snapshot
from sla_triggers.core.words import describe_error
from sla_triggers.delivery.context import alert_context
from sla_triggers.delivery.targets import CannotRunInTriggerer
from sla_triggers.delivery.triggerer import attempt, find_target
from sla_triggers.states.base import WatcherKey
from sla_triggers.states.poller import Poller, Question
from sla_triggers.states.store import Draft, RecordStore
from sla_triggers.watching.journal import Journal

T = TypeVar("T")

#: Seconds between attempts while Airflow does not answer. The deferral's timeout ends the wait.
RETRY_PAUSE = 2.0
_NEVER = timedelta(days=3650)


class Vigil:
    """
    :param deferred_at: When the watcher left a worker, unless it started here.
    :param timeout_at: When the scheduler gives up on this trigger.
    """

    _journal: Journal

    def __init__(
        self,
        plan: Plan,
        task_instance: Any,
        poller: Poller,
        log: Any,
        deferred_at: datetime | None,
        timeout_at: datetime | None,
    ) -> None:
        self._plan = plan
        self._task_instance = task_instance
        self._poller = poller
        self._log = log
        self._from_worker = deferred_at is not None
        self._not_before = earliest_resume(deferred_at, compat.now())
        self._hand_back_at = timeout_at - HAND_BACK_MARGIN if timeout_at else self._not_before + _NEVER
        key = WatcherKey(task_instance.dag_id, task_instance.run_id, task_instance.task_id)
        self._store = RecordStore(poller.reader, key, keep_spare=plan.options.starts_on_worker)
        self._look: asyncio.Future[Snapshot] | None = None
        self._deliveries: dict[int, asyncio.Task[None]] = {}
        self._saving: asyncio.Task[None] | None = None
        self._unsaved = False
        self._in_doubt = False
        self._delay_cause: str | None = "no triggerer was running the watcher at the deadline"

    async def keep(self) -> Ending | None:
        """Watch until the watcher can end, and return how; or until it needs a worker, and return None."""
        try:
            await self._begin()
            await self._watch()
            ending = self._ending()
            while self._saving and not self._saving.done():
                await asyncio.wait([self._saving])
            return ending
        finally:
            for task in (self._look, self._saving, *self._deliveries.values()):
                if task:
                    task.cancel()

    async def _begin(self) -> None:
        stored = await self._insist(self._store.load)
        run = stored.run if stored and self._from_worker else await self._insist(self._own_run)
        record = open_record(self._plan, run, stored)
        self._journal = Journal(self._plan, record, self._log)
        if record is stored:
            self._journal.recap()
        else:
            self._journal.introduce("in the triggerer, with no worker")
        for recipient in {one.path: one for one in self._plan.recipients}.values():
            if recipient.path and not record.closed:
                try:
                    await find_target(recipient.path)
                except CannotRunInTriggerer as why:
                    self._journal.warn(f"TriggererCallback {recipient.label} runs on a worker instead, because {why}.")
                    self._save_soon()
        if record is not stored and not record.closed:
            self._save_soon()

    def _own_run(self) -> Run:
        dag_run = self._poller.reader.read_own_run(self._task_instance)
        return compat.run_facts(dag_run, self._task_instance.task_id, self._plan.outside)

    async def _insist(self, call: Callable[[], T]) -> T:
        reported = False
        while True:
            try:
                return await self._poller.load(call)
            except (FormatError, LookupError, AttributeError):  # Asking again would not change these.
                raise
            except Exception as error:
                if not reported:
                    self._log.warning("Airflow does not answer; trying until it does: %s", describe_error(error))
                reported = True
                await asyncio.sleep(RETRY_PAUSE)

    async def _watch(self) -> None:
        record = self._journal.record
        self._ask(timedelta(0), next_look(self._plan, record.progress))
        while True:
            self._start_deliveries()
            now = compat.now()
            leave_at = self._not_before if self._worker_wanted() else self._hand_back_at
            if not self._deliveries and (now >= leave_at or (record.closed and not self._worker_wanted())):
                return
            await asyncio.wait(
                [future for future in (self._look, *self._deliveries.values()) if future] or [asyncio.Future()],
                timeout=(leave_at - now).total_seconds() if now < leave_at else None,
                return_when=asyncio.FIRST_COMPLETED,
            )
            if self._look and self._look.done():
                self._take_in(self._look)

    def _ask(self, after: timedelta, deadline: datetime | None) -> None:
        record = self._journal.record
        self._look = None
        if not record.closed:
            tasks = tasks_to_read(self._plan, record.progress)
            question = Question(record.watched_dag_id, record.run.run_id, *tasks, self._plan.outside is not None)
            self._look = self._poller.look(question, after, deadline)

    def _take_in(self, look: asyncio.Future[Snapshot]) -> None:
        journal, record = self._journal, self._journal.record
        if error := look.exception():
            self._delay_cause = "task states could not be read"
            if not any(text.startswith("Task states") for text in record.warnings):
                journal.warn(f"Task states could not be read; trying until they can. {describe_error(error)}")
                self._save_soon()
            deadline, retry_at = next_look(self._plan, record.progress), compat.now() + timedelta(seconds=RETRY_PAUSE)
            self._ask(self._plan.options.poke_interval, deadline and max(deadline, retry_at))
            return
        try:
            can_ask = self._poller.reader.can_tell_times(record.run)
            verdict = judge(self._plan, record.run, record.progress, look.result(), can_ask=can_ask)
        except Exception as fault:
            journal.abandon(fault)
            self._look = None
            self._save_soon()
            return
        if journal.apply(verdict, self._delay_cause):
            self._save_soon()
        self._delay_cause = "the triggerer was too busy to look at the deadline"
        self._in_doubt = bool(verdict.doubts)
        wake_at = verdict.wake_at
        if wake_at and self._in_doubt:  # Its deadline has passed, and would be looked at without pause.
            wake_at = max(wake_at, compat.now() + timedelta(seconds=1))
        self._ask(self._plan.options.poke_interval, wake_at)

    def _worker_wanted(self) -> bool:
        record = self._journal.record
        if self._in_doubt or any(owed.delivery.place == Place.WORKER for owed in record.with_status(Status.PENDING)):
            return True
        # Only a worker can fail a task without a retry.
        options = self._plan.options
        return record.closed and (options.ends_on_worker or record.ending(options)[0] == Ending.FAILED)

    def _ending(self) -> Ending | None:
        if self._worker_wanted() or not self._journal.record.closed:
            return None
        ending, _ = self._journal.end()
        self._save_soon()
        return ending

    def _start_deliveries(self) -> None:
        for key, task in list(self._deliveries.items()):
            if task.done():
                del self._deliveries[key]
                task.result()
        for owed in self._journal.record.deliverable():
            if owed.delivery.place == Place.TRIGGERER and id(owed.delivery) not in self._deliveries:
                self._deliveries[id(owed.delivery)] = asyncio.create_task(self._deliver(owed))

    async def _deliver(self, owed: Owed) -> None:
        """Leaves the delivery either done or assigned to a worker."""
        alert, delivery = owed
        try:
            recipient = self._recipient(owed)
            target = await find_target(str(recipient.path))
            while True:
                delivery.attempts += 1
                error = await attempt(target, recipient.kwargs, alert_context(alert, self._journal.record.run))
                self._journal.attempted(owed, error)
                if error is None:
                    break
                # Retrying here would keep the other callbacks from their worker.
                if delivery.attempts >= MAX_ATTEMPTS or self._worker_wanted() or compat.now() >= self._hand_back_at:
                    raise CannotRunInTriggerer(f"it failed in the triggerer with {delivery.error}")
                await asyncio.sleep(delivery.attempts)
        except CannotRunInTriggerer as why:
            self._journal.move_to_worker(owed, str(why))
        self._save_soon()

    def _recipient(self, owed: Owed) -> Recipient:
        rule = self._plan.by_name.get(owed.alert.name)
        for recipient in rule.recipients[owed.alert.event] if rule else ():
            if recipient.label == owed.delivery.callback and recipient.path:
                return recipient
        raise CannotRunInTriggerer("the DAG has changed since the alert")

    def _save_soon(self) -> None:
        """Saving runs beside the looks and deliveries, so that it delays neither."""
        self._unsaved = True
        if not self._saving or self._saving.done():
            self._saving = asyncio.create_task(self._save())

    async def _save(self) -> None:
        def prepare() -> Callable[[], None]:
            self._unsaved = False
            return functools.partial(self._store.save, Draft.of(self._journal.record))

        while self._unsaved:
            try:
                await self._poller.save(prepare)
            except Exception as error:
                self._journal.warn(f"The record could not be saved; trying until it can. {type(error).__name__}")
                self._unsaved = True
                await asyncio.sleep(RETRY_PAUSE)
