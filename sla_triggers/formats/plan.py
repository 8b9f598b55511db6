"""A plan as text. It is stored in serialised DAGs and in the kwargs of triggers in flight."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any
from weakref import WeakValueDictionary

from sla_triggers.formats.fields import FORMAT, dump_duration, format_of, load_duration, pack, unpack, without_empty
from sla_triggers.formats.monitor import dump_promise, load_promise
from sla_triggers.formats.settings import dump_settings, load_settings
from sla_triggers.model.choices import Event, IfFailed, IfSkipped, Since, Until
from sla_triggers.model.plan import MonitorPlan, Options, Plan, Recipient, Rule, WatchedDag

#: On MySQL a trigger's kwargs hold 65,535 bytes, and encryption adds a third. A larger plan goes in this XCom, and the
#: kwargs hold ``IN_XCOM`` and the callbacks' arguments instead.
LARGEST_IN_KWARGS = 45_000
PLAN_KEY = "sla_plan"
IN_XCOM = "xcom"

# The runs of one DAG share one plan, which can be far larger than all else that a watcher holds.
_in_use: WeakValueDictionary[str, Plan] = WeakValueDictionary()


def pack_plan(plan: Plan) -> str:
    """Compressed, so that a watcher adds little to a large DAG. Sorted, so that the DAG's hash does not change."""
    ids = sorted(plan.upstream)
    index = {task_id: position for position, task_id in enumerate(ids)}
    options, watched = plan.options, plan.companion_of
    stored = {
        "format": FORMAT,
        "tasks": ids,
        "upstream": [sorted(index[parent] for parent in plan.upstream[task_id]) for task_id in ids],
        "options": {
            "poke_interval": dump_duration(options.poke_interval),
            "stale_after": dump_duration(options.stale_after),
            "recovery_timeout": dump_duration(options.recovery_timeout),
            "fail_on_miss": options.fail_on_miss,
            "fail_on_error": options.fail_on_error,
            "enabled": options.enabled,
            "runs_once": options.runs_once,
            "starts_on_worker": options.starts_on_worker,
            "ends_on_worker": options.ends_on_worker,
            "run_timeout": dump_duration(options.run_timeout),
            "fail_fast": options.fail_fast,
            "max_active_runs": options.max_active_runs,
            "follows_work": options.follows_work,
        },
        "outside": watched
        and {
            "dag_id": watched.dag_id,
            "crons": watched.crons,
            "timezone": watched.timezone,
            "fail_fast": watched.fail_fast,
        },
        "loop_gates": dict(sorted(plan.loop_gates.items())),
        "rescheduling": sorted(plan.rescheduling),
        "timezone": plan.timezone,
        "rules": [_dump_rule(rule, index) for rule in plan.rules],
    } | ({"monitor": _dump_monitor(plan.monitor)} if plan.monitor else {})
    return pack(stored)


def _dump_monitor(monitor: MonitorPlan) -> dict[str, Any]:
    return {
        "promises": list(map(dump_promise, monitor.promises.values())),
        "conn_id": monitor.conn_id,
        "heartbeat": list(map(_dump_recipient, monitor.heartbeat)),
    }


def _load_monitor(stored: Any) -> MonitorPlan:
    promises = {one["name"]: load_promise(one) for one in stored["promises"]}
    return MonitorPlan(promises, stored["conn_id"], tuple(map(_load_recipient, stored["heartbeat"])))


def _dump_recipient(one: Recipient) -> dict[str, Any]:
    return {"label": one.label, "path": one.path, "kwargs": one.kwargs} | without_empty({"channel": one.channel})


def _load_recipient(stored: Any) -> Recipient:
    return Recipient(stored["label"], stored["path"], stored["kwargs"], stored.get("channel", 0))


def _dump_rule(rule: Rule, index: Mapping[str, int]) -> dict[str, Any]:
    return (
        {
            "name": rule.name,
            "tasks": [index[task_id] for task_id in rule.tasks],
            "decisive": sorted(index[task_id] for task_id in rule.decisive),
            "within": dump_duration(rule.within),
            "since": rule.since.value,
            "until": rule.until.value,
            "if_failed": rule.if_failed.value,
            "if_skipped": rule.if_skipped.value,
            "warn_before": dump_duration(rule.warn_before),
            "unset": sorted(event.value for event in rule.unset),
            "recipients": {event.value: list(map(_dump_recipient, group)) for event, group in rule.recipients.items()},
        }
        | dump_settings(rule)
        | without_empty({"has_hours": rule.has_hours})
    )


