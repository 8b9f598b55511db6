"""Turns SLAs into a plan."""

from __future__ import annotations

import inspect
import json
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from sla_triggers.facts.graph import Graph, WatchedTasks, reachable
from sla_triggers.spec.callbacks import TriggererCallback
from sla_triggers.spec.choices import Event, IfFailed, IfPaused, IfSkipped, Since, Until
from sla_triggers.spec.labels import with_owner
from sla_triggers.spec.learned import Learned
from sla_triggers.spec.limits import MAX_ASSETS, MAX_DAGS, MAX_LEARNED_TASKS, check_instance_count
from sla_triggers.spec.notify import Notify
from sla_triggers.spec.plan import Options, Plan, Recipient, Rule, WatchedDag
from sla_triggers.spec.sla import UNSET, Sla, assets_of, callbacks_of
from sla_triggers.spec.time_of_day import TimeOfDay, holidays_around, with_fields
from sla_triggers.text.durations import ANY_TIME, LONGEST_DURATION, ZoneKey, is_template, zone_key
from sla_triggers.text.errors import Refusal, fix_for_unknown_key, refusal
from sla_triggers.text.yaml_words import keywords_in_yaml


def build_plan(slas: Sequence[Sla], graph: Graph, options: Options, companion_of: WatchedDag | None = None) -> Plan:
    graph = replace(graph, is_seen_from_outside=companion_of is not None)
    rules = []
    instance_count = 0
    channels: dict[Hashable, int] = {}
    for sla in slas:
        rules.append(_rule_for(sla, graph.select(sla.watch), channels, graph.owner, graph.timezone))
        instance_count += len(rules[-1].tasks)
        check_instance_count(instance_count)
    watched = {task_id for rule in rules for task_id in rule.tasks}
    # In a fail-fast DAG, the failure of any task ends the watched work.
    relevant = graph.upstream if companion_of and companion_of.fail_fast else reachable(watched, graph.upstream)
    plan = Plan(
        rules=tuple(rules),
        upstream={task_id: graph.upstream[task_id] for task_id in relevant},
        options=options,
        companion_of=companion_of,
        loop_gates={task_id: gate for task_id, gate in graph.loop_gates.items() if task_id in watched},
        timezone=graph.timezone,
        rescheduling=graph.rescheduling & watched,
        depends_on_past=graph.depends_on_past.intersection(relevant),
        sensors=graph.sensors.intersection(relevant),
    )
    if len(plan.learned_tasks) > MAX_LEARNED_TASKS:
        problem = f"needs the history of {len(plan.learned_tasks):,} tasks, and at most {MAX_LEARNED_TASKS:,} are kept"
        raise refusal("sla", graph.dag_id, problem, "Give a fixed duration, and drop predict=")
    return plan


def _rule_for(sla: Sla, watched: WatchedTasks, channels: dict[Hashable, int], owner: str, zone: ZoneKey) -> Rule:
    sla_zone = getattr(sla.deadline or sla.during, "timezone", None)
    if sla.days_off and sla_zone:
        zone = zone_key(sla_zone, ANY_TIME)
    return Rule(
        name=str(sla.name),
        tasks=tuple(sorted(watched.tasks)),
        decisive=frozenset(watched.decisive),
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
        days_off=sla.days_off and sla.days_off._replace(timezone=zone),
        in_backfills=bool(sla.in_backfills),
        alert_after=sla.alert_after or 1,
        unset=frozenset(event for event in Event if getattr(sla, event.argument) is UNSET),
        recipients={event: tuple(_recipients(sla, event, channels)) for event in Event},
    )


def _recipients(sla: Sla, event: Event, channels: dict[Hashable, int]) -> Iterator[Recipient]:
    """Number each new callback in ``channels``, so that a callback that several SLAs share gets a single message."""
    for label, callback in callbacks_of(sla, event).items():
        identity: Hashable
        if isinstance(callback, (TriggererCallback, Notify)):
            recipient = Recipient(label, callback.path, callback.kwargs)
            identity = callback.path, json.dumps(callback.kwargs, sort_keys=True)
        else:
            import_path = None
            if (sla.dag or assets_of(sla)) and inspect.isfunction(callback):  # Only a monitor's SLAs name those.
                import_path = f"{callback.__module__}:{callback.__qualname__}"
            recipient = Recipient(label, import_path=import_path)
            identity = callback if isinstance(callback, Hashable) else id(callback)
        yield replace(recipient, channel=channels.setdefault(identity, len(channels) + 1))


