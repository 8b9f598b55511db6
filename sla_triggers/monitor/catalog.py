"""
What a monitor knows of Airflow, and how it keeps that up to date.

A routine look is one request: for what has changed since the last look, and for one page of the DAGs and of the assets.
Everything else is asked for when it is needed, and at most once in a look.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, Literal, TypeAlias, TypeVar

from sla_triggers.facts.graph import Graph
from sla_triggers.facts.metadata import (
    ACTIVE,
    PAGE_SIZE,
    AssetEvent,
    AssetInfo,
    DagInfo,
    GetAsset,
    GetDag,
    GetGraph,
    GetRun,
    ListAssets,
    ListConsumedEvents,
    ListDags,
    ListEvents,
    Listing,
    ListInputs,
    ListRunChanges,
    ListRuns,
    ListSensors,
    ListTaskChanges,
    ListTasks,
    ListTriggers,
    Misconfigured,
    Page,
    Query,
    RunInfo,
    Schedule,
    Sensor,
    TaskChange,
    Trigger,
)
from sla_triggers.facts.snapshot import FAILED, LONG_AGO, Instance, by_task
from sla_triggers.judge.deadline import Subject
from sla_triggers.loop.reader import Batcher, ask, ask_all, in_batches
from sla_triggers.loop.requests import Ask
from sla_triggers.monitor.counted import CountedDeadlines
from sla_triggers.spec.limits import MAX_ASSETS, MAX_DAGS
from sla_triggers.spec.plan import Rule

T = TypeVar("T")
Kind: TypeAlias = Literal["DAG", "asset"]
#: A change can be committed this long after the time that it carries.
OVERLAP = timedelta(seconds=60)
#: The edges between DAGs (input assets, consumed events and triggers) can change with no sign in the list of DAGs.
_EDGES_MAX_AGE = timedelta(minutes=10)
_LATEST_RUNS = 10


@dataclass
class Definition:
    """What has been read of one version of a serialised DAG."""

    version: str
    graph: Graph | None = None
    #: The latest answers to ``GetSchedule``, by the moment that their ticks come after.
    schedules: dict[datetime, Schedule] = field(default_factory=dict)


@dataclass
class News:
    #: The DAGs with a run that has changed, and the assets with a new update.
    subjects: set[Subject] = field(default_factory=set)
    #: The DAGs that have been edited, and the subjects that depend on them.
    edited_dags: set[Subject] = field(default_factory=set)
    succeeded: list[RunInfo] = field(default_factory=list)
    #: A DAG or an asset has come or gone, or a DAG's tags have changed.
    changes_selection: bool = False


class Catalog:
    """:param definitions: By DAG id. They can be handed from one catalog to the next."""

    def __init__(self, rules: Collection[Rule], definitions: dict[str, Definition]) -> None:
        self._watches_assets = any(rule.assets for rule in rules)
        self._watches_dags = any(rule.dags or rule.predict or rule.time_of_day for rule in rules)
        self._watches_events = self._watches_assets or any(rule.follows_asset_schedules for rule in rules)
        self.dags: dict[str, DagInfo] = {}
        #: By name. If no SLA is about assets, this has only the assets that a search for a cause has come across.
        self.assets: dict[str, AssetInfo] = {}
        #: The runs that are active, or have changed since the last look that was completed.
        self.runs: dict[tuple[str, str], RunInfo] = {}
        #: The keys of the runs in which a task has been seen to fail.
        self.failing: set[tuple[str, str]] = set()
        #: By asset name, the updates since the last look.
        self.events: dict[str, list[AssetEvent]] = {}
        #: By asset id, the times of those updates, whether or not an SLA watches the asset.
        self.update_times: dict[int, list[datetime]] = {}
        #: By DAG id, the subjects that have to be followed when that DAG fails, is edited, paused or unpaused.
        self.dependents: dict[str, set[Subject]] = defaultdict(set)
        #: By asset id, the DAGs that have to be followed when that asset is updated.
        self.consumers: dict[int, set[Subject]] = defaultdict(set)
        self.login_hides_some: dict[Kind, bool] = {"DAG": False, "asset": False}
        #: The login's rights have changed, so every page of the DAGs and assets is to be read at once.
        self.lists_are_outdated = False
        self.dag_ids_to_read_each_look: tuple[str, ...] = ()
        self.counted = CountedDeadlines()
        self._definitions, self._news = definitions, News(changes_selection=True)
        self._tasks: dict[tuple[str, str], dict[tuple[str, int], Instance]] = {}
        self._runs_by_dag: dict[str, dict[str, RunInfo]] = defaultdict(dict)
        self._ended_at_last_look: dict[tuple[str, str], RunInfo] = {}
        self._asset_names: dict[int, str] = {}
        self._answers: dict[Query[Any], Any] = {}
        self._edges: dict[Query[Any], list[Any]] = {}
        self._edges_cleared_at = LONG_AGO
        self._triggers: dict[str, list[Trigger]] | None = None
        self._links: dict[str, list[Trigger | Sensor]] | None = None
        #: An alert has asked for ``links_from``. In a large Airflow they take longer to read than an alert may wait.
        self.needs_links = False
        self._has_edited_dags = False
        #: The page of each list that the next look reads. This is empty until all the pages have been read once.
        self._next_pages: list[ListDags | ListAssets] = []
        #: The known names that have been on no page since their list's first page was last read.
        self._unlisted: dict[Kind, set[str]] = {"DAG": set(), "asset": set()}
        self._has_searched_all_runs = False
        for definition in definitions.values():
            latest = list(definition.schedules.items())[-2:]
            definition.schedules = {after: schedule for after, schedule in latest if schedule.is_fixed}

    async def ask(self, query: Query[T], *, again: bool = False) -> T:
        if again or query not in self._answers:
            self._answers[query] = await ask(query)
        answer: T = self._answers[query]
        return answer

    async def ask_together(self, queries: Iterable[Query[Any]]) -> None:
        """Get the answers in few requests, so that ``ask`` then has them."""
        for batch in in_batches(query for query in queries if query not in self._answers):
            self._answers.update(zip(batch, await Ask(batch), strict=True))

    async def ask_all(self, listing: Listing[T]) -> list[T]:
        return await ask_all(listing, await self.ask(listing))

    async def fresh_dag(self, dag_id: str) -> DagInfo | None:
        if dag := await self.ask(GetDag(dag_id)):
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
        """Without ``fresh``, the graph can be from before an edit of a few minutes ago."""
        if fresh:
            await self.fresh_dag(dag_id)
        known = self.definition(dag_id)
        if known.graph is None or (fresh and known.graph.has_templated_ids):
            known.graph = await self.ask(GetGraph(dag_id))
        return known.graph

    async def triggers_of(self, dag_id: str) -> list[Trigger]:
        """Return the tasks that start this DAG's runs."""
        if self._triggers is None:
            by_triggered_dag: dict[str, list[Trigger]] = defaultdict(list)
            for trigger in await self.ask_all(ListTriggers()):
                by_triggered_dag[trigger.triggered].append(trigger)
            self._triggers, self._links, self._has_edited_dags = by_triggered_dag, None, False
        return self._triggers.get(dag_id, [])

    async def links_from(self, dag_id: str) -> list[Trigger | Sensor]:
        """Return this DAG's tasks that start other DAGs, and the other DAGs' sensors that wait for this one."""
        if self._links is None or self._triggers is None:
            self.needs_links = True
            await self.triggers_of(dag_id)
            links: dict[str, list[Trigger | Sensor]] = defaultdict(list)
            for trigger in itertools.chain.from_iterable((self._triggers or {}).values()):
                links[trigger.dag_id].append(trigger)
            for sensor in await self.ask_all(ListSensors()):
                links[sensor.awaited_dag_id].append(sensor)
            self._links, self.needs_links = links, False
        return self._links.get(dag_id, [])

    async def consumed_events(self, run: RunInfo) -> list[AssetEvent]:
        return await self._edges_of(ListConsumedEvents(*run.key))

    async def inputs(self, dag_id: str) -> list[AssetInfo]:
        """Return the assets that schedule a DAG. Their last updates can be a few minutes behind."""
        inputs = await self._edges_of(ListInputs(dag_id))
        for asset in inputs:
            if not (self._watches_assets and asset.asset_id in self._asset_names):
                self._add_asset(asset)
        return [self.assets[asset.name] for asset in inputs if self.assets[asset.name].asset_id == asset.asset_id]

    async def _edges_of(self, listing: Listing[T]) -> list[T]:
        if listing not in self._edges:
            self._edges[listing] = await self.ask_all(listing)
        return self._edges[listing]

    async def latest_runs(self, dag_id: str) -> list[RunInfo]:
        """Return the DAG's last few runs that are not backfills, oldest first."""
        runs = await self.ask_all(ListRuns(dag_id, _LATEST_RUNS))
        runs = list({run.key: run for run in (*self.runs_of(dag_id), *runs)}.values())
        return sorted((run for run in runs if run.run_type != "backfill"), key=lambda run: run.run_after)

    def runs_of(self, dag_id: str) -> list[RunInfo]:
        return list(self._runs_by_dag.get(dag_id, {}).values())

    def dag_ids_with_runs(self) -> list[str]:
        return [dag_id for dag_id, runs in self._runs_by_dag.items() if runs]

    def has_failure(self, dag_id: str) -> bool:
        """True if a run of this DAG has just failed, or is still going with a task that has."""
        for run in self.runs_of(dag_id):
            instances = self._tasks.get(run.key, {}).values()
            if run.state == "failed" or run.key in self.failing or any(task.state in FAILED for task in instances):
                return True
        return False

    async def tasks(self, run: RunInfo, *, fresh: bool = False) -> dict[str, list[Instance]]:
        """Without ``fresh``, a task that has since been cleared can have its old state. So an alert needs ``fresh``."""
        if fresh or run.key not in self._tasks or run.state not in ACTIVE:
            instances = await self.ask_all(ListTasks(*run.key))
            self._tasks[run.key] = {(instance.task_id, instance.map_index): instance for instance in instances}
        return by_task(self._tasks[run.key].values())

    def producers(self, name: str) -> list[tuple[str, str]]:
        """Return the DAG ids and task ids that have this asset as an outlet."""
        listed = self.assets[name].producers if name in self.assets else ()
        return [(dag_id, task) for dag_id, task in listed if not (dag_id in self.dags and self.dags[dag_id].is_gone)]

    def producer_dags(self, name: str) -> list[str]:
        return [dag_id for dag_id, _ in self.producers(name)]

    async def refresh(self, now: datetime, read_until: datetime, batcher: Batcher, *, at_deadline: bool) -> None:
        self._answers = {}
        if now - self._edges_cleared_at > _EDGES_MAX_AGE:
            self._edges, self._edges_cleared_at = {}, now
            self._triggers = None if self._has_edited_dags else self._triggers
        pages = [] if at_deadline else self._next_pages
        if not self._next_pages:
            await self._read_whole_lists(batcher)
        since = read_until - OVERLAP
        # What was active at the last look is not known after a restart, and may have ended since.
        runs = ListRunChanges(since, search_all=not self._has_searched_all_runs)
        tasks, events = ListTaskChanges(since), ListEvents(since=since)
        queries: list[Query[Any]] = [*pages, *map(GetDag, self.dag_ids_to_read_each_look)]
        if self._watches_dags:
            queries += [runs, tasks]
        if self._watches_events:
            queries.append(events)
        self._answers = dict(zip(queries, await Ask(tuple(queries)), strict=True))
        for position, page in enumerate(pages):
            self._next_pages[position] = await self._read_page(page) or type(page)(offset=0)
        if self.lists_are_outdated:
            await self._read_whole_lists(batcher)
        if self._watches_dags:
            await self._add_run_changes(await self.ask_all(runs), batcher)
            self._add_task_changes(await self.ask_all(tasks))
        if self._watches_events:
            await self._add_events(await self.ask_all(events))
        self._has_searched_all_runs = True

    def add_runs_and_assets(self, runs: Iterable[RunInfo], assets: Iterable[AssetInfo]) -> None:
        """Add what the caller has read itself. A caller that wants only a few causes then needs no ``refresh``."""
        self._add_runs(runs)
        for asset in assets:
            self._add_asset(asset)

    def take_news(self) -> News:
        news, self._news = self._news, News()
        changed_dags = [subject.name for subject in news.subjects if not subject.is_asset]
        for dag_id in filter(self.has_failure, self.dependents.keys() & changed_dags):
            news.subjects |= self.dependents[dag_id]
        return news

    def forget_ended_runs(self) -> None:
        self._ended_at_last_look = {key: run for key, run in self.runs.items() if run.state not in ACTIVE}
        for dag_id, run_id in self._ended_at_last_look:
            del self.runs[dag_id, run_id], self._runs_by_dag[dag_id][run_id]
        self._answers = {}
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
        """Take in one page of the DAGs or of the assets. Return the query for the next page, if there is one."""
        kind: Kind = "DAG" if isinstance(query, ListDags) else "asset"
        page: Page[Any] = await self.ask(query)
        most = MAX_DAGS if kind == "DAG" else MAX_ASSETS
        if page.total > most:
            raise Misconfigured(
                f"this Airflow has {page.total:,} {kind}s, and a monitor takes at most {most:,}. "
                "Delete those that are no longer in use, or use SlaWatchOperator"
            )
        self._news.changes_selection |= self.login_hides_some[kind] != page.is_partial
        self.login_hides_some[kind] = page.is_partial
        if query.offset == 0:
            live_dag_ids = (dag.dag_id for dag in self.dags.values() if not dag.is_gone)
            self._unlisted[kind] = set(live_dag_ids if kind == "DAG" else self.assets)
        add: Callable[[Any], None] = self._add_dag if kind == "DAG" else self._add_asset
        for row in page.items:
            add(row)
            self._unlisted[kind].discard(row.dag_id if kind == "DAG" else row.name)
        if page.next_offset is not None:
            return type(query)(offset=page.next_offset)
        await self._drop_deleted(kind)
        return None

    async def _drop_deleted(self, kind: Kind) -> None:
        """A deletion moves other rows to a page that has been read already, so each unlisted name is asked for."""
        names = sorted(self._unlisted[kind])
        await self.ask_together(GetDag(name) if kind == "DAG" else GetAsset(name) for name in names)
        for name in names:
            if kind == "DAG":
                await self.fresh_dag(name)
            elif await self.ask(GetAsset(name)) is None:
                del self.assets[name]
                self._asset_names = {asset_id: kept for asset_id, kept in self._asset_names.items() if kept != name}
                self._edges = {}  # A DAG's cached inputs could bring the asset back.
                self._news.changes_selection = True
        self._unlisted[kind] = set()

    def _add_dag(self, dag: DagInfo) -> None:
        if (old := self.dags.get(dag.dag_id)) != dag:
            self._news.changes_selection |= old is None or (old.tags, old.is_gone) != (dag.tags, dag.is_gone)
            self._news.edited_dags.add(Subject(dag.dag_id))
            self._has_edited_dags |= old is None or old.version != dag.version
            if old and (old.version, old.is_paused, old.is_gone) != (dag.version, dag.is_paused, dag.is_gone):
                self._news.edited_dags |= self.dependents.get(dag.dag_id, set())
            self.dags[dag.dag_id] = dag

    def _add_asset(self, asset: AssetInfo) -> None:
        """Of several assets with one name, keep the asset that a DAG declares, and otherwise the newest."""
        self._asset_names[asset.asset_id] = asset.name
        old = self.assets.get(asset.name, asset)
        if old.asset_id == asset.asset_id or (asset.is_active, asset.asset_id) > (old.is_active, old.asset_id):
            self._news.changes_selection |= self._watches_assets and asset.name not in self.assets
            self.assets[asset.name] = asset

    async def _add_run_changes(self, listed: Sequence[RunInfo], batcher: Batcher) -> None:
        # Every active run is listed at every look, and a paused DAG can have thousands that never change.
        unlisted = self.runs.copy()
        changed = [run for run in listed if unlisted.pop((run.dag_id, run.run_id), None) != run]
        gone = [run for run in unlisted.values() if run.state in ACTIVE]
        self._add_runs(changed)
        new_dags = sorted({run.dag_id for run in listed} - self.dags.keys())
        await batcher.run(itertools.chain(map(self._read_unlisted_run, gone), map(self.fresh_dag, new_dags)))

    async def _read_unlisted_run(self, run: RunInfo) -> None:
        """An active run that is no longer listed has been deleted, or is too old to be listed now that it has ended."""
        if reread := await self.ask(GetRun(*run.key)):
            self._add_runs([reread])
        else:
            del self.runs[run.key], self._runs_by_dag[run.dag_id][run.run_id]
            self._news.subjects.add(Subject(run.dag_id))

    def _add_runs(self, runs: Iterable[RunInfo]) -> None:
        for run in runs:
            key = run.key
            if (known := self.runs.get(key)) == run:
                continue
            if known or self._ended_at_last_look.get(key) != run:
                self._news.subjects.add(Subject(run.dag_id))
                if run.state == "success":
                    self._news.succeeded.append(run)
            self.runs[key] = self._runs_by_dag[run.dag_id][run.run_id] = run

    def _add_task_changes(self, changes: Iterable[TaskChange]) -> None:
        for dag_id, run_id, instance in changes:
            if (known := self._tasks.get((dag_id, run_id))) is not None:
                if known.get((instance.task_id, instance.map_index)) != instance:
                    self._news.subjects.add(Subject(dag_id))
                    known[instance.task_id, instance.map_index] = instance
            elif instance.state in FAILED:
                self.failing.add((dag_id, run_id))
                self._news.subjects.add(Subject(dag_id))

    async def _add_events(self, events: Sequence[AssetEvent]) -> None:
        known_times, self.update_times = self.update_times, defaultdict(list)
        for event in events:
            self.update_times[event.asset_id].append(event.at)
        for asset_id in self.consumers.keys() & self.update_times.keys():
            if self.update_times[asset_id][-1] not in known_times.get(asset_id, ()):
                self._news.subjects |= self.consumers[asset_id]
        if not self._watches_assets:
            return
        if any(event.asset_id not in self._asset_names for event in events):  # New assets come last.
            await self._read_pages(ListAssets(offset=max(len(self._asset_names) - PAGE_SIZE, 0)))
        seen = set(itertools.chain.from_iterable(self.events.values()))
        self.events = defaultdict(list)
        for event in events:
            asset = self.assets.get(self._asset_names.get(event.asset_id, ""))
            if asset and asset.asset_id == event.asset_id:
                self.events[asset.name].append(event)
                self.assets[asset.name] = asset._replace(last_update=max(asset.last_update or event.at, event.at))
                if event not in seen:
                    self._news.subjects.add(Subject(asset.name, is_asset=True))
