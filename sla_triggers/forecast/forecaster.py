"""Forecasts a deadline from the path that leads to it, over one DAG or several."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from functools import cached_property

from sla_triggers.facts.graph import Edges
from sla_triggers.forecast.past_runs import PastRun
from sla_triggers.forecast.replay import (
    Forecast,
    Replay,
    TaskHistory,
    TaskProgress,
    history_from_task_start,
    task_histories,
)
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
        #: By DAG: when the DAG's first tasks are ready, in seconds from the origin.
        self._first_ready_at: dict[str, float] = {}
        #: Sensors that take no time of their own, because the work that they wait for is on the path.
        self.sensors_on_path: set[str] = set()
        #: By DAG id: the past runs, the edges, and whether the present run has started.
        self._dags: dict[str, tuple[Sequence[PastRun], Edges, bool]] = {}
        self._replays: dict[tuple[frozenset[str], Until, bool], Replay | None] = {}

    def add(
        self, dag_id: str, upstream: Edges, history: Sequence[PastRun], ready_at: float = 0, *, has_started: bool = True
    ) -> None:
        self.upstream |= {
            path_node_id(dag_id, task_id): {path_node_id(dag_id, parent) for parent in parents}
            for task_id, parents in upstream.items()
        }
        self._first_ready_at[dag_id] = ready_at
        self._dags[dag_id] = history, upstream, has_started

    def reuse_replays_of(self, earlier: Forecaster) -> None:
        """Preparing a replay is most of a forecast's work. It holds for as long as the path and the histories do."""
        is_same_path = (earlier.upstream, earlier.sensors_on_path) == (self.upstream, self.sensors_on_path)
        if is_same_path and earlier._dags == self._dags:
            self._replays = earlier._replays

    @cached_property
    def _histories(self) -> dict[str, TaskHistory]:
        """Return each task's history, cut to the same number of latest runs. A DAG with too few runs is left out."""
        histories = {
            path_node_id(dag_id, task_id): task
            for dag_id, (history, upstream, has_started) in self._dags.items()
            for task_id, task in (task_histories(history, upstream, from_schedule=not has_started) or {}).items()
        }
        count = min((len(task.waits) for task in histories.values()), default=0)
        histories |= dict.fromkeys(self.sensors_on_path & histories.keys(), TaskHistory([0.0] * count, [0.0] * count))
        return {name: TaskHistory(task.waits[-count:], task.durations[-count:]) for name, task in histories.items()}

    def forecast(
        self,
        goals: Collection[str],
        until: Until,
        deadline: datetime,
        origin: datetime,
        now: float,
        progress: Mapping[str, TaskProgress],
        *,
        task_started_at: datetime | None,
    ) -> Forecast | None:
        """
        :param now: In seconds from ``origin``, as are the times in ``progress``.
        :param task_started_at: Given if there is a single goal, whose limit counts from its own start.
        """
        key = frozenset(goals), until, task_started_at is not None
        if key not in self._replays:
            self._replays[key] = self._replay(*key)
        if task_started_at:
            progress = dict.fromkeys(goals, TaskProgress((task_started_at - origin).total_seconds(), None))
        if (replay := self._replays[key]) is None:
            return None
        due = (deadline - origin).total_seconds()
        return replay.forecast(now, due, progress, lambda name: self._first_ready_at[name.rpartition("/")[0]])

    def _replay(self, goals: frozenset[str], until: Until, counts_from_task_start: bool) -> Replay | None:
        if counts_from_task_start:
            (goal,) = goals
            dag_id, _, task_id = goal.rpartition("/")
            history, _, _ = self._dags[dag_id]
            task_history = history_from_task_start(history, task_id)
            return Replay({goal: ()}, goals, {goal: task_history}, until) if task_history else None
        histories = self._histories
        upstream = {name: parents & histories.keys() for name, parents in self.upstream.items()}
        return Replay(upstream, goals, histories, until) if goals and histories.keys() >= goals else None
