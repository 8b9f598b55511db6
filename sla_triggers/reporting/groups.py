"""Attainment by day, week or month, or by the value of a label."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from sla_triggers.model.errors import nearest, refusal
from sla_triggers.reporting.period import Period
from sla_triggers.reporting.rows import Row
from sla_triggers.reporting.summary import Summary, attainment, share_fresh, share_in_words, target_in_words
from sla_triggers.reporting.text import Column, Sheet

#: In UTC. A week is an ISO week, from Monday.
_PERIODS = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}


def grouped(rows: Iterable[Row], by: str, now: datetime, period: Period) -> Sheet:
    """Raises ``ValueError`` for a label that no row has."""
    groups: dict[str | None, Summary] = {}
    labels = set[str]()
    period_of = functools.cache(lambda day: day.strftime(_PERIODS[by]))
    for row in rows:
        labels.update(row.labels)
        value = period_of(row.due_at.date()) if by in _PERIODS else row.labels.get(by)
        (groups.get(value) or groups.setdefault(value, Summary(now, period))).add(row)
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


def _cells(value: str | None, summary: Summary) -> tuple[Any, ...]:
    slas = summary.slas
    outcomes = sum((sla.outcomes for sla in slas), Counter[str]())
    targets = {sla.newest.target for sla in slas}
    below = [
        f"{sla.newest.name} of {sla.newest.subject}: "
        f"{share_in_words(sla.share_met)} against {target_in_words(sla.newest.target)}"
        for sla in slas
        if sla.is_below_target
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
