"""
The one function that decides lateness: here is an SLA's deadline, here is the evidence, what is the outcome?

The rules:

1. A miss needs proof: an exact end after the deadline, a duration that cannot have fitted, a run that started after
   the deadline, or a read requested at or after the deadline that shows outstanding work. An end on the deadline is in
   time.
2. Work that is first seen done after its deadline waits for its exact times. Where there are none, it is met up to
   ``GRACE`` after the deadline. After that it is unknown, with an ``unverified`` warning.
3. A failure is a miss at once, a miss at the deadline, or void, as ``if_failed`` says. ``if_skipped`` says the same of
   work that was all skipped.
4. A check warns at most once, misses at most once and recovers at most once, in that order. Beside those it can have
   one prediction before the miss, and reminders after it.
5. After a miss a check stays open until the work ends, to learn how late it was.
6. Only a pending outcome ever changes. The exception is an SLA with no deadline, whose work can still fail.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import NamedTuple

from sla_triggers.facts.snapshot import ENDED, Instance
from sla_triggers.forecast.replay import Forecast
from sla_triggers.judge.alert import SlaAlert, TaskState, WorkNames
from sla_triggers.judge.deadline import LEARNING, Check, Deadline, tasks_of_check
from sla_triggers.judge.evidence import NOBODY_LOOKED, Evidence
from sla_triggers.judge.many_tasks import with_checks_to_judge, with_fewest_checks
from sla_triggers.judge.no_deadline import judge_while_learning, judge_without_deadline
from sla_triggers.judge.reminders import is_reminder_due, with_reminder
from sla_triggers.judge.shared_deadline import judge_shared_deadline
from sla_triggers.judge.steps import Finding, Step
from sla_triggers.judge.summary import forecast_in_words, summary_of
from sla_triggers.judge.task_clock import judge_task_clock
from sla_triggers.spec.business_hours import Limit
from sla_triggers.spec.choices import Event, Outcome, Reason
from sla_triggers.spec.plan import Rule


class Verdict(NamedTuple):
    deadline: Deadline
    alerts: Sequence[SlaAlert]
    #: Tasks whose exact times would decide a check that was left as it was. Empty unless the caller can get such times.
    needs_times_of: Collection[str] = ()
    #: True if a check was given up as unknown, and exact times might have decided it.
    lacks_times: bool = False


def judge(rule: Rule, deadline: Deadline, evidence: Evidence, about: WorkNames) -> Verdict:
    if deadline.awaits_history:
        return Verdict(deadline, ())
    deadline = with_checks_to_judge(deadline, evidence)
    sends_reminders = is_reminder_due(deadline, evidence)
    checks, open_misses = dict(deadline.checks), set(deadline.open_misses)
    alerts: list[SlaAlert] = []
    needs_times_of: set[str] = set()
    lacks_times = False
    for key, previous in deadline.checks.items():
        if previous.closed:
            continue
        step = _judge_check(rule, key, deadline, previous, evidence)
        if sends_reminders:
            step = with_reminder(rule, key, deadline, step, evidence)
        checks[key] = step.check
        alerts += (_alert(rule, key, deadline, step.check, finding, evidence, about) for finding in step.findings)
        if any(finding.event == Event.RECOVERY for finding in step.findings):
            open_misses.discard(key)
        elif step.check.outcome == Outcome.MISSED:
            open_misses.add(key)
        if step.needs_times:
            needs_times_of.update(tasks_of_check(rule, key))
        if step.check.reason == NOBODY_LOOKED and previous.reason != NOBODY_LOOKED:
            lacks_times = True
    judged = deadline.replace(checks=checks, open_misses=frozenset(open_misses))
    return Verdict(with_fewest_checks(rule, judged), alerts, needs_times_of, lacks_times)


def judge_forecast(
    rule: Rule, deadline: Deadline, key: str, forecast: Forecast, evidence: Evidence, about: WorkNames
) -> Verdict:
    """Warn of a miss that has become as likely as its SLA asks. The evidence can be newer than the forecast."""
    check = deadline.checks[key]
    if not (check.due_at and wants_forecast(check, evidence.now) and forecast.probability >= rule.predict):
        return Verdict(deadline, ())
    unfinished = _unfinished(evidence.work_of(tasks_of_check(rule, key)))
    finding = Finding(Event.WARNING, Reason.PREDICTED, check.due_at, unfinished)
    check = check.replace(expected_at=check.due_at + timedelta(seconds=round(forecast.lateness)))
    alert = replace(
        _alert(rule, key, deadline, check, finding, evidence, about),
        blocking=_task_states(_unfinished(evidence.snapshot.tasks.get(forecast.head, ()))),
        expected_at=check.expected_at,
        probability=forecast.probability,
    )
    alert = replace(alert, summary=forecast_in_words(alert, forecast, about))
    return Verdict(deadline.replace(checks={**deadline.checks, key: check}), [alert])


def wants_forecast(check: Check, now: datetime) -> bool:
    is_open = check.outcome == Outcome.PENDING and check.expected_at is None
    return is_open and check.due_at is not None and now < check.due_at


def _judge_check(rule: Rule, key: str, deadline: Deadline, check: Check, evidence: Evidence) -> Step:
    if check.outcome == Outcome.UNKNOWN:  # An open check is unknown only if its due time could not be worked out.
        return judge_without_deadline(rule, deadline, check, evidence)
    if check.is_learning and check.outcome == Outcome.PENDING:
        return judge_while_learning(rule, key, deadline, check, evidence)
    if (limit := deadline.limit_of(check)) is None:
        return judge_shared_deadline(rule, deadline, check, evidence)
    return judge_task_clock(rule, key, Limit(limit, deadline.during), deadline, check, evidence)


def _alert(
    rule: Rule, key: str, deadline: Deadline, check: Check, finding: Finding, evidence: Evidence, about: WorkNames
) -> SlaAlert:
    instances = () if evidence.whole else finding.instances
    alert = SlaAlert(
        name=rule.name,
        dag_id=about.dag_id,
        run_id=about.run_id,
        event=finding.event,
        reason=finding.reason,
        deadline=finding.due_at,
        noticed_at=evidence.now,
        tasks=_task_states(instances),
        blocking=_task_states(evidence.blocking.of(instances)),
        alert_id=deadline.id_of(key, *_alert_id_parts(finding)),
        incident_id=deadline.id_of(key),
        summary="",
        url=about.url,
        asset=about.asset,
        reminder=finding.reminder,
        limit=check.learned.duration if check.learned else None,
        basis=_basis_of(check),
        timezone=about.zone,
    )
    return replace(alert, summary=summary_of(alert, rule, deadline, check, evidence, about))


def _basis_of(check: Check) -> str | None:
    if check.learned:
        return check.learned.basis
    return LEARNING if check.is_learning else None


def _alert_id_parts(finding: Finding) -> list[str]:
    """Return what sets this alert's id apart from those of the check's other alerts."""
    if finding.event == Event.WARNING and finding.reason in (Reason.UNVERIFIED, Reason.PREDICTED):
        return [finding.reason]
    return [finding.event, str(finding.reminder)] if finding.reminder else [finding.event]


def _task_states(instances: Iterable[Instance]) -> tuple[TaskState, ...]:
    ordered = sorted(instances, key=lambda instance: (instance.task_id, instance.map_index))
    return tuple(TaskState(task.task_id, task.map_index, task.state, task.start, task.end) for task in ordered)


def _unfinished(instances: Iterable[Instance]) -> list[Instance]:
    return [instance for instance in instances if instance.state not in ENDED]
