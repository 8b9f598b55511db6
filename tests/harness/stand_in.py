"""An HTTPS server on loopback that stands in for an API server, and for whoever gives out its tokens."""

import base64
import itertools
import json
import socket
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

import pytest
import trustme

from sla_triggers.adapters import route_client
from sla_triggers.cli.stack import LOOPBACK
from sla_triggers.facts.metadata import CannotRead, IsSchedulerAlive


class StandIn(ThreadingHTTPServer):
    """Only its latest token is good, so a test ends one by setting ``token`` to None."""

    def __init__(self, folder, monkeypatch):
        super().__init__((LOOPBACK, 0), _Handler)
        authority = trustme.CA()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(LOOPBACK).configure_cert(context)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.ca_file = str(folder / "ca.pem")
        self.host = f"{LOOPBACK}:{self.server_port}"
        authority.cert_pem.write_to_path(self.ca_file)
        self.url = f"https://{self.host}"
        self.token = None
        self.requests = []
        #: If set, every request gets this status, as from an ingress with nothing behind it.
        self.status = None
        #: The route's next replies. Once they are used up, the route answers True.
        self.replies = []
        self._numbers = itertools.count()
        self._monkeypatch = monkeypatch
        self.client = route_client.RouteClient("api")

    def new_token(self):
        self.token = f"token{next(self._numbers)}"
        return self.token

    def connect(self, **connection):
        self._monkeypatch.setenv("AIRFLOW_CONN_API", json.dumps({"conn_type": "https", "host": self.host} | connection))

    def ask(self):
        """Return True, or the error in words."""
        try:
            return self.client.ask([IsSchedulerAlive()])[0]
        except CannotRead as error:
            return str(error)

    def paths(self):
        return [path.rpartition("/")[2] for path, _, _ in self.requests]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        server.requests.append((self.path, self.headers, body))
        form = parse_qs(body)
        authorization = self.headers.get("Authorization", "")
        if server.status:
            self._answer({}, server.status)
        elif self.path.endswith("/reader/v2") and authorization == f"Bearer {server.token}":
            self._answer(server.replies.pop(0) if server.replies else {"answers": [True]})
        elif self.path.startswith("/webtoken/") and "Credential=static-key/" in authorization:
            self._answer({"WebServerHostname": server.host, "WebToken": "web-token"})
        elif self.path == "/pluginsv2/aws_mwaa/login" and form == {"token": ["web-token"]}:
            self._answer({}, cookie=f"_token={server.new_token()}; Path=/")
        elif self._is_good_login(body, form, authorization):
            self._answer({"access_token": server.new_token(), "token_type": "Bearer", "expires_in": 3600})
        else:
            self._answer({"error": "invalid_client"}, 401)

    def _is_good_login(self, body, form, authorization):
        by_password = self.path.endswith("/auth/token") and json.loads(body)["password"] == "good-secret"
        has_client_secret = authorization[len("Basic ") :] == base64.b64encode(b"monitor:good-secret").decode()
        by_client_secret = form.get("grant_type") == ["client_credentials"] and has_client_secret
        by_service_account = self.path == "/google" and "assertion" in form
        return by_password or by_client_secret or by_service_account

    def _answer(self, body, status=200, cookie=None):
        text = json.dumps(body).encode()
        self.send_response(status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(text),
            "Set-Cookie": cookie,
        }.items():
            if value:
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text)

    def log_message(self, *_):
        pass


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    look_up = socket.getaddrinfo

    def only_loopback(host, *arguments, **keywords):
        assert host == LOOPBACK, f"{host} is not on loopback"
        return look_up(host, *arguments, **keywords)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    monkeypatch.setattr(route_client, "_refusals", {})
    for name, value in {
        "NO_PROXY": "*",
        "no_proxy": "*",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_GCE_CHECK": "true",
    }.items():
        monkeypatch.setenv(name, value)
    with StandIn(tmp_path, monkeypatch) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        yield server
        server.client.close()
        server.shutdown()
