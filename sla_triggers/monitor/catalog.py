"""
What a monitor knows of Airflow, and how it keeps that up to date.

A routine look is one request: for what has changed since the last look, and for one page of the DAGs or the assets.
Everything else is asked for when it is needed, and at most once in a look.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any, TypeVar

from sla_triggers.loop.asking import ask, ask_all
from sla_triggers.loop.requests import Ask, Steps
from sla_triggers.model.graph import Graph
from sla_triggers.model.limits import MAX_ASSETS, MAX_DAGS
from sla_triggers.model.metadata import (
    ACTIVE,
    PAGE_SIZE,
    RUNS_PER_QUERY,
    STARTED_BY_ASSETS,
    AssetEvent,
    AssetInfo,
    DagInfo,
    GetGraph,
    ListAssets,
    ListDags,
    ListEvents,
    Listing,
    ListParents,
    ListRuns,
    ListTaskChanges,
    ListTasks,
    ListTriggers,
    Misconfigured,
    Query,
    RunInfo,
    TaskChange,
    Trigger,
)
from sla_triggers.model.monitor_record import Subject
from sla_triggers.model.plan import Rule
from sla_triggers.model.snapshot import FAILED, LONG_AGO, Instance, by_task

T = TypeVar("T")
#: A change can be committed this long after the time that it carries.
OVERLAP = timedelta(seconds=60)
_GRAPHS_LAST = timedelta(minutes=10)
_LATEST_RUNS = 10


class Catalog:
    def __init__(self, rules: Collection[Rule]) -> None:
        self._watches_assets = any(rule.assets for rule in rules)
        self._watches_dags = any(rule.dags or rule.predict for rule in rules)
        self.dags: dict[str, DagInfo] = {}
        #: By name.
        self.assets: dict[str, AssetInfo] = {}
        #: The runs that are active, or have changed since the last look that was completed.
        self.runs: dict[tuple[str, str], RunInfo] = {}
        #: Those of them in which a task has been seen to fail.
        self.failing: set[tuple[str, str]] = set()
        self.events: dict[str, list[AssetEvent]] = {}
        self.changed: set[Subject] = set()
        #: A DAG or an asset has come or gone, or a DAG's tags have changed.
        self.selection_changed = True
        #: The login may not read every DAG or asset.
        self.is_partial = {"DAGs": False, "assets": False}
        self.succeeded: list[RunInfo] = []
        self._tasks: dict[tuple[str, str], dict[tuple[str, int], Instance]] = {}
        self._runs_by_dag: dict[str, dict[str, RunInfo]] = defaultdict(dict)
        self._seen: dict[tuple[str, str], RunInfo] = {}
        self._names: dict[int, str] = {}
        self._answers: dict[Query[Any], Any] = {}
        self._graphs: dict[str, Graph | None] = {}
        self._graphs_from = LONG_AGO
        self._triggers: dict[str, list[Trigger]] | None = None
        self._parents: dict[tuple[str, str], list[RunInfo | None]] = {}
        #: None until all the pages have been read once.
        self._next_page: ListDags | ListAssets | None = None

    def ask(self, query: Query[T]) -> Steps[T]:
        if query not in self._answers:
            self._answers[query] = yield from ask(query)
        answer: T = self._answers[query]
        return answer

    def ask_all(self, listing: Listing[T]) -> Steps[list[T]]:
        return (yield from ask_all(listing, (yield from self.ask(listing))))

    def graph(self, dag_id: str, *, fresh: bool = False) -> Steps[Graph | None]:
        if fresh or dag_id not in self._graphs:
            self._graphs[dag_id] = yield from self.ask(GetGraph(dag_id))
        return self._graphs[dag_id]

    def triggers_of(self, dag_id: str) -> Steps[list[Trigger]]:
        """Return the tasks that start this DAG's runs."""
        if self._triggers is None:
            found: dict[str, list[Trigger]] = defaultdict(list)
            for one in (yield from self.ask_all(ListTriggers())):
                found[one.triggered].append(one)
            self._triggers = found
        return self._triggers.get(dag_id, [])

    def parents(self, runs: Iterable[RunInfo]) -> Steps[list[RunInfo | None]]:
        """Return the runs whose updates started these. None stands for an update from outside."""
        keys = sorted({run.key for run in runs if run.run_type in STARTED_BY_ASSETS})
        unknown = [key for key in keys if key not in self._parents]
        for batch in (unknown[at : at + RUNS_PER_QUERY] for at in range(0, len(unknown), RUNS_PER_QUERY)):
            found = yield from self.ask_all(ListParents(tuple(batch)))
            self._parents |= {key: [one.run for one in found if one.child == key] for key in batch}
        return [one for key in keys for one in self._parents[key]]

    def latest_runs(self, dag_id: str) -> Steps[list[RunInfo]]:
        """Return the last few that are not backfills, oldest first."""
        runs = yield from self.ask_all(ListRuns(dag_id, latest=_LATEST_RUNS))
        runs = list({run.key: run for run in (*self.runs_of(dag_id), *runs)}.values())
        return sorted((run for run in runs if run.run_type != "backfill"), key=lambda run: run.run_after)

    def runs_of(self, dag_id: str) -> list[RunInfo]:
        return list(self._runs_by_dag.get(dag_id, {}).values())

    def tasks(self, run: RunInfo, *, fresh: bool = False) -> Steps[dict[str, list[Instance]]]:
        """Without ``fresh`` they can lack a clear, which is never enough for an alert."""
        if fresh or run.key not in self._tasks or run.state not in ACTIVE:
            self._tasks[run.key] = {one[:2]: one for one in (yield from self.ask_all(ListTasks(*run.key)))}
        return by_task(self._tasks[run.key].values())

    def producers(self, name: str) -> list[tuple[str, str]]:
        """Return the DAG ids and task ids that have this asset as an outlet."""
        listed = self.assets[name].producers if name in self.assets else ()
        return [one for one in listed if not (one[0] in self.dags and self.dags[one[0]].is_gone)]

    def inputs(self, dag_id: str) -> list[AssetInfo]:
        return [asset for asset in self.assets.values() if dag_id in asset.consumers]

    def refresh(self, now: datetime, read_until: datetime, *, at_deadline: bool) -> Steps[None]:
        self._answers, since = {}, read_until - OVERLAP
        if now - self._graphs_from > _GRAPHS_LAST:
            self._graphs, self._triggers, self._parents, self._graphs_from = {}, None, {}, now
        pages = [self._next_page] if self._next_page and not at_deadline else []
        if self._next_page is None:
            yield from self._load()
        runs, tasks, events = ListRuns(changed_since=since), ListTaskChanges(since), ListEvents(since=since)
        queries = (*pages, *(runs, tasks) * self._watches_dags, *(events,) * self._watches_assets)
        self._answers = dict(zip(queries, (yield Ask(queries)), strict=True))
        for page in pages:
            self._next_page = (yield from self._read_page(page)) or (
                ListAssets() if isinstance(page, ListDags) else ListDags()
            )
        if self._watches_dags:
            self._add_runs((yield from self.ask_all(runs)))
            self._add_task_changes((yield from self.ask_all(tasks)))
        if self._watches_assets:
            yield from self._add_events((yield from self.ask_all(events)))

    def look_is_complete(self) -> None:
        self.changed, self.selection_changed, self.succeeded = set(), False, []
        self._seen, self._answers = self.runs, {}
        self.runs, self._runs_by_dag = {}, defaultdict(dict)
        self._add_runs(run for run in self._seen.values() if run.state in ACTIVE)
        self._tasks = {key: tasks for key, tasks in self._tasks.items() if key in self.runs}
        self.failing &= self.runs.keys()

    def _load(self) -> Steps[None]:
        yield from self._read_pages(ListDags())
        yield from self._read_pages(ListAssets())
        if self._watches_dags:
            self._add_runs((yield from self.ask_all(ListRuns(states=ACTIVE))))
        self._next_page = ListDags()

    def _read_pages(self, page: ListDags | ListAssets | None) -> Steps[None]:
        while page:
            page = yield from self._read_page(page)

    def _read_page(self, query: ListDags | ListAssets) -> Steps[ListDags | ListAssets | None]:
        """Return the query for the next page, if there is one."""
        listing: Listing[Any] = query
        page = yield from self.ask(listing)
        most, things = (MAX_DAGS, "DAGs") if isinstance(query, ListDags) else (MAX_ASSETS, "assets")
        if page.total > most:
            raise Misconfigured(
                f"this Airflow has {page.total:,} {things}, and a monitor takes at most {most:,}. "
                "Delete those that are no longer in use, or use SlaWatchOperator"
            )
        self.selection_changed |= self.is_partial[things] != page.is_partial
        self.is_partial[things] = page.is_partial
        for item in page.items:
            if isinstance(item, AssetInfo):
                self._add_asset(item)
            elif (old := self.dags.get(item.dag_id)) != item:
                self.selection_changed |= old is None or (old.tags, old.is_gone) != (item.tags, item.is_gone)
                self.dags[item.dag_id] = item
                self.changed.add(Subject(item.dag_id))
        return None if page.next_offset is None else type(query)(offset=page.next_offset)

    def _add_asset(self, asset: AssetInfo) -> None:
        """Of several with one name, the one that a DAG declares is meant, and otherwise the newest."""
        old, self._names[asset.asset_id] = self.assets.get(asset.name, asset), asset.name
        if old.asset_id == asset.asset_id or (asset.is_active, asset.asset_id) > (old.is_active, old.asset_id):
            self.selection_changed |= asset.name not in self.assets
            self.assets[asset.name] = asset

    def _add_runs(self, runs: Iterable[RunInfo]) -> None:
        for run in runs:
            if (self.runs.get(run.key) or self._seen.get(run.key)) != run:
                self.changed.add(Subject(run.dag_id))
                self.succeeded += [run] if run.state == "success" else []
            self.runs[run.key] = self._runs_by_dag[run.dag_id][run.run_id] = run

    def _add_task_changes(self, changes: Iterable[TaskChange]) -> None:
        for dag_id, run_id, instance in changes:
            if (known := self._tasks.get((dag_id, run_id))) is not None:
                self.changed |= {Subject(dag_id)} if known.get(instance[:2]) != instance else set()
                known[instance[:2]] = instance
            elif instance.state in FAILED:
                self.failing.add((dag_id, run_id))
                self.changed.add(Subject(dag_id))

    def _add_events(self, events: Sequence[AssetEvent]) -> Steps[None]:
        if any(event.asset_id not in self._names for event in events):  # New assets come last.
            yield from self._read_pages(ListAssets(offset=max(len(self._names) - PAGE_SIZE, 0)))
        self.events = defaultdict(list)
        for event in events:
            asset = self.assets.get(self._names.get(event.asset_id, ""))
            if asset and asset.asset_id == event.asset_id:
                self.events[asset.name].append(event)
                self.assets[asset.name] = asset._replace(last_update=max(asset.last_update or event.at, event.at))
                self.changed.add(Subject(asset.name, True))
