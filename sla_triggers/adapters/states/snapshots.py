"""Takes snapshots of runs, with any reader."""

from __future__ import annotations

from collections.abc import Collection

from sla_triggers.adapters import clock
from sla_triggers.adapters.states.base import StateReader
from sla_triggers.model.snapshot import NO_RUN, Snapshot


def take_snapshots(
    reader: StateReader, dag_id: str, run_ids: Collection[str], task_ids: Collection[str], *, run_states: bool
) -> dict[str, Snapshot]:
    """Read several runs of one DAG at once. Blocks."""
    requested_at = clock.now()
    found = reader.read_tasks(dag_id, run_ids, task_ids)
    # Run states are read second: a failing run skips its tasks, and a skip must not be seen without that failure.
    states = {
        run_id: reader.read_run_state(dag_id, run_id) if run_id in found else NO_RUN for run_id in run_ids if run_states
    }
    # A run that failed between the two reads would make work that has just succeeded look cut short.
    if failed := [run_id for run_id, state in states.items() if state == "failed"]:
        found |= reader.read_tasks(dag_id, failed, task_ids)
    received_at = clock.now()
    return {
        run_id: Snapshot(requested_at, received_at, found.get(run_id, {}), states.get(run_id)) for run_id in run_ids
    }
