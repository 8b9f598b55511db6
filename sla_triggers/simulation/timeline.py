"""The timeline of a simulated run: when each task instance starts and ends."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

from sla_triggers.facts.snapshot import ENDED, FAILED, NEVER, Instance, Snapshot, by_task
from sla_triggers.forecast.history import observe, past_run
from sla_triggers.forecast.past_runs import PastRun, RunTimes
from sla_triggers.incidents.silence import LONGEST_SILENCE, Silence
from sla_triggers.spec.sla import Sla
from sla_triggers.text.durations import parse_duration, utc
from sla_triggers.text.errors import from_keywords, nearest, refusal

_FAIL_WITH_ANY_PARENT = ("all_success", "none_failed", "none_failed_min_one_success")


class Span(NamedTuple):
    task_id: str
    map_index: int
    start: datetime | None
    end: datetime | None
    final_state: str

    def at(self, now: datetime) -> Instance:
        if self.end and self.end <= now:
            return Instance(self.task_id, self.map_index, self.final_state, self.start, self.end, start_is_first=True)
        if self.start and self.start <= now:
            return Instance(self.task_id, self.map_index, "running", self.start, start_is_first=True)
        return Instance(self.task_id, self.map_index)


def parse_timeline(timeline: Mapping[Any, Any], dag: Any, run_start: datetime) -> list[Span]:
    times_by_task = {task_id: times for key, times in timeline.items() for task_id in _task_ids_named_by(key, dag)}
    if unknown := times_by_task.keys() - dag.task_dict.keys():
        task_id = unknown.pop()
        fix = f"The nearest is {nearest(task_id, dag.task_dict)!r}"
        raise refusal("timeline", task_id, f"is not a task of DAG {dag.dag_id!r}", fix)
    spans = []
    for task_id in dag.task_dict:
        times = times_by_task.get(task_id, (None, None))
        if times == []:  # Airflow skips a mapped task that expands to nothing.
            spans.append(Span(task_id, -1, None, run_start, "skipped"))
        elif isinstance(times, list) and isinstance(times[0], (list, tuple)):
            spans += (_parse_span(task_id, index, span, run_start) for index, span in enumerate(times))
        else:
            spans.append(_parse_span(task_id, -1, times, run_start))
    return _with_upstream_failures(spans, dag, times_by_task.keys())


def _task_ids_named_by(key: Any, dag: Any) -> list[str]:
    if isinstance(key, str) and key in dag.task_dict:
        return [key]
    return [target.node_id for target in Sla(watch=key).watch]


def _with_upstream_failures(spans: list[Span], dag: Any, listed: Collection[str]) -> list[Span]:
    """Fail the tasks that the timeline has not ``listed``, where and when Airflow's trigger rules would."""
    failed_at: dict[str, datetime] = {}
    for span in spans:
        if span.end and span.final_state in FAILED:
            failed_at[span.task_id] = min(span.end, failed_at.get(span.task_id, NEVER))
    upstream = {task_id: task.upstream_task_ids for task_id, task in dag.task_dict.items()}
    for task_id in TopologicalSorter(upstream).static_order():
        rule = dag.task_dict[task_id].trigger_rule
        failures = [failed_at[parent] for parent in upstream[task_id] if parent in failed_at]
        if task_id in listed or not failures:
            continue
        if rule in _FAIL_WITH_ANY_PARENT:
            failed_at[task_id] = min(failures)
        elif rule == "one_success" and len(failures) == len(upstream[task_id]):
            failed_at[task_id] = max(failures)
    failed = {task_id: Span(task_id, -1, None, end, "upstream_failed") for task_id, end in failed_at.items()}
    return [span if span.task_id in listed else failed.get(span.task_id, span) for span in spans]


def _parse_span(task_id: str, map_index: int, times: Any, run_start: datetime) -> Span:
    argument = f"timeline[{task_id!r}]"
    if not isinstance(times, (list, tuple)) or len(times) not in (2, 3):
        raise refusal(argument, times, "is not a span", "Give (start, end) or (start, end, state)")
    start, end = (parse_moment(argument, time, run_start) for time in times[:2])
    state = str(times[2]).strip().lower() if len(times) == 3 else "success"
    if state not in ENDED:
        raise refusal(argument, times, "does not end in a final state", "Use one of " + ", ".join(sorted(ENDED)))
    if start and end and end < start:
        raise refusal(argument, times, "ends before it starts", "Count both times from the run's start")
    return Span(task_id, map_index, start or end, end, state)


def parse_moment(argument: str, time: Any, origin: datetime) -> datetime | None:
    if time is None or isinstance(time, datetime):
        return time and require_aware(argument, time)
    if not isinstance(time, str):
        return origin + (time if isinstance(time, timedelta) else timedelta(seconds=time))
    if re.fullmatch(r"\s*0+\s*[a-zA-Z]*\s*", time):  # `parse_duration` refuses a zero, such as "0m".
        return origin
    text = time.strip()
    if text.startswith("-"):
        return origin - parse_duration(argument, text[1:])
    return origin + parse_duration(argument, text)


def parse_silence(given: Any, origin: datetime) -> tuple[datetime, Silence]:
    """Return the moment at which the silence is made, and the silence."""

    def silence(
        target: str, start: Any, end: Any, sla: str | None = None, downstream: bool = False
    ) -> tuple[datetime, Silence]:
        made_at = parse_moment("silences", start, origin) or origin
        ends_at = parse_moment("silences", end, origin) or origin + LONGEST_SILENCE
        return made_at, Silence("simulated", Sla(watch=target).watch[0].node_id, sla, ends_at, "simulated", downstream)

    if isinstance(given, Mapping):
        return from_keywords("silences", silence, given)
    if isinstance(given, (list, tuple)) and len(given) in (3, 4):
        return silence(*given)
    raise refusal("silences", given, "is not a silence", "Give (target, start, end) or (target, start, end, sla)")


def past_run_of(started_at: datetime, spans: Sequence[Span]) -> PastRun | None:
    """Return None for a run that is no example of how long the work takes."""
    snapshot = Snapshot(started_at, started_at, by_task(span.at(NEVER) for span in spans))
    run_times = observe(RunTimes(), started_at, snapshot, snapshot.tasks)
    is_example = run_times.can_teach and all(span.end or not span.start for span in spans)
    return past_run(f"before__{started_at.isoformat()}", started_at, started_at, run_times) if is_example else None


def require_aware(argument: str, moment: datetime) -> datetime:
    if moment.utcoffset() is None:
        raise refusal(argument, moment, "has no time zone", "Give an aware datetime")
    return utc(moment)
