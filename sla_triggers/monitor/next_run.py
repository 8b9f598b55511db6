"""Begins a monitor's record, or continues the stored one, and brings it in line with edits to the SLAs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from sla_triggers.facts.snapshot import LONG_AGO, Run
from sla_triggers.incidents.delivery import Delivery
from sla_triggers.judge.alert import SlaAlert
from sla_triggers.judge.deadline import SHARED
from sla_triggers.judge.set_deadline import deadline_of
from sla_triggers.monitor.look import due_of
from sla_triggers.monitor.runs import facts_of
from sla_triggers.record.monitor_record import MonitorRecord, MonitorState, Owed
from sla_triggers.record.record import Record
from sla_triggers.spec.choices import DeliveryStatus, Event
from sla_triggers.spec.plan import Plan, Rule


def open_monitor_record(plan: Plan, run: Run, stored: Record | None) -> MonitorRecord:
    """Continue the stored record if it is of this run. Otherwise begin one, with all that the last left open."""
    record = stored if isinstance(stored, MonitorRecord) else MonitorRecord(run, run.dag_id)
    if (record.run.run_id, record.run.started_at) != (run.run_id, run.started_at):
        record.leave_failures_to_next_run(run.started_at)
        deliveries = _carried_over(record)
        alerts = list({one.alert.alert_id: one.alert for one in deliveries}.values())
        repaired = {
            one.incident_id: record.repaired[one.incident_id] for one in alerts if one.incident_id in record.repaired
        }
        record = replace(record, run=run, alerts=alerts, deliveries=deliveries, repaired=repaired)
        record.results, record.warnings, record.errors, record.is_over = [], [], [], False
        record.batches, record.batched_outcomes = 0, {}
    record.ended = False
    if not plan.load_error:
        record.settings, record.sla_names = replace(plan, rules=()), tuple(plan.by_name)
    _rename_in_incidents(record, _follow_edits(record.state, plan))
    _readdress(record, plan)
    return record


def last_good_plan(plan: Plan, stored: Record | None) -> Plan:
    """A monitor whose file no longer loads goes on with the SLAs that it had."""
    if not (plan.load_error and isinstance(stored, MonitorRecord) and stored.settings):
        return plan
    rules = tuple(stored.state.rules[name] for name in stored.sla_names if name in stored.state.rules)
    return replace(stored.settings, rules=rules, load_error=plan.load_error, digest=plan.digest) if rules else plan


def _carried_over(stored: MonitorRecord) -> list[Delivery]:
    """Return what is pending, and the proof of what each callback has heard, which decides if it gets a recovery."""
    proofs: dict[tuple[str, str, Event], Delivery] = {}
    unsettled = stored.unsettled_incidents()
    for delivery in stored.with_status(DeliveryStatus.DELIVERED) + stored.with_status(DeliveryStatus.SILENCED):
        alert = delivery.alert
        if alert.event != Event.RECOVERY and alert.incident_id in unsettled:
            key = alert.incident_id, delivery.callback, alert.event
            proofs.setdefault(key, replace(delivery, alert=replace(alert, related=())))
    return [*proofs.values(), *stored.with_status(DeliveryStatus.PENDING)]


def _follow_edits(state: MonitorState, plan: Plan) -> dict[str, str]:
    """An unnamed SLA gets another name when it is edited. What it was owed goes with it, under the same ids."""
    added = [rule for rule in plan.rules if rule.name not in state.rules]
    successors = dict(plan.by_name)
    for name, old in state.rules.items():
        if name not in successors and (alike := [one for one in added if _work_of(one) == _work_of(old)]):
            successors[name] = min(alike, key=lambda one: _timing_of(one) != _timing_of(old))
            added.remove(successors[name])
    names = {name: rule.name for name, rule in successors.items()}
    edited = (_edited(owed, state.rules[key.sla], successors.get(key.sla)) for key, owed in state.owed.items())
    state.owed = {owed.key: owed for owed in edited if owed}
    state.decided = {key._replace(sla=names.get(key.sla, key.sla)): one for key, one in state.decided.items()}
    state.first_seen = {(names.get(name, name), subject): at for (name, subject), at in state.first_seen.items()}
    state.rules |= plan.by_name
    return {old: new for old, new in names.items() if old != new}


def _rename_in_incidents(record: MonitorRecord, names: Mapping[str, str]) -> None:
    def renamed(alert: SlaAlert) -> SlaAlert:
        return replace(alert, name=names.get(alert.name, alert.name), related=tuple(map(renamed, alert.related)))

    if not names:
        return
    for incident in record.incidents.values():
        incident.outstanding = {own_id: renamed(miss) for own_id, miss in incident.outstanding.items()}
        incident.at_risk = {own_id: renamed(warning) for own_id, warning in incident.at_risk.items()}
        incident.first = renamed(incident.first)
        incident.last_recovery = incident.last_recovery and renamed(incident.last_recovery)
        for alerts in (incident.unsent, incident.unsent_warnings, incident.recoveries, incident.warning_recoveries):
            alerts[:] = map(renamed, alerts)
        incident.topics = {(names.get(name, name), subject) for name, subject in incident.topics}
        incident.former_slas = {names.get(name, name) for name in incident.former_slas}
    for key, warning in record.open_warnings.items():
        told = tuple(names.get(name, name) for name in warning.told)
        record.open_warnings[key] = warning._replace(sla=warning.sla and names.get(warning.sla, warning.sla), told=told)
    for delivery in record.with_status(DeliveryStatus.PENDING):
        delivery.alert = renamed(delivery.alert)
        record.alerts = [delivery.alert if one.alert_id == delivery.alert.alert_id else one for one in record.alerts]


def _readdress(record: MonitorRecord, plan: Plan) -> None:
    """A callback that is gone has probably been corrected, so the SLA's new callbacks get what it could not take."""
    for one in record.with_status(DeliveryStatus.PENDING):
        rule = None if record.foreign_plan_of(one.alert, plan) else plan.by_name.get(one.alert.name)
        if rule and not rule.recipient(one.alert, one.callback):
            record.deliveries.remove(one)
            taken = {other.callback for other in record.deliveries if other.alert.alert_id == one.alert.alert_id}
            others = (other for other in rule.recipients_of(one.alert) if other.label not in taken)
            record.deliveries += [Delivery(other.label, other.place, alert=one.alert) for other in others]
    record.deliveries_changed()


