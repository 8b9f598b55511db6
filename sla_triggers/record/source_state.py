"""The parts of a record that only a watcher uses, or only a monitor: what each needs to find its evidence."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, datetime

from sla_triggers.forecast.past_runs import RunTimes
from sla_triggers.incidents.streaks import Streak
from sla_triggers.judge.deadline import DeadlineKey, Subject
from sla_triggers.judge.result import Result
from sla_triggers.record.daily_results import Batch, BatchId, Repair
from sla_triggers.spec.plan import Plan, Rule

#: One run of a monitor has at most this many batches of results. Each is an XCom, and reports ask for them by name.
MOST_BATCHES = 60
_FEW_RESULTS, _LARGEST_BATCH = 100, 5_000


@dataclass(slots=True)
class WatcherState:
    #: By SLA name, the results from before the run was cleared. Reports show these, whatever the rerun does.
    earlier_results: dict[str, Result] = field(default_factory=dict)
    #: The times of this run's tasks, until the run has been added to the history or cannot be.
    run_times: RunTimes | None = None
    #: How many things earlier watchers had left in the backlog when this one began. None until that has been read.
    backlog_size: int | None = None
    #: When nothing was left to judge.
    closed_at: datetime | None = None
    #: When the DAG's next run is due, as a worker last found.
    next_run_at: datetime | None = None
    has_had_triggerer: bool = False
    #: When a worker first found that no triggerer was running the watcher any more.
    unwatched_since: datetime | None = None
    #: True once people have been warned that no triggerer runs the watcher. They are warned only once in a run.
    warned_of_triggerer: bool = False


@dataclass(slots=True)
class FilingState:
    """How far a monitor has got with adding its results to its daily results."""

    #: When this record first looked. The results of the monitor's later runs are all in the daily results.
    began_at: datetime | None = None
    #: The number of the batch that takes new results, and when it began to.
    open_number: int = 1
    opened_at: datetime | None = None
    #: The daily results up to this day have been deleted for their age.
    deleted_until: date | None = None
    #: By number, the batches that have not been added yet.
    batches: dict[int, Batch] = field(default_factory=dict)

    def add(self, results: Sequence[Result], repairs: Sequence[Repair], now: datetime) -> None:
        self.began_at = self.began_at or now
        if results or repairs:
            self.opened_at = self.opened_at or now
            batch = self.batches.setdefault(self.open_number, Batch())
            batch.results += results
            batch.repairs += repairs

    def batch_id(self, number: int) -> BatchId:
        return BatchId(self.began_at.isoformat() if self.began_at else "", number)


@dataclass(slots=True)
class MonitorState:
    #: All that happened before this moment has been judged.
    read_until: datetime | None = None
    #: The SLAs by name, including those that an edit has removed while they still have a deadline or an incident.
    rules: dict[str, Rule] = field(default_factory=dict)
    #: When each SLA first covered each of its DAGs or assets. Nothing that was due before then is judged.
    first_seen: dict[tuple[str, Subject], datetime] = field(default_factory=dict)
    #: The SLAs with ``if_paused="ignore"``, each with a DAG or an asset of which it asks nothing for now.
    paused: list[tuple[str, Subject]] = field(default_factory=list)
    #: The misses in a row of the SLAs that have ``alert_after``.
    streaks: tuple[Streak, ...] = ()
    #: The owners and teams for which gauges are being sent, each with the last time that one was above zero.
    gauged_teams: list[tuple[str, str, datetime]] = field(default_factory=list)
    #: The run id and the time of each closed deadline whose run can still be read again, so that none is judged twice.
    decided: dict[DeadlineKey, tuple[str, datetime]] = field(default_factory=dict)
    #: For each SLA with a long queue in a paused DAG, the latest of the late runs that the monitor no longer follows.
    queue_given_up_until: tuple[DeadlineKey, ...] = ()
    #: The last plan that loaded, without its rules, and the names of those rules.
    settings: Plan | None = None
    sla_names: tuple[str, ...] = ()
    #: The digest of the last edit for which a run has ended early, and how many runs have.
    last_edit: tuple[str, int] = ("", 0)
    #: The stored state was damaged, so this record has begun afresh, and people are yet to be told.
    was_damaged: bool = False
    filing: FilingState = field(default_factory=FilingState)

    # The fields below are about the monitor's present run.
    is_over: bool = False
    #: The results that are in no batch yet.
    results: list[Result] = field(default_factory=list)
    #: How many batches of results there are, and the count of their results by outcome.
    batches: int = 0
    batched_outcomes: dict[str, int] = field(default_factory=dict)
    unsaved_batches: dict[int, list[Result]] = field(default_factory=dict)

    def move_results_to_batches(self) -> None:
        """Results never change, so once there are many they are written by themselves, and then let go."""
        while len(self.results) > _FEW_RESULTS and self.batches < MOST_BATCHES:
            batch, self.results = self.results[:_LARGEST_BATCH], self.results[_LARGEST_BATCH:]
            self.unsaved_batches[self.batches] = batch
            self.batches += 1
            self.batched_outcomes = dict(Counter(self.batched_outcomes) + Counter(result.outcome for result in batch))
