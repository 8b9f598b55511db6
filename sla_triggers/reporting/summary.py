"""Sums rows up per SLA, in memory that does not grow with the number of runs."""

from __future__ import annotations

import statistics
from array import array
from collections import Counter, deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from sla_triggers.reporting.period import Period
from sla_triggers.reporting.rows import Row, SlaKey
from sla_triggers.text.durations import format_duration, format_rounded

_MAX_BARS = 60
RUNS_IN_STRIP = 20
RUNS_FOR_TYPICAL = 1000
#: When several watchers report on one run, the outcome that comes first here is the one that counts.
_PRECEDENCE = ("missed", "met", "pending", "unknown", "void")


def margin_in_words(lateness: float | None, is_exact: bool | None = True) -> str:
    """:param is_exact: False if the finish time is only when the watcher noticed it, which can be seconds later."""
    if lateness is None:
        return "-"
    if abs(lateness) >= 86400:
        unit = 3600.0
    elif abs(lateness) >= 3600:
        unit = 60
    else:
        unit = 0.1 if is_exact else 1
    text = format_duration(timedelta(seconds=round(lateness / unit) * unit)) + (" late" if lateness > 0 else " spare")
    return text if is_exact or unit > 1 else f"about {text}"


def share_in_words(share: float | None) -> str:
    """The share is rounded down, so that 100% means no miss at all."""
    return "-" if share is None else f"{int(share * 1000 + 1e-9) / 10:g}%"


def target_in_words(target: float | None) -> str:
    return "-" if target is None else f"{target * 100:g}%"


def attainment(outcomes: Mapping[str, int]) -> float | None:
    """Return the share of the decided deadlines that were met."""
    decided = outcomes["met"] + outcomes["missed"]
    return outcomes["met"] / decided if decided else None


def share_fresh(slas: Collection[Tally]) -> float | None:
    covered_seconds = sum(sla.covered_seconds for sla in slas)
    return 1 - sum(sla.stale_seconds for sla in slas) / covered_seconds if covered_seconds else None


def lateness_so_far(row: Row, now: datetime) -> float | None:
    """Work that is still going on is at least as late as it is now."""
    if row.lateness is None and row.is_open and row.outcome == "missed" and row.deadline and row.deadline < now:
        return (now - row.deadline).total_seconds()
    return row.lateness


class RecentRuns:
    """Finds duplicate rows of one SLA. Several watchers can have the same SLA, and a run must still count once."""

    def __init__(self) -> None:
        self._rows: dict[object, Row] = {}

    def add(self, row: Row) -> Row | None:
        """Return the duplicate that must not count, if there is one: this row, or an earlier one that it replaces."""
        run_key = row.run_id or row.started_at
        earlier = self._rows.get(run_key)
        if earlier and _PRECEDENCE.index(row.outcome) >= _PRECEDENCE.index(earlier.outcome):
            return row
        self._rows[run_key] = row
        if len(self._rows) > RUNS_IN_STRIP:
            del self._rows[next(iter(self._rows))]
        return earlier


@dataclass(slots=True)
class Tally:
    """The counts of one SLA."""

    target: float | None = None
    outcomes: Counter[str] = field(default_factory=Counter)
    #: For freshness: the seconds that its rows cover, and those in which the data was stale.
    covered_seconds: float = 0
    stale_seconds: float = 0

    def count(self, row: Row, now: datetime, weight: int = 1) -> None:
        """A weight of -1 takes back a row that was counted before."""
        self.target = row.target
        self.outcomes[row.outcome] += weight
        if row.is_freshness and (row.finished_at or row.is_open):
            self.covered_seconds += weight * ((row.finished_at or now) - row.started_at).total_seconds()
            self.stale_seconds += weight * max(lateness_so_far(row, now) or 0, 0)

    @property
    def share_met(self) -> float | None:
        return attainment(self.outcomes)

    @property
    def is_below_target(self) -> bool:
        share = self.share_met
        return share is not None and self.target is not None and share < self.target - 1e-9


