"""Turns SLAs into a plan."""

from __future__ import annotations

import json
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from sla_triggers.facts.graph import Graph, reachable
from sla_triggers.spec.callbacks import Callback, TriggererCallback, import_path_of
from sla_triggers.spec.choices import Event, IfFailed, IfSkipped, Since, Until
from sla_triggers.spec.labels import with_owner
from sla_triggers.spec.learned import Learned
from sla_triggers.spec.limits import MAX_ASSETS, MAX_DAGS, MAX_LEARNED_TASKS, check_size
from sla_triggers.spec.plan import Options, Plan, Recipient, Rule, WatchedDag
from sla_triggers.spec.sla import UNSET, Sla, assets_of, callbacks_of
from sla_triggers.spec.time_of_day import TimeOfDay, changed, listed_holidays
from sla_triggers.text.durations import ANY_TIME, LONGEST, ZoneKey, is_template, zone_key
from sla_triggers.text.errors import nearest, refusal


def build_plan(slas: Sequence[Sla], graph: Graph, options: Options, companion_of: WatchedDag | None = None) -> Plan:
    rules, size = [], 0
    graph = replace(graph, is_seen_from_outside=companion_of is not None)
    for sla in slas:
        rules.append(rule_for(sla, *graph.select(sla.watch), graph.owner, graph.timezone))
        size += len(rules[-1].tasks)
        check_size(size)
    watched = {task_id for rule in rules for task_id in rule.tasks}
    # In a fail-fast DAG, the failure of any task ends the watched work.
    relevant = graph.upstream if companion_of and companion_of.fail_fast else reachable(watched, graph.upstream)
    gates = {task_id: gate for task_id, gate in graph.loop_gates.items() if task_id in watched}
    upstream = {task_id: graph.upstream[task_id] for task_id in relevant}
    plan = Plan(_with_channels(slas, rules), upstream, options, companion_of, gates, graph.timezone)
    plan = replace(
        plan, rescheduling=graph.rescheduling & watched, depends_on_past=graph.depends_on_past.intersection(relevant)
    )
    if len(plan.learned_tasks) > MAX_LEARNED_TASKS:
        problem = f"needs the history of {len(plan.learned_tasks):,} tasks, and at most {MAX_LEARNED_TASKS:,} are kept"
        raise refusal("sla", graph.dag_id, problem, "Give a fixed duration, and drop predict=")
    return plan


def rule_for(
    sla: Sla, tasks: Collection[str], decisive: Collection[str], owner: str = "", zone: ZoneKey = "UTC"
) -> Rule:
    own_zone = getattr(sla.deadline or sla.during, "timezone", None)
    return Rule(
        name=str(sla.name),
        tasks=tuple(sorted(tasks)),
        decisive=frozenset(decisive),
        within=sla.within if isinstance(sla.within, timedelta) and sla.during is None else None,
        since=Since(sla.since or Since.SCHEDULED_START),
        until=Until(sla.until),
        if_failed=IfFailed(sla.if_failed),
        if_skipped=IfSkipped(sla.if_skipped),
        warn_before=sla.warn_before if isinstance(sla.warn_before, timedelta) else None,
        learned=sla.within if isinstance(sla.within, Learned) else None,
        predict=float(sla.predict or 0),
        remind_every=sla.remind_every if isinstance(sla.remind_every, timedelta) else None,
        labels=with_owner(sla.labels or {}, owner),
        target=float(sla.target) if sla.target else None,
        has_hours=sla.during is not None,
        days_off=sla.days_off and sla.days_off._replace(timezone=zone_key(own_zone, ANY_TIME) if own_zone else zone),
        in_backfills=bool(sla.in_backfills),
        unset=frozenset(event for event in Event if getattr(sla, event.argument) is UNSET),
        recipients={
            event: tuple(
                Recipient(label, callback.path, callback.kwargs)
                if isinstance(callback, TriggererCallback)
                else Recipient(label, import_path=import_path_of(callback) if sla.dag or assets_of(sla) else None)
                for label, callback in callbacks_of(sla, event).items()
            )
            for event in Event
        },
    )


