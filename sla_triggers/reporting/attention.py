"""Sorts rows into what someone on call has to look at."""

from __future__ import annotations

from collections import Counter, deque
from datetime import datetime, timedelta

from sla_triggers.reporting.rows import Row

#: A monitor saves what is in time only once a minute, so its deadlines can seem to have gone by unchecked.
_MONITOR_LAG = timedelta(minutes=2)
#: Of each kind. The rest are only counted.
_MOST_KEPT = 20_000


class Attention:
    KINDS = ("late", "at_risk", "due", "undelivered", "silenced")

    def __init__(self, now: datetime) -> None:
        self._now = now
        self.rows: dict[str, deque[Row]] = {kind: deque(maxlen=_MOST_KEPT) for kind in self.KINDS}
        self.counts: Counter[str] = Counter()

    def add(self, row: Row) -> None:
        kinds = self._standing(row), "undelivered" * bool(row.undelivered or row.errors), "silenced" * bool(row.held)
        for kind in filter(None, kinds):
            self.rows[kind].append(row)
            self.counts[kind] += 1

    def _standing(self, row: Row) -> str | None:
        if not row.is_open:
            return None
        # A pending SLA past its deadline is one that nobody is looking at.
        if row.outcome == "missed" or (row.deadline and row.deadline < self._now - _MONITOR_LAG * row.is_monitors):
            return "late"
        if row.deadline is None or row.deadline < self._now:
            return None
        return "at_risk" if row.expected_at else "due"
