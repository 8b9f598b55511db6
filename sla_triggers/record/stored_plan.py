"""A plan as text. It is stored in serialised DAGs and in the kwargs of triggers in flight."""

from __future__ import annotations

from typing import Any
from weakref import WeakValueDictionary

from sla_triggers.record.codec import FORMAT, convert, pack, reading, unpack
from sla_triggers.record.migration_to_3 import plan_in_format_3
from sla_triggers.spec.plan import Plan

#: On MySQL a trigger's kwargs hold 65,535 bytes, and encryption adds a third. A larger plan goes in this XCom, and the
#: kwargs hold ``IN_XCOM`` and the callbacks' arguments instead.
LARGEST_IN_KWARGS = 45_000
PLAN_KEY = "sla_plan"
IN_XCOM = "xcom"

# The runs of one DAG share one plan, which can be far larger than all else that a watcher holds.
_live_plans: WeakValueDictionary[str, Plan] = WeakValueDictionary()


def pack_plan(plan: Plan) -> str:
    """The keys are sorted, so that the DAG's hash does not change from one parse to the next."""
    return pack({"format": FORMAT, "plan": plan}, is_sorted=True)


def unpack_plan(packed: str) -> Plan:
    with reading("plan"):
        return _live_plans.get(packed) or _live_plans.setdefault(packed, convert(plan_in_format_3(packed), Plan))


def split_plan(packed: str) -> tuple[str, str]:
    """Return the part for an XCom, and the part for the trigger. More people can read XComs than the DAG's code."""
    stored = unpack(packed)
    arguments = [recipient.pop("kwargs") for recipient in _recipients_in(stored["plan"])]
    return pack(stored), f"{IN_XCOM}:{pack(arguments)}"


def join_plan(in_xcom: str, in_trigger: str) -> str:
    if in_trigger == IN_XCOM:  # Format 2 kept all of it in the XCom.
        return in_xcom
    stored = unpack(in_xcom)
    for recipient, kwargs in zip(_recipients_in(stored["plan"]), unpack(in_trigger.partition(":")[2]), strict=True):
        recipient["kwargs"] = kwargs
    return pack(stored)


def _recipients_in(plan: Any) -> list[dict[str, Any]]:
    groups = [group for rule in plan["rules"] for group in rule["recipients"].values()]
    return [recipient for group in (*groups, plan.get("heartbeat", ())) for recipient in group]
