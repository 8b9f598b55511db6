"""What a user of Airflow 3's API server may read."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity, DagDetails
from airflow.models.dag import DagModel

from sla_triggers.adapters.config import has_teams
from sla_triggers.adapters.metadata import DatabaseMetadata
from sla_triggers.adapters.metadata.assets import all_asset_ids
from sla_triggers.adapters.metadata.dags import all_dag_ids


def readable_dag_ids(user: Any) -> set[str]:
    """Records are XComs, and Airflow guards those with a permission of their own, beside the DAG's."""
    return _readable(user, [DagAccessEntity.XCOM])


def metadata_for(user: Any) -> DatabaseMetadata:
    """Return a reader that tells only what Airflow's own API would tell this user."""
    manager, all_dags = get_auth_manager(), all_dag_ids()
    entities = DagAccessEntity.RUN, DagAccessEntity.TASK, DagAccessEntity.TASK_INSTANCE
    # As in Airflow's own lists, a right that is given for DAGs in general holds for each readable one.
    lacking = [one for one in entities if not manager.is_authorized_dag(method="GET", access_entity=one, user=user)]
    dag_ids = _readable(user, lacking)
    # A login that may read all gets no list, which would leave out what has been added this very moment.
    return DatabaseMetadata(None if dag_ids and dag_ids >= all_dags else dag_ids, _readable_assets(user))


def _readable_assets(user: Any) -> set[int] | None:
    manager = get_auth_manager()
    if not manager.is_authorized_asset(method="GET", user=user):
        return set()
    if not (by_asset := getattr(manager, "get_authorized_assets", None)):  # It is new in 3.4.
        return None
    every, readable = all_asset_ids(), by_asset(user=user)
    return None if readable and readable >= every else set(readable)


def _readable(user: Any, entities: Sequence[DagAccessEntity]) -> set[str]:
    manager = get_auth_manager()
    return {
        dag_id
        for dag_id in manager.get_authorized_dag_ids(user=user)
        if all(
            manager.is_authorized_dag(method="GET", access_entity=one, details=_details(dag_id), user=user)
            for one in entities
        )
    }


def _details(dag_id: str) -> DagDetails:
    if has_teams():
        return DagDetails(id=dag_id, team_name=DagModel.get_team_name(dag_id))
    return DagDetails(id=dag_id)
