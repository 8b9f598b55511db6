"""
A deadline: one thing that one SLA asks of one run, DAG or asset, and all that is known so far of whether it was kept.

A deadline is a state, not a time: its checks hold the due times. A *look* is one read of the state of the work.

Watchers and monitors have the same deadlines, and give them to the same judge. Deadlines are stored, so renaming a
field needs a migration.

A monitor holds tens of thousands of these objects. With ``gc=False``, a garbage collection does not walk them while it
stops the triggerer's event loop.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, time, timedelta
from typing import Any, NamedTuple, TypeAlias, TypeVar

import msgspec
from msgspec import Struct

from sla_triggers.facts.snapshot import Run
from sla_triggers.judge.cause import Cause
from sla_triggers.judge.needs import Needs
from sla_triggers.spec.business_hours import BusinessHours, Limit, first_open_moment
from sla_triggers.spec.choices import Outcome, Until
from sla_triggers.spec.labels import Labels
from sla_triggers.spec.learned import FEWEST_RUNS, LearnedLimit
from sla_triggers.spec.plan import Rule
from sla_triggers.spec.time_of_day import with_fields
from sla_triggers.text.durations import ZoneKey
from sla_triggers.text.ids import stable_id

#: The key of the only check of an SLA whose tasks share one deadline.
SHARED = ""
#: The reason of a check that has too little history for its learned limit.
LEARNING = f"learning: a limit needs {FEWEST_RUNS} successful runs"
NOT_MET_WHILE_LEARNING = "has no limit yet, but its work did not succeed"
#: The default of every set here. Each new empty set would take 200 bytes, and would be stored though it says nothing.
EMPTY: frozenset[Any] = frozenset()
#: A ``recovery_timeout`` that is longer than this outlasts any days off, so it runs on all days.
_LONGEST_DAYS_OFF = timedelta(days=31)
_WORST_FIRST = (Outcome.MISSED, Outcome.PENDING, Outcome.UNKNOWN, Outcome.VOID, Outcome.MET)
S = TypeVar("S", bound=Struct)


def _replace(old: S, /, **changes: Any) -> S:
    """Return a copy with these fields changed, in which every empty set is the shared ``EMPTY``."""
    if EMPTY in changes.values():
        changes = {name: EMPTY if value == EMPTY else value for name, value in changes.items()}
    return msgspec.structs.replace(old, **changes)


def tasks_of_check(rule: Rule, key: str) -> Sequence[str]:
    return rule.tasks if key == SHARED else [key]


class Subject(Struct, frozen=True, order=True, array_like=True, gc=False):
    """The DAG or the asset that a deadline is about."""

    name: str
    is_asset: bool = False

    def __str__(self) -> str:
        return f"asset {self.name}" if self.is_asset else self.name


#: An SLA's name, with one of the DAGs or assets that it covers.
Coverage: TypeAlias = tuple[str, Subject]


class DeadlineKey(Struct, frozen=True, order=True, array_like=True, gc=False):
    sla: str
    subject: Subject
    #: What the deadline counts from: a run's start, a scheduled time, the last update, or the deadline before.
    origin: datetime
    #: Empty if the deadline was set before its run existed, so that its ids do not change when the run appears.
    run_id: str = ""

    @property
    def coverage(self) -> Coverage:
        return self.sla, self.subject

    def with_sla(self, name: str) -> DeadlineKey:
        return msgspec.structs.replace(self, sla=name)


class ObservedStart(NamedTuple):
    """A task instance first started between these two times."""

    latest: datetime
    earliest: datetime


class ObservedState(Struct, frozen=True, array_like=True, gc=False):
    """What the looks so far have shown of an unfinished task."""

    state: str
    since: datetime
    #: The task had not started by this time.
    unstarted_at: datetime
    #: When the task was first seen to have started.
    started_by: datetime | None = None


class Finish(NamedTuple):
    due_at: datetime
    at: datetime
    #: False if ``at`` is only when the work was first seen done.
    exact: bool

    @property
    def margin(self) -> timedelta:
        return self.due_at - self.at


class Check(Struct, frozen=True, omit_defaults=True, gc=False):
    """The part of a deadline that can be missed once: all of it, or one task of an SLA with ``since="task_start"``."""

    outcome: Outcome = Outcome.PENDING
    #: A miss's reason, or in words why the outcome is void or unknown.
    reason: str | None = None
    due_at: datetime | None = None
    #: For a mapped task with a clock per instance, this is the finish with the least margin.
    finish: Finish | None = None
    warned: bool = False
    missed_at: datetime | None = None
    #: When people were warned that no due time could be worked out. The check stays open, to close that warning.
    unverified_at: datetime | None = None
    #: True once the judge has nothing more to decide about this check.
    closed: bool = False
    #: By map index, the starts of the instances that are under way.
    starts: Mapping[int, ObservedStart] = {}
    #: The map indexes of the instances that have ended and been judged.
    judged_indexes: frozenset[int] = EMPTY
    #: By task id and map index, the instances that were late or had failed. The recovery names them.
    late_instances: frozenset[tuple[str, int]] = EMPTY
    #: Tasks that were seen to have started. A task that is queued again looks as if it never had.
    started_tasks: frozenset[str] = EMPTY
    #: Tasks that were skipped while the run was healthy, unlike those that a failing run skips.
    skipped_tasks: frozenset[str] = EMPTY
    #: Recent skips, which could be part of marking the run failed, and the time from which they count as real.
    unconfirmed_skips: frozenset[str] = EMPTY
    skips_confirmed_at: datetime | None = None
    #: At the last look all of the work was skipped, and the SLA does not count that as done.
    is_skipped: bool = False
    learned: LearnedLimit | None = None
    #: True if there was too little history for the SLA's learned limit, so that the check has no due time to miss.
    is_learning: bool = False
    #: When the work is expected to be done. This is set only once a miss has been predicted.
    expected_at: datetime | None = None
    reminders: int = 0
    reminded_at: datetime | None = None
    # A change in these three fields alone is not worth a save.
    has_begun: bool = False
    looked_at: datetime | None = None
    observed: Mapping[str, ObservedState] = {}

    replace = _replace

    @property
    def task_started_at(self) -> datetime | None:
        """The start of the instance that has run the longest. None unless the task has a clock of its own."""
        return min((start.latest for start in self.starts.values()), default=None)

    @property
    def is_unstarted(self) -> bool:
        """True if no look has yet found anything to note about the check's task."""
        return self == Check(looked_at=self.looked_at)

    def given_up(self, outcome: Outcome, reason: str) -> Check:
        """Close the check. It gets this outcome only if it has none yet."""
        if self.outcome == Outcome.PENDING:
            return self.replace(outcome=outcome, reason=reason, closed=True)
        return self.replace(closed=True)

    def is_worth_saving_after(self, before: Check) -> bool:
        if self is before:
            return False
        return before != self.replace(has_begun=before.has_begun, looked_at=before.looked_at, observed=before.observed)


