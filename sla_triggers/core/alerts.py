"""What a callback is told."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from sla_triggers.core.durations import dump_instant, format_duration, format_instant, load_instant
from sla_triggers.core.snapshot import Run
from sla_triggers.core.words import Event, Reason, Until, some_of


@dataclass(frozen=True)
class TaskState:
    task_id: str
    #: -1 if the task is not mapped, or not yet expanded.
    map_index: int
    state: str | None
    #: Of the current try, where Airflow tells them.
    start_date: datetime | None = field(default=None, compare=False, repr=False)
    end_date: datetime | None = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        index = f"[{self.map_index}]" if self.map_index >= 0 else ""
        return f"{self.task_id}{index} ({self.state or 'not started'})"


@dataclass(frozen=True)
class SlaAlert:
    """
    Found by callbacks at ``context["sla"]``, and by templates at ``{{ sla }}``.

    :param name: The SLA's name.
    :param dag_id: The watched DAG.
    :param run_id: The watched run.
    :param event: ``"warning"``, ``"miss"`` or ``"recovery"``.
    :param reason: ``"late"``, ``"not_started"``, ``"failed"`` or ``"no_run"``. A recovery repeats its miss's.
    :param deadline: When the work was due.
    :param noticed_at: When the watcher saw what it reports.
    :param tasks: The late task instances; in a recovery, the watched ones.
    :param blocking: The unfinished ancestors of ``tasks`` that wait for nothing unfinished themselves.
    :param alert_id: The same each time that this alert is delivered; use it to drop repeats.
    :param incident_id: Shared by one SLA's warning, miss and recovery.
    :param summary: One readable sentence.
    :param url: The watched run in the Airflow UI.
    """

    name: str
    dag_id: str
    run_id: str
    event: Event
    reason: Reason
    deadline: datetime
    noticed_at: datetime
    tasks: tuple[TaskState, ...]
    blocking: tuple[TaskState, ...]
    alert_id: str
    incident_id: str
    summary: str
    url: str

    def __str__(self) -> str:
        return self.summary


def dump_alert(alert: SlaAlert, most_tasks: int | None = None) -> dict[str, Any]:
    return vars(alert) | {
        "event": alert.event.value,
        "reason": alert.reason.value,
        "deadline": dump_instant(alert.deadline),
        "noticed_at": dump_instant(alert.noticed_at),
        "tasks": [_dump_task(task) for task in alert.tasks[:most_tasks]],
        "blocking": [_dump_task(task) for task in alert.blocking[:most_tasks]],
    }


def load_alert(stored: Mapping[str, Any]) -> SlaAlert:
    return SlaAlert(
        **{name: stored[name] for name in ("name", "dag_id", "run_id", "alert_id", "incident_id", "summary", "url")},
        event=Event(stored["event"]),
        reason=Reason(stored["reason"]),
        deadline=load_instant(stored["deadline"]),
        noticed_at=load_instant(stored["noticed_at"]),
        tasks=tuple(_load_task(task) for task in stored["tasks"]),
        blocking=tuple(_load_task(task) for task in stored["blocking"]),
    )


def _dump_task(task: TaskState) -> dict[str, Any]:
    dates = {name: dump_instant(date) for name in ("start_date", "end_date") if (date := getattr(task, name))}
    return {"task_id": task.task_id, "map_index": task.map_index, "state": task.state} | dates


def _load_task(stored: Mapping[str, Any]) -> TaskState:
    dates = load_instant(stored.get("start_date")), load_instant(stored.get("end_date"))
    return TaskState(stored["task_id"], stored["map_index"], stored["state"], *dates)


def identify(run: Run, *parts: str) -> str:
    """Hash what holds still across retries and restarts; the try number and the deadline do not."""
    facts = [run.dag_id, run.run_id, dump_instant(run.started_at), run.watcher_id, *parts]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]


def summarise(alert: SlaAlert, until: Until, finished_at: datetime | None) -> str:
    def listed(tasks: Sequence[TaskState]) -> str:
        return some_of([str(task) for task in tasks])

    subject = f'SLA "{alert.name}" of {alert.dag_id}, run {alert.run_id},'
    due = format_instant(alert.deadline)
    if alert.event == Event.RECOVERY:
        finished_at = finished_at or alert.noticed_at
        side = "after" if finished_at > alert.deadline else "before"
        gap = format_duration(finished_at - alert.deadline)
        return f"{subject} has recovered: the work {until} {gap} {side} its deadline, {due}."

    if alert.reason == Reason.NO_RUN:
        detail = "the run does not exist, so the DAG may be paused or held back by max_active_runs"
    elif alert.reason == Reason.FAILED:
        detail = f"the work failed at {listed(alert.tasks)}"
    elif alert.event == Event.WARNING:
        detail = f"still waiting for {listed(alert.tasks)}"
    else:
        detail = f"{listed(alert.tasks)} had not {until} by then"
    if others := set(alert.blocking) - set(alert.tasks):
        detail += f", blocked by {listed([task for task in alert.blocking if task in others])}"
    if alert.event == Event.WARNING:
        return f"{subject} is due in {format_duration(alert.deadline - alert.noticed_at)}, at {due}: {detail}."
    return f"{subject} missed its deadline, {due}: {detail}."
