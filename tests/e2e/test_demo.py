"""`sla-triggers demo`, installed as a user would install it, and run outside the checkout."""

import os
import re
import signal
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import httpx
import psutil
import pytest

from tests.harness.deployment import ROOT
from tests.harness.versions import AIRFLOW_3, VERSION

pytestmark = pytest.mark.skipif(not AIRFLOW_3, reason="the demo needs Airflow 3")

UV = ROOT / ".venvs" / "uv" / "bin" / "uv"


@pytest.fixture
def start_demo(request):
    def start(program, folder, *arguments):
        user_settings = {
            "HOME": str(folder),
            "AIRFLOW_HOME": str(folder / "airflow"),
            "AIRFLOW_CONFIG": str(folder / "airflow.cfg"),
            "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{folder}/precious.db",
            "AIRFLOW__LOGGING__BASE_LOG_FOLDER": str(folder / "logs"),
            "AIRFLOW__CORE__EXECUTOR": "KubernetesExecutor",
        }
        folder.mkdir()
        env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | user_settings
        demo = subprocess.Popen([program, "demo", *arguments], cwd=folder, env=env, stdout=subprocess.PIPE, text=True)
        request.addfinalizer(lambda: (demo.terminate(), demo.wait()))
        return demo

    return start


def read_until(demo, text):
    output = ""
    for line in demo.stdout:
        output += line
        if text in line:
            return output
    raise AssertionError(f"The demo ended without {text!r}:\n{output}")


def interrupt(demo, output):
    """Press Ctrl-C, check that nothing is left, and return the exit status."""
    services = psutil.Process(demo.pid).children(recursive=True)
    demo.send_signal(signal.SIGINT)
    demo.communicate()
    _, survivors = psutil.wait_procs(services, timeout=30)
    assert services
    assert [process for process in survivors if process.status() != psutil.STATUS_ZOMBIE] == []
    assert not Path(re.search(r" in (/\S+)", output)[1]).exists()
    return demo.returncode


def test_ctrl_c_stops_everything(start_demo, tmp_path):
    demo = start_demo(Path(sys.executable).with_name("sla-triggers"), tmp_path / "user")
    assert interrupt(demo, read_until(demo, "Run on_time starts")) == 130


@pytest.mark.stress
@pytest.mark.skipif(VERSION < (3, 3), reason="a fresh install takes today's libraries, which older Airflows break on")
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_from_a_fresh_install(start_demo, tmp_path, source):
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([UV, "build", "--quiet", "--wheel", "--out-dir", tmp_path, ROOT], check=True)
        (package,) = tmp_path.glob("*.whl")
    environment = tmp_path / "env"
    subprocess.run([UV, "venv", "--quiet", "--python", sys.executable, environment], check=True)
    airflow = f"apache-airflow=={version('apache-airflow')}"
    subprocess.run([UV, "pip", "install", "--quiet", "--python", environment, package, airflow], check=True)
    assert next(environment.rglob("sla_triggers/py.typed")).with_name("reporting").joinpath("templates").exists()

    demo = start_demo(environment / "bin" / "sla-triggers", tmp_path / "user", *(["--keep"] if source == "git" else []))
    if source == "git":
        output = read_until(demo, "The UI is at")
        assert httpx.get(re.search(r"http://\S+", output)[0], trust_env=False).status_code == 200
        assert interrupt(demo, output) == 0
    else:
        output, _ = demo.communicate()
        assert demo.returncode == 0
    print(output)
    assert "Run on_time has ended, with sla_missed = False" in output
    assert output.index("ALERT: sla_demo: load is still running") < output.index("Run late has ended")
    assert "ALERT: sla_demo_ingest is paused, so asset board_pack" in output
    assert list((tmp_path / "user").iterdir()) == []
