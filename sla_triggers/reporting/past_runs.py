"""Reads a DAG's past runs from Airflow's own tables, for the page's timeline and for ``suggest``."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from sla_triggers.adapters.metadata import DatabaseMetadata
from sla_triggers.facts.metadata import GetGraph, GetRun, ListRuns, ListTasks, RunInfo
from sla_triggers.facts.snapshot import Instance, Snapshot, by_task
from sla_triggers.forecast.critical_path import Stage, critical_path
from sla_triggers.forecast.history import observe, past_run_from_airflow
from sla_triggers.forecast.past_runs import PastRun, RunTimes
from sla_triggers.forecast.replay import presents_of
from sla_triggers.judge.summary import rounded
from sla_triggers.reporting.rows import Row
from sla_triggers.text.names import some_of

_RUNS_FOR_USUAL = 20
_LATE_START = timedelta(seconds=30)


def read_past_runs(runs: Sequence[RunInfo], task_ids: Collection[str]) -> list[PastRun]:
    """Return those of these successful runs that are examples of how long the work takes, oldest first."""
    usable = sorted((run for run in runs if run.start and run.run_type != "backfill"), key=lambda run: run.run_after)
    instances = DatabaseMetadata().ask_all_of([ListTasks(*run.key) for run in usable])
    past = (past_run_from_airflow(run, own, task_ids) for run, own in zip(usable, instances, strict=True))
    return [run for run in past if run.tasks]


class Timeline(NamedTuple):
    dag_id: str
    run_id: str
    stages: Sequence[Stage]
    #: Seconds from the run's start.
    deadline: float | None
    usual_runs: int
    #: What the bars alone would hide.
    notes: Sequence[str]
    failed: Collection[str]

    @property
    def length(self) -> float:
        ends = [end for stage in self.stages for end in (stage.end, stage.usual_end) if end]
        # A deadline far beyond the work would squeeze the work into a corner.
        longest = max([*ends, 1])
        return max(longest, self.deadline) if self.deadline and self.deadline < 3 * longest else longest


def read_timeline(row: Row, now: datetime) -> Timeline | None:
    """For a row with no run of its own, that of its cause."""
    dag_id, run_id = (row.dag_id, row.run_id) if row.run_id or not row.culprit else row.culprit[1:3]
    metadata = DatabaseMetadata()
    run = metadata.ask(GetRun(dag_id, run_id)) if dag_id and run_id else None
    graph = run and metadata.ask(GetGraph(run.dag_id))
    if not (run and run.start and graph):
        return None
    tasks = by_task(metadata.ask_all(ListTasks(*run.key)))
    snapshot = Snapshot(now, now, tasks)
    presents = presents_of(observe(RunTimes(), run.start, snapshot, tasks), snapshot)
    latest = metadata.ask_all(ListRuns(run.dag_id, _RUNS_FOR_USUAL + 1, only_successful=True))
    others = [one for one in latest if one.key != run.key]
    history = read_past_runs(others, graph.upstream)
    goals = graph.upstream.keys() & row.tasks or graph.upstream.keys() - graph.unwatchable
    stages = critical_path(graph.upstream, goals, presents, (now - run.start).total_seconds(), history)
    deadline = (row.deadline - run.start).total_seconds() if row.deadline else None
    work = [one for own in tasks.values() for one in own if one.task_id not in graph.watchers]
    failed = sorted({one.task_id for one in work if one.state == "failed"})
    return Timeline(*run.key, stages, deadline, len(history), list(_notes(row, run, work, failed)), failed)


def _notes(row: Row, run: RunInfo, work: Sequence[Instance], failed: Sequence[str]) -> Iterator[str]:
    if failed or run.state == "failed":
        yield f"{some_of(failed)} failed." if failed else "The run failed, or was marked failed."
    again = sorted({one.task_id for one in work if one.start and not one.start_is_first})
    if run.is_cleared or again:
        what = some_of(again) if again else "The run"
        yield f"{what} ran again, after a retry or a clear. The bars show that, and not the first go."
    if run.start and not run.is_cleared and (wait := run.start - run.run_after) >= _LATE_START:
        yield f"The run started {rounded(wait)} after it was due. That wait comes before the first bar."
