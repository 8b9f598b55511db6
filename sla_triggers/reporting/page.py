"""Renders HTML: the views of the page in the Airflow UI, and the self-contained report."""

from __future__ import annotations

import functools
import re
from datetime import timedelta
from typing import Any, TextIO

import jinja2

from sla_triggers.adapters.urls import ui_path
from sla_triggers.judge.summary import rounded
from sla_triggers.model.durations import format_instant
from sla_triggers.reporting.chart import LEFT, RIGHT, chart_of
from sla_triggers.reporting.selection import Paged
from sla_triggers.reporting.summary import MOST_LISTED, Summary, margin_in_words, share_in_words, target_in_words
from sla_triggers.reporting.text import Sheet, write_csv, write_json, write_table

MOST_CHARTS = 200


def is_web_address(text: str) -> bool:
    """Only these become links, since a label is anyone's text and ``javascript:`` is an address too."""
    return re.fullmatch(r"https?://\S+", text, re.IGNORECASE) is not None


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "instant": format_instant,
        "duration": rounded,
        "seconds": lambda seconds: rounded(timedelta(seconds=seconds)),
        "margin": margin_in_words,
        "share": share_in_words,
        "target": target_in_words,
    }
    environment.tests["web_address"] = is_web_address
    environment.globals |= {"chart_of": chart_of, "left": LEFT, "right": RIGHT, "ui_path": ui_path}
    return environment


def render(template: str, **values: Any) -> str:
    """:param values: With ``selection``, it is a view in the UI, with links to the others and a script."""
    return _templates().get_template(f"{template}.html").render({"selection": None, "base_url": "", **values})


def render_report(summary: Summary, base_url: str) -> str:
    counts = summary.attention.counts
    sections = {
        kind: Paged(list(reversed(rows))[:MOST_LISTED], counts[kind], 1, 1)
        for kind, rows in summary.attention.rows.items()
    }
    return render(
        "report", summary=summary, now=summary.now, sections=sections, base_url=base_url, most_charts=MOST_CHARTS
    )


def write_sheet(sheet: Sheet, output: str, out: TextIO) -> None:
    if output == "html":
        out.write(render("sheet", sheet=sheet))
    else:
        {"table": write_table, "json": write_json, "csv": write_csv}[output](sheet, out)
