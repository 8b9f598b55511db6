"""Takes snapshots of runs, with any reader."""

from __future__ import annotations

from collections.abc import Collection

from sla_triggers.adapters import clock
from sla_triggers.adapters.states.base import StateReader
from sla_triggers.facts.snapshot import NO_RUN, Snapshot
from sla_triggers.loop.requests import ReadRuns


def take_snapshots(
    reader: StateReader, dag_id: str, run_ids: Collection[str], task_ids: Collection[str], *, run_states: bool
) -> dict[str, Snapshot]:
    """Read several runs of one DAG at once. This blocks."""
    requested_at = clock.now()
    tasks = reader.read_tasks(dag_id, run_ids, task_ids)
    # Run states are read second: a failing run skips its tasks, and a skip must not be seen without that failure.
    states = {
        run_id: reader.read_run_state(dag_id, run_id) if run_id in tasks or reader.has_run(dag_id, run_id) else NO_RUN
        for run_id in run_ids
        if run_states
    }
    # A run that failed between the two reads would make work that has just succeeded look cut short, and one that was
    # created between them would look as if it had no such tasks.
    outdated = [run for run, state in states.items() if state == "failed" or (state != NO_RUN and run not in tasks)]
    if outdated:
        tasks |= reader.read_tasks(dag_id, outdated, task_ids)
    received_at = clock.now()
    return {
        run_id: Snapshot(requested_at, received_at, tasks.get(run_id, {}), states.get(run_id)) for run_id in run_ids
    }


def read_runs(reader: StateReader, request: ReadRuns) -> dict[str, Snapshot]:
    return take_snapshots(reader, request.dag_id, request.run_ids, request.task_ids, run_states=request.with_run_state)


def count_runs(reader: StateReader, dag_id: str) -> tuple[int, int]:
    return reader.count_runs(dag_id, "running"), reader.count_runs(dag_id, "queued")
