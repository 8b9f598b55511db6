"""What the loop needs from the source of its deadlines and evidence, which is a watcher or a monitor."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sla_triggers.judge.set_deadline import Due
from sla_triggers.loop.requests import Loaded, Operation, Request, Start
from sla_triggers.record.handover import prepare_redelivery
from sla_triggers.record.journal import Journal, Log
from sla_triggers.record.metric_series import Metric
from sla_triggers.record.record import Record
from sla_triggers.spec.plan import Plan


class Setup(NamedTuple):
    plan: Plan
    start: Start
    loaded: Loaded
    #: By SLA name: the result of each ``ResolveDeadline``, or its error in words.
    resolved: Mapping[str, Due | str]
    emit: Callable[[Log | Metric], None]
    redact: Callable[[str], str]
    now: datetime

    def journal_of(self, record: Record) -> Journal:
        return Journal(record, self.plan, self.emit, self.redact, is_last=self.start.is_last_loop)


class Source:
    """A source opens the record, and adds deadlines and alerts to it. Most of its methods are optional."""

    journal: Journal
    #: True if this source can also read task states on a worker. A monitor cannot, so it never leaves the triggerer
    #: just to renew its deferral.
    looks_from_worker = True
    #: Something else has ended or restarted the task, so the loop must stop.
    has_lost_task = False
    #: The source cannot go on in the triggerer until it has been on a worker.
    needs_worker = False
    #: The source has found an alert that is not in the record yet, so the loop must not hand off.
    is_preparing_alerts = False
    #: The source is a monitor that expects a next run, so it has more to watch even when its record is closed.
    expects_next_run = False
    #: The moment that the source's next look is waiting for.
    awaited_deadline: datetime | None = None

    def __init__(self, setup: Setup) -> None:
        raise NotImplementedError

    @staticmethod
    def plan_in_force(plan: Plan, loaded: Loaded) -> Plan:
        return plan

    @staticmethod
    def slas_to_resolve(plan: Plan, start: Start, loaded: Loaded) -> list[str]:
        """Name the SLAs whose deadlines must be worked out before the record can be opened."""
        return []

    def request_before_deliveries(self, now: datetime, owes_an_attempt: Callable[[], bool]) -> Request | None:
        """:param owes_an_attempt: Returns True if a callback must be tried before any delivery is given up."""
        return None

    def next_request(self, now: datetime) -> Operation[Any] | None:
        return None

    def backlog_request(self, now: datetime, *, is_done: bool) -> Operation[Any] | None:
        """
        Return the next step that keeps later runs informed. The loop asks only while the record is saved.

        :param is_done: Nothing is left to judge or to deliver.
        """
        return None

    def has_finished_with_backlog(self) -> bool:
        return True

    def receive(self, request: Operation[Any], result: Any, now: datetime) -> None:
        """Take the result of one of this source's requests, or the exception."""

    def look_again(self) -> None:
        """Called after each callback, which can take long. On a worker, no task states were read meanwhile."""

    def wake_times(self) -> list[datetime | None]:
        """Return the moments at which the source may have a request, though no result has come."""
        return []

    def next_look_at(self) -> datetime | None:
        return None

    def longest_deferral(self, now: datetime) -> timedelta:
        """Return how long the scheduler should wait for the trigger."""
        return timedelta(0)


class Redelivery(Source):
    """The source of ``sla-triggers redeliver``. It judges nothing, so the loop only sends what a record still owes."""

    def __init__(self, setup: Setup) -> None:
        assert setup.loaded.stored is not None
        self.journal = setup.journal_of(setup.loaded.stored)
        prepare_redelivery(self.journal.record)
