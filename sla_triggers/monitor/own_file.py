"""Notices that a monitor's own file is edited, broken or deleted, or that its DAG is paused."""

from __future__ import annotations

from datetime import datetime, timedelta

from sla_triggers.monitor.catalog import Catalog
from sla_triggers.record.journal import Journal
from sla_triggers.record.problems import BROKEN_FILE, Problem, report_problems

#: A worker can have an older copy of the file for a while, or another for good. So an edit ends only so many runs.
_MOST_RESTARTS = 3
_SHORTEST_RUN = timedelta(seconds=45)


class OwnFile:
    def __init__(self, journal: Journal, catalog: Catalog) -> None:
        plan = journal.plan
        self._plan, self._journal, self._catalog, self._dag_id = plan, journal, catalog, journal.record.run.dag_id
        self._digest = plan.digest
        self.is_importable, self.is_deleted, self.is_paused = True, False, False
        catalog.dag_ids_to_read_each_look = (self._dag_id,)

    async def refresh(self, now: datetime) -> None:
        if dag := await self._catalog.fresh_dag(self._dag_id):
            graph = await self._catalog.graph(self._dag_id)
            self._digest = graph.digest if graph and graph.digest else self._digest
            self.is_importable, self.is_deleted, self.is_paused = not dag.has_import_errors, dag.is_gone, dag.is_paused
        self.report(now)

    def report(self, now: datetime) -> None:
        text = None
        if error := self._plan.load_error:
            has_slas = any(rule.dags or rule.assets for rule in self._plan.rules)
            effect = "goes on with its last good SLAs" if has_slas else "watches nothing"
            text = f"Its file does not load, so it {effect}. {error}"
        elif not self.is_importable:
            text = "Its DAG file does not import, so it stops within the hour. See Airflow's import errors."
        report_problems(self._journal, {BROKEN_FILE: Problem(None, text) if text else None}, now)

    def needs_new_run(self, now: datetime) -> bool:
        """Only a worker can load the file. A deleted monitor ends too, once it has closed its incidents."""
        record = self._journal.record
        if self.is_deleted:
            return not record.deadlines
        is_edited = self.is_importable and self._digest != self._plan.digest
        has_tried_enough = record.monitor.last_edit == (self._digest, _MOST_RESTARTS)
        return is_edited and not has_tried_enough and now - record.run.started_at >= _SHORTEST_RUN

    def count_restart(self) -> None:
        state = self._journal.record.monitor
        digest, count = state.last_edit
        restarts = min(count + 1, _MOST_RESTARTS) if digest == self._digest else 1
        state.last_edit = ("", 0) if self._digest == self._plan.digest else (self._digest, restarts)
