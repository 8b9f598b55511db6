"""
Airflow 3's public REST API, through a Connection.

Errors are worded here and never chained, because those of httpx can quote the address with a password in it.
"""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime, timedelta, timezone
from typing import Any, NamedTuple
from urllib.parse import quote

import httpx

from sla_triggers.adapters.timetables import schedule_from
from sla_triggers.adapters.urls import base_url
from sla_triggers.adapters.version import VERSION
from sla_triggers.model.durations import ANY_TIME, utc, zone_key
from sla_triggers.model.graph import Graph
from sla_triggers.model.labels import owner_of
from sla_triggers.model.metadata import (
    PAGE_SIZE,
    AssetEvent,
    AssetInfo,
    CannotRead,
    DagInfo,
    Misconfigured,
    Page,
    RunInfo,
    Schedule,
    TaskChange,
    TaskInfo,
    graph_from,
)
from sla_triggers.model.snapshot import LONG_AGO, Instance

_TIMEOUT = 20
_LONGEST_RETRY_AFTER = 5.0
#: Scheduling takes a moment, and a run that is queued later than that has probably been cleared.
_QUEUED_PROMPTLY = timedelta(seconds=5)


class Credentials(NamedTuple):
    url: str
    login: str | None
    password: str | None

    def __repr__(self) -> str:
        return f"Credentials({self.url!r}, {self.login!r})"


def read_credentials(conn_id: str, find_connection: Callable[[str], Any]) -> Credentials:
    """Blocks, perhaps on a secrets backend."""
    connection = find_connection(conn_id)
    if connection is None or not (connection.host or "").strip():
        raise _misconfigured(conn_id, "has no host" if connection else "does not exist")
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


