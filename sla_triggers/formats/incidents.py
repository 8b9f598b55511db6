"""Open incidents as JSON: in a DAG's Variable, and in the record of the watcher that closes one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sla_triggers.formats.fields import FORMAT, dump_instant, format_of, load_instant
from sla_triggers.formats.plan import pack_plan, unpack_plan
from sla_triggers.formats.progress import dump_progress, dump_run, load_progress, load_run
from sla_triggers.model.incident import OpenIncident


def dump_incidents(incidents: Sequence[OpenIncident]) -> dict[str, Any]:
    return {"format": FORMAT, "incidents": list(map(dump_incident, incidents))}


def load_incidents(stored: Any) -> list[OpenIncident]:
    format_of("list of open incidents", stored)
    return list(map(load_incident, stored["incidents"]))


def dump_incident(incident: OpenIncident) -> dict[str, Any]:
    return {
        "incident_id": incident.incident_id,
        "plan": pack_plan(incident.plan),
        "position": incident.position,
        "run": dump_run(incident.run),
        "progress": dump_progress(incident.progress),
        "claimed_by": incident.claimed_by,
        "claimed_at": dump_instant(incident.claimed_at),
    }


def load_incident(stored: Any) -> OpenIncident:
    return OpenIncident(
        plan=unpack_plan(stored["plan"]),
        position=stored["position"],
        run=load_run(stored["run"]),
        progress=load_progress(stored["progress"]),
        incident_id=stored["incident_id"],
        claimed_by=stored["claimed_by"],
        claimed_at=load_instant(stored["claimed_at"]),
    )
