"""The reader's contract, directly and through its route, and what the client does about each refusal."""

import contextlib
import json
import os
import subprocess
import sys
import uuid

import httpx
import jwt
import pytest

from sla_triggers.adapters.route_client import RouteClient
from sla_triggers.facts.metadata import CannotRead, GetDag, Misconfigured
from tests.harness.route import check_the_route
from tests.harness.servers import gateway
from tests.harness.versions import AIRFLOW_3

pytestmark = [pytest.mark.concurrent, pytest.mark.smoke]
needs_route = pytest.mark.skipif(not AIRFLOW_3, reason="on Airflow 2 a monitor reads the database")


def test_the_reader_tells_what_happened(airflow):
    airflow.wait_for_dag("described_interval")
    run = airflow.trigger("described")
    airflow.wait_for_dag("linked_reference")
    assert (airflow.trigger("linking").finish(), run.finish()) == ("success", "success")
    airflow.first_run("linked_reference")
    if AIRFLOW_3:  # An asset that no DAG declares any more, with the name of a live one.
        columns = f"name, uri, extra, created_at, updated_at, {_quoted(airflow, 'group')}"
        copied = columns.replace("uri", "'s3://old'")
        airflow.sql(f"INSERT INTO asset ({columns}) SELECT {copied} FROM asset WHERE name = 'described'")
    command = [sys.executable, airflow.home / "config" / "metadata_probe.py", run.dag_id, run.run_id]
    done = subprocess.run(command, env=airflow.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    answers, directly = json.loads(done.stdout.splitlines()[-1])
    assert answers == directly

    publish = run.task("publish")
    untagged = ("described_consumer", "described_cron", "described_interval")
    times = publish.start.isoformat(), publish.end.isoformat()
    assert (len(answers["tasks"]), answers["tasks"][-1]) == (4, ["publish", -1, "success", *times, True, None, None])
    assert answers["watched"] == [[run.run_id, answers["tasks"][-1]]]
    assert answers["bare_events"] == [None]
    assert answers["listed"] == [["described", ["contract"]], *([dag_id, []] for dag_id in untagged)]
    assert (answers["graph"], answers["kinds"]) == ([["a", "b", "c"]] * 2, [["sla"], ["tidy"], ["wait"]])
    assert answers["cron"] == ["Asia/Tokyo", "2040-07-01T17:00:00+00:00", 24]
    assert (answers["interval"], answers["unscheduled"]) == (5400, ["UTC", False, [], True, "", False])
    assert answers["condition"] == [True, False]
    assert answers["aliases"] == [["linked", ["linked_tables"]]]
    assert (answers["runs"], answers["run"][5]) == ([[run.run_id]] * 6, run.started_at.isoformat())
    namesakes_are_active = [False] if AIRFLOW_3 else []
    assert answers["asset"] == [[["described", "publish"]], True, namesakes_are_active]
    assert answers["events"] == [[answers["last_update"], "described", run.run_id, True]]
    assert answers["linked"] == [
        ["linked", [["linking", "write"]]],
        ["linked_source", [["linking", "declare"]]],
    ]
    assert answers["inputs"][1:] == [["linked"], ["linked_source"], []]
    assert answers["inputs"][0] == ["described"]
    assert answers["has_version"] is True
    assert answers["fixed"] == [True, False, True]
    assert answers["triggers"] == [["linked_trigger", "plain", "linked_alias"], ["linking", "start", "linked_trigger"]]
    assert answers["other_dags"] == [
        [["start", ["linked_trigger", None]]],
        [["plain", ["linked_alias", None]], ["wait", ["linking", ["write"]]]],
    ]
    assert answers["sensors"] == [["decorated", "each", "each_decorated", "wait"], []]
    assert answers["awaiting"] == [["linked_trigger", "wait", "linking"]]
    assert answers["outputs"] == [
        [["publish", "described", ["described_consumer"]]],
        [["declare", "linked_source", ["linked_reference"]], ["write", "linked", ["linked_alias"]]],
        [],
    ]
    assert answers["parents"] == ["linking"]
    assert answers["absent"] == [None] * 7
    assert answers["nothing"] == []
    assert answers["is_paused"] is True
    assert answers["scheduler"] is True


def test_a_silence_of_a_name_outside_latin_1_is_looked_up_like_any_other(airflow):
    """MySQL keeps the names of assets in Latin-1, and each silence is compared with them."""
    done = airflow.command("silence", "売上", "--for", "1m", "--reason", "Upgrade")
    assert "'売上' matches no DAG or asset" in done.stderr, done.stderr[-2000:]


def _quoted(airflow, name):
    return f'"{name}"' if airflow.server is airflow.postgres else f"`{name}`"


@needs_route
def test_the_route_keeps_to_its_logins_rights(airflow):
    airflow.wait_for_dag("finance_close")
    run = airflow.trigger("undisclosed")
    check_the_route(airflow, airflow.log_in("finance"), "finance_close", run)


def ask(url, login, password, *, token=None, dag_id="described"):
    """Return True if the DAG was found, False if it was not, or else the error."""

    conn_id = f"contract_{uuid.uuid4().hex}"
    os.environ[f"AIRFLOW_CONN_{conn_id.upper()}"] = json.dumps(
        {"conn_type": "http", "host": url, "login": login, "password": password}
    )
    with contextlib.closing(RouteClient(conn_id)) as client:
        client._open()[2].token = token
        try:
            return client.ask([GetDag(dag_id)]) != [None]
        except CannotRead as error:
            assert password not in f"{error} {error.__cause__}"
            return error


@needs_route
def test_a_token_is_renewed_and_a_refusal_gives_the_fix(airflow):
    airflow.wait_for_dag("described")
    url = airflow.url
    password = airflow.passwords["admin"]
    token = airflow.log_in("admin")
    claims = jwt.decode(token, options={"verify_signature": False})
    expired = jwt.encode(
        claims | {"exp": claims["iat"] - 3600},
        airflow.settings["api_auth.jwt_secret"],
        headers=jwt.get_unverified_header(token),
    )
    assert [ask(url, "admin", password, token=old) for old in (expired, "not.a.token")] == [True, True]
    assert ask(url, None, token) is True

    for error, problem in (
        (ask(url, "admin", "wrong-secret"), "cannot log in as admin (the answer is 401)"),
        (ask(url, None, expired), "is refused (the answer is 40"),
    ):
        assert isinstance(error, Misconfigured)
        assert problem in str(error)
        assert "airflow connections add contract_" in str(error)
    assert "Install or upgrade" in str(ask(f"{url}/api/v2/x", None, token))


@needs_route
def test_a_busy_or_failing_gateway_gets_one_more_try(airflow):
    airflow.wait_for_dag("described")
    token = airflow.log_in("admin")
    statuses = []

    def next_failure():
        return httpx.Response(statuses.pop(), headers={"Retry-After": "1"}) if statuses else None

    answers = []
    with gateway(airflow.url, next_failure) as url:
        for failures in ([429], [502], [429, 429], [503, 503]):
            statuses[:] = failures
            answers.append(str(ask(url, None, token))[-11:])
    assert answers == ["True", "True", "answers 429", "answers 503"]
    assert "does not answer" in str(ask(url, None, token))
