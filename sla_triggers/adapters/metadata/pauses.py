"""
Reads from the audit log since when a DAG has been paused, and by whom.

The audit log has requests, and not their effects. So the answer is the first request to pause the DAG since the last
sign that it was not paused. Such a sign is a run's start, or a request that may have unpaused it. If that first request
was for many DAGs at once, there is no answer, since the log does not say which DAGs it matched.
"""

from __future__ import annotations

import json
from typing import Any

from airflow.models.log import Log
from sqlalchemy import select

from sla_triggers.adapters.metadata.dags import get_dags
from sla_triggers.adapters.metadata.runs import RUN
from sla_triggers.adapters.metadata.scope import Scope, rows, scalars
from sla_triggers.adapters.version import VERSION
from sla_triggers.facts.metadata import GetDag, GetPause, Pause
from sla_triggers.text.durations import utc

_LOG = Log.__table__.c
_CLI_EVENTS = ("cli_dag_pause", "cli_dag_unpause")
#: Airflow 2 puts ``ui.`` or ``api.`` before the name of a REST call.
_PATCHES = ("patch_dag", "api.patch_dag", "ui.patch_dag")
_BULK_EVENTS = ("patch_dags", "api.patch_dags", "ui.patch_dags", "bulk_dags")
#: A DAG that is deleted comes back as a new one, which can be paused from the start.
_DELETIONS = ("delete", "delete_dag", "api.delete_dag", "ui.delete_dag", "cli_dag_delete")
#: ``paused`` is written by Airflow 2's UI in either direction, and by the scheduler after too many failed runs.
_EVENTS = (*_CLI_EVENTS, *_PATCHES, *_DELETIONS, "paused", "drain_completed")
#: The start of the CLI's flag ``--treat-dag-id-as-regex``, which can be abbreviated.
_REGEX_FLAG = "'--t"


def get_pause(scope: Scope, query: GetPause) -> Pause | None:
    (dag,) = get_dags(scope, [GetDag(query.dag_id)])
    if dag is None or not dag.is_paused or (request := _request_that_paused(query.dag_id)) is None:
        return None
    if request.event in _BULK_EVENTS or request.dag_id != query.dag_id:
        return None
    is_named = request.owner not in (None, "", "anonymous") and scope.may_read_audit_log(query.dag_id)
    name = "The scheduler" if _is_by_scheduler(request) else request.owner
    return Pause(utc(request.dttm), name if is_named else None)


def _request_that_paused(dag_id: str) -> Any:
    earliest = None
    for request in _requests_since_last_run(dag_id):
        pauses = _asks_for_pause(request)
        if pauses is None:  # The DAG is paused now, so such a request paused it, unless a later one did.
            return earliest or request
        if not pauses:
            return earliest
        earliest = request
    return earliest


def _requests_since_last_run(dag_id: str) -> list[Any]:
    """Return those that may have paused or unpaused the DAG, newest first."""
    is_for_dag = _LOG.event.in_(_EVENTS) & (_LOG.dag_id == dag_id)
    is_for_many = _LOG.event.in_(_BULK_EVENTS) | (_LOG.event.in_(_CLI_EVENTS) & _LOG.extra.contains(_REGEX_FLAG))
    requests = select(_LOG.event, _LOG.dag_id, _LOG.dttm, _LOG.owner, _LOG.extra).where(is_for_dag | is_for_many)
    # Airflow 2 runs a backfill of a paused DAG too.
    starts = select(RUN.start_date).where(RUN.dag_id == dag_id, RUN.start_date.is_not(None), RUN.run_type != "backfill")
    for last_start in scalars(starts.order_by(RUN.id.desc()).limit(1)):
        requests = requests.where(_LOG.dttm > last_start)
    # Ordered by its own index of times, a database may walk through the whole log. So the order is made here.
    return sorted(rows(requests), key=lambda request: request.dttm, reverse=True)


def _is_by_scheduler(request: Any) -> bool:
    return bool(request.owner == "scheduler" and request.event in ("paused", "drain_completed"))


def _asks_for_pause(request: Any) -> bool | None:
    """Return None if the log does not show in which direction the request went."""
    if request.event in _DELETIONS or request.event == "cli_dag_unpause":
        return False
    if request.event == "cli_dag_pause" or _is_by_scheduler(request):
        return True
    if request.event == "bulk_dags" or VERSION == (3, 0):  # Airflow 3.0 logs `is_paused` as false in both directions.
        return None
    try:
        fields = json.loads(request.extra)
        return fields.get("scheduling_state") == "paused" or str(fields.get("is_paused")).lower() == "true"
    except (TypeError, ValueError, AttributeError):
        return False
