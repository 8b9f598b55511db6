"""What goes into the history of a DAG, and what stays there."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import datetime
from itertools import chain
from typing import TypeVar

from sla_triggers.facts.metadata import RunInfo
from sla_triggers.facts.snapshot import ENDED, FAILED, UNSTARTED, Instance, Snapshot
from sla_triggers.forecast.calendar import latest_of_each_kind
from sla_triggers.forecast.past_runs import InstanceTimes, PastRun, RunTimes, TaskTimes
from sla_triggers.spec.limits import MAX_LEARNED_TASKS
from sla_triggers.text.durations import ZoneKey, zone_of

#: A history holds at most this many task times, however many tasks there are.
MOST_TASK_TIMES = 100_000
#: A change that was seen no more exactly than this says little about how long a task takes.
_LONGEST_GAP = 300
_Dated = TypeVar("_Dated")


def runs_worth_keeping(
    runs: Iterable[_Dated], when: Callable[[_Dated], datetime], zone: ZoneKey, count: int
) -> list[_Dated]:
    """Return the last ``count``, and the earlier ones that can show a daily, weekly or monthly peak; oldest first."""
    ordered = sorted(runs, key=when)
    by_kind = latest_of_each_kind([when(run).astimezone(zone_of(zone)) for run in ordered])
    peak_examples = {position for positions in by_kind.values() for position in positions}
    return [
        run for position, run in enumerate(ordered) if position in peak_examples or position >= len(ordered) - count
    ]


def history_with_runs(added: Sequence[PastRun], zone: ZoneKey, count: int, history: Sequence[PastRun]) -> list[PastRun]:
    """Adding a run twice changes nothing, and runs that overlap can be added in any order."""
    merged = {run.run_id: run for run in (*added, *history)}
    kept = runs_worth_keeping(merged.values(), lambda run: run.scheduled_start, zone, count)
    while sum(len(run.tasks) for run in kept) > MOST_TASK_TIMES:
        del kept[0]
    return kept


def observe(before: RunTimes, started_at: datetime, snapshot: Snapshot, task_ids: Collection[str]) -> RunTimes:
    """Add a look to the times seen so far. Where Airflow tells no time, a change is put half way between two looks."""
    now = (snapshot.received_at - started_at).total_seconds()
    can_teach = before.can_teach and snapshot.run_state != "failed"

    def seconds_into_run(exact: datetime | None) -> float:
        """A time that has to be guessed across a long gap between looks also makes the run unfit to learn from."""
        nonlocal can_teach
        if exact:
            return round((exact - started_at).total_seconds(), 1)
        can_teach &= now - before.looked_at <= _LONGEST_GAP
        return round((before.looked_at + now) / 2, 1)

    instances = {}
    for task in chain.from_iterable(snapshot.tasks.get(task_id, ()) for task_id in task_ids):
        key = task.task_id, task.map_index
        has_ended = task.state in ENDED
        known = before.instances.get(key)
        was_cleared = known and (task.state is None or (known.end is not None and not has_ended))
        known = None if was_cleared else known
        can_teach &= not was_cleared and task.state not in FAILED
        if known and (known.end is not None or not has_ended):
            instances[key] = known
        elif task.state in ("skipped", "removed"):
            instances[key] = InstanceTimes(None, seconds_into_run(task.end))
        elif has_ended or task.state not in UNSTARTED:
            start = known.start if known else seconds_into_run(task.start)
            instances[key] = InstanceTimes(start, seconds_into_run(task.end) if has_ended else None)
    return RunTimes(instances, now, can_teach)


def past_run(run_id: str, scheduled_start: datetime, started_at: datetime, run_times: RunTimes) -> PastRun:
    by_task: dict[str, list[tuple[float | None, float]]] = defaultdict(list)
    for (task_id, _), (start, end) in run_times.instances.items():
        if end is not None:
            by_task[task_id].append((start, end))
    tasks = {}
    for task_id, spans in by_task.items():
        ran = [(start, end) for start, end in spans if start is not None]
        last_end = max(end for _, end in spans)
        longest = max((round(max(end - start, 0), 1) for start, end in ran), default=None)
        tasks[task_id] = TaskTimes(min((start for start, _ in ran), default=last_end), last_end, longest)
    return PastRun(run_id, scheduled_start, started_at, tasks)


def past_run_from_airflow(run: RunInfo, instances: Sequence[Instance], task_ids: Collection[str] | None) -> PastRun:
    """
    Convert a successful run. A run that is no good example gets no tasks, and is kept so that it is read only once.

    :param task_ids: The tasks to keep, or None for all.
    """
    assert run.start is not None
    tasks: dict[str, list[Instance]] = defaultdict(list)
    for instance in instances:
        if instance.end and (task_ids is None or instance.task_id in task_ids):
            tasks[instance.task_id].append(instance)
    run_times = observe(RunTimes(), run.start, Snapshot(run.start, run.start, tasks), tasks)
    # Only a task's try number tells a cleared run from one that was merely queued late.
    was_cleared = run.is_cleared and not all(instance.start_is_first for instance in instances)
    is_example = run_times.can_teach and not was_cleared and len(tasks) <= MAX_LEARNED_TASKS
    return past_run(run.run_id, run.run_after, run.start, run_times if is_example else RunTimes())
