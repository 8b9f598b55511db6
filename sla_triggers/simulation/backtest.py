"""Plays Airflow's stored history through a monitor's real loop. It has no rules of its own."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sla_triggers.facts.snapshot import Run
from sla_triggers.judge.alert import SlaAlert
from sla_triggers.judge.result import Result
from sla_triggers.loop.requests import Deliver, Operation, StartReason
from sla_triggers.monitor.schedules import tick_range_for
from sla_triggers.record.record import Record
from sla_triggers.runtime.declared import DeclaredWatcher
from sla_triggers.simulation.past_airflow import PastAirflow, Reader, Tracker
from sla_triggers.simulation.play import NOBODY, Player
from sla_triggers.spec.choices import Event
from sla_triggers.spec.plan import Rule
from sla_triggers.spec.time_of_day import deadline_after

#: The bounds of the time between two looks.
_SHORTEST_INTERVAL, _LONGEST_INTERVAL = timedelta(seconds=10), timedelta(minutes=30)
_ASSUMED_LEARNED_LIMIT = timedelta(minutes=10)
_READ_BEFORE = timedelta(days=2)
_LEARNED_FROM = timedelta(days=30)
_PROGRESS_STEPS = 1_000


class Sent(NamedTuple):
    alert: SlaAlert
    callback: str


class Backtest(Player):
    def __init__(self, monitor: Any, read: Reader, since: datetime, until: datetime, track: Tracker) -> None:
        declared = DeclaredWatcher(monitor, since)
        rules = tuple(replace(rule, predict=0) for rule in declared.plan.rules)
        declared.plan = replace(declared.plan, rules=rules)
        limits = [rule.within or _ASSUMED_LEARNED_LIMIT for rule in rules if not rule.time_of_day]
        times_to_warning = [rule.within - (rule.warn_before or timedelta(0)) for rule in rules if rule.within]
        # With two looks in the shortest of these times, each run and each task is seen before its first alert is due.
        interval = min([*limits, *times_to_warning], default=timedelta.max) / 2
        self.past = PastAirflow(read, since, until, max(_SHORTEST_INTERVAL, min(interval, _LONGEST_INTERVAL)))
        look_back = _READ_BEFORE + max(limits, default=timedelta(0))
        if any(rule.learned for rule in rules):
            look_back = _LEARNED_FROM
        first_ticks = [_first_tick_needed(rule, since) - _READ_BEFORE for rule in rules if rule.time_of_day]
        with_assets = any(rule.assets or rule.follows_asset_schedules for rule in rules)
        self.past.load(min([since - look_back, *first_ticks]), track, with_assets=with_assets)
        super().__init__(declared, self.past, {}, deliver=False)
        self.messages: list[Sent] = []
        self.outcomes: dict[str, Counter[str]] = defaultdict(Counter)
        self._since, self._until = since, until
        self._progress_bar: Iterator[Any] = iter(track(range(_PROGRESS_STEPS), "Playing", _PROGRESS_STEPS))
        self._steps_shown = 0

    def run(self) -> None:
        # A run that seems to begin at the end never ends for its age. That spares 24 restarts a day.
        task, until = self._watcher.task, self._until
        for number in itertools.count():
            run = Run(task.dag_id, str(number), task.task_id, "scheduled", started_at=until, scheduled_start=until)
            has_ended_early = self._play(run, StartReason.NEW, until)
            assert self._record is not None
            self._count(self._record.monitor.results)
            if not has_ended_early:
                self._count(result for result in self._record.open_results() if result.outcome == "missed")
                break
        list(self._progress_bar)  # This takes the bar to its end.

    def _count(self, results: Iterable[Result]) -> None:
        for result in results:
            self.outcomes[result.name][result.outcome] += 1

    def _dump(self, record: Record) -> None:
        """A save lets go of the batches of results, so count them now. Also move the progress bar."""
        self._count(result for batch in record.monitor.unsaved_batches.values() for result in batch)
        while self._steps_shown < _PROGRESS_STEPS * (self.past.now - self._since) / (self._until - self._since):
            self._steps_shown += 1
            next(self._progress_bar, None)

    def _perform(self, request: Operation[Any], run: Run) -> Any:
        if not isinstance(request, Deliver):
            return super()._perform(request, run)
        # A miss is listed even if it has no callback yet, since that is what a backtest is for.
        if request.recipient != NOBODY or request.alert.event == Event.MISS:
            self.messages.append(Sent(request.alert, request.recipient.label))
        return None


def _first_tick_needed(rule: Rule, since: datetime) -> datetime:
    """The first deadline can need data from a month before it, or from before some days off."""
    assert rule.time_of_day is not None
    first_tick, _ = tick_range_for(rule.time_of_day, deadline_after(rule.time_of_day, since))
    return min(first_tick, since - (rule.lookback or timedelta(0)))
