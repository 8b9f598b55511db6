"""Mounts our app on the API server. Every Airflow process imports this file, so it must stay light."""

from __future__ import annotations

import asyncio
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

from airflow import __version__
from airflow.configuration import conf
from airflow.plugins_manager import AirflowPlugin

_PREFIX = "/sla-triggers"
# The prefix and the version are not taken from the package, so that loading the plugin imports nothing else.
_AIRFLOW_VERSION = tuple(map(int, __version__.split(".")[:2]))


def base_path() -> str:
    return urlsplit(conf.get("api", "base_url", fallback="") or "").path.rstrip("/")


class _LazyApp:
    """Imports FastAPI and the report at the first request, which only the API server ever gets."""

    _app: Any = None

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if self._app is None:  # The import is done in a thread, since every running task depends on this event loop.
            self._app = (await asyncio.to_thread(import_module, "sla_triggers.web.app")).app
        await self._app(scope, receive, send)


class SlaPlugin(AirflowPlugin):
    name = "sla_triggers"

    def __init__(self) -> None:
        if _AIRFLOW_VERSION >= (3, 0):
            self.fastapi_apps = [{"name": "SLAs", "app": _LazyApp(), "url_prefix": _PREFIX}]
        # Airflow 3.1.0 reads no login from a cookie, so the page would refuse every browser.
        if _AIRFLOW_VERSION >= (3, 1) and not __version__.startswith("3.1.0"):
            url = base_path() + _PREFIX
            self.external_views = [
                {"name": "SLAs", "href": f"{url}/", "destination": "nav", "url_route": "slas"},
                {"name": "SLAs", "href": f"{url}/dags/{{DAG_ID}}", "destination": "dag", "url_route": "dag-slas"},
            ]
