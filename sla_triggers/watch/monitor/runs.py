"""Keeps the promises about each run of a DAG, and about each tick of its schedule."""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

from sla_triggers.judge.duties import (
    Judged,
    hours_of,
    judge_run,
    new_duty,
    select_tasks,
    stand_in_for_run,
    with_cause,
    with_learned_limits,
    zone_of_duty,
)
from sla_triggers.judge.learning import limits_for
from sla_triggers.judge.summary import deadline_in_words
from sla_triggers.model.choices import Event, IfSkipped, Outcome, Since, Until
from sla_triggers.model.limits import TooMuchToWatch
from sla_triggers.model.metadata import ACTIVE, DagInfo, RunInfo, Schedule
from sla_triggers.model.plan import Rule
from sla_triggers.model.progress import Progress
from sla_triggers.model.promise import Duty, DutyKey, Promise, Subject
from sla_triggers.model.snapshot import NO_RUN
from sla_triggers.watch.messages import Compute, Steps
from sla_triggers.watch.monitor.catalog import is_gone
from sla_triggers.watch.monitor.look import MonitorLook

_RUNS_SEARCHED = 100
_INSTANT = timedelta(microseconds=1)


class RunDuties:
    """Lives for one look."""

    def __init__(self, look: MonitorLook) -> None:
        self._look, self._catalog = look, look.catalog

    def follow(self, promise: Promise, subject: Subject, duties: list[Duty], *, is_selected: bool) -> Steps[None]:
        look = self._look
        by_key = {}
        for duty in duties:
            if is_selected or duty.open_cases:
                by_key[duty.key] = duty
            else:
                look.drop(duty)
        for run in look.runs_of(subject.name):
            yield from self._add_run(promise, subject, run, by_key, is_selected=is_selected)
        if is_selected and promise.since == Since.SCHEDULED_START:
            yield from self._add_ticks(promise, subject, by_key)
        for duty in by_key.values():
            yield from self._judge(promise, duty)

    def _add_run(
        self, promise: Promise, subject: Subject, run: RunInfo, by_key: dict[DutyKey, Duty], *, is_selected: bool
    ) -> Steps[None]:
        look = self._look
        origin = run.run_after if promise.since == Since.SCHEDULED_START else run.start
        if origin is None or run.run_type == "backfill" or (run.state == "queued" and origin is run.start):
            return
        is_tick = promise.since == Since.SCHEDULED_START and run.run_type == "scheduled"
        key = DutyKey(promise.name, subject, origin, "" if is_tick else run.run_id)
        if key in by_key:
            by_key[key] = replace(by_key[key], run_id=run.run_id)
            return
        # What was over, or overdue, before that is catch-up, or an old run that someone has touched.
        owed_from = max(look.state.first_seen.get((promise.name, subject), look.now), look.changes_since)
        if (
            not is_selected
            or key in look.state.decided
            or (run.state not in ACTIVE and (run.end or origin) < owed_from)
        ):
            return
        tasks: set[str] = set()
        if promise.tasks:
            graph = yield from self._catalog.shape("graph", subject.name)
            tasks = look.tasks_of(promise, graph) if graph else tasks
        duty = new_duty(promise, key, (yield from look.zone_for(promise, subject)), run.run_id, sorted(tasks))
        is_owed = promise.learned or duty.progress.limit or (duty.progress.worst.deadline or origin) > owed_from
        if is_owed and (tasks or not promise.tasks):
            by_key[key] = duty

    def _add_ticks(self, promise: Promise, subject: Subject, by_key: dict[DutyKey, Duty]) -> Steps[None]:
        """Make sure that each tick so far has had its duty, and that the next one has."""
        look = self._look
        ticks = [duty for key, duty in by_key.items() if not key.run_id]
        if any(duty.key.origin > look.now for duty in ticks):
            return
        schedule: Schedule = yield from self._catalog.shape("schedule", subject.name)
        zone = yield from look.zone_for(promise, subject)

        def owe(tick: datetime) -> None:
            key = DutyKey(promise.name, subject, tick)
            if key not in by_key and key not in look.state.decided:
                by_key[key] = new_duty(promise, key, zone)

        first_seen = look.state.first_seen[promise.name, subject]
        if schedule.tick_after is None:  # Then all that is known is when the scheduler means to make the next run.
            planned = self._catalog.dags[subject.name].next_run_after
            if planned and planned > max(first_seen, look.changes_since) and all(duty.run_id for duty in ticks):
                owe(planned)
            return
        tick = schedule.tick_after(max(first_seen, look.state.read_until or first_seen))
        while tick:
            owe(tick)
            tick = schedule.tick_after(tick) if tick <= look.now else None

    def _judge(self, promise: Promise, duty: Duty) -> Steps[None]:
        """What is at hand can show that all is well. An alert needs the run and its tasks read afresh."""
        look, dag_id = self._look, duty.key.subject.name
        run = self._catalog.runs.get((dag_id, duty.run_id or ""))
        if duty.progress.awaits_history:
            duty = yield from self._with_limits(promise, duty)
            if duty.progress.awaits_history or duty.progress.closed:
                look.keep(promise, duty, [])
                return
        elif duty.run_id and run is None and not look.is_due(promise, duty):
            return  # It has ended, and has not changed since.
        needs_tasks = bool(promise.tasks or duty.open_cases) or promise.if_skipped != IfSkipped.MET
        judged = yield from self._judged(promise, duty, run, with_tasks=needs_tasks, fresh=False)
        if judged.alerts or (duty.run_id and run is None):
            run = yield from self._fresh_run(duty)
            if run is None and (duty.run_id or not (yield from self._is_still_owed(promise, duty))):
                look.drop(duty)
                return
            duty = replace(duty, run_id=run and run.run_id)
            judged = yield from self._judged(promise, duty, run, with_tasks=True, fresh=True)
        if run is None and judged.duty.open_cases:
            judged = self._closed_by_a_later_run(promise, judged)
        alerts = []
        for alert in judged.alerts:
            alert = replace(alert, url=look.link(dag_id, judged.duty.run_id, None))
            if alert.event != Event.RECOVERY:
                alert = with_cause(alert, (yield from look.causes.of_run(dag_id, run, alert)), promise, duty)
            alerts.append(alert)
        look.keep(promise, judged.duty, alerts)

    def _with_limits(self, promise: Promise, duty: Duty) -> Steps[Duty]:
        dag_id, zone = duty.key.subject.name, zone_of_duty(duty)
        history = self._look.histories.of(dag_id)
        if history is None:
            return duty
        graph = yield from self._catalog.shape("graph", dag_id)
        tasks = tuple(sorted(select_tasks(promise, graph)[0])) if graph else ()
        since = promise.since or Since.RUN_START
        rule = Rule(promise.name, tasks, frozenset(), since=since, until=promise.until, learned=promise.learned)
        earlier = [run for run in history if run.run_id != duty.run_id]
        limits = yield Compute(partial(limits_for, rule, earlier, hours_of(promise, zone), duty.key.origin, zone))
        duty = with_learned_limits(promise, duty, limits)
        deadline = duty.progress.worst.deadline
        if deadline and deadline <= self._look.state.first_seen.get((promise.name, duty.key.subject), deadline):
            return replace(duty, progress=Progress.ended(Outcome.VOID, "it was due before the monitor saw the SLA"))
        return duty

    def _judged(
        self, promise: Promise, duty: Duty, run: RunInfo | None, *, with_tasks: bool, fresh: bool
    ) -> Steps[Judged]:
        graph, tasks = stand_in_for_run(run)
        if run and with_tasks and (real := (yield from self._catalog.shape("graph", run.dag_id, fresh=fresh))):
            graph, tasks = real, (yield from self._catalog.tasks(run, fresh=fresh))
        snapshot = replace(self._look.times, tasks=tasks, run_state=run.state if run else NO_RUN)
        try:
            return judge_run(self._look.monitor_id, promise, duty, graph, snapshot)
        except TooMuchToWatch as error:
            self._look.problems[f"{promise.name} {duty.key.subject}"] = promise.name, f"{duty.key.subject}: {error}"
            return Judged(replace(duty, progress=Progress.ended(Outcome.UNKNOWN, "the run has too many tasks")), [])

    def _fresh_run(self, duty: Duty) -> Steps[RunInfo | None]:
        dag_id = duty.key.subject.name
        if duty.run_id:
            return (yield from self._catalog.run(dag_id, duty.run_id, fresh=True))
        runs = yield from self._scheduled_runs(dag_id)
        return next((run for run in runs if run.run_after == duty.key.origin), None)

    def _scheduled_runs(self, dag_id: str) -> Steps[list[RunInfo]]:
        runs = yield from self._catalog.ask("runs", dag_id=dag_id, latest=_RUNS_SEARCHED)
        return [run for run in runs if run.run_type == "scheduled"]

    def _is_still_owed(self, promise: Promise, duty: Duty) -> Steps[bool]:
        """The DAG may have been edited since the tick was worked out."""
        dag_id, tick = duty.key.subject.name, duty.key.origin
        dag: DagInfo | None = yield from self._catalog.ask("dag", dag_id=dag_id)
        if dag is None or is_gone(dag):
            return False
        graph = (yield from self._catalog.shape("graph", dag_id)) if promise.tasks else None
        if graph and not select_tasks(promise, graph)[0]:
            return False
        schedule: Schedule = yield from self._catalog.shape("schedule", dag_id, fresh=True)
        if schedule.tick_after:
            return schedule.tick_after(tick - _INSTANT) == tick
        runs = yield from self._scheduled_runs(dag_id)
        is_held = dag.is_paused or dag.has_import_errors or dag.next_run_after == tick
        return is_held and not any(run.run_after > tick for run in runs)

    def _closed_by_a_later_run(self, promise: Promise, judged: Judged) -> Judged:
        """A tick that got no run never will, once a later one has."""
        duty = judged.duty
        for run in self._look.runs_of(duty.key.subject.name):
            if run.run_type == "scheduled" and run.run_after > duty.key.origin and run.state == "success":
                graph, tasks = stand_in_for_run(run)
                snapshot = replace(self._look.times, tasks=tasks, run_state=run.state)
                closed, alerts = judge_run(
                    self._look.monitor_id, replace(promise, until=Until.FINISHED), duty, graph, snapshot
                )
                lead = f"{run.dag_id} is running on schedule again."
                alerts = [
                    replace(one, summary=f"{lead} {deadline_in_words(one, zone_of_duty(duty))}") for one in alerts
                ]
                cases = {key: replace(case, finish=None) for key, case in closed.progress.cases.items()}
                return Judged(
                    replace(closed, progress=replace(closed.progress, cases=cases)), [*judged.alerts, *alerts]
                )
        return judged
