"""Plays Airflow's stored history through a monitor's real loop. It has no rules of its own."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sla_triggers.facts.snapshot import Run
from sla_triggers.judge.alert import SlaAlert
from sla_triggers.judge.result import Result
from sla_triggers.loop.requests import Deliver, Operation, StartReason
from sla_triggers.record.record import Record
from sla_triggers.runtime.declared import DeclaredWatcher
from sla_triggers.simulation.past_airflow import PastAirflow, Reader, Tracker
from sla_triggers.simulation.play import NOBODY, Player
from sla_triggers.spec.choices import Event

_INTERVALS = timedelta(seconds=10), timedelta(minutes=30)
_READ_BEFORE = timedelta(days=2)
_LEARNED_FROM = timedelta(days=30)
_STEPS_SHOWN = 1_000


class Sent(NamedTuple):
    alert: SlaAlert
    callback: str


class Backtest(Player):
    def __init__(self, monitor: Any, read: Reader, since: datetime, until: datetime, track: Tracker) -> None:
        declared = DeclaredWatcher(monitor, since)
        declared.plan = replace(declared.plan, rules=tuple(replace(one, predict=0) for one in declared.plan.rules))
        rules = declared.plan.rules
        limits = [rule.within or _INTERVALS[0] * 60 for rule in rules if not rule.time_of_day]
        # Each run and each task is then seen before its deadline, and the monitor looks at that moment too.
        leads = [one - (rule.warn_before or timedelta(0)) for rule in rules if (one := rule.within)]
        self.past = PastAirflow(
            read, since, until, max(min([_INTERVALS[1], *(one / 2 for one in (*limits, *leads))]), _INTERVALS[0])
        )
        before = (
            _LEARNED_FROM if any(rule.learned for rule in rules) else _READ_BEFORE + max(limits, default=timedelta(0))
        )
        self.past.load(since - before, track, with_assets=any(rule.assets for rule in rules))
        super().__init__(declared, self.past, {}, deliver=False)
        self.messages: list[Sent] = []
        self.outcomes: dict[str, Counter[str]] = defaultdict(Counter)
        self._since, self._until, self._shown = since, until, 0
        self._steps: Iterator[Any] = iter(track(range(_STEPS_SHOWN), "Playing", _STEPS_SHOWN))

    def run(self) -> None:
        # A run that seems to begin at the end never ends for its age. That spares 24 restarts a day.
        task, number = self._watcher.task, 0
        while self._play(
            Run(task.dag_id, str(number), task.task_id, "scheduled", self._until, self._until),
            StartReason.NEW,
            self._until,
        ):
            number += 1
            self._count(self._monitors_record().monitor.results)
        record = self._monitors_record()
        self._count([*record.monitor.results, *(one for one in record.open_results() if one.outcome == "missed")])
        for _ in self._steps:
            pass

    def _monitors_record(self) -> Record:
        assert self._record is not None
        return self._record

    def _count(self, results: Iterable[Result]) -> None:
        for one in results:
            self.outcomes[one.name][one.outcome] += 1

    def _dump(self, record: Record) -> None:
        self._count(one for batch in record.monitor.unsaved_batches.values() for one in batch)
        while self._shown < _STEPS_SHOWN * (self.past.now - self._since) / (self._until - self._since):
            self._shown += 1
            next(self._steps, None)

    def _perform(self, request: Operation[Any], run: Run) -> Any:
        if not isinstance(request, Deliver):
            return super()._perform(request, run)
        # A miss is listed even if it has no callback yet, since that is what a backtest is for.
        if request.recipient != NOBODY or request.alert.event == Event.MISS:
            self.messages.append(Sent(request.alert, request.recipient.label))
        return None