@dataclass(kw_only=True)
class SlaSummary(Tally):
    #: The newest row gives the SLA's name and labels.
    newest: Row
    now: datetime
    has_chart: bool
    undelivered: int = 0
    #: The greatest lateness, in seconds.
    worst: float | None = None
    worst_row: Row | None = None
    #: True if every finish time is exact.
    is_exact: bool = True
    latenesses: array[float] = field(default_factory=lambda: array("d"))
    latest_rows: deque[Row] = field(default_factory=lambda: deque(maxlen=RUNS_IN_STRIP))
    #: The chart's bars. Each is the worst of ``runs_per_bar`` runs in a row.
    bars: list[Row] = field(default_factory=list)
    runs_per_bar: int = 1
    _runs_charted: int = 0
    _recent_runs: RecentRuns = field(default_factory=RecentRuns)

    def add(self, row: Row) -> None:
        duplicate = self._recent_runs.add(row)
        if duplicate is row:
            return
        if duplicate:
            self._take_back(duplicate)
        self.newest = row
        self.count(row, self.now)
        if row.lateness is not None:
            self.latenesses.append(row.lateness)
            del self.latenesses[:-RUNS_FOR_TYPICAL]
            self.is_exact &= bool(row.finish_is_exact)
        lateness = lateness_so_far(row, self.now)
        if lateness is not None and (self.worst is None or lateness > self.worst):
            self.worst, self.worst_row = lateness, row
        if row.outcome != "void":
            self.latest_rows.append(row)
            if self.has_chart:
                self._add_to_chart(row)

    def _take_back(self, row: Row) -> None:
        self.count(row, self.now, weight=-1)
        if self.runs_per_bar == 1 and row in self.bars:
            self.bars.remove(row)
            self._runs_charted -= 1
        if row.lateness is not None and row.lateness in self.latenesses:
            self.latenesses.remove(row.lateness)
        if row in self.latest_rows:
            self.latest_rows.remove(row)

    def _add_to_chart(self, row: Row) -> None:
        if self._runs_charted % self.runs_per_bar:  # The last bar has room for another run.
            self.bars[-1] = max(self.bars[-1], row, key=_severity)
        else:
            if len(self.bars) == _MAX_BARS:  # A full chart merges its bars in pairs.
                self.bars = [max(pair, key=_severity) for pair in zip(self.bars[::2], self.bars[1::2], strict=True)]
                self.runs_per_bar *= 2
            self.bars.append(row)
        self._runs_charted += 1

    @property
    def worst_in_words(self) -> str:
        row = self.worst_row
        if row and row.lateness is None:
            return f"at least {format_rounded(timedelta(seconds=self.worst or 0))} late"
        return margin_in_words(self.worst, row and row.finish_is_exact)

    @property
    def typical(self) -> float | None:
        return statistics.median(self.latenesses) if self.latenesses else None


def _severity(row: Row) -> tuple[int, float]:
    """From the worst down: a miss with no finish, a miss with one, any other finish, and a run with neither."""
    if row.outcome == "missed":
        return (3, 0) if row.lateness is None else (2, row.lateness)
    return (0, 0) if row.lateness is None else (1, row.lateness)


class Summary:
    """:param with_charts: A chart keeps many rows in memory, so ask for charts only if they will be drawn."""

    def __init__(self, now: datetime, period: Period, *, with_charts: bool = True) -> None:
        self.now, self.period, self._with_charts = now, period, with_charts
        self._slas: dict[SlaKey, SlaSummary] = {}

    @property
    def slas(self) -> list[SlaSummary]:
        """The SLAs with the lowest share met come first, and those with no decided deadline last."""
        return sorted(
            self._slas.values(),
            key=lambda sla: (sla.share_met is None, sla.share_met, sla.newest.subject, sla.newest.name),
        )

    def add(self, row: Row) -> None:
        if not (sla := self._slas.get(row.sla_key)):
            sla = self._slas[row.sla_key] = SlaSummary(newest=row, now=self.now, has_chart=self._with_charts)
        if row.is_counted:
            sla.add(row)
        sla.undelivered += len(row.undelivered)
