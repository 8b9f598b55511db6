"""The payloads of the trigger's events."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from sla_triggers.formats.alert import dump_task
from sla_triggers.formats.fields import dump_instant
from sla_triggers.model.alert import TaskState
from sla_triggers.model.progress import Case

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
    case: Case, noticed_at: datetime, late: Sequence[TaskState], not_found: Sequence[str]
) -> dict[str, Any]:
    """The standalone trigger's payload."""
    return {
        "format": _FORMAT,
        "outcome": case.outcome.value,
        "reason": case.reason,
        "deadline": dump_instant(case.deadline),
        "noticed_at": dump_instant(noticed_at),
        "finished_at": dump_instant(case.finish.at) if case.finish else None,
        "tasks": list(map(dump_task, late[:_MOST_LISTED])),
        "not_found": list(not_found[:_MOST_LISTED]),
    }
