"""
Puts a monitor's duties to the one judge.

A run's duty is judged on its tasks, as a companion's SLA is. An update that is owed is judged as one stand-in task,
which ends at the first update that counts.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import NamedTuple

from sla_triggers.forecast.replay import Forecast
from sla_triggers.judge.learning import Limits, with_limits
from sla_triggers.judge.next_look import next_look
from sla_triggers.judge.summary import deadline_in_words, forecast_in_words, rounded
from sla_triggers.judge.verdict import judge, judge_forecasts
from sla_triggers.model.alert import Cause, SlaAlert, TaskState, identify
from sla_triggers.model.business_hours import BusinessHours, Limit
from sla_triggers.model.choices import CauseKind, Event, Outcome, Reason, Since
from sla_triggers.model.durations import ANY_TIME, LONGEST, ZoneKey, format_local, zone_key, zone_of
from sla_triggers.model.graph import Graph
from sla_triggers.model.metadata import RunInfo
from sla_triggers.model.names import some_of
from sla_triggers.model.plan import Options, Plan, Rule, WatchedDag
from sla_triggers.model.progress import SHARED, Case, Progress
from sla_triggers.model.promise import Duty, DutyKey, Promise
from sla_triggers.model.sla import Target
from sla_triggers.model.snapshot import Instance, Run, Snapshot
from sla_triggers.model.time_of_day import TimeOfDay, deadline_after, deadline_before, in_zone

#: How long a run that is late or has failed can still get its recovery.
RUN_RECOVERY_TIMEOUT = timedelta(days=7)
_STAND_IN = "run"


class Update(NamedTuple):
    at: datetime
    #: The run that made it, where that is known and matters.
    run: RunInfo | None = None


class Judged(NamedTuple):
    duty: Duty
    alerts: Sequence[SlaAlert]


def deadline_of(promise: Promise, origin: datetime, zone: ZoneKey) -> datetime:
    due = promise.due
    if isinstance(due, TimeOfDay):
        return deadline_after(in_zone(due, zone_of(zone)), origin)
    return Limit(due.duration, due.during and in_zone(due.during, zone_of(zone))).after(origin)


def own_zone(promise: Promise) -> ZoneKey | None:
    calendar = calendar_of(promise)
    return zone_key(calendar.timezone, ANY_TIME) if calendar and calendar.timezone else None


def calendar_of(promise: Promise) -> TimeOfDay | BusinessHours | None:
    return promise.due if isinstance(promise.due, TimeOfDay) else promise.due.during


def new_duty(
    promise: Promise, key: DutyKey, zone: ZoneKey, run_id: str | None = None, tasks: Iterable[str] = ()
) -> Duty:
    """A learned limit is still to be given, with ``with_learned_limits``."""
    due = promise.due
    progress = Progress({SHARED: Case()}, None, promise.warn_before, zone, remind_every=promise.remind_every)
    if promise.since == Since.TASK_START and isinstance(due, Limit):
        progress = replace(
            progress, cases=dict.fromkeys(tasks, Case()), limit=due.duration, during=hours_of(promise, zone)
        )
    elif not promise.learned:
        progress = replace(progress, cases={SHARED: Case(deadline=deadline_of(promise, key.origin, zone))})
    return Duty(key, replace(progress, awaits_history=promise.learned is not None), run_id)


def hours_of(promise: Promise, zone: ZoneKey) -> BusinessHours | None:
    due = promise.due
    return in_zone(due.during, zone_of(zone)) if isinstance(due, Limit) and due.during else None


def with_learned_limits(promise: Promise, duty: Duty, limits: Limits) -> Duty:
    progress = duty.progress
    if limit := limits.get(SHARED):
        deadline = Limit(limit.duration, hours_of(promise, zone_of_duty(duty))).after(duty.key.origin)
        progress = replace(progress, cases={SHARED: Case(deadline=deadline)})
    return replace(duty, progress=with_limits(progress, limits))


def zone_of_duty(duty: Duty) -> ZoneKey:
    return duty.progress.timezone or "UTC"


def next_moment(promise: Promise, duty: Duty) -> datetime | None:
    return next_look(Plan((), {}, _options(promise)), {"": duty.progress})


def first_update(promise: Promise, duty: Duty, updates: Iterable[Update]) -> datetime | None:
    """Return when the duty was done, if these updates did it."""
    origin, due = duty.key.origin, promise.due
    if not isinstance(due, TimeOfDay):
        return min((one.at for one in updates if one.at > origin), default=None)
    # A run that was due before this belongs to an earlier deadline, however late it ends or is run again.
    floor = origin
    for _ in range(due.days_later):
        floor = deadline_before(in_zone(due, zone_of(zone_of_duty(duty))), floor)
    counted = [
        one.at
        for one in updates
        if one.at >= counts_from(due, duty)
        and (not one.run or (one.run.run_type != "backfill" and one.run.run_after > floor))
    ]
    return min(counted, default=None)


def counts_from(due: TimeOfDay, duty: Duty) -> datetime:
    return duty.key.origin + due.rollover


def judge_update(monitor_id: str, promise: Promise, duty: Duty, done_at: datetime | None, look: Snapshot) -> Judged:
    """:param look: Gives only the times of the look."""
    instance = Instance(_STAND_IN, -1, "success" if done_at else "running", done_at, done_at)
    rule = Rule(promise.name, (_STAND_IN,), frozenset([_STAND_IN]))
    plan = Plan((rule,), {}, _options(promise))
    duty, alerts = _judge(plan, _as_run(monitor_id, duty), duty, replace(look, tasks={_STAND_IN: [instance]}))
    return Judged(duty, [_about_an_update(monitor_id, promise, duty, alert, done_at) for alert in alerts])


def select_tasks(promise: Promise, graph: Graph) -> tuple[set[str], set[str]]:
    """As ``Graph.select``, but one selector covers many DAGs, and each need not have every task."""
    tasks: set[str] = set()
    decisive: set[str] = set()
    for pattern in promise.tasks or (None,):
        with contextlib.suppress(ValueError):
            found = graph.select([Target(pattern)] if pattern else None)
            tasks, decisive = tasks | found[0], decisive | found[1]
    return tasks, decisive


def stand_in_for_run(run: RunInfo | None) -> tuple[Graph, dict[str, list[Instance]]]:
    """A whole run as one task. That is enough to see that all is well, and spares reading its tasks."""
    graph = Graph("", {_STAND_IN: ()}, {_STAND_IN: ()})
    if run is None:
        return graph, {}
    state, end = (None, None) if run.state == "queued" else (run.state, run.end)
    return graph, {_STAND_IN: [Instance(_STAND_IN, -1, state, run.start, end)]}


def judge_run(monitor_id: str, promise: Promise, duty: Duty, graph: Graph, snapshot: Snapshot) -> Judged:
    """A case that failed is judged again, in case it has been repaired."""
    tasks, decisive = select_tasks(promise, graph) if graph.dag_id else ({_STAND_IN}, {_STAND_IN})
    rule = Rule(
        promise.name,
        tuple(sorted(tasks)),
        frozenset(decisive),
        until=promise.until,
        if_failed=promise.if_failed,
        if_skipped=promise.if_skipped,
    )
    watched = WatchedDag(duty.key.subject.name, (), "UTC")
    plan = Plan((rule,), graph.upstream, _options(promise), watched, graph.loop_gates)
    cases = {
        key: replace(case, closed=False) if key in duty.open_cases else case
        for key, case in duty.progress.cases.items()
    }
    run = _as_run(monitor_id, duty)
    duty, alerts = _judge(plan, run, replace(duty, progress=replace(duty.progress, cases=cases)), snapshot)
    ending = f" Run {duty.run_id}." if duty.run_id else ""
    return Judged(
        duty,
        [
            replace(
                alert,
                run_id=duty.run_id,
                tasks=alert.tasks if graph.dag_id else (),
                summary=alert.summary.removesuffix(f" Run {run.run_id}.") + ending,
            )
            for alert in alerts
        ],
    )


def judge_forecast(
    monitor_id: str, promise: Promise, duty: Duty, key: str, forecast: Forecast, cause: Cause, look: Snapshot
) -> Judged:
    rule = Rule(promise.name, (), frozenset(), predict=promise.predict)
    progress, forecasts = {rule.name: duty.progress}, {(rule.name, key): forecast}
    verdict = judge_forecasts(Plan((rule,), {}), _as_run(monitor_id, duty), progress, look, forecasts)
    subject, alerts = duty.key.subject, []
    for alert in verdict.alerts:
        alert = replace(
            alert,
            dag_id=monitor_id if subject.is_asset else subject.name,
            run_id=duty.run_id,
            asset=subject.name if subject.is_asset else None,
            cause=cause,
            url=cause.url or "",
            blocking=(TaskState(cause.task_id, -1, None),) if cause.task_id else (),
        )
        alerts.append(replace(alert, summary=forecast_in_words(alert, forecast, zone_of_duty(duty), str(subject))))
    return Judged(replace(duty, progress=verdict.progress[rule.name]), alerts)


def own_incident_id(monitor_id: str, duty: Duty, case_key: str) -> str:
    return identify(_as_run(monitor_id, duty), duty.key.sla, case_key)


def with_cause(alert: SlaAlert, cause: Cause, promise: Promise, duty: Duty) -> SlaAlert:
    """Have the summary lead with the cause, unless the judge's own text already does."""
    if promise.spans_runs:
        reason = alert.reason
        if not duty.key.subject.is_asset and reason == Reason.LATE:
            reason = _REASONS.get(cause.kind, Reason.LATE)
        return replace(
            alert, cause=cause, reason=reason, url=cause.url or alert.url, summary=f"{cause}, so {alert.summary}"
        )
    if alert.reason == Reason.NO_RUN:
        tick = format_local(duty.key.origin, zone_of_duty(duty))
        lead = (
            f"{alert.dag_id} has no run" if cause.kind == CauseKind.NO_RUN else f"{cause}, so {alert.dag_id} has no run"
        )
        summary = f"{lead} for {tick}. {deadline_in_words(alert, zone_of_duty(duty))}"
    else:
        is_told = cause.kind in (CauseKind.RUNNING, CauseKind.FAILED)
        summary = alert.summary if is_told else f"{cause}. {alert.summary}"
    return replace(alert, cause=cause, summary=summary)


