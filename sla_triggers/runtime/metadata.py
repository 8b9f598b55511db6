"""Answers queries about Airflow's metadata: from the database on Airflow 2, and through our plugin's route on 3."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

from sla_triggers.adapters.route_client import RouteClient
from sla_triggers.adapters.version import AIRFLOW_3
from sla_triggers.facts.metadata import CannotRead, Query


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

        try:
            return DatabaseMetadata().ask_many(queries)
        except DBAPIError as error:
            raise CannotRead(f"the database does not answer ({type(error).__name__})") from None


def ask_and_wait(conn_id: str, queries: Sequence[Query[Any]]) -> list[Any]:
    with contextlib.closing(MetadataClient(conn_id)) as client:
        return client.ask(queries)
