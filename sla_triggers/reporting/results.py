"""
The results of a period: the one query behind the page, the API, CSV and HTML.

Each deadline is counted from exactly one place:

- A watcher's is in the record of its run, which is an XCom.
- A monitor's is in its daily results: in full if it raised a miss, and otherwise in a tally.
- What a monitor recorded before format 4 is only in the XComs of its runs.

The XComs of a monitor's runs also have its tallied deadlines one by one, until they are cleared or cleaned up. Those
are read only to list deadlines, and for a day in the middle of which the period begins or ends.
"""

from __future__ import annotations

import itertools
from collections.abc import Generator, Iterable, Iterator
from datetime import datetime
from functools import cached_property
from operator import attrgetter
from typing import Any

from sla_triggers.record.monitor_results import MonitorResults
from sla_triggers.reporting.monitors import StoredResults
from sla_triggers.reporting.notes import NotedMisses, read_notes
from sla_triggers.reporting.period import Period
from sla_triggers.reporting.records import UnreadableRecords, decoded, select_records
from sla_triggers.reporting.result_rows import Entry, TalliedDays, misses_of, tallies_of
from sla_triggers.reporting.rows import Row, Source, rows_of
from sla_triggers.reporting.visibility import Visibility
from sla_triggers.reporting.xcom_results import ListedDays, XComResults
from sla_triggers.spec.plan import MONITOR_TASK_ID

_MOST_LATEST_DEADLINES = 100_000


