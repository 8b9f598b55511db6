"""Answers a monitor's questions: from the database on Airflow 2, and through the REST API on 3."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from functools import partial
from typing import Any

from asgiref.sync import sync_to_async

from sla_triggers.adapters.metadata.rest import Credentials, RestMetadata, read_credentials
from sla_triggers.adapters.outside_tasks import find_connection
from sla_triggers.adapters.version import AIRFLOW_3
from sla_triggers.model.metadata import CannotRead
from sla_triggers.runtime.poller import shared_poller
from sla_triggers.watch.messages import Ask


class MetadataClient:
    def __init__(self, conn_id: str) -> None:
        self._conn_id = conn_id
        self._rest = RestMetadata(conn_id, self._credentials) if AIRFLOW_3 else None

    async def ask(self, request: Ask) -> Any:
        arguments = dict(request.arguments)
        if self._rest:
            return await getattr(self._rest, request.method)(**arguments)
        return await sync_to_async(_ask_database, thread_sensitive=False)(request.method, arguments)

    async def close(self) -> None:
        if self._rest:
            await self._rest.close()

    async def _credentials(self) -> Credentials:
        return await shared_poller().with_variables(partial(read_credentials, self._conn_id, find_connection))


def ask_and_wait(conn_id: str, request: Ask) -> Any:
    """For a worker, which has no event loop."""
    if not AIRFLOW_3:
        return _ask_database(request.method, dict(request.arguments))
    found = read_credentials(conn_id, find_connection)

    async def credentials() -> Credentials:
        return found

    async def ask() -> Any:
        rest = RestMetadata(conn_id, credentials)
        try:
            return await getattr(rest, request.method)(**dict(request.arguments))
        finally:
            await rest.close()

    return asyncio.run(ask())


def _ask_database(method: str, arguments: Mapping[str, Any]) -> Any:
    from sqlalchemy.exc import DBAPIError

    from sla_triggers.adapters.metadata.database import DatabaseMetadata

    try:
        return getattr(DatabaseMetadata(), method)(**arguments)
    except DBAPIError as error:
        raise CannotRead(f"the database does not answer ({type(error).__name__})") from None
