"""Rewrites the JSON of formats 1 and 2 in the shape of format 3. What they lack takes its field's default."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import fields
from typing import Any

from sla_triggers.judge.alert import SlaAlert
from sla_triggers.judge.deadline import Subject
from sla_triggers.record.codec import format_of, unpack
from sla_triggers.spec.choices import Event, Since
from sla_triggers.text.ids import stable_id


def current_plan(packed: str) -> Any:
    stored = unpack(packed)
    if format_of("plan", stored) >= 3:
        return stored["plan"]
    ids, monitor = stored["tasks"], stored.get("monitor", {})
    selections = {one["name"]: one for one in monitor.get("promises", ())}
    rules = [
        _rule(one | selections.get(one["name"], {}))
        | {key: [ids[position] for position in one[key]] for key in ("tasks", "decisive")}
        # These formats did not tell [] from no argument. Taking it for none loses no alert.
        | {"unset": [event for event in Event if not one["recipients"].get(event)]}
        for one in stored["rules"]
    ]
    upstream = {one: [ids[at] for at in parents] for one, parents in zip(ids, stored["upstream"], strict=True)}
    own = {"rules": rules, "upstream": upstream, "companion_of": stored["outside"], "is_monitor": bool(monitor)}
    return stored | monitor | own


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


def incident_from(old: Any) -> Any:
    return old | {"plan": current_plan(old["plan"]), "progress": _progress(old["progress"])}


def watcher_state_from(old: Any) -> Any:
    seen = old.get("observation")
    return {
        "progress": {sla["name"]: _progress(sla["progress"]) for sla in old["slas"]},
        "repaired": _repaired(old),
        "backlog_size": old.get("inherited_incidents"),
        "has_had_triggerer": True,
        "incidents": _open_in_watcher([alert for sla in old["slas"] for alert in sla["alerts"]]),
        "run_times": seen and seen | {"instances": [[one[:2], one[2:]] for one in seen["instances"]]},
    }


def monitor_state_from(old: Any) -> Any:
    carried = old["monitor"].get("carried")
    if not carried:  # The XCom leaves it out.
        return {}
    rules = {one["name"]: _rule(one) for one in carried["promises"]}
    updates = {name for name, rule in rules.items() if rule["time_of_day"] or rule["since"] == Since.LAST_UPDATE}
    owed = [
        one
        | {
            "key": _key(one["key"]),
            "progress": _progress(one["progress"]),
            "open_checks": one["open_cases"],
            "is_update": one["key"][0] in updates,
        }
        for one in carried["duties"]
    ]
    state = {
        "read_until": carried["read_until"],
        "rules": rules,
        "first_seen": [[[sla, subject], at] for sla, *subject, at in carried["first_seen"]],
        "owed": [[one["key"], one] for one in owed],
        "decided": [[_key(key), rest] for key, *rest in carried["decided"]],
    }
    # It did not keep whom a warning was for, or its id. Its other warnings were about guesses that are gone.
    warnings = {
        key: [None, stable_id(key)] for key in carried["warned_of"] if key.startswith(("unmatched ", "unreadable"))
    }
    misses = {miss["incident_id"]: miss for one in owed for miss in _misses_of(one, old["run"]["dag_id"])}
    incidents = {
        incident_id: _incident(incident_id, own, cause)
        for cause, incident_id, members in carried["incidents"]
        if (own := [misses[one] for one in members if one in misses])
    }
    return {"state": state, "repaired": _repaired(old), "open_warnings": warnings, "incidents": incidents}


def _open_in_watcher(alerts: Any) -> Any:
    closed = {one["incident_id"] for one in alerts if one["event"] == Event.RECOVERY}
    misses = (one for one in alerts if one["event"] == Event.MISS and not one.get("reminder"))
    return {
        one["incident_id"]: _incident(one["incident_id"], [one]) for one in misses if one["incident_id"] not in closed
    }


def _misses_of(owed: Any, monitor_id: str) -> Iterator[Any]:
    """A monitor kept no alert of an open miss, so this makes one with the same ids."""
    name, (subject, is_asset), origin, run_id = owed["key"]
    identity = str(Subject(subject, is_asset)), run_id, origin, monitor_id, owed.get("first_name") or name
    for key in owed["open_checks"]:
        check = owed["progress"]["checks"][key]
        ids = stable_id(*identity, key, Event.MISS), stable_id(*identity, key)
        facts = Event.MISS, check["reason"], check["deadline"], check["missed_at"], (), (), *ids, f"{subject} is late."
        values = name, monitor_id if is_asset else subject, owed["run_id"], *facts, "", subject if is_asset else None
        miss = dict(zip((one.name for one in fields(SlaAlert)), values, strict=False))
        yield miss | {"cause": owed.get("cause"), "labels": owed["progress"].get("labels", {})}


def _incident(incident_id: str, misses: Any, cause: str = "") -> Any:
    """These formats had no audiences. One that no SLA has stands for all the callbacks."""
    return {
        "incident_id": incident_id,
        "audience": ["all", cause],
        "first": misses[0],
        "outstanding": {one["incident_id"]: one for one in misses},
        "topics": [[one["name"], one.get("asset") or one["dag_id"]] for one in misses],
        "has_assets": any(one.get("asset") for one in misses),
        "sent_at": misses[-1]["noticed_at"],
    }


def _key(old: Any) -> Any:
    return [old[0], old[1:3], *old[3:]]


def _repaired(old: Any) -> Any:
    return {one["incident_id"]: incident_from(one["incident"]) for one in old.get("repaired", ())}


def _progress(old: Any) -> Any:
    return old | {"checks": {key: _check(one) for key, one in old["cases"]}}


def _check(old: Any) -> Any:
    return old | {
        "starts": {index: times for index, *times in old.get("clocks", ())},
        "observed": {task_id: seen for task_id, *seen in old.get("observed", ())},
        "unconfirmed_skips": old.get("fresh_skips", []),
        "skips_confirmed_at": old.get("skips_trusted_at"),
        "learned": [old["limit"], old["basis"]] if "limit" in old else None,
    }
