"""Gives an SLA's cases their learned limits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import TypeAlias

from sla_triggers.forecast.limits import learn_limit, samples_of
from sla_triggers.model.business_hours import BusinessHours
from sla_triggers.model.choices import Outcome, Since
from sla_triggers.model.durations import ZoneKey
from sla_triggers.model.history import PastRun
from sla_triggers.model.learned import FEWEST_RUNS, LearnedLimit
from sla_triggers.model.plan import Plan, Rule
from sla_triggers.model.progress import SHARED, Case, Progress
from sla_triggers.model.snapshot import Run

LEARNING = f"learning: a limit needs {FEWEST_RUNS} successful runs"


#: By the key of the case; None where there is too little history.
Limits: TypeAlias = Mapping[str, LearnedLimit | None]


def awaited_limits(
    plan: Plan, run: Run, progress: Mapping[str, Progress], history: Sequence[PastRun]
) -> dict[str, Limits]:
    return {
        name: limits_for(plan.by_name[name], history, sla.during, run.scheduled_start, plan.timezone)
        for name, sla in progress.items()
        if sla.awaits_history and not sla.closed
    }


def limits_for(
    rule: Rule, history: Sequence[PastRun], during: BusinessHours | None, at: datetime, zone: ZoneKey
) -> Limits:
    learned = rule.learned
    if learned is None:  # It was edited while the history was on its way.
        return {}
    cases = {one: (one,) for one in rule.tasks} if rule.since == Since.TASK_START else {SHARED: rule.tasks}
    return {
        key: learn_limit(learned, samples_of(history, task_ids, rule.since, rule.until, during), at, zone)
        for key, task_ids in cases.items()
    }


def with_limits(sla: Progress, limits: Limits) -> Progress:
    """:param sla: Opened with the longest of the limits."""
    cases = {}
    for key, case in sla.cases.items():
        if case.closed:
            cases[key] = case
        elif limit := limits.get(key):
            # Or every run would warn.
            cases[key] = replace(
                case, learned=limit, warned=bool(sla.warn_before and sla.warn_before >= limit.duration)
            )
        else:
            cases[key] = Case(Outcome.VOID, LEARNING, closed=True)
    return replace(sla, cases=cases, awaits_history=False)
