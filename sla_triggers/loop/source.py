"""What the loop needs from whatever supplies its deadlines and evidence: a watcher, or a monitor."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sla_triggers.loop.requests import Loaded, Request, Start, Work
from sla_triggers.record.journal import Journal
from sla_triggers.spec.plan import Plan


class Setup(NamedTuple):
    plan: Plan
    start: Start
    loaded: Loaded
    #: By SLA name: the result of each ``ResolveDeadline``, or its error in words.
    resolved: Mapping[str, Any]
    #: Queues a request that has no result, such as a line for the log.
    emit: Callable[[Request], None]
    redact: Callable[[str], str]
    now: datetime


class Source:
    """Opens the record, and adds alerts to it. This base class judges nothing, which is what a redelivery needs."""

    #: Whether it can look from a worker. One that cannot never gives up its place in the triggerer to renew it.
    looks_from_worker = True
    #: Something else has ended or restarted the task, so the loop must stop.
    is_replaced = False
    #: It cannot go on in the triggerer until it has been on a worker.
    needs_worker = False
    #: The deadline that its next look is waiting for.
    awaited_deadline: datetime | None = None

    def __init__(self, setup: Setup) -> None:
        assert setup.loaded.stored is not None
        self.journal = Journal(setup.loaded.stored, setup.plan, setup.start, setup.emit, setup.redact)
        self.journal.start_again()

    @staticmethod
    def plan_in_force(plan: Plan, loaded: Loaded) -> Plan:
        return plan

    @staticmethod
    def unresolved(plan: Plan, start: Start, loaded: Loaded) -> list[str]:
        """Name the SLAs whose deadlines must be worked out before the record can be opened."""
        return []

    def first_request(self, now: datetime, is_delivering: Callable[[], bool]) -> Request | None:
        """Return what must come before any delivery."""
        return None

    def next_request(self, now: datetime) -> Work | None:
        return None

    def hand_on(self, now: datetime, *, at_end: bool) -> Work | None:
        """Return what keeps later runs informed. The loop asks only while the record is saved."""
        return None

    def has_handed_on(self) -> bool:
        return True

    def receive(self, request: Work, result: Any, now: datetime) -> None:
        """Take the result of one of its own requests, or the exception."""

    def look_again(self) -> None:
        """A callback has returned. That can take long, and on a worker nothing was looking meanwhile."""

    def wake_times(self) -> list[datetime | None]:
        """Return when it may have a request, though no result has come."""
        return []

    def next_look_at(self) -> datetime | None:
        return None

    def longest_deferral(self, now: datetime) -> timedelta:
        """Return how long the scheduler should wait for its trigger."""
        return timedelta(0)
