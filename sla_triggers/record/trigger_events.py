"""The payloads of the trigger's events."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from sla_triggers.judge.alert import TaskState
from sla_triggers.judge.deadline import Check
from sla_triggers.record.codec import plain

#: Airflow logs each event whole, and a very long line garbles the log of 3.0's triggerer.
_MOST_LISTED = 100
#: Users' own operators read this payload, so its number changes only if its keys do.
_FORMAT = 1


def dump_hand_off(error: str | None) -> dict[str, Any]:
    return {"format": _FORMAT, "error": error}


def load_hand_off(event: Any) -> str | None:
    """Return the trigger's error, if it had one."""
    return event.get("error") if isinstance(event, dict) else None


def dump_outcome(
    check: Check, noticed_at: datetime, late: Sequence[TaskState], not_found: Sequence[str]
) -> dict[str, Any]:
    """The standalone trigger's payload."""
    payload = {
        "format": _FORMAT,
        "outcome": check.outcome,
        "reason": check.reason,
        "deadline": check.due_at,
        "noticed_at": noticed_at,
        "finished_at": check.finish and check.finish.at,
        "tasks": list(map(_dump_task, late[:_MOST_LISTED])),
        "not_found": not_found[:_MOST_LISTED],
    }
    return dict(plain(payload))


def _dump_task(task: TaskState) -> dict[str, Any]:
    """A date that is not known is left out."""
    return {name: value for name, value in vars(task).items() if value or name not in ("start_date", "end_date")}
