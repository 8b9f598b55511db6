"""What is known about the work behind a deadline, and what that proves. A watcher and a monitor both supply it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property

from sla_triggers.facts.graph import Edges
from sla_triggers.facts.snapshot import CUT_SHORT, ENDED, NO_RUN, Instance, Snapshot, Times
from sla_triggers.judge.blocking import BlockingTasks
from sla_triggers.judge.deadline import Check, Deadline
from sla_triggers.judge.work import RunFacts, Work, state_of_work
from sla_triggers.spec.plan import Rule

#: Where no exact time can be had, work that is first seen finished this soon after its deadline counts as in time.
#: The look at the deadline can itself take this long.
GRACE = timedelta(seconds=2)

NOBODY_LOOKED = "the work ended while nobody was looking, and Airflow gave no exact time"
NO_DEADLINE = "its deadline could not be worked out"
WORK_FAILED = 'the work failed, and if_failed is "ignore"'
WORK_SKIPPED = 'the work was skipped, and if_skipped is "ignore"'
#: The state of a task that has finished one pass of a loop that is not over.
LOOPING = "looping"


@dataclass(frozen=True)
class Evidence:
    """The task states that one look has read, with the facts of the run that are needed to interpret them."""

    snapshot: Snapshot
    #: No task can have started before this moment. An earlier start is left over from before a clear.
    run_start: datetime
    #: How long after a miss the work is followed.
    recovery_timeout: timedelta
    #: ``upstream`` and ``loop_gates`` are those of the DAG's ``Graph``.
    upstream: Edges = field(default_factory=dict)
    loop_gates: Mapping[str, str] = field(default_factory=dict)
    #: True for a monitor or a companion DAG. The run's own state then counts, and the run may not exist.
    from_outside: bool = False
    fail_fast: bool = False
    #: True if a timeout or fail-fast can skip the run's tasks.
    can_be_cut_short: bool = False
    #: One instance that stands for all of the work: an awaited update, or a run whose tasks need not be read.
    whole: Instance | None = None
    #: The task times that the caller could still read, if the states alone leave a doubt.
    times: Times = Times.NOTHING
    #: How late a task's start can be seen.
    poke_interval: timedelta = timedelta(0)
    #: A run that does not exist is not waited for beyond this moment.
    gives_up_at: datetime | None = None
    depends_on_past: Collection[str] = ()
    sensors: Collection[str] = ()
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
        """None for a watcher inside the run, even if the snapshot has a state because a companion shared the read."""
        return self.snapshot.run_state if self.from_outside else None

    @property
    def no_run(self) -> bool:
        return self.run_state == NO_RUN

    def reached(self, moment: datetime) -> bool:
        """Return True if the read was requested at or after the moment. An earlier read may show earlier states."""
        return self.snapshot.requested_at >= moment

    def work_of(self, task_ids: Iterable[str]) -> list[Instance]:
        if self.whole:
            return [self.whole]
        return [instance for task_id in task_ids for instance in self.instances(task_id)]

    @cached_property
    def blocking(self) -> BlockingTasks:
        return BlockingTasks(self.snapshot.tasks, self.upstream)

    def instances(self, task_id: str) -> Sequence[Instance]:
        # Airflow makes no instance of a task whose own start_date or end_date excludes the run.
        instances = self.snapshot.tasks.get(task_id) or [Instance(task_id, state=None if self.no_run else "removed")]
        if gates := self.snapshot.tasks.get(self.loop_gates.get(task_id, "")):
            return [_over_all_passes(instance, gates[0]) for instance in instances]
        return instances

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

    def has_unconfirmed_skip(self, check: Check) -> bool:
        """While a skip could still be part of the run's failure, work that looks done waits for a later look."""
        return check.skips_confirmed_at is not None and not self.run_failed

    def waited_long_enough(self, deadline: Deadline, check: Check) -> bool:
        """Return True if it is time to stop waiting for the run to exist, or for the work to recover."""
        if self.no_run and self.gives_up_at and self.now >= self.gives_up_at:
            return True
        told_at = check.missed_at or check.unverified_at
        return told_at is not None and self.now >= deadline.stops_waiting_at(told_at, self.recovery_timeout)


def _over_all_passes(instance: Instance, gate: Instance) -> Instance:
    """Airflow tells only a looped task's latest pass. The task is finished when the gate task has ended the loop."""
    instance = instance._replace(start_is_first=False, duration=None)
    if instance.state != "success":
        return instance
    if gate.state not in ENDED:
        return instance._replace(state=LOOPING, end=None)
    return instance._replace(state="failed" if gate.state == "failed" else "success", end=gate.end)
