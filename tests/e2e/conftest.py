"""One real Airflow for all the end-to-end tests. Most of them only wait, so several run at a time."""

import inspect
import os
import shutil
import zoneinfo
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.harness.deployment import ROOT, Deployment
from tests.harness.docs import documented_policy
from tests.harness.servers import Listeners
from tests.harness.versions import AIRFLOW_3

CALLBACK_TIMEOUT = 8


@pytest.fixture(scope="session")
def airflow(request):
    deployment = Deployment({"sla_triggers.callback_timeout": CALLBACK_TIMEOUT, "sla_triggers.retry_for": 0})
    deployment.listeners = Listeners()
    try:
        deployment.extra_env |= deployment.listeners.env
        deployment.extra_env["PYTHONTZPATH"] = os.pathsep.join([str(deployment.home / "zones"), *zoneinfo.TZPATH])
        if AIRFLOW_3:
            deployment.passwords |= {"finance": "finance", "payroll": "payroll", "ledger": "ledger"}
            users = "admin:admin,finance:viewer,payroll:viewer,ledger:viewer"
            deployment.settings["core.simple_auth_manager_users"] = users
            deployment.settings["core.auth_manager"] = "per_dag_rights.PerDagRights"
        for source in Path(__file__).with_name("dags").glob("*.py"):
            deployment.deploy(source)
        shutil.copytree(ROOT / "example_dags" / "plugins", deployment.home / "plugins")
        # The policy meets every DAG of the suite, so the others show that it does no harm.
        (deployment.home / "config" / "airflow_local_settings.py").write_text(documented_policy())
        deployment.boot()
        yield deployment
    finally:
        deployment.close(keep_files=request.session.testsfailed > 0)
        deployment.listeners.remove()


@pytest.fixture
def own_airflow(request):
    """Starts an Airflow for one test alone: ``own_airflow(settings, dags=[...], env={...}, **keywords)``."""

    def start(settings=None, *, dags=(), env=None, **keywords):
        deployment = Deployment(settings, **keywords)
        request.addfinalizer(lambda: deployment.close(keep_files=request.session.testsfailed > 0))
        deployment.extra_env |= env or {}
        for name in dags:
            deployment.deploy(Path(__file__).with_name("dags") / f"{name}.py")
        deployment.boot()
        return deployment

    return start


_results = pytest.StashKey[dict]()


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """The first `concurrent` test starts them all in threads; each then reports its own result."""
    if not pyfuncitem.get_closest_marker("concurrent"):
        return None
    session = pyfuncitem.session
    if _results not in session.stash:
        airflow = pyfuncitem.funcargs["airflow"]
        pool = ThreadPoolExecutor(int(os.environ.get("SLA_TEST_THREADS", 8 if airflow.server else 4)))
        session.stash[_results] = {
            test: pool.submit(_call, test, airflow) for test in session.items if _runs_in_a_thread(test)
        }
        session.addfinalizer(lambda: pool.shutdown(wait=False, cancel_futures=True))
    session.stash[_results][pyfuncitem].result()
    return True


def _runs_in_a_thread(test):
    is_skipped = any(mark.args[0] for mark in test.iter_markers("skipif"))
    return test.get_closest_marker("concurrent") and not is_skipped


def _call(test, airflow):
    available = {"airflow": airflow, **(test.callspec.params if hasattr(test, "callspec") else {})}
    test.obj(**{name: available[name] for name in inspect.signature(test.obj).parameters})
