"""
What a monitor knows of Airflow, and how it keeps that up to date.

A routine look is one request: for what has changed since the last look, and for one page of the DAGs and of the assets.
Everything else is asked for when it is needed, and at most once in a look.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, TypeVar

from sla_triggers.facts.graph import Graph
from sla_triggers.facts.metadata import (
    ACTIVE,
    PAGE_SIZE,
    STARTED_BY_ASSETS,
    AssetEvent,
    AssetInfo,
    DagInfo,
    GetAsset,
    GetDag,
    GetGraph,
    GetRun,
    ListAssets,
    ListDags,
    ListEvents,
    Listing,
    ListInputs,
    ListParents,
    ListRunChanges,
    ListRuns,
    ListTaskChanges,
    ListTasks,
    ListTriggers,
    Misconfigured,
    Page,
    Query,
    RunInfo,
    Schedule,
    TaskChange,
    Trigger,
)
from sla_triggers.facts.snapshot import FAILED, LONG_AGO, Instance, by_task
from sla_triggers.judge.deadline import Subject
from sla_triggers.loop.reader import Batcher, ask, ask_all, in_batches
from sla_triggers.loop.requests import Ask
from sla_triggers.spec.limits import MAX_ASSETS, MAX_DAGS
from sla_triggers.spec.plan import Rule

T = TypeVar("T")
#: A change can be committed this long after the time that it carries.
OVERLAP = timedelta(seconds=60)
#: What can change with no sign in the list of DAGs is read again after this long.
_EDGES_LAST = timedelta(minutes=10)
_LATEST_RUNS = 10


@dataclass
class Definition:
    """What has been read of one version of a serialised DAG."""

    version: str
    graph: Graph | None = None
    #: The latest answers, each with the moment that its ticks come after.
    schedules: list[tuple[datetime, Schedule]] = field(default_factory=list)


@dataclass
class News:
    #: Those with a run or an update that has changed.
    subjects: set[Subject] = field(default_factory=set)
    edited_dags: set[Subject] = field(default_factory=set)
    succeeded: list[RunInfo] = field(default_factory=list)
    #: A DAG or an asset has come or gone, or a DAG's tags have changed.
    changes_selection: bool = False


class Catalog:
    """:param definitions: By DAG id. They can be handed from one catalog to the next."""

    def __init__(self, rules: Collection[Rule], definitions: dict[str, Definition]) -> None:
        self._watches_assets = any(rule.assets for rule in rules)
        self._watches_dags = any(rule.dags or rule.predict for rule in rules)
        self.dags: dict[str, DagInfo] = {}
        #: By name. Unless an SLA is about assets, only those that a cause has led to.
        self.assets: dict[str, AssetInfo] = {}
        #: The runs that are active, or have changed since the last look that was completed.
        self.runs: dict[tuple[str, str], RunInfo] = {}
        #: Those of them in which a task has been seen to fail.
        self.failing: set[tuple[str, str]] = set()
        self.events: dict[str, list[AssetEvent]] = {}
        #: The login may not read every DAG or asset.
        self.is_partial = {"DAGs": False, "assets": False}
        #: The login's rights have changed, so every page of the DAGs and assets is to be read at once.
        self.lists_are_outdated = False
        #: The DAGs that every look reads.
        self.always_read: tuple[str, ...] = ()
        self._definitions, self._news = definitions, News(changes_selection=True)
        self._tasks: dict[tuple[str, str], dict[tuple[str, int], Instance]] = {}
        self._runs_by_dag: dict[str, dict[str, RunInfo]] = defaultdict(dict)
        self._seen: dict[tuple[str, str], RunInfo] = {}
        self._names: dict[int, str] = {}
        self._answers: dict[Query[Any], Any] = {}
        self._edges: dict[Query[Any], list[Any]] = {}
        self._edges_from = LONG_AGO
        self._triggers: dict[str, list[Trigger]] | None = None
        self._has_edited_dags = False
        #: Empty until all the pages have been read once.
        self._next_pages: list[ListDags | ListAssets] = []
        #: What is known, and has been on no page since its list was last begun.
        self._unlisted_dags: set[str] = set()
        self._unlisted_assets: set[str] = set()
        self._has_searched_all = False
        for one in definitions.values():
            one.schedules = [(after, schedule) for after, schedule in one.schedules[-2:] if schedule.is_fixed]

    async def ask(self, query: Query[T], *, again: bool = False) -> T:
        if again or query not in self._answers:
            self._answers[query] = await ask(query)
        answer: T = self._answers[query]
        return answer

    async def ask_all(self, listing: Listing[T]) -> list[T]:
        return await ask_all(listing, (await self.ask(listing)))

    async def fresh_dag(self, dag_id: str) -> DagInfo | None:
        if dag := (await self.ask(GetDag(dag_id))):
            self._add_dag(dag)
        elif dag_id in self.dags:
            self._add_dag(self.dags[dag_id]._replace(is_stale=True, has_import_errors=False))
        return dag

    def definition(self, dag_id: str) -> Definition:
        version = self.dags[dag_id].version if dag_id in self.dags else ""
        if dag_id not in self._definitions or self._definitions[dag_id].version != version:
            self._definitions[dag_id] = Definition(version)
        return self._definitions[dag_id]

    async def graph(self, dag_id: str, *, fresh: bool = False) -> Graph | None:
        """Without ``fresh`` it can be from before an edit of a few minutes ago."""
        if fresh:
            await self.fresh_dag(dag_id)
        known = self.definition(dag_id)
        if known.graph is None or (fresh and known.graph.has_templated_ids):
            known.graph = await self.ask(GetGraph(dag_id))
        return known.graph

    async def triggers_of(self, dag_id: str) -> list[Trigger]:
        """Return the tasks that start this DAG's runs."""
        if self._triggers is None:
            found: dict[str, list[Trigger]] = defaultdict(list)
            for one in await self.ask_all(ListTriggers()):
                found[one.triggered].append(one)
            self._triggers, self._has_edited_dags = found, False
        return self._triggers.get(dag_id, [])

    async def parents(self, run: RunInfo) -> list[RunInfo | None]:
        return list(await self._edges_of(ListParents(*run.key))) if run.run_type in STARTED_BY_ASSETS else []

    async def inputs(self, dag_id: str) -> list[AssetInfo]:
        """Their last updates can be a few minutes behind."""
        found = await self._edges_of(ListInputs(dag_id))
        for asset in (one for one in found if not (self._watches_assets and one.asset_id in self._names)):
            self._add_asset(asset)
        return [self.assets[one.name] for one in found if self.assets[one.name].asset_id == one.asset_id]

    async def _edges_of(self, listing: Listing[T]) -> list[T]:
        if listing not in self._edges:
            self._edges[listing] = await self.ask_all(listing)
        return self._edges[listing]

    async def latest_runs(self, dag_id: str) -> list[RunInfo]:
        """Return the last few that are not backfills, oldest first."""
        runs = await self.ask_all(ListRuns(dag_id, _LATEST_RUNS))
        runs = list({run.key: run for run in (*self.runs_of(dag_id), *runs)}.values())
        return sorted((run for run in runs if run.run_type != "backfill"), key=lambda run: run.run_after)

    def runs_of(self, dag_id: str) -> list[RunInfo]:
        return list(self._runs_by_dag.get(dag_id, {}).values())

    async def tasks(self, run: RunInfo, *, fresh: bool = False) -> dict[str, list[Instance]]:
        """Without ``fresh`` they can lack a clear, which is never enough for an alert."""
        if fresh or run.key not in self._tasks or run.state not in ACTIVE:
            self._tasks[run.key] = {one[:2]: one for one in (await self.ask_all(ListTasks(*run.key)))}
        return by_task(self._tasks[run.key].values())

    def producers(self, name: str) -> list[tuple[str, str]]:
        """Return the DAG ids and task ids that have this asset as an outlet."""
        listed = self.assets[name].producers if name in self.assets else ()
        return [one for one in listed if not (one[0] in self.dags and self.dags[one[0]].is_gone)]

    def producer_dags(self, name: str) -> list[str]:
        return [dag_id for dag_id, _ in self.producers(name)]

    async def refresh(self, now: datetime, read_until: datetime, batcher: Batcher, *, at_deadline: bool) -> None:
        self._answers, since = {}, read_until - OVERLAP
        if now - self._edges_from > _EDGES_LAST:
            self._edges, self._edges_from = {}, now
            self._triggers = None if self._has_edited_dags else self._triggers
        pages = [] if at_deadline else self._next_pages
        if not self._next_pages:
            await self._read_whole_lists(batcher)
        # What was active at the last look is not known after a restart, and may have ended since.
        runs = ListRunChanges(since, search_all=not self._has_searched_all)
        tasks, events = ListTaskChanges(since), ListEvents(since=since)
        queries = (
            *pages,
            *map(GetDag, self.always_read),
            *(runs, tasks) * self._watches_dags,
            *(events,) * self._watches_assets,
        )
        self._answers = dict(zip(queries, (await Ask(queries)), strict=True))
        for position, page in enumerate(pages):
            self._next_pages[position] = (await self._read_page(page)) or type(page)()
        if self.lists_are_outdated:
            await self._read_whole_lists(batcher)
        if self._watches_dags:
            await self._add_run_changes((await self.ask_all(runs)), batcher)
            self._add_task_changes(await self.ask_all(tasks))
        if self._watches_assets:
            await self._add_events(await self.ask_all(events))
        self._has_searched_all = True

    def take_over(self, runs: Iterable[RunInfo], assets: Iterable[AssetInfo]) -> None:
        """In place of ``refresh``, for a caller that wants only the causes of a few things."""
        self._add_runs(runs)
        for asset in assets:
            self._add_asset(asset)

    def take_news(self) -> News:
        news, self._news = self._news, News()
        return news

    def look_is_complete(self) -> None:
        self._seen, self._answers = self.runs, {}
        self.runs, self._runs_by_dag = {}, defaultdict(dict)
        self._add_runs(run for run in self._seen.values() if run.state in ACTIVE)
        self._tasks = {key: tasks for key, tasks in self._tasks.items() if key in self.runs}
        self.failing &= self.runs.keys()

    async def _read_whole_lists(self, batcher: Batcher) -> None:
        first: list[ListDags | ListAssets] = [ListDags(), ListAssets()] if self._watches_assets else [ListDags()]
        # If a read fails, the next look finds no pages and begins again.
        self._next_pages, self.lists_are_outdated = [], False
        await batcher.run(map(self._read_pages, first))
        self._next_pages = first

    async def _read_pages(self, page: ListDags | ListAssets | None) -> None:
        while page:
            page = await self._read_page(page)

    async def _read_page(self, query: ListDags | ListAssets) -> ListDags | ListAssets | None:
        """Return the query for the next page, if there is one."""
        listing: Listing[Any] = query
        page = await self.ask(listing)
        most, things = (MAX_DAGS, "DAGs") if isinstance(query, ListDags) else (MAX_ASSETS, "assets")
        if page.total > most:
            raise Misconfigured(
                f"this Airflow has {page.total:,} {things}, and a monitor takes at most {most:,}. "
                "Delete those that are no longer in use, or use SlaWatchOperator"
            )
        self._news.changes_selection |= self.is_partial[things] != page.is_partial
        self.is_partial[things] = page.is_partial
        if isinstance(query, ListDags):
            await self._add_page_of_dags(page, is_first=query.offset == 0)
        else:
            await self._add_page_of_assets(page, is_first=query.offset == 0)
        return None if page.next_offset is None else type(query)(offset=page.next_offset)

    async def _add_page_of_dags(self, page: Page[DagInfo], *, is_first: bool) -> None:
        if is_first:
            self._unlisted_dags = {dag.dag_id for dag in self.dags.values() if not dag.is_gone}
        for dag in page.items:
            self._add_dag(dag)
            self._unlisted_dags.discard(dag.dag_id)
        if page.next_offset is None:
            # A deletion moves others to a page that has been read already, so each is asked for by its name.
            await self._ask_together([GetDag(dag_id) for dag_id in sorted(self._unlisted_dags)])
            for dag_id in sorted(self._unlisted_dags):
                await self.fresh_dag(dag_id)
            self._unlisted_dags = set()

    async def _add_page_of_assets(self, page: Page[AssetInfo], *, is_first: bool) -> None:
        if is_first:
            self._unlisted_assets = set(self.assets)
        for asset in page.items:
            self._add_asset(asset)
            self._unlisted_assets.discard(asset.name)
        if page.next_offset is None:
            await self._ask_together([GetAsset(name) for name in sorted(self._unlisted_assets)])
            for name in sorted(self._unlisted_assets):
                if (await self.ask(GetAsset(name))) is None:
                    self._forget_asset(name)
            self._unlisted_assets = set()

    def _forget_asset(self, name: str) -> None:
        del self.assets[name]
        self._names = {asset_id: other for asset_id, other in self._names.items() if other != name}
        self._edges = {}  # A DAG's inputs could bring it back.
        self._news.changes_selection = True

    async def _ask_together(self, queries: Sequence[Query[Any]]) -> None:
        for batch in in_batches(queries):
            answers = await Ask(batch)
            self._answers.update(zip(batch, answers, strict=True))

    def _add_dag(self, dag: DagInfo) -> None:
        if (old := self.dags.get(dag.dag_id)) != dag:
            self._news.changes_selection |= old is None or (old.tags, old.is_gone) != (dag.tags, dag.is_gone)
            self._news.edited_dags.add(Subject(dag.dag_id))
            self._has_edited_dags |= old is None or old.version != dag.version
            self.dags[dag.dag_id] = dag

    def _add_asset(self, asset: AssetInfo) -> None:
        """Of several with one name, the one that a DAG declares is meant, and otherwise the newest."""
        old, self._names[asset.asset_id] = self.assets.get(asset.name, asset), asset.name
        if old.asset_id == asset.asset_id or (asset.is_active, asset.asset_id) > (old.is_active, old.asset_id):
            self._news.changes_selection |= self._watches_assets and asset.name not in self.assets
            self.assets[asset.name] = asset

    async def _add_run_changes(self, listed: Sequence[RunInfo], batcher: Batcher) -> None:
        keys = {run.key for run in listed}
        gone = [run for run in self.runs.values() if run.state in ACTIVE and run.key not in keys]
        self._add_runs(listed)
        new_dags = sorted({run.dag_id for run in listed} - self.dags.keys())
        await batcher.run(itertools.chain(map(self._read_again, gone), map(self.fresh_dag, new_dags)))

    async def _read_again(self, run: RunInfo) -> None:
        """It has been deleted, or it is too old to be listed now that it has ended."""
        if found := (await self.ask(GetRun(*run.key))):
            self._add_runs([found])
        else:
            del self.runs[run.key], self._runs_by_dag[run.dag_id][run.run_id]
            self._news.subjects.add(Subject(run.dag_id))

    def _add_runs(self, runs: Iterable[RunInfo]) -> None:
        for run in runs:
            if (self.runs.get(run.key) or self._seen.get(run.key)) != run:
                self._news.subjects.add(Subject(run.dag_id))
                self._news.succeeded += [run] if run.state == "success" else []
            self.runs[run.key] = self._runs_by_dag[run.dag_id][run.run_id] = run

    def _add_task_changes(self, changes: Iterable[TaskChange]) -> None:
        for dag_id, run_id, instance in changes:
            if (known := self._tasks.get((dag_id, run_id))) is not None:
                self._news.subjects |= {Subject(dag_id)} if known.get(instance[:2]) != instance else set()
                known[instance[:2]] = instance
            elif instance.state in FAILED:
                self.failing.add((dag_id, run_id))
                self._news.subjects.add(Subject(dag_id))

    async def _add_events(self, events: Sequence[AssetEvent]) -> None:
        if any(event.asset_id not in self._names for event in events):  # New assets come last.
            await self._read_pages(ListAssets(offset=max(len(self._names) - PAGE_SIZE, 0)))
        seen, self.events = {one for own in self.events.values() for one in own}, defaultdict(list)
        for event in events:
            asset = self.assets.get(self._names.get(event.asset_id, ""))
            if asset and asset.asset_id == event.asset_id:
                self.events[asset.name].append(event)
                self.assets[asset.name] = asset._replace(last_update=max(asset.last_update or event.at, event.at))
                self._news.subjects |= set() if event in seen else {Subject(asset.name, True)}
