"""What a monitor costs, and how soon it alerts, on an Airflow of its own with many DAGs and assets."""

import time
from pathlib import Path
from statistics import median

from benchmarks.arena import Arena
from benchmarks.results import against
from sla_triggers.formats.route import READER_PATH
from tests.harness.run import instant

_DAGS = Path(__file__).with_name("dags")
_QUIET_SECONDS = 60
_POKE_SECONDS = 10


def measure():
    with Arena() as arena:
        arena.deploy(_DAGS / "contenders.py")
        arena.boot()
        arena.wait_for_dag("ours_triggerer")
        arena.set_paused("ours_triggerer", False)
        arena.race(
            [("ours_triggerer", 0)], lead=30
        )  # Airflow builds its in-process API at any trigger's first request.
        arena.sweep()
        idle = arena.load("triggerer", 15)
        for size, first, count in (("small", 0, 100), ("large", 100, 1000)):
            for number in range(first, count, 100):
                arena.deploy(_DAGS / "estate.py", {"FIRST = 0": f"FIRST = {number}"}, f"estate_{number}")
            arena.deploy(_DAGS / "estate_monitor.py", {'"small"': repr(size)}, f"{size}_monitor")
            arena.wait_for(
                "the assets", lambda count=count: len(arena.sql("SELECT 1 FROM asset_active")) == 2 * count, 600
            )
            yield from _watch(arena, f"{size}_monitor", f"{count:,} DAGs and {2 * count:,} assets", *idle)


def _watch(arena, dag_id, title, idle_cpu, idle_memory):
    began = time.time()
    arena.start_monitor(dag_id)
    yield f"{title}: the first look is complete {time.time() - began:.0f} s after the monitor is unpaused"
    time.sleep(5)
    before, api_before = len(arena.log_of("api-server")), arena.usage("api-server")[0]
    cpu, memory = arena.load("triggerer", _QUIET_SECONDS)
    requests = [line for line in arena.log_of("api-server")[before:].splitlines() if READER_PATH in line]
    api_share = (arena.usage("api-server")[0] - api_before) / _QUIET_SECONDS
    per_look = len(requests) / (_QUIET_SECONDS / _POKE_SECONDS)
    assert requests, "the API server's log shows no request of the monitor's"
    yield against(f"{title}: requests per quiet look (the API server took {api_share:.1%})", per_look, 1.5)
    yield against(f"{title}: share of a core above idle", cpu - idle_cpu, 0.1)
    yield against(f"{title}: MB above idle", memory - idle_memory, 100)
    lags = [
        call["at"] - instant(call["deadline"]).timestamp() for call in arena.wait_heard(12, dag_id=dag_id, event="miss")
    ]
    yield against(f"{title}: median lag of a miss (worst {max(lags):.2f}), in s", median(lags), 1)
    yield f"{title}: blocked-loop warnings so far: {arena.log_of('triggerer').count('thread was blocked')}"
    arena.stop_monitor(dag_id)