def worst_of(checks: Collection[Check]) -> Check:
    """Return the check with the worst outcome. Of equal outcomes, an open check is worse, and then a smaller margin."""

    def rank(check: Check) -> tuple[int, bool, timedelta]:
        if check.finish:
            margin = check.finish.margin
        else:  # Work that has missed and never finished has the worst margin of all.
            margin = timedelta.min if check.outcome == Outcome.MISSED else timedelta.max
        return _WORST_FIRST.index(check.outcome), check.closed, margin

    return next(iter(checks)) if len(checks) == 1 else min(checks, key=rank)


class FirstMiss(Struct, frozen=True, omit_defaults=True, gc=False):
    """What held when a deadline was missed. Its result keeps this, whatever is edited or rerun afterwards."""

    labels: Labels
    target: float | None
    cause: Cause | None
    incident_ids: tuple[str, ...] = ()
    excuse: str | None = None


class Deadline(Struct, frozen=True, omit_defaults=True, gc=False):
    key: DeadlineKey
    #: The watcher's task id, or the monitor's DAG id. Two that watch the same work thus have different ids for it.
    watched_by: str
    #: Under ``SHARED``, or by task id if there is a ``task_limit``.
    checks: Mapping[str, Check] = {}
    #: The keys of the checks that have missed and not recovered.
    open_misses: frozenset[str] = EMPTY
    #: Tasks that have not started, and are left out of ``checks`` to keep it small. See ``many_tasks.py``.
    unstarted: tuple[str, ...] = ()
    #: The limit is yet to be learned, and until then the deadline is not judged.
    awaits_history: bool = False
    first_miss: FirstMiss | None = None

    # These fields come from the SLA, so that a report can do without the DAG file.
    #: How long each task may take, with ``since="task_start"``.
    task_limit: timedelta | None = None
    #: The hours in which a limit counts.
    during: BusinessHours | None = None
    warn_before: timedelta | None = None
    remind_every: timedelta | None = None
    #: Reminders come only within these hours, and ``recovery_timeout`` runs only on their days.
    reminder_hours: BusinessHours | None = None
    timezone: ZoneKey | None = None
    #: The tasks whose failure is a failure of the work.
    decisive: frozenset[str] = EMPTY
    until: Until = Until.FINISHED
    #: True if the deadline counts from the run's start, so that it moves when the run is cleared.
    follows_run_start: bool = False
    labels: Labels = {}
    target: float | None = None

    # A watcher's deadline is about the watcher's own run. A monitor has to find the work, and notes it in these fields.
    #: Any update of the asset, or any run of the DAG, can keep this deadline.
    is_update: bool = False
    #: The deadline is a limit on the age of the last update.
    is_freshness: bool = False
    #: The DAGs that update the asset.
    producers: tuple[str, ...] = ()
    #: The run has been cleared, and has its result from before. The rerun can alert, but it gets no result.
    is_rerun: bool = False
    #: The run that the deadline is about, once it exists.
    run_id: str | None = None
    #: That run's start, while it is seen running. Another start means that the run has ended and been cleared since.
    run_started_at: datetime | None = None
    #: For a time of day: the data that keeps it, and a hash of the SLA and the DAGs from which that was worked out.
    needs: Needs | None = None
    needs_digest: str = ""
    #: The deadline counts from an asset's update, for which Airflow should make a run.
    awaits_asset_run: bool = False
    #: The deadline is void if it is due by this moment, since it had gone by before the monitor knew of the run.
    void_until: datetime | None = None
    #: The deadline for the next update has been set.
    has_successor: bool = False
    #: The result has been recorded, and the deadline is kept only in case its work is repaired.
    is_reported: bool = False
    #: The cause in the last warning or miss.
    cause: Cause | None = None
    #: The SLA's name before an edit renamed it. The ids are still made from that name.
    first_name: str = ""

    replace = _replace

    @classmethod
    def of_run(cls, run: Run, sla: str) -> Deadline:
        """Return a watcher's deadline, with no check yet. Clearing a finished run gives it a new start, and new ids."""
        return cls(DeadlineKey(sla, Subject(run.dag_id), run.started_at, run.run_id), run.watcher_id)

    def id_of(self, check_key: str, *message: str) -> str:
        """
        Return the id of one check, or of one message about that check.

        The id stays the same through retries, restarts and edits, so it leaves out the due time.
        """
        key = self.key
        identity = str(key.subject), key.run_id, key.origin.isoformat(), self.watched_by, self.first_name or key.sla
        return stable_id(*identity, check_key, *message)

    def open_miss_ids(self) -> list[str]:
        return [self.id_of(key) for key in self.open_misses]

    def pending_ids(self) -> list[str]:
        return [self.id_of(key) for key, check in self.checks.items() if check.outcome == Outcome.PENDING]

    @property
    def sla(self) -> str:
        return self.key.sla

    @property
    def worst(self) -> Check:
        """The check that stands for the whole deadline."""
        return worst_of(self.checks.values())

    @property
    def closed(self) -> bool:
        return all(check.closed for check in self.checks.values())

    @property
    def is_pending(self) -> bool:
        return any(check.outcome == Outcome.PENDING for check in self.checks.values())

    @property
    def was_alerted(self) -> bool:
        return bool(self.open_misses) or any(check.warned or check.expected_at for check in self.checks.values())

    @property
    def has_failed_or_missing_run(self) -> bool:
        """True if a monitor's deadline is about a run that has failed or has not come, and so may never recover."""
        return not self.is_update and (self.run_id is None or self.closed)

    @property
    def reported_tasks(self) -> list[str]:
        """The tasks whose states show whether the work is done, as far as the deadline knows them."""
        worst = self.worst
        if not self.task_limit:
            return sorted(self.decisive or {task_id for task_id, _ in worst.late_instances if task_id})
        late = [key for key, check in self.checks.items() if check.outcome == Outcome.MISSED and not check.finish]
        return late or [key for key, check in self.checks.items() if check is worst][:1]

    def with_final_outcome(self, outcome: Outcome, reason: str, due_at: datetime | None = None) -> Deadline:
        """Return this deadline with a final outcome that needs no judge."""
        checks = {SHARED: Check(outcome, reason, due_at, closed=True)}
        return self.replace(checks=checks, open_misses=EMPTY, unstarted=(), task_limit=None, awaits_history=False)

    def with_shared_check(self, **changes: Any) -> Deadline:
        """Change the only check of a deadline that its tasks share."""
        return self.replace(checks={SHARED: self.worst.replace(**changes)})

    def with_all_checks(self) -> Deadline:
        """Give each of the ``unstarted`` tasks its check again."""
        unstarted_check = next((check for check in self.checks.values() if check.is_unstarted), Check())
        return self.replace(checks={**self.checks, **dict.fromkeys(self.unstarted, unstarted_check)}, unstarted=())

    def reopened(self) -> Deadline:
        """Open the misses that were closed with no recovery, so that the judge can find that they were repaired."""
        closed = {key: self.checks[key].replace(closed=False) for key in self.open_misses if self.checks[key].closed}
        return self.replace(checks={**self.checks, **closed}) if closed else self

    def is_worth_saving_after(self, before: Deadline) -> bool:
        if len(self.checks) + len(self.unstarted) != len(before.checks) + len(before.unstarted):
            return True
        return any(check.is_worth_saving_after(before.checks.get(key) or Check()) for key, check in self.checks.items())

    def limit_of(self, check: Check) -> timedelta | None:
        """Return the limit of a task's own clock, or None if the tasks share the deadline."""
        return check.learned.duration if self.task_limit and check.learned else self.task_limit

    def next_reminder(self, check: Check) -> datetime | None:
        if not (self.remind_every and check.missed_at):
            return None
        return first_open_moment(self.reminder_hours, (check.reminded_at or check.missed_at) + self.remind_every)

    def stops_waiting_at(self, told_at: datetime, recovery_timeout: timedelta) -> datetime:
        """
        Return when a watcher leaves work that is still unfinished.

        :param told_at: When people were told of the miss. Nobody repairs it on a day off, so such days do not count.
        """
        if self.reminder_hours is None or not timedelta(0) < recovery_timeout <= _LONGEST_DAYS_OFF:
            return told_at + recovery_timeout
        working_days = with_fields(self.reminder_hours, opens=time(), closes=time())
        stops_at = Limit(recovery_timeout, working_days).after(told_at)
        if self.remind_every:
            first_reminder = first_open_moment(self.reminder_hours, told_at + self.remind_every)
            if stops_at <= first_reminder:  # The wait would end out of hours, before any reminder had been sent.
                return first_reminder + recovery_timeout - self.remind_every
        return stops_at
