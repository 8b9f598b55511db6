"""Which misses a watcher leaves open, and whether the work of such a miss has since been repaired."""

from __future__ import annotations

from dataclasses import replace

from sla_triggers.judge.runs import judge_run
from sla_triggers.model.alert import SlaAlert, identify
from sla_triggers.model.choices import DeliveryStatus, Event, Outcome, Until
from sla_triggers.model.incident import OpenIncident
from sla_triggers.model.plan import Plan
from sla_triggers.model.progress import SHARED, Check, Progress
from sla_triggers.model.snapshot import SUCCEEDED, Snapshot
from sla_triggers.model.watcher_record import WatcherRecord


def left_open(plan: Plan, record: WatcherRecord) -> list[OpenIncident]:
    """Return the misses that have had no recovery, and have a callback waiting for one."""
    recovered = {alert.incident_id for alert in record.alerts if alert.event == Event.RECOVERY}
    misses = [one for one in record.deliveries if one.alert.event == Event.MISS]
    to_be_heard = {one.alert.incident_id for one in misses if one.status != DeliveryStatus.SILENCED}
    not_open = recovered | {one.alert.incident_id for one in misses} - to_be_heard
    incidents = []
    for position, (name, sla) in enumerate(record.progress.items()):
        # An unnamed SLA that was edited during the run has another name now, in the same place.
        rule = plan.by_name.get(name) or (plan.rules[position] if position < len(plan.rules) else None)
        if rule is None or not rule.recipients.get(Event.RECOVERY):
            continue
        for key, check in sla.checks.items():
            incident_id = identify(record.run, name, key)
            if check.outcome == Outcome.MISSED and incident_id not in not_open:
                own = replace(rule, name=name)
                own = own if key == SHARED else replace(own, tasks=(key,), decisive=frozenset([key]))
                missed = Check(
                    check.outcome,
                    check.reason,
                    check.deadline,
                    missed_at=check.missed_at,
                    learned=check.learned,
                    late=check.late,
                )
                progress = Progress({key: missed}, sla.limit, timezone=sla.timezone, during=sla.during)
                incidents.append(OpenIncident(plan.only(own), position, record.run, progress, incident_id))
    return incidents


def may_be_repaired(incident: OpenIncident, snapshot: Snapshot) -> bool:
    (rule,) = incident.plan.rules
    states = {one.state for task_id in rule.decisive for one in snapshot.tasks.get(task_id, ())}
    return bool(states) and (rule.until == Until.STARTED or states <= SUCCEEDED)


def recovery_of(incident: OpenIncident, snapshot: Snapshot) -> SlaAlert | None:
    """:param snapshot: Of the incident's run, with its state."""
    (rule,) = incident.plan.rules
    states = {one.state for task_id in rule.tasks for one in snapshot.tasks.get(task_id, ())}
    # A deleted run has no tasks, and a run that timed out has skipped ones. Both would read as finished.
    if not states or (snapshot.run_state == "failed" and "skipped" in states):
        return None
    verdict = judge_run(incident.plan, incident.run, {rule.name: incident.progress}, snapshot)
    return next(iter(verdict.alerts), None)
