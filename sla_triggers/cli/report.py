"""``sla-triggers report``."""

from __future__ import annotations

import sys
from operator import attrgetter
from typing import TextIO

from sla_triggers.adapters import clock
from sla_triggers.adapters.metadata.dags import all_dag_ids
from sla_triggers.adapters.urls import base_url
from sla_triggers.cli.progress import with_progress
from sla_triggers.reporting.groups import sheet_of_groups
from sla_triggers.reporting.health import readable_dags, uncovered
from sla_triggers.reporting.page import render_report, write_sheet
from sla_triggers.reporting.page_query import PageQuery
from sla_triggers.reporting.period import Period
from sla_triggers.reporting.present import Present
from sla_triggers.reporting.sheets import Column, Sheet, printable, sheet_of_rows, sheet_of_slas
from sla_triggers.reporting.source import Unreadable, read_rows
from sla_triggers.reporting.summary import Summary
from sla_triggers.reporting.views import attention_values
from sla_triggers.reporting.visibility import Visibility
from sla_triggers.text.errors import nearest


def refuse_unknown_dag(dag_id: str | None) -> bool:
    """Print an error and return True if ``--dag-id`` was given and names no DAG."""
    if dag_id is None or dag_id in (known := all_dag_ids()):
        return False
    hint = f" The nearest is {nearest(dag_id, known)!r}." if known else ""
    print(f"--dag-id={dag_id!r} is not a DAG of this Airflow.{hint}", file=sys.stderr)
    return True


def report(out: TextIO, dag_id: str | None, period: Period, by: str | None, output: str) -> int:
    if refuse_unknown_dag(dag_id):
        return 2
    now = clock.now()
    unreadable = Unreadable()
    rows = read_rows(period, None if dag_id is None else {dag_id}, unreadable.add)
    lists_every_row = output in ("json", "csv") and not by
    if not (lists_every_row and out.isatty()):  # Rows that scroll past on the screen need no progress bar.
        rows = with_progress(rows, "Reading deadlines")
    if by:
        write_sheet(sheet_of_groups(rows, by, now), output, out)
    elif lists_every_row:
        write_sheet(sheet_of_rows(rows), output, out)
    else:
        summary = Summary(now, period, with_charts=output == "html")
        for row in rows:
            summary.add(row)
        present = Present(now, Visibility(), dag_id, seconds=3) if period.holds(now) else None
        if output == "html":
            attention = attention_values(present, Visibility(), PageQuery({}), page_size=100) if present else None
            out.write(render_report(summary, attention, unreadable, base_url()))
        else:
            write_sheet(sheet_of_slas(summary, present.rows["late"] if present else ()), output, out)
    if unreadable.count:
        print(f"Unreadable records, left out: {unreadable.count:,}", file=sys.stderr)
        for line in unreadable.first:
            print(f"  {printable(line)}", file=sys.stderr)
    return 0


def report_uncovered(out: TextIO, output: str) -> int:
    dags = uncovered(Present(clock.now(), Visibility(), seconds=0), readable_dags(Visibility()))
    columns = [Column("dag_id", "DAG", attrgetter("dag_id")), Column("owner", "Owner", attrgetter("owner"))]
    write_sheet(Sheet("Active DAGs with no SLA", columns, dags, if_empty="Every active DAG has an SLA."), output, out)
    return 0
