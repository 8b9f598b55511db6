"""The channel from a task or a trigger to its supervisor on Airflow 3, and how not to break it."""

from __future__ import annotations

import asyncio
import contextlib
import sys
import traceback
from importlib import import_module
from types import FrameType
from typing import Any

from sla_triggers.adapters.version import VERSION


def is_mid_request(frame: FrameType | None) -> bool:
    """True if a worker awaits its supervisor. Interrupted there, it would hand the reply to the next request."""
    return any(
        outer.f_globals.get("__name__") == "airflow.sdk.execution_time.comms"
        for outer, _ in traceback.walk_stack(frame)
    )


def supervisor_comms() -> Any:
    return import_module("airflow.sdk.execution_time.task_runner").SUPERVISOR_COMMS


async def cancel_safely(task: asyncio.Task[Any]) -> None:
    """Cancel the user's code. On 3.0 and 3.1 that kills the triggerer if the code has a request in flight."""
    no_request_in_flight = supervisor_comms()._lock if (3, 0) <= VERSION < (3, 2) else contextlib.nullcontext()
    async with no_request_in_flight:
        task.cancel()
        await asyncio.wait([task], timeout=0.1)


async def allow_sync_sdk_calls() -> None:
    """Give the current task what Airflow gives a trigger's own, so that hooks can fetch connections."""
    if greenback := sys.modules.get("greenback"):
        await greenback.ensure_portal()
