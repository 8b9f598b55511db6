"""What callbacks find in their context, wherever they run."""

from __future__ import annotations

from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import pendulum

from sla_triggers.adapters.runs import macros
from sla_triggers.adapters.urls import incident_url
from sla_triggers.facts.snapshot import Run
from sla_triggers.judge.alert import SlaAlert


def alert_context(alert: SlaAlert, run: Run) -> dict[str, Any]:
    """A run with no logical date still gets a ``ds``, so that a template does not cost it its alert."""
    alert = replace(alert, incident_url=incident_url(alert.incident_id))
    return heartbeat_context(run) | {"sla": alert, "dag_id": alert.dag_id, "run_id": alert.run_id}


def heartbeat_context(run: Run) -> dict[str, Any]:
    return {
        "dag_id": run.dag_id,
        "run_id": run.run_id,
        "logical_date": run.logical_date,
        "ds": (run.logical_date or run.scheduled_start).date().isoformat(),
    }


def stand_in_context(watcher: Any, run: Run) -> dict[str, Any]:
    """The usual names of a task's context, for callbacks that are called where no task is running."""
    date = pendulum.instance(run.scheduled_start)
    dates = {"logical_date": date, "data_interval_start": date, "data_interval_end": date}
    identity = {"dag_id": run.dag_id, "run_id": run.run_id}
    ti = SimpleNamespace(**identity, task_id=run.watcher_id, map_index=-1, try_number=1, log_url="")
    dag_run = SimpleNamespace(**identity, **dates, conf={}, start_date=run.started_at, run_after=run.scheduled_start)
    return dates | {
        "dag": watcher.dag,
        "task": watcher,
        "ti": ti,
        "task_instance": ti,
        "dag_run": dag_run,
        "run_id": run.run_id,
        "ds": run.scheduled_start.date().isoformat(),
        "ts": run.scheduled_start.isoformat(),
        "params": dict(watcher.params),
        "macros": macros(),
    }
