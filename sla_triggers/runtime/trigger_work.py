"""What ``SlaDeadlineTrigger`` does in the triggerer, from its start until it has its event."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from sla_triggers.adapters import clock, config
from sla_triggers.adapters.classes import TaskSkippedEvent, TaskSuccessEvent, TriggerEvent
from sla_triggers.adapters.secrets import redact
from sla_triggers.adapters.trigger_context import trigger_timeout_of
from sla_triggers.loop.deferral import SHORTEST_DEFERRAL, earliest_resume
from sla_triggers.loop.requests import HandOff, Start, StartReason
from sla_triggers.record.trigger_events import dump_hand_off
from sla_triggers.runtime.driving import seconds_until
from sla_triggers.runtime.standalone import StandaloneDriver
from sla_triggers.runtime.triggerer import TriggererDriver
from sla_triggers.spec.choices import FinalState, Place
from sla_triggers.text.masking import describe_error


async def watch_tasks(dag_id: str, run_id: str, task_ids: Sequence[str], deadline: datetime, log: Any) -> TriggerEvent:
    not_before = clock.now() + SHORTEST_DEFERRAL
    payload = await StandaloneDriver(dag_id, run_id, task_ids, deadline).run(log)
    await asyncio.sleep(seconds_until(not_before))
    return TriggerEvent(payload)


async def watch_for_operator(trigger: Any, packed_plan: str, left_worker_at: str | None, dag_run: Any) -> TriggerEvent:
    """:param dag_run: Airflow's run, if Airflow has given it to the trigger."""
    deferred_at = datetime.fromisoformat(left_worker_at) if left_worker_at else None
    try:
        start = Start(
            Place.TRIGGERER,
            StartReason.DEFERRED,
            deferred_at=deferred_at,
            timeout_at=trigger_timeout_of(trigger),
            retry_for=config.retry_for_or_default(),
        )
        driver = TriggererDriver(packed_plan, start, trigger.task_instance, dag_run)
        del dag_run  # The driver frees Airflow's run once it has read it.
        result = await driver.run(trigger.log)
    except Exception as error:
        trigger.log.exception("The trigger failed, so a worker takes over.")
        await asyncio.sleep(seconds_until(earliest_resume(deferred_at, clock.now())))
        return TriggerEvent(dump_hand_off(describe_error(error, redact)))
    if isinstance(result, HandOff):
        return TriggerEvent(dump_hand_off(None))
    return TaskSuccessEvent() if result.state == FinalState.SUCCESS else TaskSkippedEvent()
