"""``sla-triggers suggest``."""

from __future__ import annotations

import itertools
import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple, TextIO

import yaml

from sla_triggers.adapters.metadata import DatabaseMetadata
from sla_triggers.adapters.metadata.dags import all_dag_ids
from sla_triggers.cli.progress import with_progress
from sla_triggers.facts.metadata import GetGraph, ListRuns
from sla_triggers.forecast.suggestions import Suggestion, suggest
from sla_triggers.reporting.page import write_sheet
from sla_triggers.reporting.run_timings import read_past_runs
from sla_triggers.reporting.sheets import Column, Sheet
from sla_triggers.spec.learned import FEWEST_RUNS, MOST_RUNS
from sla_triggers.spec.limits import MAX_SLAS
from sla_triggers.text.durations import format_duration
from sla_triggers.text.names import short_list

_YAML_HEAD = "# Limits from past runs. Try them with `sla-triggers backtest`, and add on_sla_miss_callback.\n"


class _Row(NamedTuple):
    dag_id: str
    suggestion: Suggestion


def suggest_limits(out: TextIO, dag_id: str | None, since: datetime, output: str) -> int:
    by_dag = dict(_suggestions([dag_id] if dag_id else sorted(all_dag_ids()), since))
    rows = [_Row(dag_id, suggestion) for dag_id, suggestions in by_dag.items() for suggestion in suggestions]
    if output == "yaml":
        entries = [_yaml_entry(*row) for row in rows]
        out.write(_YAML_HEAD + yaml.safe_dump({"sla": entries}, sort_keys=False, allow_unicode=True))
        if len(rows) > MAX_SLAS:
            warning = f"That is {len(rows):,} SLAs, and a monitor takes {MAX_SLAS:,}. Split the file by team."
            print(warning, file=sys.stderr)
    else:
        write_sheet(_sheet_of(rows, notes=list(_watchers_as_code(by_dag))), output, out)
    if too_new := [dag_id for dag_id, suggestions in by_dag.items() if not suggestions]:
        warning = f"Left out, with fewer than {FEWEST_RUNS} successful runs in that time: {short_list(too_new)}"
        print(warning, file=sys.stderr)
    return 0


def _suggestions(dag_ids: Sequence[str], since: datetime) -> Iterator[tuple[str, list[Suggestion]]]:
    """A DAG with too few runs gets an empty list. A monitor or a companion has no work to time, and is left out."""
    metadata = DatabaseMetadata()
    batches = metadata.answers([ListRuns(dag_id, MOST_RUNS, only_successful=True) for dag_id in dag_ids])
    pages = zip(dag_ids, itertools.chain.from_iterable(batches), strict=True)
    for dag_id, page in with_progress(pages, "Reading DAGs", len(dag_ids)):
        runs = [run for run in page.items if run.start and run.start >= since]
        graph = metadata.ask(GetGraph(dag_id)) if len(runs) >= FEWEST_RUNS else None
        if not graph:
            yield dag_id, []
        elif graph.upstream.keys() - graph.unwatchable:
            yield dag_id, suggest(graph, read_past_runs(runs, graph.upstream))


def _sheet_of(rows: Sequence[_Row], notes: Sequence[str]) -> Sheet[_Row]:
    columns: list[Column[_Row]] = [
        Column("dag_id", "DAG", lambda row: row.dag_id),
        Column("task_id", "Task", lambda row: row.suggestion.task_id, lambda task_id: task_id or "(the whole run)"),
        Column("runs", "Runs", lambda row: row.suggestion.runs),
        Column("usual_seconds", "Usual", lambda row: row.suggestion.usual.total_seconds(), _seconds_in_words),
        Column("limit_seconds", "Limit", lambda row: row.suggestion.limit.total_seconds(), _seconds_in_words),
        Column("alerts", "Would have alerted", lambda row: row.suggestion.alerts),
        Column("code", None, lambda row: _sla_as_code(row.suggestion)),
    ]
    return Sheet("Suggested limits", columns, rows, notes)


def _seconds_in_words(seconds: float) -> str:
    return format_duration(timedelta(seconds=seconds))


def _yaml_entry(dag_id: str, suggestion: Suggestion) -> dict[str, str]:
    task_id = suggestion.task_id
    entry = {"name": f"{dag_id} {task_id or 'run'}", "dag": dag_id, "within": format_duration(suggestion.limit)}
    return {**entry, "watch": task_id, "since": "task_start"} if task_id else entry


def _watchers_as_code(by_dag: Mapping[str, Sequence[Suggestion]]) -> Iterator[str]:
    for dag_id, suggestions in by_dag.items():
        if slas := ", ".join(map(_sla_as_code, suggestions)):
            yield f"# In DAG {dag_id}"
            yield f'SlaWatchOperator(task_id="sla", sla=[{slas}], on_sla_miss_callback=page)'


def _sla_as_code(suggestion: Suggestion) -> str:
    task_id = suggestion.task_id
    keywords = f', watch={json.dumps(task_id, ensure_ascii=False)}, since="task_start"' if task_id else ""
    return f'Sla("{format_duration(suggestion.limit)}"{keywords})'
