"""The sentence that tells a person what an alert is about."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime

from sla_triggers.model.alert import SlaAlert, TaskState
from sla_triggers.model.choices import Event, Reason, Until
from sla_triggers.model.durations import format_duration, format_instant
from sla_triggers.model.names import some_of


def summary_of(alert: SlaAlert, until: Until, finished_at: datetime | None) -> str:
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
