"""Which SLAs a monitor has to follow on which DAGs and assets, and in what order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime
from typing import TypeAlias

from sla_triggers.facts.snapshot import LONG_AGO
from sla_triggers.judge.alert import SlaAlert
from sla_triggers.monitor.look import next_moment
from sla_triggers.record.monitor_record import Owed, OwedKey, Subject

#: An SLA's name, with one of its DAGs or assets.
Item: TypeAlias = tuple[str, Subject]


class Agenda:
    """An item stays on it until a look that has followed it is committed."""

    def __init__(self) -> None:
        #: Each with its place in the order in which the SLAs are written.
        self.selected: dict[Item, int] = {}
        self._names: dict[Subject, list[str]] = defaultdict(list)
        #: Oldest first, each with the time of the last look before it was added.
        self._items: dict[Item, datetime] = {}
        #: Those of them with a deadline that has come, and those with a change that may bring one.
        self._due: dict[Item, None] = {}
        self._changed: dict[Item, None] = {}
        self._wakes: dict[OwedKey, tuple[Owed, datetime | None]] = {}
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

    def select(self, selected: Collection[Item], owed: Iterable[OwedKey]) -> None:
        self._add(item for item in selected if item not in self.selected)
        self._add(key[:2] for key in owed if key[:2] not in selected)
        self.selected, self._names = {item: at for at, item in enumerate(selected)}, defaultdict(list)
        for name, subject in selected:
            self._names[subject].append(name)

    def add_changed(self, subjects: Iterable[Subject], *, can_wait: bool) -> None:
        items = [(name, one) for one in sorted(subjects) for name in self._names.get(one, ())]
        self._add(items)
        self._changed |= {} if can_wait else dict.fromkeys(items)

    def plan(self, owed: Mapping[OwedKey, Owed], now: datetime) -> list[tuple[bool, Item, list[Owed]]]:
        """Return the items, with whether a deadline has come and with what is owed. Those with a deadline are first."""
        for key, wake in self._wakes_of(owed):
            if wake and wake <= now:
                self._due[key[:2]] = None
            # A tick that has come is followed by the next.
            if (wake and wake <= now) or (not key.run_id and self._looked_at < key.origin <= now):
                self._add([key[:2]])
        known: dict[Item, list[Owed]] = {item: [] for item in (*self._due, *self._changed, *self._items)}
        for key, one in owed.items():
            if (own := known.get(key[:2])) is not None:
                own.append(one)
        return [(item in self._due, item, own) for item, own in known.items()]

    def in_order(self, alerts: Iterable[SlaAlert]) -> list[SlaAlert]:
        """The first of a group leads its message, and that must not depend on whose cause was found soonest."""
        return sorted(
            alerts, key=lambda one: self.selected.get((one.name, Subject(one.asset or one.dag_id, bool(one.asset))), -1)
        )

    def followed(self, items: Iterable[Item], now: datetime) -> None:
        self._looked_at = now
        for item in items:
            self._due.pop(item, None)
            self._changed.pop(item, None)
            del self._items[item]

    def next_deadline(self, owed: Mapping[OwedKey, Owed]) -> datetime | None:
        return min((at for _, at in self._wakes_of(owed) if at and at > self._looked_at), default=None)

    def _wakes_of(self, owed: Mapping[OwedKey, Owed]) -> Iterator[tuple[OwedKey, datetime | None]]:
        """Working one out costs many times more than remembering it."""
        if len(self._wakes) > len(owed) * 1.1:
            self._wakes = {key: known for key, known in self._wakes.items() if key in owed}
        for key, one in owed.items():
            known = self._wakes.get(key)
            if known is None or known[0] is not one:
                known = self._wakes[key] = one, next_moment(one)
            yield key, known[1]
