"""An Airflow as it was: it answers from the reader's history, as the reader would have at ``now``."""

from __future__ import annotations

import bisect
import math
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any, TypeAlias, TypeVar

import msgspec

from sla_triggers.facts.metadata import (
    ACTIVE,
    AssetEvent,
    AssetInfo,
    DagInfo,
    GetDag,
    GetGraph,
    GetSchedule,
    GetScheduledRun,
    ListAssets,
    ListDags,
    ListEvents,
    Listing,
    ListInputs,
    ListParents,
    ListRunChanges,
    ListRunsSince,
    ListTaskChanges,
    ListTasks,
    ListTriggers,
    Query,
    RunInfo,
    TaskChange,
)
from sla_triggers.facts.snapshot import ENDED, LONG_AGO, NEVER, Instance
from sla_triggers.simulation.airflow import SimulatedAirflow
from sla_triggers.simulation.timeline import Span

T = TypeVar("T")
Reader: TypeAlias = Callable[[Sequence[Query[Any]]], list[Any]]
#: Shows how far a long piece of work has come. Its arguments are the items, what they are, and their number.
Tracker: TypeAlias = Callable[[Iterable[Any], str, int], Iterable[Any]]
#: With more changes than this, the monitor looks at an interval and not at each change.
_MOST_LOOKS = 10_000
_MOST_RUNS_WITH_TASKS = 5_000


def _start(run: RunInfo) -> datetime:
    return run.start or run.run_after


def _end(run: RunInfo) -> datetime:
    return NEVER if run.state in ACTIVE else run.end or _start(run)


