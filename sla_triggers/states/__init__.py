"""Reads task states and stores records: one reader per Airflow major, and the triggerer's shared poller."""

from __future__ import annotations

from collections.abc import Collection

from sla_triggers import compat
from sla_triggers.core.snapshot import NO_RUN, Snapshot
from sla_triggers.states.base import StateReader


def state_reader() -> StateReader:
    if compat.AIRFLOW_3:
        from sla_triggers.states.airflow3 import ApiReader

        return ApiReader()
    from sla_triggers.states.airflow2 import DatabaseReader

    return DatabaseReader()


def take_snapshots(
    reader: StateReader, dag_id: str, run_ids: Collection[str], task_ids: Collection[str], *, run_states: bool
) -> dict[str, Snapshot]:
    """Read several runs of one DAG at once. Blocks."""
    requested_at = compat.now()
    found = reader.read_tasks(dag_id, run_ids, task_ids)
    # After the tasks, so that a failure is seen with the skips that were committed with it.
    states = {
        run_id: reader.read_run_state(dag_id, run_id) if run_id in found else NO_RUN for run_id in run_ids if run_states
    }
    # A run that failed between the two reads would make work that has just succeeded look cut short.
    if failed := [run_id for run_id, state in states.items() if state == "failed"]:
        found |= reader.read_tasks(dag_id, failed, task_ids)
    received_at = compat.now()
    return {
        run_id: Snapshot(requested_at, received_at, found.get(run_id, {}), states.get(run_id)) for run_id in run_ids
    }
