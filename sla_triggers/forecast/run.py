"""Forecasts a deadline from the path that leads to it, over one DAG or several."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from functools import cached_property

from sla_triggers.facts.graph import Edges
from sla_triggers.forecast.past_runs import PastRun
from sla_triggers.forecast.replay import Forecast, Past, Present, Replay, own_past, pasts_of
from sla_triggers.spec.choices import Until

_LONGEST_INTERVAL = timedelta(minutes=5)


def forecast_interval(limit: timedelta) -> timedelta:
    return min(limit / 100, _LONGEST_INTERVAL)


def node(dag_id: str, task_id: str) -> str:
    """Name a task on a path. A watcher's path has one DAG, and leaves its id empty."""
    return f"{dag_id}/{task_id}" if dag_id else task_id


class Forecaster:
    """It is made cheaply. The work is done in ``forecast``, of which only one call may be under way."""

    def __init__(self) -> None:
        self.upstream: dict[str, set[str]] = {}
        #: By DAG: when its first tasks are ready, in seconds from the origin.
        self.released: dict[str, float] = {}
        #: Sensors whose wait is on the path, and so take no time of their own.
        self.waiting: set[str] = set()
        self._dags: dict[str, tuple[Sequence[PastRun], Edges, bool]] = {}
        self._replays: dict[tuple[frozenset[str], Until, bool], Replay | None] = {}

    def add(
        self, dag_id: str, upstream: Edges, history: Sequence[PastRun], released: float = 0, *, has_started: bool = True
    ) -> None:
        self.upstream |= {
            node(dag_id, one): {node(dag_id, parent) for parent in parents} for one, parents in upstream.items()
        }
        self.released[dag_id], self._dags[dag_id] = released, (history, upstream, has_started)

    @cached_property
    def _pasts(self) -> dict[str, Past]:
        """The DAGs' past runs are paired newest first. A DAG with too little history is taken to need no time."""
        pasts = {
            node(dag_id, task_id): past
            for dag_id, (history, upstream, has_started) in self._dags.items()
            for task_id, past in (pasts_of(history, upstream, from_schedule=not has_started) or {}).items()
        }
        count = min((len(one.waits) for one in pasts.values()), default=0)
        pasts |= dict.fromkeys(self.waiting & pasts.keys(), Past([0.0] * count, [0.0] * count))
        return {name: Past(past.waits[-count:], past.durations[-count:]) for name, past in pasts.items()}

    def forecast(
        self,
        goals: Collection[str],
        until: Until,
        deadline: datetime,
        origin: datetime,
        now: float,
        presents: Mapping[str, Present],
        *,
        task_started_at: datetime | None,
    ) -> Forecast | None:
        """
        :param now: In seconds from ``origin``, as are the ``presents``.
        :param task_started_at: Given if there is a single goal, whose limit counts from its own start.
        """
        key = frozenset(goals), until, task_started_at is not None
        if key not in self._replays:
            self._replays[key] = self._replay(*key)
        if task_started_at:
            presents = dict.fromkeys(goals, Present((task_started_at - origin).total_seconds(), None))
        replay, due = self._replays[key], (deadline - origin).total_seconds()
        if replay is None:
            return None
        return replay.forecast(now, due, presents, lambda one: self.released[one.rpartition("/")[0]])

    def _replay(self, goals: frozenset[str], until: Until, has_own_clock: bool) -> Replay | None:
        if has_own_clock:
            (goal,) = goals
            dag_id, _, task_id = goal.rpartition("/")
            own = own_past(self._dags[dag_id][0], task_id)
            return Replay({goal: ()}, goals, {goal: own[task_id]}, until) if own else None
        pasts = self._pasts
        upstream = {one: parents & pasts.keys() for one, parents in self.upstream.items()}
        return Replay(upstream, goals, pasts, until) if goals and pasts.keys() >= goals else None
