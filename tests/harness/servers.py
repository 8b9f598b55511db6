"""The servers that the tests start for themselves, all on loopback."""

import contextlib
import email
import email.policy
import getpass
import glob
import json
import os
import shutil
import socket
import socketserver
import subprocess
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
from aiosmtpd.controller import Controller

from sla_triggers.cli.stack import LOOPBACK, free_port


def wanted_database():
    return os.environ.get("SLA_TEST_DATABASE", "postgres")


def postgres_bin():
    """Return PostgreSQL's folder of programs, or None. SLA_TEST_DATABASE=sqlite or mysql hides it."""
    candidates = [shutil.which("initdb"), *sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb"), reverse=True)]
    if wanted_database() != "postgres":
        return None
    return next((Path(path).resolve().parent for path in candidates if path), None)


class Postgres:
    def __init__(self):
        self.port = free_port()
        self.url = f"postgresql+psycopg2://airflow@{LOOPBACK}:{self.port}/airflow"
        self._data = Path(tempfile.mkdtemp(prefix="sla-triggers-postgres-"))
        self._user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
        if self._user:
            shutil.chown(self._data, self._user)
        self._run("initdb", "-D", self._data, "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync")
        self.start()
        # Airflow's role is no superuser, so that row security can make its reads fail.
        create = ["-c", "CREATE ROLE airflow LOGIN", "-c", "CREATE DATABASE airflow OWNER airflow"]
        self._run("psql", "-h", LOOPBACK, "-p", self.port, "-U", "postgres", *create)

    def url_of(self, role):
        return self.url.replace("airflow@", f"{role}@")

    def _run(self, program, *arguments, check=True):
        command = [postgres_bin() / program, *map(str, arguments)]
        subprocess.run(command, user=self._user, cwd="/", check=check, stdout=subprocess.DEVNULL)

    def start(self):
        # These tables grow from nothing in seconds, and stale statistics slow a triggerer's own queries to a crawl.
        options = f"-h {LOOPBACK} -p {self.port} -k '' -c fsync=off -c max_connections=300 -c autovacuum_naptime=1"
        self._run("pg_ctl", "start", "-w", "-D", self._data, "-l", self._data / "log", "-o", options)

    def stop(self):
        self._run("pg_ctl", "stop", "-w", "-D", self._data, "-m", "fast", check=False)

    def remove(self):
        self.stop()
        shutil.rmtree(self._data)


class MySql:
    def __init__(self):
        program = shutil.which("mysqld")
        if not program:
            raise RuntimeError("This needs mysqld 8 or later on the PATH.")
        port = free_port()
        self.url = f"mysql+mysqldb://root@{LOOPBACK}:{port}/airflow"
        self._folder = Path(tempfile.mkdtemp(prefix="sla-triggers-mysql-"))
        (self._folder / "init.sql").write_text(
            "CREATE DATABASE airflow CHARACTER SET utf8mb4 COLLATE utf8mb4_unicode_ci;"
        )
        command = [program, "--no-defaults", f"--datadir={self._folder / 'data'}", f"--user={getpass.getuser()}"]
        command += [f"--log-error={self._folder / 'log'}", "--innodb-flush-log-at-trx-commit=0", "--skip-log-bin"]
        subprocess.run([*command, "--initialize-insecure"], check=True)
        command += [f"--bind-address={LOOPBACK}", f"--port={port}", f"--socket={self._folder / 'socket'}", "--mysqlx=0"]
        # Airflow sorts rows that hold whole DAGs, and with the default buffer that fails for a large one.
        command += [f"--init-file={self._folder / 'init.sql'}", "--max-connections=300", "--sort-buffer-size=32M"]
        self._process = subprocess.Popen(command)
        _wait_for_port(port)

    def remove(self):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._folder)


def _wait_for_port(port):
    for _ in range(1200):
        with socket.socket() as probe:
            if probe.connect_ex((LOOPBACK, port)) == 0:
                return
        time.sleep(0.1)


