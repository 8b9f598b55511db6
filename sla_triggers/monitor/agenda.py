"""Which SLAs a monitor has to follow on which DAGs and assets, and in what order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime
from typing import NamedTuple, TypeAlias

from sla_triggers.facts.snapshot import LONG_AGO
from sla_triggers.judge.alert import SlaAlert
from sla_triggers.judge.deadline import Deadline, DeadlineKey, Subject
from sla_triggers.monitor.look import next_look_at

#: An SLA's name, with one of its DAGs or assets.
Item: TypeAlias = tuple[str, Subject]


class Entry(NamedTuple):
    item: Item
    deadlines: list[Deadline]
    #: One of the deadlines has come.
    is_due: bool


class Agenda:
    """An item stays on the agenda until a look that has followed it is committed."""

    def __init__(self) -> None:
        #: All that the SLAs select, each with its place in the order in which the SLAs are written.
        self.selected: dict[Item, int] = {}
        self._slas_of: dict[Subject, list[str]] = defaultdict(list)
        #: The items to follow, oldest first, each with the time of the last look before it was added.
        self._items: dict[Item, datetime] = {}
        #: These dicts are ordered sets: the items whose deadline has come, and those with a change that may bring one.
        self._due: dict[Item, None] = {}
        self._changed: dict[Item, None] = {}
        self._known_looks: dict[DeadlineKey, tuple[Deadline, datetime | None]] = {}
        self._looked_at = LONG_AGO

    def __bool__(self) -> bool:
        return bool(self._items)

    @property
    def has_deadlines(self) -> bool:
        return bool(self._due)

    @property
    def judged_until(self) -> datetime:
        return next(iter(self._items.values()), self._looked_at)

    def _add(self, items: Iterable[Item]) -> None:
        for item in items:
            self._items.setdefault(item, self._looked_at)

    def select(self, selected: Collection[Item], deadline_keys: Iterable[DeadlineKey]) -> None:
        """Add what is newly selected, and what is no longer selected and still has a deadline to close."""
        self._add(item for item in selected if item not in self.selected)
        self._add(item for item in map(item_of, deadline_keys) if item not in selected)
        self.selected = {item: position for position, item in enumerate(selected)}
        self._slas_of = defaultdict(list)
        for sla, subject in selected:
            self._slas_of[subject].append(sla)

    def add_changed(self, subjects: Iterable[Subject], *, can_wait: bool) -> None:
        items = [(sla, subject) for subject in sorted(subjects) for sla in self._slas_of.get(subject, ())]
        self._add(items)
        if not can_wait:
            self._changed |= dict.fromkeys(items)

    def entries(self, deadlines: Mapping[DeadlineKey, Deadline], now: datetime) -> list[Entry]:
        """Return what to follow now, the most urgent first."""
        for key, look_at in self._next_looks(deadlines):
            is_due = look_at is not None and look_at <= now
            if is_due:
                self._due[item_of(key)] = None
            # When a scheduled time has come, the deadline for the next one has to be set.
            if is_due or (not key.run_id and self._looked_at < key.origin <= now):
                self._add([item_of(key)])
        entries = {item: Entry(item, [], item in self._due) for item in (*self._due, *self._changed, *self._items)}
        for key, deadline in deadlines.items():
            if entry := entries.get((key.sla, key.subject)):
                entry.deadlines.append(deadline)
        return list(entries.values())

    def in_order(self, alerts: Iterable[SlaAlert]) -> list[SlaAlert]:
        """The first alert of a group leads its message, and that must not depend on whose cause was found soonest."""

        def position(alert: SlaAlert) -> int:
            return self.selected.get((alert.name, Subject(alert.asset or alert.dag_id, bool(alert.asset))), -1)

        return sorted(alerts, key=position)

    def mark_followed(self, items: Iterable[Item], now: datetime) -> None:
        self._looked_at = now
        for item in items:
            self._due.pop(item, None)
            self._changed.pop(item, None)
            del self._items[item]

    def next_deadline(self, deadlines: Mapping[DeadlineKey, Deadline]) -> datetime | None:
        moments = (look_at for _, look_at in self._next_looks(deadlines) if look_at and look_at > self._looked_at)
        return min(moments, default=None)

    def _next_looks(self, deadlines: Mapping[DeadlineKey, Deadline]) -> Iterator[tuple[DeadlineKey, datetime | None]]:
        """Working out when a deadline needs a look costs many times more than remembering it."""
        if len(self._known_looks) > len(deadlines) * 1.1:
            self._known_looks = {key: known for key, known in self._known_looks.items() if key in deadlines}
        for key, deadline in deadlines.items():
            known = self._known_looks.get(key)
            if known is None or known[0] is not deadline:
                known = self._known_looks[key] = deadline, next_look_at(deadline)
            yield key, known[1]


def item_of(key: DeadlineKey) -> Item:
    return key.sla, key.subject
