"""A monitor's promises, results and carried state as JSON."""

from __future__ import annotations

from datetime import timedelta
from typing import Any

from sla_triggers.formats.alert import dump_cause, load_cause
from sla_triggers.formats.calendars import dump_business_hours, dump_time_of_day, load_business_hours, load_time_of_day
from sla_triggers.formats.fields import dump_duration, dump_instant, load_duration, load_instant, without_empty
from sla_triggers.formats.progress import dump_expectation, dump_progress, load_expectation, load_progress
from sla_triggers.formats.settings import dump_settings, load_settings
from sla_triggers.model.alert import hashed
from sla_triggers.model.business_hours import Limit
from sla_triggers.model.choices import IfFailed, IfSkipped, Outcome, Since, Until
from sla_triggers.model.progress import Case, Finish
from sla_triggers.model.promise import (
    Duty,
    DutyKey,
    MonitorState,
    OpenWarning,
    Promise,
    Result,
    SharedIncident,
    Subject,
)
from sla_triggers.model.time_of_day import TimeOfDay

#: Of the deadlines that are yet to come, a record lists this many of the nearest.
_MOST_UPCOMING = 500


def dump_promise(promise: Promise) -> dict[str, Any]:
    due = promise.due
    return {
        "name": promise.name,
        "time_of_day": dump_time_of_day(due) if isinstance(due, TimeOfDay) else None,
        "within": dump_duration(due.duration) if isinstance(due, Limit) else None,
        "during": dump_business_hours(due.during) if isinstance(due, Limit) and due.during else None,
        "dags": list(promise.dags),
        "tasks": list(promise.tasks),
        "assets": list(promise.assets),
        "since": promise.since and promise.since.value,
        "until": promise.until.value,
        "if_failed": promise.if_failed.value,
        "if_skipped": promise.if_skipped.value,
        "warn_before": dump_duration(promise.warn_before),
    } | dump_settings(promise)


def load_promise(stored: Any) -> Promise:
    due: Limit | TimeOfDay
    if stored["time_of_day"]:
        due = load_time_of_day(stored["time_of_day"])
    else:
        due = Limit(timedelta(seconds=stored["within"]), stored["during"] and load_business_hours(stored["during"]))
    return Promise(
        name=stored["name"],
        due=due,
        dags=tuple(stored["dags"]),
        tasks=tuple(stored["tasks"]),
        assets=tuple(stored["assets"]),
        since=stored["since"] and Since(stored["since"]),
        until=Until(stored["until"]),
        if_failed=IfFailed(stored["if_failed"]),
        if_skipped=IfSkipped(stored["if_skipped"]),
        warn_before=load_duration(stored["warn_before"]),
        **load_settings(stored),
    )


def dump_results(state: MonitorState) -> list[dict[str, Any]]:
    """
    What has been decided in this run of the monitor, what is late or at risk now, and what is due next.

    A miss that is still open when the run ends is left to the next run's record, so that it is counted once.
    """
    urgent, upcoming = [], []
    for duty in () if state.is_over else state.duties.values():
        result = Result.of(duty, state.promises[duty.key.sla])
        if (duty.open_cases or result.case.expected_at) and not duty.is_reported:
            urgent.append(result)
        elif result.case.outcome == Outcome.PENDING and result.case.deadline:
            upcoming.append(result)
    upcoming.sort(key=lambda one: one.case.deadline or one.key.origin)
    return [_dump_result(one, closed=True) for one in state.results] + [
        _dump_result(one, closed=False) for one in urgent + upcoming[:_MOST_UPCOMING]
    ]


def _dump_result(result: Result, *, closed: bool) -> dict[str, Any]:
    key, case = result.key, result.case
    finish = case.finish if closed else None
    return (
        {
            "name": key.sla,
            "dag_id": None if key.subject.is_asset else key.subject.name,
            "asset": key.subject.name if key.subject.is_asset else None,
            "run_id": result.run_id,
            "counted_from": dump_instant(key.origin),
            "outcome": case.outcome.value,
            "reason": case.reason,
            "deadline": dump_instant(case.deadline),
            "finished_at": dump_instant(finish.at) if finish else None,
            "finish_is_exact": finish.exact if finish else None,
            "closed": closed,
        }
        | dump_expectation(case)
        | without_empty(
            {"labels": dict(result.labels), "target": result.target, "cause": result.cause and dump_cause(result.cause)}
        )
    )


