"""An Airflow with teams: their watchers, and their monitors behind HTTPS, a private CA and a path prefix."""

import json

import pytest
import trustme

from sla_triggers.cli.stack import LOOPBACK, free_port
from tests.harness.deployment import Deployment
from tests.harness.versions import VERSION

pytestmark = [pytest.mark.stress, pytest.mark.skipif(VERSION < (3, 3), reason="a triggerer serves a team from 3.3")]
TEAMS = ("finance", "growth")
MONITOR = """
# An Airflow DAG.
from probes import hear, monitor

from sla_triggers import Sla

own = Sla("15s", watch="asset:TEAM_data", name="TEAM", remind_every="15s")
TEAM_monitor = monitor("TEAM_monitor", own, conn_id="secure", on_sla_miss_callback=hear, on_sla_warning_callback=[])
"""
WATCHED = """
# An Airflow DAG.
from probes import HOME, Work, hear, manual

from sla_triggers import SlaWatchOperator


def page(context):
    if not (HOME / "channel_is_up").exists():
        raise ConnectionError
    hear(context)


with manual("TEAM_sales"):
    Work(task_id="work")
    SlaWatchOperator(task_id="sla", sla="1h", poke_interval=1, on_sla_miss_callback=page)
"""


def boot_with_teams(airflow, teams, dag_file):
    bundles = []
    kind = "airflow.dag_processing.bundles.local.LocalDagBundle"
    for team in teams:
        (folder := airflow.home / team).mkdir()
        (folder / "dag.py").write_text(dag_file.replace("TEAM", team))
        bundles.append({"name": team, "classpath": kind, "kwargs": {"path": str(folder)}, "team_name": team})
        airflow.services[f"triggerer-{team}"] = [*airflow.services["triggerer"], "--team-name", team]
    airflow.create_database()
    for team in teams:
        airflow.run("teams", "create", team)
    airflow.settings["dag_processor.dag_bundle_config_list"] = json.dumps(bundles)
    airflow.boot()


def test_an_alert_that_a_teams_worker_could_not_deliver_reaches_the_next_run():
    with Deployment({"core.multi_team": True, "sla_triggers.retry_for": 0}) as airflow:
        boot_with_teams(airflow, ["finance"], WATCHED)
        failed = airflow.trigger("finance_sales")
        failed.wait_watched()
        failed.release("work", fail=True)
        assert (failed.finish(), failed.heard()) == ("failed", [])
        (airflow.home / "channel_is_up").touch()
        for _ in range(2):
            assert airflow.trigger("finance_sales").finish("work") == "success"
            assert [call["event"] for call in failed.heard()] == ["miss"]
        assert airflow.sql("SELECT team_name FROM variable") == [(None,)] * 2


def test_each_teams_monitor_reads_over_https_and_keeps_its_state():
    with Deployment({"core.multi_team": True}) as airflow:
        authority = trustme.CA()
        port = free_port()
        files = {name: airflow.home / f"{name}.pem" for name in ("ca", "server")}
        authority.cert_pem.write_to_path(files["ca"])
        authority.issue_cert(LOOPBACK).private_key_and_cert_chain_pem.write_to_path(files["server"])
        url = f"https://{LOOPBACK}:{port}/airflow"
        login = {"login": "admin", "password": airflow.passwords["admin"], "extra": {"verify": str(files["ca"])}}
        airflow.extra_env["AIRFLOW_CONN_SECURE"] = json.dumps({"conn_type": "http", "host": url, **login})
        boot_with_teams(airflow, TEAMS, MONITOR)
        certificate = ["--ssl-cert", str(files["server"]), "--ssl-key", str(files["server"])]
        airflow.services["secure"] = ["api-server", "--apps", "core", "-H", LOOPBACK, "-p", str(port), *certificate]
        airflow.start("secure", {"AIRFLOW__API__BASE_URL": url})

        for team in TEAMS:
            airflow.set_paused(f"{team}_monitor", False)
        for team in TEAMS:  # A reminder shows that the state has gone from the triggerer to a worker, and back.
            first, *_ = airflow.wait_heard(name=team, reminder=0, event="miss")
            (reminder,) = airflow.wait_heard(name=team, reminder=2)
            assert (first["asset"], first["incident_id"]) == (f"{team}_data", reminder["incident_id"])
            assert len(airflow.heard(name=team, reminder=0, event="miss")) == 1
        assert airflow.sql("SELECT team_name FROM variable WHERE key LIKE 'sla_triggers.monitor.%'") == [(None,)] * 2
        assert "/airflow/sla-triggers/reader/v2" in airflow.log_of("secure")