def check_monitored(sla: Sla) -> None:
    """Refuse an SLA that a monitor cannot watch."""
    assets = assets_of(sla)
    if is_template(sla.within) or not isinstance(sla.deadline, (TimeOfDay, type(None))):
        problem = "is worked out for one run, and a monitor outlives runs"
        argument = "deadline" if sla.deadline else "within"
        raise refusal(argument, getattr(sla, argument), problem, "Give a fixed duration or a time of day")
    if not assets and not sla.dag:
        fix = 'Give it dag="sales", or watch="asset:orders"'
        text = f"It does not say what to watch. {fix}."
        raise Refusal(text, in_yaml=keywords_in_yaml(text))
    if assets and (sla.dag or len(assets) < len(sla.watch)):
        raise refusal("watch", assets, "mixes assets with DAGs or tasks", "Give the assets an SLA of their own")
    if assets and (sla.since not in (None, Since.LAST_UPDATE) or sla.until != Until.FINISHED):
        raise refusal("watch", assets, "holds assets, which have no start", 'Use since="last_update", or a deadline')
    problem = "has no meaning for data, which has either been updated or not"
    if (assets or sla.since == Since.LAST_UPDATE) and sla.if_failed == IfFailed.IGNORE:
        raise refusal("if_failed", sla.if_failed, problem, "Drop if_failed")
    if sla.since == Since.LAST_UPDATE and sla.if_failed == IfFailed.MISS:
        fix = 'Drop if_failed. To hear of a failure at once, add an SLA with dag= and since="run_start"'
        raise refusal("if_failed", sla.if_failed, "has no meaning for an age, which a later update can still keep", fix)
    if assets and sla.if_skipped != IfSkipped.MET:
        raise refusal("if_skipped", sla.if_skipped, problem, "Drop if_skipped")
    for argument, count, most in (("dag", len(sla.dag or ()), MAX_DAGS), ("watch", len(assets), MAX_ASSETS)):
        if count > most:
            raise refusal(argument, count, f"is more than the {most:,} that a monitor takes", "Watch fewer")


def build_monitor_plan(slas: Sequence[Sla], settings: Plan, now: datetime) -> Plan:
    """Add the rules to ``settings``, a plan that has everything else. Holidays are listed around ``now``."""
    channels: dict[Hashable, int] = {}
    rules = tuple(_monitor_rule_for(sla, channels, now) for sla in slas)
    # A monitor never stops waiting for a recovery.
    options = replace(settings.options, starts_on_worker=True, recovery_timeout=LONGEST_DURATION)
    return replace(settings, rules=rules, options=options, is_monitor=True)


def parse_group_by(value: object, slas: Sequence[Sla]) -> tuple[str, ...] | None:
    """Refuse a mistyped label, which would merge all teams' messages, so that only one team would be told."""
    if value is None:
        return None
    given = value if isinstance(value, (list, tuple, set, frozenset)) else str(value).split(",")
    names = {str(name).strip().lower() for name in given}
    known = {"owner"}.union(*(sla.labels or () for sla in slas))
    if not names <= known:
        unknown = min(names - known)
        raise refusal("group_by", unknown, "is not a label of any SLA", fix_for_unknown_key(unknown, known))
    return tuple(sorted(names))


def _monitor_rule_for(sla: Sla, channels: dict[Hashable, int], now: datetime) -> Rule:
    calendar: Any = sla.deadline or sla.during
    calendar = calendar and with_fields(calendar, holidays=holidays_around(calendar.holidays, now))
    return replace(
        _rule_for(sla, WatchedTasks(frozenset(), frozenset()), channels, owner="", zone="UTC"),
        within=sla.within if isinstance(sla.within, timedelta) else None,
        dags=sla.dag or (),
        watch=tuple(target.node_id for target in sla.watch or () if not target.is_asset),
        assets=tuple(assets_of(sla)),
        time_of_day=calendar if sla.deadline else None,
        during=None if sla.deadline else calendar,
        if_paused=IfPaused(sla.if_paused or IfPaused.MISS),
        lookback=sla.lookback if isinstance(sla.lookback, timedelta) else None,
        every_run=bool(sla.every_run),
    )
