"""
Finds what a watcher and a monitor both add to an alert: the error, the pause, and the task that lost the time.

An alert matters more than its details. So all of them together get ``TIME_FOR_DETAILS``, and a detail that is late or
cannot be read is left out.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from logging import INFO

from sla_triggers.facts.metadata import GetPause, GetTaskFailure, ListRuns, ListTasks, Misconfigured
from sla_triggers.facts.snapshot import ENDED, UNSTARTED, Instance
from sla_triggers.forecast.history import past_run_from_airflow
from sla_triggers.forecast.lost_time import Delay, RunSoFar
from sla_triggers.forecast.past_runs import PastRun
from sla_triggers.judge.alert import SlaAlert, TaskState
from sla_triggers.judge.cause import Cause, Chain
from sla_triggers.loop.history_keeper import RUNS_LOOKED_BACK_AT
from sla_triggers.loop.reader import TimedBatcher, ask
from sla_triggers.loop.requests import Ask, Link
from sla_triggers.record.journal import Journal
from sla_triggers.spec.choices import CauseKind, Event
from sla_triggers.text.masking import describe_error

#: A little under a second, which leaves time to word the message.
TIME_FOR_DETAILS = timedelta(seconds=0.95)
#: Of one look's alerts, only this many get details. That matches the cap on a storm's messages to one team.
MOST_WITH_DETAILS = 20
_RUNS_FOR_USUAL_TIMES = 10


def log_missing_details(journal: Journal, batcher: TimedBatcher) -> None:
    """A watcher need not have a Connection, and a monitor warns of a wrong one by itself."""
    if batcher.error and not isinstance(batcher.error, Misconfigured):
        journal.log(INFO, f"An alert goes without some details: {describe_error(batcher.error, journal.redact)}")


def cause_at_task(
    cause: Cause, task: Instance | TaskState, sensors: Collection[str], link: Link, now: datetime
) -> Cause:
    """Narrow a cause in a run down to one of its task instances."""
    start, end = (task.start, task.end) if isinstance(task, Instance) else (task.start_date, task.end_date)
    url = link(str(cause.dag_id), cause.run_id, task.task_id, task.map_index)
    has_started = task.state not in UNSTARTED
    is_at_work = has_started and task.state not in (*ENDED, "up_for_retry", "up_for_reschedule")
    return replace(
        cause,
        task_id=task.task_id,
        map_index=task.map_index,
        state=task.state,
        is_sensor=task.task_id in sensors,
        url=url,
        log_url=url if url and has_started else None,
        since=end if task.state == "failed" else None,
        took=now - start if start and is_at_work else None,
    )


def has_error_or_pause(cause: Cause) -> bool:
    return cause.kind == CauseKind.PAUSED or cause.state in ("failed", "up_for_retry")


async def with_error_or_pause(cause: Cause) -> Cause:
    if not (cause.dag_id and has_error_or_pause(cause)):
        return cause
    if cause.kind == CauseKind.PAUSED:
        pause = await ask(GetPause(cause.dag_id))
        return replace(cause, since=pause.since, paused_by=pause.by) if pause else cause
    failure = await ask(GetTaskFailure(cause.dag_id, str(cause.run_id), str(cause.task_id), cause.map_index))
    if failure is None:
        return cause
    cause = replace(cause, error=failure.error, error_text=failure.error_text, since=failure.ended_at)
    return replace(cause, tries=failure.try_number, max_tries=failure.max_tries)


async def read_recent_history(dag_id: str) -> list[PastRun]:
    """Return the DAG's last few successful runs, oldest first. This takes two requests, and stores nothing."""
    listed = await ask(ListRuns(dag_id, RUNS_LOOKED_BACK_AT, only_successful=True))
    runs = [run for run in reversed(listed.items) if run.start and run.run_type != "backfill"]
    runs = runs[-_RUNS_FOR_USUAL_TIMES:]
    pages = await Ask(tuple(ListTasks(*run.key) for run in runs)) if runs else []
    whole_runs = ((run, page.items) for run, page in zip(runs, pages, strict=True) if page.next_offset is None)
    history = (past_run_from_airflow(run, instances, None) for run, instances in whole_runs)
    return [run for run in history if run.tasks]


def with_usual_duration(cause: Cause, run: RunSoFar) -> Cause:
    seconds = run.usual_duration(cause.task_id) if cause.task_id and cause.kind == CauseKind.RUNNING else None
    return cause if seconds is None else replace(cause, usually_takes=timedelta(seconds=seconds))


def cause_of_delay(dag_id: str, run_id: str, delay: Delay, sensors: Collection[str], link: Link) -> Cause:
    url = link(dag_id, run_id, delay.task_id)
    return Cause(
        CauseKind.SLOW,
        dag_id,
        run_id,
        delay.task_id,
        url,
        is_sensor=delay.task_id in sensors,
        log_url=url or None,
        took=timedelta(seconds=delay.took),
        usually_takes=timedelta(seconds=delay.usual),
    )


def with_chain(alert: SlaAlert, chain: Chain) -> SlaAlert:
    """Give an alert the chain with its details. The summary gains what a person must not miss."""
    cause, summary = chain[0], alert.summary
    if cause.kind == CauseKind.SLOW and alert.cause and alert.cause.kind != CauseKind.SLOW:
        summary = f"{cause}. {summary}"
    if cause.error:
        what_happened, sla, rest = summary.partition(f' SLA "{alert.name}"')
        summary = f"{what_happened} The error was {cause.error}.{sla}{rest}"
    return replace(alert, cause=cause, chain=chain, summary=summary)


def with_expected_finish(alert: SlaAlert, finish: datetime) -> SlaAlert:
    """:param finish: When the work would be done. For work that has stopped, that is if it went on now."""
    if alert.cause and alert.cause.has_stopped:
        return replace(alert, expected_at=None, usual_time_left=max(finish - alert.noticed_at, timedelta(seconds=1)))
    if alert.event == Event.MISS and alert.cause and alert.cause.kind == CauseKind.NO_RUN:
        return alert  # Nothing tells when a run that should have come will come.
    return replace(alert, expected_at=finish)


def without_failures(instances: Sequence[Instance]) -> list[Instance]:
    """Return a task's instances as they would be after a clear."""
    cleared = ("failed", "upstream_failed")
    return [Instance(task.task_id, task.map_index) if task.state in cleared else task for task in instances]
