"""Reads a DAG's history, adds to it, and fills it in from Airflow's own tables."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from datetime import timedelta
from functools import partial

from sla_triggers.forecast.history import MOST_TASK_TIMES, past_run_from_airflow, with_runs, worth_keeping
from sla_triggers.model.history import PastRun
from sla_triggers.model.learned import USUAL_RUNS
from sla_triggers.model.plan import Plan
from sla_triggers.watch.journal import Journal
from sla_triggers.watch.messages import Ask, AwaitLook, Compute, Start, Steps, UpdateHistory

_ATTEMPTS = 3
_RETRY_PAUSE = timedelta(seconds=2)
#: Reaches three month ends back for a daily DAG.
RUNS_LOOKED_BACK_AT = 100


class HistoryKeeper:
    def __init__(self, plan: Plan, journal: Journal, start: Start) -> None:
        self._zone, self._journal, self._start = plan.timezone, journal, start
        self._owner = journal.record.run.dag_id, journal.record.run.watcher_id
        self._count = max([USUAL_RUNS, *(rule.learned.runs for rule in plan.rules if rule.learned)])

    def update(self, dag_id: str, added: Sequence[PastRun] = ()) -> Steps[list[PastRun] | None]:
        """Return the history with these runs in it, or None if it is out of reach."""
        for attempt in range(_ATTEMPTS):
            if attempt and not self._start.on_worker:
                yield AwaitLook(_RETRY_PAUSE, None)
            try:
                change = partial(with_runs, added, self._zone, self._count)
                return list((yield UpdateHistory(self._owner, dag_id, change)))
            except Exception as error:
                self._journal.warn_once(
                    "The history could not be read or kept, which costs limits and forecasts.", error
                )
        return None

    def look_back(
        self, dag_id: str, history: list[PastRun], task_ids: Collection[str] | None, has_time: Callable[[], bool]
    ) -> Steps[list[PastRun]]:
        """Add the successful runs that it lacks, newest first. Raises if Airflow cannot be asked."""
        runs = yield Ask("runs", (("dag_id", dag_id), ("states", ("success",)), ("latest", RUNS_LOOKED_BACK_AT)))
        usable = [run for run in runs if run.start and run.run_type != "backfill"]
        sizes, added, room = {run.run_id: len(run.tasks) for run in history}, [], MOST_TASK_TIMES
        for run in reversed(worth_keeping(usable, lambda run: run.run_after, self._zone, self._count)):
            if room <= 0 or not has_time():
                break
            if run.run_id not in sizes:
                instances = yield Ask("tasks", (("dag_id", dag_id), ("run_id", run.run_id)))
                added.append((yield Compute(partial(past_run_from_airflow, run, instances, task_ids))))
                sizes[run.run_id] = len(added[-1].tasks)
            room -= sizes[run.run_id]
        stored = (yield from self.update(dag_id, added)) if added else history
        return stored or with_runs(added, self._zone, self._count, history)
