"""Reports for terminals, spreadsheets and programs."""

from __future__ import annotations

import csv
import json
from collections.abc import Iterable
from typing import Any, TextIO

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sla_triggers.formats.fields import dump_instant
from sla_triggers.reporting.rows import Row
from sla_triggers.reporting.summary import Summary, margin_in_words

COLUMNS = (
    "dag_id",
    "run_id",
    "name",
    "outcome",
    "reason",
    "deadline",
    "finished_at",
    "finish_is_exact",
    "lateness_seconds",
    "undelivered",
    "watcher",
)


def _cells(row: Row) -> tuple[Any, ...]:
    times = dump_instant(row.deadline), dump_instant(row.finished_at), row.finish_is_exact, row.lateness
    return (
        row.dag_id,
        row.source.run_id,
        row.name,
        row.outcome,
        row.reason,
        *times,
        len(row.undelivered),
        row.source.task_id,
    )


def write_json(rows: Iterable[Row], out: TextIO) -> None:
    separator = "["
    for row in rows:
        out.write(f"{separator}\n{json.dumps(dict(zip(COLUMNS, _cells(row), strict=True)))}")
        separator = ","
    out.write("[]\n" if separator == "[" else "\n]\n")


def write_csv(rows: Iterable[Row], out: TextIO) -> None:
    writer = csv.writer(out)
    writer.writerow(COLUMNS)
    writer.writerows(map(_not_a_formula, _cells(row)) for row in rows)


def _not_a_formula(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def write_table(summary: Summary, out: TextIO) -> None:
    console = Console(file=out, width=None if out.isatty() else 1000, highlight=False)
    if not summary.slas:
        console.print("No SLA was recorded in that time.")
        return
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in ("DAG", "SLA"):
        table.add_column(heading, overflow="fold")
    for heading in ("Runs", "Met", "Missed", "Unknown", "Worst", "Typical", "Undelivered"):
        table.add_column(heading, justify="right")
    for sla in summary.slas:
        cells = (
            sla.dag_id,
            sla.name,
            sla.outcomes.total(),
            sla.share_in_words,
            sla.outcomes["missed"],
            sla.outcomes["unknown"],
            margin_in_words(sla.worst),
            margin_in_words(sla.typical),
            sla.undelivered,
        )
        table.add_row(*(Text(printable(str(cell))) for cell in cells), style="red" if sla.undelivered else None)
    console.print(table)
    for row in summary.late_now.newest:
        console.print(Text(printable(f'Late now: "{row.name}" of {row.dag_id}, run {row.source.run_id}')))
    if (more := summary.late_now.count - len(summary.late_now.newest)) > 0:
        console.print(f"Late now: {more:,} more")
