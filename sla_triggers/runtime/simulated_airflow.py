"""An Airflow whose whole history is known, and which answers a monitor as it would have at ``now``."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from sla_triggers.model.choices import CauseKind
from sla_triggers.model.graph import Graph
from sla_triggers.model.metadata import PAGE_SIZE, AssetEvent, AssetInfo, DagInfo, Page, RunInfo, Schedule, TaskChange
from sla_triggers.model.snapshot import LONG_AGO, Instance
from sla_triggers.runtime.timeline import Span
from sla_triggers.watch.messages import Ask


class SimulatedRun(NamedTuple):
    """``info`` is as the run ends."""

    info: RunInfo
    spans: Sequence[Span]

    def at(self, now: datetime) -> RunInfo | None:
        info = self.info
        if info.end and info.end <= now:
            return info
        if info.start and info.start <= now:
            return info._replace(state="running", end=None)
        return None if info.start else info._replace(state="queued") if info.run_after <= now else None


class Stoppage(NamedTuple):
    kind: CauseKind
    start: datetime
    end: datetime | None


@dataclass
class SimulatedDag:
    info: DagInfo
    graph: Graph
    schedule: Schedule = field(default_factory=Schedule)
    runs: list[SimulatedRun] = field(default_factory=list)
    stoppages: list[Stoppage] = field(default_factory=list)


@dataclass
class SimulatedAirflow:
    """Implements ``Metadata``."""

    now: datetime
    by_id: dict[str, SimulatedDag] = field(default_factory=dict)
    all_assets: list[AssetInfo] = field(default_factory=list)
    all_events: list[AssetEvent] = field(default_factory=list)

    def changes(self) -> list[datetime]:
        runs = [run for dag in self.by_id.values() for run in dag.runs]
        moments = [moment for run in runs for moment in (run.info.start, run.info.end)]
        moments += [moment for run in runs for span in run.spans for moment in (span.start, span.end)]
        return sorted({*filter(None, moments), *(event.at for event in self.all_events)})

    def answer(self, request: Ask) -> Any:
        return getattr(self, request.method)(**dict(request.arguments))

    def dags(self, offset: int) -> Page[DagInfo]:
        return Page([self._info(dag) for dag in list(self.by_id.values())[offset:][:PAGE_SIZE]], len(self.by_id))

    def dag(self, dag_id: str) -> DagInfo | None:
        return self._info(self.by_id[dag_id]) if dag_id in self.by_id else None

    def _info(self, dag: SimulatedDag) -> DagInfo:
        kinds = {kind for kind, start, end in dag.stoppages if start <= self.now and (not end or self.now < end)}
        return dag.info._replace(
            is_paused=CauseKind.PAUSED in kinds,
            has_import_errors=CauseKind.IMPORT_ERROR in kinds,
            next_run_after=self._next_tick(dag),
        )

    def _next_tick(self, dag: SimulatedDag) -> datetime | None:
        """A tick stays the next one until its run exists."""
        unmade = [run.info.run_after for run in dag.runs if run.info.run_type == "scheduled" and not run.at(self.now)]
        tick = dag.schedule.tick_after and dag.schedule.tick_after(self.now)
        return min([tick, *unmade]) if tick else None

    def schedule(self, dag_id: str) -> Schedule:
        return self.by_id[dag_id].schedule

    def graph(self, dag_id: str) -> Graph | None:
        return self.by_id[dag_id].graph

    def runs(
        self,
        dag_id: str | None = None,
        states: Sequence[str] = (),
        updated_since: datetime | None = None,
        started_since: datetime | None = None,
        latest: int | None = None,
    ) -> list[RunInfo]:
        dags = [self.by_id[dag_id]] if dag_id else self.by_id.values()
        found = [
            run
            for run in (one.at(self.now) for dag in dags for one in dag.runs)
            if run
            and (not states or run.state in states)
            and (not updated_since or (run.end or self.now) >= updated_since)
            and (not started_since or (run.start or LONG_AGO) >= started_since)
        ]
        return found[::-1][:latest] if latest else found

    def run(self, dag_id: str, run_id: str) -> RunInfo | None:
        return next((run for run in self.runs(dag_id) if run.run_id == run_id), None)

    def tasks(self, dag_id: str, run_id: str) -> list[Instance]:
        return [span.at(self.now) for run in self.by_id[dag_id].runs if run.info.run_id == run_id for span in run.spans]

    def started_tasks(self, since: datetime) -> list[TaskChange]:
        return [one for one in self._tasks_since(since) if (one.instance.start or LONG_AGO) >= since]

    def ended_tasks(self, since: datetime) -> list[TaskChange]:
        return [one for one in self._tasks_since(since) if (one.instance.end or LONG_AGO) >= since]

    def _tasks_since(self, since: datetime) -> list[TaskChange]:
        return [TaskChange(*run.key, one) for run in self.runs(updated_since=since) for one in self.tasks(*run.key)]

    def assets(self, offset: int) -> Page[AssetInfo]:
        latest = {event.asset_id: event.at for event in self.events()}
        items = [
            one._replace(last_update=latest.get(one.asset_id, LONG_AGO)) for one in self.all_assets[offset:][:PAGE_SIZE]
        ]
        return Page(items, len(self.all_assets))

    def events(
        self, asset_id: int | None = None, since: datetime | None = None, latest: int | None = None
    ) -> list[AssetEvent]:
        wanted = (one for one in self.all_events if asset_id in (None, one.asset_id))
        found = sorted((one for one in wanted if (since or LONG_AGO) <= one.at <= self.now), key=lambda one: one.at)
        return found[::-1][:latest] if latest else found

    def scheduler_is_alive(self) -> bool:
        return True