def _work_of(rule: Rule) -> tuple[object, ...]:
    return rule.dags, rule.watch, rule.assets, rule.since, rule.until, rule.time_of_day is None, rule.days_off


def _timing_of(rule: Rule) -> tuple[object, ...]:
    return rule.within, rule.learned, rule.time_of_day, rule.during, rule.warn_before


def _edited(owed: Owed, old: Rule, rule: Rule | None) -> Owed | None:
    """Return None for what must be worked out afresh. ``OwedUpdates`` sees to the deadlines of updates."""
    if rule is None:
        return owed
    if rule.name != old.name:
        owed = owed.but(key=owed.key._replace(sla=rule.name), first_name=owed.first_name or old.name)
    is_same = (_work_of(rule), _timing_of(rule)) == (_work_of(old), _timing_of(old))
    if owed.open_checks and rule.within and rule.within != old.within and SHARED in owed.progress.checks:
        # The miss stands, and nobody is reminded of it while the work is within its new limit.
        check = owed.progress.worst
        check = check.but(
            reminded_at=max(owed.key.origin + rule.within, check.reminded_at or check.missed_at or LONG_AGO)
        )
        return owed.but(progress=owed.progress.but(checks={SHARED: check}))
    if is_same or owed.open_checks or not owed.is_pending:
        return owed
    if _work_of(rule)[3:] != _work_of(old)[3:] or bool(rule.learned) != bool(old.learned):
        return None
    if owed.is_update or rule.learned:
        return owed
    progress, due = owed.progress.but(warn_before=rule.warn_before), due_of(rule, owed.progress.timezone or "UTC")
    if progress.limit:
        return owed.but(progress=progress.but(limit=rule.within))
    check = progress.worst.but(deadline=deadline_of(due, owed.key.origin, facts_of(owed.key, None)))
    return owed.but(progress=progress.but(checks={SHARED: check}))
