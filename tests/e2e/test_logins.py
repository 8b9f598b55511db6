"""What can come between a monitor and a real API server. The tests take turns on an Airflow of their own."""

import contextlib
import json
import threading
import time
from datetime import datetime, timezone

import httpx
import pytest
import trustme

from sla_triggers.adapters.route_client import RouteClient
from sla_triggers.cli.stack import LOOPBACK, free_port
from sla_triggers.facts.metadata import (
    CannotRead,
    FindHiddenAssets,
    FindHiddenDags,
    GetAsset,
    GetDag,
    ListRunChanges,
)
from tests.harness.deployment import ROOT, Deployment
from tests.harness.run import sleep_until
from tests.harness.servers import gateway
from tests.harness.versions import VERSION
from tests.harness.watched_work import deploy_monitor, deploy_work, keeping_the_asset_fresh, told_by

pytestmark = [pytest.mark.stress, pytest.mark.skipif(VERSION < (3, 3), reason="these need the routes of Airflow 3.3")]
LOGIN = {"conn_type": "http", "login": "monitor", "password": "monitor-secret"}


@pytest.fixture(scope="module")
def stack(request):
    users = "admin:admin,monitor:viewer"
    stack = Deployment({"core.auth_manager": "changing_rights.ChangingRights", "core.simple_auth_manager_users": users})
    request.addfinalizer(lambda: stack.close(keep_files=request.session.testsfailed > 0))
    stack.passwords["monitor"] = LOGIN["password"]
    deploy_work(stack)
    stack.deploy(ROOT / "tests" / "e2e" / "dags" / "described.py")
    stack.boot()
    with keeping_the_asset_fresh(stack):
        yield stack


@pytest.fixture
def hide(stack):
    def hide(*names):
        draft = stack.home / "hidden.draft"
        draft.write_text(json.dumps(names))
        draft.rename(stack.home / "hidden.json")

    yield hide
    hide()


@pytest.fixture
def start_monitor(stack):
    started = []

    def start_monitor(name, **connection):
        assert stack.api("POST", "/connections", {"connection_id": name, "host": stack.url, **LOGIN, **connection})
        deploy_monitor(stack, name)
        started.append(name)
        stack.start_monitor(name)

    yield start_monitor
    for name in started:
        stack.stop_monitor(name)


@pytest.fixture
def ask(stack, monkeypatch):
    def ask(query, **connection):
        monkeypatch.setenv("AIRFLOW_CONN_ASKING", json.dumps({"host": stack.url, **LOGIN, **connection}))
        with contextlib.closing(RouteClient("asking")) as client:
            return client.ask([query])[0]

    return ask


@contextlib.contextmanager
def another_api_server(stack, port, *arguments, env=None):
    stack.services["another"] = ["api-server", "--apps", "core", "-H", LOOPBACK, "-p", str(port), *arguments]
    (stack.home / "another.log").write_text("")
    stack.start("another", env)
    try:
        stack.wait_for("another API server", lambda: "Uvicorn running" in stack.log_of("another"))
        yield
    finally:
        stack.kill("another")
        del stack.services["another"]


@pytest.mark.parametrize(
    ("name", "hidden", "why"),
    [
        ("loses_all", ["all DAGs", "all assets"], "may read no DAG and no asset"),
        ("loses_some", ["slow", "producer"], "may no longer read slow, asset fresh"),
    ],
)
def test_a_login_that_loses_its_rights_warns_and_then_tells_only_the_true_miss(
    stack, start_monitor, hide, name, hidden, why
):
    start_monitor(name)
    run = stack.trigger("slow")
    run.wait_task("work", "running")
    hide(*hidden)
    (warning,) = stack.wait_heard(dag_id=name)
    assert why in warning["summary"]

    # A new trigger knows only what the monitor has stored.
    beats = len(stack.heard(heartbeat=name))
    (before,) = stack.sql("SELECT triggerer_id FROM trigger")
    stack.restart("triggerer")
    stack.wait_for("the trigger to start again", lambda: before not in stack.sql("SELECT triggerer_id FROM trigger"))
    time.sleep(15)
    assert (told_by(stack, name), len(stack.heard(heartbeat=name))) == ([("warning", "unverified")], beats)

    hide()
    stack.wait_heard(name=f"{name} late", event="miss")
    assert run.finish("work") == "success"
    stack.wait_heard(name=f"{name} late", dag_id="slow", event="recovery")
    assert told_by(stack, name)[1:] == [("recovery", "unverified"), ("miss", "late"), ("recovery", "late")]


def test_the_route_tells_what_is_hidden_from_what_is_not_there(stack, hide, ask):
    assert stack.trigger("linking").finish() == "success"
    dags = FindHiddenDags(("linking", "slow", "absent"))
    assets = FindHiddenAssets(("linked", "fresh", "absent"))
    assert (ask(dags), ask(assets), ask(GetAsset("linked")).name) == ([], [], "linked")
    hide("linking")  # That DAG writes to the asset `linked` through an alias.
    assert (ask(dags), ask(assets), ask(GetAsset("linked"))) == (["linking"], ["linked"], None)
    hide("all assets")
    assert (ask(dags), ask(assets)) == ([], ["linked", "fresh"])


