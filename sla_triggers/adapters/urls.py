"""Links into the Airflow UI."""

from __future__ import annotations

from urllib.parse import quote

from airflow.configuration import conf

from sla_triggers.adapters.version import AIRFLOW_3, VERSION
from sla_triggers.formats.route import URL_PREFIX


def base_url() -> str:
    url = conf.get("api" if AIRFLOW_3 else "webserver", "base_url", fallback=None)
    return (url or "http://localhost:8080").rstrip("/")


def incident_url(incident_id: str) -> str | None:
    """The page by itself, since a user can lack the right to see plugins within Airflow's UI."""
    return f"{base_url()}{URL_PREFIX}/?incident={incident_id}" if VERSION >= (3, 1) else None


def link(dag_id: str, run_id: str | None, task_id: str | None) -> str:
    return base_url() + ui_path(dag_id, run_id, task_id)


def ui_path(dag_id: str, run_id: str | None, task_id: str | None = None, map_index: int = -1) -> str:
    """Return the path of a DAG's page, a run's, or a task's log in it."""
    if run_id is None:
        return f"/dags/{dag_id}" if AIRFLOW_3 else f"/dags/{dag_id}/grid"
    run = quote(run_id, safe="")
    if AIRFLOW_3:
        task = f"/tasks/{task_id}" + (f"/mapped/{map_index}" if map_index >= 0 else "") if task_id else ""
        return f"/dags/{dag_id}/runs/{run}{task}"
    task = f"&task_id={task_id}&tab=logs" + (f"&map_index={map_index}" if map_index >= 0 else "") if task_id else ""
    return f"/dags/{dag_id}/grid?dag_run_id={run}{task}"
