"""Checks that the monitors are running, and can read Airflow."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from sla_triggers.adapters import clock
from sla_triggers.adapters.metadata import DatabaseMetadata
from sla_triggers.adapters.version import AIRFLOW_3
from sla_triggers.facts.metadata import CannotRead, GetDag, IsSchedulerAlive
from sla_triggers.reporting.health import FAIL, CheckResult, left_out_while_paused
from sla_triggers.reporting.monitors import read_monitors
from sla_triggers.reporting.visibility import Visibility
from sla_triggers.runtime.metadata import ask_and_wait


def not_working(monitors: list[Any], paused: set[str]) -> Iterator[CheckResult]:
    # An unreadable Variable is no sign that a monitor is watching, so it needs no handling of its own.
    stored = read_monitors(clock.now(), lambda source, error: None) if monitors else []
    watching = {state.dag.dag_id for state in stored if state.is_running and state.record.monitor.read_until}
    for monitor in monitors:
        if error := monitor.settings.load_error:
            yield CheckResult(FAIL, f"Monitor {monitor.dag_id} does not load. {error}", "Correct the file.")
        if monitor.dag_id in paused:
            text = f"Monitor {monitor.dag_id} is paused, so it stops when its present run ends."
            yield CheckResult(FAIL, text, f"Run `airflow dags unpause {monitor.dag_id}`.")
        elif monitor.dag_id not in watching:
            yield _not_watching(monitor.dag_id)
    if not AIRFLOW_3:  # On Airflow 2 a monitor reads the database, and needs no Connection.
        return
    for conn_id in sorted({monitor.settings.conn_id for monitor in monitors}):
        try:
            ask_and_wait(conn_id, [IsSchedulerAlive()])
        except CannotRead as error:
            problem, _, fix = str(error).partition(". ")  # The error's first sentence is the problem.
            fix = fix or "Start it, or correct the host"
            yield CheckResult(FAIL, f"A monitor cannot read Airflow: {problem}.", f"{fix}.")


def left_out(monitors: list[Any]) -> Iterator[CheckResult]:
    stored = read_monitors(clock.now(), lambda source, error: None) if monitors else []
    return left_out_while_paused(stored, Visibility())


def _not_watching(dag_id: str) -> CheckResult:
    dag = DatabaseMetadata().ask(GetDag(dag_id))
    if dag is None or dag.is_gone:
        text = f"Airflow has not picked up monitor {dag_id}, so nothing is watching its SLAs yet."
        return CheckResult(FAIL, text, "Wait for Airflow to parse its file, which can take five minutes.")
    text = f"Monitor {dag_id} has not had a look, so nothing is watching its SLAs yet."
    return CheckResult(FAIL, text, "Wait a minute for its run to start. If that does not help, read its task's log.")
