"""Which SLAs a monitor has to follow (set and judge their deadlines) on which DAGs and assets, and in what order."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime

from msgspec import Struct

from sla_triggers.facts.snapshot import LONG_AGO
from sla_triggers.judge.alert import SlaAlert
from sla_triggers.judge.deadline import Coverage, Deadline, DeadlineKey, Subject
from sla_triggers.monitor.look import next_look_at


class Entry(Struct, gc=False):
    coverage: Coverage
    deadlines: tuple[Deadline, ...]
    #: One of the deadlines has come.
    is_due: bool


class Agenda:
    """A coverage stays on the agenda until a look that has followed it is committed."""

    def __init__(self) -> None:
        #: All that the SLAs select, each with its place in the order in which the SLAs are written.
        self.selected: dict[Coverage, int] = {}
        self._slas_of: dict[Subject, tuple[str, ...]] = {}
        #: The coverages to follow, oldest first, each with the time of the last look before it was added.
        self._waiting: dict[Coverage, datetime] = {}
        #: These dicts are ordered sets. In the first a deadline has come, and in the second a change may bring one.
        self._due: dict[Coverage, None] = {}
        self._changed: dict[Coverage, None] = {}
        self._next_look_cache: dict[DeadlineKey, tuple[Deadline, datetime | None]] = {}
        self._looked_at = LONG_AGO

    def __bool__(self) -> bool:
        return bool(self._waiting)

    @property
    def has_due_deadlines(self) -> bool:
        return bool(self._due)

    @property
    def judged_until(self) -> datetime:
        """Every change before this moment has been judged."""
        return next(iter(self._waiting.values()), self._looked_at)

    def _add(self, coverages: Iterable[Coverage]) -> None:
        for coverage in coverages:
            self._waiting.setdefault(coverage, self._looked_at)

    def select(self, selected: Collection[Coverage], deadline_keys: Iterable[DeadlineKey]) -> None:
        """Add what is newly selected, and what is no longer selected and still has a deadline to close."""
        self._add(coverage for coverage in selected if coverage not in self.selected)
        self._add(key.coverage for key in deadline_keys if key.coverage not in selected)
        self.selected = {coverage: position for position, coverage in enumerate(selected)}
        self._slas_of = {}
        for sla, subject in selected:
            self._slas_of[subject] = (*self._slas_of.get(subject, ()), sla)

    def add_changed(self, subjects: Iterable[Subject], *, can_wait: bool) -> None:
        coverages = [(sla, subject) for subject in sorted(subjects) for sla in self._slas_of.get(subject, ())]
        self._add(coverages)
        if not can_wait:
            self._changed |= dict.fromkeys(coverages)

    def entries(self, deadlines: Mapping[DeadlineKey, Deadline], now: datetime) -> list[Entry]:
        """Add the deadlines that have come. Return what to follow now, the most urgent first."""
        for key, look_at in self._next_looks(deadlines):
            is_due = look_at is not None and look_at <= now
            if is_due:
                self._due[key.coverage] = None
            # When a scheduled time has come, the deadline for the next one has to be set.
            if is_due or (not key.run_id and self._looked_at < key.origin <= now):
                self._add([key.coverage])
        by_urgency = (*self._due, *self._changed, *self._waiting)
        entries = {coverage: Entry(coverage, (), coverage in self._due) for coverage in by_urgency}
        for key, deadline in deadlines.items():
            if entry := entries.get(key.coverage):
                entry.deadlines += (deadline,)
        return list(entries.values())

    def in_sla_order(self, alerts: Iterable[SlaAlert]) -> list[SlaAlert]:
        """The first alert of a group leads its message, and that must not depend on whose cause was found soonest."""

        def position(alert: SlaAlert) -> int:
            return self.selected.get((alert.name, Subject(alert.asset or alert.dag_id, bool(alert.asset))), -1)

        return sorted(alerts, key=position)

    def mark_followed(self, coverages: Iterable[Coverage], now: datetime) -> None:
        self._looked_at = now
        for coverage in coverages:
            self._due.pop(coverage, None)
            self._changed.pop(coverage, None)
            del self._waiting[coverage]

    def next_deadline(self, deadlines: Mapping[DeadlineKey, Deadline]) -> datetime | None:
        moments = (look_at for _, look_at in self._next_looks(deadlines) if look_at and look_at > self._looked_at)
        return min(moments, default=None)

    def _next_looks(self, deadlines: Mapping[DeadlineKey, Deadline]) -> Iterator[tuple[DeadlineKey, datetime | None]]:
        """Yield when each deadline next needs a look. That is cached, since working it out costs many times more."""
        if len(self._next_look_cache) > len(deadlines) * 1.1:  # Closed deadlines are swept out in bulk.
            self._next_look_cache = {key: known for key, known in self._next_look_cache.items() if key in deadlines}
        for key, deadline in deadlines.items():
            cached_for, look_at = self._next_look_cache.get(key, (None, None))
            if cached_for is not deadline:
                look_at = next_look_at(deadline)
                self._next_look_cache[key] = deadline, look_at
            yield key, look_at
