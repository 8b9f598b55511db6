"""The reader's route, and a monitor whose login may read one DAG, under the FAB auth manager."""

import json

from tests.harness.deployment import ROOT, Deployment
from tests.harness.route import check_the_route

FAB = "airflow.providers.fab.auth_manager"
MONITOR = """
# An Airflow DAG.
from probes import monitor
from sla_triggers import Sla

narrow_monitor = monitor("narrow_monitor", Sla("1h", dag="*", name="narrow"), conn_id="one_dag")
"""


def test_a_user_of_one_dag_learns_nothing_of_another():
    settings = {"core.auth_manager": f"{FAB}.fab_auth_manager.FabAuthManager"}
    with Deployment(settings | {"database.external_db_managers": f"{FAB}.models.db.FABDBManager"}) as airflow:
        airflow.passwords["reader"] = "one-dag"
        login = {"conn_type": "http", "host": airflow.url, "login": "reader", "password": "one-dag"}
        airflow.extra_env["AIRFLOW_CONN_ONE_DAG"] = json.dumps(login)
        airflow.deploy(ROOT / "tests" / "e2e" / "dags" / "described.py")
        airflow.write_dag("narrow", MONITOR)
        airflow.boot()
        airflow.wait_for_dag("described")
        airflow.run("sync-perm", "--include-dags")
        airflow.run("roles", "create", "one_dag")
        resources = "DAG:described", "DAG Runs", "Task Instances", "Assets"
        airflow.run("roles", "add-perms", "one_dag", "--action", "can_read", "--resource", *resources)
        for user, role in (("admin", "Admin"), ("reader", "one_dag")):
            names = "--username", user, "--firstname", user, "--lastname", user, "--email", f"{user}@example.com"
            airflow.run("users", "create", *names, "--role", role, f"--password={airflow.passwords[user]}")

        check_the_route(airflow, airflow.log_in("reader"), "described", airflow.trigger("undisclosed"))

        airflow.start_monitor("narrow_monitor")
        (warning,) = airflow.wait_heard(name="narrow")
        assert (warning["reason"], "may not read all DAGs" in warning["summary"]) == ("unverified", True)
        assert "undisclosed" not in json.dumps(warning)
