"""Results in groups: by day, week or month, by cause, by SLA, by the value of a label, or by two of those."""

from __future__ import annotations

import functools
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from functools import cached_property
from operator import attrgetter
from typing import TypeAlias

from msgspec import Struct

from sla_triggers.facts.snapshot import LONG_AGO, NEVER
from sla_triggers.judge.cause import Cause
from sla_triggers.judge.deadline import Subject
from sla_triggers.judge.result import REPAIR_COUNTS_FOR
from sla_triggers.record.daily_results import Tally
from sla_triggers.reporting.result_rows import Entry, TalliedDays
from sla_triggers.reporting.rows import Row, SlaKey
from sla_triggers.reporting.summary import share_in_words, target_in_words
from sla_triggers.reporting.totals import Totals, error_budget_left
from sla_triggers.text.errors import mistyped, refusal
from sla_triggers.text.names import short_list

#: The periods are in UTC. A week is an ISO week, from Monday.
PERIOD_FORMATS = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}
CAUSE, SLA = "cause", "sla"
#: One value for each thing that the results are grouped by. None is for results that lack the label, or a cause.
GroupKey: TypeAlias = tuple[str | None, ...]
_due_at = attrgetter("due_at")


def cause_in_words(cause: Cause | None) -> str | None:
    """Return what the misses of many runs have in common, such as ``failed: ledger_daily.reconcile``."""
    if cause is None:
        return None
    where = ".".join(filter(None, (cause.dag_id or cause.asset, cause.task_id)))
    return cause.kind.replace("_", " ") + (f": {where}" if where else "")


class IncidentTimes(Struct, frozen=True, gc=False):
    missed_at: datetime
    acknowledged_at: datetime | None
    #: None while the incident is open, and if its work was left undone with nothing to end the outage.
    recovered_at: datetime | None

    @classmethod
    def of(cls, misses: Sequence[Row]) -> IncidentTimes:
        acknowledged = [row.acknowledgement.made_at for row in misses if row.acknowledgement]
        recovered_at = None
        if max(misses, key=_due_at).recovered_at and not any(row.is_open for row in misses):
            recovered_at = max([row.recovered_at or LONG_AGO for row in misses])
        missed_at = min([row.missed_at or row.due_at for row in misses])
        return cls(missed_at, min(acknowledged) if acknowledged else None, recovered_at)


@dataclass(slots=True)
class _Pace:
    """Tells how often an SLA's deadlines come."""

    count: int = 0
    first: datetime = NEVER
    last: datetime = LONG_AGO
    tallied: list[TalliedDays] = field(default_factory=list)

    def add(self, due_at: datetime) -> None:
        self.count, self.first, self.last = self.count + 1, min(self.first, due_at), max(self.last, due_at)

    def usual_gap(self) -> timedelta:
        if not self.tallied:
            return (self.last - self.first) / (self.count - 1) if self.count > 1 else timedelta.max
        tallies = [pair for entry in self.tallied for pair in entry.tallies.items()]
        days = [self.first.date(), self.last.date(), *(day for day, _ in tallies)]
        count = self.count + sum(tally.met + tally.unknown + tally.void for _, tally in tallies)
        return (max(days) - min(days) + timedelta(days=1)) / count


class Group:
    """Its figures may be asked for only once all results have been added."""

    def __init__(self, key: GroupKey, groups: Groups, misses: Iterable[Row] = ()) -> None:
        self.key, self._groups = key, groups
        self.slas = defaultdict[SlaKey, Totals](Totals)
        #: The results that raised a miss, including those that were repaired in time.
        self.misses = list(misses)

    @cached_property
    def totals(self) -> Totals:
        return Totals.of(self.slas.values())

    @property
    def error_budget_left(self) -> float | None:
        return error_budget_left(self.slas.values())

    @cached_property
    def incidents(self) -> list[IncidentTimes]:
        """A miss that several teams were told of is in an incident for each, and only the first of those counts."""
        incident_ids = {row.incident_ids[0] for row in self.misses if row.incident_ids}
        return list(map(self._groups.times_of_incident, incident_ids))

    @property
    def median_time_to_acknowledge(self) -> timedelta | None:
        """An incident that was acknowledged before its first miss here has begun in an earlier period."""
        spans = ((times.missed_at, times.acknowledged_at) for times in self.incidents)
        return _median_wait((start, end) for start, end in spans if end and end >= start)

    @property
    def median_time_to_recover(self) -> timedelta | None:
        return _median_wait((times.missed_at, times.recovered_at) for times in self.incidents)

    @cached_property
    def unexcused(self) -> list[Row]:
        """The misses that count against attainment, in the order of their deadlines."""
        missed = [row for row in self.misses if row.outcome == "missed" and not row.excuse]
        return sorted(missed, key=_due_at)

    @cached_property
    def time_lost(self) -> timedelta:
        """How long its SLAs were late with no excuse, added up. Runs of one SLA that were late together count once."""
        lost, late_until = timedelta(0), dict[SlaKey, datetime]()
        for row in self.unexcused:
            sla_key, end = row.sla_key, self._groups.end_of_lateness(row)
            start = max(row.due_at, late_until.get(sla_key, LONG_AGO))
            if end > start:
                late_until[sla_key] = end
                lost += end - start
        return lost

    def slas_below_target(self) -> list[str]:
        """Return each in words, the worst first."""
        worst_first = sorted(
            (totals.share_met, Subject(asset or dag_id, bool(asset)), name, totals.target)
            for (dag_id, asset, name), totals in self.slas.items()
            if totals.is_below_target
        )
        return [
            f"{name} of {subject}: {share_in_words(share)} against {target_in_words(target)}"
            for share, subject, name, target in worst_first
        ]


