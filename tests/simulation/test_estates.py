"""
Two properties of a time of day, over generated estates that the real monitor watches.

1. An estate in which all the data comes in time never pages.
2. Stop any one source that a deadline needs, and that deadline misses, with that source as its cause.

``python -m tests.simulation --estates --seed N`` tells the story of one estate.
"""

import bisect
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial
from random import Random

import pytest

from sla_triggers import Sla, TimeOfDay, monitor_dag
from sla_triggers.facts.graph import Graph, OtherDag
from sla_triggers.facts.metadata import AssetEvent, AssetInfo, Condition, DagInfo, Rollup, RunInfo, Tick
from sla_triggers.facts.snapshot import LONG_AGO, Run
from sla_triggers.judge.needs import Data
from sla_triggers.loop.requests import StartReason
from sla_triggers.monitor.data_times import DataTimes
from sla_triggers.runtime.declared import DeclaredWatcher
from sla_triggers.simulation.airflow import SimulatedAirflow, SimulatedDag, SimulatedRun, index_events
from sla_triggers.simulation.play import Player
from sla_triggers.simulation.timeline import Span
from tests.simulation.estate_oracle import Oracle
from tests.simulation.estates import (
    HOUR,
    MINUTE,
    SECOND,
    START_DELAY,
    Stop,
    clock,
    draw_estate,
    draw_old_repairs,
    draw_repair,
    names_in,
    schedule_runs,
)

ESTATES = 300
NEVER_PAGES, STOP_MISSES = "data in time never pages", "a stopped source misses"
_DAY_NAMES = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_MOST_LOOKS = 12


class EstateAirflow(SimulatedAirflow):
    """An estate as Airflow would show it. The lookups are indexed, and rely on a clock that only goes forward."""

    def __init__(self, estate, runs):
        super().__init__(estate.monitor_start)
        self._estate = estate
        self._asset_ids = {name: number for number, name in enumerate(estate.dags, 1)}
        self._started = {name: {} for name in estate.dags}
        self._started_counts = Counter()
        for name, dag in estate.dags.items():
            self._add_dag(dag, runs[name])
        self._event_index = index_events(self.events)

    def _add_dag(self, dag, runs):
        estate, name = self._estate, dag.name
        triggered = [other.name for other in estate.dags.values() if other.is_triggered and other.condition == name]
        links = {f"trigger_{other}": OtherDag(other) for other in triggered}
        upstream = {"load": frozenset()} | dict.fromkeys(links, frozenset({"load"}))
        downstream = {"load": frozenset(links)} | dict.fromkeys(links, frozenset())
        zone = dag.timetable.zone if dag.timetable else "UTC"
        graph = Graph(name, upstream, downstream, timezone=zone, is_seen_from_outside=True, other_dags=links)
        simulated = self.dags[name] = SimulatedDag(DagInfo(name), graph, runs=[_shown_run(run, links) for run in runs])
        simulated.is_partitioned = "rollup" in estate.dags and not dag.is_triggered
        if dag.timetable:
            simulated.ticks_after = partial(_ticks_after, dag.timetable, simulated.is_partitioned)
        self.assets.append(AssetInfo(self._asset_ids[name], name, name, ((name, "load"),)))
        self.events += self._events_of(run for run in runs if run.state == "success")
        if dag.condition and not dag.is_triggered:
            simulated.condition = _condition(dag.condition, dag.rollup and Rollup(dag.rollup))
            self.inputs[name] = {self._asset_ids[other] for other in names_in(dag.condition)}
            for run in runs:
                is_linked = estate.missing_lineage != "unlinked"
                self.consumed[name, run.run_id] = self._events_of(run.inputs) if is_linked else []

    def _events_of(self, runs):
        estate, events = self._estate, []
        for run in runs:
            event = AssetEvent(self._asset_ids[run.dag], run.end - 3 * SECOND, run.dag, run.run_id)
            if estate.missing_lineage == "posted" and run.tick:
                event = event._replace(dag_id=None, run_id=None)
            if estate.missing_lineage != "cleaned" or run.dag == estate.watched or event.at > estate.monitor_start:
                events.append(event)
        return events

    def changes(self):
        """The monitor looks at each start and end of a run, or at an interval if those are many."""
        start, end = self._estate.monitor_start, self._estate.deadline
        infos = [run.info for dag in self.dags.values() for run in dag.runs if run.info.end > start]
        moments = sorted({moment for info in infos for moment in (info.start, info.end) if moment > start})
        if len(moments) <= _MOST_LOOKS:
            return moments
        steps = [start + (end - start) * step / _MOST_LOOKS for step in range(1, _MOST_LOOKS)]
        # A real monitor looks far more often than that, so it sees how a run ended before someone clears it.
        cleared = {info.key for info in infos if info.is_cleared}
        return sorted({*steps, *(info.end for info in infos if info.key in cleared)})

    def _dag_info(self, dag_id):
        if dag_id not in self.dags:
            return None
        stop, timetable = self._estate.stop, self._estate.dags[dag_id].timetable
        is_paused = bool(stop and (stop.dag, stop.kind) == (dag_id, "paused") and stop.at - SECOND <= self.now)
        next_tick = timetable and next(timetable.ticks_after(self.now - START_DELAY))
        return DagInfo(dag_id, is_paused=is_paused, next_run_after=next_tick)

    def _dag_infos(self):
        return list(map(self._dag_info, self.dags))

    def _started_runs(self, dag_id):
        if dag_id not in self.dags:
            return {}
        runs = self.dags[dag_id].runs
        count = bisect.bisect_right(runs, self.now, self._started_counts[dag_id], key=lambda run: run.info.start)
        self._started[dag_id].update((run.info.run_id, run) for run in runs[self._started_counts[dag_id] : count])
        self._started_counts[dag_id] = count
        return self._started[dag_id]

    def _runs_active_since(self, since):
        runs = (run for dag_id in self.dags for run in self._started_runs(dag_id).values())
        return [run.at(self.now) for run in runs if run.info.end >= since or run.info.end > self.now]

    def _running_runs_with_tasks(self):
        return [run for run in self._runs_active_since(self.now) if not run.end]

    def _events_by_asset(self):
        return self._event_index


