"""Plays a monitor on a simulated clock, with its real store, and counts what it costs."""

import gc
import itertools
import json
import time
from dataclasses import dataclass, field, replace
from datetime import timedelta
from unittest import mock

from sla_triggers import monitor_dag
from sla_triggers.adapters.monitor_store import MonitorStore
from sla_triggers.adapters.results_store import file_results
from sla_triggers.facts.graph import Graph
from sla_triggers.facts.metadata import AssetInfo, Condition, DagInfo, RunInfo, Tick
from sla_triggers.facts.snapshot import LONG_AGO, NEVER, Instance
from sla_triggers.loop.loop import WatchLoop
from sla_triggers.loop.requests import Compute, Deliver, FileResults, Save
from sla_triggers.record.stored_record import StoredRecord
from sla_triggers.runtime.declared import DeclaredWatcher
from sla_triggers.simulation.airflow import SimulatedAirflow, SimulatedDag, SimulatedRun
from sla_triggers.simulation.play import Player
from sla_triggers.simulation.timeline import Span
from tests.judge.helpers import a_run, at
from tests.simulation.platform import Storage

MINUTE, HOUR, DAY = 60, 3600, 86_400


@dataclass
class Cost:
    """The CPU time leaves out the simulated Airflow's. A step is one call into the loop, with any collection in it."""

    seconds: float = 0
    bytes: int = 0
    longest_step: float = 0
    messages: list = field(default_factory=list)

    def timed(self, call, *, is_step=True):
        def timed_call(*arguments):
            began = time.thread_time()
            result = call(*arguments)
            spent = time.thread_time() - began
            self.seconds += spent
            self.longest_step = max(self.longest_step, spent if is_step else 0)
            return result

        return timed_call


class World(SimulatedAirflow):
    """A simulated Airflow that is built without DAG objects, since thousands of those take long. Times are seconds."""

    def __init__(self):
        super().__init__(at(0))
        self.queued_runs = []
        self._asset_positions = {}

    def add_dag(self, dag_id, *, every=None, after=(), makes=(), tasks=("work",), owner=""):
        """The tasks form a chain. ``after`` and ``makes`` are names of assets."""
        upstream = {task: frozenset(tasks[max(position - 1, 0) : position]) for position, task in enumerate(tasks)}
        downstream = {task: frozenset(tasks[position + 1 : position + 2]) for position, task in enumerate(tasks)}
        dag = self.dags[dag_id] = SimulatedDag(DagInfo(dag_id, owner=owner), Graph(dag_id, upstream, downstream))
        if every:
            dag.ticks_after = lambda moment: _ticks_after(moment, every)
        if after:
            self.inputs[dag_id] = {self._position_of(name) + 1 for name in after}
            dag.condition = Condition(parts=tuple(Condition(name) for name in after))
        for position in map(self._position_of, makes):
            asset = self.assets[position]
            self.assets[position] = asset._replace(producers=(*asset.producers, (dag_id, tasks[-1])))

    def _position_of(self, name):
        if name not in self._asset_positions:
            self._asset_positions[name] = len(self.assets)
            self.assets.append(AssetInfo(len(self.assets) + 1, name, name, ()))
        return self._asset_positions[name]

    def add_run(self, dag_id, start, end, state="success", *, run_type="scheduled", spans=None):
        start, end = at(start), None if end is None else at(end)
        info = RunInfo(dag_id, f"{run_type}__{start.isoformat()}", run_type, state, start, start, end)
        self.dags[dag_id].runs.append(SimulatedRun(info, spans or [Span("work", -1, start, end, state)]))

    def add_queued_run(self, dag_id, due, start=None, end=None):
        queued = RunInfo(dag_id, f"manual__{at(due).isoformat()}", "manual", "queued", at(due))
        self.queued_runs.append((queued, at(start) or NEVER))
        if start:
            info = queued._replace(state="success", start=at(start), end=at(end))
            self.dags[dag_id].runs.append(SimulatedRun(info, [Span("work", -1, at(start), at(end), "success")]))

    def changes(self):
        return sorted({*super().changes(), *(run.run_after for run, _ in self.queued_runs)})

    def _queued(self, dag_id):
        return [run for run, start in self.queued_runs if run.run_after <= self.now < start and run.dag_id == dag_id]

    def _run(self, dag_id, run_id):
        return super()._run(dag_id, run_id) or next((run for run in self._queued(dag_id) if run.run_id == run_id), None)

    def _newest_runs(self, dag_id):
        return itertools.chain(reversed(self._queued(dag_id)), super()._newest_runs(dag_id))

    def _tasks(self, dag_id, run_id):
        return super()._tasks(dag_id, run_id) or [Instance(task_id) for task_id in self.dags[dag_id].graph.upstream]

    def _running_runs_with_tasks(self):
        return [run for run in super()._running_runs_with_tasks() if run.state != "queued"]


def _ticks_after(moment, every):
    first = (moment - at(0)) // timedelta(seconds=every) + 1
    return (Tick(at(every * number)) for number in itertools.count(first))


class _CountingStorage(Storage):
    def __init__(self, cost):
        super().__init__()
        self._cost = cost

    def set(self, key, value, description):
        self._cost.bytes += len(value)
        super().set(key, value, description)

    def set_xcom(self, watcher, key, value):
        self._cost.bytes += len(json.dumps(value))


class _MeasuredPlayer(Player):
    def __init__(self, task, world, channel_is_down_until):
        super().__init__(DeclaredWatcher(task, at(0)), world, {}, deliver=False)
        self.cost, self._channel_is_down_until = Cost(), channel_is_down_until
        self._storage, self._stores = _CountingStorage(self.cost), {}

    def _dump(self, record):
        return StoredRecord.of(record)

    def _perform(self, request, run):
        match request:
            case Save(record):
                if run.watcher not in self._stores:
                    self._stores = {run.watcher: MonitorStore(self._storage, run.watcher, self._storage)}
                return self.cost.timed(self._stores[run.watcher].save, is_step=False)(record)
            case FileResults():
                return self.cost.timed(file_results, is_step=False)(self._storage, request)
            case Compute(call):
                return self.cost.timed(call, is_step=False)()
            case Deliver() if self._airflow.now < self._channel_is_down_until:
                return ConnectionError("The channel is down.")
        return super()._perform(request, run)


def page(context):
    pass


def monitor_of(sla):
    dag = monitor_dag("monitor", sla=sla, on_sla_miss_callback=page, on_sla_recovery_callback=page)
    return dag.get_task("sla_monitor")


def cost_of_monitor(sla, world, until, *, channel_is_down_until=None):
    task = monitor_of(sla)
    back_at = at(channel_is_down_until) if channel_is_down_until else LONG_AGO
    player = _MeasuredPlayer(task, world, back_at)
    cost = player.cost
    steps = {name: cost.timed(getattr(WatchLoop, name)) for name in ("next_request", "receive")}

    gc.freeze()  # A triggerer holds no simulated Airflow, and freezes its own modules in the same way.
    with mock.patch.multiple(WatchLoop, **steps):
        player.play_monitor(replace(a_run(), dag_id=task.dag_id, watcher_id=task.task_id), at(until))
    gc.unfreeze()
    cost.messages = list(player.alerts.values())
    return cost