def _median_wait(spans: Iterable[tuple[datetime, datetime | None]]) -> timedelta | None:
    """Work can finish a moment before its miss is noticed."""
    seconds = [max((end - start).total_seconds(), 0) for start, end in spans if end]
    return timedelta(seconds=statistics.median(seconds)) if seconds else None


class Groups:
    """
    :param by: Each is a key of ``PERIOD_FORMATS``, ``CAUSE``, ``SLA`` or the name of a label. Only misses have a
        cause, so grouping by it leaves the other results out. With nothing to group by, there is one group.
    """

    def __init__(self, by: Sequence[str], now: datetime) -> None:
        self.by, self._now = by, now
        self._groups: dict[GroupKey, Group] = {}
        self._label_names: set[str] = set()
        self._by_incident = defaultdict[str, list[Row]](list)
        self._paces = defaultdict[SlaKey, _Pace](_Pace)
        self.times_of_incident = functools.cache(self._find_times_of_incident)
        self._periods_of = functools.cache(self._find_periods_of)

    def add(self, entry: Entry) -> None:
        if isinstance(entry, TalliedDays):
            self._add_tallies(entry)
            return
        self._label_names.update(entry.labels)
        if entry.is_counted:
            self._paces[entry.sla_key].add(entry.due_at)
        if CAUSE in self.by and not entry.has_raised_a_miss:
            return
        # An SLA is listed even if none of its rows counts.
        group, totals = self._totals_for(entry, entry.due_at.date())
        if entry.is_counted:
            totals.add_row(entry, self._now)
        if entry.is_counted and entry.has_raised_a_miss:
            group.misses.append(entry)
            if entry.incident_ids:
                self._by_incident[entry.incident_ids[0]].append(entry)

    def _add_tallies(self, entry: TalliedDays) -> None:
        self._label_names.update(entry.row.labels)
        self._paces[entry.row.sla_key].tallied.append(entry)
        if CAUSE in self.by:
            return
        if PERIOD_FORMATS.keys().isdisjoint(self.by):
            _, totals = self._totals_for(entry.row, next(reversed(entry.tallies)))
            totals.add_tallies(entry.tallies.values(), entry.row.target)
            return
        by_periods = defaultdict[tuple[str, ...], list[Tally]](list)
        last_days = {}
        for day, tally in entry.tallies.items():
            periods = self._periods_of(day)
            by_periods[periods].append(tally)
            last_days[periods] = day
        for periods, tallies in by_periods.items():
            _, totals = self._totals_for(entry.row, last_days[periods])
            totals.add_tallies(tallies, entry.row.target)

    def _find_periods_of(self, day: date) -> tuple[str, ...]:
        return tuple(day.strftime(PERIOD_FORMATS.get(name, "")) for name in self.by)

    def _totals_for(self, row: Row, day: date) -> tuple[Group, Totals]:
        periods = self._periods_of(day)
        key = tuple([period or _value_of(row, name) for name, period in zip(self.by, periods, strict=True)])
        group = self._groups.get(key) or self._groups.setdefault(key, Group(key, self))
        return group, group.slas[row.sla_key]

    @property
    def groups(self) -> list[Group]:
        """In the order of their values, with None last. Causes are in the order of the time that they lost."""
        groups = sorted(self._groups.values(), key=lambda group: [(value is None, value) for value in group.key])
        if CAUSE in self.by:
            before_cause = self.by.index(CAUSE)
            groups.sort(key=lambda group: group.time_lost, reverse=True)
            groups.sort(key=lambda group: [(value is None, value) for value in group.key[:before_cause]])
        return groups

    def refuse_unknown_labels(self) -> None:
        known = [*self._label_names, *PERIOD_FORMATS, CAUSE, SLA]
        for name in self.by:
            if name not in known and (self._groups or self._label_names):
                meant = mistyped(name, known)
                fix = f"The nearest is {meant!r}" if meant else f"Use one of {short_list(sorted(known), 20)}"
                raise refusal("--by", name, "is neither a period nor a label of any SLA in that time", fix)

    def _find_times_of_incident(self, incident_id: str) -> IncidentTimes:
        """An incident has the same times in every group that has one of its misses."""
        return IncidentTimes.of(self._by_incident[incident_id])

    def end_of_lateness(self, miss: Row) -> datetime:
        """Work that was left undone is late for the usual time between its SLA's deadlines, up to a few days."""
        if ended_at := miss.finished_at or miss.recovered_at:
            return ended_at
        if miss.is_open:
            return self._now
        return min(miss.due_at + min(self._paces[miss.sla_key].usual_gap(), REPAIR_COUNTS_FOR), self._now)


def _value_of(row: Row, name: str) -> str | None:
    if name == CAUSE:
        return cause_in_words(row.cause)
    return row.name if name == SLA else row.labels.get(name)
