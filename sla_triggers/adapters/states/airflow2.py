"""Airflow 2: workers and triggers read the database, exact times included."""

from __future__ import annotations

from collections.abc import Collection
from importlib import import_module
from typing import Any

from airflow.models import DagRun, TaskInstance
from airflow.utils.session import create_session
from sqlalchemy import select

from sla_triggers.adapters.states.base import InstancesByRun, WatcherKey
from sla_triggers.model.durations import utc
from sla_triggers.model.snapshot import NO_RUN, Instance, Run


class DatabaseReader:
    def __init__(self) -> None:
        self._xcom = import_module("airflow.models.xcom").BaseXCom

    def read_tasks(self, dag_id: str, run_ids: Collection[str], task_ids: Collection[str]) -> InstancesByRun:
        ti = TaskInstance
        query = select(ti.run_id, ti.task_id, ti.map_index, ti.state, ti.start_date, ti.end_date, ti.try_number).where(
            ti.dag_id == dag_id, ti.run_id.in_(list(run_ids)), ti.task_id.in_(list(task_ids))
        )
        found: InstancesByRun = {}
        with create_session() as session:
            for run_id, task_id, map_index, state, start, end, try_number in session.execute(query):
                instance = Instance(task_id, map_index, state, start and utc(start), end and utc(end), try_number <= 1)
                found.setdefault(run_id, {}).setdefault(task_id, []).append(instance)
        return found

    def read_run_state(self, dag_id: str, run_id: str) -> str:
        with create_session() as session:
            state = session.scalar(select(DagRun.state).where(DagRun.dag_id == dag_id, DagRun.run_id == run_id))
        return str(state or NO_RUN)

    def read_own_run(self, task_instance: Any) -> Any:
        query = select(DagRun).where(DagRun.dag_id == task_instance.dag_id, DagRun.run_id == task_instance.run_id)
        with create_session() as session:
            return session.scalars(query).one()

    def can_tell_times(self, run: Run) -> bool:
        return False

    def with_times(self, dag_id: str, run: Run, instance: Instance) -> Instance:
        return instance

    def get_xcom(self, watcher: WatcherKey, key: str) -> Any:
        with create_session() as session:
            query = select(self._xcom.value).filter_by(key=key, **watcher._asdict())
            row = session.execute(query).first()
        return row and self._xcom.deserialize_value(row)

    def set_xcom(self, watcher: WatcherKey, key: str, value: Any) -> None:
        self._xcom.set(key=key, value=value, **watcher._asdict())
