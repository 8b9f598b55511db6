"""The trigger. Its class path, kwargs and event payloads are stored formats."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from typing import Any

from sla_triggers.adapters import clock, config
from sla_triggers.adapters.classes import DateTimeTrigger, TaskSkippedEvent, TaskSuccessEvent, TriggerEvent
from sla_triggers.adapters.runs import take_run_and_release_dag, trigger_timeout_of
from sla_triggers.adapters.secrets import redact
from sla_triggers.loop.deferral import SHORTEST_DEFERRAL, earliest_resume
from sla_triggers.loop.requests import HandOff, Start, StartReason
from sla_triggers.record.trigger_events import dump_hand_off
from sla_triggers.runtime.driving import seconds_until
from sla_triggers.runtime.standalone import StandaloneDriver
from sla_triggers.runtime.triggerer import TriggererDriver
from sla_triggers.spec.choices import FinalState, Place
from sla_triggers.text.durations import utc
from sla_triggers.text.masking import describe_error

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
            instant = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
            super().__init__(instant)
        except Exception as error:
            raise TypeError(f"moment={moment!r} is not usable ({error}). Give a datetime with a time zone.") from None
        ids = [task_ids] if isinstance(task_ids, str) else list(task_ids or ())
        are_all_text = all(isinstance(name, str) and name for name in (dag_id, run_id, *ids))
        if plan is None and not (ids and are_all_text):
            raise TypeError(
                f"dag_id={dag_id!r}, run_id={run_id!r} and task_ids={task_ids!r} do not say what to watch. "
                "Give all three as text, with at least one task id."
            )
        self.dag_id, self.run_id, self.task_ids = dag_id, run_id, ids
        self.plan, self.deferred_at = plan, deferred_at
        self._dag_run: Any = None

    def render_template_fields(self, context: Any, jinja_env: Any = None) -> None:
        """Airflow 3.3 and later call this for a task that starts in the triggerer. A plan has nothing to render."""
        if self.plan is None:
            super().render_template_fields(context, jinja_env)
        else:
            self._dag_run = take_run_and_release_dag(context)

    def serialize(self) -> tuple[str, dict[str, Any]]:
        kwargs: dict[str, Any] = {"moment": utc(self.moment).isoformat()}
        if self.plan is None:
            return CLASS_PATH, kwargs | {"dag_id": self.dag_id, "run_id": self.run_id, "task_ids": self.task_ids}
        return CLASS_PATH, kwargs | {"plan": self.plan, "deferred_at": self.deferred_at}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        yield await (self._watch_tasks() if self.plan is None else self._watch_for_operator(self.plan))

    async def _watch_tasks(self) -> TriggerEvent:
        not_before = clock.now() + SHORTEST_DEFERRAL
        driver = StandaloneDriver(str(self.dag_id), str(self.run_id), self.task_ids, utc(self.moment))
        payload = await driver.run(self.log)
        await asyncio.sleep(seconds_until(not_before))
        return TriggerEvent(payload)

    async def _watch_for_operator(self, packed_plan: str) -> TriggerEvent:
        deferred_at = datetime.fromisoformat(self.deferred_at) if self.deferred_at else None
        try:
            start = Start(
                Place.TRIGGERER,
                StartReason.DEFERRED,
                deferred_at=deferred_at,
                timeout_at=trigger_timeout_of(self),
                retry_for=config.retry_for_or_default(),
            )
            driver = TriggererDriver(packed_plan, start, self.task_instance, self._dag_run)
            self._dag_run = None
            result = await driver.run(self.log)
        except Exception as error:
            self.log.exception("The trigger failed, so a worker takes over.")
            await asyncio.sleep(seconds_until(earliest_resume(deferred_at, clock.now())))
            return TriggerEvent(dump_hand_off(describe_error(error, redact)))
        if isinstance(result, HandOff):
            return TriggerEvent(dump_hand_off(None))
        return TaskSuccessEvent() if result.state == FinalState.SUCCESS else TaskSkippedEvent()