_REASONS = {
    CauseKind.FAILED: Reason.FAILED,
    CauseKind.QUEUED: Reason.NOT_STARTED,
    CauseKind.PAUSED: Reason.NO_RUN,
    CauseKind.IMPORT_ERROR: Reason.NO_RUN,
    CauseKind.NO_RUN: Reason.NO_RUN,
}


def _options(promise: Promise) -> Options:
    if promise.spans_runs:
        return Options(recovery_timeout=LONGEST, closes_warnings=True)
    return Options(recovery_timeout=RUN_RECOVERY_TIMEOUT)


def _as_run(monitor_id: str, duty: Duty) -> Run:
    """Made only of the duty's key, so that its alerts keep their ids whenever its run appears."""
    key = duty.key
    return Run(str(key.subject), key.run_id, monitor_id, "scheduled", key.origin, key.origin)


def _judge(plan: Plan, run: Run, duty: Duty, snapshot: Snapshot) -> Judged:
    (rule,) = plan.rules
    verdict = judge(plan, run, {rule.name: duty.progress}, snapshot)
    progress = verdict.progress[rule.name]
    recovered = {alert.incident_id for alert in verdict.alerts if alert.event == Event.RECOVERY}
    open_cases = frozenset(
        key
        for key, case in progress.cases.items()
        if case.outcome == Outcome.MISSED
        and (key in duty.open_cases or duty.progress.cases[key].outcome == Outcome.PENDING)
        and identify(run, rule.name, key) not in recovered
    )
    return Judged(replace(duty, progress=progress, open_cases=open_cases), verdict.alerts)


def _about_an_update(
    monitor_id: str, promise: Promise, duty: Duty, alert: SlaAlert, done_at: datetime | None
) -> SlaAlert:
    subject, is_freshness = duty.key.subject, promise.since == Since.LAST_UPDATE
    work = f"{some_of(promise.tasks, 3)} of {subject}" if promise.tasks else str(subject)
    if done_at:
        side = "after" if done_at > alert.deadline else "before"
        verb = "updated" if subject.is_asset else "done"
        state = f"{work} was {verb} {rounded(done_at - alert.deadline)} {side} the deadline"
    elif is_freshness:
        age = rounded(alert.noticed_at - duty.key.origin)
        state = f"{work} has had no {'update' if subject.is_asset else 'success'} for {age}"
    else:
        state = f"{work} is not ready"
    alert = replace(
        alert,
        dag_id=monitor_id if subject.is_asset else subject.name,
        run_id=None,
        asset=subject.name if subject.is_asset else None,
        reason=alert.reason if alert.reason == Reason.PREDICTED else Reason.STALE if is_freshness else Reason.LATE,
        tasks=(),
    )
    return replace(alert, summary=f"{state}. {deadline_in_words(alert, zone_of_duty(duty))}")
