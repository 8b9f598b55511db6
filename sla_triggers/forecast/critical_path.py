"""The chain of tasks that decided when a run's work was done, beside their usual times."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from statistics import median
from typing import NamedTuple

from sla_triggers.facts.graph import Edges, reachable
from sla_triggers.forecast.past_runs import PastRun
from sla_triggers.forecast.replay import Present


class Stage(NamedTuple):
    """Times are seconds from the run's start."""

    task_id: str
    #: None if it has not started. A task that is still running ends now.
    start: float | None
    end: float | None
    is_running: bool
    #: Medians of the past runs, if there are any.
    usual_start: float | None
    usual_end: float | None
    #: How much further behind the usual it ended than the stage before it.
    lost: float | None


def critical_path(
    upstream: Edges, goals: Collection[str], presents: Mapping[str, Present], now: float, history: Sequence[PastRun]
) -> list[Stage]:
    usual = {}
    for task_id in reachable(goals, upstream):
        if times := [run.tasks[task_id] for run in history if task_id in run.tasks]:
            usual[task_id] = median(one.start for one in times), median(one.end for one in times)

    def lateness_rank(task_id: str) -> tuple[bool, float, str]:
        """What is unfinished ends after all that has ended; among those, the one that usually ends last."""
        end = presents[task_id].end if task_id in presents else None
        return end is None, usual.get(task_id, (0, 0))[1] if end is None else end, task_id

    path, candidates = [], [one for one in goals if one in upstream]
    while candidates:
        path.append(max(candidates, key=lateness_rank))
        candidates = list(upstream[path[-1]])

    stages, behind = [], 0.0
    for task_id in reversed(path):
        start, end = presents.get(task_id, (None, None))
        is_running = start is not None and end is None
        end, (usual_start, usual_end) = now if is_running else end, usual.get(task_id, (None, None))
        lost = None if end is None or usual_end is None else end - usual_end - behind
        behind += lost or 0
        stages.append(Stage(task_id, start, end, is_running, usual_start, usual_end, lost))
    return stages
