"""Sums rows up per SLA, in memory that does not grow with the number of runs."""

from __future__ import annotations

import contextlib
import statistics
from collections import Counter, deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from sla_triggers.judge.summary import rounded
from sla_triggers.model.durations import format_duration
from sla_triggers.reporting.period import Period
from sla_triggers.reporting.rows import Row

RUNS_CHARTED = 60
RUNS_IN_STRIP = 20
RUNS_FOR_TYPICAL = 1000
_MOST_TELLING = ("missed", "met", "pending", "unknown", "void")


def margin_in_words(lateness: float | None, is_exact: bool | None = True) -> str:
    """:param is_exact: If not, the finish was only seen at a look, up to some seconds after it."""
    if lateness is None:
        return "-"
    unit = 3600 if abs(lateness) >= 86400 else 60 if abs(lateness) >= 3600 else 0.1 if is_exact else 1
    text = format_duration(timedelta(seconds=round(lateness / unit) * unit)) + (" late" if lateness > 0 else " spare")
    return text if is_exact or unit > 1 else f"about {text}"


def share_in_words(share: float | None) -> str:
    """Rounded down, so that 100% means no miss at all."""
    return "-" if share is None else f"{int(share * 1000 + 1e-9) / 10:g}%"


def target_in_words(target: float | None) -> str:
    return "-" if target is None else f"{target * 100:g}%"


def attainment(outcomes: Mapping[str, int]) -> float | None:
    """The share met, of the deadlines that were decided."""
    decided = outcomes["met"] + outcomes["missed"]
    return outcomes["met"] / decided if decided else None


def share_fresh(slas: Collection[SlaSummary]) -> float | None:
    covered = sum(one.covered for one in slas)
    return 1 - sum(one.stale for one in slas) / covered if covered else None


@dataclass
class SlaSummary:
    #: Gives its name, labels and target.
    newest: Row
    now: datetime
    outcomes: Counter[str] = field(default_factory=Counter)
    undelivered: int = 0
    worst: float | None = None
    worst_row: Row | None = None
    #: Whether all of its margins are exact.
    is_exact: bool = True
    latenesses: deque[float] = field(default_factory=lambda: deque(maxlen=RUNS_FOR_TYPICAL))
    latest: deque[Row] = field(default_factory=lambda: deque(maxlen=RUNS_IN_STRIP))
    #: For the chart: of each ``stride`` runs in the period, the worst.
    charted: list[Row] = field(default_factory=list)
    stride: int = 1
    #: For freshness: the seconds that its rows cover, and those in which the data was stale.
    covered: float = 0
    stale: float = 0
    _shown: int = 0
    _recent: dict[object, Row] = field(default_factory=dict)

    def count(self, row: Row) -> None:
        """Count a run once, by its most telling row, though several watchers have this SLA."""
        occasion = row.run_id or row.started_at
        if other := self._recent.get(occasion):
            if _MOST_TELLING.index(row.outcome) >= _MOST_TELLING.index(other.outcome):
                return
            self.outcomes[other.outcome] -= 1
            if self.stride == 1 and other in self.charted:
                self.charted.remove(other)
                self._shown -= 1
            for kept, item in ((self.latenesses, other.lateness), (self.latest, other)):
                with contextlib.suppress(ValueError):
                    kept.remove(item)  # type: ignore[arg-type]
        self.newest = self._recent[occasion] = row
        if len(self._recent) > RUNS_IN_STRIP:
            del self._recent[next(iter(self._recent))]
        self.outcomes[row.outcome] += 1
        if row.lateness is not None:
            self.latenesses.append(row.lateness)
            self.is_exact &= bool(row.finish_is_exact)
        if (lateness := self._so_far(row)) is not None and (self.worst is None or lateness > self.worst):
            self.worst, self.worst_row = lateness, row
        if row.is_freshness and (end := row.finished_at or (row.is_open and self.now)):
            self.covered += (end - row.started_at).total_seconds()
            self.stale += max(lateness or 0, 0)
        if row.outcome != "void":
            self.latest.append(row)
            self._chart(row)

    def _so_far(self, row: Row) -> float | None:
        """Work that is still going on is at least as late as it is now."""
        if (
            row.lateness is None
            and row.is_open
            and row.outcome == "missed"
            and row.deadline
            and row.deadline < self.now
        ):
            return (self.now - row.deadline).total_seconds()
        return row.lateness

    def _chart(self, row: Row) -> None:
        if self._shown % self.stride:
            self.charted[-1] = max(self.charted[-1], row, key=_badness)
        else:
            if len(self.charted) == RUNS_CHARTED:
                pairs = zip(self.charted[::2], self.charted[1::2], strict=True)
                self.charted, self.stride = [max(pair, key=_badness) for pair in pairs], 2 * self.stride
            self.charted.append(row)
        self._shown += 1

    @property
    def worst_in_words(self) -> str:
        row = self.worst_row
        if row and row.lateness is None:
            return f"at least {rounded(timedelta(seconds=self.worst or 0))} late"
        return margin_in_words(self.worst, row and row.finish_is_exact)

    @property
    def share_met(self) -> float | None:
        return attainment(self.outcomes)

    @property
    def is_below_target(self) -> bool:
        share, target = self.share_met, self.newest.target
        return share is not None and target is not None and share < target - 1e-9

    @property
    def typical(self) -> float | None:
        return statistics.median(self.latenesses) if self.latenesses else None


def _badness(row: Row) -> tuple[bool, bool, float]:
    return row.outcome == "missed", (row.lateness is None) == (row.outcome == "missed"), row.lateness or 0


class Summary:
    def __init__(self, now: datetime, period: Period) -> None:
        self.now, self.period = now, period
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
        sla = self._slas.get(key) or self._slas.setdefault(key, SlaSummary(row, self.now))
        if row.is_counted:
            sla.count(row)
        sla.undelivered += len(row.undelivered)
