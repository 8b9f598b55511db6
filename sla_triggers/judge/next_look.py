"""When a watcher must next look, whatever its polling interval."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime

from sla_triggers.model.plan import Plan
from sla_triggers.model.progress import Case, Progress
from sla_triggers.model.snapshot import LONG_AGO


def next_look(plan: Plan, progress: Mapping[str, Progress], after: datetime = LONG_AGO) -> datetime | None:
    moments = (moment for sla, case in open_cases(progress) for moment in _looks(plan, sla, case))
    return min((moment for moment in moments if moment > after), default=None)


def open_cases(progress: Mapping[str, Progress]) -> Iterator[tuple[Progress, Case]]:
    return ((sla, case) for sla in progress.values() for case in sla.cases.values() if not case.closed)


def _looks(plan: Plan, sla: Progress, case: Case) -> Iterable[datetime]:
    moments, looked_at = due_moments(plan, sla, case), case.looked_at
    if case.skips_confirmed_at and looked_at:  # It can be pending after its deadline was looked at.
        return [moment for moment in (*moments, case.skips_confirmed_at) if moment > looked_at]
    return moments


def due_moments(plan: Plan, sla: Progress, case: Case) -> Iterator[datetime]:
    if case.missed_at:
        yield case.missed_at + plan.options.recovery_timeout
        if sla.remind_every:
            yield (case.reminded_at or case.missed_at) + sla.remind_every
    elif case.unverified_at:
        yield case.unverified_at + plan.options.recovery_timeout
    elif case.deadline:
        yield case.deadline
        if sla.warn_before and not case.warned:
            yield case.deadline - sla.warn_before
