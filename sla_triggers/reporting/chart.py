"""The chart of one SLA's runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from sla_triggers.reporting.rows import Row
from sla_triggers.reporting.summary import margin_in_words

# In pixels. Widths are in percent, so that the labels keep their size on a phone.
_TOP, _BOTTOM = 10, 110


class Mark(NamedTuple):
    row: Row
    x: float
    y: float


class Chart(NamedTuple):
    """Each run's finish against its deadline. Later is higher, so a shrinking margin climbs towards the line."""

    marks: Sequence[Mark]
    deadline_y: float
    #: Heights with their labels.
    ticks: Sequence[tuple[float, str]]
    bar_width: float


def chart_of(rows: Sequence[Row]) -> Chart:
    known = [row.lateness for row in rows if row.lateness is not None]
    low, high = min([*known, 0.0]), max([*known, 0.0])
    # Room above the line, where a miss with no finish time is drawn.
    ceiling = max(high, -low * 0.2) or 1.0

    def height(lateness: float) -> float:
        return round(_BOTTOM - (lateness - low) / (ceiling - low) * (_BOTTOM - _TOP), 1)

    step = 100 / max(len(rows), 12)
    marks = [
        Mark(row, round(step * (position + 0.5), 2), height(_level(row, ceiling))) for position, row in enumerate(rows)
    ]
    ticks = [(height(edge), margin_in_words(edge)) for edge in (high, low) if abs(height(edge) - height(0)) > 14]
    return Chart(marks, height(0), ticks, round(min(step * 0.7, 3), 2))


def _level(row: Row, ceiling: float) -> float:
    if row.lateness is not None:
        return row.lateness
    return ceiling if row.outcome == "missed" else 0
