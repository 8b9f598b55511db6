"""
A watcher's use of history: it learns its limits, forecasts, and at the end adds its own run.

All of that goes on beside the looks, and any failure in it costs only a learned limit or a forecast.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from logging import INFO
from typing import Any, NamedTuple

from sla_triggers.facts.snapshot import ENDED, LONG_AGO, NEVER, Snapshot
from sla_triggers.forecast.forecaster import Forecaster, forecast_interval
from sla_triggers.forecast.history import observe, past_run
from sla_triggers.forecast.past_runs import PastRun, RunTimes
from sla_triggers.forecast.replay import Forecast, TaskProgress, task_progress_of
from sla_triggers.judge.deadline import SHARED, Check, Deadline, DeadlineKey
from sla_triggers.judge.evidence import Evidence
from sla_triggers.judge.learning import Limits, limits_for
from sla_triggers.judge.no_deadline import LONGEST_RUN
from sla_triggers.judge.runs import RunVerdict, about_run, evidence_of
from sla_triggers.judge.set_deadline import set_learned_deadline
from sla_triggers.judge.verdict import Verdict, judge_forecast, wants_forecast
from sla_triggers.loop.coroutines import Background
from sla_triggers.loop.history_keeper import HistoryKeeper
from sla_triggers.loop.requests import Compute, Operation, Start, StartReason
from sla_triggers.record.journal import Journal
from sla_triggers.spec.learned import FEWEST_RUNS
from sla_triggers.spec.plan import Rule
from sla_triggers.watcher.misses_in_a_row import any_depends_on_streak, with_streaks
from sla_triggers.watcher.run_details import RunDetails
from sla_triggers.watcher.start import run_and_void_until
from sla_triggers.watcher.task_log import log_learned_limits
from sla_triggers.watcher.verdicts import enter_verdict

_SAVE_INTERVAL = timedelta(minutes=1)
_TIME_TO_READ_PAST_RUNS = timedelta(minutes=1)


class _Goal(NamedTuple):
    """One check of a deadline, for which the forecast is to say whether the work will be in time."""

    rule: Rule
    deadline: Deadline
    key: str

    @property
    def check(self) -> Check:
        return self.deadline.checks[self.key]


class Forecasting:
    """:param on_new_deadlines: Called once limits have been learned."""

    def __init__(
        self, journal: Journal, start: Start, details: RunDetails, on_new_deadlines: Callable[[], None]
    ) -> None:
        self._details = details
        self._journal, self._plan, self._record, self._start = journal, journal.plan, journal.record, start
        self._state, self._on_new_deadlines = journal.record.watcher, on_new_deadlines
        self._history, self._background = HistoryKeeper(journal, start), Background()
        #: Only the triggerer stays long enough to forecast.
        self._predicts = not start.on_worker and any(rule.predict for rule in self._plan.rules)
        self._forecaster: Forecaster | None = None
        self._snapshot: Snapshot | None = None
        self._has_loaded = False
        self._now = self._saved_at = self._forecast_at = LONG_AGO
        self._saved_times = self._state.run_times

    @property
    def is_busy(self) -> bool:
        return not self._background.is_idle

    def next_forecast_at(self) -> datetime | None:
        return self._forecast_at if self._forecaster and self._goals() else None

    def next_request(self, now: datetime) -> Operation[Any] | None:
        self._now = now
        # A watcher that starts on a worker is about to defer, and leaves all this to the triggerer.
        is_about_to_defer = self._start.on_worker and self._start.reason == StartReason.NEW
        if self._background.is_idle and not is_about_to_defer:
            times, snapshot = self._state.run_times, self._snapshot
            if self._needs_history():
                self._background.begin(self._load_history())
            elif times and times.is_complete:
                self._background.begin(self._add_to_history(times))
            elif times and snapshot and snapshot.received_at >= (self.next_forecast_at() or NEVER):
                self._background.begin(self._forecast(times, snapshot))
        return self._background.next_request()

    def receive(self, request: Operation[Any], result: Any, now: datetime) -> None:
        self._now = now
        self._background.receive(request, result)

    def observe(self, snapshot: Snapshot) -> None:
        """Note the times of the run's tasks. Call this once the snapshot has been judged."""
        run, before = self._record.run, self._state.run_times
        if before is None or before.is_complete:
            return
        self._snapshot, self._now = snapshot, snapshot.received_at
        times = observe(before, run.started_at, snapshot, self._plan.learned_tasks)
        evidence = evidence_of(self._plan, run, snapshot)
        watched = {task_id for rule in self._plan.rules if rule.uses_history for task_id in rule.tasks}
        has_ended = all(instance.state in ENDED for instance in evidence.work_of(watched))
        if has_ended and times.can_teach and times.instances:
            times = replace(times, is_complete=True)
        elif has_ended or self._should_stop_timing(times, evidence):
            self._stop_timing("This run is left out of the history: it failed, was cleared or was not seen.")
            return
        self._state.run_times = times
        has_changed = self._saved_times and self._saved_times.instances != times.instances
        if has_changed and self._now - self._saved_at >= _SAVE_INTERVAL:
            self._journal.unsaved = True
            self._saved_times, self._saved_at = times, self._now

    def _should_stop_timing(self, times: RunTimes, evidence: Evidence) -> bool:
        """True if the watcher is staying only for the history, and the run will not become part of that."""
        deadlines, run = self._record.deadlines.values(), self._record.run
        if not all(deadline.closed for deadline in deadlines):
            return False
        is_too_long = evidence.now > run.started_at + LONGEST_RUN
        never_came = evidence.no_run and evidence.now >= (run.next_start or NEVER)
        has_waited_enough = any(evidence.waited_long_enough(deadline, deadline.worst) for deadline in deadlines)
        return not times.can_teach or is_too_long or never_came or has_waited_enough

    def _stop_timing(self, log_line: str | None) -> None:
        self._state.run_times = None
        self._journal.unsaved = True
        if log_line:
            self._journal.log(INFO, log_line)

    def _awaiting_limits(self) -> list[Deadline]:
        deadlines = self._record.deadlines.values()
        return [deadline for deadline in deadlines if deadline.awaits_history and not deadline.closed]

    def _needs_history(self) -> bool:
        if self._has_loaded or self._start.reason == StartReason.HANDED_OFF:
            return False
        return bool(self._awaiting_limits()) or (self._predicts and self._state.run_times is not None)

    async def _load_history(self) -> None:
        record, plan = self._record, self._plan
        stop_at = self._now + _TIME_TO_READ_PAST_RUNS
        enough = 0 if self._start.on_worker else FEWEST_RUNS  # A worker has no time to read Airflow's own tables.
        dag_id = record.watched_dag_id
        history = await self._history.load(dag_id, plan.learned_tasks, lambda: self._now < stop_at, enough)
        history = [run for run in history if run.tasks and run.run_id != record.run.run_id]
        self._has_loaded, self._details.history = True, history or self._details.history
        if self._awaiting_limits():
            await self._learn_limits(history)
        if self._predicts and len(history) >= FEWEST_RUNS:
            self._forecaster = Forecaster()
            self._forecaster.add("", {task_id: plan.upstream[task_id] for task_id in plan.learned_tasks}, history)
        elif self._predicts:
            why = f"the history has {len(history)} of the {FEWEST_RUNS} runs needed"
            self._journal.warn(f"There is no forecast yet: {why}.")

    async def _learn_limits(self, history: Sequence[PastRun]) -> None:
        record, plan, awaiting = self._record, self._plan, self._awaiting_limits()

        def limits_from(runs: Sequence[PastRun]) -> dict[DeadlineKey, Limits]:
            start, zone = record.run.scheduled_start, plan.timezone
            return {
                deadline.key: limits_for(plan.by_name[deadline.sla], runs, deadline.during, start, zone)
                for deadline in awaiting
            }

        try:
            limits = await Compute(partial(limits_from, history))
        except Exception as error:
            self._journal.warn_once("No limit could be learned.", error)
            limits = limits_from([])
        run, void_until = run_and_void_until(plan, record.run)
        learned = [
            set_learned_deadline(record.deadlines[key], plan.by_name[key.sla], limits[key], run, void_until)
            for key in limits
        ]
        log_learned_limits(self._journal, learned)
        enter_verdict(self._journal, RunVerdict(learned), self._now)
        self._journal.unsaved = True
        self._on_new_deadlines()

    async def _add_to_history(self, times: RunTimes) -> None:
        run = self._record.run
        this_run = past_run(run.run_id, run.scheduled_start, run.started_at, times)
        history = await self._history.update(self._record.watched_dag_id, [this_run])
        self._stop_timing(f"Runs in the history now: {len(history)}." if history else None)

    def _goals(self) -> list[_Goal]:
        goals: list[_Goal] = []
        for deadline in self._record.deadlines.values():
            rule = self._plan.by_name.get(deadline.sla)
            if rule and rule.predict and self._state.run_times:
                keys = (key for key, check in deadline.checks.items() if wants_forecast(check, self._now))
                goals += (_Goal(rule, deadline, key) for key in keys)
        return goals

    async def _forecast(self, times: RunTimes, snapshot: Snapshot) -> None:
        record, goals = self._record, self._goals()
        assert self._forecaster is not None
        shortest_limit = min(
            goal.deadline.limit_of(goal.check) or (goal.check.due_at or NEVER) - record.run.started_at for goal in goals
        )
        self._forecast_at = snapshot.received_at + max(forecast_interval(shortest_limit), timedelta(seconds=1))
        try:
            forecasts = await Compute(partial(self._compute_forecasts, self._forecaster, goals, times, snapshot))
        except Exception as error:
            self._journal.warn_once("The forecast failed, so this run gets none.", error)
            self._forecaster = None
            return
        # There may have been other looks meanwhile, so each forecast is judged by the latest deadline and states.
        evidence = evidence_of(self._plan, record.run, self._snapshot or snapshot)
        for goal, forecast in zip(goals, forecasts, strict=True):
            deadline = record.deadlines[goal.deadline.key]
            if forecast and goal.key in deadline.checks:
                about = about_run(self._plan, record.run, deadline)
                verdict = judge_forecast(goal.rule, deadline, goal.key, forecast, evidence, about)
                if verdict.alerts:
                    await self._warn(verdict, deadline, self._snapshot or snapshot)

    async def _warn(self, verdict: Verdict, judged: Deadline, snapshot: Snapshot) -> None:
        alerts = list(map(self._details.with_cause, verdict.alerts))
        if any_depends_on_streak(alerts, self._plan):
            alerts = await with_streaks(self._journal, alerts, self._now)
        alerts = await Compute(lambda: [self._details.with_usual_times(alert, snapshot) for alert in alerts])
        # A look may have changed the check meanwhile, and only the forecast's own change is to be added to that.
        deadline = self._record.deadlines[judged.key]
        checks = {
            key: check.replace(expected_at=verdict.deadline.checks[key].expected_at)
            for key, check in deadline.checks.items()
            if wants_forecast(check, self._now) and verdict.deadline.checks.get(key, check).expected_at
        }
        if checks:
            enter_verdict(
                self._journal, RunVerdict([deadline.replace(checks={**deadline.checks, **checks})], alerts), self._now
            )

    def _compute_forecasts(
        self, forecaster: Forecaster, goals: Sequence[_Goal], times: RunTimes, snapshot: Snapshot
    ) -> list[Forecast | None]:
        # A task of which the run has no instance holds nothing up.
        absent = dict.fromkeys(self._plan.learned_tasks - snapshot.tasks.keys(), TaskProgress(None, 0))
        progress = task_progress_of(times, snapshot) | absent
        return [
            forecaster.forecast(
                goal.rule.tasks if goal.key == SHARED else [goal.key],
                goal.rule.until,
                goal.check.due_at or NEVER,
                self._record.run.started_at,
                times.looked_at,
                progress,
                task_started_at=goal.check.task_started_at,
            )
            for goal in goals
        ]
