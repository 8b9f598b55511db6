"""The forecasts for the SLAs of one watcher's run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from functools import cached_property

from sla_triggers.forecast.replay import Forecast, Past, Present, Replay, own_past, pasts_of, presents_of
from sla_triggers.model.history import Observation, PastRun
from sla_triggers.model.plan import Plan
from sla_triggers.model.progress import SHARED, Progress
from sla_triggers.model.snapshot import Snapshot

_LONGEST_INTERVAL = timedelta(minutes=5)


def forecast_interval(limit: timedelta) -> timedelta:
    return min(limit / 100, _LONGEST_INTERVAL)


class RunForecaster:
    """It is made cheaply. The work is done in ``forecast``, of which only one call may be under way."""

    def __init__(self, plan: Plan, history: Sequence[PastRun]) -> None:
        self._plan, self._history = plan, history
        self._replays: dict[tuple[str, str], Replay | None] = {}

    @cached_property
    def _pasts(self) -> dict[str, Past] | None:
        return pasts_of(self._history, {one: self._plan.upstream[one] for one in self._plan.learned_tasks})

    def forecast(
        self,
        wanted: Sequence[tuple[str, str]],
        progress: Mapping[str, Progress],
        started_at: datetime,
        seen: Observation,
        snapshot: Snapshot,
    ) -> dict[tuple[str, str], Forecast]:
        """:param wanted: SLA names, with the keys of cases that have a deadline."""
        now, presents = seen.looked_at, presents_of(seen, snapshot)
        if snapshot.tasks:  # A task of which the run has no instance holds nothing up.
            presents |= dict.fromkeys(self._plan.learned_tasks - snapshot.tasks.keys(), Present(None, 0))
        forecasts = {}
        for name, key in wanted:
            sla = progress[name]
            case = sla.cases[key]
            assert case.deadline is not None
            deadline = (case.deadline - started_at).total_seconds()
            if key != SHARED:  # Its clock is that of the instance that has run the longest.
                start = min((one.latest for one in case.starts.values()), default=started_at)
                own = {key: Present((start - started_at).total_seconds(), None)}
            replay = self._replay(name, key)
            if found := replay and replay.forecast(now, deadline, presents if key == SHARED else own, lambda _: 0):
                forecasts[name, key] = found
        return forecasts

    def _replay(self, name: str, key: str) -> Replay | None:
        if (name, key) not in self._replays:
            rule = self._plan.by_name[name]
            if key == SHARED:
                upstream, goals, pasts = self._plan.upstream, rule.tasks, self._pasts
            else:
                upstream, goals, pasts = {key: ()}, (key,), own_past(self._history, key)
            self._replays[name, key] = Replay(upstream, goals, pasts, rule.until) if pasts else None
        return self._replays[name, key]