class PastAirflow(SimulatedAirflow):
    """:param longest_interval: Between two looks."""

    def __init__(self, read: Reader, since: datetime, until: datetime, longest_interval: timedelta) -> None:
        super().__init__(since)
        self._read, self._since, self._until, self._longest_interval = read, since, until, longest_interval
        self._dag_infos: dict[str, DagInfo] = {}
        self._runs_of: dict[str, list[RunInfo]] = defaultdict(list)
        self._events_of: dict[int, list[AssetEvent]] = defaultdict(list)
        self._by_start: list[RunInfo] = []
        self._started = 0
        self._recent: list[RunInfo] = []
        self._spans: dict[tuple[str, str], list[Span]] = {}
        self._unchanging: dict[object, Any] = {}
        self._shared_as: dict[str, str] = {}
        #: Set if the monitor does not look at each change.
        self.interval: timedelta | None = None

    def load(self, read_from: datetime, track: Tracker, *, with_assets: bool) -> None:
        """:param read_from: Far enough back to know what was under way at the start, and how old the data was."""
        # Airflow keeps no history of pauses and import errors.
        dags = (one for one in self._all_of([ListDags()])[0] if not one.is_gone)
        self._dag_infos = {one.dag_id: one._replace(is_paused=False, has_import_errors=False) for one in dags}
        for some in self._in_batches(list(self._dag_infos), track, "Reading runs"):
            for dag_id, runs in zip(some, self._all_of([ListRunsSince(one, read_from) for one in some]), strict=True):
                self._runs_of[dag_id] = sorted(
                    (_shared(run, dag_id) for run in runs if run.state != "queued"), key=_start
                )
        self._by_start = sorted((run for own in self._runs_of.values() for run in own), key=_start)
        self.assets = self._all_of([ListAssets()])[0] if with_assets else []
        for ids in self._in_batches([one.asset_id for one in self.assets], track, "Reading updates"):
            for key, events in zip(ids, self._all_of([ListEvents(one, read_from) for one in ids]), strict=True):
                self._events_of[key] = [one._replace(run=None) for one in events]
        self.events = sorted((one for own in self._events_of.values() for one in own), key=lambda one: one.at)

    def _in_batches(self, items: list[T], track: Tracker, what: str) -> Iterable[list[T]]:
        starts = range(0, len(items), 20)
        return (items[at : at + 20] for at in track(starts, what, len(starts)))

    def _all_of(self, listings: Sequence[Listing[T]]) -> list[list[T]]:
        pages = zip(listings, self._read(listings) if listings else (), strict=True)
        return [
            page.items + (self._all_of([one.at(page.next_offset)])[0] if page.next_offset else [])
            for one, page in pages
        ]

    def changes(self) -> list[datetime]:
        """A task's start is not known ahead, so there is a look at an interval too."""
        steps = range(math.ceil((self._until - self._since) / self._longest_interval) + 1)
        regular = [self._since + step * self._longest_interval for step in steps]
        if 2 * len(self._by_start) + len(self.events) > _MOST_LOOKS:
            self.interval = self._longest_interval
            return regular
        moments = [moment for run in self._by_start for moment in (_start(run), _end(run))]
        return sorted({*regular, *moments, *(one.at for one in self.events)})

    def answers(self, queries: Sequence[Query[Any]]) -> list[Any]:
        self._read_tasks([(one.dag_id, one.run_id) for one in queries if isinstance(one, ListTasks)])
        return super().answers(queries)

    def answer(self, query: Query[Any]) -> Any:
        match query:
            case ListTriggers() | ListParents() | GetGraph():
                return self._once(query, query)
            case GetDag(dag_id):
                return self._dag_infos.get(dag_id) if self._exists(dag_id) else None
            case GetSchedule(dag_id):
                # A thousand hourly DAGs have the same ticks, which are then read once.
                key = msgspec.structs.replace(query, dag_id=self._shared_as.get(dag_id) or dag_id)
                schedule = self._once(key, query)
                self._shared_as.setdefault(dag_id, schedule.shared_as)
                return schedule
            case GetScheduledRun(dag_id, at):
                return next(
                    (one for one in self._runs(dag_id) if (one.run_type, one.run_after) == ("scheduled", at)), None
                )
        return super().answer(query)

    def _once(self, key: object, query: Query[Any]) -> Any:
        if key not in self._unchanging:
            (self._unchanging[key],) = self._read([query])
        return self._unchanging[key]

    def _exists(self, dag_id: str) -> bool:
        """A DAG is taken to be new just before its first run."""
        runs = self._runs_of.get(dag_id)
        return not runs or min(runs[0].run_after, _start(runs[0])) - self._longest_interval <= self.now

    def _list(self, query: Listing[Any]) -> Sequence[Any]:
        match query:
            case ListDags():
                return [one for one in self._dag_infos.values() if self._exists(one.dag_id)]
            case ListRunChanges(since):
                started = bisect.bisect_right(self._by_start, self.now, key=_start)
                self._recent = [
                    run for run in (*self._recent, *self._by_start[self._started : started]) if _end(run) >= since
                ]
                self._started = started
                return list(map(self._as_now, self._recent))
            case ListTaskChanges(since):
                running = [run for run in self._recent if _end(run) > self.now]
                self._read_tasks([run.key for run in running if run.state == "failed"])
                tasks = ((run.key, one) for run in running if run.key in self._spans for one in self._tasks(*run.key))
                return [TaskChange(*key, one) for key, one in tasks if (one.end or one.start or LONG_AGO) >= since]
            case ListEvents(asset_id, since, latest):
                events = self._events_of[asset_id] if asset_id else self.events
                first = bisect.bisect_left(events, since, key=lambda one: one.at) if since else 0
                events = events[first : bisect.bisect_right(events, self.now, key=lambda one: one.at)]
                return [one._replace(run=self._run(*one[2:4])) for one in (events[::-1][:latest] if latest else events)]
            case ListAssets():
                return list(map(self._asset_as_now, self.assets))
            case ListInputs():
                return list(map(self._asset_as_now, self._once(query, query).items))
        return super()._list(query)

    def _asset_as_now(self, asset: AssetInfo) -> AssetInfo:
        events = self._events_of.get(asset.asset_id, ())
        count = bisect.bisect_right(events, self.now, key=lambda one: one.at)
        is_old = asset.last_update and asset.last_update <= self.now
        return asset._replace(last_update=events[count - 1].at if count else asset.last_update if is_old else None)

    def _as_now(self, run: RunInfo) -> RunInfo:
        return (
            run
            if _end(run) <= self.now
            else RunInfo(*run[:3], "running", run.run_after, run.start, None, run.is_cleared)
        )

    def _runs(self, dag_id: str | None) -> Any:
        """The latest are enough: a day of runs each minute."""
        runs = self._runs_of.get(dag_id or "", [])
        count = bisect.bisect_right(runs, self.now, key=_start)
        return list(map(self._as_now, runs[max(count - 1_500, 0) : count]))

    def _run(self, dag_id: str | None, run_id: str | None) -> RunInfo | None:
        runs = self._runs_of.get(dag_id or "", [])
        earlier = (runs[at] for at in reversed(range(bisect.bisect_right(runs, self.now, key=_start))))
        return next((self._as_now(run) for run in earlier if run.run_id == run_id), None)

    def _read_tasks(self, keys: Sequence[tuple[str, str]]) -> None:
        if len(self._spans) > _MOST_RUNS_WITH_TASKS:
            self._spans = {run.key: self._spans[run.key] for run in self._recent if run.key in self._spans}
        unread = [key for key in dict.fromkeys(keys) if key not in self._spans]
        for key, instances in zip(unread, self._all_of([ListTasks(*key) for key in unread]), strict=True):
            run = next((one for one in self._runs_of[key[0]] if one.run_id == key[1]), None)
            self._spans[key] = [_span(one, run and run.end) for one in instances]

    def _tasks(self, dag_id: str, run_id: str) -> list[Instance]:
        return [span.at(self.now) for span in self._spans[dag_id, run_id]]


def _span(one: Instance, run_end: datetime | None) -> Span:
    end = (one.end or run_end) if one.state in ENDED else None
    return Span(one.task_id, one.map_index, one.start, end, one.state or "")


def _shared(run: RunInfo, dag_id: str) -> RunInfo:
    """There can be a million runs, and each would have its own copy of the same few words."""
    return RunInfo(dag_id, run.run_id, sys.intern(run.run_type), sys.intern(run.state), *run[4:])
