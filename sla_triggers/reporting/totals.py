"""Adds up results: how many were met, and what that means for a target."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime
from operator import attrgetter

from sla_triggers.record.daily_results import Tally
from sla_triggers.reporting.rows import Row


def lateness_so_far(row: Row, now: datetime) -> float | None:
    """Work that is still going on is at least as late as it is now."""
    if row.lateness is None and row.is_open and row.outcome == "missed" and row.deadline and row.deadline < now:
        return (now - row.deadline).total_seconds()
    return row.lateness


@dataclass(slots=True)
class Totals:
    """The counts of one SLA, or of several together."""

    #: Each result keeps its target. So if an SLA's has changed, this is the mean over the deadlines that had one.
    target: float | None = None
    deadlines_with_target: int = 0
    met: int = 0
    #: This includes the misses that have been excused.
    missed: int = 0
    excused: int = 0
    pending: int = 0
    unknown: int = 0
    void: int = 0
    #: For freshness: the seconds that its deadlines cover, and those in which the data was stale with no excuse.
    covered_seconds: float = 0
    stale_seconds: float = 0

    @classmethod
    def of(cls, parts: Collection[Totals]) -> Totals:
        """Return the sum. It has a target only if all of its parts have the same one."""
        targets = {part.target for part in parts}
        total = cls(targets.pop() if len(targets) == 1 else None)
        for name in ("met", "missed", "excused", "pending", "unknown", "void", "covered_seconds", "stale_seconds"):
            setattr(total, name, sum(map(attrgetter(name), parts)))
        return total

    def add_row(self, row: Row, now: datetime) -> None:
        setattr(self, row.outcome, getattr(self, row.outcome) + 1)
        self.excused += row.excuse is not None
        self._add_target(row.target, row.outcome in ("met", "missed"))
        if row.is_freshness and (ended_at := row.finished_at or row.recovered_at or (now if row.is_open else None)):
            covered = (ended_at - row.started_at).total_seconds()
            stale = max((ended_at - row.due_at).total_seconds() if row.lateness is None else row.lateness, 0)
            self.covered_seconds += covered - stale if row.excuse else covered
            self.stale_seconds += 0 if row.excuse else stale

    def add_tallies(self, tallies: Iterable[Tally], target: float | None) -> None:
        met = 0
        for tally in tallies:
            met += tally.met
            if tally.unknown or tally.void or tally.covered:  # Few have any, and a month can have 100,000 tallies.
                self.unknown += tally.unknown
                self.void += tally.void
                self.covered_seconds += tally.covered
        self.met += met
        self._add_target(target, met)

    def _add_target(self, target: float | None, deadlines: int) -> None:
        if target is None:
            return
        self.deadlines_with_target += deadlines
        if self.target is None:
            self.target = target
        elif deadlines and target != self.target:
            self.target += (target - self.target) * deadlines / self.deadlines_with_target

    @property
    def outcomes(self) -> Counter[str]:
        return Counter(met=self.met, missed=self.missed, pending=self.pending, unknown=self.unknown, void=self.void)

    @property
    def unexcused(self) -> int:
        return self.missed - self.excused

    @property
    def share_met(self) -> float | None:
        """The attainment: the share of the decided deadlines that were met. Excused misses are left out."""
        return self.met / (self.met + self.unexcused) if self.met or self.unexcused else None

    @property
    def share_met_without_excuses(self) -> float | None:
        """What the attainment would be if no miss had been excused."""
        return self.met / (self.met + self.missed) if self.met or self.missed else None

    @property
    def share_fresh(self) -> float | None:
        return 1 - self.stale_seconds / self.covered_seconds if self.covered_seconds else None

    @property
    def is_below_target(self) -> bool:
        share = self.share_met
        return share is not None and self.target is not None and share < self.target - 1e-9


def error_budget_left(slas: Iterable[Totals]) -> float | None:
    """
    Return the share of the misses that the SLAs' targets allow which has not been used. It is negative once overspent.

    SLAs with no target are left out. Targets of 100% allow nothing, so their budget is whole or gone.
    """
    with_target = [(sla, sla.target) for sla in slas if sla.target and sla.share_met is not None]
    if not with_target:
        return None
    allowed = sum((1 - target) * (sla.met + sla.unexcused) for sla, target in with_target)
    used = sum(sla.unexcused for sla, _ in with_target)
    return round(1 - used / allowed, 9) if allowed else float(not used)
