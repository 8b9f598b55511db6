"""What is known about the work behind a deadline, and what that proves. A watcher and a monitor both supply it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple

from sla_triggers.facts.graph import Edges
from sla_triggers.facts.snapshot import CUT_SHORT, ENDED, NO_RUN, UNSTARTED, Instance, Snapshot, Times
from sla_triggers.judge.blocking import BlockingTasks
from sla_triggers.judge.deadline import Check, Deadline, ObservedState
from sla_triggers.judge.work import SKIP_CONFIRMATION, RunFacts, Work, WorkState, has_failed, state_of_work
from sla_triggers.spec.choices import Event, IfSkipped, Outcome, Reason, Since
from sla_triggers.spec.plan import Rule

#: Where no exact time can be had, work that is first seen finished this soon after its deadline counts as in time.
#: The look at the deadline can itself take this long.
GRACE = timedelta(seconds=2)
#: As ``SKIP_CONFIRMATION``, inside a run. Fail-fast skips the watched tasks a moment before it skips the watcher.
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
    due_at: datetime
    instances: Sequence[Instance]
    reminder: int = 0


class Step(NamedTuple):
    check: Check
    findings: Sequence[Finding] = ()
    #: The check was left as it was, until exact times are read.
    needs_times: bool = False


@dataclass(frozen=True)
class Evidence:
    snapshot: Snapshot
    #: No task can have started before this. An earlier start is left over from before a clear.
    run_start: datetime
    #: How long after a miss the work is followed.
    recovery_timeout: timedelta
    #: As in ``Graph``.
    upstream: Edges = field(default_factory=dict)
    loop_gates: Mapping[str, str] = field(default_factory=dict)
    #: The run is seen from outside, by a companion or a monitor. Its own state counts then, and it may not exist.
    from_outside: bool = False
    fail_fast: bool = False
    #: A timeout or fail-fast can skip its tasks.
    can_be_cut_short: bool = False
    #: The work as one piece, in place of tasks: an update that is owed, or a run whose tasks need not be read.
    whole: Instance | None = None
    #: What the caller could still get, if the states alone leave a doubt.
    times: Times = Times.NOTHING
    #: How late a task's start can be seen.
    poke_interval: timedelta = timedelta(0)
    #: A run that does not exist is not waited for beyond this.
    gives_up_at: datetime | None = None
    depends_on_past: Collection[str] = ()
    #: Only a monitor knows when the run ended.
    run_ended_at: datetime | None = None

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
        return self.snapshot.run_state if self.from_outside else None

    @property
    def no_run(self) -> bool:
        return self.run_state == NO_RUN

    def reached(self, moment: datetime) -> bool:
        """Only a read that was requested at or after a moment shows how things stood after it."""
        return self.snapshot.requested_at >= moment

    def work_of(self, task_ids: Iterable[str]) -> list[Instance]:
        return [self.whole] if self.whole else [one for task_id in task_ids for one in self.instances(task_id)]

    @cached_property
    def blocking(self) -> BlockingTasks:
        return BlockingTasks(self.snapshot.tasks, self.upstream)

    def instances(self, task_id: str) -> Sequence[Instance]:
        # Airflow makes no instance of a task whose own start_date or end_date excludes the run.
        found = self.snapshot.tasks.get(task_id) or [Instance(task_id, state=None if self.no_run else "removed")]
        if gates := self.snapshot.tasks.get(self.loop_gates.get(task_id, "")):
            return [_over_all_passes(one, gates[0]) for one in found]
        return found

    def work(self, rule: Rule, check: Check) -> Work:
        return state_of_work(rule, self.work_of(rule.tasks), self.run_facts(check))

    def run_facts(self, check: Check) -> RunFacts:
        failed_at = self._failed_at if self.run_failed else None
        return RunFacts(self.run_start, self.run_failed, failed_at, check.skipped_tasks, check.started_tasks)

    @cached_property
    def run_failed(self) -> bool:
        return bool(self._fail_fast_failures) or self.run_state == "failed" or self.snapshot.run_state == CUT_SHORT

    @cached_property
    def _fail_fast_failures(self) -> list[Instance]:
        """Fail-fast skips the other tasks at the first failure, some time before the scheduler fails the run."""
        if not (self.from_outside and self.fail_fast):
            return []
        tasks = self.snapshot.tasks.values()
        return [instance for instances in tasks for instance in instances if instance.state == "failed"]

    @cached_property
    def _failed_at(self) -> datetime | None:
        if self.run_ended_at is None:
            return None
        return min([self.run_ended_at, *(instance.end or self.run_start for instance in self._fail_fast_failures)])

    def failed(self, check: Check, instance: Instance) -> bool:
        return has_failed(instance, self.run_facts(check))

    def after_look(self, check: Check, instances: Sequence[Instance]) -> Check:
        """Return the check with the time of this look and, where a failing run can skip tasks, with the real skips."""
        if (self.from_outside or self.can_be_cut_short) and not self.run_failed:
            wait = SKIP_CONFIRMATION if self.from_outside else _SKIP_CONFIRMATION_INSIDE
            skipped = frozenset(one.task_id for one in instances if one.state == "skipped")
            unconfirmed = skipped - check.skipped_tasks
            confirmed_at = self.now + wait if unconfirmed - check.unconfirmed_skips else check.skips_confirmed_at
            if confirmed_at and (self.reached(confirmed_at) or self.run_state == "success"):
                unconfirmed, confirmed_at = frozenset(), None
            check = check.replace(
                skipped_tasks=skipped - unconfirmed, unconfirmed_skips=unconfirmed, skips_confirmed_at=confirmed_at
            )
        observed = self._observed(check, instances)
        return check.replace(looked_at=self.snapshot.requested_at, observed=observed, is_skipped=False)

    def _observed(self, check: Check, instances: Sequence[Instance]) -> dict[str, ObservedState]:
        observed = {}
        for one in instances:
            if one.state and one.state not in ENDED and one.map_index < 0:
                known = check.observed.get(one.task_id)
                unstarted_at = known.unstarted_at if known else check.looked_at or self.run_start
                started_by = (known and known.started_by) or (None if one.state in UNSTARTED else self.now)
                since = known.since if known and known.state == one.state else self.now
                observed[one.task_id] = ObservedState(one.state, since, unstarted_at, started_by)
        return observed

    def after_skip(self, rule: Rule, check: Check, due_at: datetime, instances: Sequence[Instance]) -> Step | None:
        """End a check whose work was all skipped, unless that counts as done."""
        if rule.if_skipped == IfSkipped.MET or self.has_unconfirmed_skip(check):
            return None
        if state_of_work(rule, instances, self.run_facts(check)).state != WorkState.SKIPPED:
            return None
        check = check.replace(finish=None, closed=True, is_skipped=True)
        if check.outcome != Outcome.PENDING:  # A skip is no recovery either.
            return Step(check)
        if rule.if_skipped == IfSkipped.IGNORE:
            closing = self._closing_of_warning(rule, check, instances)
            return Step(check.replace(outcome=Outcome.VOID, reason=WORK_SKIPPED), closing)
        miss = Finding(Event.MISS, Reason.SKIPPED, due_at, instances)
        return Step(self.missed(check, miss), [miss])

    def unverified(self, check: Check, due_at: datetime, instances: Sequence[Instance]) -> Step:
        check = check.replace(outcome=Outcome.UNKNOWN, reason=NOBODY_LOOKED, finish=None, closed=True)
        # The work has ended, so the warning is closed as soon as it is given.
        return Step(
            check, [Finding(one, Reason.UNVERIFIED, due_at, instances) for one in (Event.WARNING, Event.RECOVERY)]
        )

    def met(self, rule: Rule, check: Check, instances: Sequence[Instance]) -> Step:
        return Step(check.replace(outcome=Outcome.MET, closed=True), self._closing_of_warning(rule, check, instances))

    def _closing_of_warning(self, rule: Rule, check: Check, instances: Sequence[Instance]) -> list[Finding]:
        """A recovery closes a warning, which would otherwise leave people waiting for the miss."""
        is_open = check.expected_at or check.warned
        reason = Reason.PREDICTED if check.expected_at else lateness_of(rule)
        return [Finding(Event.RECOVERY, reason, check.due_at or self.now, instances)] if is_open else []

    def has_unconfirmed_skip(self, check: Check) -> bool:
        """If so, work that looks done is not judged until a later look."""
        return check.skips_confirmed_at is not None and not self.run_failed

    def missed(self, check: Check, finding: Finding) -> Check:
        return with_late(check, finding.instances).replace(
            outcome=Outcome.MISSED,
            reason=finding.reason.value,
            due_at=finding.due_at,
            missed_at=self.now,
        )

    def waited_long_enough(self, deadline: Deadline, check: Check) -> bool:
        if self.no_run and self.gives_up_at and self.now >= self.gives_up_at:
            return True
        told_at = check.missed_at or check.unverified_at
        return told_at is not None and self.now >= deadline.stops_waiting_at(told_at, self.recovery_timeout)


def lateness_of(rule: Rule) -> Reason:
    return Reason.STALE if rule.since == Since.LAST_UPDATE else Reason.LATE


def with_late(check: Check, instances: Iterable[Instance]) -> Check:
    return check.replace(late_instances=check.late_instances | {(one.task_id, one.map_index) for one in instances})


def _over_all_passes(instance: Instance, gate: Instance) -> Instance:
    """Airflow tells only a looped task's latest pass. The task is finished when its loop is."""
    instance = instance._replace(start_is_first=False, duration=None)
    if instance.state != "success":
        return instance
    if gate.state not in ENDED:
        return instance._replace(state=LOOPING, end=None)
    return instance._replace(state="failed" if gate.state == "failed" else "success", end=gate.end)
