"""The changes that a look can make to a check, whichever kind of deadline the check belongs to."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from sla_triggers.facts.snapshot import ENDED, UNSTARTED, Instance
from sla_triggers.judge.deadline import Check, ObservedState
from sla_triggers.judge.evidence import NOBODY_LOOKED, WORK_SKIPPED, Evidence
from sla_triggers.judge.work import SKIP_CONFIRMATION, WorkState, state_of_work
from sla_triggers.spec.choices import Event, IfSkipped, Outcome, Reason, Since
from sla_triggers.spec.plan import Rule

#: The ``SKIP_CONFIRMATION`` of a watcher inside the run. Fail-fast skips the watched tasks a moment before the watcher.
_SKIP_CONFIRMATION_INSIDE = timedelta(seconds=2)


class Finding(NamedTuple):
    """The facts of an alert that is to be sent."""

    event: Event
    reason: Reason
    due_at: datetime
    instances: Sequence[Instance]
    reminder: int = 0


class Step(NamedTuple):
    """A check as one look leaves it, and the alerts that the look calls for."""

    check: Check
    findings: Sequence[Finding] = ()
    #: True if the check was left as it was, to be judged again once the tasks' exact times have been read.
    needs_times: bool = False


def note_look(check: Check, instances: Sequence[Instance], evidence: Evidence) -> Check:
    """Return the check with what later looks need to know of this one: its time, the states and the skips."""
    if (evidence.from_outside or evidence.can_be_cut_short) and not evidence.run_failed:
        check = _note_skips(check, instances, evidence)
    observed = {
        instance.task_id: _observed_state(check, instance.task_id, instance.state, evidence)
        for instance in instances
        if instance.state and instance.state not in ENDED and instance.map_index < 0
    }
    return check.replace(looked_at=evidence.snapshot.requested_at, observed=observed, is_skipped=False)


def _note_skips(check: Check, instances: Sequence[Instance], evidence: Evidence) -> Check:
    """A run that is about to fail skips its tasks, so a skip counts as real only once the run has outlived it."""
    skipped = frozenset(instance.task_id for instance in instances if instance.state == "skipped")
    unconfirmed = skipped - check.skipped_tasks
    confirmed_at = check.skips_confirmed_at
    if unconfirmed - check.unconfirmed_skips:  # A new skip starts the wait again.
        confirmed_at = evidence.now + (SKIP_CONFIRMATION if evidence.from_outside else _SKIP_CONFIRMATION_INSIDE)
    if confirmed_at and (evidence.reached(confirmed_at) or evidence.run_state == "success"):
        return check.replace(skipped_tasks=skipped, unconfirmed_skips=frozenset(), skips_confirmed_at=None)
    confirmed = skipped - unconfirmed
    return check.replace(skipped_tasks=confirmed, unconfirmed_skips=unconfirmed, skips_confirmed_at=confirmed_at)


def _observed_state(check: Check, task_id: str, state: str, evidence: Evidence) -> ObservedState:
    started_by = None if state in UNSTARTED else evidence.now
    previous = check.observed.get(task_id)
    if previous is None:
        return ObservedState(state, evidence.now, check.looked_at or evidence.run_start, started_by)
    since = previous.since if previous.state == state else evidence.now
    return ObservedState(state, since, previous.unstarted_at, previous.started_by or started_by)


def note_late_instances(check: Check, instances: Iterable[Instance]) -> Check:
    late = {(instance.task_id, instance.map_index) for instance in instances}
    return check.replace(late_instances=check.late_instances | late)


def note_miss(check: Check, miss: Finding, now: datetime) -> Check:
    check = note_late_instances(check, miss.instances)
    return check.replace(outcome=Outcome.MISSED, reason=miss.reason.value, due_at=miss.due_at, missed_at=now)


def close_if_skipped(
    rule: Rule, check: Check, due_at: datetime, instances: Sequence[Instance], evidence: Evidence
) -> Step | None:
    """Close a check whose work was all skipped. Return None if it was not, or if the SLA counts that as done."""
    if rule.if_skipped == IfSkipped.MET or evidence.has_unconfirmed_skip(check):
        return None
    if state_of_work(rule, instances, evidence.run_facts(check)).state != WorkState.SKIPPED:
        return None
    check = check.replace(finish=None, closed=True, is_skipped=True)
    if check.outcome != Outcome.PENDING:  # The check has already missed, and a skip is no recovery.
        return Step(check)
    if rule.if_skipped == IfSkipped.IGNORE:
        return close_without_miss(rule, check.replace(reason=WORK_SKIPPED), Outcome.VOID, instances, evidence.now)
    miss = Finding(Event.MISS, Reason.SKIPPED, due_at, instances)
    return Step(note_miss(check, miss, evidence.now), [miss])


def close_without_miss(
    rule: Rule, check: Check, outcome: Outcome, instances: Sequence[Instance], now: datetime
) -> Step:
    """A recovery follows any warning, which would otherwise leave people waiting for the miss."""
    check = check.replace(outcome=outcome, closed=True)
    if not (check.expected_at or check.warned):
        return Step(check)
    lateness = Reason.STALE if rule.since == Since.LAST_UPDATE else Reason.LATE
    reason = Reason.PREDICTED if check.expected_at else lateness
    return Step(check, [Finding(Event.RECOVERY, reason, check.due_at or now, instances)])


def close_as_unknown(check: Check, due_at: datetime, instances: Sequence[Instance]) -> Step:
    """Warn that the work may have been late. The work has ended, so a recovery closes that warning at once."""
    check = check.replace(outcome=Outcome.UNKNOWN, reason=NOBODY_LOOKED, finish=None, closed=True)
    warning = Finding(Event.WARNING, Reason.UNVERIFIED, due_at, instances)
    return Step(check, [warning, warning._replace(event=Event.RECOVERY)])