class RestMetadata:
    """:param credentials: Asked again after any failure, so that a corrected Connection takes effect at once."""

    def __init__(self, conn_id: str, credentials: Callable[[], Awaitable[Credentials]]) -> None:
        self._conn_id, self._read_credentials = conn_id, credentials
        self._client: httpx.AsyncClient | None = None
        self._session: tuple[str, str | None] | None = None

    async def close(self) -> None:
        if self._client:
            await self._client.aclose()

    async def _send(self, method: str, url: str, **arguments: Any) -> httpx.Response:
        # Making a client reads the system's certificates, which would block the event loop.
        self._client = self._client or await asyncio.to_thread(httpx.AsyncClient, timeout=_TIMEOUT)
        try:
            reply = await self._client.request(method, url, **arguments)
            if reply.status_code == 429 or reply.is_server_error:
                wait = reply.headers.get("Retry-After", "")
                await asyncio.sleep(min(float(wait), _LONGEST_RETRY_AFTER) if wait.isdecimal() else 0.5)
                reply = await self._client.request(method, url, **arguments)
        except httpx.HTTPError as error:
            self._session = None
            raise CannotRead(
                f"the API server of Connection {self._conn_id} does not answer ({type(error).__name__})"
            ) from None
        if reply.status_code == 429 or reply.is_server_error:
            raise CannotRead(f"the API server of Connection {self._conn_id} answers {reply.status_code}")
        return reply

    async def _log_in(self) -> tuple[str, str | None]:
        url, login, password = await self._read_credentials()
        if not login:
            return url, password
        reply = await self._send("POST", f"{url}/auth/token", json={"username": login, "password": password})
        if not reply.is_success:
            raise _misconfigured(self._conn_id, f"cannot log in as {login} (the answer is {reply.status_code})")
        return url, self._decoded(reply)["access_token"]

    async def _get(self, path: str, **parameters: Any) -> Any:
        """Return None for what does not exist."""
        query = {
            name: one.isoformat() if isinstance(one, datetime) else one
            for name, one in parameters.items()
            if one is not None
        }
        # An expired token gets 401, and one that the server can no longer verify gets 403.
        for _ in range(2):
            url, token = self._session = self._session or await self._log_in()
            headers = {"Authorization": f"Bearer {token.strip()}"} if token else {}
            reply = await self._send("GET", f"{url}/api/v2{path}", params=query, headers=headers)
            if reply.status_code not in (401, 403):
                return None if reply.status_code == 404 else self._decoded(reply)
            self._session = None
        raise _misconfigured(self._conn_id, f"may not read {path} (the answer is {reply.status_code})")

    def _decoded(self, reply: httpx.Response) -> Any:
        if reply.is_success and "json" in reply.headers.get("Content-Type", ""):
            return reply.json()
        self._session = None
        raise _misconfigured(
            self._conn_id, f"does not lead to Airflow's API ({reply.url.path} gives {reply.status_code})"
        )

    async def _page(self, path: str, key: str, offset: int, size: int = PAGE_SIZE, **parameters: Any) -> Page[Any]:
        items: list[Any] = []
        while True:  # A server can be set to give fewer at a time.
            page = await self._get(
                path, offset=offset + len(items), limit=min(size - len(items), PAGE_SIZE), **parameters
            )
            if page is None:
                if path.startswith("/dags/") and "~" not in path.split("/")[2]:
                    return Page([], 0)
                self._session = None
                raise _misconfigured(self._conn_id, f"does not lead to Airflow's API ({path} gives 404)")
            items += page[key]
            if not page[key] or len(items) >= size or offset + len(items) >= page["total_entries"]:
                return Page(items, page["total_entries"])

    async def _all(self, path: str, key: str, most: int | None = None, **parameters: Any) -> Sequence[Any]:
        return (await self._page(path, key, 0, most or sys.maxsize, **{"order_by": "id", **parameters})).items

    async def dags(self, offset: int) -> Page[DagInfo]:
        page = await self._page("/dags", "dags", offset, order_by="dag_id", exclude_stale=False)
        return Page(list(map(_dag, page.items)), page.total)

    async def dag(self, dag_id: str) -> DagInfo | None:
        found = await self._get(f"/dags/{dag_id}")
        if found is None:  # A DAG that has never been serialised is only in the list.
            listed = await self._all("/dags", "dags", order_by="dag_id", dag_id_pattern=dag_id, exclude_stale=False)
            found = next((one for one in listed if one["dag_id"] == dag_id), None)
        return _dag(found) if found else None

    async def schedule(self, dag_id: str) -> Schedule:
        found = await self._get(f"/dags/{dag_id}/details")
        if found is None:
            return Schedule()
        start, end, planned = (_instant(found[key]) for key in ("start_date", "end_date", "next_dagrun_run_after"))
        zone = found["timezone"] or "UTC"
        zone = zone_key(datetime.strptime(zone, "%z").tzinfo or timezone.utc, ANY_TIME) if zone[0] in "+-" else zone
        return await asyncio.to_thread(schedule_from, found["timetable_summary"], zone, start, end, planned)

    async def graph(self, dag_id: str) -> Graph | None:
        found = await self._get(f"/dags/{dag_id}/tasks")
        tasks = [
            TaskInfo(one["task_id"], one["downstream_task_ids"], one["class_ref"]["class_name"], one["trigger_rule"])
            for one in (found["tasks"] if found else ())
        ]
        return graph_from(dag_id, tasks) if found else None

    async def runs(
        self,
        dag_id: str | None = None,
        states: Sequence[str] = (),
        updated_since: datetime | None = None,
        started_since: datetime | None = None,
        latest: int | None = None,
    ) -> list[RunInfo]:
        order = ("-end_date" if tuple(states) == ("success",) else "-id") if latest else "id"
        filters = {
            "state": list(states),
            "updated_at_gte": updated_since or started_since,
            "start_date_gte": started_since,
        }
        return list(
            map(_run, await self._all(f"/dags/{dag_id or '~'}/dagRuns", "dag_runs", latest, order_by=order, **filters))
        )

    async def run(self, dag_id: str, run_id: str) -> RunInfo | None:
        found = await self._get(f"/dags/{dag_id}/dagRuns/{quote(run_id, safe='')}")
        return _run(found) if found else None

    async def tasks(self, dag_id: str, run_id: str) -> list[Instance]:
        changes = await self._task_changes(f"/dags/{dag_id}/dagRuns/{quote(run_id, safe='')}")
        return [change.instance for change in changes]

    async def started_tasks(self, since: datetime) -> list[TaskChange]:
        """The API lets a missing time pass any lower bound, so alone that would give all that never ran."""
        found = await self._task_changes("/dags/~/dagRuns/~", start_date_gte=since, updated_at_gte=since)
        return [one for one in found if one.instance.start]

    async def ended_tasks(self, since: datetime) -> list[TaskChange]:
        found = await self._task_changes("/dags/~/dagRuns/~", end_date_gte=since, updated_at_gte=since)
        return [one for one in found if one.instance.end]

    async def _task_changes(self, run_path: str, **filters: Any) -> list[TaskChange]:
        """Of a loop's passes, the latest comes last."""
        return [
            TaskChange(
                one["dag_id"],
                one["dag_run_id"],
                Instance(
                    one["task_id"],
                    one["map_index"],
                    one["state"],
                    _instant(one["start_date"]),
                    _instant(one["end_date"]),
                    one["try_number"] <= 1,
                ),
            )
            for one in await self._all(f"{run_path}/taskInstances", "task_instances", **filters)
        ]

    async def assets(self, offset: int) -> Page[AssetInfo]:
        page = await self._page("/assets", "assets", offset, order_by="id", only_active=False)
        return Page(list(map(_asset, page.items)), page.total)

    async def events(
        self, asset_id: int | None = None, since: datetime | None = None, latest: int | None = None
    ) -> list[AssetEvent]:
        filters = {"asset_id": asset_id, "timestamp_gte": since, "order_by": "-timestamp" if latest else "timestamp"}
        return [
            AssetEvent(one["asset_id"], _required(one["timestamp"]), one["source_dag_id"], one["source_run_id"])
            for one in await self._all("/assets/events", "asset_events", latest, **filters)
        ]

    async def scheduler_is_alive(self) -> bool:
        health = await self._get("/monitor/health")
        return not health or health["scheduler"]["status"] != "unhealthy"


