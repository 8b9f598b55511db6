"""Gives an SLA's checks their learned limits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TypeAlias

from sla_triggers.forecast.limits import learn_limit, samples_of
from sla_triggers.forecast.past_runs import PastRun
from sla_triggers.judge.deadline import LEARNING, SHARED, Check, Deadline, tasks_of_check
from sla_triggers.spec.business_hours import BusinessHours
from sla_triggers.spec.choices import Outcome, Since
from sla_triggers.spec.learned import LearnedLimit
from sla_triggers.spec.plan import Rule
from sla_triggers.text.durations import ZoneKey

#: The learned limit of each check, by its key. A limit is None where there is too little history.
Limits: TypeAlias = Mapping[str, LearnedLimit | None]


def limits_for(
    rule: Rule, history: Sequence[PastRun], during: BusinessHours | None, moment: datetime, zone: ZoneKey
) -> Limits:
    learned = rule.learned
    if learned is None:  # The SLA was edited while its history was being read.
        return {}
    keys = rule.tasks if rule.since == Since.TASK_START else [SHARED]
    return {
        key: learn_limit(
            learned, samples_of(history, tasks_of_check(rule, key), rule.since, rule.until, during), moment, zone
        )
        for key in keys
    }


def with_limits(deadline: Deadline, limits: Limits) -> Deadline:
    """Give each open check its limit, if it has one. The deadline must be set from the longest limit."""
    checks = {}
    for key, check in deadline.checks.items():
        if check.closed:
            checks[key] = check
        elif limit := limits.get(key):
            # A limit within ``warn_before`` would warn in every run, so its warning is marked as already given.
            is_too_short = bool(deadline.warn_before and deadline.warn_before >= limit.duration)
            checks[key] = check.replace(learned=limit, warned=is_too_short)
        elif deadline.is_update:
            checks[key] = Check(Outcome.VOID, LEARNING, closed=True)
        else:  # The work cannot be late, but it can still fail.
            checks[key] = Check(reason=LEARNING, is_learning=True)
    return deadline.replace(checks=checks, awaits_history=False)
