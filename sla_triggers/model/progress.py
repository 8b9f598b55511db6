"""What the judge remembers from one look to the next."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from sla_triggers.model.business_hours import BusinessHours
from sla_triggers.model.choices import Outcome, Until
from sla_triggers.model.durations import ZoneKey
from sla_triggers.model.labels import Labels
from sla_triggers.model.learned import LearnedLimit

#: The key of the only case of an SLA whose tasks share one deadline.
SHARED = ""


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


class Finish(NamedTuple):
    deadline: datetime
    at: datetime
    exact: bool

    @property
    def margin(self) -> timedelta:
        return self.deadline - self.at


@dataclass(frozen=True)
class Case:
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
    starts: Mapping[int, ObservedStart] = field(default_factory=dict)
    judged: frozenset[int] = frozenset()
    #: By task id and map index, the instances that were late or had failed. Its recovery names them.
    late: frozenset[tuple[str, int]] = frozenset()
    #: Tasks seen to have started, since one that is queued again looks as if it never had.
    started: frozenset[str] = frozenset()
    #: Tasks skipped while the run was healthy, unlike those that a failing run skips.
    skipped: frozenset[str] = frozenset()
    #: Recent skips, which could be part of marking the run failed, and when they count as real.
    unconfirmed_skips: frozenset[str] = frozenset()
    skips_confirmed_at: datetime | None = None
    learned: LearnedLimit | None = None
    #: Set once a miss has been predicted.
    expected_at: datetime | None = None
    reminders: int = 0
    reminded_at: datetime | None = None
    #: A silence holds its miss. It stays open meanwhile, since a repair would make that miss untrue.
    is_held: bool = False
    # Not compared, so that a change in these alone does not cause a save.
    began: bool = field(default=False, compare=False)
    looked_at: datetime | None = field(default=None, compare=False)
    observed: Mapping[str, ObservedState] = field(default_factory=dict, compare=False)


_WORST_FIRST = (Outcome.MISSED, Outcome.PENDING, Outcome.UNKNOWN, Outcome.VOID, Outcome.MET)


@dataclass(frozen=True)
class Progress:
    """One SLA in one run."""

    cases: Mapping[str, Case]
    #: Set for ``since="task_start"``, whose cases are keyed by task id.
    limit: timedelta | None = None
    warn_before: timedelta | None = None
    #: Set where the deadline has a zone of its own.
    timezone: ZoneKey | None = None
    #: What a report needs to settle a shared deadline that the watcher could not: the decisive tasks, and their goal.
    decisive: frozenset[str] = frozenset()
    until: Until = Until.FINISHED
    #: The hours in which ``limit`` counts.
    during: BusinessHours | None = None
    remind_every: timedelta | None = None
    #: Its limit is yet to be learned, and until then it is not judged.
    awaits_history: bool = False
    #: For reports.
    labels: Labels = field(default_factory=dict)
    target: float | None = None

    def limit_of(self, case: Case) -> timedelta | None:
        """Return the limit of a task's own clock."""
        return self.limit and (case.learned.duration if case.learned else self.limit)

    @classmethod
    def ended(cls, outcome: Outcome, reason: str, deadline: datetime | None = None) -> Progress:
        return cls({SHARED: Case(outcome, reason, deadline, closed=True)})

    @property
    def closed(self) -> bool:
        return all(case.closed for case in self.cases.values())

    @property
    def worst(self) -> Case:
        """The case with the worst outcome, which reports show for the whole SLA."""

        def rank(case: Case) -> tuple[int, bool, timedelta]:
            return _WORST_FIRST.index(case.outcome), case.closed, case.finish.margin if case.finish else timedelta.max

        return min(self.cases.values(), key=rank)
