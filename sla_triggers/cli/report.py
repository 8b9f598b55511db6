"""``sla-triggers report``."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter
from typing import TextIO

from sla_triggers.adapters import clock
from sla_triggers.adapters.urls import base_url
from sla_triggers.cli.progress import with_progress
from sla_triggers.reporting.groups import Groups
from sla_triggers.reporting.health import dags_without_sla, readable_dags
from sla_triggers.reporting.overview import read_overview
from sla_triggers.reporting.page import render_report, write_sheet
from sla_triggers.reporting.page_query import PageQuery
from sla_triggers.reporting.period import Period
from sla_triggers.reporting.results import Results
from sla_triggers.reporting.review import Review
from sla_triggers.reporting.review_charts import period_in_words
from sla_triggers.reporting.sheets import Column, Sheet, printable, sheet_of_groups, sheet_of_rows, sheet_of_slas
from sla_triggers.reporting.summary import Summary
from sla_triggers.reporting.views import ROWS_ON_PAPER, attention_values, review_values
from sla_triggers.reporting.visibility import Visibility


def report(out: TextIO, dag_id: str | None, period: Period, by: Sequence[str], output: str) -> int:
    now = clock.now()
    results = Results(period, Visibility(), now, dag_id)
    unreadable = results.unreadable
    if by:
        groups = Groups(by, now)
        for entry in with_progress(results.entries(), "Reading results"):
            groups.add(entry)
        sheet = sheet_of_groups(groups)
        write_sheet(replace(sheet, title=f"{sheet.title}, {period_in_words(period, now)}"), output, out)
    elif output in ("json", "csv"):
        # Rows that scroll past on the screen need no progress bar.
        rows = results.rows() if out.isatty() else with_progress(results.rows(), "Reading results")
        write_sheet(sheet_of_rows(rows), output, out)
        if count := results.only_tallied():
            print(f"Deadlines with no miss that are not listed, as their XComs are gone: {count:,}.", file=sys.stderr)
            print("They still count in every other output, such as that of --by day.", file=sys.stderr)
    else:
        summary, review = Summary(now, period, with_charts=output == "html"), Review(period, now)
        for entry in with_progress(results.entries(), "Reading results"):
            summary.add(entry)
            if output == "html":
                review.add(entry)
        overview = read_overview(now, Visibility(), dag_id, cause_seconds=3) if period.includes(now) else None
        if output == "html":
            for entry in results.of_period(review.period_before).entries():
                review.add_earlier(entry)
            sections = review_values(review, PageQuery({}), page_size=ROWS_ON_PAPER)
            if overview:
                sections |= attention_values(overview, Visibility(), PageQuery({}), page_size=100)
            out.write(render_report(summary, sections, unreadable, base_url()))
        else:
            write_sheet(sheet_of_slas(summary, overview.rows["late"] if overview else ()), output, out)
    if unreadable.count:
        print(f"Unreadable records, left out: {unreadable.count:,}", file=sys.stderr)
        for line in unreadable.examples:
            print(f"  {printable(line)}", file=sys.stderr)
    return 0


def report_uncovered(out: TextIO, output: str) -> int:
    dags = dags_without_sla(read_overview(clock.now(), Visibility()), readable_dags(Visibility()))
    columns = [Column("dag_id", "DAG", attrgetter("dag_id")), Column("owner", "Owner", attrgetter("owner"))]
    write_sheet(Sheet("Active DAGs with no SLA", columns, dags, if_empty="Every active DAG has an SLA."), output, out)
    return 0