def _shown_run(run, trigger_tasks):
    info = RunInfo(
        run.dag, run.run_id, run.run_type, run.state, run.due, run.start, run.end, run.is_cleared, run.logical_date
    )
    loaded_at = run.end - 3 * SECOND
    start, state = (loaded_at, "success") if run.state == "success" else (None, "upstream_failed")
    triggers = [Span(task_id, -1, start, run.end, state) for task_id in trigger_tasks]
    return SimulatedRun(info, [Span("load", -1, run.start, loaded_at, run.state), *triggers])


def _ticks_after(timetable, is_partitioned, moment):
    previous = next(timetable.ticks_before(moment + SECOND / 10**6))
    for tick in timetable.ticks_after(moment):
        date, previous = previous if timetable.has_data_intervals else tick, tick
        yield Tick(tick, logical_date=date, partition_key=f"{date:%Y-%m-%dT%H:%M:%S}" if is_partitioned else None)


def _condition(condition, rollup=None):
    if isinstance(condition, str):
        return Condition(condition, rollup)
    return Condition(parts=tuple(map(_condition, condition[1:])), needs_all=condition[0] == "&")


def play(estate, runs):
    """Return the warnings and the misses of a real monitor."""
    calendar = estate.calendar
    deadline = TimeOfDay(
        list(map(clock, calendar.minutes)),
        timezone=calendar.zone,
        days_later=calendar.days_later,
        day_of_month=calendar.day_of_month,
        business_day_of_month=calendar.business_day_of_month,
        business_days=[_DAY_NAMES[day] for day in calendar.business_days],
    )
    watched = {"watch": f"asset:{estate.watched}"} if estate.watches_asset else {"dag": estate.watched}
    sla = Sla(deadline=deadline, if_failed=estate.if_failed, **watched)
    (task,) = monitor_dag("monitor", sla=sla, repeat_after=None).tasks
    player = Player(DeclaredWatcher(task, estate.monitor_start), EstateAirflow(estate, runs), {}, deliver=False)
    # A run that seems to begin at the end never ends for its age, which spares the hourly restarts.
    until = estate.deadline + 5 * MINUTE
    run = Run(task.dag_id, "only", task.task_id, "scheduled", started_at=until, scheduled_start=until)
    assert not player._play(run, StartReason.NEW, until), "The monitor ended before the deadline."
    alerts = [alert for message in player.alerts.values() for alert in (message, *message.related)]
    return [alert for alert in alerts if alert.event != "recovery"]


