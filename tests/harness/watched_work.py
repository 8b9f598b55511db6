"""A DAG that a test makes late, an asset that it keeps fresh, and monitors of both."""

import contextlib
import threading
from datetime import datetime, timezone

_WORK = """
# An Airflow DAG.
from probes import Asset, Quick, Work, manual

with manual("slow"):
    Work(task_id="work")

with manual("producer"):
    Quick(task_id="work", outlets=[Asset("fresh")])
"""
_MONITOR = """
# An Airflow DAG.
from probes import monitor

from sla_triggers import Sla

slas = [Sla("15s", dag="slow", name="NAME late"), Sla("20s", watch="asset:fresh", name="NAME fresh")]
NAME = monitor("NAME", slas, conn_id="NAME")
"""


def deploy_work(airflow):
    airflow.write_dag("watched_work", _WORK)


def deploy_monitor(airflow, name):
    """Deploy a monitor whose DAG and Connection both have this name."""
    airflow.write_dag(name, _MONITOR.replace("NAME", name))


def told_by(airflow, monitor):
    """Return the event of each alert of the monitor, with "late", "fresh" or "unverified" for its subject."""
    calls = [call for call in airflow.heard() if call.get("name", "").startswith(f"{monitor} ")]
    # After a crash an alert can come again, with the same id.
    calls = {call["alert_id"]: call for call in calls}.values()
    return [
        (call["event"], "unverified" if call["reason"] == "unverified" else call["name"].split()[1]) for call in calls
    ]


@contextlib.contextmanager
def keeping_the_asset_fresh(airflow):
    is_over = threading.Event()

    def update():
        statement = "INSERT INTO asset_event (asset_id, extra, timestamp) SELECT id, '{}', :now FROM asset"
        airflow.sql(f"{statement} WHERE name = 'fresh'", now=datetime.now(timezone.utc))

    def keep_updating():
        while not is_over.wait(2):
            update()

    airflow.wait_for_dag("producer")
    update()
    thread = threading.Thread(target=keep_updating)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
