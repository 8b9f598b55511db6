"""Reads Airflow's stored history for a backtest. Each part is read once, and only when it is needed."""

from __future__ import annotations

import bisect
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from operator import attrgetter
from typing import Any, TypeAlias, TypeVar

from sla_triggers.facts import metadata
from sla_triggers.facts.metadata import (
    ACTIVE,
    MOST_ROWS,
    PAST_RUNS_PER_QUERY,
    TICKS_PER_QUERY,
    AssetEvent,
    Listing,
    Query,
    RunInfo,
    Schedule,
    TaskChange,
    Tick,
    read_all_pages,
)
from sla_triggers.facts.snapshot import ENDED, NEVER, Instance
from sla_triggers.simulation.airflow import event_time
from sla_triggers.simulation.timeline import Span

T = TypeVar("T")
K = TypeVar("K")
Reader: TypeAlias = Callable[[Sequence[Query[Any]]], list[Any]]
#: Shows how far a long piece of work has come. Its arguments are the items, what they are, and their number.
Tracker: TypeAlias = Callable[[Iterable[Any], str, int], Iterable[Any]]
_LISTINGS_PER_READ = 20
_SMALL_LISTINGS_PER_READ = 100


def start_of(run: RunInfo) -> datetime:
    return run.start or run.run_after


def end_of(run: RunInfo) -> datetime:
    return NEVER if run.state in ACTIVE else run.end or start_of(run)


def untracked(items: Iterable[Any], label: str, count: int) -> Iterable[Any]:
    return items


