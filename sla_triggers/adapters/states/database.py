"""Reads the database, exact times included: for Airflow 2's workers and triggers, and for the CLI and the page."""

from __future__ import annotations

import json
from collections.abc import Collection
from datetime import timedelta
from typing import Any

from airflow.models.dagrun import DagRun
from airflow.utils.session import create_session
from sqlalchemy import func, select

from sla_triggers.adapters.states.base import InstancesByRun
from sla_triggers.adapters.tables import read_instances, read_xcom, separate_connection, write_xcom, xcom_table
from sla_triggers.facts.snapshot import NO_RUN, Instance, Run, Times


class DatabaseReader:
    def read_tasks(self, dag_id: str, run_ids: Collection[str], task_ids: Collection[str]) -> InstancesByRun:
        instances: InstancesByRun = {}
        for _, run_id, instance in read_instances(
            lambda ti: [ti.dag_id == dag_id, ti.run_id.in_(list(run_ids)), ti.task_id.in_(list(task_ids))]
        ):
            instances.setdefault(run_id, {}).setdefault(instance.task_id, []).append(instance)
        return instances

    def read_run_state(self, dag_id: str, run_id: str) -> str:
        return str(self._read_run_column("state", dag_id, run_id) or NO_RUN)

    def has_run(self, dag_id: str, run_id: str) -> bool:
        return self._read_run_column("id", dag_id, run_id) is not None

    def count_runs(self, dag_id: str, state: str) -> int:
        run = DagRun.__table__.c
        with separate_connection() as connection:
            return int(connection.scalar(select(func.count()).where(run.dag_id == dag_id, run.state == state)))

    def was_cleared(self, dag_id: str, run_id: str) -> bool:
        return bool(self._read_run_column("clear_number", dag_id, run_id))

    def _read_run_column(self, column: str, dag_id: str, run_id: str) -> Any:
        run = DagRun.__table__.c
        with separate_connection() as connection:
            return connection.scalar(select(run[column]).where(run.dag_id == dag_id, run.run_id == run_id))

    def read_own_run(self, task_instance: Any) -> Any:
        query = select(DagRun).where(DagRun.dag_id == task_instance.dag_id, DagRun.run_id == task_instance.run_id)
        with create_session() as session:
            return session.scalars(query).one()

    def times_of(self, run: Run) -> Times:
        return Times.NOTHING

    def with_times(self, dag_id: str, run: Run, instance: Instance) -> Instance:
        return instance

    def read_durations(self, dag_id: str, run: Run) -> dict[tuple[str, int, str | None], timedelta]:
        return {}

    def was_started_by_a_task(self, dag_run: Any) -> bool:
        """The operator leaves the id of the run that it starts in an XCom."""
        xcom, value, as_json = xcom_table()
        since = (dag_run.queued_at or dag_run.start_date) - timedelta(minutes=1)
        query = select(value).where(xcom.c.key == "trigger_run_id", xcom.c.timestamp >= since)
        with separate_connection() as connection:
            return any(json.loads(as_json(stored)) == dag_run.run_id for stored in connection.scalars(query))

    get_xcom = staticmethod(read_xcom)
    set_xcom = staticmethod(write_xcom)
