"""
The trigger. Its class path, kwargs and event payloads are stored formats.

Airflow imports this module on the triggerer's event loop, so it must import little of the package.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from importlib import import_module
from typing import Any

from sla_triggers.adapters.classes import DateTimeTrigger, TriggerEvent
from sla_triggers.adapters.trigger_context import take_run_and_release_dag
from sla_triggers.text.durations import utc

CLASS_PATH = "sla_triggers.triggers.SlaDeadlineTrigger"
_has_imported_runtime = False
_import_lock = asyncio.Lock()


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
        await _import_runtime()
        from sla_triggers.runtime.trigger_work import watch_for_operator, watch_tasks

        if self.plan is None:
            yield await watch_tasks(str(self.dag_id), str(self.run_id), self.task_ids, utc(self.moment), self.log)
        else:
            yield await watch_for_operator(self, self.plan, self.deferred_at, self._take_dag_run())

    def _take_dag_run(self) -> Any:
        dag_run, self._dag_run = self._dag_run, None
        return dag_run


async def _import_runtime() -> None:
    """The import takes up to half a second. In a thread, it holds up nobody else's trigger."""
    global _has_imported_runtime
    async with _import_lock:
        if not _has_imported_runtime:
            await asyncio.to_thread(import_module, "sla_triggers.runtime.trigger_work")
            _has_imported_runtime = True