class Redis:
    def __init__(self, folder):
        port = free_port()
        self.url = f"redis://{LOOPBACK}:{port}/0"
        command = ["redis-server", "--bind", LOOPBACK, "--port", str(port), "--save", "", "--dir", folder]
        self._process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _wait_for_port(port)

    def remove(self):
        self._process.kill()
        self._process.wait()


@contextlib.contextmanager
def gateway(target_url, next_failure):
    """
    Run a server that forwards each POST to ``target_url``, as an ingress does, and yield its own URL.

    :param next_failure: Called for each request. Returns the ``httpx.Response`` to give instead, or None to forward.
    """

    class Forwarder(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            reply = next_failure()
            if reply is None:
                url = target_url + self.path
                reply = httpx.post(url, content=body, headers=dict(self.headers), trust_env=False, timeout=60)
            self.send_response(reply.status_code)
            for name in ("Content-Type", "Retry-After"):
                if name in reply.headers:
                    self.send_header(name, reply.headers[name])
            self.end_headers()
            self.wfile.write(reply.content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((LOOPBACK, 0), Forwarder) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{LOOPBACK}:{server.server_port}"
        finally:
            server.shutdown()


class Listeners:
    """An SMTP server, a Slack-style webhook and a StatsD listener, each keeping what it receives."""

    def __init__(self):
        self.mails = []
        self.posts = []
        self.metrics = []
        self.webhook_status = 200
        listeners = self

        class Webhook(BaseHTTPRequestHandler):
            def do_POST(self):
                post = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                status = 403 if self.path.startswith("/refused") else listeners.webhook_status
                if status == 200:
                    listeners.posts.append(post)
                self.send_response(status)
                self.send_header("Content-Length", "2")
                self.end_headers()
                self.wfile.write(b"ok")

            def log_message(self, *_):
                pass

        class Statsd(socketserver.BaseRequestHandler):
            def handle(self):
                listeners.metrics += [line for line in self.request[0].decode().split("\n") if "sla_triggers." in line]

        self._smtp = Controller(self, hostname=LOOPBACK, port=free_port(), ready_timeout=60)
        self._smtp.start()
        self._servers = [ThreadingHTTPServer((LOOPBACK, 0), Webhook), socketserver.UDPServer((LOOPBACK, 0), Statsd)]
        for server in self._servers:
            threading.Thread(target=server.serve_forever, daemon=True).start()

    async def handle_DATA(self, _server, _session, envelope):
        self.mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

    @property
    def webhook_url(self):
        return f"http://{LOOPBACK}:{self._servers[0].server_address[1]}"

    @property
    def env(self):
        statsd_port = self._servers[1].server_address[1]
        plain = {"disable_ssl": True, "disable_tls": True, "from_email": "airflow@example.com"}
        smtp = {"conn_type": "smtp", "host": LOOPBACK, "port": self._smtp.port, "extra": plain}
        slack = {"conn_type": "slackwebhook", "password": f"{self.webhook_url}/hook"}
        return {
            "AIRFLOW_CONN_SMTP_DEFAULT": json.dumps(smtp),
            "AIRFLOW_CONN_SLACK_DEFAULT": json.dumps(slack),
            "WEBHOOK_URL": self.webhook_url,
            # Airflow 2 sends its own mail by these settings.
            "AIRFLOW__SMTP__SMTP_HOST": LOOPBACK,
            "AIRFLOW__SMTP__SMTP_PORT": str(self._smtp.port),
            "AIRFLOW__SMTP__SMTP_STARTTLS": "False",
            "AIRFLOW__METRICS__STATSD_ON": "True",
            "AIRFLOW__METRICS__STATSD_HOST": LOOPBACK,
            "AIRFLOW__METRICS__STATSD_PORT": str(statsd_port),
            "AIRFLOW__METRICS__STATSD_DATADOG_ENABLED": "False",
            "AIRFLOW__METRICS__STATSD_INFLUXDB_ENABLED": "True",  # Carries the dag_id tag.
            "AIRFLOW__METRICS__METRICS_ALLOW_LIST": "sla_triggers",
        }

    def remove(self):
        self._smtp.stop()
        for server in self._servers:
            server.shutdown()
            server.server_close()
