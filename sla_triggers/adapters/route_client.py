"""
Asks the route of our plugin on Airflow 3's API server, through a Connection.

Errors are worded here and never chained, because those of httpx can quote the address with a password in it.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

import httpx
import msgspec
from tenacity import AsyncRetrying, retry_if_result, stop_after_attempt

from sla_triggers.adapters.classes import AirflowNotFoundException, BaseHook
from sla_triggers.adapters.urls import base_url
from sla_triggers.formats.route import READER_PATH, URL_PREFIX, decode_answers, encode_queries
from sla_triggers.model.metadata import CannotRead, Misconfigured, Query

_TIMEOUT = 20
_LONGEST_RETRY_AFTER = 5.0


class Credentials(NamedTuple):
    url: str
    login: str | None
    password: str | None

    def __repr__(self) -> str:
        return f"Credentials({self.url!r}, {self.login!r})"


def read_credentials(conn_id: str) -> Credentials:
    """Blocks, perhaps on a secrets backend."""
    try:
        connection = BaseHook.get_connection(conn_id)
    except AirflowNotFoundException:
        raise _misconfigured(conn_id, "does not exist") from None
    if not (connection.host or "").strip():
        raise _misconfigured(conn_id, "has no host")
    try:
        url = _address_of(connection)
    except (httpx.InvalidURL, TypeError):
        raise _misconfigured(conn_id, "has a host that is not an address") from None
    return Credentials(str(url).rstrip("/").removesuffix("/api/v2"), connection.login, connection.password)


def _address_of(connection: Any) -> httpx.URL:
    """Airflow keeps the scheme of a Connection's URI as its type, and the path as its schema."""
    host, schema = connection.host.strip(), (connection.schema or "").strip().strip("/")
    url = httpx.URL(host if "://" in host else f"http://{host}")
    port = url.port or connection.port
    # Any sign of HTTPS wins, since a wrong guess the other way would send the password in the clear.
    signs = url.scheme, (connection.conn_type or "").strip().lower(), schema.lower()
    scheme = "https" if "https" in signs or port == 443 else "http"
    prefix = "" if schema.lower() in ("", "http", "https") else f"/{schema}"
    return url.copy_with(scheme=scheme, port=port, userinfo=b"", path=url.path.rstrip("/") + prefix)


def _misconfigured(conn_id: str, problem: str) -> Misconfigured:
    command = (
        f"airflow connections add {conn_id} --conn-type http --conn-host {base_url()} "
        "--conn-login USER --conn-password PASSWORD"
    )
    first = "" if problem == "does not exist" else f"airflow connections delete {conn_id}; "
    return Misconfigured(f"Connection {conn_id} {problem}. Run `{first}{command}`, for a user who may read everything")


class RouteClient:
    """:param credentials: Asked again after any failure, so that a corrected Connection takes effect at once."""

    def __init__(self, conn_id: str, credentials: Callable[[], Awaitable[Credentials]]) -> None:
        self._conn_id, self._read_credentials = conn_id, credentials
        self._server = f"the API server of Connection {conn_id}"
        self._client: httpx.AsyncClient | None = None
        #: The address and the token.
        self._session: tuple[str, str] | None = None

    async def close(self) -> None:
        if self._client:
            await self._client.aclose()

    async def ask(self, queries: Sequence[Query[Any]]) -> list[Any]:
        try:
            return await self._ask(queries)
        except CannotRead:
            self._session = None
            raise

    async def _ask(self, queries: Sequence[Query[Any]]) -> list[Any]:
        # An expired token gets 401, and one that the server can no longer verify gets 403.
        for is_renewal in (False, True):
            url, token = self._session = await self._log_in() if is_renewal or not self._session else self._session
            headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
            reply = await self._post(url + URL_PREFIX + READER_PATH, content=encode_queries(queries), headers=headers)
            if reply.status_code not in (401, 403):
                break
        else:
            raise _misconfigured(self._conn_id, f"is refused (the answer is {reply.status_code})")
        with contextlib.suppress(msgspec.DecodeError, ValueError):
            if reply.is_success:
                return await asyncio.to_thread(decode_answers, queries, reply.content)
        raise Misconfigured(
            f"{self._server} lacks the route that this monitor reads (the answer is {reply.status_code}). "
            "Install or upgrade airflow-provider-sla-triggers on the API server, and restart that"
        )

    async def _log_in(self) -> tuple[str, str]:
        url, login, password = await self._read_credentials()
        if not login:
            return url, (password or "").strip()
        reply = await self._post(f"{url}/auth/token", json={"username": login, "password": password})
        with contextlib.suppress(ValueError, KeyError):
            return url, reply.json()["access_token"]
        raise _misconfigured(self._conn_id, f"cannot log in as {login} (the answer is {reply.status_code})")

    async def _post(self, url: str, **arguments: Any) -> httpx.Response:
        # Making a client reads the system's certificates, which would block the event loop.
        self._client = self._client or await asyncio.to_thread(httpx.AsyncClient, timeout=_TIMEOUT)
        retrying = AsyncRetrying(
            retry=retry_if_result(_is_busy), stop=stop_after_attempt(2), wait=_pause, retry_error_callback=_last_reply
        )
        try:
            reply: httpx.Response = await retrying(self._client.post, url, **arguments)
        except httpx.HTTPError as error:
            raise CannotRead(f"{self._server} does not answer ({type(error).__name__})") from None
        if _is_busy(reply):
            raise CannotRead(f"{self._server} answers {reply.status_code}")
        return reply


def _is_busy(reply: httpx.Response) -> bool:
    return reply.status_code == 429 or reply.is_server_error


def _last_reply(attempts: Any) -> Any:
    return attempts.outcome.result()


def _pause(attempts: Any) -> float:
    asked = _last_reply(attempts).headers.get("Retry-After", "")
    return min(float(asked), _LONGEST_RETRY_AFTER) if asked.isdecimal() else 0.5
