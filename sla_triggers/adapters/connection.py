"""The Connection to Airflow 3's API server: its address, its TLS and its headers."""

from __future__ import annotations

import contextlib
import json
import os
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import httpx
from airflow.configuration import conf

from sla_triggers.adapters.classes import AirflowNotFoundException, BaseHook
from sla_triggers.adapters.urls import base_path, base_url, is_base_url_set
from sla_triggers.facts.metadata import Misconfigured
from sla_triggers.spec.choices import parse_flag

#: Connections of these two types have no host. Their provider's hook finds the address, or an extra gives it.
MWAA, COMPOSER = "aws", "google_cloud_platform"


@dataclass(frozen=True)
class ApiConnection:
    conn_id: str
    url: str
    conn_type: str = "http"
    login: str | None = None
    password: str | None = field(default=None, repr=False)
    extra: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def client(self) -> httpx.Client:
        """Return a new HTTP client. This blocks, because it reads certificates."""
        headers = self.extra.get("headers") or {}
        try:
            headers = json.loads(headers) if isinstance(headers, str) else headers
            tls = self._tls_context()
            _add_client_certificate(tls)
            return httpx.Client(timeout=20, verify=tls, headers={name: str(value) for name, value in headers.items()})
        except OSError as error:
            raise self.missing_extra(f"a CA file that can be read ({error.strerror})", "verify") from None
        except (ValueError, AttributeError):
            raise self.missing_extra("its headers as a JSON object", "headers") from None

    def _tls_context(self) -> ssl.SSLContext:
        verify = str(self.extra.get("verify", self.extra.get("verify_ssl", True))).strip()
        with contextlib.suppress(ValueError):  # Text that is not a flag is the path of a CA file.
            if not parse_flag("verify", verify or True):
                return httpx.create_ssl_context(verify=False)
            context = httpx.create_ssl_context()
            # Airflow's own workers trust these too. A triggerer may have the settings and not the files.
            for file in filter(None, (conf.get("api", key, fallback=None) for key in ("ssl_ca_file", "ssl_cert"))):
                if Path(file).is_file():
                    context.load_verify_locations(file)
            return context
        return ssl.create_default_context(cafile=verify)

    def missing_extra(self, what: str, extra: str) -> Misconfigured:
        return Misconfigured(f"Connection {self.conn_id} needs {what}. Set its extra `{extra}`")

    def fix_for_missing_path(self) -> str | None:
        """Airflow's own API also answers without the path of its base URL, but its login and our route do not."""
        path = base_path()
        if not path or self.conn_type in (MWAA, COMPOSER) or self.url.endswith(path):
            return None
        return f"`[api] base_url` has the path {path}, so end the host of Connection {self.conn_id} with it"


def _client_certificate() -> tuple[str, str] | None:
    """Return the files that Airflow's workers present. A triggerer may have the settings and not the files."""
    certificate = conf.get("api", "client_ssl_cert", fallback=None) or ""
    key = conf.get("api", "client_ssl_key", fallback=None) or ""
    return (certificate, key) if os.path.isfile(certificate) and os.path.isfile(key) else None


def _add_client_certificate(tls: ssl.SSLContext) -> None:
    if not (files := _client_certificate()):
        return
    try:
        # Without a password, OpenSSL would wait for someone to type that of an encrypted key.
        tls.load_cert_chain(*files, password="")
    except OSError as error:
        problem = f"the client certificate cannot be loaded ({error.strerror})"
        raise Misconfigured(f"{problem}. Correct `[api] client_ssl_cert` and `[api] client_ssl_key`") from None


def fix_for_missing_certificate() -> str | None:
    """A server that wants a client certificate can hang up without a word, so only Airflow's settings show why."""
    is_required = (conf.get("api", "ssl_cert_reqs", fallback=None) or "").strip().lower() == "required"
    if not is_required or _client_certificate():
        return None
    return "It asks for a client certificate, so give the files as `[api] client_ssl_cert` and `[api] client_ssl_key`"


def read_connection(conn_id: str) -> ApiConnection:
    """Fetch the Connection and work out its address. This blocks, perhaps on a secrets backend."""
    try:
        stored = BaseHook.get_connection(conn_id)
    except AirflowNotFoundException:
        raise misconfigured(conn_id, "does not exist") from None
    conn_type = (stored.conn_type or "").strip().lower().replace("-", "_")
    connection = ApiConnection(conn_id, "", conn_type, stored.login, stored.password, stored.extra_dejson)
    if conn_type == MWAA:
        return connection
    if conn_type == COMPOSER:
        if not (url := str(connection.extra.get("url") or "").strip().rstrip("/")):
            raise connection.missing_extra("the address of the environment's Airflow UI", "url")
        return replace(connection, url=url if "://" in url else f"https://{url}")
    if not (stored.host or "").strip():
        raise misconfigured(conn_id, "has no host")
    try:
        return replace(connection, url=str(address_of(stored)).rstrip("/").removesuffix("/api/v2"))
    except (httpx.InvalidURL, TypeError):
        raise misconfigured(conn_id, "has a host that is not an address") from None


def address_of(connection: Any) -> httpx.URL:
    """Airflow keeps the scheme of a Connection's URI as its type, and the path as its schema."""
    host = connection.host.strip()
    schema = (connection.schema or "").strip().strip("/")
    url = httpx.URL(host if "://" in host else f"http://{host}")
    port = url.port or connection.port
    # Any sign of HTTPS wins, since a wrong guess the other way would send the password in the clear.
    signs = url.scheme, (connection.conn_type or "").strip().lower(), schema.lower()
    scheme = "https" if "https" in signs or port == 443 else "http"
    prefix = "" if schema.lower() in ("", "http", "https") else f"/{schema}"
    return url.copy_with(scheme=scheme, port=port, userinfo=b"", path=url.path.rstrip("/") + prefix)


def misconfigured(conn_id: str, problem: str) -> Misconfigured:
    host, note = base_url(), ""
    if not is_base_url_set():
        host = f"http://HOST:8080{base_path()}"
        note = ". HOST is the API server as the triggerer reaches it, which `[api] base_url` does not give"
    command = (
        f"airflow connections add {conn_id} --conn-type http --conn-host {host} "
        "--conn-login USER --conn-password PASSWORD"
    )
    delete_first = "" if problem == "does not exist" else f"airflow connections delete {conn_id}; "
    fix = f"Run `{delete_first}{command}`, for a user who may read everything{note}"
    return Misconfigured(f"Connection {conn_id} {problem}. {fix}")
