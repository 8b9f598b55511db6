"""
The one function that decides whether an SLA's work is done. Watchers, monitors, repairs and the page all ask it.

It looks at one run, and knows nothing of deadlines. The first rule that fits gives the answer:

1. The work is *skipped* if all of its tasks were skipped, unless the SLA has ``if_skipped="met"``.
2. It has *failed* if a decisive task has failed, or if the failure of the run has cut any of its tasks short.
   With ``until="started"``, it has failed if any of its tasks can no longer start.
3. It is *done* if no task is outstanding. A task is outstanding until it ends, or with ``until="started"`` until any
   of its instances starts. A skipped task is never outstanding.
4. Otherwise it is *running* if any task has started, and *not started* if none has.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import NamedTuple

from sla_triggers.facts.snapshot import ENDED, FAILED, LONG_AGO, SUCCEEDED, UNSTARTED, Instance, by_task
from sla_triggers.spec.choices import IfSkipped, Until
from sla_triggers.spec.plan import Rule

#: The task id of an instance that stands for all of the work, such as a run whose tasks need not be read.
WHOLE = ""
#: A skip that is this much older than the failure of its run was not caused by that failure. Before Airflow 3.3,
#: marking a run failed first skips its waiting tasks.
SKIP_CONFIRMATION = timedelta(seconds=10)


class WorkState(Enum):
    NOT_STARTED = auto()
    RUNNING = auto()
    DONE = auto()
    FAILED = auto()
    SKIPPED = auto()


class Work(NamedTuple):
    state: WorkState
    #: The instances that have yet to finish or start. Work that has failed can still have some.
    outstanding: Sequence[Instance] = ()
    #: The instances that have failed. It is empty unless the work as a whole has failed.
    failed: Sequence[Instance] = ()
    #: The instances that have finished or started, as the SLA asks.
    completed: Sequence[Instance] = ()
    #: When the work was done or skipped. None if it is neither, or if Airflow does not tell every task's time.
    done_at: datetime | None = None


class RunFacts(NamedTuple):
    """What the states of the task instances do not show by themselves."""

    #: A task's time from before this moment is left over from before a clear.
    started_at: datetime = LONG_AGO
    has_failed: bool = False
    #: When the run failed, if that is known.
    failed_at: datetime | None = None
    #: The tasks that an earlier look saw skipped while the run was healthy.
    seen_skipped: Collection[str] = ()
    #: The tasks that an earlier look saw started. A task that is queued again looks as if it had never started.
    seen_started: Collection[str] = ()


def state_of_work(rule: Rule, instances: Sequence[Instance], run: RunFacts) -> Work:
    """:param instances: Those of the SLA's tasks, in one run."""
    if rule.until == Until.STARTED and not any(instance.task_id == WHOLE for instance in instances):
        work = _until_started(instances, run)
        has_begun = bool(run.seen_started) or any(has_started(instance, run) for instance in instances)
        can_be_skipped = not has_begun
    else:
        work = _until_finished(rule, instances, run)
        can_be_skipped = True

    if rule.if_skipped != IfSkipped.MET and can_be_skipped and _are_all_skipped(instances, run):
        return work._replace(state=WorkState.SKIPPED)
    return work


def _until_finished(rule: Rule, instances: Sequence[Instance], run: RunFacts) -> Work:
    completed = [instance for instance in instances if instance.state in ENDED and instance.state != "removed"]
    outstanding = [instance for instance in instances if instance.state not in ENDED and not run.has_failed]
    failed = [instance for instance in instances if has_failed(instance, run)]

    for instance in failed:
        if instance.task_id in rule.decisive or instance.task_id == WHOLE or _was_cut_short(instance, run):
            return Work(WorkState.FAILED, outstanding, failed, completed)
    if outstanding:
        return Work(_running_or_not_started(instances, run), outstanding, (), completed)
    return Work(WorkState.DONE, completed=completed, done_at=_latest([instance.end for instance in completed]))


def _until_started(instances: Sequence[Instance], run: RunFacts) -> Work:
    completed: list[Instance] = []
    outstanding: list[Instance] = []
    failed: list[Instance] = []
    done_times: list[datetime | None] = []
    for task_id, task_instances in by_task(instances).items():
        started = [instance for instance in task_instances if has_started(instance, run)]
        cannot_start = [instance for instance in task_instances if has_failed(instance, run)]
        waiting = [instance for instance in task_instances if instance.state not in SUCCEEDED]
        skipped = [instance for instance in task_instances if instance.state == "skipped"]
        if started or task_id in run.seen_started:
            completed += started
            done_times.append(min((instance.start for instance in started if instance.start), default=None))
        elif cannot_start:
            failed += cannot_start
        elif waiting:
            outstanding += waiting
        else:
            completed += skipped
            done_times += [instance.end for instance in skipped]

    if failed:
        return Work(WorkState.FAILED, outstanding, failed, completed)
    if outstanding:
        return Work(_running_or_not_started(instances, run), outstanding, (), completed)
    return Work(WorkState.DONE, completed=completed, done_at=_latest(done_times))


def has_started(instance: Instance, run: RunFacts) -> bool:
    has_start = instance.start is not None and instance.start >= run.started_at
    if instance.state in ("scheduled", "queued"):  # A task returns to these after a deferral or for a retry.
        return has_start
    if instance.state == "skipped":  # Airflow gives a task that it skips the same start and end.
        return has_start and instance.start != instance.end
    return instance.state not in UNSTARTED


def has_failed(instance: Instance, run: RunFacts) -> bool:
    return instance.state in FAILED or _was_cut_short(instance, run)


def _was_cut_short(instance: Instance, run: RunFacts) -> bool:
    """A timeout, fail-fast or a person who fails a run skips the tasks that it had left. That is no finished work."""
    if not run.has_failed:
        return False
    if instance.state == "skipped":
        return instance.task_id not in run.seen_skipped and not _was_skipped_before_the_failure(instance, run)
    return instance.state not in ENDED


def _was_skipped_before_the_failure(instance: Instance, run: RunFacts) -> bool:
    # A task that was waiting to retry keeps the end of its last try when a timeout skips it, so that end is no proof.
    if run.failed_at is None or instance.end is None or has_started(instance, run):
        return False
    return run.started_at <= instance.end <= run.failed_at - SKIP_CONFIRMATION


def _are_all_skipped(instances: Sequence[Instance], run: RunFacts) -> bool:
    present = [instance for instance in instances if instance.state != "removed"]
    if any(instance.state != "skipped" or _was_cut_short(instance, run) for instance in present):
        return False
    return bool(present)


def _running_or_not_started(instances: Sequence[Instance], run: RunFacts) -> WorkState:
    if run.seen_started or any(has_started(instance, run) for instance in instances):
        return WorkState.RUNNING
    return WorkState.NOT_STARTED


def _latest(moments: Sequence[datetime | None]) -> datetime | None:
    """Return None unless every moment is known."""
    known = [moment for moment in moments if moment]
    return max(known) if known and len(known) == len(moments) else None