class Results:
    """
    What one user may see of the results in a period.

    :param dag_id: Only the results of this DAG and of the assets that it produces, or of this monitor.
    """

    def __init__(self, period: Period, visibility: Visibility, now: datetime, dag_id: str | None = None) -> None:
        self._period, self._visibility, self._now, self._dag_id = period, visibility, now, dag_id
        self.unreadable = UnreadableRecords()
        self._stored = StoredResults(now, self._on_unreadable)
        #: By position, the run whose rows begin there. The next page of ``rows`` need not read what comes before.
        self._resume_points = {0: 0}
        #: By run of a monitor, how many of the tallied results have been listed.
        self._listed_of_tallies: dict[int, int] = {}

    def of_period(self, period: Period) -> Results:
        """Return the results of another period, without reading again what is the same for both."""
        other = Results(period, self._visibility, self._now, self._dag_id)
        other._stored, other._noted_misses = self._stored, self._noted_misses
        return other

    def entries(self) -> Iterator[Entry]:
        """Yield every result once, as a row or in a tally. A row that is not ``is_counted`` has only deliveries."""
        yield from self._monitors_misses
        yield from self._undelivered_of_no_miss()
        yield from self._tallies()
        yield from self._rows_in_xcoms({name: monitor.split_days for name, monitor in self._monitors.items()})

    def rows(self, offset: int = 0) -> Generator[Row, None, None]:
        """Yield the results one by one: the misses of monitors, and then the rest, oldest run first."""
        yield from self._monitors_misses[offset:]
        offset = max(offset - len(self._monitors_misses), 0)
        position = max(start for start in self._resume_points if start <= offset)
        days = {name: [*monitor.whole_days, *monitor.split_days] for name, monitor in self._monitors.items()}
        for dag_run_id, all_rows in self._xcoms.runs(days, first_run=self._resume_points[position]):
            if position <= offset:
                self._resume_points = {0: 0, position: dag_run_id}
            rows = self._listed(dag_run_id, all_rows)
            yield from rows[max(offset - position, 0) :]
            position += len(rows)

    def latest_rows(self) -> Iterator[Row]:
        """Like ``rows``, but quick: of a busy monitor's deadlines that raised no miss, it has only the latest days."""
        days = {}
        for name, monitor in self._monitors.items():
            newest_first = sorted([*monitor.whole_days, *monitor.split_days], reverse=True)
            counts = itertools.accumulate(map(monitor.count_on, newest_first))
            days[name] = newest_first[: 1 + sum(count < _MOST_LATEST_DEADLINES for count in counts)]
        yield from self._monitors_misses
        for dag_run_id, rows in self._xcoms.runs(days):
            yield from self._listed(dag_run_id, rows)

    def misses(self) -> Iterator[Row]:
        """Yield the results that raised a miss, including those that were repaired in time."""
        rows = itertools.chain(self._monitors_misses, self._rows_in_xcoms({}, only_misses=True))
        return (row for row in rows if row.is_counted and row.has_raised_a_miss)

    def only_tallied(self) -> int:
        """Return how many tallied results have no row any more. Call this after reading ``rows`` to its end."""
        tallied = sum(tally.met + tally.unknown + tally.void for _, days in self._tallies() for tally in days.values())
        return max(tallied - sum(self._listed_of_tallies.values()), 0)

    # Rights, and what people have said.

    def _on_unreadable(self, source: Source, error: str) -> None:
        """A Variable can hold anyone's results, and its key names no DAG, so everyone is told of it."""
        is_wanted = self._dag_id in (None, source.dag_id) and self._visibility.may_read(source.dag_id)
        if is_wanted or source.is_variable:
            self.unreadable.add(source, error)

    def _is_shown(self, row: Row) -> bool:
        if self._dag_id is None:
            return self._visibility.shows(row)
        is_about_dag = self._dag_id in (row.dag_id, row.source.dag_id, *row.producers)
        # Nobody has a right to a deleted DAG, so a user who may read every DAG counts as having it.
        may_read_dag = self._visibility.sees_all or self._visibility.may_read(self._dag_id)
        return is_about_dag and may_read_dag and self._visibility.shows(row)

    @cached_property
    def _noted_misses(self) -> NotedMisses:
        return NotedMisses(read_notes(self._on_unreadable), self._visibility)

    def _as_shown(self, rows: Iterable[Row]) -> list[Row]:
        shown = (row for row in rows if self._period.includes(row.due_at) and self._is_shown(row))
        noted = (self._noted_misses.with_notes(row) if row.has_raised_a_miss else row for row in shown)
        return list(map(self._visibility.masked_row, noted))

    # The daily results of monitors.

    @cached_property
    def _monitors(self) -> dict[str, MonitorResults]:
        return self._stored.of_period(self._period)

    def _tallies(self) -> Iterator[TalliedDays]:
        for monitor in self._monitors.values():
            for row, tallies in tallies_of(monitor):
                if self._is_shown(row):
                    yield TalliedDays(self._visibility.masked_row(row), tallies)

    @cached_property
    def _monitors_misses(self) -> list[Row]:
        rows = (row for monitor in self._monitors.values() for row in misses_of(monitor))
        return self._as_shown(map(self._with_undelivered, sorted(rows, key=attrgetter("due_at"))))

    def _with_undelivered(self, row: Row) -> Row:
        with_failures = self._undelivered.get(row.deadline_key) if self._undelivered and row.is_from_monitor else None
        return row._replace(undelivered=with_failures.undelivered) if with_failures else row

    def _undelivered_of_no_miss(self) -> list[Row]:
        """Return rows that count for nothing, for the monitors' other undelivered alerts, such as warnings."""
        missed = {
            row.deadline_key for monitor in self._monitors.values() if self._undelivered for row in misses_of(monitor)
        }
        others = (row for key, row in self._undelivered.items() if key not in missed)
        return self._as_shown(row._replace(is_counted=False, outcome="void", repaired=False) for row in others)

    @cached_property
    def _undelivered(self) -> dict[object, Row]:
        """A monitor's run that leaves an alert undelivered does not succeed, so few runs have to be read."""

        def condition(xcom: Any, state: Any) -> Any:
            is_unsettled = (state == "deferred") | ((state != "success") & (xcom.c.timestamp >= self._period.since))
            return (xcom.c.task_id == MONITOR_TASK_ID) & is_unsettled

        records = decoded(select_records(condition), lambda *_: None)  # The other read lists what is unreadable.
        rows = (row for raw, stored in records for row in rows_of(stored, raw.source))
        return {row.deadline_key: row for row in rows if row.undelivered}

    def _rows_in_xcoms(self, days: ListedDays, *, only_misses: bool = False) -> Iterator[Row]:
        return (row for _, rows in self._xcoms.runs(days, only_misses=only_misses) for row in self._as_shown(rows))

    def _listed(self, dag_run_id: int, all_rows: Iterable[Row]) -> list[Row]:
        rows = self._as_shown(map(self._with_undelivered, all_rows))
        if rows and (monitor := self._monitors.get(rows[0].source.dag_id)):
            whole_days = set(monitor.whole_days)
            self._listed_of_tallies[dag_run_id] = sum(
                row.is_tallied and row.due_at.date() in whole_days for row in rows
            )
        return rows

    @cached_property
    def _xcoms(self) -> XComResults:
        dag_ids = self._visibility.readable if self._dag_id is None else {self._dag_id}
        return XComResults(self._period, self._monitors, dag_ids, self._on_unreadable)
