"""
Rewrites the JSON of formats 1 and 2 in the shape of format 3. What they lack takes its field's default.

In those formats a monitor's SLAs are "promises", its deadlines are "duties", and a deadline's checks are "cases".
Format 3 calls a monitor's deadlines "owed".
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from sla_triggers.judge.deadline import Subject
from sla_triggers.record.codec import format_of, unpack
from sla_triggers.spec.choices import Event, Since
from sla_triggers.text.ids import stable_id


def plan_in_format_3(packed: str) -> Any:
    """Unpack a plan of any format. A plan is the same in formats 3 and 4."""
    stored = unpack(packed)
    if format_of("plan", stored) >= 3:
        return stored["plan"]

    def task_ids(positions: list[int]) -> list[str]:
        return [stored["tasks"][position] for position in positions]

    monitor = stored.get("monitor", {})
    promises = {promise["name"]: promise for promise in monitor.get("promises", ())}
    rules = []
    for old in stored["rules"]:
        rule = _rule(old | promises.get(old["name"], {}))
        # These formats did not tell [] from no argument. Taking it for none loses no alert.
        unset = [event for event in Event if not old["recipients"].get(event)]
        rules.append(rule | {"tasks": task_ids(old["tasks"]), "decisive": task_ids(old["decisive"]), "unset": unset})
    upstream = dict(zip(stored["tasks"], map(task_ids, stored["upstream"]), strict=True))
    changed = {"rules": rules, "upstream": upstream, "companion_of": stored["outside"], "is_monitor": bool(monitor)}
    return stored | monitor | changed


def _rule(old: Any) -> Any:
    learned, time_of_day = old.get("learned"), old.get("time_of_day")
    if learned and "margin_seconds" in learned:
        learned = learned | {"margin": f"PT{learned['margin_seconds']:f}S"}
    return old | {
        "learned": learned,
        "within": None if learned else old["within"],
        "since": old["since"] or Since.SCHEDULED_START,
        "watch": old["tasks"] if "dags" in old else [],
        "tasks": [],
        "time_of_day": time_of_day and time_of_day | {"business_days": time_of_day["days"]},
    }


def left_incident_from(old: Any) -> Any:
    return old | {"plan": plan_in_format_3(old["plan"]), "progress": _progress(old["progress"])}


def watcher_state_from(old: Any) -> Any:
    run_times = old.get("observation")
    if run_times:
        instances = [[[task_id, map_index], times] for task_id, map_index, *times in run_times["instances"]]
        run_times = run_times | {"instances": instances}
    return {
        "progress": {sla["name"]: _progress(sla["progress"]) for sla in old["slas"]},
        "repaired": _repaired(old),
        "backlog_size": old.get("inherited_incidents"),
        "has_had_triggerer": True,
        "incidents": _watchers_incidents([alert for sla in old["slas"] for alert in sla["alerts"]]),
        "run_times": run_times,
    }


def monitor_state_from(old: Any) -> Any:
    carried = old["monitor"].get("carried")
    if not carried:  # Only the Variable has the state. The XCom leaves it out.
        return {}
    rules = {promise["name"]: _rule(promise) for promise in carried["promises"]}
    update_slas = {name for name, rule in rules.items() if rule["time_of_day"] or rule["since"] == Since.LAST_UPDATE}
    deadlines = [_deadline(duty, update_slas) for duty in carried["duties"]]
    state = {
        "read_until": carried["read_until"],
        "rules": rules,
        "first_seen": [[[sla, subject], seen_at] for sla, *subject, seen_at in carried["first_seen"]],
        "owed": [[deadline["key"], deadline] for deadline in deadlines],
        "decided": [[_deadline_key(key), decision] for key, *decision in carried["decided"]],
    }
    # These formats kept neither a warning's SLA nor its id. Their other kinds of warning are no longer raised.
    warnings = {
        key: [None, stable_id(key)] for key in carried["warned_of"] if key.startswith(("unmatched ", "unreadable"))
    }
    monitor_id = old["run"]["dag_id"]
    misses = {miss["incident_id"]: miss for deadline in deadlines for miss in _open_misses(deadline, monitor_id)}
    incidents = {}
    for cause, incident_id, check_ids in carried["incidents"]:
        if members := [misses[check_id] for check_id in check_ids if check_id in misses]:
            incidents[incident_id] = _incident(incident_id, members, cause)
    return {"state": state, "repaired": _repaired(old), "open_warnings": warnings, "incidents": incidents}


def _deadline(duty: Any, update_slas: set[str]) -> Any:
    sla, *_ = duty["key"]
    return duty | {
        "key": _deadline_key(duty["key"]),
        "progress": _progress(duty["progress"]),
        "open_checks": duty["open_cases"],
        "is_update": sla in update_slas,
    }


def _watchers_incidents(alerts: Any) -> Any:
    closed = {alert["incident_id"] for alert in alerts if alert["event"] == Event.RECOVERY}
    misses = {
        alert["incident_id"]: alert for alert in alerts if alert["event"] == Event.MISS and not alert.get("reminder")
    }
    return {key: _incident(key, [miss]) for key, miss in misses.items() if key not in closed}


def _open_misses(deadline: Any, monitor_id: str) -> Iterator[Any]:
    """A monitor kept no alert of an open miss, so this makes one with the same ids."""
    name, (subject, is_asset), origin, run_id = deadline["key"]
    identity = str(Subject(subject, is_asset)), run_id, origin, monitor_id, deadline.get("first_name") or name
    for key in deadline["open_checks"]:
        check = deadline["progress"]["checks"][key]
        yield {
            "name": name,
            "dag_id": monitor_id if is_asset else subject,
            "run_id": deadline["run_id"],
            "event": Event.MISS,
            "reason": check["reason"],
            "deadline": check["deadline"],
            "noticed_at": check["missed_at"],
            "tasks": (),
            "blocking": (),
            "alert_id": stable_id(*identity, key, Event.MISS),
            "incident_id": stable_id(*identity, key),
            "summary": f"{subject} is late.",
            "url": "",
            "asset": subject if is_asset else None,
            "cause": deadline.get("cause"),
            "labels": deadline["progress"].get("labels", {}),
        }


def _incident(incident_id: str, misses: Any, cause: str = "") -> Any:
    """These formats had no audiences. An audience that no SLA has stands for all the callbacks."""
    return {
        "incident_id": incident_id,
        "audience": ["all", cause],
        "first": misses[0],
        "outstanding": {miss["incident_id"]: miss for miss in misses},
        "topics": [[miss["name"], miss.get("asset") or miss["dag_id"]] for miss in misses],
        "has_assets": any(miss.get("asset") for miss in misses),
        "sent_at": misses[-1]["noticed_at"],
    }


def _deadline_key(old: Any) -> Any:
    sla, subject, is_asset, *origin_and_run = old
    return [sla, [subject, is_asset], *origin_and_run]


def _repaired(old: Any) -> Any:
    return {alert["incident_id"]: left_incident_from(alert["incident"]) for alert in old.get("repaired", ())}


def _progress(old: Any) -> Any:
    return old | {"checks": {key: _check(case) for key, case in old["cases"]}}


def _check(old: Any) -> Any:
    return old | {
        "starts": {index: times for index, *times in old.get("clocks", ())},
        "observed": {task_id: seen for task_id, *seen in old.get("observed", ())},
        "unconfirmed_skips": old.get("fresh_skips", []),
        "skips_confirmed_at": old.get("skips_trusted_at"),
        "learned": [old["limit"], old["basis"]] if "limit" in old else None,
    }
