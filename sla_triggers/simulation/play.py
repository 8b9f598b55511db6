"""Drives the real loop against a simulated Airflow, on a clock that jumps from one change to the next."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import date, datetime, timedelta
from typing import Any

from sla_triggers.facts.snapshot import NEVER, Run
from sla_triggers.forecast.past_runs import PastRun
from sla_triggers.judge.alert import SlaAlert
from sla_triggers.loop.loop import WatchLoop
from sla_triggers.loop.requests import (
    Ask,
    AwaitLook,
    Compute,
    Deliver,
    End,
    FileResults,
    HandOff,
    Load,
    Loaded,
    Operation,
    OwnTask,
    Read,
    ReadOwnTask,
    ReadRuns,
    ReadSilences,
    ResolveDeadline,
    SleepUntil,
    Start,
    StartReason,
    UpdateBacklog,
    UpdateHistory,
)
from sla_triggers.record.backlog import Backlog
from sla_triggers.record.daily_results import DailyResults
from sla_triggers.record.journal import Log
from sla_triggers.record.metric_series import Metric
from sla_triggers.record.record import Record
from sla_triggers.runtime.callbacks.on_worker import call
from sla_triggers.runtime.declared import DeclaredWatcher
from sla_triggers.runtime.driving import loop_for
from sla_triggers.simulation.airflow import SimulatedAirflow
from sla_triggers.simulation.timeline import Span
from sla_triggers.spec.choices import Event, Place
from sla_triggers.spec.plan import Recipient, Rule

#: Stands in for a callback that was not given, so that every alert is seen on its way out.
NOBODY = Recipient("nobody", "nobody", channel=-1)
#: Stands in for the path of a callback that has none.
_ON_WORKER = "on a worker"


class Player:
    """:param deliver: Call the real callbacks too."""

    def __init__(self, watcher: DeclaredWatcher, airflow: SimulatedAirflow, context: Any, *, deliver: bool) -> None:
        self._watcher, self._airflow, self._context, self._deliver = watcher, airflow, context, deliver
        self._plan = replace(watcher.plan, rules=tuple(map(_delivered_at_once, watcher.plan.rules)))
        self._record: Record | None = None
        self._changes: Sequence[datetime] = ()
        self.backlog = Backlog()
        self.daily_results: dict[date, DailyResults] = {}
        self._kept: dict[str, Any] = {}
        self.histories: dict[str, list[PastRun]] = defaultdict(list)
        #: By id, in the order in which they were sent.
        self.alerts: dict[str, SlaAlert] = {}

    def play_monitor(self, run: Run, until: datetime | None) -> None:
        """:param until: Default: the last change."""
        stop_at = (until or max([*self._airflow.changes(), run.started_at])) + timedelta.resolution
        while self._play(run, StartReason.NEW, stop_at):
            run = replace(run, run_id=f"scheduled__{self._airflow.now.isoformat()}", started_at=self._airflow.now)

    def play_watcher(self, run: Run) -> None:
        """Also play what keeps a watcher from starting, and what ends it together with its run."""
        airflow, task, options = self._airflow, self._watcher.task, self._plan.options
        dag = airflow.dags[self._watcher.watched_dag.dag_id]
        spans = next((spans for info, spans in dag.runs if info.run_id == run.run_id), ())
        work = [span for span in spans if span.task_id != task.task_id]
        # Airflow cuts the run short at its timeout, or with `fail_fast` at its first failure.
        failures = [span.end for span in work if options.fail_fast and span.end and span.final_state == "failed"]
        cut_at = min([run.started_at + options.run_timeout if options.run_timeout else NEVER, *failures])
        parents = [span for span in work if span.task_id in task.upstream_task_ids]
        parent_ends = [span.end or NEVER for span in parents if span.task_id not in dag.graph.empty]
        begins_at = max([run.started_at, *parent_ends])
        watcher_state = "skipped"
        if any(span.task_id == task.task_id and span.final_state == "upstream_failed" for span in spans):
            ends_at = max(span.end or NEVER for span in work if span.start or span.end)
            if ends_at < cut_at:
                cut_at, watcher_state = ends_at, "upstream_failed"
        elif begins_at < cut_at and not any(span.final_state == "skipped" for span in parents):
            airflow.now = begins_at
            if self._play(run, StartReason.NEW, cut_at):
                return
        if cut_at != NEVER:
            airflow.now = cut_at
            watcher_span = Span(task.task_id, -1, None, cut_at, watcher_state)
            dag.runs[0] = dag.runs[0]._replace(spans=[*(_cut_short(span, cut_at) for span in work), watcher_span])
            self._play(run, StartReason.RUN_FAILED, NEVER)

    def _play(self, run: Run, reason: StartReason, stop_at: datetime) -> bool:
        """Move between a worker and the triggerer, as Airflow would. Return whether the task ended before the stop."""
        start, self._changes = Start(Place.WORKER, reason), self._airflow.changes()
        while isinstance(result := self._drive(run, start, stop_at), HandOff):
            start = Start(result.to, StartReason.DEFERRED if start.on_worker else StartReason.HANDED_OFF)
        if self._record and self._record.errors:
            raise ValueError(" ".join(self._record.errors))
        return result is not None

    def _drive(self, run: Run, start: Start, stop_at: datetime) -> HandOff | End | None:
        """Run one loop until it hands off or ends. Return None if the stop comes first."""
        airflow, loop = self._airflow, self._new_loop(start)
        waiting: list[tuple[datetime, Operation[Any]]] = []
        while not isinstance(request := loop.next_request(airflow.now), (End, HandOff)):
            self._record = loop.record or self._record
            if isinstance(request, (Read, AwaitLook)) and request.after:
                useful_at = max(request.useful_at or NEVER, airflow.now + request.after)
                waiting.append((self._next_look(latest=min(useful_at, request.deadline or NEVER)), request))
            elif isinstance(request, SleepUntil):
                moment = min([request.moment or NEVER, *(due_at for due_at, _ in waiting)])
                if moment >= stop_at:
                    return None
                airflow.now = max(moment, airflow.now)
                for due_at, delayed in waiting:
                    if due_at <= moment:
                        loop.receive(delayed, self._perform(delayed, run), airflow.now)
                waiting = [(due_at, delayed) for due_at, delayed in waiting if due_at > moment]
            elif not isinstance(request, (Log, Metric)):
                loop.receive(request, self._perform(request, run), airflow.now)
        self._record = loop.record
        return request

    def _new_loop(self, start: Start) -> WatchLoop:
        return loop_for(self._plan, start, self._dump)

    def _next_look(self, latest: datetime) -> datetime:
        position = bisect.bisect_right(self._changes, self._airflow.now)
        return min([*self._changes[position : position + 1], latest])

    def _dump(self, record: Record) -> Any:
        """The record stays in memory, so there is nothing to write."""

    def _perform(self, request: Operation[Any], run: Run) -> Any:
        airflow = self._airflow
        match request:
            case Load():
                return Loaded(run, self._record, kept=self._kept)
            case ResolveDeadline(name):
                return self._resolve(name)
            case Read(dag_id, run_id):
                return airflow.snapshot(dag_id, run_id)
            case ReadRuns(dag_id, run_ids):
                return {run_id: airflow.snapshot(dag_id, run_id) for run_id in run_ids}
            case Ask(queries):
                return airflow.answers(queries)
            case ReadOwnTask():
                return OwnTask("deferred", record_is_unchanged=True)
            case ReadSilences():
                return [silence for made_at, silence in airflow.silences if made_at <= airflow.now]
            case UpdateBacklog():
                self.backlog = request.change(self.backlog)
                return self.backlog
            case UpdateHistory():
                self.histories[request.dag_id] = request.change(self.histories[request.dag_id])
                return self.histories[request.dag_id]
            case FileResults(_, batch_id, days):
                for day, batch in days.items():
                    self._results_of(day).add(batch_id, batch)
            case Compute():
                return request.call()
            case Deliver(alert):
                self.alerts.setdefault(alert.alert_id, alert)
                if self._deliver and request.recipient != NOBODY:
                    call(self._watcher.callback(_as_declared(request)), alert, request.run, self._context)
        return None

    def _results_of(self, day: date) -> DailyResults:
        if day not in self.daily_results:
            self.daily_results[day] = DailyResults(self._watcher.task.dag_id)
        return self.daily_results[day]

    def _resolve(self, name: str) -> Any:
        try:
            return self._watcher.resolve(name, self._context)
        except Exception as error:
            raise ValueError(f'SLA "{name}" has no deadline: {error}') from error


def _delivered_at_once(rule: Rule) -> Rule:
    """A callback with a path runs in the triggerer, so the simulation need not wait for a worker."""
    with_paths = {
        event: [replace(recipient, path=recipient.path or _ON_WORKER) for recipient in recipients]
        for event, recipients in rule.recipients.items()
    }
    return replace(rule, recipients={event: tuple(with_paths.get(event) or [NOBODY]) for event in Event})


def _as_declared(request: Deliver) -> Deliver:
    if request.recipient.path != _ON_WORKER:
        return request
    return replace(request, recipient=replace(request.recipient, path=None))


def _cut_short(span: Span, cut_at: datetime) -> Span:
    return span if span.end and span.end <= cut_at else span._replace(start=None, end=cut_at, final_state="skipped")
