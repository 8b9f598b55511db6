"""The ways to log in to an API server. Each gets a bearer token, and a new one when the server refuses it."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Generator, Iterator, Mapping
from http import HTTPStatus
from importlib import import_module

import httpx

from sla_triggers.adapters.connection import COMPOSER, MWAA, ApiConnection, misconfigured
from sla_triggers.adapters.secrets import redact
from sla_triggers.adapters.urls import base_url
from sla_triggers.facts.metadata import CannotRead, Misconfigured
from sla_triggers.facts.route import NO_RIGHTS
from sla_triggers.text.masking import describe_error

_AIRFLOW_LOGIN = "/auth/token"
_KEYCLOAK_LOGIN = "/protocol/openid-connect/token"


class Refused(Misconfigured):
    """The server has refused the credentials. Trying again at once could lock the account."""


def is_refusal(reply: httpx.Response) -> bool:
    """An expired token gets 401, one that cannot be verified 403, and a gateway redirects to its sign-in page."""
    return reply.status_code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN) or reply.is_redirect


def lacks_rights(reply: httpx.Response) -> bool:
    """True if the token is good, and may read nothing. Under Keycloak, that is also how an expired token shows."""
    return reply.status_code == HTTPStatus.FORBIDDEN and reply.headers.get("WWW-Authenticate") == NO_RIGHTS


def is_busy(reply: httpx.Response) -> bool:
    return reply.status_code == HTTPStatus.TOO_MANY_REQUESTS or reply.is_server_error


class Login(httpx.Auth):
    """The base of all logins. By itself, it uses the Connection's password as the token."""

    def __init__(self, connection: ApiConnection, client: httpx.Client) -> None:
        self.connection, self.client = connection, client
        self._lock = threading.Lock()
        self.url = connection.url
        self.token: str | None = None

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        token = self.current_token()
        if token:
            request.headers["Authorization"] = f"Bearer {token}"
        reply = yield request
        if is_refusal(reply) and (renewed := self.current_token(refused=token)) != token:
            request.headers["Authorization"] = f"Bearer {renewed}"
            reply = yield request
        if is_refusal(reply) and not lacks_rights(reply) and (fallback := self._fallback_token()):
            request.headers["Authorization"] = f"Bearer {fallback}"
            yield request

    def forget_token(self) -> None:
        with self._lock:
            self.token = None

    def _fallback_token(self) -> str | None:
        """Return a token to try when even a new one has been refused."""
        return None

    def _token_from_airflow(self, credentials: Mapping[str, str | None]) -> str:
        reply = self.client.post(self.url + _AIRFLOW_LOGIN, json=credentials)
        return self._token_in(reply, lambda answer: answer.json()["access_token"])

    def current_token(self, refused: str | None = None) -> str:
        with self._lock:
            if self.token is None or self.token == refused:
                self.token = self._new_token()
            return self.token

    def _new_token(self) -> str:
        return (self.connection.password or "").strip()

    def _token_in(self, reply: httpx.Response, read: Callable[[httpx.Response], str]) -> str:
        connection = self.connection
        if is_busy(reply):
            raise CannotRead(f"the login of Connection {connection.conn_id} answers {reply.status_code}")
        try:
            return read(reply)
        except Exception:
            problem = f"cannot log in as {connection.login or 'its role'} (the answer is {reply.status_code})"
            if reply.status_code in (400, 401, 403):
                raise Refused(self.advice(problem)) from None
            # An ingress can answer 404 while the server restarts, so this may pass by itself.
            fix = connection.fix_for_missing_path() or "Check its address, and that the server there is running"
            raise CannotRead(f"Connection {connection.conn_id} {problem}. {fix}") from None

    def advice(self, problem: str) -> str:
        if self.connection.conn_type in (MWAA, COMPOSER) or "token_url" in self.connection.extra:
            return f"Connection {self.connection.conn_id} {problem}. Correct its credentials, or their rights"
        return str(misconfigured(self.connection.conn_id, problem))


class PasswordLogin(Login):
    def _new_token(self) -> str:
        return self._token_from_airflow({"username": self.connection.login, "password": self.connection.password})


