"""
A watcher's use of history: it learns its limits, forecasts, and at the end adds its own run.

All of that goes on beside the looks, and any failure in it costs only a learned limit or a forecast.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from sla_triggers.forecast.history import observe, past_run
from sla_triggers.forecast.run import RunForecaster, forecast_interval
from sla_triggers.judge.deadlines import open_learned
from sla_triggers.judge.evidence import Evidence
from sla_triggers.judge.learning import awaited_limits
from sla_triggers.judge.verdict import judge_forecasts, wants_forecast
from sla_triggers.model.history import Observation
from sla_triggers.model.learned import FEWEST_RUNS
from sla_triggers.model.plan import Plan
from sla_triggers.model.snapshot import ENDED, LONG_AGO, NEVER, Snapshot, Times
from sla_triggers.watch.background import Background
from sla_triggers.watch.history import HistoryKeeper
from sla_triggers.watch.journal import Journal
from sla_triggers.watch.messages import Compute, Start, StartReason, Steps, Work

_SAVE_INTERVAL = timedelta(minutes=1)
_TIME_TO_LOOK_BACK = timedelta(minutes=1)
#: A run that has no deadline to give up at is followed for this long.
_LONGEST_RUN = timedelta(days=7)


class Learning:
    """:param on_new_deadlines: Called once limits have been learned."""

    def __init__(self, plan: Plan, journal: Journal, start: Start, on_new_deadlines: Callable[[], None]) -> None:
        self._plan, self._journal, self._record, self._start = plan, journal, journal.record, start
        self._on_new_deadlines = on_new_deadlines
        self._keeper, self._background = HistoryKeeper(plan, journal, start), Background()
        self._forecaster: RunForecaster | None = None
        self._snapshot: Snapshot | None = None
        self._is_waiting_here = not start.on_worker or start.stays
        self._has_loaded = False
        self._now = self._saved_at = self._forecast_at = LONG_AGO
        self._saved = self._record.observation

    def next_forecast_at(self) -> datetime | None:
        return self._forecast_at if self._forecaster and self._wanted() else None

    def next_request(self, now: datetime) -> Work | None:
        self._now = now
        # A watcher that starts on a worker is about to defer, and leaves all this to the triggerer.
        if self._background.is_idle and (self._is_waiting_here or self._start.reason != StartReason.NEW):
            seen = self._record.observation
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
        record, before = self._record, self._record.observation
        if before is None or before.is_complete:
            return
        self._snapshot = snapshot
        now = self._now = snapshot.received_at
        seen = observe(before, record.run.started_at, snapshot, self._plan.learned_tasks)
        evidence = Evidence(self._plan, record.run, snapshot, Times.NOTHING)
        watched = {task_id for rule in self._plan.rules if rule.uses_history for task_id in rule.tasks}
        has_ended = all(one.state in ENDED for task_id in watched for one in evidence.instances(task_id))
        if has_ended and seen.can_teach and seen.instances:
            seen = replace(seen, is_complete=True)
        elif has_ended or self._is_hopeless(seen, evidence):
            self._journal.end_observation(
                "This run is left out of the history: it failed, was cleared or was not seen."
            )
            return
        record.observation = seen
        if now - self._saved_at >= _SAVE_INTERVAL and self._saved and self._saved.instances != seen.instances:
            self._journal.unsaved, self._saved, self._saved_at = True, seen, now

    def _is_hopeless(self, seen: Observation, evidence: Evidence) -> bool:
        slas, run = self._record.progress.values(), self._record.run
        if not all(sla.closed for sla in slas):
            return False
        is_overdue = evidence.now > run.started_at + _LONGEST_RUN or (
            evidence.no_run and evidence.now >= (run.next_start or NEVER)
        )
        return not seen.can_teach or is_overdue or any(evidence.waited_long_enough(sla.worst) for sla in slas)

    def _needs_history(self) -> bool:
        awaited = any(sla.awaits_history and not sla.closed for sla in self._record.progress.values())
        predicts = self._record.observation is not None and any(rule.predict for rule in self._plan.rules)
        return awaited or (predicts and self._is_waiting_here)

    def _load(self) -> Steps[None]:
        record, began = self._record, self._now
        history = (yield from self._keeper.update(record.watched_dag_id)) or []
        if len(history) < FEWEST_RUNS and not self._start.on_worker:
            with contextlib.suppress(Exception):  # On Airflow 3 it needs the monitor's Connection, which is optional.
                history = yield from self._keeper.look_back(
                    record.watched_dag_id,
                    history,
                    self._plan.learned_tasks,
                    lambda: self._now < began + _TIME_TO_LOOK_BACK,
                )
        history = [run for run in history if run.tasks and run.run_id != record.run.run_id]
        self._has_loaded = True
        if any(sla.awaits_history for sla in record.progress.values()):
            try:
                limits = yield Compute(partial(awaited_limits, self._plan, record.run, dict(record.progress), history))
            except Exception as error:
                self._journal.warn_once("No limit could be learned.", error)
                limits = awaited_limits(self._plan, record.run, record.progress, [])
            self._journal.open_learned(open_learned(self._plan, record, limits))
            self._on_new_deadlines()
        if any(rule.predict for rule in self._plan.rules) and self._is_waiting_here:
            if len(history) >= FEWEST_RUNS:
                self._forecaster = RunForecaster(self._plan, history)
            else:
                self._journal.warn(
                    f"There is no forecast yet: the history has {len(history)} of the {FEWEST_RUNS} runs needed."
                )

    def _teach(self, seen: Observation) -> Steps[None]:
        run = self._record.run
        own = past_run(run.run_id, run.scheduled_start, run.started_at, seen)
        history = yield from self._keeper.update(self._record.watched_dag_id, [own])
        self._journal.end_observation(f"Runs in the history now: {len(history)}." if history else None)

    def _wanted(self) -> list[tuple[str, str]]:
        return [
            (rule.name, key)
            for rule in self._plan.rules
            if rule.predict and self._record.observation
            for key, case in self._record.progress[rule.name].cases.items()
            if wants_forecast(case, self._now)
        ]

    def _forecast(self, seen: Observation, snapshot: Snapshot) -> Steps[None]:
        record, wanted = self._record, self._wanted()
        assert self._forecaster is not None
        cases = [(record.progress[name], record.progress[name].cases[key]) for name, key in wanted]
        limit = min(sla.limit_of(case) or (case.deadline or NEVER) - record.run.started_at for sla, case in cases)
        self._forecast_at = snapshot.received_at + max(forecast_interval(limit), timedelta(seconds=1))
        try:
            arguments = wanted, dict(record.progress), record.run.started_at, seen, snapshot
            forecasts = yield Compute(partial(self._forecaster.forecast, *arguments))
            verdict = judge_forecasts(self._plan, record.run, record.progress, self._snapshot or snapshot, forecasts)
        except Exception as error:
            self._journal.warn_once("The forecast failed, so this run gets none.", error)
            self._forecaster = None
        else:
            self._journal.apply(verdict, "")
