"""Airflow's stored history, read once and indexed by time, so that a backtest can look it up as it was at ``now``."""

from __future__ import annotations

import bisect
import itertools
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any, TypeAlias, TypeVar

from sla_triggers.facts import metadata
from sla_triggers.facts.metadata import ACTIVE, AssetEvent, AssetInfo, DagInfo, Listing, Query, RunInfo, read_all_pages
from sla_triggers.facts.snapshot import ENDED, NEVER, Instance
from sla_triggers.simulation.airflow import SimulatedAirflow, event_time, index_events, still_running
from sla_triggers.simulation.timeline import Span

T = TypeVar("T")
Reader: TypeAlias = Callable[[Sequence[Query[Any]]], list[Any]]
#: Shows how far a long piece of work has come. Its arguments are the items, what they are, and their number.
Tracker: TypeAlias = Callable[[Iterable[Any], str, int], Iterable[Any]]
#: With more changes than this, the monitor looks at an interval and not at each change.
_MOST_LOOKS = 10_000
_MOST_RUNS_WITH_TASKS = 5_000
#: Only a DAG's latest runs are listed. This many are a day of runs each minute.
_MOST_LISTED_RUNS = 1_500
_LISTINGS_PER_READ = 20


def _start(run: RunInfo) -> datetime:
    return run.start or run.run_after


def _end(run: RunInfo) -> datetime:
    return NEVER if run.state in ACTIVE else run.end or _start(run)


