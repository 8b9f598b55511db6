"""Follows the walk upstream from late work, to the first thing that is not waiting for another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import TypeAlias

from sla_triggers.facts.graph import Graph, reachable
from sla_triggers.facts.metadata import IsSchedulerAlive, ListEvents, RunInfo
from sla_triggers.facts.snapshot import ENDED, SUCCEEDED, Instance
from sla_triggers.judge.alert import Cause, SlaAlert, TaskState
from sla_triggers.judge.summary import deadline_in_words
from sla_triggers.judge.work import WorkState
from sla_triggers.loop.requests import Link, Steps
from sla_triggers.monitor.catalog import Catalog
from sla_triggers.monitor.upstream import Awaited, Upstream, Wait
from sla_triggers.monitor.work import read_work
from sla_triggers.record.monitor_record import Owed, Subject
from sla_triggers.spec.choices import CauseKind, Reason
from sla_triggers.spec.plan import Rule
from sla_triggers.text.durations import format_local

#: From the cause to the late work.
Chain: TypeAlias = tuple[Cause, ...]


class Causes:
    def __init__(self, catalog: Catalog, link: Link) -> None:
        self._catalog, self._link, self._upstream = catalog, link, Upstream(catalog)

    def of(self, subject: Subject, rule: Rule, since: datetime) -> Steps[Chain]:
        """:param since: The work has been owed from then."""
        if not (yield from self._catalog.ask(IsSchedulerAlive())):
            return (Cause(CauseKind.SCHEDULER_DOWN),)
        if subject.is_asset:
            wait = self._upstream.of_asset(subject.name)
        else:
            wait = Wait([Awaited(subject.name, rule.watch, rule)])
        chain = yield from self._of_wait(wait, since, frozenset())
        return _with_late_assets(chain, wait, [wait])

    def of_work_in(self, run: RunInfo, rule: Rule, since: datetime, *, has_failed: bool) -> Steps[Chain]:
        stopped = yield from self._what_stops(run.dag_id, run, since, has_failed=has_failed)
        return stopped or (yield from self._searching(run, Awaited(run.dag_id, rule.watch, rule), since, frozenset()))

    def _what_stops(self, dag_id: str, run: RunInfo | None, since: datetime, *, has_failed: bool) -> Steps[Chain]:
        """Return what keeps a run from making any progress, if anything does."""
        if not has_failed and not (yield from self._catalog.ask(IsSchedulerAlive())):
            return (Cause(CauseKind.SCHEDULER_DOWN),)
        if not has_failed and (halted := (yield from self._halted(dag_id))):
            return (halted,)
        if (run is None or run.state == "queued") and (holder := self._holding_back(dag_id)):
            return (yield from self._searching(holder, Awaited(dag_id), since, frozenset()))
        return ()

    def of_run(self, dag_id: str, run: RunInfo | None, alert: SlaAlert, since: datetime) -> Steps[Chain]:
        """For an alert about one run, whose tasks the judge has already searched."""
        if run and alert.reason == Reason.SKIPPED:
            return (self._skip_of(run, alert.tasks),)
        has_failed = alert.reason == Reason.FAILED
        if stopped := (yield from self._what_stops(dag_id, run, since, has_failed=has_failed)):
            return stopped
        if run is None:
            return (self._cause(CauseKind.NO_RUN, dag_id),)
        return (
            yield from self._in_run(run, [*alert.blocking, *alert.tasks], since, frozenset(), has_failed=has_failed)
        )

    def expected(self, dag_id: str, run: RunInfo | None, task_id: str) -> Cause:
        """For a prediction, whose path has already been walked."""
        if run is None or run.state == "queued":
            return self._cause(CauseKind.QUEUED if run else CauseKind.NO_RUN, dag_id, run and run.run_id)
        return self._cause(CauseKind.RUNNING, dag_id, run.run_id, task_id)

    def _holding_back(self, dag_id: str) -> RunInfo | None:
        """Return the oldest running run, if ``max_active_runs`` allows no other."""
        running = [
            run for run in self._catalog.runs_of(dag_id) if run.state == "running" and run.run_type != "backfill"
        ]
        most = self._catalog.dags[dag_id].max_active_runs if dag_id in self._catalog.dags else None
        return min(running, key=lambda run: run.run_after) if most and len(running) >= most else None

    def _of_wait(self, wait: Wait, since: datetime, seen: frozenset[str]) -> Steps[Chain]:
        """Return nothing where the walk has come full circle."""
        if not wait.sources:
            return ((yield from self._of_undeclared_asset(str(wait.asset))),)
        chains = []
        for work in (one for one in wait.sources if one.dag_id not in seen):
            chains.append((yield from self._of_work(work, since, seen | {work.dag_id})))
        # Of several, one that was at work says more than one that is stopped, and that more than one that is idle.
        return min(chains, key=lambda one: (one[0].run_id is None, one[0].kind == CauseKind.NO_RUN), default=())

    def _of_undeclared_asset(self, name: str) -> Steps[Cause]:
        """Airflow 3 forgets the outlets of a DAG that does not import, but its last update still names it."""
        asset = self._catalog.assets.get(name)
        for event in (yield from self._catalog.ask_all(ListEvents(asset.asset_id, latest=1))) if asset else ():
            halted = (yield from self._halted(event.dag_id)) if event.dag_id else None
            if halted and halted.kind == CauseKind.IMPORT_ERROR:
                return halted
        return Cause(CauseKind.NO_PRODUCER, asset=name)

    def _of_work(self, work: Awaited, since: datetime, seen: frozenset[str]) -> Steps[Chain]:
        if halted := (yield from self._halted(work.dag_id)):
            return (halted,)
        if run := (yield from self._upstream.run_at(work)):
            return (yield from self._searching(run, work, since, seen))
        idle = self._cause(CauseKind.NO_RUN, work.dag_id)
        failed = yield from self._last_run_if_unsuccessful(work)
        # An old failure or skip is no longer the cause, if the DAG has been waiting for something else since.
        if not (failed and (failed.end or since) >= since):
            waits = yield from self._upstream.before_run(work.dag_id)
            for wait in waits:
                if chain := (yield from self._of_wait(wait, since, seen)):
                    return (*_with_late_assets(chain, wait, waits), idle)
        return (yield from self._searching(failed, work, since, seen)) if failed else (idle,)

    def _last_run_if_unsuccessful(self, work: Awaited) -> Steps[RunInfo | None]:
        """Return the DAG's latest run, if the work failed or was skipped in it."""
        runs = yield from self._catalog.latest_runs(work.dag_id)
        if not runs:
            return None
        found = yield from read_work(self._catalog, work.rule, runs[-1], fresh=True)
        return runs[-1] if found.state in (WorkState.FAILED, WorkState.SKIPPED) else None

    def _halted(self, dag_id: str) -> Steps[Cause | None]:
        dag = yield from self._catalog.fresh_dag(dag_id)
        if dag and (dag.has_import_errors or dag.is_paused):
            return self._cause(CauseKind.IMPORT_ERROR if dag.has_import_errors else CauseKind.PAUSED, dag_id)
        return None

    def _searching(self, run: RunInfo, work: Awaited, since: datetime, seen: frozenset[str]) -> Steps[Chain]:
        tasks = {} if run.state == "queued" else (yield from self._catalog.tasks(run, fresh=True))
        graph = (yield from self._catalog.graph(run.dag_id, fresh=True)) if tasks else None
        found = yield from read_work(self._catalog, work.rule, run, fresh=True)
        if found.state == WorkState.SKIPPED:
            return (self._skip_of(run, found.completed),)
        relevant = reachable(graph.select_any(work.watch)[0], graph.upstream) - graph.watchers if graph else tasks
        instances = [instance for task_id in relevant for instance in tasks.get(task_id, ())]
        has_failed = found.state == WorkState.FAILED or run.state == "failed"
        return (yield from self._in_run(run, instances, since, seen, has_failed=has_failed))

    def _in_run(
        self,
        run: RunInfo,
        tasks: Sequence[Instance | TaskState],
        since: datetime,
        seen: frozenset[str],
        *,
        has_failed: bool,
    ) -> Steps[Chain]:
        if run.state == "queued":
            return (self._cause(CauseKind.QUEUED, run.dag_id, run.run_id),)
        kind = CauseKind.FAILED if has_failed else CauseKind.RUNNING
        culprits = [
            one.task_id for one in tasks if (one.state == "failed" if has_failed else one.state not in {None, *ENDED})
        ]
        graph = (yield from self._catalog.graph(run.dag_id)) if tasks else None
        if (
            graph
            and not (culprits or has_failed)
            and (chain := (yield from self._in_run_before(run, tasks, graph, since, seen)))
        ):
            return chain
        for wait in (yield from self._upstream.within_run(graph, run, culprits)) if graph else ():
            if chain := (yield from self._of_wait(wait, since, seen | {run.dag_id})):
                return (*chain, self._cause(kind, run.dag_id, run.run_id, wait.task_id))
        return (self._cause(kind, run.dag_id, run.run_id, min(culprits, default=None)),)

    def _in_run_before(
        self, run: RunInfo, tasks: Sequence[Instance | TaskState], graph: Graph, since: datetime, seen: frozenset[str]
    ) -> Steps[Chain]:
        """A task with ``depends_on_past`` waits for itself in the run before."""
        waiting = sorted(graph.depends_on_past.intersection(one.task_id for one in tasks if one.state is None))
        runs = (yield from self._catalog.latest_runs(run.dag_id)) if waiting else ()
        for before in [one for one in runs if one.run_after < run.run_after][-1:]:
            earlier = yield from self._catalog.tasks(before, fresh=True)
            for task_id in (one for one in waiting if any(own.state not in SUCCEEDED for own in earlier.get(one, ()))):
                chain = yield from self._searching(before, Awaited(run.dag_id, (task_id,)), since, seen)
                return (*chain, self._cause(CauseKind.RUNNING, run.dag_id, run.run_id, task_id))
        return ()

    def _skip_of(self, run: RunInfo, skipped: Sequence[Instance | TaskState]) -> Cause:
        return self._cause(CauseKind.SKIPPED, *run.key, min((task.task_id for task in skipped), default=None))

    def _cause(self, kind: CauseKind, dag_id: str, run_id: str | None = None, task_id: str | None = None) -> Cause:
        return Cause(kind, dag_id, run_id, task_id, self._link(dag_id, run_id, task_id))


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
    cause = chain[0]
    return replace(alert, cause=cause, chain=chain, url=cause.url or alert.url, summary=f"{cause}, so {alert.summary}")


def with_cause_of_run(alert: SlaAlert, chain: Chain, owed: Owed) -> SlaAlert:
    """Have the summary lead with the cause, unless the judge's own text already does."""
    cause, own = chain[0], chain[-1]
    is_told = len(chain) == 1 and cause.run_id == alert.run_id and cause.kind != CauseKind.QUEUED
    lead = "" if is_told and (cause.run_id or cause.kind == CauseKind.NO_RUN) else str(cause)
    if own.run_id not in (None, alert.run_id):
        lead += f", and with max_active_runs run {own.run_id} holds back the next"
    if alert.reason == Reason.NO_RUN:
        zone = owed.progress.timezone or "UTC"
        text = f"{alert.dag_id} has no run for {format_local(owed.key.origin, zone)}. {deadline_in_words(alert, zone)}"
        return replace(alert, cause=cause, chain=chain, summary=f"{lead}, so {text}" if lead else text)
    return replace(alert, cause=cause, chain=chain, summary=f"{lead}. {alert.summary}" if lead else alert.summary)
