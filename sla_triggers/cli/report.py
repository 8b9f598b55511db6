"""``sla-triggers report``."""

from __future__ import annotations

import sys
from typing import TextIO

from sla_triggers.adapters import clock
from sla_triggers.adapters.metadata.dags import all_dag_ids
from sla_triggers.adapters.urls import base_url
from sla_triggers.cli.progress import with_progress
from sla_triggers.model.errors import nearest
from sla_triggers.reporting.groups import grouped
from sla_triggers.reporting.page import render_report, write_sheet
from sla_triggers.reporting.period import Period
from sla_triggers.reporting.source import read_rows
from sla_triggers.reporting.summary import Summary
from sla_triggers.reporting.text import printable, sheet_of_rows, sheet_of_slas


def refuse_unknown_dag(dag_id: str | None) -> bool:
    if dag_id is None or dag_id in (known := all_dag_ids()):
        return False
    hint = f" The nearest is {nearest(dag_id, known)!r}." if known else ""
    print(f"--dag-id={dag_id!r} is not a DAG of this Airflow.{hint}", file=sys.stderr)
    return True


def report(out: TextIO, dag_id: str | None, period: Period, by: str | None, output: str) -> int:
    if refuse_unknown_dag(dag_id):
        return 2
    summary = Summary(clock.now(), period)
    rows = read_rows(period, None if dag_id is None else {dag_id}, summary.add_unreadable)
    if not (out.isatty() and output in ("json", "csv") and not by):  # Those rows are on the screen as they come.
        rows = iter(with_progress(rows, "Reading deadlines"))
    if by:
        write_sheet(grouped(rows, by, summary.now, period), output, out)
    elif output in ("json", "csv"):
        write_sheet(sheet_of_rows(rows), output, out)
    else:
        for row in rows:
            summary.add(row)
        if output == "html":
            out.write(render_report(summary, base_url()))
        else:
            write_sheet(sheet_of_slas(summary), output, out)
    if summary.unreadable_count:
        print(f"Unreadable records, left out: {summary.unreadable_count:,}", file=sys.stderr)
        for line in summary.unreadable:
            print(f"  {printable(line)}", file=sys.stderr)
    return 0
