"""What a user of Airflow 3's API server may read."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity, DagDetails
from airflow.configuration import conf
from airflow.models.dag import DagModel

from sla_triggers.adapters.metadata import DatabaseMetadata, all_ids


def readable_dag_ids(user: Any) -> set[str]:
    """Records are XComs, and Airflow guards those with a permission of their own, beside the DAG's."""
    return _readable(user, [DagAccessEntity.XCOM])


def metadata_for(user: Any) -> DatabaseMetadata:
    """Return a reader that tells only what Airflow's own API would tell this user."""
    manager, (all_dags, all_assets) = get_auth_manager(), all_ids()
    entities = DagAccessEntity.RUN, DagAccessEntity.TASK, DagAccessEntity.TASK_INSTANCE
    # As in Airflow's own lists, a right that is given for DAGs in general holds for each readable one.
    lacking = [one for one in entities if not manager.is_authorized_dag(method="GET", access_entity=one, user=user)]
    dag_ids, asset_ids = _readable(user, lacking), set[int]()
    if manager.is_authorized_asset(method="GET", user=user):
        by_asset = getattr(manager, "get_authorized_assets", None)  # From 3.4.
        asset_ids = by_asset(user=user) if by_asset else all_assets
    # A login that may read all gets no list, which would leave out what has been added this very moment.
    reads_all_dags, reads_all_assets = dag_ids and dag_ids >= all_dags, asset_ids and asset_ids >= all_assets
    return DatabaseMetadata(None if reads_all_dags else dag_ids, None if reads_all_assets else asset_ids)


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
    if conf.getboolean("core", "multi_team", fallback=False):
        return DagDetails(id=dag_id, team_name=DagModel.get_team_name(dag_id))
    return DagDetails(id=dag_id)
