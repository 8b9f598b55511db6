"""What the judge remembers from one look to the next."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime, time, timedelta
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from sla_triggers.spec.business_hours import BusinessHours, Limit, first_within
from sla_triggers.spec.choices import Outcome, Until
from sla_triggers.spec.labels import Labels
from sla_triggers.spec.learned import LearnedLimit
from sla_triggers.spec.time_of_day import changed
from sla_triggers.text.durations import ZoneKey

#: The key of the only check of an SLA whose tasks share one deadline.
SHARED = ""
#: Each empty set takes 200 bytes, and a save leaves out only the very object that is a field's default.
EMPTY: frozenset[Any] = frozenset()
#: A longer ``recovery_timeout`` outlasts any days off, so it runs on all days.
_LONGEST_DAYS_OFF = timedelta(days=31)
S = TypeVar("S", bound=Struct)


def with_changes(old: S, /, **changes: Any) -> S:
    if EMPTY in changes.values():
        changes = {name: EMPTY if one == EMPTY else one for name, one in changes.items()}
    return msgspec.structs.replace(old, **changes)


class ObservedStart(NamedTuple):
    """A task instance first started between these two times."""

    latest: datetime
    earliest: datetime


class ObservedState(NamedTuple):
    """What the looks so far have shown of an unfinished task."""

    state: str
    since: datetime
    #: The task had not started by this time.
    unstarted_at: datetime
    #: When it was first seen to have started.
    started_by: datetime | None = None


class Finish(NamedTuple):
    deadline: datetime
    at: datetime
    exact: bool

    @property
    def margin(self) -> timedelta:
        return self.deadline - self.at


class Check(Struct, frozen=True, omit_defaults=True, gc=False):
    """What can be missed once: a whole SLA, or one task of an SLA with ``since="task_start"``."""

    outcome: Outcome = Outcome.PENDING
    #: A miss's reason, or in words why the outcome is void or unknown.
    reason: str | None = None
    deadline: datetime | None = None
    #: Of a mapped task with a clock per instance, the finish with the least margin.
    finish: Finish | None = None
    warned: bool = False
    missed_at: datetime | None = None
    #: When people were warned that it has no deadline. It stays open until the work ends, to close that warning.
    unverified_at: datetime | None = None
    #: Nothing more can happen to it.
    closed: bool = False
    #: By map index: the starts of the instances that are under way, and the instances that have been judged.
    starts: Mapping[int, ObservedStart] = {}
    judged: frozenset[int] = EMPTY
    #: By task id and map index, the instances that were late or had failed. Its recovery names them.
    late: frozenset[tuple[str, int]] = EMPTY
    #: Tasks seen to have started, since one that is queued again looks as if it never had.
    started: frozenset[str] = EMPTY
    #: Tasks skipped while the run was healthy, unlike those that a failing run skips.
    skipped: frozenset[str] = EMPTY
    #: Recent skips, which could be part of marking the run failed, and when they count as real.
    unconfirmed_skips: frozenset[str] = EMPTY
    skips_confirmed_at: datetime | None = None
    #: At the last look all of the work was skipped, and the SLA does not count that as done.
    is_skipped: bool = False
    learned: LearnedLimit | None = None
    #: Set once a miss has been predicted.
    expected_at: datetime | None = None
    reminders: int = 0
    #: Noted only where an SLA has many tasks.
    has_recovered: bool = False
    reminded_at: datetime | None = None
    # A change in these three alone is not worth a save.
    began: bool = False
    looked_at: datetime | None = None
    observed: Mapping[str, ObservedState] = {}

    but = with_changes

    @property
    def task_started_at(self) -> datetime | None:
        """The start of the instance that has run the longest. None unless the task has a clock of its own."""
        return min((start.latest for start in self.starts.values()), default=None)

    @property
    def is_unstarted(self) -> bool:
        return self == Check(looked_at=self.looked_at)


_WORST_FIRST = (Outcome.MISSED, Outcome.PENDING, Outcome.UNKNOWN, Outcome.VOID, Outcome.MET)


class Progress(Struct, frozen=True, omit_defaults=True, gc=False):
    """How one SLA stands in one run, or for one update that is owed."""

    checks: Mapping[str, Check]
    #: Set for ``since="task_start"``, whose checks are keyed by task id.
    limit: timedelta | None = None
    warn_before: timedelta | None = None
    #: Set where the deadline has a zone of its own.
    timezone: ZoneKey | None = None
    #: What a report needs to decide a shared deadline that the watcher could not: the decisive tasks, and their goal.
    decisive: frozenset[str] = EMPTY
    until: Until = Until.FINISHED
    #: The hours in which ``limit`` counts.
    during: BusinessHours | None = None
    remind_every: timedelta | None = None
    #: Reminders come only within these hours, and ``recovery_timeout`` runs only on their days.
    reminder_hours: BusinessHours | None = None
    #: Its limit is yet to be learned, and until then it is not judged.
    awaits_history: bool = False
    #: For reports.
    labels: Labels = {}
    target: float | None = None
    #: Tasks that have not started, and are left out of ``checks``. One such task there stands for them.
    unstarted: tuple[str, ...] = ()

    but = with_changes

    def in_full(self) -> Progress:
        example = next((one for one in self.checks.values() if one.is_unstarted), Check())
        return self.but(checks={**self.checks, **dict.fromkeys(self.unstarted, example)}, unstarted=())

    def limit_of(self, check: Check) -> timedelta | None:
        """Return the limit of a task's own clock."""
        return self.limit and (check.learned.duration if check.learned else self.limit)

    def next_reminder(self, check: Check) -> datetime | None:
        if not (self.remind_every and check.missed_at):
            return None
        return first_within(self.reminder_hours, (check.reminded_at or check.missed_at) + self.remind_every)

    def stops_waiting_at(self, told_at: datetime, recovery_timeout: timedelta) -> datetime:
        """
        Return when a watcher leaves work that is still unfinished.

        :param told_at: When people were told of the miss. Nobody repairs it on a day off, so such days do not count.
        """
        if self.reminder_hours is None or not timedelta(0) < recovery_timeout <= _LONGEST_DAYS_OFF:
            return told_at + recovery_timeout
        whole_days = changed(self.reminder_hours, opens=time(), closes=time())
        moment = Limit(recovery_timeout, whole_days).after(told_at)
        if self.remind_every:
            first_reminder = first_within(self.reminder_hours, told_at + self.remind_every)
            if moment <= first_reminder:  # The timeout is shorter than the night.
                return first_reminder + recovery_timeout - self.remind_every
        return moment

    @classmethod
    def ended(cls, outcome: Outcome, reason: str, deadline: datetime | None = None) -> Progress:
        return cls({SHARED: Check(outcome, reason, deadline, closed=True)})

    def is_news_after(self, before: Progress) -> bool:
        """Whether the change from ``before`` is worth a save."""
        has_lost_checks = len(self.checks) + len(self.unstarted) != len(before.checks) + len(before.unstarted)
        return has_lost_checks or any(
            (old := before.checks.get(key) or Check()) is not new
            and old != new.but(began=old.began, looked_at=old.looked_at, observed=old.observed)
            for key, new in self.checks.items()
        )

    @property
    def closed(self) -> bool:
        return all(check.closed for check in self.checks.values())

    @property
    def reported_tasks(self) -> list[str]:
        """The tasks whose states show whether the work is done, as far as they are known here."""
        if not self.limit:
            return sorted(self.decisive or {task_id for task_id, _ in self.worst.late if task_id})
        late = [key for key, one in self.checks.items() if one.outcome == Outcome.MISSED and not one.finish]
        worst = self.worst
        return late or [key for key, one in self.checks.items() if one is worst][:1]

    @property
    def worst(self) -> Check:
        """The check with the worst outcome, which reports show for the whole SLA."""

        if len(self.checks) == 1:
            return next(iter(self.checks.values()))

        def rank(check: Check) -> tuple[int, bool, timedelta]:
            return (
                _WORST_FIRST.index(check.outcome),
                check.closed,
                check.finish.margin if check.finish else timedelta.max,
            )

        return min(self.checks.values(), key=rank)
