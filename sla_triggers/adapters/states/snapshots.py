"""Takes snapshots of runs: many at once from the metadata, or piece by piece from Airflow 3's supervisor."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import datetime
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, Protocol, TypeAlias

from sla_triggers.adapters import clock
from sla_triggers.facts.metadata import RUNS_PER_QUERY, CannotRead, GetRunStates, Query, RunStates
from sla_triggers.facts.snapshot import NO_RUN, Instance, Snapshot, by_task, must_read_tasks_again

#: By run id, then task id. What does not exist is left out.
InstancesByRun: TypeAlias = dict[str, dict[str, list[Instance]]]
#: A query whose task ids take more bytes than this asks for all tasks, so that it fits in a request of the route.
_MOST_BYTES_OF_TASK_IDS = 100_000


class WantedStates(NamedTuple):
    dag_id: str
    run_id: str
    task_ids: frozenset[str]
    with_run_state: bool


def snapshots_from_metadata(
    ask: Callable[[Sequence[Query[Any]]], list[Any]], wanted: Sequence[WantedStates]
) -> Iterator[Snapshot | None]:
    """
    Read runs of any DAGs, with their exact times. A run that the login may not read gives None.

    The call blocks. Each snapshot is made only when it is taken, so that a thousand are never in memory together.
    """
    queries = [_query_for(wanted[first : first + RUNS_PER_QUERY]) for first in range(0, len(wanted), RUNS_PER_QUERY)]
    requested_at = clock.now()
    answers = list(chain.from_iterable(ask(queries)))
    received_at = clock.now()
    if len(answers) != len(wanted):
        raise CannotRead(f"{len(wanted)} runs were asked for, and the answer has {len(answers)}")
    return map(partial(_snapshot_of, requested_at, received_at), wanted, answers)


def _snapshot_of(
    requested_at: datetime, received_at: datetime, run: WantedStates, states: RunStates | None
) -> Snapshot | None:
    if states is None:
        return None
    tasks = by_task(instance for instance in states.instances if instance.task_id in run.task_ids)
    run_state = states.run_state if run.with_run_state else None
    return Snapshot(requested_at, received_at, tasks, run_state, has_times=True)


def _query_for(wanted: Sequence[WantedStates]) -> GetRunStates:
    task_ids = frozenset[str]().union(*(run.task_ids for run in wanted))
    are_too_many = len('","'.join(task_ids).encode()) > _MOST_BYTES_OF_TASK_IDS
    return GetRunStates(
        runs=tuple((run.dag_id, run.run_id) for run in wanted),
        task_ids=None if are_too_many else task_ids,
        with_run_state=any(run.with_run_state for run in wanted),
    )


class Supervisor(Protocol):
    def read_tasks(self, dag_id: str, run_ids: Collection[str], task_ids: Collection[str]) -> InstancesByRun: ...

    def read_run_state(self, dag_id: str, run_id: str) -> str: ...

    def has_run(self, dag_id: str, run_id: str) -> bool: ...


def snapshots_from_supervisor(
    reader: Supervisor, dag_id: str, run_ids: Collection[str], task_ids: Collection[str], *, run_states: bool
) -> dict[str, Snapshot]:
    """Read several runs of one DAG, with no times. This blocks."""
    requested_at = clock.now()
    tasks = reader.read_tasks(dag_id, run_ids, task_ids)
    states = {
        run_id: reader.read_run_state(dag_id, run_id) if run_id in tasks or reader.has_run(dag_id, run_id) else NO_RUN
        for run_id in run_ids
        if run_states
    }
    if outdated := [run for run, state in states.items() if must_read_tasks_again(state, had_tasks=run in tasks)]:
        tasks |= reader.read_tasks(dag_id, outdated, task_ids)
    received_at = clock.now()
    return {
        run_id: Snapshot(requested_at, received_at, tasks.get(run_id, {}), states.get(run_id)) for run_id in run_ids
    }
