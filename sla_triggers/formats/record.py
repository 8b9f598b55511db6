"""A record as JSON, as docs/record.md describes it."""

from __future__ import annotations

import copy
from collections import defaultdict
from dataclasses import replace
from typing import Any, NamedTuple

from sla_triggers.formats.alert import dump_alert, load_alert
from sla_triggers.formats.backlog import dump_incident, dump_inherited, load_incident, load_inherited
from sla_triggers.formats.fields import FORMAT, dump_instant, format_of, load_instant, without_empty
from sla_triggers.formats.history import dump_observation, load_observation
from sla_triggers.formats.monitor import dump_carried, dump_results, load_monitor
from sla_triggers.formats.progress import (
    dump_case,
    dump_expectation,
    dump_progress,
    dump_run,
    load_case,
    load_progress,
    load_run,
)
from sla_triggers.formats.silences import dump_silence, load_silence
from sla_triggers.model.alert import SlaAlert
from sla_triggers.model.choices import DeliveryStatus, Event, Place
from sla_triggers.model.progress import Case, Progress
from sla_triggers.model.record import Delivery, Record

REPORT_KEY = "sla_report"
MISSED_KEY = "sla_missed"

#: Of an alert that has reached every callback. Its summary keeps the full count.
_MOST_TASKS_KEPT = 100


class StoredRecord(NamedTuple):
    """A copy of a record for a store to write, which stays the same while the record goes on changing."""

    report: dict[str, Any]
    missed: bool | None
    ended: bool
    has_pending_alerts: bool
    #: A monitor's state, which is too large for every one of its runs to keep.
    carried: dict[str, Any] | None = None

    @classmethod
    def of(cls, record: Record) -> StoredRecord:
        is_pending = bool(record.with_status(DeliveryStatus.PENDING))
        # A monitor sends other DAGs' recoveries, so it keeps their callbacks' arguments, though not in its XCom.
        repaired = {"repaired": list(map(dump_incident, record.repaired.values()))} if record.monitor else {}
        carried = dump_carried(record.monitor) | repaired if record.monitor else None
        return cls(dump_record(record), record.missed, record.ended, is_pending, carried)

    @property
    def whole(self) -> dict[str, Any]:
        return self.report | ({"monitor": self.report["monitor"] | {"carried": self.carried}} if self.carried else {})


def dump_record(record: Record) -> dict[str, Any]:
    deliveries: dict[str, list[Delivery]] = defaultdict(list)
    for delivery in record.deliveries:
        deliveries[delivery.alert.alert_id].append(delivery)
    alerts: dict[str, list[dict[str, Any]]] = defaultdict(list)
    repaired, inherited = [], []
    for alert in record.alerts:
        own = deliveries[alert.alert_id]
        most_tasks = _MOST_TASKS_KEPT if all(one.status == DeliveryStatus.DELIVERED for one in own) else None
        stored = dump_alert(alert, most_tasks) | {"deliveries": list(map(_dump_delivery, own))}
        if any(one.inherited for one in own):
            inherited.append(stored)
        elif alert.event == Event.RECOVERY and (incident := record.repaired.get(alert.incident_id)):
            public = replace(incident, plan=incident.plan.without_arguments())
            repaired.append(stored | {"incident": dump_incident(public)})
        else:
            alerts["" if record.monitor else alert.name].append(stored)
    state = record.monitor
    monitor = (
        {"monitor": {"results": dump_results(state), "alerts": alerts[""], "is_over": state.is_over}} if state else {}
    )
    return (
        monitor
        | {
            "format": FORMAT,
            "dag_id": record.watched_dag_id,
            "run_id": record.run.run_id,
            "slas": [
                _dump_sla(name, sla, record.reported(name), alerts[name]) for name, sla in record.progress.items()
            ],
            "repaired": repaired,
            "inherited_incidents": record.inherited_incidents,
            "warnings": list(record.warnings),
            "errors": list(record.errors),
            "ended": record.ended,
            "run": dump_run(record.run),
            "has_had_triggerer": record.has_had_triggerer,
        }
        | without_empty(
            {
                "inherited": inherited,
                "earlier_misses": [[name, dump_case(case)] for name, case in record.earlier_misses.items()],
                "closed_at": dump_instant(record.closed_at),
                "next_run_at": dump_instant(record.next_run_at),
                "unwatched_since": dump_instant(record.unwatched_since),
                "warned_of_triggerer": record.warned_of_triggerer,
            }
        )
        | ({"observation": dump_observation(record.observation)} if record.observation else {})
    )


