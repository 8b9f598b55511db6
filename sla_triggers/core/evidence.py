"""One snapshot, read in the light of a plan: what both kinds of clock ask of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple

from sla_triggers.core.plan import Plan
from sla_triggers.core.progress import Case
from sla_triggers.core.snapshot import ENDED, FAILED, NO_RUN, UNSTARTED, Instance, Run, Snapshot
from sla_triggers.core.words import Event, Outcome, Reason

#: Work first seen finished this soon after its deadline gets the benefit of the doubt.
GRACE = timedelta(seconds=15)
#: The same, where exact times can be had for the asking: about what a prompt look takes.
SHORT_GRACE = timedelta(seconds=2)
#: Before 3.3, marking a run failed commits each waiting task's skip first, and the run's failure last.
#: Shorter than ``GRACE``, so that a skip seen by the deadline is still met.
SKIP_PROBATION = timedelta(seconds=10)

NOBODY_LOOKED = "the work ended while nobody was looking, and Airflow gave no exact time"
WORK_FAILED = 'the work failed, and if_failed is "ignore"'


class Finding(NamedTuple):
    event: Event
    reason: Reason
    deadline: datetime
    instances: Sequence[Instance]


class Step(NamedTuple):
    case: Case
    findings: Sequence[Finding] = ()
    #: Nothing was decided, because exact times could decide better.
    in_doubt: bool = False


@dataclass(frozen=True)
class Evidence:
    plan: Plan
    run: Run
    snapshot: Snapshot
    #: Whether the caller could get exact times, if the states alone leave a doubt.
    can_ask: bool

    @property
    def now(self) -> datetime:
        return self.snapshot.received_at

    @property
    def grace(self) -> timedelta:
        return SHORT_GRACE if self.can_ask else GRACE

    @property
    def no_run(self) -> bool:
        return self.snapshot.run_state == NO_RUN

    def reached(self, moment: datetime) -> bool:
        """Only a read that was requested at or after a moment shows how things stood after it."""
        return self.snapshot.requested_at >= moment

    def instances(self, task_id: str) -> Sequence[Instance]:
        # Airflow makes no instance of a task whose own start_date or end_date excludes the run.
        return self.snapshot.tasks.get(task_id) or [Instance(task_id, state=None if self.no_run else "removed")]

    @cached_property
    def run_start(self) -> datetime:
        """No task of this start of the watched run started earlier."""
        return min(self.run.started_at, self.run.scheduled_start) if self.plan.outside else self.run.started_at

    def has_started(self, instance: Instance) -> bool:
        if instance.state in ("scheduled", "queued"):  # Perhaps again, after a deferral or for a retry.
            return instance.start is not None and instance.start >= self.run_start
        return instance.state not in UNSTARTED

    @cached_property
    def run_failed(self) -> bool:
        # Fail-fast skips the other tasks a moment before the scheduler fails the run.
        if self.plan.outside and self.plan.outside.fail_fast:
            tasks = self.snapshot.tasks.values()
            if any(instance.state == "failed" for instances in tasks for instance in instances):
                return True
        return self.snapshot.run_state == "failed"

    def aborted(self, case: Case, instance: Instance) -> bool:
        """Whether the failure of the whole run cut this instance short."""
        if not self.run_failed:
            return False
        if instance.state == "skipped":
            return instance.task_id not in case.skipped
        return instance.state not in ENDED

    def failed(self, case: Case, instance: Instance) -> bool:
        return instance.state in FAILED or self.aborted(case, instance)

    def noted(self, case: Case, instances: Sequence[Instance]) -> Case:
        """Remember this look."""
        if self.plan.outside and not self.run_failed:
            skipped = frozenset(one.task_id for one in instances if one.state == "skipped")
            fresh = skipped - case.skipped
            trusted_at = self.now + SKIP_PROBATION if fresh - case.fresh_skips else case.skips_trusted_at
            if trusted_at and (self.reached(trusted_at) or self.snapshot.run_state == "success"):
                fresh, trusted_at = frozenset(), None
            case = replace(case, skipped=skipped - fresh, fresh_skips=fresh, skips_trusted_at=trusted_at)
        return replace(case, looked_at=self.snapshot.requested_at)

    def may_be_failing(self, case: Case) -> bool:
        """Whether work that looks done must wait for a later look, because of a fresh skip."""
        return case.skips_trusted_at is not None and not self.run_failed

    def missed(self, case: Case, finding: Finding) -> Case:
        return replace(
            case, outcome=Outcome.MISSED, reason=finding.reason.value, deadline=finding.deadline, missed_at=self.now
        )

    def out_of_patience(self, case: Case) -> bool:
        if self.no_run and self.run.next_start and self.now >= self.run.next_start:
            return True
        return case.missed_at is not None and self.now >= case.missed_at + self.plan.options.recovery_timeout