class StoredHistory:
    """
    :param read_from: Far enough before ``since`` to know what was under way then.
    :param fewest_earlier: Of a rare DAG or asset, this many runs or updates from before ``since`` are read anyway.
    """

    def __init__(
        self, read: Reader, since: datetime, until: datetime, read_from: datetime, fewest_earlier: int
    ) -> None:
        self._read, self.since, self.until = read, since, until
        self._read_from, self._fewest_earlier = read_from, fewest_earlier
        #: By DAG id, in the order in which the DAGs were read: the runs that have started, oldest first.
        self.runs: dict[str, list[RunInfo]] = {}
        #: The same for updates, by asset id.
        self.events: dict[int, list[AssetEvent]] = {}
        #: By DAG id and run id: a run's end, and its task instances.
        self._tasks: dict[tuple[str, str], tuple[datetime, list[Span]]] = {}
        self._tasks_kept = 0
        self._answers: dict[object, Any] = {}
        self._ticks: dict[str, list[Tick]] = {}
        self._moved_ticks: dict[str, list[Tick] | None] = {}

    def read_all(self, listing: Listing[T]) -> list[T]:
        if listing not in self._answers:
            (self._answers[listing],) = read_all_pages(self._read, [listing])
        items: list[T] = self._answers[listing]
        return items

    def read_once(self, query: Query[T], cache_key: object = None) -> T:
        cache_key = cache_key or query
        if cache_key not in self._answers:
            (self._answers[cache_key],) = self._read([query])
        answer: T = self._answers[cache_key]
        return answer

    def read_runs(self, dag_ids: Iterable[str], track: Tracker = untracked) -> None:
        def earlier(dag_id: str, _: int) -> Listing[RunInfo]:
            return metadata.ListRunsBefore(dag_id, self.since, self._fewest_earlier)

        recent = {name: metadata.ListRunsSince(name, self._read_from) for name in dag_ids if name not in self.runs}
        for dag_id, runs in self._read_each(recent, earlier, start_of, track, "Reading runs"):
            started = (_with_shared_strings(run, dag_id) for run in runs if run.state != "queued")
            self.runs[dag_id] = sorted({run.run_id: run for run in started}.values(), key=start_of)

    def read_events(self, asset_ids: Iterable[int], track: Tracker = untracked) -> None:
        def earlier(asset_id: int, recent_count: int) -> Listing[AssetEvent]:
            latest = min(recent_count + self._fewest_earlier, MOST_ROWS)
            return metadata.ListEvents(asset_id, latest=latest, with_runs=False)

        unread = (asset_id for asset_id in asset_ids if asset_id not in self.events)
        recent = {asset_id: metadata.ListEvents(asset_id, self._read_from, with_runs=False) for asset_id in unread}
        for asset_id, events in self._read_each(recent, earlier, event_time, track, "Reading updates"):
            self.events[asset_id] = sorted(dict.fromkeys(map(_event_with_shared_strings, events)), key=event_time)

    def _read_each(
        self,
        recent: Mapping[K, Listing[T]],
        earlier: Callable[[K, int], Listing[T]],
        time_of: Callable[[T], datetime],
        track: Tracker,
        label: str,
    ) -> Iterator[tuple[K, list[T]]]:
        """Yield the recent rows of each DAG or asset, with earlier ones where it has few. A row can come twice."""
        keys = list(recent)
        firsts = range(0, len(keys), _LISTINGS_PER_READ)
        for first in track(firsts, label, len(firsts)):
            rows = self._read_listings({key: recent[key] for key in keys[first : first + _LISTINGS_PER_READ]})
            further_back = {
                key: earlier(key, len(found))
                for key, found in rows.items()
                if sum(time_of(row) < self.since for row in found) < self._fewest_earlier
            }
            for key, found in self._read_listings(further_back).items():
                rows[key] += found
            yield from rows.items()

    def _read_listings(self, listings: Mapping[K, Listing[T]]) -> dict[K, list[T]]:
        return dict(zip(listings, read_all_pages(self._read, list(listings.values())), strict=True))

    def runs_of(self, dag_id: str) -> list[RunInfo]:
        if dag_id not in self.runs:
            self.read_runs([dag_id])
        return self.runs[dag_id]

    def read_tasks(self, runs: Iterable[RunInfo]) -> None:
        unread = {run: metadata.ListTasks(*run.key) for run in runs if run.key not in self._tasks}
        for run, instances in self._read_listings(unread).items():
            self._tasks[run.key] = end_of(run), [_span(instance, run.end) for instance in instances]

    def watched_tasks(self, dag_id: str, task_ids: Collection[str]) -> Iterator[TaskChange]:
        """Yield these tasks of the DAG's successful runs, and any other that has failed in one. Nothing is kept."""
        if not task_ids:
            return
        run_ids = [run.run_id for run in self.runs[dag_id] if run.state == "success"]
        step = max(min(MOST_ROWS // len(task_ids), PAST_RUNS_PER_QUERY), 1)
        for first in range(0, len(run_ids), step):
            listing = metadata.ListWatchedTasks(dag_id, tuple(run_ids[first : first + step]), frozenset(task_ids))
            yield from read_all_pages(self._read, [listing])[0]

    def consumed_events(self, runs: Sequence[RunInfo]) -> Iterator[tuple[RunInfo, list[AssetEvent]]]:
        """Yield each run with the updates that started it. Nothing is kept."""
        for first in range(0, len(runs), _SMALL_LISTINGS_PER_READ):
            batch = runs[first : first + _SMALL_LISTINGS_PER_READ]
            yield from self._read_listings({run: metadata.ListConsumedEvents(*run.key) for run in batch}).items()

    def tasks_of(self, dag_id: str, run_id: str) -> list[Span]:
        """Return no tasks unless ``read_tasks`` has read them."""
        _, spans = self._tasks.get((dag_id, run_id), (NEVER, []))
        return spans

    def forget_tasks(self, ended_before: datetime) -> None:
        if len(self._tasks) > 2 * self._tasks_kept:  # Sweeping in bulk keeps the cost of a look constant.
            self._tasks = {key: (end, spans) for key, (end, spans) in self._tasks.items() if end >= ended_before}
            self._tasks_kept = len(self._tasks)

    def schedule(self, query: metadata.GetSchedule) -> Schedule:
        """The answer comes from the ticks of the whole period, if those have been read."""
        dag_id = query.dag_id
        ticks = self._ticks_if_moved(dag_id) or self._ticks.get(self._schedule_id(dag_id))
        if not (ticks and self.since <= query.after <= self.until):
            return self._schedule_of_today(query)
        first = bisect.bisect_right(ticks, query.after, key=attrgetter("at"))
        return self.kind_of_schedule(dag_id)._replace(ticks=tuple(ticks[first : first + query.count]))

    def kind_of_schedule(self, dag_id: str) -> Schedule:
        """Return the DAG's schedule, with only its first tick."""
        return self.read_once(metadata.GetSchedule(dag_id, self.since, count=1))

    def _ticks_if_moved(self, dag_id: str) -> list[Tick] | None:
        """An edit moves a DAG's ticks, and a pause can move an interval's. Only its runs show where they were."""
        if dag_id not in self._moved_ticks:
            scheduled = (run.run_after for run in self.runs_of(dag_id) if run.run_type == "scheduled")
            due = sorted({moment for moment in scheduled if self.since < moment <= self.until})
            has_moved = bool(due) and not self._is_tick_of_today(dag_id, due[0])
            self._moved_ticks[dag_id] = _ticks_across_a_move(due, self._ticks_of_today(dag_id)) if has_moved else None
        return self._moved_ticks[dag_id]

    def _is_tick_of_today(self, dag_id: str, moment: datetime) -> bool:
        ticks = self._schedule_of_today(metadata.GetSchedule(dag_id, moment - timedelta(seconds=1))).ticks
        return not ticks or ticks[0].at == moment

    def _schedule_of_today(self, query: metadata.GetSchedule) -> Schedule:
        """A thousand hourly DAGs have the same ticks, which are then read once. Their earlier ticks can differ."""
        schedule_id = self._schedule_id(query.dag_id) if query.after >= self.since else query.dag_id
        return self.read_once(query, cache_key=(schedule_id, query.after, query.count))

    def _schedule_id(self, dag_id: str) -> str:
        return self.kind_of_schedule(dag_id).shared_as or dag_id

    def ticks(self, dag_id: str) -> list[Tick]:
        """Return all ticks of the period, and one full answer's worth after it."""
        return self._ticks_if_moved(dag_id) or self._ticks_of_today(dag_id)

    def _ticks_of_today(self, dag_id: str) -> list[Tick]:
        ticks = self._schedule_of_today(metadata.GetSchedule(dag_id, self.since)).ticks or ()
        schedule_id = self._schedule_id(dag_id)
        if schedule_id not in self._ticks:
            self._ticks[schedule_id] = list(ticks)
            while len(ticks) == TICKS_PER_QUERY and ticks[0].at <= self.until:
                ticks = self._schedule_of_today(metadata.GetSchedule(dag_id, ticks[-1].at)).ticks or ()
                self._ticks[schedule_id] += ticks
        return self._ticks[schedule_id]


def _ticks_across_a_move(due: Sequence[datetime], ticks_of_today: Sequence[Tick]) -> list[Tick]:
    """:param due: When the scheduled runs were due, oldest first."""
    moved_at = max({*due} - {tick.at for tick in ticks_of_today}, default=due[0])
    later = [tick for tick in ticks_of_today if tick.at > moved_at]
    if later and later[0].at not in due:  # The last run of the old schedule stands for this tick.
        del later[0]
    return [*(Tick(moment) for moment in due if moment <= moved_at), *later]


def _span(instance: Instance, run_end: datetime | None) -> Span:
    end = (instance.end or run_end) if instance.state in ENDED else None
    return Span(instance.task_id, instance.map_index, instance.start, end, instance.state or "")


def _with_shared_strings(run: RunInfo, dag_id: str) -> RunInfo:
    """There can be a million runs, and each would have its own copy of the same few words."""
    return RunInfo(dag_id, sys.intern(run.run_id), sys.intern(run.run_type), sys.intern(run.state), *run[4:])


def _event_with_shared_strings(event: AssetEvent) -> AssetEvent:
    asset_id, at, dag_id, run_id, _ = event
    return AssetEvent(asset_id, at, dag_id and sys.intern(dag_id), run_id and sys.intern(run_id))
