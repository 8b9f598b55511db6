"""Rewrites the JSON of formats 1 and 2 as format 3. What they lack is left out, and takes its field's default."""

from __future__ import annotations

from typing import Any

from sla_triggers.formats.codec import FORMAT, format_of, unpack
from sla_triggers.model.alert import hashed
from sla_triggers.model.choices import Event, Since


def current_plan(packed: str) -> Any:
    stored = unpack(packed)
    if format_of("plan", stored) == FORMAT:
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
        "incidents": {cause: rest for cause, *rest in carried["incidents"]},
    }
    # It did not keep whom a warning was for, or its id. Its other warnings were about guesses that are gone.
    warnings = {
        key: [None, hashed(key)] for key in carried["warned_of"] if key.startswith(("unmatched ", "unreadable"))
    }
    return {"state": state, "repaired": _repaired(old), "open_warnings": warnings}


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
