"""
A watcher's use of history: it learns its limits, forecasts, and at the end adds its own run.

All of that goes on beside the looks, and any failure in it costs only a learned limit or a forecast.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from sla_triggers.facts.snapshot import ENDED, LONG_AGO, NEVER, Run, Snapshot
from sla_triggers.forecast.history import observe, past_run
from sla_triggers.forecast.past_runs import PastRun, RunTimes
from sla_triggers.forecast.replay import Forecast, Present, presents_of
from sla_triggers.forecast.run import Forecaster, forecast_interval
from sla_triggers.judge.deadline import SHARED, Check, Progress
from sla_triggers.judge.evidence import Evidence
from sla_triggers.judge.learning import Limits, limits_for
from sla_triggers.judge.runs import RunVerdict, about_run, evidence_of
from sla_triggers.judge.set_deadline import open_learned
from sla_triggers.judge.verdict import judge_forecast, wants_forecast
from sla_triggers.loop.background import Background
from sla_triggers.loop.history import HistoryKeeper
from sla_triggers.loop.requests import Compute, Start, StartReason, Steps, Work
from sla_triggers.spec.learned import FEWEST_RUNS
from sla_triggers.spec.plan import Plan, Rule
from sla_triggers.watcher.journal import WatcherJournal
from sla_triggers.watcher.start import timing_of

_SAVE_INTERVAL = timedelta(minutes=1)
_TIME_TO_LOOK_BACK = timedelta(minutes=1)
#: A run that has no deadline to give up at is followed for this long.
_LONGEST_RUN = timedelta(days=7)


class Learning:
    """:param on_new_deadlines: Called once limits have been learned."""

    def __init__(self, plan: Plan, journal: WatcherJournal, start: Start, on_new_deadlines: Callable[[], None]) -> None:
        self._plan, self._journal, self._record, self._start = plan, journal, journal.record, start
        self._on_new_deadlines = on_new_deadlines
        self._keeper, self._background = HistoryKeeper(plan, journal, start), Background()
        self._forecaster: Forecaster | None = None
        self._snapshot: Snapshot | None = None
        self._is_waiting_here = not start.on_worker
        self._has_loaded = False
        self._now = self._saved_at = self._forecast_at = LONG_AGO
        self._saved = self._record.run_times

    def next_forecast_at(self) -> datetime | None:
        return self._forecast_at if self._forecaster and self._wanted() else None

    def next_request(self, now: datetime) -> Work | None:
        self._now = now
        # A watcher that starts on a worker is about to defer, and leaves all this to the triggerer.
        if self._background.is_idle and (self._is_waiting_here or self._start.reason != StartReason.NEW):
            seen = self._record.run_times
            if not self._has_loaded and self._needs_history() and self._start.reason != StartReason.HANDED_OFF:
                self._background.begin(self._load())
            elif seen and seen.is_complete:
                self._background.begin(self._teach(seen))
            elif seen and self._snapshot and self._snapshot.received_at >= (self.next_forecast_at() or NEVER):
                self._background.begin(self._forecast(seen, self._snapshot))
        return self._background.next_request()

    def receive(self, request: Work, result: Any, now: datetime) -> None:
        self._now = now
        self._background.receive(request, result)

    def observe(self, snapshot: Snapshot) -> None:
        """Call it once the snapshot has been judged."""
        record, before = self._record, self._record.run_times
        if before is None or before.is_complete:
            return
        self._snapshot = snapshot
        now = self._now = snapshot.received_at
        seen = observe(before, record.run.started_at, snapshot, self._plan.learned_tasks)
        evidence = evidence_of(self._plan, record.run, snapshot)
        watched = {task_id for rule in self._plan.rules if rule.uses_history for task_id in rule.tasks}
        has_ended = all(one.state in ENDED for task_id in watched for one in evidence.instances(task_id))
        if has_ended and seen.can_teach and seen.instances:
            seen = replace(seen, is_complete=True)
        elif has_ended or self._is_hopeless(seen, evidence):
            self._journal.note_run_times(
                None, "This run is left out of the history: it failed, was cleared or was not seen."
            )
            return
        self._journal.note_run_times(seen)
        if now - self._saved_at >= _SAVE_INTERVAL and self._saved and self._saved.instances != seen.instances:
            self._journal.unsaved, self._saved, self._saved_at = True, seen, now

    def _is_hopeless(self, seen: RunTimes, evidence: Evidence) -> bool:
        slas, run = self._record.progress.values(), self._record.run
        if not all(sla.closed for sla in slas):
            return False
        is_overdue = evidence.now > run.started_at + _LONGEST_RUN or (
            evidence.no_run and evidence.now >= (run.next_start or NEVER)
        )
        return not seen.can_teach or is_overdue or any(evidence.waited_long_enough(sla, sla.worst) for sla in slas)

    def _needs_history(self) -> bool:
        awaited = any(sla.awaits_history and not sla.closed for sla in self._record.progress.values())
        predicts = self._record.run_times is not None and any(rule.predict for rule in self._plan.rules)
        return awaited or (predicts and self._is_waiting_here)

    def _load(self) -> Steps[None]:
        record, began = self._record, self._now
        plan, enough = self._plan, FEWEST_RUNS * self._is_waiting_here
        history = yield from self._keeper.load(
            record.watched_dag_id, plan.learned_tasks, lambda: self._now < began + _TIME_TO_LOOK_BACK, enough
        )
        history = [run for run in history if run.tasks and run.run_id != record.run.run_id]
        self._has_loaded = True
        if any(sla.awaits_history for sla in record.progress.values()):
            try:
                limits = yield Compute(partial(_awaited_limits, plan, record.run, dict(record.progress), history))
            except Exception as error:
                self._journal.warn_once("No limit could be learned.", error)
                limits = _awaited_limits(plan, record.run, record.progress, [])
            timing, slas = timing_of(plan, record.run), record.progress
            self._journal.open_learned(
                {name: open_learned(plan.by_name[name], slas[name], own, *timing) for name, own in limits.items()},
                self._now,
            )
            self._on_new_deadlines()
        if any(rule.predict for rule in self._plan.rules) and self._is_waiting_here:
            if len(history) >= FEWEST_RUNS:
                self._forecaster = Forecaster()
                self._forecaster.add("", {one: plan.upstream[one] for one in plan.learned_tasks}, history)
            else:
                self._journal.warn(
                    f"There is no forecast yet: the history has {len(history)} of the {FEWEST_RUNS} runs needed."
                )

    def _teach(self, seen: RunTimes) -> Steps[None]:
        run = self._record.run
        own = past_run(run.run_id, run.scheduled_start, run.started_at, seen)
        history = yield from self._keeper.update(self._record.watched_dag_id, [own])
        self._journal.note_run_times(None, f"Runs in the history now: {len(history)}." if history else None)

    def _wanted(self) -> list[tuple[str, str]]:
        return [
            (rule.name, key)
            for rule in self._plan.rules
            if rule.predict and self._record.run_times
            for key, check in self._record.progress[rule.name].checks.items()
            if wants_forecast(check, self._now)
        ]

    def _forecast(self, seen: RunTimes, snapshot: Snapshot) -> Steps[None]:
        record, wanted = self._record, self._wanted()
        assert self._forecaster is not None
        checks = [(record.progress[name], record.progress[name].checks[key]) for name, key in wanted]
        limit = min(sla.limit_of(check) or (check.deadline or NEVER) - record.run.started_at for sla, check in checks)
        self._forecast_at = snapshot.received_at + max(forecast_interval(limit), timedelta(seconds=1))
        try:
            goals = [(self._plan.by_name[name], key, record.progress[name].checks[key]) for name, key in wanted]
            forecasts = yield Compute(partial(self._forecast_all, self._forecaster, goals, seen, snapshot))
        except Exception as error:
            self._journal.warn_once("The forecast failed, so this run gets none.", error)
            self._forecaster = None
            return
        evidence = evidence_of(self._plan, record.run, self._snapshot or snapshot)
        for (rule, key, _), forecast in zip(goals, forecasts, strict=True):
            if forecast:
                about = about_run(self._plan, record.run, rule)
                verdict = judge_forecast(rule, record.progress[rule.name], key, forecast, evidence, about)
                if verdict.alerts:
                    self._journal.apply(
                        RunVerdict({**record.progress, rule.name: verdict.progress}, verdict.alerts), self._now
                    )

    def _forecast_all(
        self, forecaster: Forecaster, goals: Sequence[tuple[Rule, str, Check]], seen: RunTimes, snapshot: Snapshot
    ) -> list[Forecast | None]:
        # A task of which the run has no instance holds nothing up.
        absent = dict.fromkeys(self._plan.learned_tasks - snapshot.tasks.keys(), Present(None, 0))
        times = self._record.run.started_at, seen.looked_at, presents_of(seen, snapshot) | absent
        return [
            forecaster.forecast(
                rule.tasks if key == SHARED else [key],
                rule.until,
                check.deadline or NEVER,
                *times,
                task_started_at=check.task_started_at,
            )
            for rule, key, check in goals
        ]


def _awaited_limits(
    plan: Plan, run: Run, progress: Mapping[str, Progress], history: Sequence[PastRun]
) -> dict[str, Limits]:
    return {
        name: limits_for(plan.by_name[name], history, sla.during, run.scheduled_start, plan.timezone)
        for name, sla in progress.items()
        if sla.awaits_history and not sla.closed
    }
