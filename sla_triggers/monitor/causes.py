"""Follows the walk upstream from late work, to the first thing that is not waiting for another."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import NamedTuple

from sla_triggers.facts.graph import Graph, reachable
from sla_triggers.facts.metadata import ACTIVE, IsSchedulerAlive, ListEvents, RunInfo
from sla_triggers.facts.snapshot import LONG_AGO, NEVER, SUCCEEDED, Instance
from sla_triggers.judge.alert import SlaAlert, TaskState
from sla_triggers.judge.blocking import culprits
from sla_triggers.judge.cause import Cause, Chain
from sla_triggers.judge.deadline import Deadline, Subject
from sla_triggers.judge.summary import deadline_in_words
from sla_triggers.judge.work import WorkState
from sla_triggers.loop.alert_details import cause_at_task
from sla_triggers.loop.requests import Link
from sla_triggers.monitor.catalog import Catalog
from sla_triggers.monitor.read_work import read_work
from sla_triggers.monitor.schedules import Schedules
from sla_triggers.monitor.supply import Supply
from sla_triggers.monitor.upstream import Awaited, Upstream, Wait
from sla_triggers.monitor.walk import Walk
from sla_triggers.spec.choices import CauseKind, Reason
from sla_triggers.spec.plan import Rule
from sla_triggers.text.durations import format_near

#: A longer chain loses its middle. In a long line of watched assets, each alert would otherwise list all before it.
MOST_STEPS = 20


class Explanation(NamedTuple):
    """Why some work is late. It holds for any search whose ``since`` is after one moment, and up to another."""

    chain: Chain
    since_after: datetime
    since_until: datetime


class CauseSearch:
    """
    One search for the cause of one late piece of work. Call one of the ``of_`` methods, once.

    :param since: The work has been due from then. A failure that is older may no longer be the cause.
    :param supply: For a time of day, the data that it needs. Only the runs that hold that data can then be the cause.
    :param shared: What the other searches of the same look have found. This search adds to it.
    """

    def __init__(
        self,
        catalog: Catalog,
        link: Link,
        now: datetime,
        since: datetime,
        supply: Supply | None = None,
        shared: dict[Awaited, Explanation] | None = None,
    ) -> None:
        self._catalog, self._link, self._now, self._since, self._supply = catalog, link, now, since, supply
        self._upstream, self._walk = Upstream(catalog), Walk[Chain]()
        self._shared = None if supply else shared
        #: Any ``since`` between these would have led to all that this search has found so far.
        self._since_after, self._since_until = LONG_AGO, NEVER

    async def of_update(self, subject: Subject, rule: Rule) -> Chain:
        """Explain why an asset has not been updated, or why no run of a DAG has done the SLA's work."""
        if not await self._catalog.ask(IsSchedulerAlive()):
            return (Cause(CauseKind.SCHEDULER_DOWN),)
        if subject.is_asset:
            wait = self._upstream.of_asset(subject.name)
        else:
            wait = Wait([Awaited(subject.name, rule.watch, rule)])
        chain = await self._walk.run(self._explain_wait(wait))
        return _with_late_assets(chain, wait, [wait])

    async def of_work_in(self, run: RunInfo, rule: Rule, *, has_failed: bool) -> Chain:
        """Explain why the SLA's work is not done in this run."""
        if chain := await self._explain_outside_run(run.dag_id, run, has_failed=has_failed):
            return chain
        return await self._walk.run(self._explain_run(run, Awaited(run.dag_id, rule.watch, rule)), run.dag_id)

    async def of_alert(self, alert: SlaAlert, run: RunInfo | None) -> Chain:
        """Explain an alert about one run, whose tasks the judge has already searched."""
        dag_id, has_failed = alert.dag_id, alert.reason == Reason.FAILED
        if run and alert.reason == Reason.SKIPPED:
            return (self._skip_of(run, alert.tasks),)
        if chain := await self._explain_outside_run(dag_id, run, has_failed=has_failed):
            return chain
        if run is None:
            return (self._cause(CauseKind.NO_RUN, dag_id),)
        tasks = [*alert.blocking, *alert.tasks]
        return await self._walk.run(self._explain_tasks(run, tasks, has_failed=has_failed), dag_id)

    def of_forecast(self, dag_id: str, run: RunInfo | None, task_id: str) -> Cause:
        """Name the task that a forecast has found at the head of the critical path."""
        if run is None:
            return self._cause(CauseKind.NO_RUN, dag_id)
        if run.state == "queued":
            return self._cause(CauseKind.QUEUED, dag_id, run.run_id)
        return self._cause(CauseKind.RUNNING, dag_id, run.run_id, task_id)

    async def _explain_outside_run(self, dag_id: str, run: RunInfo | None, *, has_failed: bool) -> Chain:
        """Return a chain if the scheduler, the DAG's state or another of its runs is holding this run up."""
        if not has_failed and not await self._catalog.ask(IsSchedulerAlive()):
            return (Cause(CauseKind.SCHEDULER_DOWN),)
        if not has_failed and (halted := await self._pause_or_import_error(dag_id)):
            return (halted,)
        blocker = self._run_that_blocks(dag_id, run, self._catalog.runs_of(dag_id))
        return await self._walk.run(self._explain_run(blocker, Awaited(dag_id)), dag_id) if blocker else ()

    async def _pause_or_import_error(self, dag_id: str) -> Cause | None:
        dag = await self._catalog.fresh_dag(dag_id)
        if dag and (dag.has_import_errors or dag.is_paused):
            return self._cause(CauseKind.IMPORT_ERROR if dag.has_import_errors else CauseKind.PAUSED, dag_id)
        return None

    def _run_that_blocks(self, dag_id: str, run: RunInfo | None, runs: Sequence[RunInfo]) -> RunInfo | None:
        """Return the oldest running run, if ``max_active_runs`` keeps this one from being made or started."""
        dag = self._catalog.dags.get(dag_id)
        if (run and run.state != "queued") or not (dag and dag.max_active_runs):
            return None
        running = [rival for rival in runs if rival.state == "running" and rival.run_type != "backfill"]
        return min(running, key=lambda rival: rival.run_after) if len(running) >= dag.max_active_runs else None

    async def _explain_wait(self, wait: Wait) -> Chain:
        """Return no chain if the walk has come full circle."""
        if not wait.sources:
            return (await self._explain_undeclared_asset(str(wait.asset)),)
        chains = []
        for work in wait.sources:
            if chain := await self._walk.visit(work.dag_id, partial(self._explain_work_once, work), work.watch):
                chains.append(chain)
        # A source that was at work says more than one that is stopped, and that says more than one that is idle.
        return min(chains, key=lambda chain: (chain[0].run_id is None, chain[0].kind == CauseKind.NO_RUN), default=())

    async def _explain_undeclared_asset(self, name: str) -> Cause:
        """Airflow 3 forgets the outlets of a DAG that does not import, but the asset's last update still names it."""
        asset = self._catalog.assets.get(name)
        events = await self._catalog.ask_all(ListEvents(asset.asset_id, latest=1)) if asset else []
        if events and events[0].dag_id:
            halted = await self._pause_or_import_error(events[0].dag_id)
            if halted and halted.kind == CauseKind.IMPORT_ERROR:
                return halted
        return Cause(CauseKind.NO_PRODUCER, asset=name)

    async def _explain_work_once(self, work: Awaited) -> Chain:
        shared = None if work.sla else self._shared
        known = shared.get(work) if shared else None
        if known and known.since_after < self._since <= known.since_until:
            self._since_after = max(self._since_after, known.since_after)
            self._since_until = min(self._since_until, known.since_until)
            return known.chain
        chain = await self._explain_work(work)
        if len(chain) > MOST_STEPS:
            chain = chain[: MOST_STEPS // 2] + chain[-MOST_STEPS // 2 :]
        if shared is not None and not self._walk.has_come_full_circle:  # Where a circle ends depends on its start.
            shared[work] = Explanation(chain, self._since_after, self._since_until)
        return chain

    def _has_ended_before_work_was_due(self, run: RunInfo) -> bool:
        end = run.end or NEVER
        if end < self._since:
            self._since_after = max(self._since_after, end)
            return True
        self._since_until = min(self._since_until, end)
        return False

    async def _explain_work(self, work: Awaited) -> Chain:
        if self._supply and self._supply.lineage.has_source(work.dag_id):
            return await self._explain_missing_data(work, self._supply)
        if halted := await self._pause_or_import_error(work.dag_id):
            return (halted,)
        if run := await self._upstream.active_run_for(work):
            return await self._explain_failures_before(run, work) or await self._explain_run(run, work)
        idle = self._cause(CauseKind.NO_RUN, work.dag_id)
        unsuccessful = await self._last_run_if_unsuccessful(work)
        # An old failure or skip is no longer the cause, if the DAG has been waiting for something else since.
        if unsuccessful is None or self._has_ended_before_work_was_due(unsuccessful):
            waits = await self._upstream.waits_before_run(work.dag_id)
            for wait in waits:
                if chain := await self._explain_wait(wait):
                    return (*_with_late_assets(chain, wait, waits), idle)
        if unsuccessful is None:
            return (idle,)
        return await self._explain_unsuccessful(unsuccessful, work)

    async def _explain_unsuccessful(self, run: RunInfo, work: Awaited) -> Chain:
        first, *later = await self._explain_run(run, work)
        runs = await self._catalog.latest_runs(work.dag_id)
        is_latest = bool(runs) and runs[-1].key == run.key
        if is_latest and (first.kind, first.run_id) == (CauseKind.FAILED, run.run_id):
            first = replace(first, failed_runs=len(await self._failed_in_a_row(work, before=NEVER)))
        return (first, *later)

    async def _explain_missing_data(self, work: Awaited, supply: Supply) -> Chain:
        """Return no chain if this DAG has delivered the data, or has none to deliver."""
        progress = await supply.progress_of(work)
        if progress.is_done or not supply.dag_owes_data(work.dag_id):
            return ()
        halted = await self._pause_or_import_error(work.dag_id)
        if progress.active and halted:
            return (halted,)
        if (
            progress.active
            and progress.has_failed
            and (chain := await self._explain_failures_before(progress.active, work))
        ):
            return chain
        if progress.active:
            return await self._explain_run(progress.active, work)
        if progress.unsuccessful:
            return await self._explain_unsuccessful(progress.unsuccessful, work)
        if halted:
            return (halted,)
        idle = self._cause(CauseKind.NO_RUN, work.dag_id)
        inputs = await self._upstream.inputs_of(work.dag_id)
        scheduled = [wait for wait in inputs if any(supply.lineage.has_source(maker.dag_id) for maker in wait.sources)]
        chains = [_with_late_assets(await self._explain_wait(wait), wait, inputs) for wait in scheduled]
        if any(chains):
            chain = min(filter(None, chains), key=_rank_of)
            lacks_own_run = work.dag_id in supply.needs.owed  # The DAG has a timetable beside its assets.
            return (idle,) if lacks_own_run and _rank_of((idle,)) < _rank_of(chain) else (*chain, idle)
        if blocker := self._run_that_blocks(work.dag_id, None, await self._catalog.latest_runs(work.dag_id)):
            return await self._explain_run(blocker, Awaited(work.dag_id))

        # Each schedule upstream has delivered what is needed. But a run of an `a & b` waits for a new update of both.
        if newest := supply.of_newest_data():
            search = CauseSearch(self._catalog, self._link, self._now, self._since, newest)
            return await search._walk.run(search._explain_missing_data(work, newest), work.dag_id) or (idle,)
        waits = await self._upstream.waits_before_run(work.dag_id)
        for wait in waits:
            is_unscheduled = wait._replace(is_needed=True) not in scheduled
            if is_unscheduled and (chain := await self._explain_wait(wait)):
                return (*_with_late_assets(chain, wait, waits), idle)
        return (replace(idle, asset=await self._asset_that_is_out_of_step(work.dag_id, waits)),)

    async def _asset_that_is_out_of_step(self, dag_id: str, waits: Sequence[Wait]) -> str | None:
        """Return the side of an ``a & b`` whose newest update has gone into a run with older data of another side."""
        condition = (await Schedules(self._catalog).of(dag_id, self._now)).condition
        inputs, awaited = await self._catalog.inputs(dag_id), {wait.asset for wait in waits}
        used_up = [asset for asset in inputs if asset.name in awaited]
        if condition is None or condition.evaluate(lambda name: not any(asset.is_called(name) for asset in used_up)):
            return None
        return used_up[0].name if len(used_up) < len(inputs) else None

    async def _explain_failures_before(self, active: RunInfo, work: Awaited) -> Chain:
        """Return a chain if the runs just before an active one have failed, since those lost the time."""
        failed = await self._failed_in_a_row(work, before=active.run_after)
        chain = await self._explain_run(failed[0], work) if failed else ()
        if not chain or (chain[0].kind, chain[0].run_id) != (CauseKind.FAILED, failed[0].run_id):
            return chain
        cause = replace(chain[0], failed_runs=len(failed), is_running_again=True)
        return cause, self._cause(CauseKind.RUNNING, *active.key)

    async def _failed_in_a_row(self, work: Awaited, before: datetime) -> list[RunInfo]:
        """Return the latest runs in which the work has failed since it became due, the latest first."""
        failed = []
        for run in reversed(await self._catalog.latest_runs(work.dag_id)):
            if run.run_after < before and run.state not in ACTIVE:
                if run.state != "failed" or self._has_ended_before_work_was_due(run):
                    break
                if work.watch and (await read_work(self._catalog, work.rule, run)).state != WorkState.FAILED:
                    break
                failed.append(run)
        return failed

    async def _last_run_if_unsuccessful(self, work: Awaited) -> RunInfo | None:
        """Return the DAG's latest run, if the work failed or was skipped in it."""
        runs = await self._catalog.latest_runs(work.dag_id)
        if not runs:
            return None
        state = (await read_work(self._catalog, work.rule, runs[-1], fresh=True)).state
        return runs[-1] if state in (WorkState.FAILED, WorkState.SKIPPED) else None

    async def _explain_run(self, run: RunInfo, awaited: Awaited) -> Chain:
        tasks = {} if run.state == "queued" else await self._catalog.tasks(run, fresh=True)
        graph = await self._catalog.graph(run.dag_id, fresh=True) if tasks else None
        work = await read_work(self._catalog, awaited.rule, run, fresh=True)
        if work.state == WorkState.SKIPPED:
            return (self._skip_of(run, work.completed),)
        relevant: Iterable[str] = tasks
        if graph:
            relevant = reachable(graph.select_existing(awaited.watch).tasks, graph.upstream) - graph.watchers
        instances = [instance for task_id in relevant for instance in tasks.get(task_id, ())]
        has_failed = work.state == WorkState.FAILED or run.state == "failed"
        return await self._explain_tasks(run, instances, has_failed=has_failed)

    async def _explain_tasks(self, run: RunInfo, tasks: Sequence[Instance | TaskState], *, has_failed: bool) -> Chain:
        if run.state == "queued":
            return (self._cause(CauseKind.QUEUED, run.dag_id, run.run_id),)
        kind = CauseKind.FAILED if has_failed else CauseKind.RUNNING
        to_blame = {task.task_id: task for task in reversed(culprits(tasks, has_failed=has_failed))}
        graph = await self._catalog.graph(run.dag_id) if tasks else None

        def at_task(task_id: str | None) -> Cause:
            cause = self._cause(kind, *run.key)
            if task_id is None:
                return cause
            return cause_at_task(cause, to_blame[task_id], graph.sensors if graph else (), self._link, self._now)

        if graph:
            is_idle = not (to_blame or has_failed)
            if is_idle and (chain := await self._explain_depends_on_past(run, tasks, graph)):
                return chain
            for wait in await self._upstream.waits_within_run(graph, run, to_blame):
                if chain := await self._explain_wait(wait):
                    return (*chain, at_task(wait.task_id))
        return (at_task(min(to_blame, default=None)),)

    async def _explain_depends_on_past(
        self, run: RunInfo, tasks: Sequence[Instance | TaskState], graph: Graph
    ) -> Chain:
        """A task with ``depends_on_past`` waits for itself in the run before. Only the latest few runs are searched."""
        waiting = sorted(graph.depends_on_past.intersection(task.task_id for task in tasks if task.state is None))
        runs = await self._catalog.latest_runs(run.dag_id) if waiting else []
        earlier_runs = [earlier for earlier in runs if earlier.run_after < run.run_after]
        if not earlier_runs:
            return ()
        earlier_tasks = await self._catalog.tasks(earlier_runs[-1], fresh=True)
        for task_id in waiting:
            if any(instance.state not in SUCCEEDED for instance in earlier_tasks.get(task_id, ())):
                chain = await self._explain_run(earlier_runs[-1], Awaited(run.dag_id, (task_id,)))
                return (*chain, self._cause(CauseKind.RUNNING, run.dag_id, run.run_id, task_id))
        return ()

    def _skip_of(self, run: RunInfo, skipped: Sequence[Instance | TaskState]) -> Cause:
        return self._cause(CauseKind.SKIPPED, *run.key, min((task.task_id for task in skipped), default=None))

    def _cause(self, kind: CauseKind, dag_id: str, run_id: str | None = None, task_id: str | None = None) -> Cause:
        return Cause(kind, dag_id, run_id, task_id, self._link(dag_id, run_id, task_id))


def _rank_of(chain: Chain) -> tuple[bool, bool]:
    """Of a DAG's inputs, one that has stopped says more than one with no run, and that more than one at work."""
    kind = chain[0].kind
    return kind in (CauseKind.RUNNING, CauseKind.QUEUED), kind == CauseKind.NO_RUN


def _with_late_assets(chain: Chain, followed: Wait, waits: Sequence[Wait]) -> Chain:
    """
    Note on the chain's last step which of the awaited assets it holds up.

    :param followed: The wait that the chain explains. The other waits count if the same DAG would end them.
    """
    if not chain:
        return chain
    *earlier, producer = chain
    names = []
    for wait in waits:
        has_same_producer = any(source.dag_id == producer.dag_id for source in wait.sources)
        if wait.asset and (wait is followed or has_same_producer):
            names.append(wait.asset)
    return (*earlier, replace(producer, late_assets=tuple(names)))


def with_cause_of_update(alert: SlaAlert, chain: Chain) -> SlaAlert:
    if not chain:
        return alert
    cause = chain[0]
    consequence = alert.summary
    if len(chain) == 1 and cause.dag_id == alert.dag_id and consequence.startswith(f"{alert.dag_id} "):
        consequence = "it" + consequence.removeprefix(alert.dag_id)
    return replace(alert, cause=cause, chain=chain, url=cause.url or alert.url, summary=f"{cause}, so {consequence}")


def with_cause_of_run(alert: SlaAlert, chain: Chain, deadline: Deadline) -> SlaAlert:
    """Have the summary lead with the cause, unless the judge's own text already tells it."""
    cause, last_step = chain[0], chain[-1]
    is_in_own_run = len(chain) == 1 and cause.run_id == alert.run_id and cause.kind != CauseKind.QUEUED
    is_in_summary = is_in_own_run and (cause.run_id or cause.kind == CauseKind.NO_RUN)
    lead = "" if is_in_summary else str(cause)
    if last_step.run_id not in (None, alert.run_id):
        limit = f"max_active_runs allows no new run until {last_step.run_id} ends"
        lead, alert = f"{lead}, and {limit}", replace(alert, notes=(*alert.notes, f"The DAG's {limit}."))
    if alert.reason == Reason.NO_RUN:
        scheduled_for = format_near(deadline.key.origin, alert.timezone, alert.noticed_at)
        whose = "its run" if lead and cause.dag_id == alert.dag_id else f"the run of {alert.dag_id}"
        text = f"{whose} for {scheduled_for} has not started. {deadline_in_words(alert)}"
        summary = f"{lead}, so {text}" if lead else text[0].upper() + text[1:]
    else:
        summary = f"{lead}. {alert.summary}" if lead else alert.summary
    return replace(alert, cause=cause, chain=chain, summary=summary)
