"""Checks that the monitors are running, and can read Airflow."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from sla_triggers.adapters.version import AIRFLOW_3
from sla_triggers.model.metadata import CannotRead, IsSchedulerAlive
from sla_triggers.reporting.health import FAIL, CheckResult
from sla_triggers.runtime.metadata import ask_and_wait


def unable_to_look(monitors: list[Any], paused: set[str]) -> Iterator[CheckResult]:
    for monitor in monitors:
        if error := monitor.settings.load_error:
            yield CheckResult(FAIL, f"Monitor {monitor.dag_id} does not load. {error}", "Correct the file.")
        if monitor.dag_id in paused:
            text = f"Monitor {monitor.dag_id} is paused, so it stops when its present run ends."
            yield CheckResult(FAIL, text, f"Run `airflow dags unpause {monitor.dag_id}`.")
    for conn_id in sorted({monitor.settings.conn_id for monitor in monitors}) if AIRFLOW_3 else ():
        try:
            ask_and_wait(conn_id, [IsSchedulerAlive()])
        except CannotRead as error:
            problem, _, fix = str(error).partition(". ")
            yield CheckResult(
                FAIL, f"A monitor cannot read Airflow: {problem}.", f"{fix or 'Start it, or correct the host'}."
            )
