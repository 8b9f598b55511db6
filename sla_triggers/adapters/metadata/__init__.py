"""
The one reader of Airflow's metadata. Everything here blocks.

Airflow 2 and the CLI call it directly. On Airflow 3 monitors and watchers reach it through the route of our plugin.
What a monitor asks at every look is read by index. What it asks of each late DAG is read for many DAGs at once.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from sla_triggers.adapters.config import sends_error_text
from sla_triggers.adapters.metadata import assets, dags, failures, hidden, pauses, runs
from sla_triggers.adapters.metadata.scope import EVERYTHING, Scope
from sla_triggers.facts import metadata
from sla_triggers.facts.metadata import Listing, Query, read_all_pages

T = TypeVar("T")
#: Only queries of one kind share a statement.
_QUERIES_PER_STATEMENT = 50


def _one_by_one(answer: Callable[[Scope, Any], Any]) -> Callable[[Scope, Sequence[Any]], list[Any]]:
    return lambda scope, queries: [answer(scope, query) for query in queries]


_ANSWERS: dict[type, Callable[[Scope, Sequence[Any]], list[Any]]] = {
    metadata.GetDag: dags.get_dags,
    metadata.GetAsset: assets.get_assets,
    metadata.GetRun: runs.get_runs,
    metadata.GetScheduledRun: runs.get_scheduled_runs,
    metadata.ListRunsSince: runs.list_runs_since,
    metadata.ListTasks: runs.list_tasks,
    metadata.ListInputs: assets.list_inputs,
    metadata.ListOutputs: assets.list_outputs,
    metadata.ListConsumedEvents: assets.list_consumed_events,
    metadata.ListDags: _one_by_one(dags.list_dags),
    metadata.GetGraph: _one_by_one(dags.get_graph),
    metadata.GetSchedule: _one_by_one(dags.get_schedule),
    metadata.ListTriggers: _one_by_one(dags.list_triggers),
    metadata.ListSensors: _one_by_one(dags.list_sensors),
    metadata.GetPause: _one_by_one(pauses.get_pause),
    metadata.IsSchedulerAlive: _one_by_one(dags.is_scheduler_alive),
    metadata.WasStartedByTask: _one_by_one(runs.was_started_by_task),
    metadata.GetRunStates: _one_by_one(runs.get_run_states),
    metadata.ListRuns: _one_by_one(runs.list_runs),
    metadata.ListRunsBefore: _one_by_one(runs.list_runs_before),
    metadata.ListRunChanges: _one_by_one(runs.list_run_changes),
    metadata.ListWatchedTasks: _one_by_one(runs.list_watched_tasks),
    metadata.ListTaskChanges: _one_by_one(runs.list_task_changes),
    metadata.ListAssets: _one_by_one(assets.list_assets),
    metadata.ListEvents: _one_by_one(assets.list_events),
    metadata.GetRights: _one_by_one(hidden.get_rights),
    metadata.FindHiddenDags: _one_by_one(hidden.find_hidden_dags),
    metadata.FindHiddenAssets: _one_by_one(hidden.find_hidden_assets),
}


class DatabaseMetadata:
    """
    Tells only of what is in its scope.

    :param with_error_text: Give the text of a task's error whatever the setting, because the answer goes in no message.
    """

    def __init__(self, scope: Scope = EVERYTHING, *, with_error_text: bool = False) -> None:
        self.scope, self._with_error_text = scope, with_error_text

    def answers(self, queries: Sequence[Query[Any]]) -> Iterator[list[Any]]:
        """Yield the answers in order, a few at a time, so that a caller can stop when it has enough."""
        task_failures = self._task_failures(queries)
        for kind, group in itertools.groupby(queries, type):
            while batch := list(itertools.islice(group, _QUERIES_PER_STATEMENT)):
                if kind is metadata.GetTaskFailure:
                    yield list(itertools.islice(task_failures, len(batch)))
                else:
                    yield _ANSWERS[kind](self.scope, batch)

    def _task_failures(self, queries: Sequence[Query[Any]]) -> Iterator[metadata.TaskFailure | None]:
        """All are read when the first is needed, wherever they stand in the list, so they share one time limit."""
        wanted = [query for query in queries if isinstance(query, metadata.GetTaskFailure)]
        with_text = self._with_error_text or sends_error_text()
        yield from failures.get_task_failures(self.scope, wanted, with_text=with_text)

    def ask_many(self, queries: Sequence[Query[T]]) -> list[T]:
        return [answer for batch in self.answers(queries) for answer in batch]

    def ask(self, query: Query[T]) -> T:
        return self.ask_many([query])[0]

    def ask_all(self, listing: Listing[T]) -> list[T]:
        return self.ask_all_of([listing])[0]

    def ask_all_of(self, listings: Sequence[Listing[T]]) -> list[list[T]]:
        return read_all_pages(self.ask_many, listings)
