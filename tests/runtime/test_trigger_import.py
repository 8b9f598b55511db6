"""Airflow imports the trigger's module on the triggerer's event loop, and the rest of the package must not come too."""

import json
import subprocess
import sys

PROBE = """
import asyncio, json, sys, threading
from sla_triggers.triggers import SlaDeadlineTrigger

threads = {}

class Noting:
    def find_spec(self, name, *_):
        threads[name] = threading.current_thread().name

async def begin():
    trigger = SlaDeadlineTrigger("2100-01-01T00:00:00+00:00", dag_id="sales", run_id="r1", task_ids=["load"])
    running = asyncio.ensure_future(anext(trigger.run()))
    while not getattr(sys.modules.get("sla_triggers.runtime.trigger_work"), "watch_for_operator", None):
        assert not running.done(), running.result()
        await asyncio.sleep(0.01)
    print(json.dumps(threads))

sys.meta_path.insert(0, Noting())
asyncio.run(begin())
"""


def test_the_loop_the_judge_and_the_monitor_are_imported_in_a_thread():
    done = subprocess.run([sys.executable, "-c", PROBE], capture_output=True, text=True, check=True, timeout=120)
    threads = json.loads(next(line for line in done.stdout.splitlines() if line.startswith('{"')))
    for module in ("loop.loop", "judge.verdict", "monitor.monitor", "runtime.poller"):
        assert threads[f"sla_triggers.{module}"] != "MainThread"
