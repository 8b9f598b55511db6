"""A real, throwaway Airflow on loopback. This module never imports Airflow, which would touch the user's own home."""

from __future__ import annotations

import contextlib
import json
import os
import secrets
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import httpx
import psutil

T = TypeVar("T")

LOOPBACK = "127.0.0.1"


class StackError(RuntimeError):
    pass


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


class LocalAirflow:
    """
    Airflow 3's four services, with all their files under ``home``.

    :param settings: Options by ``"section.key"``, over the defaults here.
    """

    def __init__(self, home: Path, settings: Mapping[str, object] | None = None) -> None:
        self.home = home
        self.dags = home / "dags"
        self.port = free_port()
        self.url = f"http://{LOOPBACK}:{self.port}"
        self.passwords = {"admin": secrets.token_urlsafe(9)}
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        # The log servers are skipped, since they would listen on every interface.
        self.services = {
            "api-server": ["api-server", "--host", LOOPBACK, "--port", str(self.port), "--workers", "1"],
            "scheduler": ["scheduler", "--skip-serve-logs"],
            "triggerer": ["triggerer", "--skip-serve-logs"],
            "dag-processor": ["dag-processor"],
        }
        self.settings: dict[str, object] = {
            "database.sql_alchemy_conn": f"sqlite:///{home / 'airflow.db'}?timeout=60",
            "core.executor": "LocalExecutor",
            "core.parallelism": 4,
            "core.load_examples": False,
            "core.execution_api_server_url": f"{self.url}/execution/",
            "core.simple_auth_manager_users": "admin:admin",
            "core.simple_auth_manager_passwords_file": home / "passwords.json",
            "api.base_url": self.url,
            "api_auth.jwt_secret": secrets.token_hex(32),
            **(settings or {}),
        }
        self.extra_env: dict[str, str] = {}
        self._http = httpx.Client(
            base_url=self.url, timeout=60, trust_env=False, limits=httpx.Limits(max_keepalive_connections=0)
        )
        self._token: str | None = None

    @property
    def env(self) -> dict[str, str]:
        inherited = {name: value for name, value in os.environ.items() if not name.lstrip("_").startswith("AIRFLOW")}
        options = {f"AIRFLOW__{key.replace('.', '__').upper()}": str(value) for key, value in self.settings.items()}
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
        fixed = {"AIRFLOW_HOME": str(self.home), "PATH": path, "NO_PROXY": "*", "no_proxy": "*"}
        return inherited | options | fixed | self.extra_env

    def create_database(self) -> None:
        self.dags.mkdir(parents=True, exist_ok=True)
        (self.home / "passwords.json").write_text(json.dumps(self.passwords))
        if str(self.settings["database.sql_alchemy_conn"]).startswith("sqlite"):
            with contextlib.closing(sqlite3.connect(self.home / "airflow.db")) as database:
                database.execute("PRAGMA journal_mode=WAL")  # Without WAL, readers and the writer lock each other out.
        self.run("db", "migrate")

    def run(self, *arguments: str) -> str:
        """Run an ``airflow`` command to its end, and return what it printed."""
        command = [sys.executable, "-m", "airflow", *arguments]
        process = subprocess.run(command, env=self.env, cwd=self.home, capture_output=True, text=True, timeout=600)
        if process.returncode:
            raise StackError(f"`airflow {' '.join(arguments)}` failed:\n{(process.stdout + process.stderr)[-3000:]}")
        return process.stdout

    def start(self, name: str, env: Mapping[str, str] | None = None) -> None:
        with (self.home / f"{name}.log").open("ab") as log:
            self.processes[name] = subprocess.Popen(
                [sys.executable, "-m", "airflow", *self.services[name]],
                env=self.env | dict(env or {}),
                cwd=self.home,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def kill(self, name: str) -> None:
        """End a service and all that it started, at once."""
        process = self.processes.pop(name)
        descendants = []
        with contextlib.suppress(psutil.Error):
            descendants = psutil.Process(process.pid).children(recursive=True)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        for descendant in descendants:  # Tasks may have process groups of their own.
            with contextlib.suppress(psutil.Error):
                descendant.kill()
        process.wait()

    def stop(self) -> None:
        for name in list(self.processes):
            self.kill(name)
        self._http.close()

    def check_alive(self) -> None:
        for name, process in list(self.processes.items()):
            if process.poll() is not None:
                raise StackError(f"The {name} exited. The end of its log:\n{self.log_of(name)[-3000:]}")

    def log_of(self, name: str) -> str:
        return (self.home / f"{name}.log").read_text(errors="replace")

    def wait_for(self, what: str, probe: Callable[[], T | None], seconds: float = 180) -> T:
        give_up_at = time.monotonic() + seconds
        while not (answer := probe()):
            self.check_alive()
            if time.monotonic() > give_up_at:
                raise StackError(f"Gave up after {seconds:g} s of waiting for {what}.")
            time.sleep(0.4)
        return answer

    def is_up(self) -> bool:
        try:
            health = self._http.get("/api/v2/monitor/health").json()
        except httpx.TransportError:
            return False
        return all(health[part]["status"] == "healthy" for part in ("scheduler", "triggerer"))

    def log_in(self, user: str) -> str:
        reply = self._http.post("/auth/token", json={"username": user, "password": self.passwords[user]})
        return str(reply.raise_for_status().json()["access_token"])

    def api(self, method: str, path: str, body: object = None) -> Any:
        """Call Airflow's REST API as the admin, and return the JSON, or None for a 404."""
        self._token = self._token or self.log_in("admin")
        headers = {"Authorization": f"Bearer {self._token}"}
        return self._decoded(self._http.request(method, f"/api/v2{path}", json=body, headers=headers))

    @staticmethod
    def _decoded(reply: httpx.Response) -> Any:
        if reply.is_error and reply.status_code != 404:
            raise StackError(f"{reply.request.method} {reply.request.url.path} gave {reply.status_code}: {reply.text}")
        return reply.json() if reply.is_success else None
