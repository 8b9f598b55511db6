"""Sums rows up per SLA, in memory that does not grow with the number of runs."""

from __future__ import annotations

import contextlib
import statistics
from collections import Counter, deque
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from sla_triggers.model.durations import format_duration
from sla_triggers.reporting.rows import Row, Source

RUNS_CHARTED = 60
RUNS_FOR_TYPICAL = 1000
MOST_LISTED = 100
_MOST_TELLING = ("missed", "met", "pending", "unknown", "void")


def margin_in_words(lateness: float | None) -> str:
    if lateness is None:
        return "-"
    unit = 3600 if abs(lateness) >= 86400 else 60 if abs(lateness) >= 3600 else 0.1  # Two units are enough to read.
    return format_duration(timedelta(seconds=round(lateness / unit) * unit)) + (" late" if lateness > 0 else " spare")


@dataclass
class SlaSummary:
    dag_id: str
    name: str
    outcomes: Counter[str] = field(default_factory=Counter)
    undelivered: int = 0
    worst: float | None = None
    latenesses: deque[float] = field(default_factory=lambda: deque(maxlen=RUNS_FOR_TYPICAL))
    latest: deque[Row] = field(default_factory=lambda: deque(maxlen=RUNS_CHARTED))
    _recent: dict[str, Row] = field(default_factory=dict)

    def count(self, row: Row) -> bool:
        """Count a run once, by its most telling row, though several watchers have this SLA. False if one has."""
        run_id = row.source.run_id
        if other := self._recent.get(run_id):
            if _MOST_TELLING.index(row.outcome) >= _MOST_TELLING.index(other.outcome):
                return False
            self.outcomes[other.outcome] -= 1
            for kept, item in ((self.latenesses, other.lateness), (self.latest, other)):
                with contextlib.suppress(ValueError):
                    kept.remove(item)  # type: ignore[arg-type]
        self._recent[run_id] = row
        if len(self._recent) > RUNS_CHARTED:
            del self._recent[next(iter(self._recent))]
        self.outcomes[row.outcome] += 1
        if (lateness := row.lateness) is not None:
            self.latenesses.append(lateness)
            self.worst = lateness if self.worst is None else max(self.worst, lateness)
        if row.outcome != "void":
            self.latest.append(row)
        return True

    @property
    def share_met(self) -> float | None:
        """Of the runs that were decided."""
        decided = self.outcomes["met"] + self.outcomes["missed"]
        return self.outcomes["met"] / decided if decided else None

    @property
    def share_in_words(self) -> str:
        # Rounded down, so that 100% means no miss at all.
        return "-" if self.share_met is None else f"{int(self.share_met * 1000 + 1e-9) / 10:g}%"

    @property
    def typical(self) -> float | None:
        return statistics.median(self.latenesses) if self.latenesses else None


@dataclass
class Listing:
    """The newest few of something, and how many there were."""

    count: int = 0
    newest: deque[Row] = field(default_factory=lambda: deque(maxlen=MOST_LISTED))

    def add(self, row: Row) -> None:
        self.count += 1
        self.newest.appendleft(row)


@dataclass
class Summary:
    now: datetime
    late_now: Listing = field(default_factory=Listing)
    undelivered: Listing = field(default_factory=Listing)
    unreadable_count: int = 0
    unreadable: list[str] = field(default_factory=list)
    _slas: dict[tuple[str, str], SlaSummary] = field(default_factory=dict)

    @property
    def slas(self) -> list[SlaSummary]:
        """Worst first."""
        return sorted(
            self._slas.values(), key=lambda sla: (2 if sla.share_met is None else sla.share_met, sla.dag_id, sla.name)
        )

    def add(self, row: Row) -> None:
        key = row.dag_id, row.name
        sla = self._slas.get(key) or self._slas.setdefault(key, SlaSummary(*key))
        sla.undelivered += len(row.undelivered)
        if row.undelivered or row.errors:
            self.undelivered.add(row)
        if not sla.count(row):
            return
        # A pending SLA past its deadline is one that nobody is looking at.
        if row.is_open and (row.outcome == "missed" or (row.deadline and row.deadline < self.now)):
            self.late_now.add(row)

    def add_unreadable(self, source: Source, why: str) -> None:
        self.unreadable_count += 1
        if len(self.unreadable) < MOST_LISTED:
            self.unreadable.append(f"{source}: {why}")
