"""Turns a watcher's SLAs and its DAG's graph into a plan."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta

from sla_triggers.model.callbacks import TriggererCallback
from sla_triggers.model.choices import Event, IfFailed, IfSkipped, Since, Until
from sla_triggers.model.graph import Graph, reachable
from sla_triggers.model.limits import check_size
from sla_triggers.model.plan import Options, Plan, Recipient, Rule, WatchedDag
from sla_triggers.model.sla import Sla, callbacks_of


def build_plan(slas: Sequence[Sla], graph: Graph, options: Options, companion_of: WatchedDag | None = None) -> Plan:
    rules, size = [], 0
    for sla in slas:
        rules.append(_rule_for(sla, graph))
        size += len(rules[-1].tasks)
        check_size(size)
    watched = {task_id for rule in rules for task_id in rule.tasks}
    # In a fail-fast DAG, the failure of any task ends the watched work.
    relevant = graph.upstream if companion_of and companion_of.fail_fast else reachable(watched, graph.upstream)
    gates = {task_id: gate for task_id, gate in graph.loop_gates.items() if task_id in watched}
    upstream = {task_id: graph.upstream[task_id] for task_id in relevant}
    return Plan(tuple(rules), upstream, options, companion_of, gates, graph.timezone)


def _rule_for(sla: Sla, graph: Graph) -> Rule:
    tasks, decisive = graph.select(sla.watch)
    return Rule(
        name=str(sla.name),
        tasks=tuple(sorted(tasks)),
        decisive=frozenset(decisive),
        within=sla.within if isinstance(sla.within, timedelta) else None,
        since=Since(sla.since or Since.SCHEDULED_START),
        until=Until(sla.until),
        if_failed=IfFailed(sla.if_failed),
        if_skipped=IfSkipped(sla.if_skipped),
        warn_before=sla.warn_before if isinstance(sla.warn_before, timedelta) else None,
        recipients={
            event: tuple(
                Recipient(label, callback.path, callback.kwargs)
                if isinstance(callback, TriggererCallback)
                else Recipient(label)
                for label, callback in callbacks_of(sla, event).items()
            )
            for event in Event
        },
    )
