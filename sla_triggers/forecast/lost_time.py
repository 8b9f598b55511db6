"""Finds the task that has lost a run's time, by comparing the path to some tasks with the DAG's past runs."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from statistics import median
from typing import NamedTuple

from sla_triggers.facts.graph import Edges
from sla_triggers.forecast.critical_path import critical_path
from sla_triggers.forecast.past_runs import PastRun
from sla_triggers.forecast.replay import TaskProgress

#: With fewer past runs than this, nothing is known to be usual.
FEWEST_FOR_USUAL = 3
#: A loss is ordinary jitter unless it is this many seconds, this share of the task's usual time, and of the path's.
_SHORTEST_LOSS, _SHARE_OF_TASK, _SHARE_OF_PATH = 10, 0.2, 0.05


class Delay(NamedTuple):
    """A task's part of the path, in seconds. It begins when the task before it ends, so it includes time in queues."""

    task_id: str
    took: float
    usual: float
    has_ended: bool

    @property
    def lost(self) -> float:
        return self.took - self.usual


class RunSoFar(NamedTuple):
    """One run beside its DAG's past runs. Times are seconds from the run's start."""

    upstream: Edges
    progress: Mapping[str, TaskProgress]
    now: float
    history: Sequence[PastRun]

    def worst_delay(self, goals: Collection[str], counts_from: float = 0) -> Delay | None:
        """
        Return the task on the way to the goals that has lost the most time, if that is more than jitter.

        :param counts_from: A task that ended before this moment is left out.
        """
        if len(self.history) < FEWEST_FOR_USUAL:
            return None
        delays = []
        previous_end = previous_usual_end = 0.0
        for stage in critical_path(self.upstream, goals, self.progress, self.now, self.history):
            if stage.end is not None and stage.usual_end is not None:
                took, usual = stage.end - previous_end, max(stage.usual_end - previous_usual_end, 0)
                if stage.end > counts_from:
                    delays.append(Delay(stage.task_id, took, usual, has_ended=not stage.is_running))
                previous_end, previous_usual_end = stage.end, stage.usual_end
        least_loss = max(_SHORTEST_LOSS, _SHARE_OF_PATH * previous_usual_end)
        notable = (delay for delay in delays if delay.lost >= max(least_loss, _SHARE_OF_TASK * delay.usual))
        return max(notable, key=lambda delay: delay.lost, default=None)

    def usual_duration(self, task_id: str) -> float | None:
        times = (run.tasks[task_id].longest for run in self.history if task_id in run.tasks)
        durations = [duration for duration in times if duration is not None]
        return median(durations) if len(durations) >= FEWEST_FOR_USUAL else None
