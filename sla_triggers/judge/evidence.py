"""What one snapshot proves. Shared deadlines and per-task limits are both judged from this."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple

from sla_triggers.model.choices import Event, IfSkipped, Outcome, Reason
from sla_triggers.model.plan import Plan, Rule
from sla_triggers.model.progress import Case, ObservedState
from sla_triggers.model.snapshot import CUT_SHORT, ENDED, FAILED, NO_RUN, UNSTARTED, Instance, Run, Snapshot, Times

#: Where no exact time can be had, work that is first seen finished this soon after its deadline counts as in time.
#: The look at the deadline can itself take this long.
GRACE = timedelta(seconds=2)
#: A companion waits this long before it counts a skip as finished: before 3.3, marking a run failed first skips its
#: waiting tasks.
SKIP_CONFIRMATION = timedelta(seconds=10)
#: The same inside a run, where fail-fast skips the watched tasks a moment before it skips the watcher.
_SKIP_CONFIRMATION_INSIDE = timedelta(seconds=2)

NOBODY_LOOKED = "the work ended while nobody was looking, and Airflow gave no exact time"
NO_DEADLINE = "its deadline could not be worked out"
WORK_FAILED = 'the work failed, and if_failed is "ignore"'
WORK_SKIPPED = 'the work was skipped, and if_skipped is "ignore"'
#: The state of a task that has finished one pass of a loop that is not over.
LOOPING = "looping"


class Finding(NamedTuple):
    event: Event
    reason: Reason
    deadline: datetime
    instances: Sequence[Instance]
    reminder: int = 0


class Step(NamedTuple):
    case: Case
    findings: Sequence[Finding] = ()
    #: The case was left as it was, until exact times are read.
    needs_times: bool = False


@dataclass(frozen=True)
class Evidence:
    plan: Plan
    run: Run
    snapshot: Snapshot
    #: What the caller could still get, if the states alone leave a doubt.
    times: Times

    @property
    def now(self) -> datetime:
        return self.snapshot.received_at

    @property
    def grace(self) -> timedelta:
        return timedelta(0) if self.times == Times.EXACT else GRACE

    @property
    def can_get_times(self) -> bool:
        return self.times != Times.NOTHING

    @property
    def run_state(self) -> str | None:
        """A watcher inside the run can share a companion's read, and must not judge by what only that one asked for."""
        return self.snapshot.run_state if self.plan.companion_of else None

    @property
    def no_run(self) -> bool:
        return self.run_state == NO_RUN

    def reached(self, moment: datetime) -> bool:
        """Only a read that was requested at or after a moment shows how things stood after it."""
        return self.snapshot.requested_at >= moment

    def instances(self, task_id: str) -> Sequence[Instance]:
        # Airflow makes no instance of a task whose own start_date or end_date excludes the run.
        found = self.snapshot.tasks.get(task_id) or [Instance(task_id, state=None if self.no_run else "removed")]
        if gates := self.snapshot.tasks.get(self.plan.loop_gates.get(task_id, "")):
            return [_over_all_passes(one, gates[0]) for one in found]
        return found

    @cached_property
    def run_start(self) -> datetime:
        """The earliest that a task can have started. An earlier start is left over from before a clear."""
        return min(self.run.started_at, self.run.scheduled_start) if self.plan.companion_of else self.run.started_at

    def has_started(self, instance: Instance) -> bool:
        if instance.state in ("scheduled", "queued"):  # A task returns to these after a deferral or for a retry.
            return instance.start is not None and instance.start >= self.run_start
        return instance.state not in UNSTARTED

    @cached_property
    def run_failed(self) -> bool:
        # Fail-fast skips the other tasks a moment before the scheduler fails the run.
        if self.plan.companion_of and self.plan.companion_of.fail_fast:
            tasks = self.snapshot.tasks.values()
            if any(instance.state == "failed" for instances in tasks for instance in instances):
                return True
        return self.run_state == "failed" or self.snapshot.run_state == CUT_SHORT

    def aborted(self, case: Case, instance: Instance) -> bool:
        """Whether the failure of the whole run cut this instance short."""
        if not self.run_failed:
            return False
        if instance.state == "skipped":
            return instance.task_id not in case.skipped
        return instance.state not in ENDED

    def failed(self, case: Case, instance: Instance) -> bool:
        return instance.state in FAILED or self.aborted(case, instance)

    def after_look(self, case: Case, instances: Sequence[Instance]) -> Case:
        """Return the case with the time of this look and, where a failing run can skip tasks, with the real skips."""
        if (self.plan.companion_of or self.plan.options.can_be_cut_short) and not self.run_failed:
            wait = SKIP_CONFIRMATION if self.plan.companion_of else _SKIP_CONFIRMATION_INSIDE
            skipped = frozenset(one.task_id for one in instances if one.state == "skipped")
            unconfirmed = skipped - case.skipped
            confirmed_at = self.now + wait if unconfirmed - case.unconfirmed_skips else case.skips_confirmed_at
            if confirmed_at and (self.reached(confirmed_at) or self.run_state == "success"):
                unconfirmed, confirmed_at = frozenset(), None
            case = replace(
                case, skipped=skipped - unconfirmed, unconfirmed_skips=unconfirmed, skips_confirmed_at=confirmed_at
            )
        return replace(case, looked_at=self.snapshot.requested_at, observed=self._observed(case, instances))

    def _observed(self, case: Case, instances: Sequence[Instance]) -> dict[str, ObservedState]:
        observed = {}
        for one in instances:
            if one.state and one.state not in ENDED and one.map_index < 0:
                known = case.observed.get(one.task_id)
                unstarted_at = known.unstarted_at if known else case.looked_at or self.run_start
                since = known.since if known and known.state == one.state else self.now
                observed[one.task_id] = ObservedState(one.state, since, unstarted_at)
        return observed

    def all_skipped(self, case: Case, instances: Sequence[Instance]) -> bool:
        present = [one for one in instances if one.state != "removed"]
        skipped = all(one.state == "skipped" and not self.aborted(case, one) for one in present)
        return bool(present) and skipped and not self.has_unconfirmed_skip(case)

    def after_skip(self, rule: Rule, case: Case, deadline: datetime, instances: Sequence[Instance]) -> Step | None:
        """End a case whose work was all skipped, unless that counts as done."""
        if rule.if_skipped == IfSkipped.MET or not self.all_skipped(case, instances):
            return None
        case = replace(case, finish=None, closed=True)
        if case.outcome != Outcome.PENDING:  # A skip is no recovery either.
            return Step(case)
        if rule.if_skipped == IfSkipped.IGNORE:
            return Step(replace(case, outcome=Outcome.VOID, reason=WORK_SKIPPED))
        miss = Finding(Event.MISS, Reason.SKIPPED, deadline, instances)
        return Step(self.missed(case, miss), [miss])

    def unverified(self, case: Case, deadline: datetime, instances: Sequence[Instance]) -> Step:
        case = replace(case, outcome=Outcome.UNKNOWN, reason=NOBODY_LOOKED, finish=None, closed=True)
        # The work has ended, so the warning is closed as soon as it is given.
        return Step(
            case, [Finding(one, Reason.UNVERIFIED, deadline, instances) for one in (Event.WARNING, Event.RECOVERY)]
        )

    def met(self, case: Case, instances: Sequence[Instance]) -> Step:
        """A recovery closes a prediction, which would otherwise leave people waiting for the miss."""
        is_open = case.expected_at or (case.warned and self.plan.options.closes_warnings)
        reason = Reason.PREDICTED if case.expected_at else Reason.LATE
        closing = [Finding(Event.RECOVERY, reason, case.deadline or self.now, instances)] if is_open else []
        return Step(replace(case, outcome=Outcome.MET, closed=True), closing)

    def has_unconfirmed_skip(self, case: Case) -> bool:
        """If so, work that looks done is not judged until a later look."""
        return case.skips_confirmed_at is not None and not self.run_failed

    def missed(self, case: Case, finding: Finding) -> Case:
        return replace(
            with_late(case, finding.instances),
            outcome=Outcome.MISSED,
            reason=finding.reason.value,
            deadline=finding.deadline,
            missed_at=self.now,
        )

    def waited_long_enough(self, case: Case) -> bool:
        if self.no_run and self.run.next_start and self.now >= self.run.next_start:
            return True
        told_at = case.missed_at or case.unverified_at
        return told_at is not None and self.now >= told_at + self.plan.options.recovery_timeout


def with_late(case: Case, instances: Iterable[Instance]) -> Case:
    return replace(case, late=case.late | {(one.task_id, one.map_index) for one in instances})


def _over_all_passes(instance: Instance, gate: Instance) -> Instance:
    """Airflow tells only a looped task's latest pass. The task is finished when its loop is."""
    instance = instance._replace(start_is_first=False, duration=None)
    if instance.state != "success":
        return instance
    if gate.state not in ENDED:
        return instance._replace(state=LOOPING, end=None)
    return instance._replace(state="failed" if gate.state == "failed" else "success", end=gate.end)
