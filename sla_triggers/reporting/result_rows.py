"""Results as rows, whether a watcher's record has them, a monitor's daily results, or the XComs of a monitor's run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import date, timedelta
from typing import Any, NamedTuple, TypeAlias

from msgspec.structs import replace

from sla_triggers.judge.deadline import Deadline, DeadlineKey, Subject
from sla_triggers.judge.exact_results import WatchedWork
from sla_triggers.judge.result import Result, result_id
from sla_triggers.record.daily_results import Tally, due_at_of
from sla_triggers.record.monitor_results import MonitorResults
from sla_triggers.record.notes import Excuse
from sla_triggers.record.report import Report, StoredSla
from sla_triggers.reporting.rows import Row, Source, row_of, row_of_watcher
from sla_triggers.spec.plan import MONITOR_TASK_ID

#: When several watchers have the same SLA in one run, the outcome that comes first here is the one that counts.
_PRECEDENCE = ("missed", "met", "pending", "unknown", "void")


class TalliedDays(NamedTuple):
    """The deadlines of one SLA of a monitor that raised no miss, as a tally for each day."""

    #: This row names the SLA and has its labels. It stands for no deadline.
    row: Row
    #: The oldest day comes first.
    tallies: dict[date, Tally]


#: What a report adds up. Each deadline is in exactly one entry.
Entry: TypeAlias = Row | TalliedDays


def row_of_entry(entry: Entry) -> Row:
    return entry.row if isinstance(entry, TalliedDays) else entry


def _fields_of_miss(result: Result) -> dict[str, Any]:
    if not result.has_raised_a_miss:
        return {}
    return {
        "chain": (result.cause,) if result.cause else (),
        "incident_ids": result.incident_ids,
        "excuse": Excuse(result.excuse) if result.excuse and not result.repaired else None,
    }


def monitors_row(result: Result, source: Source, *, is_tallied: bool = False) -> Row:
    started_at = result.counted_from or due_at_of(result)
    dag_id = result.dag_id or source.dag_id
    return row_of(result, dag_id, result.run_id, started_at, source, is_tallied=is_tallied, **_fields_of_miss(result))


def entries_of(monitor: MonitorResults) -> list[Entry]:
    return [*misses_of(monitor), *tallies_of(monitor)]


def misses_of(monitor: MonitorResults) -> list[Row]:
    source = _source_of(monitor)
    return [monitors_row(result, source) for result in monitor.misses()]


def tallies_of(monitor: MonitorResults) -> Iterator[TalliedDays]:
    source = _source_of(monitor)
    for sla, tallies in monitor.tallies():
        blank = Result(sla.name, "met", None, None, None, None, closed=True, labels=sla.labels, target=sla.target)
        blank.dag_id, blank.asset, blank.producers = sla.dag_id, sla.asset, sla.producers
        yield TalliedDays(monitors_row(blank, source), tallies)


def _source_of(monitor: MonitorResults) -> Source:
    """The daily results belong to no single run of the monitor."""
    return Source(monitor.monitor_id, "", MONITOR_TASK_ID, "deferred" if monitor.is_running else "success")


def watchers_row(result: Result, sla: StoredSla, stored: Report, source: Source) -> Row:
    return row_of_watcher(result, sla, stored, source, **_fields_of_miss(result))


def watchers_result(sla: StoredSla, stored: Report) -> Result:
    if sla.rerun and sla.rerun.finished_at and not sla.tasks:  # With tasks, their attempts show the first repair.
        return sla.after_repair(sla.rerun.finished_at, is_exact=bool(sla.rerun.finish_is_exact))
    if sla.id:
        return sla
    result = _with_id(sla, Deadline.of_run(stored.run, sla.name))
    if misses := [alert for alert in sla.alerts if alert.event == "miss"]:
        result.missed_at = misses[0].noticed_at
        result.incident_ids = tuple(dict.fromkeys(miss.incident_id for miss in misses))
    return result


def monitors_old_result(result: Result, monitor_id: str) -> Result:
    subject = Subject(str(result.asset or result.dag_id), is_asset=result.asset is not None)
    key = DeadlineKey(result.name, subject, result.counted_from or due_at_of(result), result.run_id or "")
    return _with_id(result, Deadline(key, monitor_id))


def _with_id(old: Result, deadline: Deadline) -> Result:
    """Formats 1 to 3 stored no id, and called work that was repaired in time missed."""
    result = replace(old, id=result_id(deadline))
    if result.outcome == "missed" and result.finished_at:
        return result.with_finish(result.finished_at, is_exact=bool(result.finish_is_exact))
    return result


def work_of(sla: StoredSla, stored: Report) -> WatchedWork:
    has_lost_first_result = stored.run.cleared and sla.rerun is None
    return WatchedWork(
        task_ids=sla.tasks,
        until=sla.until,
        task_limit=timedelta(seconds=sla.task_limit) if sla.task_limit else None,
        watcher_id=stored.run.watcher_id,
        rerun_started_at=stored.run.started_at if has_lost_first_result else None,
        follows_run_start=sla.follows_run_start,
    )


def once_for_each_sla(rows_of_one_run: Iterable[Row]) -> list[Row]:
    """Several watchers can have the same SLA, and the run must still count once. No undelivered alert is left out."""
    by_name: dict[str, Row] = {}
    for row in rows_of_one_run:
        if other := by_name.get(row.name):
            worse = min(other, row, key=lambda row: _PRECEDENCE.index(row.outcome))
            row = worse._replace(undelivered=other.undelivered + row.undelivered)
        by_name[row.name] = row
    return list(by_name.values())
