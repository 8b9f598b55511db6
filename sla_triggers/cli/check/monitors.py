"""Checks that the monitors are running, and can read Airflow."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from typing import Any

from sla_triggers.adapters import clock
from sla_triggers.adapters.metadata.rest import Credentials, RestMetadata, read_credentials
from sla_triggers.adapters.outside_tasks import find_connection
from sla_triggers.adapters.version import AIRFLOW_3
from sla_triggers.cli.check.result import FAIL, CheckResult
from sla_triggers.model.metadata import CannotRead


def unable_to_look(monitors: list[Any], paused: set[str]) -> Iterator[CheckResult]:
    for monitor in monitors:
        if monitor.dag_id in paused:
            text = f"Monitor {monitor.dag_id} is paused, so it stops when its present run ends."
            yield CheckResult(FAIL, text, f"Run `airflow dags unpause {monitor.dag_id}`.")
    for conn_id in sorted({monitor.conn_id for monitor in monitors}) if AIRFLOW_3 else ():
        try:
            asyncio.run(_try(conn_id, read_credentials(conn_id, find_connection)))
        except CannotRead as error:
            problem, _, fix = str(error).partition(". Run ")
            yield CheckResult(
                FAIL,
                f"A monitor cannot read Airflow: {problem}.",
                f"Run {fix}." if fix else "Start it, or correct the host.",
            )


async def _try(conn_id: str, credentials: Credentials) -> None:
    """Each of these needs a right of its own."""

    async def given() -> Credentials:
        return credentials

    api, now = RestMetadata(conn_id, given), clock.now()
    try:
        await api.dags(0)
        await api.assets(0)
        await api.runs(latest=1)
        await api.started_tasks(now)
        await api.events(since=now)
    finally:
        await api.close()
