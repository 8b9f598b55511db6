"""Settings of a DAG that can end a run, and its watcher, before an alert is due."""

from __future__ import annotations

from typing import Any

from sla_triggers import compat
from sla_triggers.core.durations import format_duration
from sla_triggers.core.plan import Plan
from sla_triggers.core.words import Since


def silencers(dag: Any, plan: Plan) -> list[str]:
    found = []
    if compat.is_fail_fast(dag):
        found.append("the DAG is fail-fast, so the first failure skips the watcher")
    timeout = dag.dagrun_timeout
    # Only a fixed duration that counts from no later than the run's start is sure to fall before the timeout.
    if timeout and any(
        not rule.within or rule.within >= timeout or rule.since == Since.TASK_START for rule in plan.rules
    ):
        found.append(f"dagrun_timeout ({format_duration(timeout)}) can skip the watcher before a deadline")
    return found