class PastAirflow(SimulatedAirflow):
    """:param longest_interval: The longest time between two looks of the monitor."""

    def __init__(self, read: Reader, since: datetime, until: datetime, longest_interval: timedelta) -> None:
        super().__init__(since)
        self._read, self._since, self._until, self._longest_interval = read, since, until, longest_interval
        self._dags_by_id: dict[str, DagInfo] = {}
        self._runs_by_dag: dict[str, list[RunInfo]] = {}
        self._runs_by_start: list[RunInfo] = []
        self._event_index = index_events([])
        #: How many of ``_runs_by_start`` had started by the last look, and those of them that were still of interest.
        self._started_count = 0
        self._recent_runs: list[RunInfo] = []
        self._spans_by_run: dict[tuple[str, str], list[Span]] = {}
        self._cached_answers: dict[object, Any] = {}
        self._shared_schedule_ids: dict[str, str] = {}
        #: The time between looks, if there are too many changes for the monitor to look at each.
        self.interval: timedelta | None = None

    def load(self, read_from: datetime, track: Tracker, *, with_assets: bool) -> None:
        """:param read_from: Far enough back to know what was under way at the start, and how old the data was."""
        for dag in self._read_all(metadata.ListDags()):
            if not dag.is_gone:  # Airflow keeps no history of pauses and import errors.
                self._dags_by_id[dag.dag_id] = dag._replace(is_paused=False, has_import_errors=False)
        run_listings = [metadata.ListRunsSince(dag_id, read_from) for dag_id in self._dags_by_id]
        for dag_id, runs in zip(self._dags_by_id, self._read_each(run_listings, track, "Reading runs"), strict=True):
            started = (_with_shared_strings(run, dag_id) for run in runs if run.state != "queued")
            self._runs_by_dag[dag_id] = sorted(started, key=_start)
        self._runs_by_start = sorted(itertools.chain.from_iterable(self._runs_by_dag.values()), key=_start)

        self.assets = self._read_all(metadata.ListAssets()) if with_assets else []
        event_listings = [metadata.ListEvents(asset.asset_id, read_from) for asset in self.assets]
        events = itertools.chain.from_iterable(self._read_each(event_listings, track, "Reading updates"))
        self._event_index = index_events(event._replace(run=None) for event in events)
        self.events = self._event_index[None]

    def _read_each(self, listings: Sequence[Listing[T]], track: Tracker, label: str) -> Iterator[list[T]]:
        starts = range(0, len(listings), _LISTINGS_PER_READ)
        for start in track(starts, label, len(starts)):
            yield from read_all_pages(self._read, listings[start : start + _LISTINGS_PER_READ])

    def _read_all(self, listing: Listing[T]) -> list[T]:
        return read_all_pages(self._read, [listing])[0]

    def changes(self) -> list[datetime]:
        """A task's start is not known ahead, so there is a look at an interval too."""
        steps = range(math.ceil((self._until - self._since) / self._longest_interval) + 1)
        regular = [self._since + step * self._longest_interval for step in steps]
        if 2 * len(self._runs_by_start) + len(self.events) > _MOST_LOOKS:
            self.interval = self._longest_interval
            return regular
        moments = [moment for run in self._runs_by_start for moment in (_start(run), _end(run))]
        return sorted({*regular, *moments, *map(event_time, self.events)})

    def answers(self, queries: Sequence[Query[Any]]) -> list[Any]:
        self._read_tasks([(query.dag_id, query.run_id) for query in queries if isinstance(query, metadata.ListTasks)])
        return super().answers(queries)

    def answer(self, query: Query[Any]) -> Any:
        """Pass on to the real reader the queries whose answers do not depend on ``now``."""
        if isinstance(query, (metadata.ListTriggers, metadata.ListConsumedEvents, metadata.GetGraph)):
            return self._read_once(query)
        if isinstance(query, metadata.GetSchedule):
            # A thousand hourly DAGs have the same ticks, which are then read once.
            schedule_id = self._shared_schedule_ids.get(query.dag_id) or query.dag_id
            schedule = self._read_once(query, cache_key=(schedule_id, query.after, query.count))
            self._shared_schedule_ids.setdefault(query.dag_id, schedule.shared_as)
            return schedule
        return self._answer_with_full_rights(query)

    def _read_once(self, query: Query[Any], cache_key: object = None) -> Any:
        cache_key = cache_key or query
        if cache_key not in self._cached_answers:
            (self._cached_answers[cache_key],) = self._read([query])
        return self._cached_answers[cache_key]

    def _read_tasks(self, run_keys: Sequence[tuple[str, str]]) -> None:
        spans = self._spans_by_run
        if len(spans) > _MOST_RUNS_WITH_TASKS:
            spans = self._spans_by_run = {run.key: spans[run.key] for run in self._recent_runs if run.key in spans}
        unread = [key for key in dict.fromkeys(run_keys) if key not in spans]
        answers = read_all_pages(self._read, [metadata.ListTasks(*key) for key in unread])
        for (dag_id, run_id), instances in zip(unread, answers, strict=True):
            run_end = next((run.end for run in self._runs_by_dag.get(dag_id, ()) if run.run_id == run_id), None)
            spans[dag_id, run_id] = [_span(instance, run_end) for instance in instances]

    def _as_of_now(self, run: RunInfo) -> RunInfo:
        return run if _end(run) <= self.now else still_running(run)

    def _dag_info(self, dag_id: str) -> DagInfo | None:
        """A DAG is taken to be new just before its first run."""
        runs = self._runs_by_dag.get(dag_id)
        if runs and self.now < min(runs[0].run_after, _start(runs[0])) - self._longest_interval:
            return None
        return self._dags_by_id.get(dag_id)

    def _dag_infos(self) -> list[DagInfo]:
        return list(filter(None, map(self._dag_info, self._dags_by_id)))

    def _run(self, dag_id: str | None, run_id: str | None) -> RunInfo | None:
        runs = self._runs_by_dag.get(dag_id or "", [])
        for position in reversed(range(bisect.bisect_right(runs, self.now, key=_start))):
            if runs[position].run_id == run_id:
                return self._as_of_now(runs[position])
        return None

    def _runs(self, dag_id: str) -> list[RunInfo]:
        runs = self._runs_by_dag.get(dag_id, [])
        count = bisect.bisect_right(runs, self.now, key=_start)
        return list(map(self._as_of_now, runs[max(count - _MOST_LISTED_RUNS, 0) : count]))

    def _runs_active_since(self, since: datetime) -> list[RunInfo]:
        started_count = bisect.bisect_right(self._runs_by_start, self.now, key=_start)
        newly_started = self._runs_by_start[self._started_count : started_count]
        self._recent_runs = [run for run in self._recent_runs + newly_started if _end(run) >= since]
        self._started_count = started_count
        return list(map(self._as_of_now, self._recent_runs))

    def _running_runs_with_tasks(self) -> list[RunInfo]:
        """Tasks are read only for a run that the monitor has asked about, or that is going to fail."""
        running = [run for run in self._recent_runs if _end(run) > self.now]
        self._read_tasks([run.key for run in running if run.state == "failed"])
        return [run for run in running if run.key in self._spans_by_run]

    def _tasks(self, dag_id: str, run_id: str) -> list[Instance]:
        return [span.at(self.now) for span in self._spans_by_run[dag_id, run_id]]

    def _inputs(self, query: metadata.ListInputs) -> list[AssetInfo]:
        return list(self._read_once(query.at(0)).items)

    def _events_by_asset(self) -> dict[int | None, list[AssetEvent]]:
        return self._event_index


def _span(instance: Instance, run_end: datetime | None) -> Span:
    end = (instance.end or run_end) if instance.state in ENDED else None
    return Span(instance.task_id, instance.map_index, instance.start, end, instance.state or "")


def _with_shared_strings(run: RunInfo, dag_id: str) -> RunInfo:
    """There can be a million runs, and each would have its own copy of the same few words."""
    return run._replace(dag_id=dag_id, run_type=sys.intern(run.run_type), state=sys.intern(run.state))
