"""An auth manager with per-DAG rights: every user but admin may read only the DAGs whose id starts with their name."""

from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager


class PerDagRights(SimpleAuthManager):
    def is_authorized_dag(self, *, method, user, access_entity=None, details=None):
        if user.username != "admin" and details and details.id and not details.id.startswith(user.username):
            return False
        if user.username == "payroll" and access_entity == DagAccessEntity.XCOM:
            return False
        if user.username == "ledger" and access_entity in (DagAccessEntity.TASK_LOGS, DagAccessEntity.AUDIT_LOG):
            return False
        return super().is_authorized_dag(method=method, user=user, access_entity=access_entity, details=details)