def split_plan(packed: str) -> tuple[str, str]:
    """Return the part for an XCom, and the part for the trigger. More people can read XComs than the DAG's code."""
    stored = unpack(packed)
    arguments = [recipient.pop("kwargs") for recipient in _recipients_in(stored)]
    return pack(stored), f"{IN_XCOM}:{pack(arguments)}"


def join_plan(in_xcom: str, in_trigger: str) -> str:
    if in_trigger == IN_XCOM:  # Format 2 kept all of it in the XCom.
        return in_xcom
    stored = unpack(in_xcom)
    for recipient, kwargs in zip(_recipients_in(stored), unpack(in_trigger.partition(":")[2]), strict=True):
        recipient["kwargs"] = kwargs
    return pack(stored)


def _recipients_in(stored: Any) -> list[dict[str, Any]]:
    own = [one for rule in stored["rules"] for group in rule["recipients"].values() for one in group]
    return [*own, *stored.get("monitor", {}).get("heartbeat", ())]


def unpack_plan(packed: str) -> Plan:
    if plan := _in_use.get(packed):
        return plan
    stored = unpack(packed)
    return _in_use.setdefault(packed, _READERS[format_of("plan", stored)](stored))


def _read_1(stored: Any) -> Plan:
    rules = [rule | {"if_skipped": "met"} for rule in stored["rules"]]
    return _read_2(stored | {"rules": rules, "loop_gates": {}, "timezone": "UTC"})


def _read_2(stored: Any) -> Plan:
    """It did not tell ``[]`` from no argument. Taking it as none is the choice that loses no alert."""
    rules = [rule | {"unset": [one for one in Event if not rule["recipients"].get(one)]} for rule in stored["rules"]]
    options = stored["options"] | {"run_timeout": None, "fail_fast": False, "max_active_runs": 1, "follows_work": False}
    return _read_3(stored | {"rules": rules, "options": options, "rescheduling": []})


def _read_3(stored: Any) -> Plan:
    ids, options, watched = stored["tasks"], stored["options"], stored["outside"]
    return Plan(
        rules=tuple(_load_rule(rule, ids) for rule in stored["rules"]),
        upstream={
            task_id: {ids[position] for position in parents}
            for task_id, parents in zip(ids, stored["upstream"], strict=True)
        },
        options=Options(
            poke_interval=timedelta(seconds=options["poke_interval"]),
            stale_after=load_duration(options["stale_after"]),
            recovery_timeout=timedelta(seconds=options["recovery_timeout"]),
            fail_on_miss=options["fail_on_miss"],
            fail_on_error=options["fail_on_error"],
            enabled=options["enabled"],
            runs_once=options["runs_once"],
            starts_on_worker=options["starts_on_worker"],
            ends_on_worker=options["ends_on_worker"],
            run_timeout=load_duration(options["run_timeout"]),
            fail_fast=options["fail_fast"],
            max_active_runs=options["max_active_runs"],
            follows_work=options["follows_work"],
        ),
        companion_of=watched
        and WatchedDag(watched["dag_id"], watched["crons"], watched["timezone"], watched["fail_fast"]),
        loop_gates=stored["loop_gates"],
        rescheduling=frozenset(stored["rescheduling"]),
        timezone=stored["timezone"],
        monitor=_load_monitor(stored["monitor"]) if "monitor" in stored else None,
    )


def _load_rule(stored: Any, ids: Sequence[str]) -> Rule:
    return Rule(
        name=stored["name"],
        tasks=tuple(ids[position] for position in stored["tasks"]),
        decisive=frozenset(ids[position] for position in stored["decisive"]),
        within=load_duration(stored["within"]),
        since=Since(stored["since"]),
        until=Until(stored["until"]),
        if_failed=IfFailed(stored["if_failed"]),
        if_skipped=IfSkipped(stored["if_skipped"]),
        warn_before=load_duration(stored["warn_before"]),
        recipients={Event(event): tuple(map(_load_recipient, group)) for event, group in stored["recipients"].items()},
        unset=frozenset(map(Event, stored["unset"])),
        has_hours=stored.get("has_hours", False),
        **load_settings(stored),
    )


_READERS = {1: _read_1, 2: _read_2, 3: _read_3}
