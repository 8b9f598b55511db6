"""`sla-triggers test-alert` calls each callback as a real alert would."""

import socket

import pytest

from sla_triggers.cli.stack import LOOPBACK
from tests.harness.deployment import DEPLOYED
from tests.harness.versions import VERSION

pytestmark = pytest.mark.concurrent


def test_a_triggerer_callback_takes_the_triggerers_route_unless_the_triggerer_cannot_run_it(airflow):
    slack = {"connection_id": "sampled_slack", "conn_type": "slackwebhook"}
    airflow.api("POST", "/connections", slack | {"password": f"{airflow.listeners.webhook_url}/hook"})
    folder = airflow.home / "proxied"
    folder.mkdir()
    # Nothing listens on this port, so only a request through the proxy gets an answer.
    with socket.socket() as unreachable:
        unreachable.bind((LOOPBACK, 0))
        url = f"http://{LOOPBACK}:{unreachable.getsockname()[1]}/"
        text = (DEPLOYED / "proxied.py").read_text().replace("URL_BEHIND_THE_PROXY", url)
        (folder / "proxied.py").write_text(text)
        (airflow.home / "config" / "proxied_channels.py").write_text(text.partition("with manual")[0])
        proxy = {"http_proxy": airflow.listeners.webhook_url, "no_proxy": "", "NO_PROXY": ""}
        done = airflow.command("test-alert", "proxied", env=proxy | {"AIRFLOW__CORE__DAGS_FOLDER": str(folder)})

    results = [(line[:4], "by the triggerer's route" in line) for line in done.stdout.splitlines()]
    has_async_notifiers = VERSION >= (3, 1)
    assert results == [
        ("FAIL", True) if has_async_notifiers else ("sent", False),
        ("FAIL", True),
        ("sent", False),
        ("sent", has_async_notifiers),
    ], done.stdout + done.stderr
    assert done.returncode == 1
    assert "sample miss" in [post["text"] for post in airflow.listeners.posts]
