"""Reads what the judge needs to say how an SLA's work stands in one run."""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime

from sla_triggers.facts.graph import Graph, reachable
from sla_triggers.facts.metadata import ACTIVE, RunInfo
from sla_triggers.facts.snapshot import LONG_AGO, NEVER, Instance, Snapshot
from sla_triggers.judge.deadline import Check
from sla_triggers.judge.evidence import Evidence
from sla_triggers.judge.work import WHOLE, RunFacts, Work, WorkState, state_of_work
from sla_triggers.monitor.catalog import Catalog
from sla_triggers.spec.choices import IfSkipped, Until
from sla_triggers.spec.plan import Rule
from sla_triggers.text.durations import LONGEST_DURATION


def with_watched_tasks(rule: Rule, graph: Graph | None) -> Rule:
    """Fill in the tasks that a monitor's SLA selects in one DAG."""
    tasks, decisive = graph.select_existing(rule.watch) if graph else ((), ())
    return replace(rule, tasks=tuple(sorted(tasks)), decisive=frozenset(decisive))


def is_about_whole_runs(rule: Rule) -> bool:
    """True if a run's own state tells how the work stands, so that its tasks need not be read."""
    return not rule.watch and rule.if_skipped == IfSkipped.MET


def as_whole(run: RunInfo) -> Instance:
    return Instance(WHOLE, -1, None if run.state == "queued" else run.state, run.start, run.end)


def trusted_end(run: RunInfo) -> datetime | None:
    """Return the end with which the times of the run's tasks can be compared. A clear leaves old times on them."""
    return None if run.is_cleared else run.end


async def read_work(catalog: Catalog, rule: Rule, run: RunInfo, *, fresh: bool = False) -> Work:
    """Return how the work stands. Work that is done or skipped always has its time."""
    of_whole_run = state_of_work(rule, [as_whole(run)], RunFacts())
    if run.state == "queued" or (run.state not in ACTIVE and is_about_whole_runs(rule)):
        return of_whole_run
    of_tasks = await _read_tasks(catalog, rule, run, fresh=fresh)
    # Without ``watch`` the work is the run itself, so it is not done until Airflow has ended that run.
    if of_tasks.done_at and run.state in ACTIVE and not rule.watch:
        return of_whole_run
    return of_tasks


async def _read_tasks(catalog: Catalog, rule: Rule, run: RunInfo, *, fresh: bool) -> Work:
    graph = await catalog.graph(run.dag_id)
    rule = with_watched_tasks(rule, graph)
    tasks = await catalog.tasks(run, fresh=fresh) if rule.tasks else {}
    if graph is None or tasks.keys().isdisjoint(rule.tasks):  # The run is from before the tasks were added.
        return Work(WorkState.NOT_STARTED)

    evidence = Evidence(
        Snapshot(NEVER, NEVER, tasks, run.state),
        run.start or run.run_after,
        LONGEST_DURATION,
        loop_gates=graph.loop_gates,
        from_outside=True,
        fail_fast=graph.fail_fast,
        run_ended_at=trusted_end(run),
    )
    work = evidence.work(rule, Check())
    if work.done_at or work.state not in (WorkState.DONE, WorkState.SKIPPED):
        return work

    # Airflow gives no time to a mapped task that had nothing to map over. It was skipped once its parents had ended.
    untimed = {instance.task_id for instance in work.completed if not instance.end and not instance.start}
    ancestors = reachable(untimed, graph.upstream)
    moments = [instance.end for task_id in ancestors for instance in tasks.get(task_id, ())]
    moments += [instance.start if rule.until == Until.STARTED else instance.end for instance in work.completed]
    return work._replace(done_at=max(moment or LONG_AGO for moment in [*moments, evidence.run_start]))
