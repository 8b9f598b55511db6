"""Brings a monitor's record in line with edits to its SLAs, and keeps it going when its file no longer loads."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from sla_triggers.facts.snapshot import LONG_AGO
from sla_triggers.incidents.incident import with_sla_renamed
from sla_triggers.judge.deadline import SHARED, Deadline
from sla_triggers.judge.set_deadline import due_time
from sla_triggers.monitor.look import due_of
from sla_triggers.monitor.run_deadlines import run_for
from sla_triggers.record.handover import readdress_pending
from sla_triggers.record.record import Record
from sla_triggers.spec.edits import FormerSla, successor_of, timing_of
from sla_triggers.spec.plan import Plan, Rule


def last_good_plan(plan: Plan, stored: Record | None) -> Plan:
    """A monitor whose file no longer loads goes on with the SLAs that it had."""
    if not (plan.load_error and stored and stored.monitor.settings):
        return plan
    known = stored.monitor.rules
    rules = tuple(known[name] for name in stored.monitor.sla_names if name in known)
    if not rules:
        return plan
    return replace(stored.monitor.settings, rules=rules, load_error=plan.load_error, digest=plan.digest)


def follow_edits(record: Record, plan: Plan) -> None:
    """An edit gives an unnamed SLA another name. Its deadlines and incidents go with it, under the same ids."""
    state = record.monitor
    if not plan.load_error:
        state.settings, state.sla_names = replace(plan, rules=()), tuple(plan.by_name)
    successors = _successors(state.rules, plan)
    edited = (
        _after_edit(deadline, state.rules[key.sla], successors.get(key.sla))
        for key, deadline in record.deadlines.items()
    )
    record.deadlines = {deadline.key: deadline for deadline in edited if deadline}
    state.rules |= plan.by_name
    if new_names := {name: rule.name for name, rule in successors.items() if name != rule.name}:
        _rename(record, new_names)
    readdress_pending(record, plan)


def _successors(old_rules: Mapping[str, Rule], plan: Plan) -> dict[str, Rule]:
    """Return today's SLAs by their former names. A new SLA succeeds a removed one only if it watches the same work."""
    successors = dict(plan.by_name)
    unclaimed = [rule for rule in plan.rules if rule.name not in old_rules]
    for name, old in old_rules.items():
        if name not in plan.by_name:
            candidates = [rule for rule in unclaimed if _watched_work(rule) == _watched_work(old)]
            if successor := successor_of(FormerSla(old.labels, timing=timing_of(old)), Plan(tuple(candidates))):
                successors[name] = successor
                unclaimed.remove(successor)
    return successors


def _rename(record: Record, new_names: Mapping[str, str]) -> None:
    def renamed(name: str) -> str:
        return new_names.get(name, name)

    state = record.monitor
    state.decided = {key.with_sla(renamed(key.sla)): decided for key, decided in state.decided.items()}
    state.queue_given_up_until = tuple(key.with_sla(renamed(key.sla)) for key in state.queue_given_up_until)
    state.first_seen = {(renamed(sla), subject): seen_at for (sla, subject), seen_at in state.first_seen.items()}
    state.paused = [(renamed(sla), subject) for sla, subject in state.paused]
    state.streaks = tuple(streak._replace(sla=renamed(streak.sla)) for streak in state.streaks)
    for incident in record.incidents.values():
        incident.rename_slas(new_names)
    for key, problem in record.problems.items():
        sla = problem.sla and renamed(problem.sla)
        record.problems[key] = problem._replace(sla=sla, told=tuple(map(renamed, problem.told)))
    for delivery in record.outbox.pending:
        record.outbox.replace_alert(delivery, with_sla_renamed(delivery.alert, new_names))


def _watched_work(rule: Rule) -> tuple[object, ...]:
    return rule.dags, rule.watch, rule.assets, _kind_of_deadline(rule)


def _kind_of_deadline(rule: Rule) -> tuple[object, ...]:
    return rule.since, rule.until, rule.time_of_day is None, rule.days_off


def _after_edit(deadline: Deadline, old: Rule, rule: Rule | None) -> Deadline | None:
    """Return None if the deadline must be set afresh. The deadlines of updates are moved when next followed."""
    if rule is None:
        return deadline
    if rule.name != old.name:
        deadline = deadline.replace(key=deadline.key.with_sla(rule.name), first_name=deadline.first_name or old.name)
    if deadline.open_misses and rule.within and rule.within != old.within and SHARED in deadline.checks:
        # The miss stands, and nobody is reminded of it while the work is within its new limit.
        last_message_at = deadline.worst.reminded_at or deadline.worst.missed_at or LONG_AGO
        return deadline.with_shared_check(reminded_at=max(deadline.key.origin + rule.within, last_message_at))

    is_unchanged = (_watched_work(rule), timing_of(rule)) == (_watched_work(old), timing_of(old))
    if is_unchanged or deadline.open_misses or not deadline.is_pending:
        return deadline
    if _kind_of_deadline(rule) != _kind_of_deadline(old) or bool(rule.learned) != bool(old.learned):
        return None
    if deadline.is_update or rule.learned:
        return deadline
    deadline = deadline.replace(warn_before=rule.warn_before)
    if deadline.task_limit:
        return deadline.replace(task_limit=rule.within)
    due = due_of(rule, deadline.timezone or "UTC")
    return deadline.with_shared_check(due_at=due_time(due, deadline.key.origin, run_for(deadline.key, None)))
