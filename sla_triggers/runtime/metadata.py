"""Answers queries about Airflow's metadata: from the database on Airflow 2, and through our plugin's route on 3."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any

from asgiref.sync import sync_to_async

from sla_triggers.adapters.route_client import RouteClient, read_credentials
from sla_triggers.adapters.version import AIRFLOW_3
from sla_triggers.model.metadata import CannotRead, Query
from sla_triggers.runtime.poller import shared_poller


class MetadataClient:
    """For the triggerer."""

    def __init__(self, conn_id: str) -> None:
        self._route = RouteClient(conn_id, lambda: shared_poller().with_variables(partial(read_credentials, conn_id)))

    async def ask(self, queries: Sequence[Query[Any]]) -> list[Any]:
        return await (self._route.ask if AIRFLOW_3 else sync_to_async(_ask_database, thread_sensitive=False))(queries)

    async def close(self) -> None:
        await self._route.close()


def ask_and_wait(conn_id: str, queries: Sequence[Query[Any]]) -> list[Any]:
    """For a worker or a command, which have no event loop."""
    if not AIRFLOW_3:
        return _ask_database(queries)
    credentials = read_credentials(conn_id)
    route = RouteClient(conn_id, lambda: asyncio.sleep(0, credentials))

    async def ask() -> list[Any]:
        try:
            return await route.ask(queries)
        finally:
            await route.close()

    return asyncio.run(ask())


def _ask_database(queries: Sequence[Query[Any]]) -> list[Any]:
    from sqlalchemy.exc import DBAPIError

    from sla_triggers.adapters.metadata import DatabaseMetadata

    try:
        return list(map(DatabaseMetadata().ask, queries))
    except DBAPIError as error:
        raise CannotRead(f"the database does not answer ({type(error).__name__})") from None
