"""Sums rows up per SLA, in memory that does not grow with the number of runs."""

from __future__ import annotations

import contextlib
import math
import statistics
from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from sla_triggers.model.durations import format_duration
from sla_triggers.reporting.attention import Attention
from sla_triggers.reporting.period import Period, end_of_month, start_of_month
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


def share_in_words(share: float | None) -> str:
    """Rounded down, so that 100% means no miss at all."""
    return "-" if share is None else f"{int(share * 1000 + 1e-9) / 10:g}%"


def target_in_words(target: float | None) -> str:
    return "-" if target is None else f"{target * 100:g}%"


def attainment(outcomes: Mapping[str, int]) -> float | None:
    """The share met, of the deadlines that were decided."""
    decided = outcomes["met"] + outcomes["missed"]
    return outcomes["met"] / decided if decided else None


@dataclass
class SlaSummary:
    #: Gives its name, labels and target.
    newest: Row
    #: The start of the present month, if the report covers all of that so far.
    month: datetime | None = None
    outcomes: Counter[str] = field(default_factory=Counter)
    this_month: Counter[str] = field(default_factory=Counter)
    undelivered: int = 0
    worst: float | None = None
    latenesses: deque[float] = field(default_factory=lambda: deque(maxlen=RUNS_FOR_TYPICAL))
    latest: deque[Row] = field(default_factory=lambda: deque(maxlen=RUNS_CHARTED))
    _recent: dict[object, Row] = field(default_factory=dict)

    def count(self, row: Row) -> bool:
        """Count a run once, by its most telling row, though several watchers have this SLA. False if one has."""
        occasion = row.run_id or row.started_at
        if other := self._recent.get(occasion):
            if _MOST_TELLING.index(row.outcome) >= _MOST_TELLING.index(other.outcome):
                return False
            self._tally(other, -1)
            for kept, item in ((self.latenesses, other.lateness), (self.latest, other)):
                with contextlib.suppress(ValueError):
                    kept.remove(item)  # type: ignore[arg-type]
        self.newest = self._recent[occasion] = row
        if len(self._recent) > RUNS_CHARTED:
            del self._recent[next(iter(self._recent))]
        self._tally(row, 1)
        if (lateness := row.lateness) is not None:
            self.latenesses.append(lateness)
            if self.worst is None or lateness > self.worst:
                self.worst = lateness
        if row.outcome != "void":
            self.latest.append(row)
        return True

    def _tally(self, row: Row, count: int) -> None:
        self.outcomes[row.outcome] += count
        if self.month and row.due_at >= self.month:
            self.this_month[row.outcome] += count

    @property
    def share_met(self) -> float | None:
        return attainment(self.outcomes)

    @property
    def is_below_target(self) -> bool:
        share, target = self.share_met, self.newest.target
        return share is not None and target is not None and share < target - 1e-9

    @property
    def misses_allowed(self) -> int | None:
        """How many more this month can have. Its remaining deadlines are estimated from the pace of the latest."""
        target, times = (
            self.newest.target,
            sorted(row.due_at for row in self.latest if row.outcome in ("met", "missed")),
        )
        if target is None or self.month is None or not times:
            return None
        pace = (times[-1] - times[0]) / max(len(times) - 1, 1)
        to_come = max((end_of_month(self.month) - max(times[-1], self.month)) // pace, 0) if pace else 0
        deadlines = self.this_month["met"] + self.this_month["missed"] + to_come
        return math.floor(deadlines * (1 - target) + 1e-9) - self.this_month["missed"]

    @property
    def typical(self) -> float | None:
        return statistics.median(self.latenesses) if self.latenesses else None


class Summary:
    def __init__(self, now: datetime, period: Period) -> None:
        self.now, self.period = now, period
        self.attention = Attention(now)
        self.unreadable_count = 0
        self.unreadable: list[str] = []
        self._month = start_of_month(now) if period.since <= start_of_month(now) and period.holds(now) else None
        self._slas: dict[tuple[str, str | None, str], SlaSummary] = {}

    @property
    def slas(self) -> list[SlaSummary]:
        """Worst first."""
        return sorted(
            self._slas.values(),
            key=lambda sla: (2 if sla.share_met is None else sla.share_met, sla.newest.subject, sla.newest.name),
        )

    def add(self, row: Row) -> None:
        key = row.dag_id, row.asset, row.name
        sla = self._slas.get(key) or self._slas.setdefault(key, SlaSummary(row, self._month))
        is_new = row.is_counted and sla.count(row)
        if row.is_open or row.undelivered or row.errors or row.held:
            sla.undelivered += len(row.undelivered)
            self.attention.add(row if is_new else row._replace(is_open=False))

    def add_unreadable(self, source: Source, why: str) -> None:
        self.unreadable_count += 1
        if len(self.unreadable) < MOST_LISTED:
            self.unreadable.append(f"{source}: {why}")
