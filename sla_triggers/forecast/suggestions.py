"""Limits to propose for a DAG and for the tasks that its runs mostly wait for."""

from __future__ import annotations

import math
from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

from sla_triggers.facts.graph import Graph
from sla_triggers.forecast.critical_path import critical_path
from sla_triggers.forecast.limits import Sample, learn_limit, samples_of
from sla_triggers.forecast.past_runs import PastRun
from sla_triggers.spec.choices import Since, Until
from sla_triggers.spec.learned import Learned
from sla_triggers.text.durations import ANY_TIME

_MOST_TASKS = 3
#: A task that takes less of the run than this is not worth a limit of its own.
_LEAST_SHARE = 0.1


class Suggestion(NamedTuple):
    #: None for the whole run.
    task_id: str | None
    runs: int
    usual: timedelta
    limit: timedelta
    #: How many of the runs were over the limit.
    alerts: int


def suggest(graph: Graph, history: Sequence[PastRun]) -> list[Suggestion]:
    work = graph.upstream.keys() - graph.unwatchable
    whole_run = _suggestion(None, samples_of(history, work, Since.RUN_START, Until.FINISHED, None))
    if whole_run is None:
        return []
    # With nothing begun, the path is the one that usually ends last.
    path = critical_path(graph.upstream, work, {}, 0, history) if len(work) > 1 else []
    long_tasks = []
    for stage in path:
        task = _suggestion(stage.task_id, samples_of(history, [stage.task_id], Since.TASK_START, Until.FINISHED, None))
        if task and task.usual >= _LEAST_SHARE * whole_run.usual:
            long_tasks.append(task)
    return [whole_run, *sorted(long_tasks, key=lambda task: task.usual, reverse=True)[:_MOST_TASKS]]


def _suggestion(task_id: str | None, samples: Sequence[Sample]) -> Suggestion | None:
    # One fixed limit has to do for every kind of day, so all are given the same date.
    learned = learn_limit(Learned(), [sample._replace(moment=ANY_TIME) for sample in samples], ANY_TIME, "UTC")
    if learned is None:
        return None
    unit = timedelta(minutes=5 if learned.duration > timedelta(hours=1) else 1)
    limit = math.ceil(learned.duration / unit) * unit
    times = [timedelta(seconds=sample.seconds) for sample in samples]
    return Suggestion(
        task_id, len(times), sorted(times)[len(times) // 2], limit, alerts=sum(time > limit for time in times)
    )
