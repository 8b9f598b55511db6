"""Which misses a watcher leaves open, and whether the work of such a miss has since been repaired."""

from __future__ import annotations

from dataclasses import replace

from sla_triggers.judge.runs import judge_run
from sla_triggers.model.alert import SlaAlert, identify
from sla_triggers.model.backlog import OpenIncident
from sla_triggers.model.choices import Event, Until
from sla_triggers.model.plan import Plan
from sla_triggers.model.progress import SHARED, Check, Progress
from sla_triggers.model.snapshot import SUCCEEDED, Snapshot
from sla_triggers.model.watcher_record import WatcherRecord


def left_open(plan: Plan, record: WatcherRecord) -> list[OpenIncident]:
    """Return the incidents whose repair matters: to a recovery callback, or to a miss that a silence is holding."""
    standing, left = record.standing(), []
    held = {one.alert.incident_id for one in record.undelivered() if one.silence}
    checks = {
        identify(record.run, name, key): (position, name, key)
        for position, (name, sla) in enumerate(record.progress.items())
        for key in sla.checks
    }
    for incident in record.incidents.values():
        (position, name, key), *others = (checks[own_id] for own_id in incident.outstanding)
        # An unnamed SLA that was edited during the run has another name now, in the same place.
        rule = plan.by_name.get(name) or (plan.rules[position] if position < len(plan.rules) else None)
        if not (rule and (rule.recipients.get(Event.RECOVERY) or incident.incident_id in held)):
            continue
        if standing.awaits_recovery(incident.incident_id):
            sla, rule = record.progress[name], replace(rule, name=name)
            check = sla.checks[key]
            check = Check(
                check.outcome,
                check.reason,
                check.deadline,
                missed_at=check.missed_at,
                learned=check.learned,
                late=check.late,
            )
            progress = Progress({key: check}, sla.limit, timezone=sla.timezone, during=sla.during)
            rule = rule if key == SHARED else replace(rule, tasks=(key,), decisive=frozenset([key]))
            if others:  # The rest of a storm closes as one, when all of its work is repaired.
                work = rule.decisive.union(*([one] if one else record.progress[own].decisive for _, own, one in others))
                rule = replace(rule, tasks=tuple(sorted(work)), decisive=work)
                progress = Progress({SHARED: check}, timezone=sla.timezone)
            left.append(OpenIncident(plan.only(rule), position, record.run, progress, incident.incident_id))
    return left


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
    return next((replace(one, incident_id=incident.incident_id) for one in verdict.alerts), None)
