"""An alert as JSON, in records and in the standalone trigger's event."""

from __future__ import annotations

from typing import Any

from sla_triggers.formats.fields import dump_duration, dump_instant, load_duration, load_instant, without_empty
from sla_triggers.model.alert import Cause, SlaAlert, TaskState
from sla_triggers.model.choices import CauseKind, Event, Reason


def dump_alert(alert: SlaAlert, most_tasks: int | None = None) -> dict[str, Any]:
    return {
        "name": alert.name,
        "dag_id": alert.dag_id,
        "run_id": alert.run_id,
        "event": alert.event.value,
        "reason": alert.reason.value,
        "deadline": dump_instant(alert.deadline),
        "noticed_at": dump_instant(alert.noticed_at),
        "tasks": [dump_task(task) for task in alert.tasks[:most_tasks]],
        "blocking": [dump_task(task) for task in alert.blocking[:most_tasks]],
        "alert_id": alert.alert_id,
        "incident_id": alert.incident_id,
        "summary": alert.summary,
        "url": alert.url,
    } | without_empty(
        {
            "asset": alert.asset,
            "cause": alert.cause and dump_cause(alert.cause),
            "related": [dump_alert(one, most_tasks) for one in alert.related],
            "labels": dict(alert.labels),
            "reminder": alert.reminder,
            "limit": dump_duration(alert.limit),
            "basis": alert.basis,
            "expected_at": dump_instant(alert.expected_at),
            "probability": alert.probability,
        }
    )


def dump_cause(cause: Cause) -> dict[str, Any]:
    where = {"dag_id": cause.dag_id, "run_id": cause.run_id, "task_id": cause.task_id}
    return {"kind": cause.kind.value, **where, "url": cause.url, "asset": cause.asset}


def load_cause(stored: Any) -> Cause:
    where = stored["dag_id"], stored["run_id"], stored["task_id"]
    return Cause(CauseKind(stored["kind"]), *where, stored["url"], stored["asset"])


def load_alert(stored: Any) -> SlaAlert:
    return SlaAlert(
        name=stored["name"],
        dag_id=stored["dag_id"],
        run_id=stored["run_id"],
        event=Event(stored["event"]),
        reason=Reason(stored["reason"]),
        deadline=load_instant(stored["deadline"]),
        noticed_at=load_instant(stored["noticed_at"]),
        tasks=tuple(map(_load_task, stored["tasks"])),
        blocking=tuple(map(_load_task, stored["blocking"])),
        alert_id=stored["alert_id"],
        incident_id=stored["incident_id"],
        summary=stored["summary"],
        url=stored["url"],
        asset=stored.get("asset"),
        cause=load_cause(stored["cause"]) if "cause" in stored else None,
        related=tuple(map(load_alert, stored.get("related", ()))),
        labels=stored.get("labels", {}),
        reminder=stored.get("reminder", 0),
        limit=load_duration(stored.get("limit")),
        basis=stored.get("basis"),
        expected_at=load_instant(stored.get("expected_at")),
        probability=stored.get("probability"),
    )


def dump_task(task: TaskState) -> dict[str, Any]:
    dates = {"start_date": dump_instant(task.start_date), "end_date": dump_instant(task.end_date)}
    return {"task_id": task.task_id, "map_index": task.map_index, "state": task.state} | without_empty(dates)


def _load_task(stored: Any) -> TaskState:
    dates = load_instant(stored.get("start_date")), load_instant(stored.get("end_date"))
    return TaskState(stored["task_id"], stored["map_index"], stored["state"], *dates)
