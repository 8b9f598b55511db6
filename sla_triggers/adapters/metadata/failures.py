"""Reads how a task failed: its tries from the database, and its exception from its log."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from airflow.models.taskinstance import TaskInstance
from airflow.utils.session import create_session
from sqlalchemy import select
from sqlalchemy.orm import joinedload

from sla_triggers.adapters.logged_errors import LoggedError
from sla_triggers.adapters.metadata.scope import Scope
from sla_triggers.adapters.secrets import redact
from sla_triggers.adapters.tables import last_try_number, map_index_column, utc_or_none
from sla_triggers.adapters.task_logs import errors_of
from sla_triggers.adapters.version import VERSION
from sla_triggers.facts.metadata import GetTaskFailure, TaskFailure
from sla_triggers.text.masking import mask_url_paths, storable
from sla_triggers.text.names import shorten

_LONGEST_ERROR_TEXT = 200


def get_task_failures(scope: Scope, queries: Sequence[GetTaskFailure], *, with_text: bool) -> list[TaskFailure | None]:
    tries = {query: ti for query in set(queries) if scope.allows(query.dag_id) and (ti := _failed_try(query))}
    readable_dag_ids = set(filter(scope.may_read_logs, {query.dag_id for query in tries}))
    # A task that was marked as failed before it ever ran has no try, and so no log.
    logged = [
        query for query in queries if query in tries and query.dag_id in readable_dag_ids and tries[query].try_number
    ]
    errors = dict(zip(logged, errors_of([tries[query] for query in logged]), strict=True))
    return [_failure(tries[query], errors.get(query), with_text) if query in tries else None for query in queries]


def _failed_try(query: GetTaskFailure) -> Any:
    """Return the task instance with all that a log handler reads of it, since the session ends here."""
    table: Any = TaskInstance.__table__
    ti = table.c
    is_named = ti.dag_id == query.dag_id, ti.run_id == query.run_id, ti.task_id == query.task_id
    instances = select(TaskInstance).where(*is_named, map_index_column() == query.map_index)
    instances = instances.options(joinedload(TaskInstance.dag_run), joinedload(TaskInstance.trigger))
    if VERSION >= (3, 4):  # A loop has an instance for each pass.
        instances = instances.order_by(ti.id.desc())
    with create_session() as session:
        current = session.scalars(instances).first()
        if current is None or current.state not in ("failed", "up_for_retry"):
            return None
        try_number = last_try_number(current.state, current.try_number)
        if try_number == current.try_number:
            return current
        earlier = instances.where(ti.try_number == try_number).execution_options(include_all_attempts=True)
        return session.scalars(earlier).first()


def _failure(ti: Any, error: LoggedError | None, with_text: bool) -> TaskFailure:
    return TaskFailure(
        try_number=ti.try_number,
        max_tries=max(ti.max_tries + 1, ti.try_number),
        ended_at=utc_or_none(ti.end_date),
        error=error.type if error else None,
        error_text=_masked(error.text) if error and error.text and with_text else None,
    )


def _masked(text: str) -> str:
    start = redact(text)[: 10 * _LONGEST_ERROR_TEXT]  # The patterns for URLs are slow on long text.
    return storable(shorten(mask_url_paths(start), _LONGEST_ERROR_TEXT))
