"""One seed of a monitor: its SLAs, the true timeline, and the misses that follow from it. Times are seconds."""

import itertools
import math
import random
from datetime import timedelta
from typing import NamedTuple

from sla_triggers import Learned, Sla
from sla_triggers.facts.metadata import AssetEvent, AssetInfo, DagInfo, RunInfo, Tick
from sla_triggers.simulation.airflow import LostRights, SimulatedAirflow, SimulatedDag, SimulatedRun
from sla_triggers.simulation.timeline import Span
from sla_triggers.spec.choices import Event
from sla_triggers.spec.plan import Options, Plan
from sla_triggers.spec.planning import build_monitor_plan
from sla_triggers.spec.sla import resolve_slas
from tests.judge.helpers import T0, at, graph
from tests.simulation.scenario import MONITOR_FAULTS, PAGER, team

#: Nothing happens in the first minutes, since nothing is judged from before the monitor's first look.
FIRST_CHANGE, LAST_CHANGE, END = 1200, 5400, 8600
POKE = 400
_PERIOD = 1800


class Work(NamedTuple):
    """Something that an SLA asks for, and how it truly went."""

    sla: str
    subject: str
    #: The moment from which the limit counts, and the limit.
    origin: int
    limit: int
    #: The end of the work, which is infinite if it never ends.
    end: float
    has_failed: bool = False
    #: The moment at which the work, or what stands in for it, succeeded.
    recovered_at: float = math.inf
    #: From this moment a clear hides what happened.
    hidden_at: float = math.inf


