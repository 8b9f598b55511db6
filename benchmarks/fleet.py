"""A thousand watchers, each in a DAG of its own, beside a thousand of Airflow's own triggers that only sleep."""

import time
from statistics import median
from typing import NamedTuple

from benchmarks.live import LONGEST_PAUSE
from benchmarks.results import against

COUNT = 1000
_DAG_IDS = [f"fleet_{number}" for number in range(COUNT)]
_SERVICES = ("triggerer", "api-server")


class Load(NamedTuple):
    """The shares of a core that the triggerer and the API server take, and the triggerer's memory in MB."""

    triggerer: float
    api_server: float
    memory: float

    def above(self, idle):
        return Load(*(loaded - unloaded for loaded, unloaded in zip(self, idle, strict=True)))


def fleet(arena, lags):
    arena.add_group("fleet", COUNT, "fleet")
    arena.restart("triggerer")
    yield f"A full garbage collection, in a triggerer that has had no watcher: {arena.full_collection()}"
    bare, bare_pause = _bare(arena)
    yield f"1,000 bare DateTimeTriggers: {bare.triggerer:.1%} of a core and {bare.memory:.0f} MB above idle"
    yield f"A full garbage collection among them: {arena.full_collection()}"
    arena.sweep()
    yield from _watchers(arena, bare, bare_pause)


def _load(arena, seconds):
    before = [arena.usage(service)[0] for service in _SERVICES]
    time.sleep(seconds)
    (triggerer, memory), (api_server, _) = map(arena.usage, _SERVICES)
    return Load((triggerer - before[0]) / seconds, (api_server - before[1]) / seconds, memory)


def _fresh_triggerer(arena):
    """Restart the triggerer, let it import all that one watcher needs, and return its load when it is idle again."""
    arena.restart("triggerer")
    arena.create("ours_triggerer", time.time())
    arena.wait_until_armed()
    arena.sweep()
    arena.start_probe()
    return _load(arena, 10)


def _start(arena, dag_ids, runs_each):
    """Start the runs, and then pause their DAGs, so that the scheduler leaves the cores to the triggerer."""
    arena.add_runs(dag_ids, runs_each, "now() - n * interval '1 millisecond'")
    arena.wait_until_armed()
    _set_paused(arena, dag_ids, True)


def _set_paused(arena, dag_ids, paused):
    arena.sql("UPDATE dag SET is_paused = :paused WHERE dag_id = ANY(:dags)", dags=dag_ids, paused=paused)


def _reads_variables(arena):
    """An armed watcher still has to read its DAG's backlog, which is a Variable."""
    scans = "SELECT seq_scan + idx_scan FROM pg_stat_user_tables WHERE relname = 'variable'"
    before = arena.sql(scans)
    time.sleep(5)
    return arena.sql(scans) != before


def _bare(arena):
    idle, began = _fresh_triggerer(arena), time.time()
    _start(arena, ["bare"], COUNT)
    arena.wait_for("the triggers to start", lambda: len(list(arena.home.glob("logs/dag_id=bare/*/*/*"))) >= COUNT)
    time.sleep(5)
    return _load(arena, 20).above(idle), arena.longest_pause(since=began)


def _watchers(arena, bare, bare_pause):
    idle, began = _fresh_triggerer(arena), time.time()
    yield f"Idle triggerer: {idle.triggerer:.1%} of a core and {idle.memory:.0f} MB"
    before, _ = arena.usage("triggerer")
    _start(arena, _DAG_IDS, 1)
    arena.wait_for("the watchers to read their backlogs", lambda: not _reads_variables(arena), 600)
    yield f"Taking on a watcher costs the triggerer {(arena.usage('triggerer')[0] - before) / COUNT:.3f} s of CPU"

    load = _load(arena, 30).above(idle)
    yield against(f"1,000 watchers, share of a core ({bare.triggerer:.3f} for bare triggers)", load.triggerer, 0.05)
    yield f"They take {load.api_server:.1%} of a core in the API server"
    yield against(f"Their memory ({load.memory:.0f} MB) / that of bare triggers", load.memory / bare.memory, 1.2)
    probes = arena.race(arena.spaced(["ours_triggerer"], 10, 1), lead=20)["ours_triggerer"]
    yield against(f"The worst lag of 10 among them (median {median(probes):.3f} s), in s", max(probes), 0.5)
    held = [seconds for _ in range(3) for seconds in _held_open(arena, ["on_time"] * 4)["on_time"]]
    yield against(f"A healthy run stays open, worst of 12 (median {median(held):.1f} s), in s", max(held), 10)
    title = f"The event loop's longest pause, from their start on ({bare_pause:.3f} with bare triggers), in s"
    yield against(title, arena.longest_pause(since=began), LONGEST_PAUSE)
    yield f"A full garbage collection among them: {arena.full_collection()}"

    # The scheduler examines 20 runs in each of its loops, so it is now slow to end any run, with a watcher or without.
    held = _held_open(arena, ["on_time", "on_time_deadline"] * 2, lambda: _set_paused(arena, _DAG_IDS, False))
    ours, theirs = max(held["on_time"]), max(held["on_time_deadline"])
    yield f"With the 1,000 DAGs unpaused it stays open {ours:.1f} s, and with Deadline Alerts {theirs:.1f} s"


def _held_open(arena, dag_ids, before_work_ends=lambda: None):
    """Return, by DAG, how long its runs stay open after their work, which ends at random moments."""
    runs = [arena.trigger(dag_id) for dag_id in dag_ids]
    for run in runs:
        run.wait_task("work", "running")
        if run.dag_id == "on_time":
            run.wait_watched()
    before_work_ends()
    for run in runs:
        time.sleep(arena.random.uniform(0, 3))
        run.release("work")
    held = {}
    for run in runs:
        assert run.finish() == "success"
        ((ended,),) = arena.sql("SELECT end_date FROM dag_run WHERE run_id = :run", run=run.run_id)
        held.setdefault(run.dag_id, []).append((ended - run.task("work").end).total_seconds())
    return held
