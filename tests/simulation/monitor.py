"""The fault simulation of a monitor: a few hours of updates and runs, over several runs of the monitor itself."""

import itertools
import random
from collections import defaultdict
from datetime import timedelta

from sla_triggers import Sla
from sla_triggers.adapters.monitor_store import MonitorStore
from sla_triggers.model.callbacks import name_of
from sla_triggers.model.choices import Event
from sla_triggers.model.metadata import AssetEvent, AssetInfo, CannotRead, DagInfo, RunInfo
from sla_triggers.model.plan import Options
from sla_triggers.model.planning import build_monitor_plan
from sla_triggers.model.sla import complete
from sla_triggers.runtime.simulated_airflow import SimulatedAirflow, SimulatedDag, SimulatedRun
from sla_triggers.runtime.timeline import Span
from tests.judge.helpers import T0, a_run, at, graph
from tests.simulation.platform import Platform, Process
from tests.simulation.scenario import FAULTS, PAGER, team

#: Nothing happens in the first minutes, since nothing is owed from before the monitor's first look.
_FIRST_CHANGE, _LAST_CHANGE, _END = 1500, 7000, 9500
_POKE = 60


class MonitorScenario:
    times, history, silence, retry_for = "always", None, None, timedelta(minutes=15)
    cut_at = lasting = None

    def __init__(self, seed):
        dice = self.dice = random.Random(seed)
        self.faults = set() if dice.random() < 0.2 else {one for one in FAULTS if dice.random() < 0.4} - {"silenced"}
        self.faults_end, self.tasks = dice.uniform(2000, _LAST_CHANGE), {}
        self.outages = {name: dice.uniform(0, self.faults_end) for name in ("pager", "team")}
        self.callbacks = dice.choice([[PAGER], [team], [PAGER, team]])
        self.airflow, self.true_misses = SimulatedAirflow(T0), {}
        slas = [self._freshness(), self._run_limit()]
        self.only_miss_callback = dice.random() < 0.2
        events = [Event.MISS] if self.only_miss_callback else Event
        shared = Sla(**{event.argument: self.callbacks for event in events})
        options = Options(poke_interval=timedelta(seconds=_POKE), starts_on_worker=True)
        self.plan = build_monitor_plan(complete(slas, shared), options, "api", (), "UTC", T0)

    def _moments(self, count):
        return sorted(self.dice.sample(range(_FIRST_CHANGE, _LAST_CHANGE), count))

    def _freshness(self):
        """Assets of one producer, whose misses are therefore grouped."""
        limit, updates = self.dice.randint(1600, 2400), []
        self.airflow.by_id["source"] = SimulatedDag(DagInfo("source"), graph("work"))
        for number in range(1, 4):
            updates = updates if updates and self.dice.random() < 0.5 else [0, *self._moments(3), _END - 1500]
            self.airflow.all_assets.append(AssetInfo(number, f"asset{number}", "", (("source", "work"),)))
            self.airflow.all_events += (AssetEvent(number, at(moment)) for moment in updates)
            self.true_misses |= {
                (f"asset{number}", at(first + limit)): second
                for first, second in itertools.pairwise(updates)
                if second > first + limit
            }
        return Sla(f"{limit}s", watch="asset:asset*", name="fresh")

    def _run_limit(self):
        limit, dag = self.dice.randint(100, 400), SimulatedDag(DagInfo("sales"), graph("work"))
        self.airflow.by_id["sales"] = dag
        for start in self._moments(4):
            end = start + self.dice.choice([limit + self.dice.randint(-2, 2), self.dice.randint(10, 900)])
            info = RunInfo("sales", f"r{start}", "manual", "success", at(start), at(start), at(end))
            dag.runs.append(SimulatedRun(info, [Span("work", -1, at(start), at(end), "success")]))
            self.true_misses |= {("sales", at(start + limit)): end} if end > start + limit else {}
        own_clock = {"watch": "work", "since": "task_start"} if self.dice.random() < 0.5 else {}
        return Sla(f"{limit}s", dag="sales", name="limit", **own_clock)

    def past_runs(self):
        return []

    def strikes(self, fault, now, chance):
        # A monitor takes many more steps than a watcher.
        chance /= 5 if fault == "crash" else 1
        return fault in self.faults and 30 < now < self.faults_end and self.dice.random() < chance


class MonitorPlatform(Platform):
    longest = _END

    def new_process(self, start, store=None):
        return MonitorProcess(self, start, store or MonitorStore(self.storage, self.key, self.storage))

    def _set_state(self, state):
        super()._set_state(state)
        if state == "success":
            self.later(2, self._next_run)

    def _next_run(self):
        self.run, self.tries, self.ended_at = a_run(self.now, run_id=f"r{self.now}"), 0, None
        self.key = self.key._replace(run_id=self.run.run_id)
        self._new_try()


class MonitorProcess(Process):
    def _ask(self, request):
        platform = self.platform

        def effect():
            if platform.strikes("failed_read", 0.1):
                return CannotRead("no answer")
            platform.scenario.airflow.now = at(platform.now)
            return platform.scenario.airflow.answer(request)

        before, after = (
            self.dice.uniform(1, 25) if platform.strikes(one, 0.1) else 0.01 for one in ("slow_read", "stale_read")
        )
        return before, after, effect


def broken_promises_of_a_monitor(seed):
    """Play one seed. Return what went wrong, and the platform as it ended."""
    platform = MonitorPlatform(MonitorScenario(seed)).play()
    broken = [] if platform.run.run_id != "r1" else ["HARM: the monitor's first run never ended"]
    for callback in map(name_of, platform.scenario.callbacks):
        broken += (
            f"{callback}: {text}"
            for text in _check(platform, [one for one in platform.calls if one.callback == callback])
        )
    return broken, platform


def _check(platform, calls):
    truth, heard = platform.scenario.true_misses, defaultdict(list)
    misses = [call for call in calls if call.alert.event == "miss"]
    for call in misses:
        for alert in (call.alert, *call.alert.related):
            heard[alert.asset or alert.dag_id, alert.deadline].append(call)
    for key in truth.keys() - heard.keys():
        yield f"LOST: {key}"
    for key, own in heard.items():
        if key not in truth or at(own[0].at) < key[1]:
            yield f"FALSE: {key}"
        elif not platform.struck and (len(own) > 1 or at(own[0].at - 25) > key[1]):
            yield f"LATE or TWICE, with no fault: {key}"
    recovered_at = {call.alert.incident_id: call.at for call in calls if call.alert.event == "recovery"}
    doubts = [
        {call.alert.incident_id for call in calls if (call.alert.event, call.alert.reason) == (event, "unverified")}
        for event in ("warning", "recovery")
    ]
    # Nothing in Airflow shows afterwards that a monitor was blind, so a warning that was never saved cannot be closed.
    may_be_unsaved = {"crash", "two_triggerers", "watcher_cleared", "failed_save"} & set(platform.struck)
    if doubts[1] - doubts[0] or (doubts[0] - doubts[1] and not may_be_unsaved):
        yield "LOST: an unverified warning, or its recovery"
    for key, own in () if platform.scenario.only_miss_callback else heard.items():
        closed_at = [recovered_at[call.alert.incident_id] for call in own if call.alert.incident_id in recovered_at]
        if not closed_at:
            yield f"LOST: the recovery of {key}"
        elif max(closed_at) < truth.get(key, 0):
            yield f"FALSE: a recovery while {key} was still late"
