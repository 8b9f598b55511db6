"""When a watcher must look, and when Airflow should wake it if no trigger does."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta

from sla_triggers.core.plan import Plan
from sla_triggers.core.progress import Case, Progress
from sla_triggers.core.words import Outcome

#: Airflow can fail a task that resumes while the worker process that deferred it is still exiting.
SHORTEST_DEFERRAL = timedelta(seconds=10)
#: How long after a deadline the deferral times out. The scheduler notices within 15 s, with no triggerer.
TIMEOUT_SLACK = timedelta(seconds=65)
#: A trigger returns to a worker this long before its timeout, so a timeout means that nothing was looking.
HAND_BACK_MARGIN = timedelta(seconds=10)
#: How often a watcher with no working trigger looks from a worker.
UNATTENDED_INTERVAL = timedelta(minutes=3)


def earliest_resume(deferred_at: datetime | None, now: datetime) -> datetime:
    return deferred_at + SHORTEST_DEFERRAL if deferred_at else now


def next_look(plan: Plan, progress: Mapping[str, Progress]) -> datetime | None:
    return min((moment for sla, case in _open(progress) for moment in _looks(plan, sla, case)), default=None)


def deferral_timeout(plan: Plan, progress: Mapping[str, Progress], now: datetime) -> timedelta:
    moments: list[datetime] = []
    for sla, case in _open(progress):
        if case.outcome == Outcome.PENDING:
            moments += _moments(plan, sla, case)
            if sla.limit and not case.clocks:
                moments.append(now + sla.limit)
    # A worker is needed at the next deadline anyway, unless the triggerer can deliver everything by itself.
    self_sufficient = bool(plan.recipients) and all(recipient.path for recipient in plan.recipients)
    moment = (max if self_sufficient else min)(moments) if moments else next_look(plan, progress) or now
    return max(moment - now, timedelta(0)) + TIMEOUT_SLACK


def _open(progress: Mapping[str, Progress]) -> Iterator[tuple[Progress, Case]]:
    return ((sla, case) for sla in progress.values() for case in sla.cases.values() if not case.closed)


def _looks(plan: Plan, sla: Progress, case: Case) -> Iterable[datetime]:
    moments, looked_at = _moments(plan, sla, case), case.looked_at
    if case.skips_trusted_at and looked_at:  # Such a case can stay pending past a deadline that has had its look.
        return [moment for moment in (*moments, case.skips_trusted_at) if moment > looked_at]
    return moments


def _moments(plan: Plan, sla: Progress, case: Case) -> Iterator[datetime]:
    if case.missed_at:
        yield case.missed_at + plan.options.recovery_timeout
    elif case.deadline:
        yield case.deadline
        if sla.warn_before and not case.warned:
            yield case.deadline - sla.warn_before
