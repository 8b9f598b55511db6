"""Groups what is late or has failed by its cause, as someone on call thinks of it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sla_triggers.judge.alert import Cause
from sla_triggers.reporting.rows import Row
from sla_triggers.reporting.visibility import HIDDEN_DAG
from sla_triggers.text.ids import hashed


class Outage(NamedTuple):
    #: Most overdue first.
    rows: Sequence[Row]
    has_failed: bool

    @property
    def chain(self) -> tuple[Cause, ...]:
        """The longest, which passes through most of the others."""
        return max((row.chain for row in self.rows), key=len)

    @property
    def key(self) -> str:
        """For links. The id of any of its incidents also finds it."""
        return _key_of(self.rows[0])

    @property
    def is_silenced(self) -> bool:
        return all(row.silence for row in self.rows)

    def has(self, key: str) -> bool:
        return key == self.key or any(key in row.incident_ids for row in self.rows)


def outages_of(late: Iterable[Row], failed: Iterable[Row]) -> list[Outage]:
    """Worst first: what nobody has silenced, then what makes most things late, then what is most overdue."""
    groups, failures = defaultdict(list), set()
    for has_failed, rows in enumerate((late, failed)):
        for row in rows:
            groups[_key_of(row)].append(row)
            failures |= {_key_of(row)} if has_failed else set()
    outages = (Outage(sorted(rows, key=lambda row: row.due_at), key in failures) for key, rows in groups.items())
    return sorted(
        outages, key=lambda one: (one.is_silenced, -len({row.subject for row in one.rows}), one.rows[0].due_at)
    )


def _key_of(row: Row) -> str:
    cause = row.cause
    if cause is None or cause.dag_id == HIDDEN_DAG:
        return next(iter(row.incident_ids), hashed(row.subject, row.name, row.run_id))
    return hashed(cause.dag_id, cause.run_id) if cause.run_id else hashed(cause.kind, cause.dag_id, cause.asset)
