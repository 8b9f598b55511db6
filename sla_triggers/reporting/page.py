"""The HTML report: one self-contained page, served as it is in the Airflow UI."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

import jinja2

from sla_triggers.adapters.urls import ui_path
from sla_triggers.model.durations import format_duration, format_instant
from sla_triggers.reporting.rows import Row
from sla_triggers.reporting.summary import Summary, margin_in_words

MOST_CHARTS = 200
# The plot's edges, in the SVG's own units.
_LEFT, _RIGHT, _TOP, _BOTTOM = 92, 552, 14, 116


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

    step = (_RIGHT - _LEFT) / max(len(rows), 12)
    marks = [
        Mark(row, round(_LEFT + step * (position + 0.5), 1), height(_level(row, ceiling)))
        for position, row in enumerate(rows)
    ]
    ticks = [(height(edge), margin_in_words(edge)) for edge in (high, low) if abs(height(edge) - height(0)) > 12]
    return Chart(marks, height(0), ticks, round(min(step * 0.7, 16), 1))


def _level(row: Row, ceiling: float) -> float:
    if row.lateness is not None:
        return row.lateness
    return ceiling if row.outcome == "missed" else 0


def render_page(summary: Summary, window: timedelta, base_url: str, *, in_ui: bool = False) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"instant": format_instant, "duration": format_duration, "margin": margin_in_words}
    return environment.get_template("report.html").render(
        summary=summary,
        window=window,
        in_ui=in_ui,
        most_charts=MOST_CHARTS,
        chart_of=chart_of,
        left=_LEFT,
        right=_RIGHT,
        run_url=lambda row: base_url + ui_path(row.dag_id, row.source.run_id),
        log_url=lambda row: base_url + ui_path(*row.source[:3]),
    )
