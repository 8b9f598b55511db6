"""Airflow 2: workers and triggers reach the database, so their states come from the one reader of the metadata."""

from __future__ import annotations

import json
from collections.abc import Collection
from datetime import timedelta
from typing import Any

from airflow.models.dagrun import DagRun
from airflow.utils.session import create_session
from sqlalchemy import func, select

from sla_triggers.adapters.metadata import DatabaseMetadata
from sla_triggers.adapters.metadata.scope import scalars
from sla_triggers.adapters.states.snapshots import WantedStates, snapshots_from_metadata
from sla_triggers.adapters.tables import read_xcom, write_xcom, xcom_table
from sla_triggers.facts.snapshot import Instance, Run, Snapshot, Times


class Airflow2Reader:
    def take_snapshots(
        self, dag_id: str, run_ids: Collection[str], task_ids: Collection[str], *, run_states: bool
    ) -> dict[str, Snapshot]:
        wanted = [WantedStates(dag_id, run_id, frozenset(task_ids), run_states) for run_id in run_ids]
        snapshots = snapshots_from_metadata(DatabaseMetadata().ask_many, wanted)
        return {run.run_id: snapshot for run, snapshot in zip(wanted, snapshots, strict=True) if snapshot}

    def count_runs(self, dag_id: str, state: str) -> int:
        run = DagRun.__table__.c
        return int(scalars(select(func.count()).where(run.dag_id == dag_id, run.state == state))[0])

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
        return any(json.loads(as_json(stored)) == dag_run.run_id for stored in scalars(query))

    get_xcom = staticmethod(read_xcom)
    set_xcom = staticmethod(write_xcom)
