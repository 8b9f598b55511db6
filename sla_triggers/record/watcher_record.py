"""The record of one watcher in one run."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime

from sla_triggers.forecast.past_runs import RunTimes
from sla_triggers.incidents.delivery import Delivery
from sla_triggers.judge.alert import identify
from sla_triggers.judge.deadline import Check, Progress
from sla_triggers.record.record import Record
from sla_triggers.spec.choices import DeliveryStatus, Event, Outcome, Reason

#: Of each SLA, those whose alerts have all been delivered.
_MOST_CLOSED_INCIDENTS = 10
_STOPPED = "the watcher stopped on an error"


@dataclass
class WatcherRecord(Record):
    #: By SLA name.
    progress: dict[str, Progress] = field(default_factory=dict)
    #: By SLA name: its miss from before the run was cleared.
    earlier_misses: dict[str, Check] = field(default_factory=dict)
    #: Kept until the run has been added to the history, or cannot be.
    run_times: RunTimes | None = None
    #: How many things earlier watchers had left in the backlog when this one began. None until that is known.
    backlog_size: int | None = None
    #: When nothing was left to judge.
    closed_at: datetime | None = None
    #: When the DAG's next run is due, as a worker last found.
    next_run_at: datetime | None = None
    has_had_triggerer: bool = False
    #: When a worker first found that no triggerer was watching any more.
    unwatched_since: datetime | None = None
    #: People have been warned of that.
    warned_of_triggerer: bool = False

    @property
    def closed(self) -> bool:
        return self.run_times is None and all(sla.closed for sla in self.progress.values())

    @property
    def missed(self) -> bool | None:
        return True if self.earlier_misses else super().missed

    def outcomes(self) -> list[Outcome]:
        return [sla.worst.outcome for sla in self.progress.values()]

    def reported(self, name: str) -> Check:
        """Return the check that reports show for an SLA. A rerun that is in time does not undo a miss."""
        check = self.progress[name].worst
        return check if check.outcome == Outcome.MISSED else self.earlier_misses.get(name, check)

    def position_of(self, delivery: Delivery) -> int:
        is_own = not delivery.inherited and delivery.alert.incident_id not in self.repaired
        return list(self.progress).index(delivery.alert.name) if is_own else super().position_of(delivery)

    def lapsed_warnings(self) -> set[str]:
        """
        Return the own incident ids of the warnings whose checks have closed.

        After an error nothing is known of the work, so its warning stays open: a recovery would read as good news.
        """
        if not (lapsed := set(self.at_risk())):
            return lapsed
        for name, sla in self.progress.items():
            still_open = (key for key, check in sla.checks.items() if not check.closed or check.reason == _STOPPED)
            lapsed -= {identify(self.run, name, key) for key in still_open}
        return lapsed

    @property
    def hands_on_what_is_held(self) -> bool:
        return self.closed

    def drop_old_incidents(self) -> None:
        """Keep the record small, however many of an SLA's tasks are late one after another."""
        unsettled = {
            one.alert.incident_id for one in self.deliveries if one.inherited or one.status != DeliveryStatus.DELIVERED
        }
        closed: dict[str, list[str]] = defaultdict(list)
        for one in self.alerts:
            is_own = one.incident_id not in self.repaired and one.reason != Reason.UNVERIFIED
            if one.event == Event.RECOVERY and is_own and one.incident_id not in unsettled:
                closed[one.name].append(one.incident_id)
        if old := {one for own in closed.values() for one in own[:-_MOST_CLOSED_INCIDENTS]}:
            self.alerts = [one for one in self.alerts if one.incident_id not in old]
            self.deliveries = [one for one in self.deliveries if one.alert.incident_id not in old]
            self.deliveries_changed()

    def abandon(self, error: str) -> None:
        """Stop judging, after an error that another look would only repeat."""
        self.add_error(error)
        self.run_times = None
        for name, sla in self.progress.items():
            checks = {
                key: check.but(outcome=Outcome.UNKNOWN, reason=_STOPPED, closed=True)
                if check.outcome == Outcome.PENDING
                else check.but(closed=True)
                for key, check in sla.checks.items()
            }
            self.progress[name] = sla.but(checks=checks, unstarted=())

    def replaces(self, stored: Record | None) -> bool:
        """Whether this record, from the DAG's failure callback, is later than the one in the XCom."""
        return not stored or (stored.run.started_at, stored.ended) < (self.run.started_at, True)