def _with_channels(slas: Sequence[Sla], rules: Sequence[Rule]) -> tuple[Rule, ...]:
    """Number the callbacks, so that one that several SLAs share can be sent a single message."""
    channels: dict[Hashable, int] = {}

    def numbered(recipient: Recipient, callback: Callback) -> Recipient:
        key: Hashable = callback if isinstance(callback, Hashable) else id(callback)
        key = (recipient.path, json.dumps(recipient.kwargs, sort_keys=True)) if recipient.path else key
        return replace(recipient, channel=channels.setdefault(key, len(channels) + 1))

    return tuple(
        replace(
            rule,
            recipients={
                event: tuple(map(numbered, rule.recipients[event], callbacks_of(sla, event).values()))
                for event in Event
            },
        )
        for sla, rule in zip(slas, rules, strict=True)
    )


def check_monitored(sla: Sla) -> None:
    assets = assets_of(sla)
    if is_template(sla.within) or not isinstance(sla.deadline, (TimeOfDay, type(None))):
        problem = "is worked out for one run, and a monitor outlives runs"
        raise refusal("sla", sla.deadline or sla.within, problem, "Give a fixed duration or a time of day")
    if not assets and not sla.dag:
        raise refusal("sla", sla.name, "does not say what to watch", 'Give it dag="...", or watch=Asset("...")')
    if assets and (sla.dag or len(assets) < len(sla.watch)):
        raise refusal("watch", assets, "mixes assets with DAGs or tasks", "Give the assets an Sla of their own")
    if assets and (sla.since not in (None, Since.LAST_UPDATE) or sla.until != Until.FINISHED):
        raise refusal("watch", assets, "holds assets, which have no start", 'Use since="last_update", or a deadline')
    is_any_update = bool(assets) or sla.since == Since.LAST_UPDATE
    if is_any_update and (sla.if_failed == IfFailed.IGNORE or (assets and sla.if_skipped != IfSkipped.MET)):
        argument = "if_failed" if sla.if_failed == IfFailed.IGNORE else "if_skipped"
        problem = "has no meaning for data, which has either been updated or not"
        raise refusal(argument, getattr(sla, argument), problem, f"Drop {argument}")
    for argument, count, most in (("dag", len(sla.dag or ()), MAX_DAGS), ("watch", len(assets), MAX_ASSETS)):
        if count > most:
            raise refusal(argument, count, f"is more than the {most:,} that a monitor takes", "Watch fewer")


def build_monitor_plan(slas: Sequence[Sla], settings: Plan, now: datetime) -> Plan:
    """
    :param settings: A plan that has all but its rules.
    :param now: Holidays are listed around it.
    """
    options = replace(settings.options, starts_on_worker=True, recovery_timeout=LONGEST)  # It never stops waiting.
    rules = _with_channels(slas, [_monitored(sla, now) for sla in slas])
    return replace(settings, rules=rules, options=options, is_monitor=True)


def parse_group_by(value: object, slas: Sequence[Sla]) -> tuple[str, ...] | None:
    """A mistyped label would put every team in one audience, and all but one would hear nothing."""
    if value is None:
        return None
    given = value if isinstance(value, (list, tuple, set, frozenset)) else str(value).split(",")
    names, known = {str(one).strip().lower() for one in given}, {"owner"}.union(*(sla.labels or () for sla in slas))
    for name in sorted(names - known):
        raise refusal("group_by", name, "is not a label of any SLA", f"The nearest is {nearest(name, known)!r}")
    return tuple(sorted(names))


def _monitored(sla: Sla, now: datetime) -> Rule:
    calendar: Any = sla.deadline or sla.during
    calendar = calendar and changed(calendar, holidays=listed_holidays(calendar.holidays, now))
    return replace(
        rule_for(sla, (), ()),
        within=sla.within if isinstance(sla.within, timedelta) else None,
        dags=sla.dag or (),
        watch=tuple(target.node_id for target in sla.watch or () if not target.is_asset),
        assets=tuple(assets_of(sla)),
        time_of_day=calendar if sla.deadline else None,
        during=None if sla.deadline else calendar,
    )
