"""TLS, headers and logins, against a stand-in."""

import sys
from datetime import timedelta

import pytest

from sla_triggers.adapters import clock
from sla_triggers.adapters.version import AIRFLOW_3
from sla_triggers.facts.metadata import (
    CannotRead,
    FindHiddenDags,
    GetDag,
    GetRights,
    IsSchedulerAlive,
    Misconfigured,
)

PASSWORD = {"login": "monitor", "password": "good-secret"}


def test_a_private_ca_is_trusted_only_when_it_is_named(stand_in, monkeypatch):
    answers = []
    for extra in ({}, {"verify": "/no/such.pem"}, {"verify": stand_in.ca_file}, {"verify": " False"}):
        stand_in.connect(**PASSWORD, extra=extra)
        answers.append(stand_in.ask())
        stand_in.client._has_failed = True
    assert "is not trusted" in answers[0]
    assert "a CA file that can be read" in answers[1]
    assert answers[2:] == [True, True]
    monkeypatch.setenv("AIRFLOW__API__SSL_CA_FILE", stand_in.ca_file)
    stand_in.connect(**PASSWORD)
    assert stand_in.ask() is True


def test_an_expired_token_is_renewed_and_every_request_has_the_prefix_and_the_headers(stand_in):
    stand_in.connect(**PASSWORD, schema="team", extra={"verify": stand_in.ca_file, "headers": {"X-Gateway": 7}})
    answers = [stand_in.ask(), stand_in.ask()]
    stand_in.token = None
    assert ([*answers, stand_in.ask()], stand_in.paths()) == ([True] * 3, ["token", "v2", "v2", "v2", "token", "v2"])
    assert {(path[:6], headers["X-Gateway"]) for path, headers, _ in stand_in.requests} == {("/team/", "7")}


def test_client_credentials_are_renewed_and_their_server_gets_none_of_the_headers(stand_in):
    extra = {
        "verify": stand_in.ca_file,
        "token_url": f"{stand_in.url}/oauth",
        "scope": "a b",
        "headers": {"X-Key": "k"},
    }
    stand_in.connect(**PASSWORD, extra=extra)
    first = stand_in.ask()
    stand_in.token = None
    assert (first, stand_in.ask(), stand_in.paths()) == (True, True, ["oauth", "v2", "v2", "oauth", "v2"])
    _, headers, body = stand_in.requests[0]
    assert (body, headers["X-Key"]) == ("grant_type=client_credentials&scope=a+b", None)


@pytest.mark.parametrize("is_oauth", [False, True])
def test_a_refused_login_waits_five_minutes_or_for_the_connection_to_change(stand_in, monkeypatch, is_oauth):
    extra = {"verify": stand_in.ca_file} | ({"token_url": f"{stand_in.url}/oauth"} if is_oauth else {})
    stand_in.connect(login="monitor", password="bad-secret", extra=extra)
    began = clock.now()
    for seconds, attempts in ((0, 1), (10, 1), (299, 1), (300, 2), (310, 2)):
        monkeypatch.setattr(clock, "now", lambda seconds=seconds: began + timedelta(seconds=seconds))
        answer = stand_in.ask()
        assert "cannot log in as monitor" in answer
        assert "bad-secret" not in answer
        assert len(stand_in.requests) == attempts
    stand_in.connect(**PASSWORD, extra=extra)
    assert stand_in.ask() is True


@pytest.mark.parametrize(
    ("conn_type", "extra", "fix"),
    [
        ("aws", {"environment": "prod"}, "Install apache-airflow-providers-amazon"),
        ("google_cloud_platform", {"url": "127.0.0.1"}, "Install apache-airflow-providers-google"),
        ("aws", {}, "Set its extra `environment`"),
        ("google_cloud_platform", {}, "Set its extra `url`"),
        ("https", {"headers": "X-Key: k"}, "Set its extra `headers`"),
    ],
)
def test_a_missing_provider_or_extra_is_named(stand_in, monkeypatch, conn_type, extra, fix):
    for module in ("amazon.aws.hooks.mwaa", "google.common.hooks.base_google"):
        monkeypatch.setitem(sys.modules, f"airflow.providers.{module}", None)
    stand_in.connect(conn_type=conn_type, extra=extra)
    assert fix in stand_in.ask()


