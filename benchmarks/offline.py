"""The measurements that need no running Airflow. Run as a script, with a throwaway AIRFLOW_HOME."""

import gc
import json
import time
import tracemalloc

from benchmarks.results import against
from sla_triggers import Sla
from sla_triggers.formats.record import dump_record
from tests.declare.helpers import new_dag, serialised, steps, watcher
from tests.judge.helpers import Watch, graph


def best_times(*calls, rounds=15):
    """Take turns, so that a slow spell of the machine falls on all alike."""
    times = [[] for _ in calls]
    for _ in range(rounds):
        for call, found in zip(calls, times, strict=True):
            gc.collect()
            began = time.process_time()
            call()
            found.append(time.process_time() - began)
    return map(min, times)


def parse(*, watched):
    with new_dag() as dag:
        tasks = steps(*(f"load_table_{index}" for index in range(1000)))
        for index, task in enumerate(tasks[1:]):
            tasks[index // 3] >> task
        if watched:
            watcher(sla="1h")
    dag.resolve_template_files()
    return len(json.dumps(serialised(dag), default=str))


def life_of_a_watcher(count):
    """Declare, look, miss every SLA, and write the record."""
    ids = [f"t{index}" for index in range(count)]
    watch = Watch([Sla("10s", watch=task_id) for task_id in ids], graph(*ids))
    for second in (1, 10):
        watch.look(second, **dict.fromkeys(ids, "running"))
    return json.dumps(dump_record(watch.record))


def peak_memory(count):
    tracemalloc.start()
    life_of_a_watcher(count)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


if __name__ == "__main__":
    plain, watched = best_times(lambda: parse(watched=False), lambda: parse(watched=True))
    print(against(f"A watcher in a 1,000-task DAG, added parse time (on {plain:.2f} s)", watched / plain - 1, 0.1))
    print(
        against(
            "A watcher in a 1,000-task DAG, added serialised size", parse(watched=True) / parse(watched=False) - 1, 0.1
        )
    )
    few, many = best_times(lambda: life_of_a_watcher(100), lambda: life_of_a_watcher(1000))
    print(against(f"1,000 / 100 SLAs in one watcher, time ({many:.3f} s for 1,000)", many / few, 10))
    few, many = peak_memory(100), peak_memory(1000)
    print(against(f"1,000 / 100 SLAs in one watcher, memory ({many / 1e6:.1f} MB for 1,000)", many / few, 10))
