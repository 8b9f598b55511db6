"""``sla-triggers demo``: a run on time, a late one, and a deadline that a paused DAG misses, on a throwaway Airflow."""

from __future__ import annotations

import shutil
import signal
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

from sla_triggers.cli.stack import LocalAirflow, StackError

_DAG = "/dags/sla_demo"


def demo(*, keep: bool) -> int:
    if version("apache-airflow").startswith("2."):
        print("The demo needs Airflow 3, since Airflow 2 runs one task at a time on SQLite.", file=sys.stderr)
        return 2
    for interruption in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(interruption, signal.default_int_handler)
    running_demo = _Demo(LocalAirflow(Path(tempfile.mkdtemp(prefix="sla-triggers-demo-"))))
    try:
        running_demo.play()
        if keep:
            running_demo.keep_running()
    except StackError as error:
        print(error, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        if not running_demo.is_over:
            return 130
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # A second Ctrl-C must not leave services behind.
        running_demo.airflow.stop()
        shutil.rmtree(running_demo.airflow.home, ignore_errors=True)
        running_demo.say("Airflow is stopped and its files are removed.")
    return 0


class _Demo:
    def __init__(self, airflow: LocalAirflow) -> None:
        self.airflow = airflow
        self.is_over = False
        self._began = time.monotonic()
        self._printed: list[str] = []

    def say(self, text: str) -> None:
        print(f"[{time.monotonic() - self._began:3.0f}s] {text}", flush=True)

    def play(self) -> None:
        airflow = self.airflow
        self.say(f"Creating a throwaway Airflow {version('apache-airflow')} in {airflow.home}")
        airflow.create_database()
        shutil.copy(Path(__file__).with_name("demo_dag.py"), airflow.dags)
        self.say("Starting its API server, scheduler, triggerer and DAG processor")
        for service in airflow.services:
            airflow.start(service)
        airflow.wait_for("Airflow to start", airflow.is_up)
        airflow.wait_for("the DAG to be parsed", lambda: airflow.api("GET", _DAG))

        self.say('The DAG is load >> report, watched by SlaWatchOperator(sla="30s")')
        self._run("on_time", "nothing is wrong")
        self._run("late", "load is stuck, so wait 30 s for the alert")
        if "late.miss.alert" not in self._printed:
            raise StackError("The late run ended, and no alert came.")
        self._monitor()
        self.is_over = True

    def _monitor(self) -> None:
        airflow = self.airflow
        self.say("Adding the Connection airflow_api, through which a monitor reads Airflow")
        connection = {
            "conn_type": "http",
            "host": airflow.url,
            "login": "admin",
            "password": airflow.passwords["admin"],
        }
        airflow.api("POST", "/connections", {"connection_id": "airflow_api", **connection})
        self.say("A monitor starts: board_pack must be fresh within 20 s, but a DAG upstream is paused")
        airflow.api("PATCH", f"{_DAG}_monitor", {"is_paused": False})
        airflow.wait_for("the monitor's alert", lambda: "board_pack.miss.alert" in self._print_alerts())

    def keep_running(self) -> None:
        airflow = self.airflow
        self.say(f"The UI is at {airflow.url} (user admin, password {airflow.passwords['admin']}). Ctrl-C stops it.")
        airflow.wait_for("Ctrl-C", lambda: False, seconds=float("inf"))

    def _run(self, run_id: str, story: str) -> None:
        self.say(f"Run {run_id} starts: {story}")
        self.airflow.api("POST", f"{_DAG}/dagRuns", {"dag_run_id": run_id, "logical_date": None})
        path = f"{_DAG}/dagRuns/{run_id}"

        def ended() -> bool:
            state = self.airflow.api("GET", path)["state"]
            self._print_alerts()
            return state in ("success", "failed")

        self.airflow.wait_for(f"run {run_id} to end", ended)
        flag = self.airflow.api("GET", f"{path}/taskInstances/sla/xcomEntries/sla_missed")
        self.say(f"Run {run_id} has ended, with sla_missed = {flag and flag['value']}")

    def _print_alerts(self) -> list[str]:
        for file in sorted(self.airflow.home.glob("*.alert")):
            if file.name not in self._printed:
                self._printed.append(file.name)
                self.say(f"{'ALERT' if '.miss.' in file.name else 'RECOVERY'}: {file.read_text()}")
        return self._printed
