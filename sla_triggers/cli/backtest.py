"""``sla-triggers backtest``."""

from __future__ import annotations

import argparse
import contextlib
import gc
import sys
from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import Any, TextIO

from sla_triggers.adapters import clock
from sla_triggers.adapters.dags import parsed_dag_bags
from sla_triggers.adapters.metadata import DatabaseMetadata
from sla_triggers.adapters.route_client import RouteClient
from sla_triggers.cli.monitored import is_monitor
from sla_triggers.cli.progress import with_progress
from sla_triggers.declare.files import monitor_from_file
from sla_triggers.reporting.page import render, write_sheet
from sla_triggers.reporting.summary import attainment, share_in_words
from sla_triggers.reporting.text import Column, Sheet
from sla_triggers.simulation.backtest import Backtest
from sla_triggers.simulation.history import Reader
from sla_triggers.spec.plan import MONITOR_TASK_ID
from sla_triggers.text.durations import format_duration, format_instant
from sla_triggers.text.errors import nearest

_WHAT_HISTORY_LACKS = (
    "History cannot show everything:",
    "- Airflow keeps no past pauses, import errors or silences. A paused DAG shows as one with no run.",
    "- A clear or a retry overwrites the earlier times, and `airflow db clean` removes runs.",
    "- Today's schedules, tasks and edges are used. A DAG counts from its first run, and a run from its start.",
    "- Forecasts are left out.",
)


def backtest(out: TextIO, options: argparse.Namespace) -> int:
    monitor, now = _monitor(options.monitor), clock.now()
    since, until = options.period.since, min(options.period.until or now, now)
    if since >= until:
        raise ValueError("That period is in the future. Give an earlier --since.")
    gc.set_threshold(100_000)  # Or a tenth of the time goes on searching the history for garbage.
    with contextlib.ExitStack() as stack:
        played = Backtest(monitor, _reader(options.conn_id, stack), since, until, with_progress)
        played.run()
    totals, messages = _totals(monitor, played), _messages(played)
    if options.by or options.output in ("json", "csv"):
        write_sheet(totals if options.by else messages, options.output, out)
    elif options.output == "html":
        out.write(render("sheet", sheets=[totals, messages]))
    else:
        write_sheet(messages._replace(if_empty="No message would have been sent."), "table", out)
        print(file=out)
        write_sheet(totals, "table", out)
    notes = list(_WHAT_HISTORY_LACKS)
    if interval := played.past.interval:
        notes.append(
            f"- There is so much history that failures and recoveries are noticed every {format_duration(interval)}."
        )
    print(*notes, sep="\n", file=sys.stderr)
    return 0


def _monitor(name: str) -> Any:
    if name.lower().endswith((".yaml", ".yml")):
        if not Path(name).is_file():
            raise ValueError(f"There is no file {name}.")
        return monitor_from_file(Path(name)).get_task(MONITOR_TASK_ID)
    tasks = (task for bag in parsed_dag_bags() for dag in bag.dags.values() for task in dag.tasks)
    monitors = {task.dag_id: task for task in tasks if is_monitor(task)}
    if name not in monitors:
        hint = f"The nearest is {nearest(name, monitors)!r}." if monitors else "Give a YAML file instead."
        raise ValueError(f"No DAG file here has the monitor {name!r}. {hint}")
    if error := monitors[name].settings.load_error:
        raise ValueError(error)
    return monitors[name]


def _reader(conn_id: str | None, stack: contextlib.ExitStack) -> Reader:
    if conn_id:
        return stack.enter_context(contextlib.closing(RouteClient(conn_id))).ask
    return DatabaseMetadata().ask_many


def _messages(played: Backtest) -> Sheet:
    columns = [
        Column("sent_at", "Sent", lambda text: format_instant(datetime.fromisoformat(text))),
        Column("event", "Event"),
        Column("callback", "To"),
        Column(
            "labels",
            "Labels",
            lambda labels: ", ".join(f"{key}={one}" for key, one in labels.items() if key != "runbook"),
        ),
        *map(Column, ("name", "dag_id", "run_id", "asset", "reason", "deadline", "related", "reminder", "incident_id")),
        Column("summary", "Summary"),
    ]
    rows = [
        (
            *(
                one.noticed_at.isoformat(),
                one.event.value,
                callback,
                dict(one.labels),
                one.name,
                one.dag_id,
                one.run_id,
            ),
            *(one.asset, one.reason.value, one.deadline.isoformat(), len(one.related), one.reminder, one.incident_id),
            one.summary,
        )
        for one, callback in played.messages
    ]
    return Sheet("Messages", columns, rows)


def _totals(monitor: Any, played: Backtest) -> Sheet:
    sent = Counter(name for one, _ in played.messages for name in {own.name for own in (one, *one.related)})
    columns = [Column("name", "SLA"), Column("met", "Met"), Column("missed", "Missed")]
    columns += Column("attainment", "Attainment", share_in_words), Column("messages", "Messages")
    outcomes = ((rule.name, played.outcomes[rule.name]) for rule in monitor.plan.rules)
    return Sheet(
        "Totals", columns, [(name, own["met"], own["missed"], attainment(own), sent[name]) for name, own in outcomes]
    )
