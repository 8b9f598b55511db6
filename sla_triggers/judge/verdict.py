"""
The one function that decides lateness.

The rules:

1. A miss needs proof: an exact end after the deadline, a duration that cannot have fitted, a run that started after
   the deadline, or a read requested at or after the deadline that shows outstanding work. An end on the deadline is in
   time.
2. Work that is first seen done after its deadline waits for its exact times. Where there are none, it is met up to
   ``GRACE`` after the deadline. After that it is unknown, with an ``unverified`` warning.
3. A failure is a miss at once, a miss at the deadline, or void, as ``if_failed`` says. ``if_skipped`` says the same of
   work that was all skipped.
4. A case warns at most once, misses at most once and recovers at most once, in that order. Beside those it can have one
   prediction before the miss, and reminders after it.
5. After a miss a case stays open until the work ends, to learn how late it was.
6. Only a pending outcome ever changes. The exception is an SLA with no deadline, whose work can still fail.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import TypeAlias

from sla_triggers.forecast.replay import Forecast
from sla_triggers.judge.blocking import BlockingTasks
from sla_triggers.judge.evidence import NOBODY_LOOKED, Evidence, Finding, Step
from sla_triggers.judge.next_look import next_look
from sla_triggers.judge.no_deadline import judge_without_deadline
from sla_triggers.judge.shared_deadline import judge_shared_deadline
from sla_triggers.judge.still_late import while_late
from sla_triggers.judge.summary import forecast_in_words, summary_of
from sla_triggers.judge.task_clock import judge_task_clock
from sla_triggers.model.alert import SlaAlert, TaskState, identify
from sla_triggers.model.business_hours import Limit
from sla_triggers.model.choices import Event, Outcome, Reason
from sla_triggers.model.graph import reachable
from sla_triggers.model.limits import check_size
from sla_triggers.model.plan import Plan, Rule
from sla_triggers.model.progress import SHARED, Case, Progress
from sla_triggers.model.snapshot import ENDED, Instance, Run, Snapshot, Times

#: By SLA name and the key of the case.
Forecasts: TypeAlias = Mapping[tuple[str, str], Forecast]


@dataclass(frozen=True)
class Verdict:
    progress: Mapping[str, Progress]
    alerts: Sequence[SlaAlert]
    #: The next moment that must have a look, whatever the polling interval.
    wake_at: datetime | None
    #: Tasks whose exact times would settle an SLA that was left as it was. Only if ``times`` offers any.
    needs_times_of: frozenset[str]
    #: A case was given up as unknown, and exact times might have settled it.
    lacks_times: bool = False


def judge(
    plan: Plan, run: Run, progress: Mapping[str, Progress], snapshot: Snapshot, *, times: Times = Times.NOTHING
) -> Verdict:
    """
    Judge every open SLA by one snapshot, which carries the time.

    :param times: What the caller can still get. An SLA that this could settle is left undecided.
    """
    evidence = Evidence(plan, run, snapshot, times)
    open_rules = [rule for rule in plan.rules if not (progress[rule.name].closed or progress[rule.name].awaits_history)]
    check_size(sum(len(evidence.instances(task_id)) for rule in open_rules for task_id in rule.tasks))
    blocking = BlockingTasks(evidence)
    after = dict(progress)
    alerts: list[SlaAlert] = []
    needs_times_of: set[str] = set()
    lacks_times = False
    for rule in open_rules:
        sla = progress[rule.name]
        cases = dict(sla.cases)
        for key, case in sla.cases.items():
            if case.closed:
                continue
            step = while_late(rule, key, sla, _step(rule, key, sla, case, evidence), evidence)
            cases[key] = step.case
            lacks_times |= step.case.reason == NOBODY_LOOKED != case.reason
            alerts += (_alert(rule, key, sla, step.case, finding, evidence, blocking) for finding in step.findings)
            if step.needs_times:
                needs_times_of.update(rule.tasks if key == SHARED else [key])
        after[rule.name] = replace(sla, cases=cases)
    alerts.sort(key=lambda alert: (alert.event == Event.RECOVERY, alert.deadline))
    return Verdict(after, alerts, next_look(plan, after), _with_gates(plan, needs_times_of), lacks_times)


def judge_forecasts(
    plan: Plan, run: Run, progress: Mapping[str, Progress], snapshot: Snapshot, forecasts: Forecasts
) -> Verdict:
    """
    Warn of each miss that has become as likely as its SLA asks.

    :param snapshot: The latest that has been judged, which can be newer than the forecasts.
    """
    evidence = Evidence(plan, run, snapshot, Times.NOTHING)
    after, alerts = dict(progress), []
    for (name, key), forecast in forecasts.items():
        rule, sla = plan.by_name[name], after[name]
        case = sla.cases[key]
        if not (case.deadline and wants_forecast(case, evidence.now) and forecast.probability >= rule.predict):
            continue
        case = replace(case, expected_at=case.deadline + timedelta(seconds=round(forecast.lateness)))
        assert case.deadline is not None
        after[name] = replace(sla, cases={**sla.cases, key: case})
        watched = (one for task_id in (rule.tasks if key == SHARED else [key]) for one in evidence.instances(task_id))
        finding = Finding(
            Event.WARNING, Reason.PREDICTED, case.deadline, [one for one in watched if one.state not in ENDED]
        )
        alert = replace(
            _alert(rule, key, sla, case, finding, evidence, BlockingTasks(evidence)),
            blocking=_states(one for one in snapshot.tasks.get(forecast.head, ()) if one.state not in ENDED),
            expected_at=case.expected_at,
            probability=forecast.probability,
        )
        zone = plan.timezone if sla.timezone is None else sla.timezone
        text = f"{alert.dag_id}: {forecast_in_words(alert, forecast, zone)} Run {alert.run_id}."
        alerts.append(replace(alert, summary=text))
    return Verdict(after, alerts, next_look(plan, after), frozenset())


def wants_forecast(case: Case, now: datetime) -> bool:
    is_open = case.outcome == Outcome.PENDING and case.expected_at is None
    return is_open and case.deadline is not None and now < case.deadline


def tasks_to_read(plan: Plan, progress: Mapping[str, Progress]) -> tuple[frozenset[str], frozenset[str]]:
    """Return the undecided tasks; and those with their ancestors, which an alert needs to name what blocks them."""
    if plan.companion_of and plan.companion_of.fail_fast:
        return frozenset(plan.upstream), frozenset(plan.upstream)
    undecided = _with_gates(plan, undecided_tasks(plan, progress))
    return undecided, frozenset(reachable(undecided, plan.upstream))


def undecided_tasks(plan: Plan, progress: Mapping[str, Progress]) -> frozenset[str]:
    return frozenset(
        task_id
        for rule in plan.rules
        for key, case in progress[rule.name].cases.items()
        if not case.closed
        for task_id in (rule.tasks if key == SHARED else [key])
    )


def _with_gates(plan: Plan, task_ids: Collection[str]) -> frozenset[str]:
    return frozenset(task_ids) | {gate for task_id, gate in plan.loop_gates.items() if task_id in task_ids}


def _step(rule: Rule, key: str, sla: Progress, case: Case, evidence: Evidence) -> Step:
    if case.outcome == Outcome.UNKNOWN:
        return judge_without_deadline(rule, case, evidence)
    if (limit := sla.limit_of(case)) is None:
        return judge_shared_deadline(rule, sla.warn_before, case, evidence)
    return judge_task_clock(rule, key, Limit(limit, sla.during), sla.warn_before, case, evidence)


def _alert(
    rule: Rule, key: str, sla: Progress, case: Case, finding: Finding, evidence: Evidence, blocking: BlockingTasks
) -> SlaAlert:
    run, watched = evidence.run, evidence.plan.companion_of
    alert = SlaAlert(
        name=rule.name,
        dag_id=watched.dag_id if watched else run.dag_id,
        run_id=run.run_id,
        event=finding.event,
        reason=finding.reason,
        deadline=finding.deadline,
        noticed_at=evidence.now,
        tasks=_states(finding.instances),
        blocking=_states(blocking.of(finding.instances)),
        alert_id=identify(run, rule.name, key, *_what_is_told(finding)),
        incident_id=identify(run, rule.name, key),
        summary="",
        url=run.url,
        reminder=finding.reminder,
        limit=case.learned.duration if case.learned else None,
        basis=case.learned.basis if case.learned else None,
    )
    return replace(
        alert,
        summary=summary_of(alert, rule, sla, case, evidence.plan.timezone if sla.timezone is None else sla.timezone),
    )


def _what_is_told(finding: Finding) -> list[str]:
    if finding.event == Event.WARNING and finding.reason in (Reason.UNVERIFIED, Reason.PREDICTED):
        return [finding.reason]
    return [finding.event, str(finding.reminder)] if finding.reminder else [finding.event]


def _states(instances: Iterable[Instance]) -> tuple[TaskState, ...]:
    ordered = sorted(instances, key=lambda instance: (instance.task_id, instance.map_index))
    return tuple(TaskState(one.task_id, one.map_index, one.state, one.start, one.end) for one in ordered)
