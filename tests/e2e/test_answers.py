"""Why work is late, from a real log and the real audit log: in a watcher's alert, in a monitor's, and on the page."""

import html
from datetime import datetime, timezone

import httpx
import pytest

from sla_triggers.facts.metadata import GetPause, GetTaskFailure
from tests.harness.route import ask
from tests.harness.run import instant
from tests.harness.versions import AIRFLOW_3, VERSION

pytestmark = pytest.mark.concurrent


def open_as(airflow, user, url):
    headers = {"Cookie": f"_token={airflow.log_in(user)}"} if AIRFLOW_3 else {}
    return httpx.get(url, headers=headers, trust_env=False, timeout=120).raise_for_status().text


def test_an_alert_tells_the_error_and_the_pause(airflow):
    airflow.wait_for_dag("ledger_feed")
    before = datetime.now(timezone.utc)
    for is_paused in (False, True):
        assert airflow.api("PATCH", "/dags/ledger_feed", {"is_paused": is_paused})
    after = datetime.now(timezone.utc)
    airflow.start_monitor("ledger_monitor")
    try:
        run = airflow.trigger("ledger_daily")
        failures = [run.wait_heard(name=name, event="miss")[0] for name in ("ledger watched", "ledger monitored")]
        for alert in failures:
            cause = alert["cause"]
            assert [cause[key] for key in ("kind", "task_id", "tries", "max_tries")] == ["failed", "reconcile", 2, 2]
            assert (cause["error"], cause["error_text"]) == ("IntegrityError", None)
            assert instant(cause["since"]) == run.task("reconcile").end
            assert "reconcile" in cause["log_url"]
            assert "<html" in open_as(airflow, "admin", cause["log_url"])
            assert "4711" not in str(alert)

        pause = airflow.wait_heard(name="ledger fed", event="miss")[0]
        assert before < instant(pause["cause"]["since"]) < after
        assert pause["cause"]["paused_by"] == ("admin" if AIRFLOW_3 else None)  # Airflow 2 has no login here.

        if AIRFLOW_3:
            check_the_routes_rights(airflow, run)
        if VERSION >= (3, 1):
            run.wait("the saved alert", lambda: run.sla()["alerts"])
            check_the_pages(airflow, failures, pause)
    finally:
        airflow.stop_monitor("ledger_monitor")


def check_the_routes_rights(airflow, run):
    """The user `ledger` may read these DAGs, but neither their logs nor the audit log. `finance` may not read them."""
    queries = GetTaskFailure(run.dag_id, run.run_id, "reconcile"), GetPause("ledger_feed")
    failure, pause = ask(airflow, *queries)
    assert (failure.error, pause.by) == ("IntegrityError", "admin")
    assert ask(airflow, *queries, user="ledger") == [failure._replace(error=None), pause._replace(by=None)]
    assert ask(airflow, *queries, user="finance") == [None, None]


def check_the_pages(airflow, failures, pause):
    def pages_of(alert):
        url = alert["incident_url"]
        airflow.wait_for("the incident's page", lambda: 'id="answers"' in open_as(airflow, "admin", url))
        return [open_as(airflow, user, url) for user in ("admin", "ledger", "finance")]

    for alert in failures:
        with_logs, without_logs, without_dag = pages_of(alert)
        assert html.escape("on try 2 of 2, with IntegrityError: Duplicate key <b>customer_4711</b>.") in with_logs
        assert f'href="{alert["cause"]["log_url"]}"' in with_logs
        assert "on try 2 of 2." in without_logs
        assert "4711" not in without_logs
        assert "ledger_daily" not in without_dag
    with_audit_log, without_audit_log, _ = pages_of(pause)
    assert "admin paused it at" in with_audit_log
    assert "ledger_feed is paused" in without_audit_log
    assert "admin" not in without_audit_log
    for path in ("/", "/api/v1/now", "/api/v1/report"):
        assert "4711" not in open_as(airflow, "admin", f"{airflow.url}/sla-triggers{path}")