def _load_result(stored: Any) -> Result:
    subject = Subject(stored["asset"] or stored["dag_id"], stored["asset"] is not None)
    deadline, finished_at = load_instant(stored["deadline"]), load_instant(stored["finished_at"])
    finish = Finish(deadline, finished_at, stored["finish_is_exact"]) if finished_at else None
    case = Case(Outcome(stored["outcome"]), stored["reason"], deadline, finish, closed=True, **load_expectation(stored))
    key = DutyKey(stored["name"], subject, load_instant(stored["counted_from"]))
    cause = load_cause(stored["cause"]) if "cause" in stored else None
    return Result(key, stored["run_id"], case, stored.get("labels", {}), stored.get("target"), cause)


def dump_carried(state: MonitorState) -> dict[str, Any]:
    return {
        "read_until": dump_instant(state.read_until),
        "promises": list(map(dump_promise, state.promises.values())),
        "first_seen": [[sla, *subject, dump_instant(at)] for (sla, subject), at in state.first_seen.items()],
        "duties": list(map(_dump_duty, state.duties.values())),
        "decided": [[_dump_key(key), run_id, dump_instant(at)] for key, (run_id, at) in state.decided.items()],
        "incidents": [[cause, one.incident_id, dict(one.members)] for cause, one in state.incidents.items()],
        "warned_of": sorted(state.warned_of),
        "closed_warnings": state.closed_warnings,
        "open_warnings": [list(state.warned_of[key]) for key in sorted(state.warned_of)],
    }


def load_monitor(stored: Any) -> MonitorState:
    state = MonitorState(
        results=[_load_result(one) for one in stored["results"] if one["closed"]], is_over=stored["is_over"]
    )
    if carried := stored.get("carried"):  # The XCom leaves it out.
        state.read_until = load_instant(carried["read_until"])
        state.promises = {one["name"]: load_promise(one) for one in carried["promises"]}
        state.first_seen = {
            (sla, Subject(name, is_asset)): load_instant(at) for sla, name, is_asset, at in carried["first_seen"]
        }
        state.duties = {duty.key: duty for duty in map(_load_duty, carried["duties"])}
        state.decided = {_load_key(key): (run_id, load_instant(at)) for key, run_id, at in carried["decided"]}
        state.incidents = {cause: SharedIncident(*rest) for cause, *rest in carried["incidents"]}
        state.closed_warnings = carried.get("closed_warnings", 0)
        # Format 2 did not keep whom a warning was for, or its id.
        warnings = carried.get("open_warnings") or [(None, hashed(key)) for key in carried["warned_of"]]
        state.warned_of = {key: OpenWarning(*one) for key, one in zip(carried["warned_of"], warnings, strict=True)}
    return state


def _dump_key(key: DutyKey) -> list[Any]:
    return [key.sla, key.subject.name, key.subject.is_asset, dump_instant(key.origin), key.run_id]


def _load_key(stored: Any) -> DutyKey:
    sla, name, is_asset, origin, run_id = stored
    return DutyKey(sla, Subject(name, is_asset), load_instant(origin), run_id)


def _dump_duty(duty: Duty) -> dict[str, Any]:
    return {
        "key": _dump_key(duty.key),
        "progress": dump_progress(duty.progress),
        "run_id": duty.run_id,
        "has_successor": duty.has_successor,
        "open_cases": sorted(duty.open_cases),
        "is_reported": duty.is_reported,
        "cause": duty.cause and dump_cause(duty.cause),
    }


def _load_duty(stored: Any) -> Duty:
    return Duty(
        key=_load_key(stored["key"]),
        progress=load_progress(stored["progress"]),
        run_id=stored["run_id"],
        has_successor=stored["has_successor"],
        open_cases=frozenset(stored["open_cases"]),
        is_reported=stored["is_reported"],
        cause=stored["cause"] and load_cause(stored["cause"]),
    )
