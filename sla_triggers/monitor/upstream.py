"""
The edges of the walk upstream: what a DAG or an asset is waiting for.

The edges are assets, ``ExternalTaskSensor`` and ``TriggerDagRunOperator``. An edge that cannot be known ends the walk.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from sla_triggers.facts.graph import Graph
from sla_triggers.facts.metadata import ACTIVE, ListEvents, ListRuns, RunInfo
from sla_triggers.facts.snapshot import LONG_AGO, NEVER
from sla_triggers.judge.work import WorkState
from sla_triggers.monitor.catalog import Catalog
from sla_triggers.monitor.read_work import read_work
from sla_triggers.spec.choices import IfSkipped
from sla_triggers.spec.plan import Rule

_TRIGGERING_RUNS_SEARCHED = 100


class Awaited(NamedTuple):
    """Some tasks of a DAG, named as in ``watch``. An empty ``watch`` stands for the DAG's whole run."""

    dag_id: str
    watch: tuple[str, ...] = ()
    #: The SLA that asks for the work. None if a sensor, a trigger or an asset's consumer is waiting for it.
    sla: Rule | None = None

    @property
    def rule(self) -> Rule:
        """A task that is skipped updates no asset, and satisfies no sensor."""
        if self.sla:
            return replace(self.sla, watch=self.watch)
        return Rule("", watch=self.watch, if_skipped=IfSkipped.MISS if self.watch else IfSkipped.MET)


class Wait(NamedTuple):
    #: Any one of the sources would end the wait.
    sources: Sequence[Awaited]
    asset: str | None = None
    #: The task that waits. None if the wait is for the run to be made.
    task_id: str | None = None
    #: False for an input that the DAG's last run did without.
    is_needed: bool = True


class Upstream:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def of_asset(self, name: str) -> Wait:
        tasks: dict[str, list[str]] = defaultdict(list)
        for dag_id, task_id in self._catalog.producers(name):
            tasks[dag_id].append(task_id)
        return Wait([Awaited(dag_id, tuple(task_ids)) for dag_id, task_ids in tasks.items()], name)

    async def active_run_for(self, work: Awaited) -> RunInfo | None:
        """Return the active run that will do this work first."""
        active = [run for run in await self._catalog.latest_runs(work.dag_id) if run.state in ACTIVE]
        for run in sorted(active, key=lambda run: run.state == "queued"):
            if not await self._has_done(run, work):
                return run
        return None

    async def waits_before_run(self, dag_id: str) -> list[Wait]:
        """Return what keeps the DAG's next run from being made, with what its last run needed first."""
        starts = sorted(run.start or run.run_after for run in await self._catalog.latest_runs(dag_id))
        last_start = starts.pop() if starts else LONG_AGO
        start_before_last = starts.pop() if starts else LONG_AGO
        waits = []
        for asset in await self._catalog.inputs(dag_id):
            if asset.last_update and asset.last_update > last_start:
                continue
            events = await self._catalog.ask_all(ListEvents(asset.asset_id, latest=1))
            updated_at = events[0].at if events else LONG_AGO
            if updated_at <= last_start:
                waits.append(self.of_asset(asset.name)._replace(is_needed=updated_at > start_before_last))
        dag = self._catalog.dags.get(dag_id)
        if not (dag and dag.next_run_after) and (triggers := await self._catalog.triggers_of(dag_id)):
            waits.append(Wait([Awaited(trigger.dag_id, (trigger.task_id,)) for trigger in triggers]))
        return sorted(waits, key=lambda wait: not wait.is_needed)

    async def inputs_of(self, dag_id: str) -> list[Wait]:
        """Return all that can start the DAG's runs, whether it has come or not."""
        waits = [self.of_asset(asset.name) for asset in await self._catalog.inputs(dag_id)]
        if triggers := await self._catalog.triggers_of(dag_id):
            waits.append(Wait([Awaited(trigger.dag_id, (trigger.task_id,)) for trigger in triggers]))
        return waits

    async def waits_within_run(self, graph: Graph, run: RunInfo | None, task_ids: Iterable[str]) -> list[Wait]:
        """Return the other DAGs that these tasks wait for, in this run or else in the next."""
        waits = []
        for task_id in sorted(graph.other_dags.keys() & set(task_ids)):
            dag_id, awaited = graph.other_dags[task_id]
            if not (dag_id in self._catalog.dags or await self._catalog.fresh_dag(dag_id)):
                continue
            work = await self._awaited_by_task(dag_id, awaited or ())
            runs = await self._catalog.latest_runs(dag_id)
            if awaited is None:  # The task is a trigger, and can wait for the run that it has triggered.
                triggered = [started for started in runs if run and started.run_after >= (run.start or NEVER)]
                is_waiting = any(started.state != "success" for started in triggered)
            else:  # The task is a sensor.
                has_new_run = runs and (runs[-1].end or NEVER) > await self._end_of_run_before(graph.dag_id, run)
                is_waiting = not (has_new_run and await self._has_done(runs[-1], work))
            if is_waiting:
                waits.append(Wait([work], task_id=task_id))
        return waits

    async def _awaited_by_task(self, dag_id: str, names: tuple[str, ...]) -> Awaited:
        """A sensor on a group needs each task of that group, even one whose failure the group tolerates."""
        graph = await self._catalog.graph(dag_id) if names else None
        task_ids = graph.select_existing(names).tasks if graph else ()
        return Awaited(dag_id, tuple(sorted(task_ids)) or names)

    async def _end_of_run_before(self, dag_id: str, run: RunInfo | None) -> datetime:
        """Return when the DAG's previous run ended. Upstream work that ended before then was for that run."""
        runs = await self._catalog.latest_runs(dag_id)
        ends = [earlier.end or earlier.run_after for earlier in runs if not run or earlier.run_after < run.run_after]
        return max(ends, default=run.run_after if run else LONG_AGO)

    async def _has_done(self, run: RunInfo, work: Awaited) -> bool:
        return (await read_work(self._catalog, work.rule, run, fresh=True)).state == WorkState.DONE


async def triggering_runs(catalog: Catalog, run: RunInfo) -> list[RunInfo]:
    """Airflow does not link a run to the one that triggered it, so this takes those that were running then."""
    if run.run_type not in ("manual", "operator_triggered"):
        return []
    candidates: list[RunInfo] = []
    for trigger in await catalog.triggers_of(run.dag_id):
        candidates += await catalog.ask_all(ListRuns(trigger.dag_id, _TRIGGERING_RUNS_SEARCHED))
    triggered_at = run.run_after
    running = [parent for parent in candidates if (parent.start or NEVER) <= triggered_at <= (parent.end or NEVER)]
    # A clear overwrites a run's times, so a run that has been cleared since may have been running then.
    cleared = (parent for parent in candidates if parent.is_cleared)
    return running or [parent for parent in cleared if parent.run_after <= triggered_at <= (parent.start or NEVER)]
