"""What goes into the history of a DAG, and what stays there."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import datetime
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


def worth_keeping(
    runs: Iterable[_Dated], when: Callable[[_Dated], datetime], zone: ZoneKey, count: int
) -> list[_Dated]:
    """Return the last ``count``, and the earlier ones that can show a daily, weekly or monthly peak; oldest first."""
    ordered = sorted(runs, key=when)
    by_kind = latest_of_each_kind([when(run).astimezone(zone_of(zone)) for run in ordered])
    peers = {position for positions in by_kind.values() for position in positions}
    return [run for position, run in enumerate(ordered) if position in peers or position >= len(ordered) - count]


def with_runs(added: Sequence[PastRun], zone: ZoneKey, count: int, history: Sequence[PastRun]) -> list[PastRun]:
    """Adding a run twice changes nothing, and runs that overlap can be added in any order."""
    merged = {run.run_id: run for run in (*added, *history)}
    kept = worth_keeping(merged.values(), lambda run: run.scheduled_start, zone, count)
    while sum(len(run.tasks) for run in kept) > MOST_TASK_TIMES:
        del kept[0]
    return kept


def observe(before: RunTimes, started_at: datetime, snapshot: Snapshot, task_ids: Collection[str]) -> RunTimes:
    """Where Airflow tells no time, a change is put half way between the last look and this one."""
    now = (snapshot.received_at - started_at).total_seconds()
    instances, can_teach = {}, before.can_teach and snapshot.run_state != "failed"

    def offset(exact: datetime | None) -> float:
        nonlocal can_teach
        can_teach &= exact is not None or now - before.looked_at <= _LONGEST_GAP
        return round((exact - started_at).total_seconds() if exact else (before.looked_at + now) / 2, 1)

    for one in (one for task_id in task_ids for one in snapshot.tasks.get(task_id, ())):
        key, has_ended = (one.task_id, one.map_index), one.state in ENDED
        known = before.instances.get(key)
        if known and (one.state is None or (known.end is not None and not has_ended)):  # It was cleared.
            known, can_teach = None, False
        can_teach &= one.state not in FAILED
        if known and (known.end is not None or not has_ended):
            instances[key] = known
        elif one.state in ("skipped", "removed"):
            instances[key] = InstanceTimes(None, offset(one.end))
        elif has_ended or one.state not in UNSTARTED:
            start = known.start if known else offset(one.start)
            instances[key] = InstanceTimes(start, offset(one.end) if has_ended else None)
    return RunTimes(instances, now, can_teach)


def past_run(run_id: str, scheduled_start: datetime, started_at: datetime, seen: RunTimes) -> PastRun:
    by_task: dict[str, list[tuple[float | None, float]]] = defaultdict(list)
    for (task_id, _), (start, end) in seen.instances.items():
        if end is not None:
            by_task[task_id].append((start, end))
    tasks = {}
    for task_id, spans in by_task.items():
        ran, last = [(start, end) for start, end in spans if start is not None], max(end for _, end in spans)
        longest = max((round(max(end - start, 0), 1) for start, end in ran), default=None)
        tasks[task_id] = TaskTimes(min((start for start, _ in ran), default=last), last, longest)
    return PastRun(run_id, scheduled_start, started_at, tasks)


def past_run_from_airflow(run: RunInfo, instances: Sequence[Instance], task_ids: Collection[str] | None) -> PastRun:
    """
    A successful run, from its exact times. One that is no example has no tasks, and is kept so that it is read once.

    :param task_ids: None is all.
    """
    assert run.start is not None
    tasks: dict[str, list[Instance]] = defaultdict(list)
    for one in instances:
        if one.end and (task_ids is None or one.task_id in task_ids):
            tasks[one.task_id].append(one)
    seen = observe(RunTimes(), run.start, Snapshot(run.start, run.start, tasks), tasks)
    # Only a task's try number tells a cleared run from one that was merely queued late.
    was_cleared = run.is_cleared and not all(one.start_is_first for one in instances)
    is_example = seen.can_teach and not was_cleared and len(tasks) <= MAX_LEARNED_TASKS
    return past_run(run.run_id, run.run_after, run.start, seen if is_example else RunTimes())