def test_an_ingress_that_answers_404_for_12_seconds_wakes_nobody(stack, start_monitor):
    is_down = threading.Event()
    refusals = []

    def next_failure():
        if not is_down.is_set():
            return None
        refusal = httpx.Response(404, text="404 page not found")
        refusals.append(refusal)
        return refusal

    with gateway(stack.url, next_failure) as ingress_url:
        start_monitor("behind_ingress", host=ingress_url)
        run = stack.trigger("slow")
        is_down.set()
        time.sleep(12)
        is_down.clear()
        stack.wait_heard(name="behind_ingress late", event="miss")
    assert len(refusals) > 1
    assert told_by(stack, "behind_ingress") == [("miss", "late")]
    run.finish("work")


@pytest.mark.parametrize("verifies", [True, False])
def test_the_monitor_presents_airflows_own_client_certificate(stack, ask, monkeypatch, verifies):
    authority = trustme.CA()
    port = free_port()
    ca, server, certificate, key = (str(stack.home / f"{name}.pem") for name in ("ca", "server", "client", "key"))
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert(LOOPBACK).private_key_and_cert_chain_pem.write_to_path(server)
    client = authority.issue_cert("triggerer.example.com")
    client.cert_chain_pems[0].write_to_path(certificate)
    client.private_key_pem.write_to_path(key)
    required = {"AIRFLOW__API__SSL_CERT_REQS": "required", "AIRFLOW__API__SSL_CA_FILE": ca}
    presented = {"AIRFLOW__API__CLIENT_SSL_CERT": certificate, "AIRFLOW__API__CLIENT_SSL_KEY": key}
    url = f"https://{LOOPBACK}:{port}"

    with another_api_server(stack, port, "--ssl-cert", server, "--ssl-key", server, env=required):
        for name, value in required.items():
            monkeypatch.setenv(name, value)
        with pytest.raises(CannotRead, match=r"\[api\] client_ssl_cert"):
            ask(GetDag("slow"), host=url, extra={"verify": verifies})
        for name, value in presented.items():
            monkeypatch.setenv(name, value)
        assert ask(GetDag("slow"), host=url, extra={"verify": verifies}).dag_id == "slow"
        if not verifies:
            return

        stack.restart("triggerer", required | presented)
        assert stack.api("POST", "/connections", {"connection_id": "certified", "host": url, **LOGIN})
        deploy_monitor(stack, "certified")
        stack.start_monitor("certified")
        stack.stop_monitor("certified")
        assert told_by(stack, "certified") == []


def test_check_says_that_a_new_monitor_is_not_watching_and_names_base_url(stack, start_monitor):
    folder = stack.home / "checked"
    folder.mkdir()
    deploy_monitor(stack, "template")
    source = (stack.dags / "template.py").read_text()
    (folder / "new.py").write_text(source.replace("template", "unseen"))
    only_this = {"AIRFLOW__CORE__DAGS_FOLDER": str(folder)}

    before = stack.command("check", env=only_this | {"AIRFLOW__API__BASE_URL": ""})
    assert before.returncode == 1
    assert "FAIL  Airflow has not picked up monitor unseen" in before.stdout
    assert "warn  `[api] base_url` gives no address" in before.stdout
    start_monitor("unseen")

    def is_green():
        return "ok    Every monitor" in stack.command("check", env=only_this).stdout

    stack.wait_for("check to pass", is_green)

    port = free_port()
    with_path = {"AIRFLOW__API__BASE_URL": f"http://{LOOPBACK}:{port}/team"}
    without_path = {"AIRFLOW_CONN_UNSEEN": json.dumps({"host": f"http://{LOOPBACK}:{port}", **LOGIN})}
    with another_api_server(stack, port, env=with_path):
        checked = stack.command("check", env=only_this | with_path | without_path)
    assert checked.returncode == 1
    assert "Fix: `[api] base_url` has the path /team" in checked.stdout


@pytest.mark.parametrize("route", ["/dags/producer/dagRuns", "/dags/~/dagRuns"])
def test_a_bulk_edit_of_an_old_run_is_noticed(stack, ask, route):
    old, newer = stack.trigger("producer"), stack.trigger("producer")
    assert (old.finish(), newer.finish()) == ("success", "success")
    # With an id as high as this in the table, both runs are no longer among the newest.
    stack.sql(
        "INSERT INTO dag_run (id, dag_id, run_id, run_type, state, run_after) "
        "SELECT max(id) + 10000, 'producer', :run, 'manual', 'success', max(run_after) FROM dag_run",
        run=f"after_{old.run_id}",
    )
    since = datetime.now(timezone.utc)
    sleep_until(since, plus=0.1)
    assert old.run_id not in [run.run_id for run in ask(ListRunChanges(since)).items]

    entity = {"dag_id": "producer", "dag_run_id": old.run_id, "state": "failed"}
    reply = stack.api("PATCH", route, {"actions": [{"action": "update", "entities": [entity]}]})
    assert reply["update"]["errors"] == []
    assert old.run_id in [run.run_id for run in ask(ListRunChanges(since)).items]
