"""One contract for the database and the REST API, and what the API client does about each refusal."""

import asyncio
import itertools
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import jwt
import pytest

from sla_triggers.adapters.metadata.rest import Credentials, RestMetadata
from sla_triggers.cli.stack import LOOPBACK
from sla_triggers.model.metadata import CannotRead, Misconfigured
from tests.harness.versions import AIRFLOW_3, VERSION

pytestmark = [pytest.mark.concurrent, pytest.mark.smoke]
needs_rest = pytest.mark.skipif(not AIRFLOW_3, reason="on Airflow 2 a monitor reads the database")


def test_the_database_and_the_api_give_the_same_answers(airflow):
    run = airflow.trigger("described")
    assert run.finish() == "success"
    command = [sys.executable, airflow.home / "config" / "metadata_probe.py", run.dag_id, run.run_id]
    done = subprocess.run(command, env=airflow.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    found, *others = json.loads(done.stdout.splitlines()[-1])
    assert len(others) == AIRFLOW_3
    assert found["last_update"] == found["events"][0][0]
    if VERSION[:2] == (3, 0):  # Its list of assets has no events.
        assert others[0]["last_update"] is None
        del found["last_update"]
    for other, key in itertools.product(others, found):
        assert other[key] == found[key], key

    publish = run.task("publish")
    assert found["tasks"][-1] == ["publish", -1, "success", str(publish.start), str(publish.end), True, None]
    assert found["graph"][0]["publish"] == ["loads.a", "loads.b", "loads.c"]
    assert found["listed"] == [["described", ["contract"]], ["described_consumer", []], ["described_cron", []]]
    assert found["tick"] == [True, "2040-07-01 17:00:00+00:00"]
    assert (found["runs"], found["run"][5]) == ([[run.run_id]] * 3, str(run.started_at))
    assert found["asset"] == [[["described", "publish"]], ["described_consumer"]]
    assert [event[1:] for event in found["events"]] == [["described", run.run_id]]
    assert (found["absent"], found["scheduler"]) == ([None, None], True)
    assert [*found["no_runs"], *found["no_tasks"], found["no_events"]] == [[]] * 5


def ask(url, login, password, *, token=None, dag_id="described"):
    """Return whether the DAG was found, or else the error."""

    async def credentials():
        return Credentials(url, login, password)

    async def question():
        client = RestMetadata("airflow_api", credentials)
        client._session = token and (url, token)
        try:
            return await client.dag(dag_id) is not None
        except CannotRead as error:
            assert password not in f"{error} {error.__cause__}"
            return error
        finally:
            await client.close()

    return asyncio.run(question())


@needs_rest
def test_a_token_is_renewed_and_a_refusal_gives_the_fix(airflow):
    airflow.wait_for_dag("described")
    url, password, token = airflow.url, airflow.passwords["admin"], airflow.log_in("admin")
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
        (ask(url, None, expired), "may not read /dags/described"),
        (ask(url, None, airflow.log_in("finance")), "may not read /dags/described (the answer is 403)"),
    ):
        assert isinstance(error, Misconfigured)
        assert problem in str(error)
        assert "airflow connections add airflow_api" in str(error)


@needs_rest
def test_a_busy_or_failing_gateway_gets_one_more_try(airflow):
    airflow.wait_for_dag("described")
    statuses, token = [], airflow.log_in("admin")

    class Gateway(BaseHTTPRequestHandler):
        def do_GET(self):
            reply = httpx.get(airflow.url + self.path, headers=dict(self.headers), trust_env=False, timeout=60)
            self.send_response(statuses.pop() if statuses else reply.status_code)
            self.send_header("Content-Type", "application/json")
            self.send_header("Retry-After", "1")
            self.end_headers()
            self.wfile.write(reply.content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((LOOPBACK, 0), Gateway) as gateway:
        threading.Thread(target=gateway.serve_forever, daemon=True).start()
        url, answers = f"http://{LOOPBACK}:{gateway.server_port}", []
        for failures in ([429], [502], [429, 429], [503, 503]):
            statuses[:] = failures
            answers.append(str(ask(url, None, token))[-11:])
        gateway.shutdown()
    assert answers == ["True", "True", "answers 429", "answers 503"]
    assert "does not answer" in str(ask(url, None, token))
