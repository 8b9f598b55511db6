"""Answers queries about Airflow's metadata: from the database on Airflow 2, and through our plugin's route on 3."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from sla_triggers.adapters import clock
from sla_triggers.adapters.route_client import RouteClient
from sla_triggers.adapters.version import AIRFLOW_3
from sla_triggers.facts.metadata import CannotRead, Misconfigured, Query
from sla_triggers.facts.snapshot import LONG_AGO
from sla_triggers.spec.plan import DEFAULT_CONN_ID

_PAUSE_WHEN_MISCONFIGURED = timedelta(seconds=20)


class MetadataClient:
    """``ask`` blocks, so the triggerer calls it in a thread."""

    def __init__(self, conn_id: str) -> None:
        self._route = RouteClient(conn_id)
        self.close = self._route.close

    def ask(self, queries: Sequence[Query[Any]]) -> list[Any]:
        if AIRFLOW_3:
            return self._route.ask(queries)
        from sqlalchemy.exc import DBAPIError

        from sla_triggers.adapters.metadata import DatabaseMetadata
        from sla_triggers.adapters.task_logs import connect_to_log_store

        connect_to_log_store()
        try:
            return DatabaseMetadata().ask_many(queries)
        except DBAPIError as error:
            raise CannotRead(f"the database does not answer ({type(error).__name__})") from None


class DetailsClient:
    """
    Serves all the watchers of a process, which would otherwise each log in, or each find that there is no Connection.

    ``ask`` blocks.
    """

    def __init__(self) -> None:
        self._client = MetadataClient(DEFAULT_CONN_ID)
        self._misconfigured_at = LONG_AGO

    def ask(self, queries: Sequence[Query[Any]]) -> list[Any]:
        if clock.now() - self._misconfigured_at < _PAUSE_WHEN_MISCONFIGURED:
            raise Misconfigured("the Connection could not be used a moment ago")
        try:
            return self._client.ask(queries)
        except Misconfigured:
            self._misconfigured_at = clock.now()
            raise


def ask_and_wait(conn_id: str, queries: Sequence[Query[Any]]) -> list[Any]:
    with contextlib.closing(MetadataClient(conn_id)) as client:
        return client.ask(queries)