def _dump_sla(name: str, sla: Progress, case: Case, alerts: list[dict[str, Any]]) -> dict[str, Any]:
    finish = case.finish if case.closed else None
    return (
        {
            "name": name,
            "outcome": case.outcome.value,
            "reason": case.reason,
            "deadline": dump_instant(case.deadline),
            "finished_at": dump_instant(finish.at) if finish else None,
            "finish_is_exact": finish.exact if finish else None,
            "closed": sla.closed,
            "alerts": alerts,
            "progress": dump_progress(sla),
        }
        | dump_expectation(case)
        | without_empty({"labels": dict(sla.labels), "target": sla.target})
    )


def _dump_delivery(delivery: Delivery) -> dict[str, Any]:
    return {
        "callback": delivery.callback,
        "place": delivery.place.value,
        "status": delivery.status.value,
        "attempts": delivery.attempts,
        "delivered_at": dump_instant(delivery.delivered_at),
        "error": delivery.error,
        "first_attempt_at": dump_instant(delivery.first_attempt_at),
        "retry_at": dump_instant(delivery.retry_at),
        "interruptions": delivery.interruptions,
    } | without_empty(
        {
            "silence": delivery.silence and dump_silence(delivery.silence),
            "is_held": delivery.is_held,
            "inherited": delivery.inherited and dump_inherited(delivery.inherited),
        }
    )


def load_record(stored: Any) -> Record:
    return _READERS[format_of("record", stored)](stored)


def _read_1(stored: Any) -> Record:
    stored = copy.deepcopy(stored) | {"repaired": [], "inherited_incidents": None}
    for sla in stored["slas"]:
        sla["progress"] |= {"timezone": None, "decisive": [], "until": "finished"}
        for delivery in (one for alert in sla["alerts"] for one in alert["deliveries"]):
            delivery |= {"first_attempt_at": None, "retry_at": None, "interruptions": 0}
    return _read_2(stored)


def _read_2(stored: Any) -> Record:
    own = [alert for sla in stored["slas"] for alert in sla["alerts"]]
    own += stored["monitor"]["alerts"] if "monitor" in stored else []
    alerts = [
        (load_alert(alert), alert["deliveries"]) for alert in own + stored["repaired"] + stored.get("inherited", [])
    ]
    # They are stored by SLA, and are delivered in the order in which they were raised.
    alerts.sort(key=lambda pair: (pair[0].noticed_at, pair[0].event == Event.RECOVERY, pair[0].deadline))
    incidents = [alert["incident"] for alert in stored["repaired"]]
    incidents += stored.get("monitor", {}).get("carried", {}).get("repaired", ())
    return Record(
        run=load_run(stored["run"]),
        watched_dag_id=stored["dag_id"],
        progress={sla["name"]: load_progress(sla["progress"]) for sla in stored["slas"]},
        alerts=[alert for alert, _ in alerts],
        deliveries=[_load_delivery(alert, one) for alert, deliveries in alerts for one in deliveries],
        warnings=list(stored["warnings"]),
        errors=list(stored["errors"]),
        ended=stored["ended"],
        repaired={one["incident_id"]: load_incident(one) for one in incidents},
        inherited_incidents=stored["inherited_incidents"],
        monitor=load_monitor(stored["monitor"]) if "monitor" in stored else None,
        observation=load_observation(stored["observation"]) if "observation" in stored else None,
        earlier_misses={name: load_case(case) for name, case in stored.get("earlier_misses", ())},
        closed_at=load_instant(stored.get("closed_at")),
        next_run_at=load_instant(stored.get("next_run_at")),
        has_had_triggerer=stored.get("has_had_triggerer", True),
        unwatched_since=load_instant(stored.get("unwatched_since")),
        warned_of_triggerer=stored.get("warned_of_triggerer", False),
    )


def _load_delivery(alert: SlaAlert, stored: Any) -> Delivery:
    return Delivery(
        alert=alert,
        callback=stored["callback"],
        place=Place(stored["place"]),
        status=DeliveryStatus(stored["status"]),
        attempts=stored["attempts"],
        delivered_at=load_instant(stored["delivered_at"]),
        error=stored["error"],
        first_attempt_at=load_instant(stored["first_attempt_at"]),
        retry_at=load_instant(stored["retry_at"]),
        interruptions=stored["interruptions"],
        silence=load_silence(stored["silence"]) if "silence" in stored else None,
        is_held=stored.get("is_held", False),
        inherited=load_inherited(stored["inherited"]) if "inherited" in stored else None,
    )


# Format 3 only adds keys.
_READERS = {1: _read_1, 2: _read_2, 3: _read_2}
