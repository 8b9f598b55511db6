"""Attainment by month, or by the value of a label."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from sla_triggers.reporting.period import Period
from sla_triggers.reporting.rows import Row
from sla_triggers.reporting.summary import Summary, attainment, share_in_words, target_in_words
from sla_triggers.reporting.text import Column, Sheet


def grouped(rows: Iterable[Row], by: str, now: datetime, period: Period) -> Sheet:
    groups: dict[str | None, Summary] = {}
    for row in rows:
        value = f"{row.due_at.year}-{row.due_at.month:02}" if by == "month" else row.labels.get(by)
        (groups.get(value) or groups.setdefault(value, Summary(now, period))).add(row)
    columns = [
        Column(by if by == "month" else "label", by.capitalize(), lambda value: value or "(none)"),
        *(Column(key, key.capitalize().replace("Slas", "SLAs")) for key in ("slas", "met", "missed", "unknown")),
        Column("attainment", "Attainment", share_in_words),
        Column("target", "Target", target_in_words),
        Column("below_target", "Below target"),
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
    )
