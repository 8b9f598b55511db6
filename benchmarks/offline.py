"""The measurements that need no running Airflow. Run as a script, with a throwaway AIRFLOW_HOME."""

import asyncio
import gc
import json
import random
import time
import tracemalloc

from benchmarks.results import against
from sla_triggers import Sla
from sla_triggers.facts.snapshot import Instance, Snapshot
from sla_triggers.forecast.forecaster import Forecaster
from sla_triggers.forecast.history import observe
from sla_triggers.forecast.past_runs import PastRun, RunTimes, TaskTimes
from sla_triggers.forecast.replay import task_progress_of
from sla_triggers.record.stored_record import dump_record
from sla_triggers.record.stored_variables import dump_history, load_history
from tests.declare.helpers import new_dag, serialised, steps, watcher
from tests.judge.helpers import Watch, at, graph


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


async def forecast_beside_a_loop():
    """Load a history and forecast 1,000 tasks. Return the time, the loop's longest pause and the history's size."""
    ids = [f"t{index}" for index in range(1000)]
    plan = Watch(
        Sla("1h", predict=True), graph(*(f"{ids[index // 3]} {task_id}" for index, task_id in enumerate(ids[1:])))
    ).plan
    dice = random.Random(57)
    runs = [
        PastRun(
            f"r{day}",
            at(day),
            at(day),
            {task_id: TaskTimes(0, *[round(dice.uniform(1, 99), 1)] * 2) for task_id in ids},
        )
        for day in range(40)
    ]
    packed, watch = dump_history(runs), Watch("1h")
    snapshot = Snapshot(
        at(60),
        at(60),
        {task_id: [Instance(task_id, state="success" if index < 500 else None)] for index, task_id in enumerate(ids)},
    )
    seen = observe(RunTimes(), at(0), snapshot, ids)

    def forecast():
        forecaster, check = Forecaster(), next(iter(watch.record.deadlines.values())).worst
        forecaster.add("", plan.upstream, load_history(packed))
        progress = task_progress_of(seen, snapshot)
        return forecaster.forecast(ids, plan.rules[0].until, check.due_at, at(0), 60, progress, task_started_at=None)

    gc.collect()
    began, pauses = time.monotonic(), []
    work = asyncio.get_running_loop().run_in_executor(None, forecast)
    while not work.done():
        before = time.monotonic()
        await asyncio.sleep(0)
        pauses.append(time.monotonic() - before)
    assert await work
    return time.monotonic() - began, max(pauses), len(packed)


if __name__ == "__main__":
    taken, pause, size = asyncio.run(forecast_beside_a_loop())
    title = f"A first forecast of 1,000 tasks from 40 runs ({taken:.2f} s, a history of {size / 1000:.0f} kB)"
    print(against(f"{title}: the event loop's longest pause, in ms", pause * 1000, 20))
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
