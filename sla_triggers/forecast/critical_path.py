"""The chain of tasks that decided when a run's work was done, beside their usual times."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from statistics import median
from typing import NamedTuple

from sla_triggers.facts.graph import Edges, reachable
from sla_triggers.forecast.past_runs import PastRun
from sla_triggers.forecast.replay import TaskProgress


class Stage(NamedTuple):
    """Times are seconds from the run's start."""

    task_id: str
    #: Both are None if the task has not started. A task that is still running ends now.
    start: float | None
    end: float | None
    is_running: bool
    #: Medians of the past runs, if there are any.
    usual_start: float | None
    usual_end: float | None
    #: The delay that this task added: how late it ended against its usual end, less the delay of earlier stages.
    lost: float | None


def critical_path(
    upstream: Edges,
    goals: Collection[str],
    progress: Mapping[str, TaskProgress],
    now: float,
    history: Sequence[PastRun],
) -> list[Stage]:
    usual_starts, usual_ends = {}, {}
    for task_id in reachable(goals, upstream):
        if past_times := [run.tasks[task_id] for run in history if task_id in run.tasks]:
            usual_starts[task_id] = median(times.start for times in past_times)
            usual_ends[task_id] = median(times.end for times in past_times)

    def end_order(task_id: str) -> tuple[bool, float, str]:
        """Unfinished tasks come after all that have ended, in the order of their usual ends."""
        end = progress[task_id].end if task_id in progress else None
        if end is None:
            return True, usual_ends.get(task_id, 0), task_id
        return False, end, task_id

    path = []
    candidates: Collection[str] = [task_id for task_id in goals if task_id in upstream]
    while candidates:
        path.append(max(candidates, key=end_order))
        candidates = upstream[path[-1]]

    stages, delay = [], 0.0
    for task_id in reversed(path):
        start, end = progress.get(task_id, (None, None))
        is_running = start is not None and end is None
        end = now if is_running else end
        usual_end = usual_ends.get(task_id)
        lost = None if end is None or usual_end is None else end - usual_end - delay
        delay += lost or 0
        stages.append(Stage(task_id, start, end, is_running, usual_starts.get(task_id), usual_end, lost))
    return stages
