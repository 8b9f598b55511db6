"""The trigger. Its class path, kwargs and event payloads are stored formats."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Sequence
from datetime import datetime, timedelta
from typing import Any

from sla_triggers import compat
from sla_triggers.compat import DateTimeTrigger, TaskSkippedEvent, TaskSuccessEvent, TriggerEvent
from sla_triggers.core.durations import dump_instant, load_instant, utc
from sla_triggers.core.plan import FORMAT, Plan
from sla_triggers.core.record import Ending
from sla_triggers.core.schedule import SHORTEST_DEFERRAL, earliest_resume
from sla_triggers.core.words import describe_error
from sla_triggers.states.poller import shared_poller
from sla_triggers.watching.standalone import watch_tasks
from sla_triggers.watching.vigil import Vigil

CLASS_PATH = "sla_triggers.triggers.SlaDeadlineTrigger"


class SlaDeadlineTrigger(DateTimeTrigger):
    """
    Yields one event when some tasks finish, or else at ``moment``.

    The payload's ``outcome`` is ``"met"``, ``"missed"`` or ``"unknown"``. No event comes in the trigger's first ten
    seconds, because Airflow can fail a task that resumes sooner.

    :param moment: The deadline, with a time zone.
    :param dag_id: The DAG of the watched tasks.
    :param run_id: Their run.
    :param task_ids: The tasks to watch.
    :param plan: Internal: how ``SlaWatchOperator`` passes all of its SLAs, instead of the three above.
    :param deferred_at: Internal: when the watcher left its worker.
    """

    def __init__(
        self,
        moment: datetime | str,
        *,
        dag_id: str | None = None,
        run_id: str | None = None,
        task_ids: Sequence[str] | None = None,
        plan: str | None = None,
        deferred_at: str | None = None,
    ) -> None:
        # Only ever TypeError: anything else raised here would take the whole triggerer down.
        try:
            instant = load_instant(moment) if isinstance(moment, str) else moment
            super().__init__(instant)
        except Exception as error:
            raise TypeError(f"moment={moment!r} is not usable ({error}). Give a datetime with a time zone.") from None
        ids = [task_ids] if isinstance(task_ids, str) else list(task_ids or ())
        if plan is None and not all(isinstance(one, str) and one for one in (dag_id, run_id, *(ids or [""]))):
            raise TypeError(
                f"dag_id={dag_id!r}, run_id={run_id!r} and task_ids={task_ids!r} do not say what to watch. "
                "Give all three as text, with at least one task id."
            )
        self.dag_id, self.run_id, self.task_ids = dag_id, run_id, ids
        self.plan, self.deferred_at = plan, deferred_at

    def serialize(self) -> tuple[str, dict[str, Any]]:
        kwargs: dict[str, Any] = {"moment": dump_instant(utc(self.moment))}
        if self.plan is None:
            return CLASS_PATH, kwargs | {"dag_id": self.dag_id, "run_id": self.run_id, "task_ids": self.task_ids}
        return CLASS_PATH, kwargs | {"plan": self.plan, "deferred_at": self.deferred_at}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        if self.plan is not None:
            yield await self._watch_for_operator(self.plan)
            return
        not_before = compat.now() + SHORTEST_DEFERRAL
        payload = await watch_tasks(
            shared_poller(), str(self.dag_id), str(self.run_id), self.task_ids, utc(self.moment), self.log
        )
        await _sleep_until(not_before)
        yield TriggerEvent(payload)

    async def _watch_for_operator(self, packed_plan: str) -> TriggerEvent:
        deferred_at = load_instant(self.deferred_at)
        try:
            plan = Plan.unpack(packed_plan)
            vigil = Vigil(plan, self.task_instance, shared_poller(), self.log, deferred_at, compat.timed_out_at(self))
            ending = await vigil.keep()
        except Exception as error:
            self.log.exception("The trigger failed, so a worker takes over.")
            await _sleep_until(earliest_resume(deferred_at, compat.now()))
            return TriggerEvent({"format": FORMAT, "error": describe_error(error)})
        if ending is None:
            return TriggerEvent({"format": FORMAT, "error": None})
        return TaskSuccessEvent() if ending == Ending.SUCCESS else TaskSkippedEvent()


async def _sleep_until(moment: datetime) -> None:
    await asyncio.sleep(max(moment - compat.now(), timedelta(0)).total_seconds())
