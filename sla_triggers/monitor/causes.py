"""Walks up from late work, through assets, to the first thing that is not waiting for another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from sla_triggers.judge.summary import deadline_in_words
from sla_triggers.loop.requests import Link, Steps
from sla_triggers.model.alert import Cause, SlaAlert, TaskState
from sla_triggers.model.choices import CauseKind, Reason
from sla_triggers.model.durations import format_local
from sla_triggers.model.metadata import ACTIVE, GetDag, IsSchedulerAlive, ListEvents, ListRuns, RunInfo
from sla_triggers.model.monitor_record import Owed, Subject
from sla_triggers.model.snapshot import ENDED, Instance
from sla_triggers.monitor.catalog import Catalog

_RUNS_CONSIDERED = 10


class Causes:
    def __init__(self, catalog: Catalog, link: Link) -> None:
        self._catalog, self._link = catalog, link

    def of(self, subject: Subject, since: datetime) -> Steps[Cause]:
        """:param since: The work has been owed from then."""
        if not (yield from self._catalog.ask(IsSchedulerAlive())):
            return Cause(CauseKind.SCHEDULER_DOWN)
        walk = self._of_asset if subject.is_asset else self._of_dag
        return (yield from walk(subject.name, since, set()))

    def of_run(self, dag_id: str, run: RunInfo | None, alert: SlaAlert) -> Steps[Cause]:
        """For an alert about one run, whose tasks the judge has already searched."""
        has_failed = alert.reason == Reason.FAILED
        if not has_failed and not (yield from self._catalog.ask(IsSchedulerAlive())):
            return Cause(CauseKind.SCHEDULER_DOWN)
        if not has_failed and (halted := (yield from self._halted(dag_id))):
            return halted
        if run is None:
            return self._cause(CauseKind.NO_RUN, dag_id)
        return self._in_run(run, [*alert.blocking, *alert.tasks], has_failed=has_failed)

    def expected(self, dag_id: str, run: RunInfo | None, task_id: str) -> Cause:
        """For a prediction, whose path has already been walked."""
        if run is None:
            return self._cause(CauseKind.NO_RUN, dag_id)
        return self._in_run(run, [Instance(task_id, state="running")], has_failed=False)

    def _of_asset(self, name: str, since: datetime, seen: set[str]) -> Steps[Cause]:
        causes = []
        for dag_id in sorted({dag_id for dag_id, _ in self._catalog.producers(name)}):
            causes.append((yield from self._of_dag(dag_id, since, seen)))
        if not causes:
            return (yield from self._of_undeclared_asset(name))
        # Of several producers, one that was at work says more than one that was not.
        return min(causes, key=lambda cause: cause.run_id is None)

    def _of_undeclared_asset(self, name: str) -> Steps[Cause]:
        """Airflow 3 forgets the outlets of a DAG that does not import, but its last update still names it."""
        asset = self._catalog.assets.get(name)
        for event in (yield from self._catalog.ask_all(ListEvents(asset.asset_id, latest=1))) if asset else ():
            halted = (yield from self._halted(event.dag_id)) if event.dag_id else None
            if halted and halted.kind == CauseKind.IMPORT_ERROR:
                return halted
        return Cause(CauseKind.NO_PRODUCER, asset=name)

    def _of_dag(self, dag_id: str, since: datetime, seen: set[str]) -> Steps[Cause]:
        if halted := (yield from self._halted(dag_id)):
            return halted
        latest = yield from self._catalog.ask_all(ListRuns(dag_id, latest=_RUNS_CONSIDERED))
        runs = [run for run in latest if run.run_type != "backfill"]
        if active := [run for run in runs if run.state in ACTIVE]:
            return (yield from self._searching(min(active, key=lambda run: (run.state == "queued", run.run_after))))
        last = max(runs, key=lambda run: run.run_after, default=None)
        has_failed = last is not None and last.state == "failed"
        # An old failure is no longer the cause, if the DAG has been waiting for its inputs since.
        if dag_id not in seen and not (last and has_failed and (last.end or since) >= since):
            for name in (yield from self._awaited_assets(dag_id, last)):
                return (yield from self._of_asset(name, since, seen | {dag_id}))
        return (yield from self._searching(last)) if last and has_failed else self._cause(CauseKind.NO_RUN, dag_id)

    def _halted(self, dag_id: str) -> Steps[Cause | None]:
        dag = yield from self._catalog.ask(GetDag(dag_id))
        if dag and (dag.has_import_errors or dag.is_paused):
            return self._cause(CauseKind.IMPORT_ERROR if dag.has_import_errors else CauseKind.PAUSED, dag_id)
        return None

    def _awaited_assets(self, dag_id: str, last: RunInfo | None) -> Steps[list[str]]:
        """Return the first of the DAG's inputs that has had no update since its last run."""
        for asset in self._catalog.inputs(dag_id):
            events = yield from self._catalog.ask_all(ListEvents(asset.asset_id, latest=1))
            if not events or (last and events[0].at <= (last.start or last.run_after)):
                return [asset.name]
        return []

    def _searching(self, run: RunInfo) -> Steps[Cause]:
        tasks = {} if run.state == "queued" else (yield from self._catalog.tasks(run, fresh=True))
        graph = (yield from self._catalog.graph(run.dag_id)) if tasks else None
        work = [one for task_id, found in tasks.items() if not (graph and task_id in graph.watchers) for one in found]
        is_over = run.state == "failed" or all(one.state in ENDED for one in work)
        return self._in_run(
            run, work, has_failed=is_over and (run.state == "failed" or any(one.state == "failed" for one in work))
        )

    def _in_run(self, run: RunInfo, tasks: Sequence[Instance | TaskState], *, has_failed: bool) -> Cause:
        if run.state == "queued":
            return self._cause(CauseKind.QUEUED, run.dag_id, run.run_id)
        if has_failed:
            culprits = [one.task_id for one in tasks if one.state == "failed"]
        else:
            culprits = [one.task_id for one in tasks if one.state and one.state not in ENDED]
        kind = CauseKind.FAILED if has_failed else CauseKind.RUNNING
        return self._cause(kind, run.dag_id, run.run_id, min(culprits, default=None))

    def _cause(self, kind: CauseKind, dag_id: str, run_id: str | None = None, task_id: str | None = None) -> Cause:
        return Cause(kind, dag_id, run_id, task_id, self._link(dag_id, run_id, task_id))


def with_cause_of_update(alert: SlaAlert, cause: Cause) -> SlaAlert:
    return replace(alert, cause=cause, url=cause.url or alert.url, summary=f"{cause}, so {alert.summary}")


def with_cause_of_run(alert: SlaAlert, cause: Cause, owed: Owed) -> SlaAlert:
    """Have the summary lead with the cause, unless the judge's own text already does."""
    if alert.reason == Reason.NO_RUN:
        zone, why = owed.progress.timezone or "UTC", "" if cause.kind == CauseKind.NO_RUN else f"{cause}, so "
        tick = format_local(owed.key.origin, zone)
        text = f"{why}{alert.dag_id} has no run for {tick}. {deadline_in_words(alert, zone)}"
    else:
        text = alert.summary if cause.kind in (CauseKind.RUNNING, CauseKind.FAILED) else f"{cause}. {alert.summary}"
    return replace(alert, cause=cause, summary=text)
