"""``sla-triggers report``."""

from __future__ import annotations

import sys
from datetime import timedelta
from typing import TextIO

from sla_triggers.adapters import clock
from sla_triggers.adapters.urls import base_url
from sla_triggers.model.errors import nearest
from sla_triggers.reporting.page import render_page
from sla_triggers.reporting.source import known_dag_ids, read_rows, summarise
from sla_triggers.reporting.summary import Summary
from sla_triggers.reporting.text import printable, write_csv, write_json, write_table


def refuse_unknown_dag(dag_id: str | None) -> bool:
    if dag_id is None or dag_id in (known := known_dag_ids()):
        return False
    hint = f" The nearest is {nearest(dag_id, known)!r}." if known else ""
    print(f"--dag-id={dag_id!r} is not a DAG of this Airflow.{hint}", file=sys.stderr)
    return True


def report(out: TextIO, dag_id: str | None, window: timedelta, output: str) -> int:
    if refuse_unknown_dag(dag_id):
        return 2
    now, dag_ids = clock.now(), None if dag_id is None else {dag_id}
    if output in ("json", "csv"):
        summary = Summary(now)
        (write_json if output == "json" else write_csv)(read_rows(now - window, dag_ids, summary.add_unreadable), out)
    else:
        summary = summarise(now, window, dag_ids)
        if output == "html":
            out.write(render_page(summary, window, base_url()))
        else:
            write_table(summary, out)
    if summary.unreadable_count:
        print(f"Unreadable records, left out: {summary.unreadable_count:,}", file=sys.stderr)
        for line in summary.unreadable:
            print(f"  {printable(line)}", file=sys.stderr)
    return 0
