"""
A monitor's results of one day, in the form that outlives its runs: a tally for each SLA, and each miss in full.

A monitor collects its new results in numbered batches, which are part of its record. It adds a batch to the days only
once the batch has been saved, and each day notes the last batch that it has. So a crash can repeat that step, and
nothing is counted twice.
"""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from datetime import date, datetime, timedelta, timezone
from typing import NamedTuple

import msgspec
from msgspec import Struct

from sla_triggers.facts.snapshot import LONG_AGO, NEVER
from sla_triggers.judge.result import ID_LENGTH, Result
from sla_triggers.text.durations import Instant, utc
from sla_triggers.text.ids import stable_id

#: Thirteen months, so that the last month can be compared with the same month of the year before.
RESULTS_KEPT_FOR = timedelta(days=397)


class TalliedSla(Struct, frozen=True, omit_defaults=True, gc=False):
    """What the results in one tally have in common. After a change of labels, an SLA has a second tally that day."""

    name: str
    dag_id: str | None = None
    asset: str | None = None
    producers: tuple[str, ...] = ()
    labels: dict[str, str] = {}
    target: float | None = None


class Tally(Struct, array_like=True, omit_defaults=True, gc=False):
    """Counts the deadlines that raised no miss. Times are in seconds, and a lateness is negative if time was left."""

    met: int = 0
    unknown: int = 0
    void: int = 0
    #: How many of the deadlines have a finish, and the sum and the greatest of their latenesses.
    finished: int = 0
    total_lateness: float = 0
    worst: float = 0
    #: For freshness, the time that the deadlines cover.
    covered: float = 0

    def add(self, result: Result) -> None:
        self.met += result.outcome == "met"
        self.unknown += result.outcome == "unknown"
        self.void += result.outcome == "void"
        if not (result.finished_at and result.deadline):
            return
        lateness = (result.finished_at - result.deadline).total_seconds()
        self.worst = max(self.worst, lateness) if self.finished else lateness
        self.finished += 1
        self.total_lateness = round(self.total_lateness + lateness, 1)
        if result.is_freshness and result.counted_from:
            self.covered = round(self.covered + (result.finished_at - result.counted_from).total_seconds(), 1)


class Repair(NamedTuple):
    """Work that was done after its result had been recorded. A report applies it to the result, if that is a miss."""

    #: The result's id, or what ``repair_key`` or ``recovery_key`` gives.
    key: str
    finished_at: Instant
    #: The deadline of that result, or as near to it as is known.
    due_at: Instant


def repair_key(sla: str, dag_id: str | None, run_id: str | None) -> str:
    """Return the key of the rerun of a run that was cleared."""
    return stable_id(sla, dag_id, run_id)[:ID_LENGTH]


def recovery_key(result_id: str) -> str:
    """Return the key of later work that has ended the outage, and has left this result's own work undone."""
    return f"after {result_id}"


def with_repairs(result: Result, repairs: Mapping[str, datetime]) -> Result:
    if result.finished_at or not repairs:
        return result
    if recovered_at := repairs.get(recovery_key(result.id)):
        result = msgspec.structs.replace(result, recovered_at=recovered_at)
    keys = result.id, repair_key(result.name, result.dag_id, result.run_id)
    # A rerun that ended before the miss is not the one that repaired it.
    times = [repairs[key] for key in keys if repairs.get(key, LONG_AGO) > _missed_since(result)]
    return result.after_repair(min(times)) if times else result


def _missed_since(result: Result) -> datetime:
    return min(result.missed_at or NEVER, due_at_of(result))


def due_at_of(result: Result) -> datetime:
    """Return the moment under which a result is filed. Work that was skipped, for one, can have no due time."""
    return result.deadline or result.counted_from or LONG_AGO


def day_of(result: Result) -> date:
    return due_at_of(result).astimezone(timezone.utc).date()


class Batch(Struct):
    results: list[Result] = []
    repairs: list[Repair] = []

    def __len__(self) -> int:
        return len(self.results) + len(self.repairs)

    def by_day(self) -> dict[date, Batch]:
        """Days are in UTC. A result belongs to the day of its deadline, and so does its repair."""
        days = defaultdict[date, Batch](Batch)
        for result in self.results:
            days[day_of(result)].results.append(result)
        for repair in self.repairs:
            days[utc(repair.due_at).date()].repairs.append(repair)
        return days


class BatchId(NamedTuple):
    #: Stands for one record of the monitor. A record that has been lost is followed by one that counts from 1 again.
    series: str
    number: int


class DailyResults(Struct, omit_defaults=True):
    monitor_id: str
    #: By series, the number of the last batch that has been added.
    last_batches: dict[str, int] = {}
    #: Both are by a hash of the SLA, which is the same on every day.
    slas: dict[str, TalliedSla] = {}
    tallies: dict[str, Tally] = {}
    #: The earliest and the latest of the tallied deadlines.
    due_between: tuple[Instant, Instant] | None = None
    #: None of the tallied results was recorded before this moment, so a report need not read older XComs for them.
    recorded_from: Instant | None = None
    #: The ids of the times of day. One that was met early is judged again if its SLA is edited before it is due.
    times_of_day: set[str] = set()
    #: The results that raised a miss, including those that were repaired in time.
    misses: list[Result] = []
    #: True if this is not a day, but one of its pages, which has only misses.
    is_page: bool = False
    #: How many pages of earlier misses have been moved out of this day, so that it stays quick to rewrite.
    pages: int = 0
    repairs: dict[str, Instant] = {}

    def has(self, batch_id: BatchId) -> bool:
        return self.last_batches.get(batch_id.series, 0) >= batch_id.number

    def add(self, batch_id: BatchId, batch: Batch) -> None:
        """:param batch: The part of the batch that belongs to this day."""
        if self.has(batch_id):
            return
        self.last_batches[batch_id.series] = batch_id.number
        for result in batch.results:
            if result.id in self.times_of_day:
                continue
            if result.has_raised_a_miss:
                self.misses.append(result)
            else:
                self.count(result)
            if result.is_time_of_day:
                self.times_of_day.add(result.id)
        for key, finished_at, _ in batch.repairs:
            self.repairs[key] = min(finished_at, self.repairs.get(key, finished_at))

    def count(self, *results: Result) -> None:
        """Add results that raised no miss to their tally. They must all belong in the same one."""
        first = results[0]
        sla = TalliedSla(first.name, first.dag_id, first.asset, first.producers, first.labels, first.target)
        key = hashlib.sha256(msgspec.json.encode(sla, order="sorted")).hexdigest()[:ID_LENGTH]
        self.slas[key] = sla
        tally = self.tallies.setdefault(key, Tally())
        for result in results:
            tally.add(result)
        due_times = [*map(due_at_of, results), *(self.due_between or ())]
        self.due_between = min(due_times), max(due_times)
        recorded_at = min(
            min(due_at_of(result), result.finished_at or result.counted_from or NEVER) for result in results
        )
        self.recorded_from = min(recorded_at, self.recorded_from or recorded_at)
