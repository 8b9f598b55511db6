"""What a user of Airflow's UI may see. Airflow 3.1 and later."""

from __future__ import annotations

from typing import Any

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity, DagDetails
from airflow.configuration import conf
from airflow.models.dag import DagModel


def readable_dag_ids(user: Any) -> set[str]:
    """Records are XComs, and Airflow guards those with a permission of their own, beside the DAG's."""
    manager = get_auth_manager()
    return {
        dag_id
        for dag_id in manager.get_authorized_dag_ids(user=user)
        if manager.is_authorized_dag(
            method="GET", access_entity=DagAccessEntity.XCOM, details=_details(dag_id), user=user
        )
    }


def _details(dag_id: str) -> DagDetails:
    if conf.getboolean("core", "multi_team", fallback=False):
        return DagDetails(id=dag_id, team_name=DagModel.get_team_name(dag_id))
    return DagDetails(id=dag_id)
