"""``SlaDeadlineTrigger`` in someone else's operator: the same judge, with no record and no callbacks."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from typing import Any

from sla_triggers.core.alerts import dump_alert
from sla_triggers.core.durations import dump_instant, format_instant
from sla_triggers.core.judge import judge
from sla_triggers.core.plan import FORMAT, Plan, Rule
from sla_triggers.core.progress import SHARED, Case, Progress
from sla_triggers.core.snapshot import Instance, Run
from sla_triggers.core.words import Outcome, describe_error, some_of
from sla_triggers.states.poller import Poller, Question
from sla_triggers.watching.vigil import RETRY_PAUSE

_NAME = "deadline"
#: Airflow logs each event whole, and a very long line garbles the log of 3.0's triggerer.
_MOST_LISTED = 100
#: The run's start is not known here, so it is never evidence of a miss.
_LONG_AGO = datetime.min.replace(tzinfo=timezone.utc)


async def watch_tasks(
    poller: Poller, dag_id: str, run_id: str, task_ids: Sequence[str], deadline: datetime, log: Any
) -> dict[str, Any]:
    """Return the event's payload."""
    watched = frozenset(task_ids)
    plan = Plan((Rule(_NAME, tuple(sorted(watched)), watched),), upstream={})
    run = Run(dag_id, run_id, "", "manual", _LONG_AGO, _LONG_AGO)
    progress = Progress({SHARED: Case(deadline=deadline)})
    log.info("Watching %s in run %s of %s until %s.", some_of(task_ids), run_id, dag_id, format_instant(deadline))
    pause, failing = timedelta(0), False
    while True:
        try:
            snapshot = await poller.look(Question(dag_id, run_id, watched, watched), pause, deadline)
        except Exception as error:
            if not failing:
                log.warning("Task states could not be read; trying until they can. %s", describe_error(error))
            failing = True
            await asyncio.sleep(RETRY_PAUSE)
            continue
        # Nothing has checked these ids, so a task that is not there counts as not started, never as removed.
        absent = sorted(watched - snapshot.tasks.keys())
        tasks = {task_id: snapshot.tasks.get(task_id) or [Instance(task_id)] for task_id in watched}
        verdict = judge(plan, run, {_NAME: progress}, replace(snapshot, tasks=tasks))
        progress, pause = verdict.progress[_NAME], plan.options.poke_interval
        case = progress.worst
        if case.outcome != Outcome.PENDING:
            break
    if absent:
        log.warning("Run %s of %s has no task %s.", run_id, dag_id, some_of(absent))
    log.info("The outcome is %s.", case.outcome)
    return {
        "format": FORMAT,
        "outcome": case.outcome.value,
        "reason": case.reason,
        "deadline": dump_instant(deadline),
        "noticed_at": dump_instant(snapshot.received_at),
        "finished_at": dump_instant(case.finish.at) if case.finish else None,
        "tasks": dump_alert(verdict.alerts[0], _MOST_LISTED)["tasks"] if verdict.alerts else [],
        "not_found": absent[:_MOST_LISTED],
    }
