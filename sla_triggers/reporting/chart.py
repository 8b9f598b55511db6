"""The chart of one SLA's runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from sla_triggers.reporting.rows import Row
from sla_triggers.reporting.summary import margin_in_words

# Heights are in pixels and widths in percent, so that the labels keep their size on a phone.
_TOP, _BOTTOM = 10, 110
_LABEL_HEIGHT = 14


class Mark(NamedTuple):
    row: Row
    x: float
    y: float


class Chart(NamedTuple):
    """Each run's finish against its deadline. Later is higher, so a shrinking margin climbs towards the line."""

    marks: Sequence[Mark]
    deadline_y: float
    #: The labels of the vertical axis, each with its y.
    ticks: Sequence[tuple[float, str]]
    bar_width: float


def chart_of(rows: Sequence[Row]) -> Chart:
    latenesses = [0.0, *(row.lateness for row in rows if row.lateness is not None)]
    earliest, latest = min(latenesses), max(latenesses)
    # The ceiling leaves room above the deadline, where a miss with no finish time is drawn.
    ceiling = max(latest, -earliest * 0.2) or 1.0

    def y_of(lateness: float) -> float:
        return round(_BOTTOM - (lateness - earliest) / (ceiling - earliest) * (_BOTTOM - _TOP), 1)

    step = 100 / max(len(rows), 12)
    marks = []
    for position, row in enumerate(rows):
        lateness = row.lateness
        if lateness is None:
            lateness = ceiling if row.outcome == "missed" else 0
        marks.append(Mark(row, x=round(step * (position + 0.5), 2), y=y_of(lateness)))
    labelled = [extreme for extreme in (latest, earliest) if abs(y_of(extreme) - y_of(0)) > _LABEL_HEIGHT]
    ticks = [(y_of(extreme), margin_in_words(extreme)) for extreme in labelled]
    return Chart(marks, deadline_y=y_of(0), ticks=ticks, bar_width=round(min(step * 0.7, 3), 2))