@pytest.mark.parametrize("status", [404, 405, 200])
@pytest.mark.parametrize("needs_login", [False, True])
def test_an_ingress_with_nothing_behind_it_is_waited_for_like_a_503(stand_in, status, needs_login):
    stand_in.connect(**PASSWORD, extra={"verify": stand_in.ca_file})
    assert stand_in.ask() is True
    stand_in.status = status
    if needs_login:
        stand_in.client._login.token = None
    with pytest.raises(CannotRead, match=f"the answer is {status}") as caught:
        stand_in.client.ask([IsSchedulerAlive()])
    assert not isinstance(caught.value, Misconfigured)
    stand_in.status = None
    assert stand_in.ask() is True


@pytest.mark.skipif(not AIRFLOW_3, reason="Airflow 2 has no [api] base_url, and there a monitor needs no Connection")
@pytest.mark.parametrize("credentials", [PASSWORD, {"password": "a-token"}])
@pytest.mark.parametrize(("schema", "is_named"), [("", True), ("team", False)])
def test_the_error_names_the_path_of_base_url_when_the_host_lacks_it(
    stand_in, monkeypatch, credentials, schema, is_named
):
    monkeypatch.setenv("AIRFLOW__API__BASE_URL", "https://airflow.example.com/team/")
    stand_in.connect(**credentials, schema=schema, extra={"verify": stand_in.ca_file})
    stand_in.status = 405
    assert ("`[api] base_url` has the path /team" in stand_in.ask()) == is_named


@pytest.mark.skipif(not AIRFLOW_3, reason="on Airflow 2 a monitor needs no Connection")
@pytest.mark.parametrize("base_url", ["", "/"])
def test_with_no_base_url_the_advice_does_not_guess_a_host(stand_in, monkeypatch, base_url):
    monkeypatch.setenv("AIRFLOW__API__BASE_URL", base_url)
    stand_in.connect(host="")
    advice = stand_in.ask()
    assert "`[api] base_url`" in advice
    assert "localhost" not in advice


def test_the_parts_of_an_answer_must_come_under_the_same_rights(stand_in):
    stand_in.connect(**PASSWORD, extra={"verify": stand_in.ca_file})
    queries = [GetDag("a"), GetRights(), GetDag("b")]
    stand_in.replies = [{"answers": [None], "rights": rights} for rights in ("some", "some", "some", "fewer")]
    assert stand_in.client.ask(queries) == [None, "some", None]
    with pytest.raises(CannotRead, match="changed in the middle"):
        stand_in.client.ask(queries)


def test_a_hidden_dag_leads_to_a_new_login_since_a_token_can_hold_old_rights(stand_in):
    stand_in.connect(**PASSWORD, extra={"verify": stand_in.ca_file})
    stand_in.replies = [{"answers": [[]]}, {"answers": [["a"]]}, {"answers": [[]]}]
    assert [stand_in.client.ask([FindHiddenDags(("a",))]) for _ in range(3)] == [[[]], [["a"]], [[]]]
    assert stand_in.paths() == ["token", "v2", "v2", "token", "v2"]


def test_a_client_certificate_that_cannot_be_loaded_is_named(stand_in, monkeypatch):
    monkeypatch.setenv("AIRFLOW__API__CLIENT_SSL_CERT", stand_in.ca_file)
    monkeypatch.setenv("AIRFLOW__API__CLIENT_SSL_KEY", stand_in.ca_file)
    stand_in.connect(**PASSWORD, extra={"verify": stand_in.ca_file})
    assert "`[api] client_ssl_key`" in stand_in.ask()