@dataclass
class Verdict:
    #: The properties that applied, and those that were broken, each with what went wrong.
    applied: list = field(default_factory=list)
    broken: dict = field(default_factory=dict)
    #: For each property that applied: its name, the estate, the runs and the alerts.
    plays: list = field(default_factory=list)

    def story(self):
        for name, estate, runs, alerts in self.plays:
            yield f"\n== {name}\n{estate}"
            for run in (run for dag_runs in runs.values() for run in dag_runs[-5:]):
                inputs = ", ".join(f"{given.dag} {given.run_id}" for given in run.inputs[-3:])
                data = f"{run.tick:%a %d %H:%M}" if run.tick else inputs
                yield f"  {run.dag} {run.run_id} {run.start:%a %d %H:%M}-{run.end:%H:%M} {run.state}, holds {data}"
            yield from (f"{alert.event} at {alert.noticed_at:%a %d %H:%M}: {alert.summary}" for alert in alerts)


def check_estate(seed):
    random, verdict = Random(seed), Verdict()
    estate = draw_estate(random)
    oracle = Oracle(estate, estate.deadline)
    _check_that_data_in_time_never_pages(Random(random.random()), oracle, verdict)
    _check_that_a_stopped_source_misses(Random(random.random()), oracle, verdict)
    return verdict


def _with_mishaps(random, oracle):
    """Add some things that may do no harm. The oracle decides whether they do."""
    estate = oracle.estate
    source = random.choice(estate.sources).name
    needed = oracle.needed_tick(source)
    mishap = random.choice(["none", "old repairs", "old repairs", "redone", "redone", "failure", "stop", "lineage"])
    if mishap == "lineage":
        return replace(estate, missing_lineage=random.choice(["unlinked", "posted", "cleaned"]))
    if mishap == "none" or needed is None:
        return estate
    if mishap == "old repairs":
        repairs = draw_old_repairs(random, estate, oracle.runs, random.choice([source, *estate.dags]), needed)
        repairs = [replace(repair, state=random.choice(["success", "success", "failed"])) for repair in repairs]
        # The needed data includes every partition of a rollup, and a needed run that fails is rightly a miss.
        may_page = estate.if_failed == "miss" and "rollup" in estate.dags
        return estate if may_page else replace(estate, repairs=tuple(repairs))
    if mishap == "redone":
        earliest = needed + 1.5 * estate.dags[source].duration + MINUTE
        latest = max(earliest, earliest + (estate.deadline - earliest) / 2)
        repair = draw_repair(
            random, estate, source, needed, earliest, latest, may_have_failed=estate.if_failed == "wait"
        )
        return replace(estate, repairs=(repair,))
    if mishap == "failure":
        return replace(estate, failures=((source, next(estate.dags[source].timetable.ticks_before(needed))),))
    return replace(estate, stop=Stop(source, random.choice(["paused", "failing", "no runs"]), needed))