def _required(text: str) -> datetime:
    return utc(datetime.fromisoformat(text.replace("Z", "+00:00")))


def _instant(text: str | None) -> datetime | None:
    return _required(text) if text else None


def _dag(one: Any) -> DagInfo:
    tags = frozenset(tag["name"] for tag in one["tags"])
    flags = one["is_paused"], one["has_import_errors"], one["is_stale"]
    return DagInfo(one["dag_id"], tags, *flags, _instant(one["next_dagrun_run_after"]), owner_of(one["owners"]))


def _run(one: Any) -> RunInfo:
    run_after, queued_at = _required(one["run_after"]), _instant(one["queued_at"])
    times = run_after, _instant(one["start_date"]), _instant(one["end_date"])
    may_be_rerun = queued_at is None or queued_at > run_after + _QUEUED_PROMPTLY
    return RunInfo(one["dag_id"], one["dag_run_id"], one["run_type"], one["state"], *times, may_be_rerun)


def _asset(one: Any) -> AssetInfo:
    producers = tuple(sorted((task["dag_id"], task["task_id"]) for task in one["producing_tasks"]))
    consumers = frozenset(dag["dag_id"] for dag in one["scheduled_dags" if VERSION >= (3, 1) else "consuming_dags"])
    last_update = (_instant(one["last_asset_event"]["timestamp"]) or LONG_AGO) if VERSION >= (3, 1) else None
    return AssetInfo(one["id"], one["name"], one["uri"], producers, consumers, last_update)
