"""Gives an SLA's checks their learned limits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TypeAlias

from sla_triggers.forecast.limits import learn_limit, samples_of
from sla_triggers.forecast.past_runs import PastRun
from sla_triggers.judge.deadline import SHARED, Check, Deadline
from sla_triggers.spec.business_hours import BusinessHours
from sla_triggers.spec.choices import Outcome, Since
from sla_triggers.spec.learned import FEWEST_RUNS, LearnedLimit
from sla_triggers.spec.plan import Rule
from sla_triggers.text.durations import ZoneKey

LEARNING = f"learning: a limit needs {FEWEST_RUNS} successful runs"


#: By the key of the check; None where there is too little history.
Limits: TypeAlias = Mapping[str, LearnedLimit | None]


def limits_for(
    rule: Rule, history: Sequence[PastRun], during: BusinessHours | None, at: datetime, zone: ZoneKey
) -> Limits:
    learned = rule.learned
    if learned is None:  # It was edited while the history was on its way.
        return {}
    checks = {one: (one,) for one in rule.tasks} if rule.since == Since.TASK_START else {SHARED: rule.tasks}
    return {
        key: learn_limit(learned, samples_of(history, task_ids, rule.since, rule.until, during), at, zone)
        for key, task_ids in checks.items()
    }


def with_limits(deadline: Deadline, limits: Limits) -> Deadline:
    """:param sla: Opened with the longest of the limits."""
    checks = {}
    for key, check in deadline.checks.items():
        if check.closed:
            checks[key] = check
        elif limit := limits.get(key):
            # Or every run would warn.
            checks[key] = check.replace(
                learned=limit, warned=bool(deadline.warn_before and deadline.warn_before >= limit.duration)
            )
        else:
            checks[key] = Check(Outcome.VOID, LEARNING, closed=True)
    return deadline.replace(checks=checks, awaits_history=False)
