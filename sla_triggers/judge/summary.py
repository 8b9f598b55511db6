"""The text that tells a person what an alert is about: the culprit first, then the deadline."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta

from sla_triggers.facts.snapshot import ENDED, UNSTARTED
from sla_triggers.forecast.replay import Forecast
from sla_triggers.judge.alert import About, SlaAlert, TaskState
from sla_triggers.judge.deadline import Check, Deadline
from sla_triggers.judge.evidence import LOOPING, NO_DEADLINE, Evidence
from sla_triggers.spec.choices import Event, Outcome, Reason, Since, Until
from sla_triggers.spec.plan import DEFAULT_CONN_ID, Rule
from sla_triggers.text.durations import ZoneKey, format_duration, format_local
from sla_triggers.text.names import short_list

_DOING = {
    None: "has not started",
    "running": "is still running",
    "scheduled": "is waiting for a slot",
    "queued": "is queued",
    "deferred": "is deferred",
    "up_for_retry": "is waiting to retry",
    "up_for_reschedule": "is waiting for its next poke",
    LOOPING: "is in a loop that has not ended",
}
_PLURAL = {"is": "are", "has": "have", "was": "were", "holds": "hold"}
_MOST_NAMED = 3
_NO_RUN = "the run does not exist, so the DAG may be paused or held back by max_active_runs"


def summary_of(alert: SlaAlert, rule: Rule, deadline: Deadline, check: Check, evidence: Evidence, about: About) -> str:
    zone = zone_of_summary(deadline, about)
    if about.update:
        return f"{_state_of_update(alert, rule, check, evidence, about.update)}. {_standing(alert, check, zone)}"
    if alert.reason == Reason.UNVERIFIED:
        return _in_run(alert, _unverified(alert, rule, check, zone))
    standing = f'SLA "{alert.name}" is not met.' if check.unverified_at else _standing(alert, check, zone)
    culprit = _culprit(alert, rule, deadline, check, evidence) if alert.tasks else _whole_run(alert)
    return _in_run(alert, f"{culprit}. {standing}")


def zone_of_summary(deadline: Deadline, about: About) -> ZoneKey:
    return about.zone if deadline.timezone is None else deadline.timezone


def _standing(alert: SlaAlert, check: Check, zone: ZoneKey) -> str:
    if check.outcome == Outcome.VOID:
        return f'That closes the warning about SLA "{alert.name}".'
    return deadline_in_words(alert, zone)


def _in_run(alert: SlaAlert, text: str) -> str:
    return f"{alert.dag_id}: {text}" + (f" Run {alert.run_id}." if alert.run_id else "")


def _whole_run(alert: SlaAlert) -> str:
    if alert.event == Event.RECOVERY:
        return "a run has now succeeded"
    return _NO_RUN if alert.reason == Reason.NO_RUN else "the run has not succeeded"


def _state_of_update(alert: SlaAlert, rule: Rule, check: Check, evidence: Evidence, work: str) -> str:
    if check.outcome == Outcome.VOID:
        return f"{work} was skipped"
    if check.finish:
        side = "after" if check.finish.margin < timedelta(0) else "before"
        return f"{work} was {'updated' if alert.asset else 'done'} {rounded(check.finish.margin)} {side} the deadline"
    if rule.since == Since.LAST_UPDATE:
        age = rounded(evidence.now - evidence.run_start)
        return f"{work} has had no {'update' if alert.asset else 'success'} for {age}"
    return f"{work} is not ready"


def _unverified(alert: SlaAlert, rule: Rule, check: Check, zone: ZoneKey) -> str:
    if alert.event == Event.RECOVERY:
        return f'the work has ended, which closes the warning about SLA "{alert.name}".'
    if check.unverified_at:
        why = check.reason if check.outcome == Outcome.UNKNOWN else NO_DEADLINE
        return f'SLA "{alert.name}" is not watched, because {why}. Correct its template or function.'
    advice = f"Look at the run. With the Connection {DEFAULT_CONN_ID}, a watcher can usually tell."
    last = [task for task in alert.tasks if task.task_id in rule.decisive] or alert.tasks
    unseen = _say(last, f"{rule.until} while nobody was looking, and Airflow gives no exact time")
    return f"{unseen}. {deadline_in_words(alert, zone)} {advice}"


def forecast_in_words(alert: SlaAlert, forecast: Forecast, about: About, zone: ZoneKey) -> str:
    assert alert.expected_at is not None
    behind = forecast.behind
    if behind is None:
        why = f"no task is slow, but from {forecast.head} on there is too much left to do"
    else:
        taken, usual = (timedelta(seconds=one) for one in (behind.seconds, behind.usual))
        doing = {"running": "has run for", "ended": "took", "waiting": "has waited to start for"}[behind.state]
        why = (
            f"{behind.task_id} {doing} {rounded(taken)}, {rounded(taken - usual)} more than its usual {rounded(usual)}"
        )
    chance = f"{min(forecast.probability, 0.99):.0%} likely to be late"
    expected = f"{about.update or 'the work'} is {chance}, and is expected at {format_local(alert.expected_at, zone)}"
    text = f"{why}. Forecast: {expected}. {deadline_in_words(alert, zone)}"
    return text if about.update else _in_run(alert, text)


def deadline_in_words(alert: SlaAlert, zone: ZoneKey) -> str:
    if alert.limit and alert.event != Event.RECOVERY:
        return f"{_deadline(alert, zone)} Its limit, {format_duration(alert.limit)}, is {alert.basis}."
    return _deadline(alert, zone)


def _deadline(alert: SlaAlert, zone: ZoneKey) -> str:
    subject, due = f'SLA "{alert.name}"', format_local(alert.deadline, zone)
    if alert.event == Event.RECOVERY and alert.reason == Reason.PREDICTED:
        return f"{subject} is met after all; it was due at {due}."
    if alert.event == Event.RECOVERY:
        return f"{subject} has recovered; its deadline {'was' if alert.deadline <= alert.noticed_at else 'is'} {due}."
    if alert.reason == Reason.UNVERIFIED:
        return f"{subject} may have missed its deadline, {due}."
    if alert.noticed_at < alert.deadline:
        return f"{subject} is due in {rounded(alert.deadline - alert.noticed_at)}, at {due}."
    if alert.event == Event.WARNING or alert.reason == Reason.SKIPPED:
        return f"{subject} is not met, as of {due}."
    return f"{subject} missed its deadline, {due}."


def _culprit(alert: SlaAlert, rule: Rule, deadline: Deadline, check: Check, evidence: Evidence) -> str:
    tasks: Sequence[TaskState] = alert.tasks
    if alert.event == Event.RECOVERY:
        # A mapped task that had not expanded at the miss was late as a whole.
        tasks = [
            one for one in tasks if {(one.task_id, one.map_index), (one.task_id, -1)} & check.late_instances
        ] or tasks
    # Of a whole run, the last tasks say more than the first few in the alphabet.
    last = [task for task in tasks if task.task_id in rule.decisive] or tasks
    if alert.event == Event.RECOVERY:
        if check.is_skipped:
            return _say(last, "was skipped")
        if alert.reason in (Reason.FAILED, Reason.SKIPPED) or not check.finish:
            return _say(last, f"has now {'succeeded' if rule.until == Until.FINISHED else 'started'}")
        gap = f"{rounded(check.finish.margin)} {'after' if check.finish.margin < timedelta(0) else 'before'}"
        return _say(last, f"{rule.until if check.finish.exact else f'was seen {rule.until}'} {gap} the deadline")
    if alert.reason == Reason.NO_RUN:
        return _NO_RUN
    if alert.reason == Reason.SKIPPED:
        return _say(tasks, "was skipped")
    if alert.reason == Reason.FAILED:
        return _failure(alert)
    if any(task.state not in ENDED for task in tasks) and (rule.until == Until.FINISHED or not _started_late(alert)):
        return _outstanding(alert, deadline, check, evidence)
    moments = [task.end_date if rule.until == Until.FINISHED else task.start_date for task in tasks]
    latest = max(filter(None, moments), default=alert.deadline)
    if latest > alert.deadline:
        return _say(last, f"{rule.until} {rounded(latest - alert.deadline)} late")
    return _say(last, f"{rule.until} late")


def _started_late(alert: SlaAlert) -> bool:
    return all(task.state not in UNSTARTED for task in alert.tasks)


def _failure(alert: SlaAlert) -> str:
    roots = sorted({task for task in (*alert.blocking, *alert.tasks) if task.state == "failed"}, key=_name)
    taken = [task for task in alert.tasks if task.state == "upstream_failed"]
    if roots:
        return _say(roots, "failed") + (f", so {_names(taken)} cannot run" if taken else "")
    if taken:
        return _say(taken, "cannot run, because a task upstream failed")
    return f"the run failed before {_names(alert.tasks)} could finish"


def _outstanding(alert: SlaAlert, deadline: Deadline, check: Check, evidence: Evidence) -> str:
    unfinished = [task for task in alert.tasks if task.state not in ENDED]
    blocking = [task for task in alert.blocking if task.state not in ENDED]
    # A task that is under way waits for nothing, whether or not it holds anything up.
    culprits = list(dict.fromkeys([*blocking, *(task for task in unfinished if task.state)])) or unfinished
    by_state: dict[str | None, list[TaskState]] = defaultdict(list)
    for task in culprits:
        by_state[task.state].append(task)
    clauses = [
        _say(group, _DOING.get(state, f"is {state}".replace("_", " ")))
        + (_which_try(group[0], evidence) if state == "up_for_retry" else _how_long(group, alert, deadline, check))
        for state, group in by_state.items()
    ]
    named = set(culprits)
    held_up = [task for task in unfinished if task not in named]
    text = "; ".join(clauses) + (f", and {_agree('holds', culprits)} up {_names(held_up)}" if held_up else "")
    if waiting := [task for task in by_state.get(None, ()) if task.task_id in evidence.depends_on_past]:
        return f"{text}. {_say(waiting, 'has depends_on_past')}, so look at the run before"
    return text


def _which_try(task: TaskState, evidence: Evidence) -> str:
    tries = next((one.tries for one in evidence.instances(task.task_id) if one.map_index == task.map_index), None)
    return f" (try {tries[0]} of {tries[1]} failed)" if tries else " (its last try failed)"


def _how_long(group: Sequence[TaskState], alert: SlaAlert, deadline: Deadline, check: Check) -> str:
    task, now = group[0], alert.noticed_at
    if (limit := deadline.limit_of(check)) and not deadline.during:
        return f" after {rounded(now - alert.deadline + limit)}"
    observed = check.observed.get(task.task_id)
    # A sensor changes state at each poke, and Airflow then overwrites its start.
    seen_at = observed and ((task.state == "up_for_reschedule" and observed.started_by) or observed.since)
    if task.start_date and task.state not in UNSTARTED and not (seen_at and seen_at < task.start_date):
        return f" after {rounded(now - task.start_date)}"
    return f" after at least {rounded(now - seen_at)}" if seen_at and seen_at < now else ""


def _say(tasks: Sequence[TaskState], predicate: str) -> str:
    return f"{_names(tasks)} {_agree(predicate, tasks)}"


def _agree(predicate: str, tasks: Sequence[TaskState]) -> str:
    verb, _, rest = predicate.partition(" ")
    return f"{_PLURAL.get(verb, verb)} {rest.replace('its ', 'their ')}".strip() if len(tasks) > 1 else predicate


def _names(tasks: Sequence[TaskState]) -> str:
    return short_list([_name(task) for task in tasks], _MOST_NAMED)


def _name(task: TaskState) -> str:
    return task.task_id + (f"[{task.map_index}]" if task.map_index >= 0 else "")


def rounded(duration: timedelta) -> str:
    """Two units are enough to read."""
    seconds = abs(duration.total_seconds())
    unit = 3600 if seconds >= 86400 else 60 if seconds >= 3600 else 1 if seconds >= 1 else 0.1
    return format_duration(timedelta(seconds=max(round(seconds / unit), 1) * unit))
