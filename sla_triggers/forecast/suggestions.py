"""
SLAs to propose for a DAG, and for the tasks that its runs mostly wait for.

The rules:

1. A DAG that the clock or assets start counts from its scheduled start, so that a pause is noticed.
2. A frequent DAG that runs around the clock gets a limit on the age of its last success.
3. Another frequent DAG, or one that often goes wrong, gets ``alert_after``.
4. Only a DAG that is not frequent gets limits for its tasks, which notice a hang before the run is late.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from statistics import median_high
from typing import Any

from sla_triggers.facts.graph import Graph
from sla_triggers.facts.metadata import STARTED_BY_ASSETS, RunInfo, Schedule
from sla_triggers.forecast.critical_path import critical_path
from sla_triggers.forecast.limits import samples_of
from sla_triggers.forecast.past_runs import PastRun
from sla_triggers.forecast.quiet_limits import Limit, Suggestion, gaps_of, limit_of_age, limit_of_work
from sla_triggers.spec.choices import Since, Until
from sla_triggers.spec.learned import FEWEST_RUNS
from sla_triggers.spec.limits import MAX_ALERT_AFTER
from sla_triggers.text.durations import format_duration

_MOST_TASKS = 3
#: A task that takes less of the run than this is not worth a limit of its own.
_LEAST_SHARE = 0.1
_HOUR, _DAY, _WEEK = timedelta(hours=1), timedelta(days=1), timedelta(weeks=1)
_FEWEST_RUNS_OF_A_FREQUENT_DAG = 24


@dataclass(frozen=True)
class DagHistory:
    dag_id: str
    schedule: Schedule
    #: The ticks from the DAG's first run in the period until now.
    ticks: Sequence[datetime]
    #: The runs that have started, without backfills.
    runs: Sequence[RunInfo]
    runs_around_the_clock: bool

    @cached_property
    def successes(self) -> list[RunInfo]:
        return [run for run in self.runs if run.state == "success" and run.start and run.end]

    @cached_property
    def usual_gap(self) -> timedelta | None:
        gaps = gaps_of(self.ticks) or gaps_of([run.run_after for run in self.runs])
        return median_high(gaps) if gaps else None

    @property
    def is_frequent(self) -> bool:
        has_many_runs = len(self.successes) >= _FEWEST_RUNS_OF_A_FREQUENT_DAG
        return has_many_runs and self.usual_gap is not None and self.usual_gap <= _HOUR


def is_around_the_clock(ticks: Sequence[datetime]) -> bool:
    """True if these ticks come at least hourly, with no break. A change of the clocks can cost one."""
    gaps = gaps_of(ticks)
    return bool(gaps) and min(gaps) <= _HOUR and max(gaps) <= 2 * min(gaps)


def suggest_for_runs(dag: DagHistory) -> list[Suggestion]:
    """Return none if there are too few runs. One run is enough where a schedule says when the next is due."""
    keywords: dict[str, Any] = {"name": f"{dag.dag_id} run", "dag": dag.dag_id}
    if dag.is_frequent and dag.runs_around_the_clock:
        limit = limit_of_age([run.end for run in dag.successes if run.end])
        keywords |= {"within": format_duration(limit.duration), "since": Since.LAST_UPDATE.value}
        return [Suggestion(keywords, limit, ("It runs often, so the limit is on the age of its last success.",))]
    if times := _times_from_schedule(dag):
        since = Since.SCHEDULED_START
    else:
        since = Since.RUN_START
        times = [(run.run_after, run.end - run.start) for run in dag.successes if run.start and run.end]
    if len(times) < FEWEST_RUNS and not (since == Since.SCHEDULED_START and dag.schedule.is_timed):
        return []
    limit = limit_of_work(times)
    keywords["within"] = format_duration(limit.duration)
    if since == Since.SCHEDULED_START:
        keywords["since"] = since.value
    each_miss = Suggestion(keywords, limit, tuple(_remarks_on(limit)))
    if (alert_after := _alert_after(dag, since, limit)) == 1:
        return [each_miss]
    why = "It runs often" if dag.is_frequent else "It often goes wrong"
    remark = f"{why}, so people hear only of {alert_after} misses in a row."
    in_a_row = keywords | {"alert_after": alert_after}
    if since == Since.RUN_START or dag.schedule.is_timed:
        return [Suggestion(in_a_row, limit, (*each_miss.remarks, remark))]
    # A paused DAG that assets start misses again only when they are updated again, which can take long.
    failures = in_a_row | {"name": f"{dag.dag_id} failures", "since": Since.RUN_START.value}
    return [each_miss._replace(keywords=keywords | {"if_failed": "ignore"}), Suggestion(failures, limit, (remark,))]


def _is_scheduled(run: RunInfo) -> bool:
    return run.run_type in ("scheduled", *STARTED_BY_ASSETS)


def _times_from_schedule(dag: DagHistory) -> list[tuple[datetime, timedelta]]:
    """A rerun is no example of when work ends. Nor is a run that began after the next was due, as in a catchup."""
    if dag.schedule.ticks is None or not (dag.schedule.is_timed or dag.schedule.condition):
        return []
    longest_wait = dag.usual_gap if dag.ticks and dag.usual_gap else timedelta.max
    return [
        (run.run_after, max(run.end - run.run_after, timedelta(0)))
        for run in dag.successes
        if run.start and run.end and _is_scheduled(run)
        if not run.is_cleared and run.start - run.run_after < longest_wait
    ]


def _alert_after(dag: DagHistory, since: Since, limit: Limit) -> int:
    """Return the fewest misses in a row that have been rare. Nobody is to wait more than a day for them."""
    is_missed = dict.fromkeys(dag.ticks if since == Since.SCHEDULED_START else (), True)
    for run in dag.runs:
        origin = run.run_after if since == Since.SCHEDULED_START else run.start
        if origin and (since == Since.RUN_START or _is_scheduled(run)):
            is_missed[origin] = run.state == "failed" or (run.end or origin) - origin > limit.duration
    moments = sorted(is_missed)
    streaks = [len(list(group)) for missed, group in itertools.groupby(map(is_missed.get, moments)) if missed]
    # Waiting for one more miss costs little if the DAG is frequent, and up to a day if it is not.
    fewest, time_per_incident = (2, 2 * _WEEK) if dag.is_frequent else (1, _WEEK)
    allowed = max((moments[-1] - moments[0]) // time_per_incident, 1)
    most = min(1 + _DAY // (dag.usual_gap or _WEEK), MAX_ALERT_AFTER)
    return next((count for count in range(fewest, most) if sum(length >= count for length in streaks) <= allowed), most)


def _remarks_on(limit: Limit) -> Iterator[str]:
    if limit.samples < FEWEST_RUNS:
        yield "It has few runs, so the limit is twice the longest so far. Tighten it once there are more."
    elif limit.is_wide:
        yield (
            f"The spread is too wide for a good limit: it takes {limit.spread}. This limit allows for the slow runs, "
            "so it notices a hang late. Use `within: auto` if they come on set days. Otherwise give a `deadline` "
            "for when people need the result."
        )


def suggest_for_tasks(graph: Graph, history: Sequence[PastRun], whole_run: Limit) -> list[Suggestion]:
    work = graph.upstream.keys() - graph.unwatchable
    # With nothing begun, the path is the one that usually ends last.
    path = critical_path(graph.upstream, work, {}, 0, history) if len(work) > 1 and history else []
    suggestions = []
    for task_id in (stage.task_id for stage in path):
        samples = samples_of(history, [task_id], Since.TASK_START, Until.FINISHED, None)
        if len(samples) < FEWEST_RUNS:
            continue
        limit = limit_of_work([(sample.moment, timedelta(seconds=sample.seconds)) for sample in samples])
        if limit.slow >= _LEAST_SHARE * whole_run.usual and limit.duration <= whole_run.duration:
            keywords = {"name": f"{graph.dag_id} {task_id}", "dag": graph.dag_id, "watch": task_id}
            keywords |= {"within": format_duration(limit.duration), "since": Since.TASK_START.value}
            suggestions.append(Suggestion(keywords, limit, tuple(_remarks_on(limit))))
    return sorted(suggestions, key=lambda suggestion: suggestion.limit.slow, reverse=True)[:_MOST_TASKS]
