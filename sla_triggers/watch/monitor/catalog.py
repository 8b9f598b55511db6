"""
What a monitor knows of Airflow, and how it keeps that up to date.

A look asks only for what has changed since the last one, and for one page of the DAGs or the assets. Everything else is
asked for when it is needed, and at most once per look.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Collection, Iterable
from datetime import datetime, timedelta
from typing import Any

from sla_triggers.model.limits import MAX_ASSETS, MAX_DAGS
from sla_triggers.model.metadata import ACTIVE, PAGE_SIZE, AssetEvent, AssetInfo, DagInfo, Misconfigured, Page, RunInfo
from sla_triggers.model.promise import Promise, Subject
from sla_triggers.model.snapshot import LONG_AGO, Instance
from sla_triggers.watch.messages import Ask, Steps

#: A change can be committed this long after the time that it carries.
OVERLAP = timedelta(seconds=60)
_SHAPES_LAST = timedelta(minutes=10)


class Catalog:
    def __init__(self, promises: Collection[Promise], poke_interval: timedelta) -> None:
        self._watches_assets = any(promise.assets for promise in promises)
        self._watches_dags = any(promise.dags or promise.predict for promise in promises)
        self._poke_interval = poke_interval
        self.dags: dict[str, DagInfo] = {}
        self.assets: dict[str, AssetInfo] = {}
        #: The runs that are active, or have changed since the last look that was completed.
        self.runs: dict[tuple[str, str], RunInfo] = {}
        self.events: dict[str, list[AssetEvent]] = {}
        self.changed: set[Subject] = set()
        #: A DAG or an asset has come or gone, or a DAG's tags have changed.
        self.selection_changed = True
        self.succeeded: list[RunInfo] = []
        self._tasks: dict[tuple[str, str], dict[tuple[str, int], Instance]] = {}
        self._seen: dict[tuple[str, str], RunInfo] = {}
        self._names: dict[int, str] = {}
        self._answers: dict[Ask, Any] = {}
        self._shapes: dict[Ask, Any] = {}
        self._shapes_from = LONG_AGO
        self._pages: deque[tuple[str, int]] = deque()
        self._totals: dict[str, int] = {}
        self._tasks_read_until: dict[str, datetime] = {}
        self._is_loaded = False

    def ask(self, method: str, **arguments: Any) -> Steps[Any]:
        request = Ask(method, tuple(arguments.items()))
        if request not in self._answers:
            self._answers[request] = yield request
        return self._answers[request]

    def shape(self, method: str, dag_id: str, *, fresh: bool = False) -> Steps[Any]:
        """Return a DAG's ``graph`` or ``schedule``, which seldom change."""
        key = Ask(method, (("dag_id", dag_id),))
        if fresh or key not in self._shapes:
            self._shapes[key] = yield from self.ask(method, dag_id=dag_id)
        return self._shapes[key]

    def run(self, dag_id: str, run_id: str, *, fresh: bool = False) -> Steps[RunInfo | None]:
        known = None if fresh else self.runs.get((dag_id, run_id))
        found: RunInfo | None = known or (yield from self.ask("run", dag_id=dag_id, run_id=run_id))
        return found

    def tasks(self, run: RunInfo, *, fresh: bool = False) -> Steps[dict[str, list[Instance]]]:
        """Without ``fresh`` they can be a look or two behind, which is never enough for an alert."""
        if fresh or run.key not in self._tasks or run.state not in ACTIVE:
            instances = yield from self.ask("tasks", dag_id=run.dag_id, run_id=run.run_id)
            self._tasks[run.key] = {(one.task_id, one.map_index): one for one in instances}
        found: dict[str, list[Instance]] = defaultdict(list)
        for instance in self._tasks[run.key].values():
            found[instance.task_id].append(instance)
        return dict(found)

    def refresh(self, now: datetime, read_until: datetime, *, at_deadline: bool) -> Steps[None]:
        self._answers, since = {}, read_until - OVERLAP
        if now - self._shapes_from > _SHAPES_LAST:
            self._shapes, self._shapes_from = {}, now
        if not self._is_loaded:
            yield from self._load()
        elif not at_deadline:
            yield from self._read_next_page()
        if self._watches_dags:
            # Not all that were updated: the scheduler touches a running run in each of its loops.
            self._add_runs((yield from self.ask("runs", started_since=since)))
            self._add_runs((yield from self.ask("runs", states=("queued", "success", "failed"), updated_since=since)))
            yield from self._read_task_changes(now, since)
        if self._watches_assets:
            events = yield from self.ask("events", since=since)
            if any(event.asset_id not in self._names for event in events):
                yield from self._read_pages("assets", self._totals["assets"] // PAGE_SIZE * PAGE_SIZE)
            self.events = defaultdict(list)
            for event in events:
                if name := self._names.get(event.asset_id):
                    self.events[name].append(event)
                    if known := self.assets[name].last_update:
                        self.assets[name] = self.assets[name]._replace(last_update=max(known, event.at))
            self.changed.update(Subject(name, True) for name in self.events)

    def look_is_complete(self) -> None:
        self.changed, self.selection_changed, self.succeeded = set(), False, []
        self._seen = self.runs
        self.runs = {key: run for key, run in self.runs.items() if run.state in ACTIVE}
        self._tasks = {key: tasks for key, tasks in self._tasks.items() if key in self.runs}
        self._answers = {}

    def _load(self) -> Steps[None]:
        yield from self._read_pages("dags")
        yield from self._read_pages("assets")
        if self._watches_dags:
            self._add_runs((yield from self.ask("runs", states=ACTIVE)))
        self._is_loaded = True

    def _read_pages(self, method: str, offset: int = 0) -> Steps[None]:
        while True:
            yield from self._read_page(method, offset)
            offset += PAGE_SIZE
            if offset >= self._totals[method]:
                return

    def _read_next_page(self) -> Steps[None]:
        if not self._pages:
            self._pages += ((kind, at) for kind, total in self._totals.items() for at in range(0, total + 1, PAGE_SIZE))
        yield from self._read_page(*self._pages.popleft())

    def _read_page(self, method: str, offset: int) -> Steps[None]:
        page: Page[Any] = yield from self.ask(method, offset=offset)
        most, things = (MAX_DAGS, "DAGs") if method == "dags" else (MAX_ASSETS, "assets")
        if page.total > most:
            raise Misconfigured(
                f"this Airflow has {page.total:,} {things}, and a monitor takes at most {most:,}. "
                "Delete those that are no longer in use, or use SlaWatchOperator"
            )
        self._totals[method] = page.total
        for item in page.items:
            if isinstance(item, AssetInfo):
                self.selection_changed |= item.name not in self.assets
                self.assets[item.name], self._names[item.asset_id] = item, item.name
            elif (old := self.dags.get(item.dag_id)) != item:
                self.selection_changed |= old is None or (old.tags, is_gone(old)) != (item.tags, is_gone(item))
                self.dags[item.dag_id] = item
                self.changed.add(Subject(item.dag_id))

    def _add_runs(self, runs: Iterable[RunInfo]) -> None:
        for run in runs:
            if (self.runs.get(run.key) or self._seen.get(run.key)) != run:
                self.changed.add(Subject(run.dag_id))
                self.succeeded += [run] if run.state == "success" else []
            self.runs[run.key] = run

    def _read_task_changes(self, now: datetime, since: datetime) -> Steps[None]:
        """Starts and ends take turns, to keep a look short."""
        if not self._tasks:
            self._tasks_read_until = {}
            return
        read_until = {method: self._tasks_read_until.get(method, since) for method in ("started_tasks", "ended_tasks")}
        for turn, method in enumerate(sorted(read_until, key=read_until.__getitem__)):
            if turn == 0 or now - read_until[method] > 2.5 * self._poke_interval + OVERLAP * (
                method not in self._tasks_read_until
            ):
                for dag_id, run_id, instance in (yield from self.ask(method, since=read_until[method] - OVERLAP)):
                    known, key = self._tasks.get((dag_id, run_id)), (instance.task_id, instance.map_index)
                    if known is not None and known.get(key) != instance:
                        known[key] = instance
                        self.changed.add(Subject(dag_id))
                self._tasks_read_until[method] = now


def is_gone(dag: DagInfo) -> bool:
    """Airflow also marks a DAG as stale while its file does not import, and that one is still owed."""
    return dag.is_stale and not dag.has_import_errors
