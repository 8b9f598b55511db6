"""Reads a DAG's history, adds to it, and fills it in from Airflow's own tables."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import partial

from sla_triggers.facts.metadata import ListRuns, ListTasks, Misconfigured
from sla_triggers.forecast.history import MOST_TASK_TIMES, history_with_runs, past_run_from_airflow, runs_worth_keeping
from sla_triggers.forecast.past_runs import PastRun
from sla_triggers.loop.failures import MOST_ATTEMPTS, RETRY_PAUSE
from sla_triggers.loop.reader import ask_all
from sla_triggers.loop.requests import AwaitLook, Compute, Start, UpdateHistory
from sla_triggers.record.journal import Journal
from sla_triggers.spec.learned import USUAL_RUNS

#: Reaches three month ends back for a daily DAG.
RUNS_LOOKED_BACK_AT = 100


class HistoryKeeper:
    def __init__(self, journal: Journal, start: Start) -> None:
        plan = journal.plan
        self._zone, self._journal, self._start = plan.timezone, journal, start
        self._owner = journal.record.run.dag_id, journal.record.run.watcher_id
        self._runs_to_keep = max([USUAL_RUNS, *(rule.learned.runs for rule in plan.rules if rule.learned)])

    async def update(self, dag_id: str, added: Sequence[PastRun] = ()) -> list[PastRun] | None:
        """Return the history with these runs in it, or None if it is out of reach."""
        for attempt in range(MOST_ATTEMPTS):
            if attempt and not self._start.on_worker:
                await AwaitLook(RETRY_PAUSE, None)
            try:
                change = partial(history_with_runs, added, self._zone, self._runs_to_keep)
                return await UpdateHistory(self._owner, dag_id, change)
            except Exception as error:
                self._journal.warn_once(
                    "The history could not be read or kept, which costs limits and forecasts.", error
                )
        return None

    async def load(
        self, dag_id: str, task_ids: Collection[str] | None, has_time: Callable[[], bool], enough: float
    ) -> list[PastRun]:
        """
        Return the stored history. If that has fewer than ``enough`` runs, add those that it lacks from Airflow.

        :param task_ids: The tasks whose times are wanted. None is all.
        """
        history = (await self.update(dag_id)) or []
        if len(history) >= enough:
            return history
        try:
            return await self._fill_from_airflow(dag_id, history, task_ids, has_time)
        except Exception as error:
            if not isinstance(error, Misconfigured):  # A watcher need not have a Connection, and a monitor warns of it.
                self._journal.warn_once("Past runs could not be read, which costs limits and forecasts.", error)
            return history

    async def _fill_from_airflow(
        self, dag_id: str, history: list[PastRun], task_ids: Collection[str] | None, has_time: Callable[[], bool]
    ) -> list[PastRun]:
        runs = await ask_all(ListRuns(dag_id, RUNS_LOOKED_BACK_AT, only_successful=True))
        usable = [run for run in runs if run.start and run.run_type != "backfill"]
        task_counts = {run.run_id: len(run.tasks) for run in history}
        added, task_times = [], 0
        for run in reversed(runs_worth_keeping(usable, lambda run: run.run_after, self._zone, self._runs_to_keep)):
            if task_times >= MOST_TASK_TIMES or not has_time():
                break
            if run.run_id not in task_counts:
                instances = await ask_all(ListTasks(dag_id, run.run_id))
                if not instances:  # The login may have lost its rights, and a stored run is never read again.
                    break
                added.append(await Compute(partial(past_run_from_airflow, run, instances, task_ids)))
                task_counts[run.run_id] = len(added[-1].tasks)
            task_times += task_counts[run.run_id]
        stored = (await self.update(dag_id, added)) if added else history
        return stored or history_with_runs(added, self._zone, self._runs_to_keep, history)
