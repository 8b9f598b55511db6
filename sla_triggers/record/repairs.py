"""Which incidents a watcher leaves open, and whether the work of such an incident has since been repaired."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from sla_triggers.facts.snapshot import Snapshot
from sla_triggers.judge.alert import SlaAlert
from sla_triggers.judge.deadline import SHARED, Check, Deadline
from sla_triggers.judge.runs import evidence_of, judge_run
from sla_triggers.judge.work import RunFacts, WorkState, state_of_work
from sla_triggers.record.backlog import LeftIncident
from sla_triggers.record.record import Record
from sla_triggers.spec.choices import Event
from sla_triggers.spec.edits import FormerSla, successor_of
from sla_triggers.spec.plan import Plan, Rule


class _MissedCheck(NamedTuple):
    deadline: Deadline
    key: str
    #: The place of the deadline's SLA in the watcher's list.
    position: int

    @property
    def decisive(self) -> frozenset[str]:
        return self.deadline.decisive if self.key == SHARED else frozenset([self.key])


def left_open(plan: Plan, record: Record) -> list[LeftIncident]:
    """Return the incidents whose repair matters: to a recovery callback, or to a miss that a silence is holding."""
    held = {delivery.alert.incident_id for delivery in record.outbox.undelivered if delivery.silence}
    checks = {
        deadline.id_of(key): _MissedCheck(deadline, key, position)
        for position, deadline in enumerate(record.deadlines.values())
        for key in deadline.open_misses
    }
    left = []
    for incident_id, incident in record.incidents.items():
        missed = [checks[check_id] for check_id in incident.misses.open]
        if not missed:  # An incident of warnings has nothing to repair.
            continue
        rule = _current_rule(plan, missed[0])
        if rule is None or not record.outbox.notifications.awaits_recovery(incident_id):
            continue
        if rule.callbacks(Event.RECOVERY) or incident_id in held:
            rule, deadline = _only_what_was_missed(rule, missed)
            left.append(LeftIncident(plan.only(rule), missed[0].position, record.run, deadline, incident_id))
    return left


def _current_rule(plan: Plan, missed: _MissedCheck) -> Rule | None:
    """Return None if the SLA has been removed during the run, and no other has taken its place in the list."""
    deadline = missed.deadline
    if deadline.sla in plan.by_name:
        return plan.by_name[deadline.sla]
    former = FormerSla(deadline.labels, missed.decisive, missed.position)
    return successor_of(former, plan) if missed.position < len(plan.rules) else None


def _only_what_was_missed(rule: Rule, missed: Sequence[_MissedCheck]) -> tuple[Rule, Deadline]:
    """Cut an SLA and its deadline down to what a recovery needs. A storm closes as one, when all of it is repaired."""
    first, *others = missed
    original = first.deadline
    rule = replace(rule, name=original.sla)
    if first.key != SHARED:
        rule = replace(rule, tasks=(first.key,), decisive=first.decisive)
    deadline = Deadline(original.key, original.watched_by, timezone=original.timezone)
    if others:
        tasks = rule.decisive.union(*(check.decisive for check in others))
        rule = replace(rule, tasks=tuple(sorted(tasks)), decisive=tasks)
    else:
        deadline = deadline.replace(task_limit=original.task_limit, during=original.during)

    key = SHARED if others else first.key
    check = original.checks[first.key]
    kept = Check(check.outcome, check.reason, check.due_at, missed_at=check.missed_at, closed=True)
    kept = kept.replace(learned=check.learned, late_instances=check.late_instances)
    return rule, deadline.replace(checks={key: kept}, open_misses=frozenset([key]))


def looks_repaired(incident: LeftIncident, snapshot: Snapshot) -> bool:
    """True if the work looks done in this snapshot. Without the run's state, so does a task that a timeout skipped."""
    rule = incident.rule
    if not any(snapshot.tasks.get(task_id) for task_id in rule.tasks):  # The run has been deleted.
        return False
    instances = evidence_of(incident.plan, incident.run, snapshot).work_of(rule.tasks)
    run = RunFacts(incident.run.started_at, has_failed=snapshot.run_state == "failed")
    return state_of_work(rule, instances, run).state == WorkState.DONE


def recovery_of(incident: LeftIncident, snapshot: Snapshot) -> SlaAlert | None:
    """Return the recovery if the work has been repaired. The snapshot must have the state of the incident's run."""
    if not looks_repaired(incident, snapshot):
        return None
    alerts = judge_run(incident.plan, incident.run, [incident.deadline.reopened()], snapshot).alerts
    return replace(alerts[0], incident_id=incident.incident_id) if alerts else None
