"""
The one reader of Airflow's metadata. Everything here blocks.

Airflow 2 and the CLI call it directly. On Airflow 3 a monitor reaches it through the route of our plugin.
What a monitor asks at every look is read by index. What it asks of each late DAG is read for many DAGs at once.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, TypeVar

from sla_triggers.adapters.metadata import assets, dags, hidden, runs
from sla_triggers.adapters.metadata.scope import Scope
from sla_triggers.facts import metadata
from sla_triggers.facts.metadata import Listing, Query

T = TypeVar("T")
#: Up to this many queries of one kind share a statement.
_AT_ONCE = 50


def _each(answer: Callable[[Scope, Any], Any]) -> Callable[[Scope, Sequence[Any]], list[Any]]:
    return lambda scope, queries: [answer(scope, query) for query in queries]


_ANSWERS: dict[type, Callable[[Scope, Sequence[Any]], list[Any]]] = {
    metadata.GetDag: dags.get_dags,
    metadata.GetAsset: assets.get_assets,
    metadata.GetRun: runs.get_runs,
    metadata.GetScheduledRun: runs.get_scheduled_runs,
    metadata.ListRunsSince: runs.list_runs_since,
    metadata.ListTasks: runs.list_tasks,
    metadata.ListInputs: assets.list_inputs,
    metadata.ListParents: assets.list_parents,
    metadata.ListDags: _each(dags.list_dags),
    metadata.GetGraph: _each(dags.get_graph),
    metadata.GetSchedule: _each(dags.get_schedule),
    metadata.ListTriggers: _each(dags.list_triggers),
    metadata.IsSchedulerAlive: _each(dags.is_scheduler_alive),
    metadata.ListRuns: _each(runs.list_runs),
    metadata.ListRunChanges: _each(runs.list_run_changes),
    metadata.ListTaskChanges: _each(runs.list_task_changes),
    metadata.ListAssets: _each(assets.list_assets),
    metadata.ListEvents: _each(assets.list_events),
    metadata.GetRights: _each(hidden.get_rights),
    metadata.FindHiddenDags: _each(hidden.find_hidden_dags),
    metadata.FindHiddenAssets: _each(hidden.find_hidden_assets),
}


class DatabaseMetadata:
    """Its arguments are those of ``Scope``."""

    def __init__(self, dag_ids: Collection[str] | None = None, asset_ids: Collection[int] | None = None) -> None:
        self._scope = Scope(dag_ids, asset_ids)

    def answers(self, queries: Sequence[Query[Any]]) -> Iterator[list[Any]]:
        """Yield the answers in order, a few at a time, so that a caller can stop when it has enough."""
        for kind, group in itertools.groupby(queries, type):
            while some := list(itertools.islice(group, _AT_ONCE)):
                yield _ANSWERS[kind](self._scope, some)

    def ask_many(self, queries: Sequence[Query[T]]) -> list[T]:
        return [answer for some in self.answers(queries) for answer in some]

    def ask(self, query: Query[T]) -> T:
        return self.ask_many([query])[0]

    def ask_all(self, listing: Listing[T]) -> list[T]:
        return self.ask_all_of([listing])[0]

    def ask_all_of(self, listings: Sequence[Listing[T]]) -> list[list[T]]:
        pages = zip(listings, self.ask_many(listings), strict=True)
        return [
            page.items + (self.ask_all(one.at(page.next_offset)) if page.next_offset else []) for one, page in pages
        ]
