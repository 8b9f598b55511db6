"""Reports for terminals, spreadsheets and programs."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TextIO

import msgspec
from tabulate import tabulate

from sla_triggers.reporting.rows import Row
from sla_triggers.reporting.summary import Summary, margin_in_words, share_fresh, share_in_words, target_in_words

_MOST_LISTED = 100
_FORMULA = re.compile(r"\s*[=+@-]")


class Column(NamedTuple):
    key: str
    heading: str = ""
    #: For people. JSON and CSV get the value itself.
    in_words: Callable[[Any], str] = str


class Sheet(NamedTuple):
    title: str
    columns: Sequence[Column]
    rows: Iterable[Sequence[Any]]
    #: Lines for people, to go beneath it.
    notes: Sequence[str] = ()
    if_empty: str = "Nothing was recorded in that time."


def sheet_of_rows(rows: Iterable[Row]) -> Sheet:
    keys = (
        "dag_id run_id name outcome reason deadline finished_at finish_is_exact lateness_seconds undelivered watcher "
        "asset labels target limit_seconds basis"
    )
    cells = (
        (
            row.dag_id,
            row.run_id,
            row.name,
            row.outcome,
            row.reason,
            row.deadline and row.deadline.isoformat(),
            row.finished_at and row.finished_at.isoformat(),
            row.finish_is_exact,
            row.lateness,
            len(row.undelivered),
            row.source.task_id,
            row.asset,
            row.labels,
            row.target,
            row.limit,
            row.basis,
        )
        for row in rows
    )
    return Sheet("SLAs", list(map(Column, keys.split())), cells)


def sheet_of_slas(summary: Summary, late: Sequence[Row] = ()) -> Sheet:
    slas = summary.slas
    columns = [
        Column(one, one)
        for one in ("DAG", "SLA", "Runs", "Met", "Missed", "Unknown", "Worst", "Typical", "Undelivered")
    ]
    has_targets = any(sla.newest.target for sla in slas)
    extra = {"Target": has_targets, "Time fresh": any(sla.covered for sla in slas)}
    columns += [Column(one, one * is_used) for one, is_used in extra.items()]
    rows = [
        (
            sla.newest.subject,
            sla.newest.name,
            sla.outcomes.total(),
            share_in_words(sla.share_met),
            sla.outcomes["missed"],
            sla.outcomes["unknown"],
            sla.worst_in_words,
            margin_in_words(sla.typical, sla.is_exact),
            sla.undelivered,
            target_in_words(sla.newest.target) + " (below)" * sla.is_below_target,
            share_in_words(share_fresh([sla])),
        )
        for sla in slas
    ]
    notes = [
        f'Late now: "{row.name}" of {row.subject}' + (f", run {row.run_id}" if row.run_id else "")
        for row in late[:_MOST_LISTED]
    ]
    if (more := len(late) - _MOST_LISTED) > 0:
        notes.append(f"Late now: {more:,} more")
    return Sheet("SLAs", columns, rows, notes)


def write_json(sheet: Sheet, out: TextIO) -> None:
    separator, keys = "[", [column.key for column in sheet.columns]
    for cells in sheet.rows:
        out.write(f"{separator}\n{msgspec.json.encode(dict(zip(keys, cells, strict=True))).decode()}")
        separator = ","
    out.write("[]\n" if separator == "[" else "\n]\n")


def write_csv(sheet: Sheet, out: TextIO) -> None:
    writer = csv.writer(out)
    writer.writerow(column.key for column in sheet.columns)
    writer.writerows(
        [_as_text(cell) if isinstance(cell, (str, dict)) else cell for cell in cells] for cells in sheet.rows
    )


def _as_text(cell: str | dict[str, str]) -> str:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(cell, dict):
        return msgspec.json.encode(cell).decode()
    return f"'{cell}" if _FORMULA.match(cell) else cell


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    return text if text.isprintable() else "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def write_table(sheet: Sheet, out: TextIO) -> None:
    shown = [(position, column) for position, column in enumerate(sheet.columns) if column.heading]
    rows = [[printable(column.in_words(cells[position])) for position, column in shown] for cells in sheet.rows]
    table = tabulate(rows, [printable(column.heading) for _, column in shown], disable_numparse=True) if rows else None
    print(table or sheet.if_empty, *map(printable, sheet.notes), sep="\n", file=out)
