"""Sets an SLA's deadline for one run, or says why the run is not judged. A watcher and a monitor both ask here."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from datetime import date, datetime, timedelta
from typing import TypeAlias, cast

from sla_triggers.facts.snapshot import LONG_AGO, Run
from sla_triggers.judge.deadline import LEARNING, SHARED, Check, Deadline
from sla_triggers.judge.learning import Limits, with_limits
from sla_triggers.spec import time_of_day
from sla_triggers.spec.business_hours import BusinessHours, Limit, working_hours
from sla_triggers.spec.choices import Outcome, Since
from sla_triggers.spec.plan import Rule
from sla_triggers.spec.time_of_day import TimeOfDay, falls_on_a_day_with_no_deadline, with_fields
from sla_triggers.text.durations import format_duration, zone_key, zone_of

#: When an SLA says that its work is due: after a duration, at a fixed moment, or at a time of day.
Due: TypeAlias = Limit | datetime | TimeOfDay

#: While an SLA has no limit yet, a run counts as catch-up if it would with a limit of this length.
_CATCH_UP_AGE = timedelta(days=1)


def set_deadline(deadline: Deadline, rule: Rule, due: Due, run: Run, void_until: datetime | None) -> Deadline:
    """
    Return the deadline with its checks.

    :param void_until: A deadline up to this moment had passed before anyone was watching, so its run is catch-up.
    """
    if run.run_type == "backfill" and not rule.in_backfills:
        return deadline.with_final_outcome(Outcome.VOID, "the run is a backfill")
    if rule.days_off and rule.days_off.includes(run.scheduled_start):
        return deadline.with_final_outcome(Outcome.VOID, "the run is on one of its days off")
    during = due.during if isinstance(due, Limit) else None
    if rule.learned:
        return deadline.replace(checks={SHARED: Check()}, during=during, awaits_history=True)

    # A template or a learned limit can be shorter than the warning's lead, and then every run would warn.
    is_too_short = isinstance(due, Limit) and due.duration <= (rule.warn_before or timedelta(0))
    deadline = deadline.replace(
        warn_before=None if is_too_short else rule.warn_before,
        # A monitor's rule has ``dags``. A monitor never stops waiting, and works out the hours only after a miss.
        reminder_hours=None if rule.dags else reminder_hours(rule, due, run.started_at),
    )
    if rule.since == Since.TASK_START and isinstance(due, Limit):
        return deadline.replace(checks=dict.fromkeys(rule.tasks, Check()), task_limit=due.duration, during=during)

    origin = run.started_at if rule.since == Since.RUN_START else run.scheduled_start
    due_at = due_time(due, origin, run)
    if reason := _why_void(due, run, due_at, void_until):
        return deadline.with_final_outcome(Outcome.VOID, reason, due_at).replace(
            decisive=rule.decisive, until=rule.until
        )
    calendar = due if isinstance(due, TimeOfDay) else during
    zone = zone_key(calendar.timezone, due_at) if calendar and calendar.timezone else None
    checks = {SHARED: Check(due_at=due_at)}
    deadline = deadline.replace(checks=checks, during=None, timezone=zone, decisive=rule.decisive, until=rule.until)
    is_watchers_limit = isinstance(due, Limit) and not rule.dags  # A monitor's results outlive a clear by themselves.
    return deadline.replace(follows_run_start=is_watchers_limit and rule.since == Since.RUN_START)


def set_learned_deadline(
    deadline: Deadline, rule: Rule, limits: Limits, run: Run, void_until: datetime | None
) -> Deadline:
    """Set a deadline that was waiting for its limits."""
    if longest := max((limit.duration for limit in limits.values() if limit), default=None):
        fixed_rule = replace(rule, learned=None)
        deadline = set_deadline(deadline, fixed_rule, Limit(longest, deadline.during), run, void_until)
    elif rule.since == Since.SCHEDULED_START and run.scheduled_start + _CATCH_UP_AGE <= (void_until or LONG_AGO):
        deadline = deadline.with_final_outcome(Outcome.VOID, LEARNING)
    else:
        deadline = deadline.replace(decisive=rule.decisive, until=rule.until)
    return with_current_settings(with_limits(deadline, limits), rule)


def reminder_hours(rule: Rule, due: Due, around: datetime) -> BusinessHours | None:
    """Return the hours in which people are at work on a miss: the SLA's own, less its days off. None is all hours."""
    hours = working_hours(due, around)
    if days_off := rule.days_off:
        hours = hours or BusinessHours("00:00-24:00", days="mon-sun", timezone=zone_of(days_off.timezone))
        if working_days := hours.days - days_off.days:
            holidays = frozenset(cast("Iterable[date]", hours.holidays)) | days_off.dates
            hours = with_fields(hours, days=working_days, holidays=holidays)
    is_always_open = hours and hours.opens == hours.closes and len(hours.days) == 7 and not hours.holidays
    return None if is_always_open else hours


def with_current_settings(deadline: Deadline, rule: Rule) -> Deadline:
    """Copy to the deadline the SLA's settings that take effect as soon as they are edited."""
    return deadline.replace(remind_every=rule.remind_every, labels=rule.labels, target=rule.target)


def due_time(due: Due, origin: datetime, run: Run) -> datetime:
    if isinstance(due, TimeOfDay):
        return time_of_day.due_at(due, origin, scheduled=run.run_type == "scheduled", moved_by=run.tick_moved_by)
    return due.after(origin) if isinstance(due, Limit) else due


def _why_void(due: Due, run: Run, due_at: datetime, void_until: datetime | None) -> str | None:
    if isinstance(due, TimeOfDay) and _leaves_its_deadline_to_a_later_run(due, run, due_at):
        if due.is_monthly:
            return "a later run has the same monthly deadline"
        return "the run is for a day off, and a later run has the same deadline"
    if isinstance(due, TimeOfDay) and run.run_type == "manual" and due_at <= run.scheduled_start:
        return "the run was triggered by hand after its deadline"
    if run.cleared and run.started_at > due_at:
        return "the run was cleared, and restarted after its deadline"
    if void_until and due_at <= void_until:
        return f"catch-up: the deadline was {format_duration(run.started_at - due_at)} old when the run started"
    return None


def _leaves_its_deadline_to_a_later_run(due: TimeOfDay, run: Run, due_at: datetime) -> bool:
    """Days off, or a day of the month, can give several days' runs one deadline. Only the last run is judged."""
    if (
        run.run_type != "scheduled"
        or run.next_start is None
        or not falls_on_a_day_with_no_deadline(due, run.scheduled_start)
    ):
        return False
    return time_of_day.due_at(due, run.next_start, scheduled=True) == due_at
