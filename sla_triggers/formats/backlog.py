"""A DAG's backlog as JSON: in its Variable, and in the record of the watcher that takes something from it."""

from __future__ import annotations

from typing import Any

from sla_triggers.formats.alert import dump_alert, load_alert
from sla_triggers.formats.fields import FORMAT, dump_instant, format_of, load_instant, pack, unpack
from sla_triggers.formats.plan import pack_plan, unpack_plan
from sla_triggers.formats.progress import dump_progress, dump_run, load_progress, load_run
from sla_triggers.model.backlog import Backlog, DeliveryRef, Inherited, PastMiss, Undelivered, UnfinishedRecord
from sla_triggers.model.incident import OpenIncident
from sla_triggers.model.snapshot import WatcherKey

#: Of an alert that waits in the backlog. Its summary keeps the full count.
_MOST_TASKS = 100


def dump_backlog(backlog: Backlog) -> dict[str, Any]:
    misses = [[*one.watcher, one.sla, one.reason, dump_instant(one.deadline)] for one in backlog.misses]
    unfinished = [[*one.watcher, dump_instant(one.noted_at), one.report] for one in backlog.unfinished]
    rest = {
        "undelivered": list(map(_dump_undelivered, backlog.undelivered)),
        "misses": misses,
        "unfinished": unfinished,
    }
    return {"format": FORMAT, "incidents": list(map(dump_incident, backlog.incidents)), "packed": pack(rest)}


def load_backlog(stored: Any) -> Backlog:
    format_of("backlog", stored)
    incidents = tuple(map(load_incident, stored["incidents"]))
    if "packed" not in stored:  # Format 2 had only the incidents.
        return Backlog(incidents)
    rest = unpack(stored["packed"])
    return Backlog(
        incidents,
        tuple(map(_load_undelivered, rest["undelivered"])),
        tuple(PastMiss(WatcherKey(*key), sla, why, load_instant(due)) for *key, sla, why, due in rest["misses"]),
        tuple(UnfinishedRecord(WatcherKey(*key), load_instant(at), report) for *key, at, report in rest["unfinished"]),
    )


def _dump_undelivered(one: Undelivered) -> dict[str, Any]:
    return {
        "ref": list(one.ref),
        "alert": dump_alert(one.alert, _MOST_TASKS),
        "run": dump_run(one.run),
        "position": one.position,
        "meant_for": sorted(one.meant_for),
        "sent_by": one.sent_by,
    }


def _load_undelivered(stored: Any) -> Undelivered:
    what = DeliveryRef(*stored["ref"]), load_alert(stored["alert"]), load_run(stored["run"]), stored["position"]
    return Undelivered(*what, frozenset(stored["meant_for"]), stored["sent_by"])


def dump_inherited(one: Inherited) -> dict[str, Any]:
    return {"run": dump_run(one.run), "position": one.position, "refs": list(map(list, one.refs))}


def load_inherited(stored: Any) -> Inherited:
    return Inherited(load_run(stored["run"]), stored["position"], tuple(DeliveryRef(*one) for one in stored["refs"]))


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
