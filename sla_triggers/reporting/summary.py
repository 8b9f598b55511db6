"""Sums rows up per SLA, in memory that does not grow with the number of runs."""

from __future__ import annotations

import contextlib
import statistics
from array import array
from collections import Counter, deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from sla_triggers.judge.summary import rounded
from sla_triggers.reporting.period import Period
from sla_triggers.reporting.rows import Row
from sla_triggers.text.durations import format_duration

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


def share_fresh(slas: Collection[Tally]) -> float | None:
    covered = sum(one.covered for one in slas)
    return 1 - sum(one.stale for one in slas) / covered if covered else None


def lateness_so_far(row: Row, now: datetime) -> float | None:
    """Work that is still going on is at least as late as it is now."""
    if row.lateness is None and row.is_open and row.outcome == "missed" and row.deadline and row.deadline < now:
        return (now - row.deadline).total_seconds()
    return row.lateness


class RecentRuns:
    """Several watchers can have the same SLA. A run then counts once, by its most telling row."""

    def __init__(self) -> None:
        self._rows: dict[object, Row] = {}

    def add(self, row: Row) -> Row | None:
        """Return the row that does not count, if there is one: this one, or an earlier one that it replaces."""
        occasion = row.run_id or row.started_at
        other = self._rows.get(occasion)
        if other and _MOST_TELLING.index(row.outcome) >= _MOST_TELLING.index(other.outcome):
            return row
        self._rows[occasion] = row
        if len(self._rows) > RUNS_IN_STRIP:
            del self._rows[next(iter(self._rows))]
        return other


@dataclass(slots=True)
class Tally:
    """The counts of one SLA."""

    target: float | None = None
    outcomes: Counter[str] = field(default_factory=Counter)
    #: For freshness: the seconds that its rows cover, and those in which the data was stale.
    covered: float = 0
    stale: float = 0

    def tally(self, row: Row, now: datetime, times: int = 1) -> None:
        """:param times: -1 takes a row back."""
        self.target = row.target
        self.outcomes[row.outcome] += times
        if row.is_freshness and (end := row.finished_at or (row.is_open and now)):
            self.covered += times * (end - row.started_at).total_seconds()
            self.stale += times * max(lateness_so_far(row, now) or 0, 0)

    @property
    def share_met(self) -> float | None:
        return attainment(self.outcomes)

    @property
    def is_below_target(self) -> bool:
        share = self.share_met
        return share is not None and self.target is not None and share < self.target - 1e-9


@dataclass(kw_only=True)
class SlaSummary(Tally):
    #: Gives its name and labels.
    newest: Row
    now: datetime
    has_chart: bool
    undelivered: int = 0
    worst: float | None = None
    worst_row: Row | None = None
    #: Whether all of its margins are exact.
    is_exact: bool = True
    latenesses: array[float] = field(default_factory=lambda: array("d"))
    latest: deque[Row] = field(default_factory=lambda: deque(maxlen=RUNS_IN_STRIP))
    #: For the chart: of each ``stride`` runs in the period, the worst.
    charted: list[Row] = field(default_factory=list)
    stride: int = 1
    _shown: int = 0
    _recent: RecentRuns = field(default_factory=RecentRuns)

    def count(self, row: Row) -> None:
        if (left_out := self._recent.add(row)) is row:
            return
        if left_out:
            self._take_back(left_out)
        self.newest = row
        self.tally(row, self.now)
        if row.lateness is not None:
            self.latenesses.append(row.lateness)
            del self.latenesses[:-RUNS_FOR_TYPICAL]
            self.is_exact &= bool(row.finish_is_exact)
        if (lateness := lateness_so_far(row, self.now)) is not None and (self.worst is None or lateness > self.worst):
            self.worst, self.worst_row = lateness, row
        if row.outcome != "void":
            self.latest.append(row)
            if self.has_chart:
                self._chart(row)

    def _take_back(self, row: Row) -> None:
        self.tally(row, self.now, -1)
        if self.stride == 1 and row in self.charted:
            self.charted.remove(row)
            self._shown -= 1
        for kept, item in ((self.latenesses, row.lateness), (self.latest, row)):
            with contextlib.suppress(ValueError):
                kept.remove(item)  # type: ignore[arg-type]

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
    def typical(self) -> float | None:
        return statistics.median(self.latenesses) if self.latenesses else None


def _badness(row: Row) -> tuple[bool, bool, float]:
    return row.outcome == "missed", (row.lateness is None) == (row.outcome == "missed"), row.lateness or 0


class Summary:
    """:param with_charts: Each keeps many rows in memory, so ask for them only if they will be drawn."""

    def __init__(self, now: datetime, period: Period, *, with_charts: bool = True) -> None:
        self.now, self.period, self._with_charts = now, period, with_charts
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
        if not (sla := self._slas.get(key)):
            sla = self._slas[key] = SlaSummary(newest=row, now=self.now, has_chart=self._with_charts)
        if row.is_counted:
            sla.count(row)
        sla.undelivered += len(row.undelivered)
