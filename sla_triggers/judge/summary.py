"""The text that tells a person what an alert is about: the culprit first, then the deadline."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta

from sla_triggers.facts.snapshot import ENDED, FAILED, UNSTARTED
from sla_triggers.forecast.replay import Forecast
from sla_triggers.judge.alert import SlaAlert, TaskState, WorkNames
from sla_triggers.judge.deadline import LEARNING, NOT_MET_WHILE_LEARNING, Check, Deadline, Finish
from sla_triggers.judge.evidence import LOOPING, NO_DEADLINE, Evidence
from sla_triggers.spec.choices import Event, Outcome, Reason, Since, Until
from sla_triggers.spec.plan import DEFAULT_CONN_ID, Rule
from sla_triggers.text.durations import format_duration, format_local, format_rounded
from sla_triggers.text.names import short_list

_SENSOR_WAITS = "is still waiting"
_STATE_IN_WORDS = {
    None: "has not started",
    "running": "is still running",
    "scheduled": "is waiting for a slot",
    "queued": "is queued",
    "deferred": "is deferred",
    "up_for_retry": "is waiting to retry",
    "up_for_reschedule": _SENSOR_WAITS,
    LOOPING: "is in a loop that has not ended",
}
_PLURAL = {"is": "are", "has": "have", "was": "were", "holds": "hold"}
_MOST_NAMED = 3
_NO_RUN = "the run does not exist, so the DAG may be paused or held back by max_active_runs"


def summary_of(
    alert: SlaAlert, rule: Rule, deadline: Deadline, check: Check, evidence: Evidence, about: WorkNames
) -> str:
    if about.update:
        return f"{_describe_update(alert, rule, check, evidence, about.update)}. {_describe_sla(alert, check)}"
    if alert.reason == Reason.UNVERIFIED:
        return _with_dag_and_run(alert, _describe_unverified(alert, rule, check))
    sla_text = f'SLA "{alert.name}" is not met.' if check.unverified_at else _describe_sla(alert, check)
    if not alert.tasks:
        state = _describe_run(alert)
    elif alert.event == Event.RECOVERY:
        state = _describe_recovery(alert, rule, check)
    else:
        state = _describe_culprit(alert, rule, deadline, check, evidence)
    return _with_dag_and_run(alert, f"{state}. {sla_text}")


def _describe_sla(alert: SlaAlert, check: Check) -> str:
    if check.outcome == Outcome.VOID:
        return f'That closes the warning about SLA "{alert.name}".'
    return deadline_in_words(alert)


def _with_dag_and_run(alert: SlaAlert, text: str) -> str:
    return f"{alert.dag_id}: {text}" + (f" Run {alert.run_id}." if alert.run_id else "")


def _describe_run(alert: SlaAlert) -> str:
    if alert.event == Event.RECOVERY:
        return "a run has now succeeded"
    return _NO_RUN if alert.reason == Reason.NO_RUN else "the run has not succeeded"


def _describe_update(alert: SlaAlert, rule: Rule, check: Check, evidence: Evidence, work: str) -> str:
    if check.outcome == Outcome.VOID:
        return f"{work} was skipped"
    if check.finish:
        return f"{work} was {'updated' if alert.asset else 'done'} {_describe_margin(check.finish)}"
    if rule.since == Since.LAST_UPDATE:
        age = format_rounded(evidence.now - evidence.run_start)
        return f"{work} has had no {'update' if alert.asset else 'success'} for {age}"
    return f"{work} is not ready"


def _describe_unverified(alert: SlaAlert, rule: Rule, check: Check) -> str:
    if alert.event == Event.RECOVERY:
        return f'the work has ended, which closes the warning about SLA "{alert.name}".'
    if check.unverified_at:
        why = check.reason if check.outcome == Outcome.UNKNOWN else NO_DEADLINE
        return f'SLA "{alert.name}" is not watched, because {why}. Correct its template or function.'
    advice = f"Look at the run. With the Connection {DEFAULT_CONN_ID}, a watcher can usually tell."
    unseen = _clause(
        _last_tasks(alert.tasks, rule), f"{rule.until} while nobody was looking, and Airflow gives no exact time"
    )
    return f"{unseen}. {deadline_in_words(alert)} {advice}"


def forecast_in_words(alert: SlaAlert, forecast: Forecast, about: WorkNames) -> str:
    assert alert.expected_at is not None
    behind, own_dag = forecast.behind, "" if about.update else f"{alert.dag_id}/"
    if behind is None:
        head = forecast.head.removeprefix(own_dag)
        why = f"no task is slower than usual, but too little time is left for {head} and what follows it"
    else:
        taken, usual = timedelta(seconds=behind.seconds), timedelta(seconds=behind.usual)
        doing = {"running": "has run for", "ended": "took", "waiting": "has waited to start for"}[behind.state]
        excess = f"{format_rounded(taken - usual)} more than its usual {format_rounded(usual)}"
        why = f"{behind.task_id.removeprefix(own_dag)} {doing} {format_rounded(taken)}, {excess}"
    chance = f"{min(forecast.probability, 0.99):.0%} likely to be late"
    expected_at = format_local(alert.expected_at, alert.timezone)
    expected = f"{about.update or 'the work'} is {chance}, and is expected at {expected_at}"
    text = f"{why}. Forecast: {expected}. {deadline_in_words(alert)}"
    return text if about.update else _with_dag_and_run(alert, text)


def deadline_in_words(alert: SlaAlert) -> str:
    if alert.basis == LEARNING:
        state = "has recovered" if alert.event == Event.RECOVERY else NOT_MET_WHILE_LEARNING
        return f'SLA "{alert.name}" {state}.'
    if alert.limit and alert.event != Event.RECOVERY:
        return f"{_describe_deadline(alert)} Its limit, {format_duration(alert.limit)}, is {alert.basis}."
    return _describe_deadline(alert)


def _describe_deadline(alert: SlaAlert) -> str:
    subject, due = f'SLA "{alert.name}"', format_local(alert.deadline, alert.timezone)
    if alert.event == Event.RECOVERY and alert.reason == Reason.PREDICTED:
        return f"{subject} is met after all; it was due at {due}."
    if alert.event == Event.RECOVERY:
        return f"{subject} has recovered; its deadline {'was' if alert.deadline <= alert.noticed_at else 'is'} {due}."
    if alert.reason == Reason.UNVERIFIED:
        return f"{subject} may have missed its deadline, {due}."
    if alert.noticed_at < alert.deadline:
        return f"{subject} is due in {format_rounded(alert.deadline - alert.noticed_at)}, at {due}."
    if alert.event == Event.WARNING or alert.reason == Reason.SKIPPED:
        return f"{subject} is not met, as of {due}."
    return f"{subject} missed its deadline, {due}."


def _describe_recovery(alert: SlaAlert, rule: Rule, check: Check) -> str:
    # A mapped task that had not expanded at the miss was late as a whole, under the map index -1.
    were_late = [
        task for task in alert.tasks if {(task.task_id, task.map_index), (task.task_id, -1)} & check.late_instances
    ]
    tasks = _last_tasks(were_late or alert.tasks, rule)
    if check.is_skipped:
        return _clause(tasks, "was skipped")
    if alert.reason in (Reason.FAILED, Reason.SKIPPED) or not check.finish:
        return _clause(tasks, "has now succeeded" if rule.until == Until.FINISHED else "has now started")
    verb = f"{rule.until}" if check.finish.exact else f"was seen {rule.until}"
    return _clause(tasks, f"{verb} {_describe_margin(check.finish)}")


def _describe_margin(finish: Finish) -> str:
    side = "after" if finish.margin < timedelta(0) else "before"
    return f"{format_rounded(finish.margin)} {side} the deadline"


def _last_tasks(tasks: Sequence[TaskState], rule: Rule) -> Sequence[TaskState]:
    """Of a whole run, the last tasks say more than the first few in the alphabet."""
    return [task for task in tasks if task.task_id in rule.decisive] or tasks


def _describe_culprit(alert: SlaAlert, rule: Rule, deadline: Deadline, check: Check, evidence: Evidence) -> str:
    tasks = alert.tasks
    if alert.reason == Reason.NO_RUN:
        return _NO_RUN
    if alert.reason == Reason.SKIPPED:
        return _clause(tasks, "was skipped")
    if alert.reason == Reason.FAILED:
        return _describe_failure(alert)
    has_unfinished = any(task.state not in ENDED for task in tasks)
    if has_unfinished and (rule.until == Until.FINISHED or any(task.state in UNSTARTED for task in tasks)):
        return _describe_unfinished(alert, deadline, check, evidence)
    if alert.event == Event.WARNING and any(task.state in FAILED for task in tasks):
        return _describe_failure(alert)  # With if_failed="wait", a warning can come after a failure.
    moments = [task.end_date if rule.until == Until.FINISHED else task.start_date for task in tasks]
    done_at = max(filter(None, moments), default=alert.deadline)
    how_late = f"{format_rounded(done_at - alert.deadline)} late" if done_at > alert.deadline else "late"
    return _clause(_last_tasks(tasks, rule), f"{rule.until} {how_late}")


def _describe_failure(alert: SlaAlert) -> str:
    roots = sorted({task for task in (*alert.blocking, *alert.tasks) if task.state == "failed"}, key=_name)
    cannot_run = [task for task in alert.tasks if task.state == "upstream_failed"]
    if roots:
        return _clause(roots, "failed") + (f", so {_names(cannot_run)} cannot run" if cannot_run else "")
    if cannot_run:
        return _clause(cannot_run, "cannot run, because a task upstream failed")
    return f"the run failed before {_names(alert.tasks)} could finish"


def _describe_unfinished(alert: SlaAlert, deadline: Deadline, check: Check, evidence: Evidence) -> str:
    unfinished = [task for task in alert.tasks if task.state not in ENDED]
    blocking = [task for task in alert.blocking if task.state not in ENDED]
    # A task that is under way waits for nothing, whether or not it holds anything up.
    culprits = list(dict.fromkeys([*blocking, *(task for task in unfinished if task.state)])) or unfinished
    by_activity: dict[str, list[TaskState]] = defaultdict(list)
    for task in culprits:
        by_activity[_activity_of(task, evidence)].append(task)
    clauses = []
    for doing, tasks in by_activity.items():
        first = tasks[0]
        is_between_tries = first.state == "up_for_retry"
        detail = _which_try(first, evidence) if is_between_tries else _how_long(first, alert, deadline, check)
        clauses.append(_clause(tasks, doing) + detail)
    named = set(culprits)
    held_up = [task for task in unfinished if task not in named]
    text = "; ".join(clauses)
    if held_up:
        text += f", and {_conjugate('holds', culprits)} up {_names(held_up)}"
    if waiting := [task for task in culprits if task.state is None and task.task_id in evidence.depends_on_past]:
        return f"{text}. {_clause(waiting, 'has depends_on_past')}, so look at the run before"
    return text


def _activity_of(task: TaskState, evidence: Evidence) -> str:
    if task.task_id in evidence.sensors and task.state in ("running", "deferred"):
        return _SENSOR_WAITS
    return _STATE_IN_WORDS.get(task.state, f"is {task.state}".replace("_", " "))


def _which_try(task: TaskState, evidence: Evidence) -> str:
    instances = evidence.instances(task.task_id)
    tries = next((instance.tries for instance in instances if instance.map_index == task.map_index), None)
    return f" (try {tries[0]} of {tries[1]} failed)" if tries else " (its last try failed)"


def _how_long(task: TaskState, alert: SlaAlert, deadline: Deadline, check: Check) -> str:
    now = alert.noticed_at
    if (limit := deadline.limit_of(check)) and not deadline.during:
        return f" after {format_rounded(now - alert.deadline + limit)}"
    seen_at = None
    if observed := check.observed.get(task.task_id):
        seen_at = observed.since
        if task.state == "up_for_reschedule":  # A sensor changes state at each poke, and Airflow overwrites its start.
            seen_at = observed.started_by or observed.since
    if task.start_date and task.state not in UNSTARTED and (seen_at is None or task.start_date <= seen_at):
        return f" after {format_rounded(now - task.start_date)}"
    return f" after at least {format_rounded(now - seen_at)}" if seen_at and seen_at < now else ""


def _clause(tasks: Sequence[TaskState], predicate: str) -> str:
    return f"{_names(tasks)} {_conjugate(predicate, tasks)}"


def _conjugate(predicate: str, tasks: Sequence[TaskState]) -> str:
    if len(tasks) <= 1:
        return predicate
    verb, _, rest = predicate.partition(" ")
    return f"{_PLURAL.get(verb, verb)} {rest.replace('its ', 'their ')}".strip()


def _names(tasks: Sequence[TaskState]) -> str:
    return short_list([_name(task) for task in tasks], _MOST_NAMED)


def _name(task: TaskState) -> str:
    return task.task_id + (f"[{task.map_index}]" if task.map_index >= 0 else "")
