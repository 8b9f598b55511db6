"""Keeps a DAG's open incidents in a Variable, which exists only while there are any."""

from __future__ import annotations

import hashlib
import json
from typing import Any

from sla_triggers.formats.incidents import dump_incidents, load_incidents
from sla_triggers.model.incident import OpenIncident
from sla_triggers.watch.messages import UpdateIncidents

_MOST_WRITES = 3


def update_incidents(variables: Any, request: UpdateIncidents) -> list[OpenIncident]:
    """
    Blocks, perhaps on a secrets backend.

    :param variables: Airflow's ``Variable``.
    """
    key = "sla_triggers.open_incidents." + hashlib.sha256(request.dag_id.encode()).hexdigest()[:24]
    # Airflow has no conditional write, so read back until the change has held against other watchers' writes.
    for _ in range(_MOST_WRITES + 1):
        text = variables.get(key, None)
        before = load_incidents(json.loads(text)) if text else []
        after = request.change(before)
        if dump_incidents(after) == dump_incidents(before):
            return after
        if after:
            variables.set(key, json.dumps(dump_incidents(after)), f"Open SLA incidents of {request.dag_id}")
        else:
            variables.delete(key)
    raise RuntimeError(f"Variable {key} does not keep what is written to it")
