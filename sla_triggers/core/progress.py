"""What the judge remembers from one look to the next."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sla_triggers.core.durations import dump_duration, dump_instant, load_duration, load_instant
from sla_triggers.core.words import Outcome

#: The key of the only case of an SLA whose tasks share one deadline.
SHARED = ""


class Clock(NamedTuple):
    """A task instance first started between ``earliest`` and ``start``."""

    start: datetime
    earliest: datetime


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
    #: Nothing more can happen to it.
    closed: bool = False
    #: By map index: the running clocks, and the instances that have been judged.
    clocks: Mapping[int, Clock] = field(default_factory=dict)
    judged: frozenset[int] = frozenset()
    #: Tasks seen to have started, since one that is queued again looks as if it never had.
    started: frozenset[str] = frozenset()
    #: Tasks skipped while the run was healthy, unlike those that a failing run skips.
    skipped: frozenset[str] = frozenset()
    #: Skips that may yet prove to be the first step of the run's failure, and when they no longer can.
    fresh_skips: frozenset[str] = frozenset()
    skips_trusted_at: datetime | None = None
    # Left out of comparisons: alone, neither is worth a write of the record.
    began: bool = field(default=False, compare=False)
    looked_at: datetime | None = field(default=None, compare=False)

    def to_json(self) -> dict[str, Any]:
        finish = self.finish
        stored = {
            "outcome": self.outcome.value,
            "reason": self.reason,
            "deadline": dump_instant(self.deadline),
            "finish": finish and [dump_instant(finish.deadline), dump_instant(finish.at), finish.exact],
            "warned": self.warned,
            "missed_at": dump_instant(self.missed_at),
            "closed": self.closed,
            "clocks": [[index, *map(dump_instant, clock)] for index, clock in self.clocks.items()],
            "judged": sorted(self.judged),
            "started": sorted(self.started),
            "skipped": sorted(self.skipped),
            "fresh_skips": sorted(self.fresh_skips),
            "skips_trusted_at": dump_instant(self.skips_trusted_at),
            "began": self.began,
            "looked_at": dump_instant(self.looked_at),
        }
        return {key: value for key, value in stored.items() if value}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Case:
        finish = stored.get("finish")
        return cls(
            outcome=Outcome(stored["outcome"]),
            reason=stored.get("reason"),
            deadline=load_instant(stored.get("deadline")),
            finish=Finish(load_instant(finish[0]), load_instant(finish[1]), finish[2]) if finish else None,
            warned=stored.get("warned", False),
            missed_at=load_instant(stored.get("missed_at")),
            closed=stored.get("closed", False),
            clocks={
                index: Clock(load_instant(start), load_instant(earliest))
                for index, start, earliest in stored.get("clocks", ())
            },
            judged=frozenset(stored.get("judged", ())),
            started=frozenset(stored.get("started", ())),
            skipped=frozenset(stored.get("skipped", ())),
            fresh_skips=frozenset(stored.get("fresh_skips", ())),
            skips_trusted_at=load_instant(stored.get("skips_trusted_at")),
            began=stored.get("began", False),
            looked_at=load_instant(stored.get("looked_at")),
        )


_WORST_FIRST = (Outcome.MISSED, Outcome.PENDING, Outcome.UNKNOWN, Outcome.VOID, Outcome.MET)


@dataclass(frozen=True)
class Progress:
    """One SLA in one run."""

    cases: Mapping[str, Case]
    #: Set for ``since="task_start"``, whose cases are keyed by task id.
    limit: timedelta | None = None
    warn_before: timedelta | None = None

    @classmethod
    def ended(cls, outcome: Outcome, reason: str, deadline: datetime | None = None) -> Progress:
        return cls({SHARED: Case(outcome, reason, deadline, closed=True)})

    @property
    def closed(self) -> bool:
        return all(case.closed for case in self.cases.values())

    @property
    def worst(self) -> Case:
        """The case that speaks for the SLA in reports."""

        def rank(case: Case) -> tuple[int, bool, timedelta]:
            return _WORST_FIRST.index(case.outcome), case.closed, case.finish.margin if case.finish else timedelta.max

        return min(self.cases.values(), key=rank)

    def to_json(self) -> dict[str, Any]:
        return {
            "limit": dump_duration(self.limit),
            "warn_before": dump_duration(self.warn_before),
            # Pairs, because Airflow's serialisers give a meaning to some dict keys, and task ids are the user's.
            "cases": [[key, case.to_json()] for key, case in self.cases.items()],
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Progress:
        cases = {key: Case.from_json(case) for key, case in stored["cases"]}
        return cls(cases, load_duration(stored["limit"]), load_duration(stored["warn_before"]))
