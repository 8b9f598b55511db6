"""``sla-triggers report``."""

from __future__ import annotations

import sys
from typing import TextIO

from sla_triggers.adapters import clock
from sla_triggers.adapters.metadata.dags import all_dag_ids
from sla_triggers.adapters.urls import base_url
from sla_triggers.cli.progress import with_progress
from sla_triggers.reporting.groups import grouped
from sla_triggers.reporting.health import readable_dags, uncovered
from sla_triggers.reporting.page import render_report, write_sheet
from sla_triggers.reporting.period import Period
from sla_triggers.reporting.present import Present
from sla_triggers.reporting.selection import Selection
from sla_triggers.reporting.source import Unreadable, read_rows
from sla_triggers.reporting.summary import Summary
from sla_triggers.reporting.text import Column, Sheet, printable, sheet_of_rows, sheet_of_slas
from sla_triggers.reporting.views import attention
from sla_triggers.reporting.visibility import Visibility
from sla_triggers.text.errors import nearest


def refuse_unknown_dag(dag_id: str | None) -> bool:
    if dag_id is None or dag_id in (known := all_dag_ids()):
        return False
    hint = f" The nearest is {nearest(dag_id, known)!r}." if known else ""
    print(f"--dag-id={dag_id!r} is not a DAG of this Airflow.{hint}", file=sys.stderr)
    return True


def report(out: TextIO, dag_id: str | None, period: Period, by: str | None, output: str) -> int:
    if refuse_unknown_dag(dag_id):
        return 2
    summary, unreadable = Summary(clock.now(), period, with_charts=output == "html"), Unreadable()
    rows = read_rows(period, None if dag_id is None else {dag_id}, unreadable.add)
    if not (out.isatty() and output in ("json", "csv") and not by):  # Those rows are on the screen as they come.
        rows = iter(with_progress(rows, "Reading deadlines"))
    if by:
        write_sheet(grouped(rows, by, summary.now), output, out)
    elif output in ("json", "csv"):
        write_sheet(sheet_of_rows(rows), output, out)
    else:
        for row in rows:
            summary.add(row)
        present = Present(summary.now, Visibility(), dag_id, seconds=3) if period.holds(summary.now) else None
        if output == "html":
            now = attention(present, Visibility(), Selection({}), most=100) if present else None
            out.write(render_report(summary, now, unreadable, base_url()))
        else:
            write_sheet(sheet_of_slas(summary, present.rows["late"] if present else ()), output, out)
    if unreadable.count:
        print(f"Unreadable records, left out: {unreadable.count:,}", file=sys.stderr)
        for line in unreadable.first:
            print(f"  {printable(line)}", file=sys.stderr)
    return 0


def report_uncovered(out: TextIO, output: str) -> int:
    dags = uncovered(Present(clock.now(), Visibility(), seconds=0), readable_dags(Visibility()))
    columns, rows = [Column("dag_id", "DAG"), Column("owner", "Owner")], [(one.dag_id, one.owner) for one in dags]
    write_sheet(Sheet("Active DAGs with no SLA", columns, rows, if_empty="Every active DAG has an SLA."), output, out)
    return 0