class MonitorScenario:
    times, cut_at, lasting = "always", None, None

    def __init__(self, seed):
        dice = self.dice = random.Random(seed)
        self.faults = set() if dice.random() < 0.2 else {name for name in MONITOR_FAULTS if dice.random() < 0.4}
        self.faults_end, self.tasks = dice.uniform(2000, LAST_CHANGE + 900), {}
        if dice.random() < 0.15:  # For far longer than retry_for, and past the end of the monitor's run.
            self.lasting = dice.choice(["channel_down", "channel_down", "no_triggerer"])
            self.faults, self.faults_end = {self.lasting}, dice.uniform(4000, LAST_CHANGE + 900)
        self.retry_for = timedelta(seconds=dice.choice([30, 900]))
        self.outages = {name: dice.uniform(0, self.faults_end) for name in ("pager", "team")}
        self.silence = sorted(dice.uniform(0, self.faults_end) for _ in "ab") if "silenced" in self.faults else None
        self.acknowledged_at, self.damaged_at = (dice.uniform(1500, self.faults_end) for _ in "ab")
        self.store_outage = (begins := dice.uniform(0, self.faults_end)), begins + dice.uniform(5, 600)
        self.callbacks, self.only_miss_callback = dice.choice([[PAGER], [team], [PAGER, team]]), dice.random() < 0.2
        #: All the work that an SLA covers, whether or not it is late.
        self.airflow, self.work = SimulatedAirflow(T0), []
        kinds = dice.sample([self._freshness, self._run_limit, self._ticks, self._time_of_day], 2)
        self.slas = {sla["name"]: sla for sla in (kind() for kind in kinds)}
        if "fresh" in self.slas and dice.random() < 0.5:  # Another team wants the same assets, so the cause is shared.
            self.slas["also"] = self.slas["fresh"] | {"name": "also"}
            self.work += [work._replace(sla="also") for work in self.work if work.sla == "fresh"]
        #: For a while, the reader leaves out these DAGs and assets, or all of them, and gives no error.
        begins, ends = self.rights_outage = sorted(dice.uniform(600, self.faults_end) for _ in "ab")
        hidden = dice.choice([(None, None), ([dice.choice(sorted(self.airflow.dags))], []), ([], ["asset2", "report"])])
        self.lost_rights = LostRights(at(begins), at(ends), *hidden)
        self.repeat_after = dice.choice([None, 1000, 4 * 3600, 4 * 3600])
        #: By SLA: its team, which is a label, and its callbacks.
        self.audiences = {
            name: (dice.choice("ab"), dice.choice([self.callbacks, self.callbacks, self.callbacks[:1]]))
            for name in self.slas
        }
        for name, (label, callbacks) in self.audiences.items():
            events = [Event.MISS] if self.only_miss_callback else Event
            self.slas[name] |= {"labels": {"team": label}} | {event.argument: callbacks for event in events}
        #: What is done to the first SLA, and when the DAG file is saved.
        self.edit, self.edited_at = dice.choice([None, None, "renamed", "loosened", "removed"]), dice.randrange(5000)
        self.edited, *others = self.slas.values()
        if self.edit == "loosened" and "deadline" in self.edited:
            self.edit = None
        #: The SLA on the ticks has ``alert_after=2``. A longer limit would change which runs are misses.
        self.tells_only_second_miss = seed % 4 == 2 and "ticks" in self.slas and self.edit != "loosened"
        if self.tells_only_second_miss:
            self.slas["ticks"]["alert_after"] = 2
        self.plan = self._plan(self.slas.values())
        changes = {"renamed": {"name": "renamed"}, "loosened": {"within": f"{self.edited.get('limit', 0) + 600}s"}}
        self.edited_plan = self._plan([self.edited | changes.get(self.edit, {})] * (self.edit != "removed") + others)

    def _plan(self, slas):
        options = Options(poke_interval=timedelta(seconds=POKE), starts_on_worker=True)
        settings = Plan((), options=options, repeat_after=self.repeat_after and timedelta(seconds=self.repeat_after))
        declared = [Sla(**{key: value for key, value in sla.items() if key != "limit"}) for sla in slas]
        return build_monitor_plan(resolve_slas(declared, Sla()), settings, T0)

    def _options(self, name, limit=None, *, can_learn=False):
        dice, options = self.dice, {"name": name}
        if limit:
            history = dice.choice([None, None, "learned", "predict"]) if can_learn else None
            within = Learned(fallback=f"{limit}s") if history == "learned" else f"{limit}s"
            options |= {"limit": limit, "within": within, "predict": history == "predict"}
        warn_before = dice.choice([None, "60s", "95s"])
        return options | {"warn_before": warn_before, "remind_every": dice.choice([None, "20m"])}

    def _moments(self, count):
        return sorted(self.dice.sample(range(FIRST_CHANGE, LAST_CHANGE), count))

    def _dag(self, dag_id, ticks=None):
        dag = self.airflow.dags[dag_id] = SimulatedDag(DagInfo(dag_id), graph("work"))
        if ticks:
            dag.ticks_after = lambda moment: (
                Tick(at(seconds)) for seconds in itertools.count(*ticks) if at(seconds) > moment
            )
        return dag

    def _asset(self, name, updates, *producers):
        number = len(self.airflow.assets) + 1
        self.airflow.assets.append(AssetInfo(number, name, name, producers))
        self.airflow.events += (AssetEvent(number, at(moment)) for moment in updates)

    def _add_run(self, dag, run_type, due, start, end, state="success", *, is_cleared=False):
        info = RunInfo(dag.info.dag_id, f"r{due}", run_type, state, at(due), at(start), at(end), is_cleared)
        dag.runs.append(SimulatedRun(info, [Span("work", -1, at(start), at(end), state)]))

    def _duration(self, limit):
        """Many runs end within seconds of their deadline, where the mistakes are."""
        return self.dice.choice([limit + self.dice.randint(-2, 2), self.dice.randint(10, limit + 900)])

    def _freshness(self):
        """Assets of one producer, whose misses are therefore grouped."""
        limit, updates = self.dice.randint(1600, 2400), []
        self._dag("source")
        # One asset stays stale for long, while the other recovers and then misses again.
        again = [(limit + self.dice.randint(10, 250)) * count for count in range(3)]
        uneven = {"asset1": [0], "asset2": again} if self.dice.random() < 0.4 else {}
        for name in ("asset1", "asset2"):
            if uneven:
                updates = [*uneven[name], LAST_CHANGE + 600, END - 1500]
            elif not updates or self.dice.random() < 0.5:
                updates = [0, *self._moments(2), LAST_CHANGE + 600, END - 1500]
            self._asset(name, updates, ("source", "work"))
            self.work += (
                Work("fresh", name, first, limit, second, recovered_at=second)
                for first, second in itertools.pairwise(updates)
            )
        return self._options("fresh", limit) | {"watch": "asset:asset*"}

    def _run_limit(self):
        dice, dag = self.dice, self._dag("sales")
        limit, if_failed = dice.randint(POKE + 30, 800), dice.choice(["miss", "wait", "ignore"])
        for start in self._moments(3):
            end, state = start + self._duration(limit), dice.choice(["success", "success", "failed"])
            self._add_run(dag, "manual", start, start, end, state)
            over_the_deadline = max(start + limit - 10, end + 1)
            rerun = dice.choice([math.inf, math.inf, min(end + dice.randint(1, 1500), END - 1200), over_the_deadline])
            if rerun < math.inf:
                self._add_run(dag, "manual", start, rerun, rerun + 20, is_cleared=True)
            recovered_at = end if state == "success" else rerun + 20
            has_failed = state == "failed" and if_failed != "ignore"
            self.work.append(Work("limit", "sales", start, limit, end, has_failed, recovered_at, rerun))
        own_clock = {"watch": "work", "since": "task_start"} if dice.random() < 0.5 else {}
        return self._options("limit", limit, can_learn=True) | {"dag": "sales", "if_failed": if_failed, **own_clock}

    def _ticks(self):
        dice, dag, limit = self.dice, self._dag("regular", (1500, _PERIOD)), self.dice.randint(100, 800)
        successes = [math.inf]
        for tick in reversed(range(1500, END + _PERIOD, _PERIOD)):
            fate = dice.choice(["runs", "fails", "is held back", "never comes"]) if tick < LAST_CHANGE else None
            start = tick + (limit + 100 if fate == "is held back" else 2)
            end = start + 20 if fate in (None, "is held back") else tick + self._duration(limit)
            if fate == "never comes":
                self.work.append(Work("ticks", "regular", tick, limit, math.inf, recovered_at=min(successes)))
                continue
            self._add_run(dag, "scheduled", tick, start, end, "failed" if fate == "fails" else "success")
            successes += [] if fate == "fails" else [end]
            recovered_at = math.inf if fate == "fails" else end
            self.work.append(Work("ticks", "regular", tick, limit, end, fate == "fails", recovered_at))
        dag.runs.reverse()
        return self._options("ticks", limit) | {"dag": "regular", "since": "scheduled_start"}

    def _time_of_day(self):
        """A DAG that runs once a day, or an asset that nothing is known to produce."""
        limit = 60 * self.dice.randint(20, 50)
        end, due = 1500 + self._duration(limit), {"deadline": f"{at(1500 + limit):%H:%M}"}
        # The only tick is within the lookback, and nothing is paused, so none of these changes what is late.
        due |= random.Random(end).choice([{}, {}, {}, {"lookback": "1h"}, {"every_run": True}, {"if_paused": "ignore"}])
        if self.dice.random() < 0.5:
            self._asset("report", [end])
            self.work.append(Work("daily", "report", 1500, limit, end, recovered_at=end))
            return self._options("daily") | due | {"watch": "asset:report"}
        state = self.dice.choice(["success", "success", "failed"])
        self._add_run(self._dag("nightly", (1500, 86400)), "scheduled", 1500, 1502, end, state)
        recovered_at = end if state == "success" else math.inf
        self.work.append(Work("daily", "nightly", 1500, limit, end, state == "failed", recovered_at))
        return self._options("daily") | due | {"dag": "nightly"}

    def past_runs(self):
        return []

    def strikes(self, fault, now, chance):
        # A monitor takes many more steps than a watcher.
        chance /= 3 if fault == "crash" else 1
        has_begun = now > 30 or fault == "watcher_cleared"  # A clear is drawn at the start, for later.
        return fault in self.faults and has_begun and now < self.faults_end and self.dice.random() < chance
