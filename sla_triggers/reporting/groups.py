"""Attainment by day, week or month, or by the value of a label."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, TypeAlias

from sla_triggers.record.monitor_record import Subject
from sla_triggers.reporting.rows import Row
from sla_triggers.reporting.summary import RecentRuns, Tally, attainment, share_fresh, share_in_words, target_in_words
from sla_triggers.reporting.text import Column, Sheet
from sla_triggers.text.errors import nearest, refusal

#: In UTC. A week is an ISO week, from Monday.
_PERIODS = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}
#: A DAG, an asset if there is one, and the SLA's name.
_SlaKey: TypeAlias = tuple[str, str | None, str]


def grouped(rows: Iterable[Row], by: str, now: datetime) -> Sheet:
    """Raises ``ValueError`` for a label that no row has."""
    groups = defaultdict[str | None, dict[_SlaKey, Tally]](lambda: defaultdict(Tally))
    recent, labels = defaultdict[_SlaKey, RecentRuns](RecentRuns), set[str]()
    period_of = functools.cache(lambda day: day.strftime(_PERIODS[by]))

    def group_of(row: Row) -> dict[_SlaKey, Tally]:
        return groups[period_of(row.due_at.date()) if by in _PERIODS else row.labels.get(by)]

    for row in rows:
        labels.update(row.labels)
        key = row.dag_id, row.asset, row.name
        own = group_of(row)[key]
        if row.is_counted and (left_out := recent[key].add(row)) is not row:
            if left_out:
                group_of(left_out)[key].tally(left_out, now, -1)
            own.tally(row, now)
    if groups.keys() == {None}:
        fix = f"The nearest is {nearest(by, [*labels, *_PERIODS])!r}"
        raise refusal("--by", by, "is neither a period nor a label of any SLA in that time", fix)
    columns = [
        Column(by if by in _PERIODS else "label", by.capitalize(), lambda value: value or "(none)"),
        *(Column(key, key.capitalize().replace("Slas", "SLAs")) for key in ("slas", "met", "missed", "unknown")),
        Column("attainment", "Attainment", share_in_words),
        Column("target", "Target", target_in_words),
        Column("below_target", "Below target"),
        Column("time_fresh", "Time fresh", share_in_words),
    ]
    return Sheet(
        f"SLAs by {by}",
        columns,
        [_cells(one, groups[one]) for one in sorted(groups, key=lambda one: (one is None, one))],
    )


def _cells(value: str | None, tallies: Mapping[_SlaKey, Tally]) -> tuple[Any, ...]:
    slas = tallies.values()
    outcomes = sum((sla.outcomes for sla in slas), Counter[str]())
    targets = {sla.target for sla in slas}
    worst_first = sorted(
        (sla.share_met, Subject(asset or dag_id, bool(asset)), name, sla.target)
        for (dag_id, asset, name), sla in tallies.items()
        if sla.is_below_target
    )
    below = [
        f"{name} of {subject}: {share_in_words(share)} against {target_in_words(target)}"
        for share, subject, name, target in worst_first
    ]
    counts = (outcomes[key] for key in ("met", "missed", "unknown"))
    return (
        value,
        len(slas),
        *counts,
        attainment(outcomes),
        targets.pop() if len(targets) == 1 else None,
        "; ".join(below),
        share_fresh(slas),
    )
