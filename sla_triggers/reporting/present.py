"""
What needs attention now: the one source of rows for the page, its API and the HTML report.

The records give the deadlines and the deliveries. Whether the work is still outstanding, and why, is read from
Airflow's own tables.
"""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any

from sla_triggers.adapters.metadata import DatabaseMetadata
from sla_triggers.adapters.metadata.runs import watched_or_blocking_tasks
from sla_triggers.adapters.urls import link
from sla_triggers.adapters.variable_table import variables_with_prefix
from sla_triggers.adapters.variables import SILENCES_KEY, read_silences
from sla_triggers.facts.metadata import GetAsset, GetRun, ListRunChanges, RunInfo
from sla_triggers.facts.snapshot import NEVER
from sla_triggers.incidents.silence import Silence
from sla_triggers.judge.deadline import Subject
from sla_triggers.loop.coroutines import Paused, Steps
from sla_triggers.loop.reader import Batcher
from sla_triggers.loop.requests import Ask
from sla_triggers.monitor.catalog import Catalog, Definition
from sla_triggers.monitor.causes import CauseSearch
from sla_triggers.record.codec import FormatError
from sla_triggers.reporting.monitors import read_monitors
from sla_triggers.reporting.rows import Row, Source
from sla_triggers.reporting.source import Unreadable, read_unsettled
from sla_triggers.reporting.standing import cause_within, may_need_attention, rule_of, standing_of
from sla_triggers.reporting.visibility import Visibility
from sla_triggers.spec.choices import CauseKind
from sla_triggers.spec.plan import Rule
from sla_triggers.text.masking import describe_error

KINDS = ("late", "failed", "undelivered", "at_risk", "due_next")
#: Of the deadlines to come, this many of the nearest are looked up in the tables.
_MOST_LOOKED_UP = 200
_EXPLAINED_AT_ONCE = 10
#: What the last searches for causes have read of the serialised DAGs.
_definitions: dict[str, Definition] = {}
_MOST_DEFINITIONS = 1_000


