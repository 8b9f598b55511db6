"""Open incidents, histories and silences, in Variables. Every function blocks, perhaps on a secrets backend."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from sla_triggers.formats.fields import FormatError
from sla_triggers.formats.history import dump_history, load_history
from sla_triggers.formats.incidents import dump_incidents, load_incidents
from sla_triggers.formats.silences import dump_silences, load_silences
from sla_triggers.model.alert import hashed
from sla_triggers.model.history import PastRun
from sla_triggers.model.incident import OpenIncident
from sla_triggers.model.silence import Silence
from sla_triggers.watch.messages import UpdateHistory, UpdateIncidents

T = TypeVar("T")
SILENCES_KEY = "sla_triggers.silences"
_MOST_WRITES = 3


def update_incidents(variables: Any, request: UpdateIncidents) -> list[OpenIncident]:
    """:param variables: Airflow's ``Variable``."""
    key = "sla_triggers.open_incidents." + hashlib.sha256(request.dag_id.encode()).hexdigest()[:24]
    return _update(
        variables,
        key,
        f"Open SLA incidents of {request.dag_id}",
        request.change,
        lambda text: load_incidents(json.loads(text)),
        lambda incidents: json.dumps(dump_incidents(incidents)),
    )


def history_key(owner: tuple[str, str], dag_id: str) -> str:
    return "sla_triggers.history." + hashed(*owner, dag_id)[:24]


def update_history(variables: Any, request: UpdateHistory) -> list[PastRun]:
    key = history_key(request.owner, request.dag_id)

    def load(text: str) -> list[PastRun]:
        try:
            return load_history(text)
        except FormatError:
            raise
        except Exception:
            variables.delete(key)
            raise ValueError(f"Variable {key} was damaged, so the history begins again") from None

    about = f"Past run times of {request.dag_id}, for {'.'.join(request.owner)}"
    return _update(variables, key, about, request.change, load, dump_history)


def update_silences(variables: Any, change: Callable[[Sequence[Silence]], list[Silence]] = list) -> list[Silence]:
    """With no change, only read them."""
    return _update(variables, SILENCES_KEY, "See `sla-triggers silence --list`", change, load_silences, dump_silences)


def _update(
    variables: Any,
    key: str,
    description: str,
    change: Callable[[Sequence[T]], list[T]],
    load: Callable[[str], list[T]],
    dump: Callable[[Sequence[T]], str],
) -> list[T]:
    """The Variable exists only while the list is not empty."""
    # Airflow has no conditional write, so read back until the change has held against others' writes.
    for _ in range(_MOST_WRITES + 1):
        text = variables.get(key, None)
        before = load(text) if text else []
        after = change(before)
        if after == before or dump(after) == text:
            return after
        if after:
            variables.set(key, dump(after), description)
        else:
            variables.delete(key)
    raise RuntimeError(f"Variable {key} does not keep what is written to it")
