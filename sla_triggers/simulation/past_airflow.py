"""Airflow as it was at ``now``, worked out from its stored history."""

from __future__ import annotations

import bisect
import heapq
import itertools
from collections.abc import Container, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from sla_triggers.facts import metadata
from sla_triggers.facts.metadata import AssetEvent, AssetInfo, DagInfo, Listing, Page, Query, RunInfo
from sla_triggers.facts.snapshot import Instance
from sla_triggers.simulation.airflow import SimulatedAirflow, event_time, still_running
from sla_triggers.simulation.stored_history import StoredHistory, end_of, start_of


class PastAirflow(SimulatedAirflow):
    """It tells of changes only in the DAGs and assets whose history has been read. Asking about one has it read."""

    def __init__(self, history: StoredHistory, dags: Mapping[str, DagInfo]) -> None:
        super().__init__(history.since)
        self.history, self._dags_by_id = history, dags
        #: The DAGs that tell when their next run was due. Only forecasts need that, and each change of it costs time.
        self.dags_in_forecasts: Container[str] = ()
        #: By DAG id, the runs whose changes the monitor is told of, where that is not all of them.
        self.played_runs: dict[str, list[RunInfo]] = {}
        #: The same for updates, by asset id.
        self.played_events: dict[int, list[AssetEvent]] = {}
        #: A heap with the start of each run that is played because the monitor has read the runs before it.
        self._followed_up: list[tuple[datetime, str, str, RunInfo]] = []
        #: By DAG id, in the order of their ends.
        self._successes: dict[str, list[RunInfo]] = {}
        #: A heap with each DAG's next run to start: its start, its DAG id and its position among the DAG's runs.
        self._next_starts: list[tuple[datetime, str, int]] = []
        self._dags_followed = 0
        #: The runs that had started by the last look, and were still of interest to it.
        self._recent_runs: list[RunInfo] = []
        self._event_index: dict[int | None, list[AssetEvent]] = {None: []}

    def runs_to_play(self, dag_id: str) -> list[RunInfo]:
        return self.played_runs.get(dag_id, self.history.runs[dag_id])

    def events_to_play(self, asset_id: int) -> list[AssetEvent]:
        return self.played_events.get(asset_id, self.history.events[asset_id])

    def answers(self, queries: Sequence[Query[Any]]) -> list[Any]:
        of_tasks = (query for query in queries if isinstance(query, metadata.ListTasks))
        self.history.read_tasks(filter(None, (self._stored_run(query.dag_id, query.run_id) for query in of_tasks)))
        return super().answers(queries)

    def answer(self, query: Query[Any]) -> Any:
        match query:
            case metadata.GetGraph():
                return self.history.read_once(query)
            case metadata.ListTriggers() | metadata.ListConsumedEvents():
                return Page(self.history.read_all(query))
            case metadata.GetSchedule():
                self.history.runs_of(query.dag_id)  # A deadline that needs this DAG's data must hear of its failures.
                return self.history.schedule(query)
            case metadata.ListDags():
                page = Page.of(list(self._dags_by_id), query.offset, metadata.PAGE_SIZE)
                return page.with_items(map(self._dag_info, page.items))
            case metadata.ListAssets():
                assets = Page.of(self.assets, query.offset, metadata.PAGE_SIZE)
                return assets.with_items(self._with_last_updates(assets.items))
            case Listing():
                if isinstance(query, metadata.ListEvents) and query.asset_id is not None:
                    self.history.read_events([query.asset_id])
                if isinstance(query, metadata.ListRuns) and query.only_successful:
                    self._play_next_success(query.dag_id)
                return Page(list(self._list(query)))
            case metadata.GetScheduledRun(dag_id, tick):
                since_tick = itertools.takewhile(lambda run: start_of(run) >= tick, self._newest_runs(dag_id))
                return next((run for run in since_tick if (run.run_type, run.run_after) == ("scheduled", tick)), None)
        return self._answer_with_full_rights(query)

    def _play_next_success(self, dag_id: str) -> None:
        """A monitor keeps the usual times that it has read of a DAG, until it hears that another run has succeeded."""
        if dag_id not in self._successes:
            successes = (run for run in self.history.runs_of(dag_id) if run.state == "success")
            self._successes[dag_id] = sorted(successes, key=end_of)
        position = bisect.bisect_right(self._successes[dag_id], self.now, key=end_of)
        for run in self._successes[dag_id][position : position + 1]:
            heapq.heappush(self._followed_up, (start_of(run), *run.key, run))

    def _as_of_now(self, run: RunInfo) -> RunInfo:
        return run if end_of(run) <= self.now else still_running(run)

    def _started_runs_of(self, dag_id: str) -> Iterator[RunInfo]:
        """Yield the runs that had started by now, newest first, each as it was in the end."""
        runs = self.history.runs_of(dag_id)
        return map(runs.__getitem__, reversed(range(bisect.bisect_right(runs, self.now, key=start_of))))

    def _stored_run(self, dag_id: str, run_id: str | None) -> RunInfo | None:
        return next((run for run in self._started_runs_of(dag_id) if run.run_id == run_id), None)

    # The lookups of ``SimulatedAirflow``.

    def _dag_info(self, dag_id: str) -> DagInfo | None:
        dag = self._dags_by_id.get(dag_id)
        if dag and dag_id in self.dags_in_forecasts and (runs := self.history.runs.get(dag_id)):
            later = map(runs.__getitem__, range(bisect.bisect_right(runs, self.now, key=start_of), len(runs)))
            scheduled = (run.run_after for run in later if run.run_type == "scheduled")
            return dag._replace(next_run_after=next(scheduled, dag.next_run_after))
        return dag

    def _run(self, dag_id: str | None, run_id: str | None) -> RunInfo | None:
        run = self._stored_run(dag_id, run_id) if dag_id else None
        return run and self._as_of_now(run)

    def _newest_runs(self, dag_id: str) -> Iterator[RunInfo]:
        return map(self._as_of_now, self._started_runs_of(dag_id))

    def _runs_active_since(self, since: datetime) -> list[RunInfo]:
        for dag_id in itertools.islice(self.history.runs, self._dags_followed, None):
            self._await_run(dag_id, 0)
        self._dags_followed = len(self.history.runs)
        while self._next_starts and self._next_starts[0][0] <= self.now:
            _, dag_id, position = heapq.heappop(self._next_starts)
            self._recent_runs.append(self.runs_to_play(dag_id)[position])
            self._await_run(dag_id, position + 1)
        while self._followed_up and self._followed_up[0][0] <= self.now:
            self._recent_runs.append(heapq.heappop(self._followed_up)[-1])
        self._recent_runs = [run for run in dict.fromkeys(self._recent_runs) if end_of(run) >= since]
        self.history.forget_tasks(ended_before=since)
        return list(map(self._as_of_now, self._recent_runs))

    def _await_run(self, dag_id: str, position: int) -> None:
        if position < len(runs := self.runs_to_play(dag_id)):
            heapq.heappush(self._next_starts, (start_of(runs[position]), dag_id, position))

    def _running_runs_with_tasks(self) -> list[RunInfo]:
        """Tasks are read only for a run that the monitor has asked about, or that is going to fail."""
        running = [run for run in self._recent_runs if end_of(run) > self.now]
        self.history.read_tasks(run for run in running if run.state == "failed")
        return running

    def _tasks(self, dag_id: str, run_id: str) -> list[Instance]:
        return [span.at(self.now) for span in self.history.tasks_of(dag_id, run_id)]

    def _inputs(self, query: metadata.ListInputs) -> list[AssetInfo]:
        inputs = self.history.read_all(query)
        self.history.read_events(asset.asset_id for asset in inputs)
        return inputs

    def _events_by_asset(self) -> dict[int | None, list[AssetEvent]]:
        index, events = self._event_index, self.history.events
        if len(index) <= len(events):
            new_ids = (asset_id for asset_id in events if asset_id not in index)
            newly_read = [event for asset_id in new_ids for event in self.events_to_play(asset_id)]
            index.update({asset_id: events[asset_id] for asset_id in events})
            index[None] = sorted(index[None] + newly_read, key=event_time)
        return index
