"""Forecasts a deadline from the path that leads to it, over one DAG or several."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from functools import cached_property

from sla_triggers.facts.graph import Edges
from sla_triggers.forecast.past_runs import PastRun
from sla_triggers.forecast.replay import Forecast, Replay, TaskHistory, TaskProgress, past_from_task_start, task_pasts
from sla_triggers.spec.choices import Until

_LONGEST_INTERVAL = timedelta(minutes=5)


def forecast_interval(limit: timedelta) -> timedelta:
    return min(limit / 100, _LONGEST_INTERVAL)


def path_node_id(dag_id: str, task_id: str) -> str:
    """Name a task on a path. A watcher's path has one DAG, and leaves its id empty."""
    return f"{dag_id}/{task_id}" if dag_id else task_id


class Forecaster:
    """Cheap to build, since ``forecast`` does the work. Only one call of ``forecast`` may be under way at a time."""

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
            path_node_id(dag_id, task_id): {path_node_id(dag_id, parent) for parent in parents}
            for task_id, parents in upstream.items()
        }
        self.released[dag_id] = released
        self._dags[dag_id] = history, upstream, has_started

    @cached_property
    def _pasts(self) -> dict[str, TaskHistory]:
        """The DAGs' past runs are paired newest first. A DAG with too little history is taken to need no time."""
        pasts = {
            path_node_id(dag_id, task_id): past
            for dag_id, (history, upstream, has_started) in self._dags.items()
            for task_id, past in (task_pasts(history, upstream, from_schedule=not has_started) or {}).items()
        }
        count = min((len(past.waits) for past in pasts.values()), default=0)
        pasts |= dict.fromkeys(self.waiting & pasts.keys(), TaskHistory([0.0] * count, [0.0] * count))
        return {name: TaskHistory(past.waits[-count:], past.durations[-count:]) for name, past in pasts.items()}

    def forecast(
        self,
        goals: Collection[str],
        until: Until,
        deadline: datetime,
        origin: datetime,
        now: float,
        presents: Mapping[str, TaskProgress],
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
            presents = dict.fromkeys(goals, TaskProgress((task_started_at - origin).total_seconds(), None))
        if (replay := self._replays[key]) is None:
            return None
        due = (deadline - origin).total_seconds()
        return replay.forecast(now, due, presents, lambda name: self.released[name.rpartition("/")[0]])

    def _replay(self, goals: frozenset[str], until: Until, counts_from_task_start: bool) -> Replay | None:
        if counts_from_task_start:
            (goal,) = goals
            dag_id, _, task_id = goal.rpartition("/")
            history, _, _ = self._dags[dag_id]
            past = past_from_task_start(history, task_id)
            return Replay({goal: ()}, goals, {goal: past}, until) if past else None
        pasts = self._pasts
        upstream = {name: parents & pasts.keys() for name, parents in self.upstream.items()}
        return Replay(upstream, goals, pasts, until) if goals and pasts.keys() >= goals else None
