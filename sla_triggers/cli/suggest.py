"""``sla-triggers suggest``."""

from __future__ import annotations

import itertools
import json
import sys
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import TextIO

import yaml

from sla_triggers.adapters.metadata import DatabaseMetadata
from sla_triggers.adapters.metadata.dags import all_dag_ids
from sla_triggers.cli.progress import with_progress
from sla_triggers.cli.report import refuse_unknown_dag
from sla_triggers.facts.metadata import GetGraph, ListRuns, RunInfo
from sla_triggers.forecast.suggestions import Suggestion, suggest
from sla_triggers.reporting.page import write_sheet
from sla_triggers.reporting.past_runs import read_past_runs
from sla_triggers.reporting.text import Column, Sheet
from sla_triggers.spec.learned import FEWEST_RUNS, MOST_RUNS
from sla_triggers.spec.limits import MAX_SLAS
from sla_triggers.text.durations import format_duration
from sla_triggers.text.names import some_of

_YAML_HEAD = "# Limits from past runs. Try them with `sla-triggers backtest`, and add on_sla_miss_callback.\n"


def suggest_limits(out: TextIO, dag_id: str | None, since: datetime, output: str) -> int:
    if refuse_unknown_dag(dag_id):
        return 2
    metadata, rows, code, too_new = DatabaseMetadata(), [], [], []
    entries: list[dict[str, str]] = []
    dag_ids = [dag_id] if dag_id else sorted(all_dag_ids())
    for own, runs in with_progress(_successful_runs(dag_ids, since), "Reading DAGs", len(dag_ids)):
        graph = metadata.ask(GetGraph(own)) if len(runs) >= FEWEST_RUNS else None
        if graph and graph.upstream.keys() <= graph.unwatchable:  # A monitor or a companion.
            continue
        found = suggest(graph, read_past_runs(runs, graph.upstream)) if graph else []
        too_new += [] if found else [own]
        for one in found:
            own_clock = {"watch": one.task_id, "since": "task_start"} if one.task_id else {}
            entries.append(
                {"name": f"{own} {one.task_id or 'run'}", "dag": own, "within": format_duration(one.limit), **own_clock}
            )
            seconds = one.usual.total_seconds(), one.limit.total_seconds()
            rows.append((own, one.task_id, one.runs, *seconds, one.alerts, _code(one)))
        if found:
            slas = ", ".join(map(_code, found))
            code += [f"# In DAG {own}", f'SlaWatchOperator(task_id="sla", sla=[{slas}], on_sla_miss_callback=page)']
    columns = [
        Column("dag_id", "DAG"),
        Column("task_id", "Task", lambda task_id: task_id or "(the whole run)"),
        Column("runs", "Runs"),
        Column("usual_seconds", "Usual", _in_words),
        Column("limit_seconds", "Limit", _in_words),
        Column("alerts", "Would have alerted"),
        Column("code"),
    ]
    if output == "yaml":
        out.write(_YAML_HEAD + yaml.safe_dump({"sla": entries}, sort_keys=False, allow_unicode=True))
    else:
        write_sheet(Sheet("Suggested limits", columns, rows, code), output, out)
    if output == "yaml" and len(entries) > MAX_SLAS:
        print(
            f"That is {len(entries):,} SLAs, and a monitor takes {MAX_SLAS:,}. Split the file by team.", file=sys.stderr
        )
    if too_new:
        print(
            f"Left out, with fewer than {FEWEST_RUNS} successful runs in that time: {some_of(too_new)}", file=sys.stderr
        )
    return 0


def _successful_runs(dag_ids: Sequence[str], since: datetime) -> Iterator[tuple[str, list[RunInfo]]]:
    pages = DatabaseMetadata().answers([ListRuns(one, MOST_RUNS, only_successful=True) for one in dag_ids])
    for dag_id, page in zip(dag_ids, itertools.chain.from_iterable(pages), strict=True):
        yield dag_id, [run for run in page.items if run.start and run.start >= since]


def _in_words(seconds: float) -> str:
    return format_duration(timedelta(seconds=seconds))


def _code(one: Suggestion) -> str:
    own = f', watch={json.dumps(one.task_id, ensure_ascii=False)}, since="task_start"' if one.task_id else ""
    return f'Sla("{format_duration(one.limit)}"{own})'
