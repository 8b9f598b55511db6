"""The made-up run and alert with which ``check`` and ``test-alert`` try a recipient."""

from __future__ import annotations

from datetime import datetime
from typing import Any

from sla_triggers.adapters.urls import link
from sla_triggers.facts.snapshot import Run
from sla_triggers.incidents.wording import with_labels
from sla_triggers.judge.alert import SlaAlert, TaskState, id_in_run
from sla_triggers.spec.choices import Event, Reason
from sla_triggers.spec.labels import DEFAULT_OWNER, with_owner
from sla_triggers.spec.plan import Rule
from sla_triggers.text.ids import stable_id


def sample_run(watcher: Any, now: datetime) -> Run:
    return Run(watcher.dag_id, f"test__{now.isoformat()}", watcher.task_id, "manual", now, now, logical_date=now)


def sample_alert(dag_id: str, run: Run, rule: Rule, event: Event) -> SlaAlert:
    alert = SlaAlert(
        name=rule.name,
        dag_id=dag_id,
        run_id=run.run_id,
        event=event,
        reason=Reason.LATE,
        deadline=run.started_at,
        noticed_at=run.started_at,
        tasks=tuple(TaskState(task_id, -1, "running") for task_id in rule.tasks[:1] or ["example"]),
        blocking=(),
        alert_id=id_in_run(run, rule.name, event),
        incident_id=stable_id(dag_id, run.run_id),
        summary=f'This is a test, and nothing is late. It stands for a {event} of SLA "{rule.name}" of {dag_id}.',
        url=link(dag_id, None, None),
        test=True,
    )
    # A monitor's real alerts get their owner from the DAG that is late.
    return with_labels(alert, with_owner(rule.labels, DEFAULT_OWNER))