class Present:
    """
    :param dag_id: Only what concerns this DAG: its own SLAs, the assets that it produces, and what it makes late.
    :param seconds: How long it may follow causes upstream. After that a row keeps the cause that its run shows.
    """

    def __init__(
        self, now: datetime, visibility: Visibility, dag_id: str | None = None, *, seconds: float = 0.15
    ) -> None:
        self.now, self.unreadable = now, Unreadable()
        self._visibility, self._metadata, self._runs = visibility, DatabaseMetadata(), dict[Any, RunInfo]()
        self.monitors = read_monitors(now, self._note_unreadable)
        recorded = list(read_unsettled(now, self._note_unreadable))
        #: Whether any SLA at all is being watched at this moment.
        self.is_watching = any(one.is_running for one in self.monitors) or any(one.is_open for one in recorded)
        rows = [row for row in recorded if not row.is_from_monitor]
        rows += (row for one in self.monitors if one.is_running for row in one.rows())
        found = self._by_standing(_once_each(filter(may_need_attention, rows)))
        self._explain(found, seconds)
        found["undelivered"] = [row for row in recorded if row.undelivered or row.errors]
        held = {(row.subject, row.name, row.deadline): row.held for row in recorded if row.held}
        self.spent: set[str] = set()
        #: All that are in force, whoever may see them.
        self.silences = self._silences_in_force(
            {one for own in found.values() for row in own for one in row.incident_ids}
        )
        #: With the names as they are stored.
        self.unmasked = {
            kind: [
                self._with_silence(row, held) for row in found[kind] if visibility.shows(row) and _concerns(row, dag_id)
            ]
            for kind in KINDS
        }
        self.rows = {kind: list(map(visibility.masked, own)) for kind, own in self.unmasked.items()}

    def _note_unreadable(self, source: Source, why: str) -> None:
        if self._visibility.sees_all or self._visibility.may_read(source.dag_id):
            self.unreadable.add(source, why)

    def _by_standing(self, rows: Iterable[Row]) -> dict[str, list[Row]]:
        ordered, found = sorted(rows, key=lambda row: row.deadline or NEVER), {kind: list[Row]() for kind in KINDS}
        ordered = list(self._with_producers(ordered))
        to_come = [row for row in ordered if row.outcome == "pending" and (row.deadline or NEVER) > self.now]
        distant = {id(row) for row in to_come[_MOST_LOOKED_UP:] if not row.expected_at}
        near = [row for row in ordered if row.run_id and id(row) not in distant]
        runs = self._runs = self._runs_of(near)
        tasks = watched_or_blocking_tasks(
            list(runs), {task_id for row in near for task_id in (*row.tasks, *row.late_tasks)}
        )
        for row in ordered:
            key = row.dag_id, row.run_id or ""
            run, instances = runs.get(key), tasks.get(key, ())
            if kind := standing_of(row, run, instances, self.now):
                if run and kind != "at_risk":
                    own = cause_within(row, run, instances, has_failed=kind == "failed")
                    # A cause that was found further upstream stands for as long as the same task is waiting for it.
                    is_same = len(row.chain) > 1 and (row.chain[-1].kind, row.chain[-1].task_id) == (
                        own.kind,
                        own.task_id,
                    )
                    row = row if is_same else row._replace(chain=(own,), chain_is_current=True)
                found[kind].append(row)
        return found

    def _runs_of(self, rows: Sequence[Row]) -> dict[Any, RunInfo]:
        """Most are active, and the search for causes needs all of those anyway."""
        self._active = self._metadata.ask_all(ListRunChanges(self.now))
        keys, active = {(row.dag_id, row.run_id or "") for row in rows}, {run.key: run for run in self._active}
        ended = self._metadata.ask_many([GetRun(*key) for key in sorted(keys - active.keys())])
        return {key: active[key] for key in keys & active.keys()} | {run.key: run for run in ended if run}

    def _with_producers(self, rows: Sequence[Row]) -> Iterator[Row]:
        names = sorted({row.asset for row in rows if row.asset and (row.due_at <= self.now or row.expected_at)})
        self._assets = {one.name: one for one in self._metadata.ask_many(list(map(GetAsset, names))) if one}
        for row in rows:
            asset = self._assets.get(row.asset or "")
            yield row._replace(producers=tuple(sorted({dag_id for dag_id, _ in asset.producers}))) if asset else row

    def _explain(self, found: dict[str, list[Row]], seconds: float) -> None:
        """With the monitor's own search. Rows that have no current cause go first, and of those the worst."""
        places = [
            (kind, at)
            for kind in ("late", "failed")
            for at, row in enumerate(found[kind])
            if self._visibility.shows(row)
        ]
        if not places:
            return
        if len(_definitions) > _MOST_DEFINITIONS:
            _definitions.clear()
        catalog = Catalog((), _definitions)
        catalog.take_over(self._active, self._assets.values())
        stop_at = time.monotonic() + seconds

        async def explain(kind: str, at: int) -> None:
            row = found[kind][at]
            causes = CauseSearch(catalog, link, row.started_at)
            if run := self._runs.get((row.dag_id, row.run_id)):
                if row.cause and row.cause.kind == CauseKind.SKIPPED and row.is_skipped:
                    return  # The row's own run is the cause.
                search = causes.of_work_in(run, rule_of(row), has_failed=kind == "failed")
            else:
                search = causes.of_update(Subject(row.asset or row.dag_id, bool(row.asset)), self._rule_of(row))
            if chain := (await search):
                found[kind][at] = row._replace(chain=chain, chain_is_current=True)

        places.sort(key=lambda place: found[place[0]][place[1]].chain_is_current)
        for first in range(0, len(places), _EXPLAINED_AT_ONCE):
            some = (explain(*place) for place in places[first : first + _EXPLAINED_AT_ONCE])
            self._carry_out(Batcher(lambda: self.now).run(some))
            if time.monotonic() > stop_at:
                return

    def _rule_of(self, row: Row) -> Rule:
        """A monitor's state has its SLAs whole."""
        for monitor in self.monitors:
            rules = monitor.record.monitor.rules
            if monitor.dag.dag_id == row.source.dag_id and row.name in rules:
                return rules[row.name]
        return rule_of(row)

    def _carry_out(self, steps: Steps[None]) -> None:
        paused = Paused(steps)
        while isinstance(paused.request, Ask):
            paused.resume(self._metadata.ask_many(paused.request.queries))

    def _silences_in_force(self, open_incidents: set[str]) -> list[Silence]:
        """An acknowledgement is spent once its incidents have closed."""
        try:
            listed = read_silences(variables_with_prefix(SILENCES_KEY))
        except FormatError as error:  # Then none holds an alert.
            self._note_unreadable(Source("Variable", SILENCES_KEY, "silences", None), describe_error(error))
            return []
        self.spent = {
            one.silence_id for one in listed if one.until_recovered and open_incidents.isdisjoint(one.incident_ids)
        }
        return [one for one in listed if one.until > self.now and one.silence_id not in self.spent]

    def _with_silence(self, row: Row, held: dict[Any, tuple[str, ...]]) -> Row:
        if not self.silences:
            return row
        silence = max(
            (one for one in self.silences if is_silenced_by(row, one)), key=lambda one: one.until, default=None
        )
        return row._replace(silence=silence, held=held.get((row.subject, row.name, row.deadline), ()))


def is_silenced_by(row: Row, silence: Silence) -> bool:
    if silence.until_recovered:
        return not set(silence.incident_ids).isdisjoint(row.incident_ids)
    return silence.is_about(row.name, (row.dag_id, row.asset, *row.producers), row.chain, row.source.dag_id)


def _once_each(rows: Iterable[Row]) -> Iterable[Row]:
    """Several watchers can have the same SLA on one run. The row then has the incidents of them all."""
    found: dict[object, Row] = {}
    for row in rows:
        key = row.subject, row.name, row.run_id or row.started_at
        if other := found.get(key):
            worse = row if row.outcome == "missed" != other.outcome else other
            row = worse._replace(incident_ids=other.incident_ids + row.incident_ids)
        found[key] = row
    return found.values()


def _concerns(row: Row, dag_id: str | None) -> bool:
    return dag_id in (None, row.dag_id, row.source.dag_id, *row.producers, *(one.dag_id for one in row.chain if dag_id))
