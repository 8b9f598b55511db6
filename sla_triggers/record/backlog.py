"""What a DAG's watchers leave to its later ones."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from sla_triggers.facts.snapshot import Run, WatcherKey
from sla_triggers.incidents.silence import Silence
from sla_triggers.judge.alert import SlaAlert
from sla_triggers.judge.deadline import Progress
from sla_triggers.spec.plan import Plan


@dataclass(frozen=True)
class OpenIncident:
    """A miss that was still open when its watcher ended, with all that another needs to send its recovery."""

    #: Of that one SLA, as it was.
    plan: Plan
    #: The SLA's place in its watcher's list.
    position: int
    run: Run
    #: Only the check that was missed.
    progress: Progress
    incident_id: str
    #: The run whose watcher is sending the recovery, and since when.
    claimed_by: str | None = None
    claimed_at: datetime | None = None

    @property
    def dag_id(self) -> str:
        return self.plan.companion_of.dag_id if self.plan.companion_of else self.run.dag_id

    @property
    def missed_at(self) -> datetime:
        return self.progress.worst.missed_at or self.run.started_at


class DeliveryRef(NamedTuple):
    """A delivery in the record of some run."""

    run_id: str
    alert_id: str
    callback: str


class Undelivered(NamedTuple):
    """An alert that one callback had not taken when its watcher ended."""

    ref: DeliveryRef
    alert: SlaAlert
    #: The run that the alert is about, and its SLA's place in the watcher's list.
    run: Run
    position: int
    #: The labels of all the callbacks that the alert was meant for.
    meant_for: frozenset[str]
    #: The run whose watcher has taken it on.
    sent_by: str | None = None
    #: The silence that was holding it.
    silence: Silence | None = None
    #: Its attempts during which the worker died.
    interruptions: int = 0


class Inherited(NamedTuple):
    """What a delivery stands for, when it is sent for earlier watchers."""

    run: Run
    position: int
    #: Emptied once the backlog and those runs' records show it as delivered.
    refs: tuple[DeliveryRef, ...]


class PastMiss(NamedTuple):
    """Kept in case the run is cleared, when Airflow can delete the record that has it."""

    watcher: WatcherKey
    sla: str
    reason: str | None
    deadline: datetime | None


class UnfinishedRecord(NamedTuple):
    """A record with an alert in it, whose watcher may be ended by someone else before it can hand anything on."""

    watcher: WatcherKey
    noted_at: datetime
    #: The record as the DAG's failure callback left it, since that cannot write XComs.
    report: dict[str, Any] | None = None


@dataclass(frozen=True)
class Backlog:
    incidents: tuple[OpenIncident, ...] = ()
    undelivered: tuple[Undelivered, ...] = ()
    misses: tuple[PastMiss, ...] = ()
    unfinished: tuple[UnfinishedRecord, ...] = ()

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def of(self, run: Run) -> Backlog:
        """Return the part that one watcher task has left, over all its runs."""

        def is_own(watcher: WatcherKey) -> bool:
            return (watcher.dag_id, watcher.task_id) == (run.dag_id, run.watcher_id)

        return Backlog(
            tuple(one for one in self.incidents if is_own(one.run.watcher)),
            tuple(one for one in self.undelivered if is_own(one.run.watcher)),
            tuple(one for one in self.misses if is_own(one.watcher)),
            tuple(one for one in self.unfinished if is_own(one.watcher)),
        )

    def report_of(self, watcher: WatcherKey) -> dict[str, Any] | None:
        return next((one.report for one in self.unfinished if one.watcher == watcher), None)


class RestartedBacklog(Backlog):
    """A backlog that has just taken the place of a damaged one."""