def _check_that_data_in_time_never_pages(random, oracle, verdict):
    estate = _with_mishaps(random, oracle)
    runs = oracle.runs if estate is oracle.estate else schedule_runs(estate)
    if not oracle.is_in_time(estate, runs):
        estate, runs = oracle.estate, oracle.runs
        if not oracle.is_in_time(estate, runs):
            return
    alerts = play(estate, runs)
    verdict.applied.append(NEVER_PAGES if oracle.may_be_owed else "a deadline that is not owed never pages")
    verdict.plays.append((NEVER_PAGES, estate, runs, alerts))
    for alert in alerts:
        if alert.deadline > estate.deadline:
            # The estate ends before that deadline, so only a failed run can be a reason to page for it.
            is_false = all(run.state == "success" for dag_runs in runs.values() for run in dag_runs)
        else:
            is_false = Oracle(oracle.estate, alert.deadline).is_in_time(estate, runs)
        if is_false:
            verdict.broken[NEVER_PAGES] = f"It paged: {alert.summary}"


def _with_a_stop(random, oracle, source):
    estate, first_tick = oracle.estate, oracle.first_tick_to_stop(source)
    stop = Stop(source, random.choice(["paused", "failing", "no runs"]), first_tick)
    if "rollup" in estate.dags:
        stop = replace(stop, at=random.choice(oracle.leading_ticks[source]))
    decoys = ()
    if random.random() < 0.6:
        downstream = [name for name, dag in estate.dags.items() if not dag.timetable]
        decoys = draw_old_repairs(random, estate, oracle.runs, random.choice([source, source, *downstream]), stop.at)
    if stop.kind == "paused":  # A paused DAG runs nothing.
        decoys = tuple(decoy for decoy in decoys if decoy.dag != source or decoy.at < stop.at - 3 * HOUR)
    return replace(estate, stop=stop, repairs=decoys)


def _check_that_a_stopped_source_misses(random, oracle, verdict):
    sources = [name for name, ticks in oracle.leading_ticks.items() if ticks]
    for source in random.sample(sources, len(sources)):
        estate = _with_a_stop(random, oracle, source)
        runs = schedule_runs(estate)
        if oracle.must_miss(estate, runs):
            break
    else:
        return
    alerts = play(estate, runs)
    verdict.applied.append(STOP_MISSES)
    verdict.plays.append((STOP_MISSES, estate, runs, alerts))
    misses = [alert for alert in alerts if alert.event == "miss" and alert.deadline == estate.deadline]
    if not misses:
        verdict.broken[STOP_MISSES] = f"There was no miss, though {estate.stop}."
    elif not (misses[0].cause and misses[0].cause.dag_id == source) and not oracle.has_late_alternative():
        verdict.broken[STOP_MISSES] = f"The cause is '{misses[0].cause}', though {estate.stop}."


def test_data_in_time_never_pages_and_a_stopped_source_misses():
    applied, broken = Counter(), {}
    for seed in range(ESTATES):
        verdict = check_estate(seed)
        applied.update(verdict.applied)
        broken |= {(seed, name): text for name, text in verdict.broken.items()}
    assert broken == {}
    assert applied[NEVER_PAGES] > ESTATES / 2
    assert applied[STOP_MISSES] > ESTATES / 2


async def _judge_by_the_window(self, updated_at, run):
    return Data.NEEDED if updated_at >= self.needs.unknown_counts_from else Data.TOO_OLD


async def _accept_only_scheduled_runs(self, run):
    return run.run_after if run.run_type == "scheduled" else LONG_AGO


@pytest.mark.parametrize(
    ("method", "fault", "name"),
    [("of_update", _judge_by_the_window, STOP_MISSES), ("data_time_of", _accept_only_scheduled_runs, NEVER_PAGES)],
    ids=["any recent update counts", "a backfill never counts"],
)
def test_the_properties_catch_a_fault(monkeypatch, method, fault, name):
    def is_caught_by(seed):
        with monkeypatch.context() as patch:
            patch.setattr(DataTimes, method, fault)
            is_broken = name in check_estate(seed).broken
        return is_broken and name not in check_estate(seed).broken

    assert any(map(is_caught_by, range(ESTATES)))