class ClientCredentialsLogin(Login):
    """
    OAuth 2. The login is the client's id, and the password its secret.

    Keycloak's auth manager takes no token of Keycloak's own. It takes the credentials at Airflow's login, as JSON.
    """

    def __init__(self, connection: ApiConnection, client: httpx.Client) -> None:
        super().__init__(connection, client)
        self._token_url = str(connection.extra["token_url"]).strip()
        airflow_logins = [root + _AIRFLOW_LOGIN for root in ("", self.url, base_url())]
        self._logs_in_at_airflow = self._token_url.rstrip("/") in airflow_logins

    def _new_token(self) -> str:
        return self._token_for_client() if self._logs_in_at_airflow else self._token_from_issuer()

    def _fallback_token(self) -> str | None:
        """Keycloak's own token comes first, because a gateway in front of another auth manager can want that."""
        if self._logs_in_at_airflow or not self._token_url.rstrip("/").endswith(_KEYCLOAK_LOGIN):
            return None
        with self._lock:
            self.token = self._token_for_client()
            self._logs_in_at_airflow = True
            return self.token

    def _token_for_client(self) -> str:
        client = {"client_id": self.connection.login, "client_secret": self.connection.password}
        return self._token_from_airflow({"grant_type": "client_credentials", **client})

    def _token_from_issuer(self) -> str:
        from oauthlib.oauth2 import BackendApplicationClient

        connection = self.connection
        oauth = BackendApplicationClient(connection.login or "")
        body = oauth.prepare_request_body(scope=connection.extra.get("scope"))
        # The request is built without the client, whose headers are meant for the API server alone.
        request = httpx.Request("POST", self._token_url, data=dict(httpx.QueryParams(body)))
        reply = self.client.send(request, auth=(connection.login or "", connection.password or ""))
        return self._token_in(reply, lambda answer: oauth.parse_request_body_response(answer.text)["access_token"])


class MwaaLogin(Login):
    def _new_token(self) -> str:
        if not (environment := str(self.connection.extra.get("environment") or "").strip()):
            raise self.connection.missing_extra("the name of the MWAA environment", "environment")
        with _explaining_provider_errors("amazon", self.connection):
            hooks = import_module("airflow.providers.amazon.aws.hooks.mwaa")
            hook = hooks.MwaaHook(aws_conn_id=self.connection.conn_id)
            web_login = hook.conn.create_web_login_token(Name=environment)
        self.url = f"https://{web_login['WebServerHostname']}"
        reply = self.client.post(f"{self.url}/pluginsv2/aws_mwaa/login", data={"token": web_login["WebToken"]})
        self.client.cookies.clear()  # An old cookie must not be taken in place of a new token.
        return self._token_in(reply, lambda answer: answer.cookies["_token"])


class ComposerLogin(Login):
    def _new_token(self) -> str:
        with _explaining_provider_errors("google", self.connection):
            hooks = import_module("airflow.providers.google.common.hooks.base_google")
            credentials = hooks.GoogleBaseHook(gcp_conn_id=self.connection.conn_id).get_credentials()
            credentials.refresh(import_module("google.auth.transport.requests").Request())
        return str(credentials.token)


def login_for(connection: ApiConnection, client: httpx.Client) -> Login:
    if connection.conn_type == MWAA:
        return MwaaLogin(connection, client)
    if connection.conn_type == COMPOSER:
        return ComposerLogin(connection, client)
    if connection.extra.get("token_url"):
        return ClientCredentialsLogin(connection, client)
    return PasswordLogin(connection, client) if connection.login else Login(connection, client)


@contextlib.contextmanager
def _explaining_provider_errors(name: str, connection: ApiConnection) -> Iterator[None]:
    try:
        yield
    except ImportError:
        problem = f"Connection {connection.conn_id} is of type {connection.conn_type}, whose provider is missing"
        raise Misconfigured(f"{problem}. Install apache-airflow-providers-{name} on the triggerer") from None
    except Exception as error:
        raise CannotRead(f"Connection {connection.conn_id} gets no token ({describe_error(error, redact)})") from None
