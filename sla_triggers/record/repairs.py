"""Which misses a watcher leaves open, and whether the work of such a miss has since been repaired."""

from __future__ import annotations

from dataclasses import replace

from sla_triggers.facts.snapshot import Snapshot
from sla_triggers.judge.alert import SlaAlert, identify
from sla_triggers.judge.deadline import SHARED, Check, Progress
from sla_triggers.judge.runs import evidence_of, judge_run
from sla_triggers.judge.work import RunFacts, WorkState, state_of_work
from sla_triggers.record.backlog import OpenIncident
from sla_triggers.record.watcher_record import WatcherRecord
from sla_triggers.spec.choices import Event
from sla_triggers.spec.plan import Plan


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
        if not incident.outstanding:  # An incident that has only warnings has nothing to repair.
            continue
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
    """:param snapshot: Of the incident's run. Without the run's state, a skip by a timeout still looks like work."""
    (rule,) = incident.plan.rules
    if not any(snapshot.tasks.get(task_id) for task_id in rule.tasks):  # The run has been deleted.
        return False
    instances = evidence_of(incident.plan, incident.run, snapshot).work_of(rule.tasks)
    run = RunFacts(incident.run.started_at, has_failed=snapshot.run_state == "failed")
    return state_of_work(rule, instances, run).state == WorkState.DONE


def recovery_of(incident: OpenIncident, snapshot: Snapshot) -> SlaAlert | None:
    """:param snapshot: Of the incident's run, with its state."""
    if not may_be_repaired(incident, snapshot):
        return None
    (rule,) = incident.plan.rules
    verdict = judge_run(incident.plan, incident.run, {rule.name: incident.progress}, snapshot)
    return next((replace(one, incident_id=incident.incident_id) for one in verdict.alerts), None)
