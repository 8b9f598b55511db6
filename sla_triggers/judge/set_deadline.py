"""Sets an SLA's deadline for one run, or says why the run is not judged. A watcher and a monitor both ask here."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from datetime import date, datetime, timedelta
from typing import TypeAlias, cast

from sla_triggers.facts.snapshot import Run
from sla_triggers.judge.deadline import SHARED, Check, Progress
from sla_triggers.judge.learning import Limits, with_limits
from sla_triggers.spec.business_hours import BusinessHours, Limit, working_hours
from sla_triggers.spec.choices import Outcome, Since
from sla_triggers.spec.plan import Rule
from sla_triggers.spec.time_of_day import TimeOfDay, changed, due_at, falls_on_a_day_off
from sla_triggers.text.durations import format_duration, zone_key, zone_of

Due: TypeAlias = Limit | datetime | TimeOfDay
_DAY_OFF = "the run is for a day off, and a later run has the same deadline"


def open_sla(rule: Rule, due: Due, run: Run, void_until: datetime | None) -> Progress:
    """:param void_until: A deadline up to then had gone by before anyone was watching, so the run is catch-up."""
    if run.run_type == "backfill" and not rule.in_backfills:
        return Progress.ended(Outcome.VOID, "the run is a backfill")
    if rule.days_off and rule.days_off.holds(run.scheduled_start):
        return Progress.ended(Outcome.VOID, "the run is on one of its days off")
    during = due.during if isinstance(due, Limit) else None
    # A monitor never stops waiting, and works the hours out only for the few deadlines that are missed.
    hours = None if rule.dags else reminder_hours(rule, due, run.started_at)
    if rule.learned:
        return Progress({SHARED: Check()}, during=during, awaits_history=True)
    # A template or a learned limit can be shorter than the warning's lead, and then every run would warn.
    is_too_short = isinstance(due, Limit) and due.duration <= (rule.warn_before or timedelta(0))
    warn_before = None if is_too_short else rule.warn_before
    if rule.since == Since.TASK_START and isinstance(due, Limit):
        return Progress(
            dict.fromkeys(rule.tasks, Check()), due.duration, warn_before, during=during, reminder_hours=hours
        )
    deadline = deadline_of(due, run.started_at if rule.since == Since.RUN_START else run.scheduled_start, run)
    if reason := _why_void(due, run, deadline, void_until):
        return Progress.ended(Outcome.VOID, reason, deadline)
    calendar = due if isinstance(due, TimeOfDay) else during
    zone = zone_key(calendar.timezone, deadline) if calendar and calendar.timezone else None
    return Progress(
        {SHARED: Check(deadline=deadline)}, None, warn_before, zone, rule.decisive, rule.until, reminder_hours=hours
    )


def open_learned(rule: Rule, sla: Progress, limits: Limits, run: Run, void_until: datetime | None) -> Progress:
    """Open an SLA that was waiting for its limits."""
    if longest := max((one.duration for one in limits.values() if one), default=None):
        sla = open_sla(replace(rule, learned=None), Limit(longest, sla.during), run, void_until)
    return described(with_limits(sla, limits), rule)


def reminder_hours(rule: Rule, due: Due, around: datetime) -> BusinessHours | None:
    """Return the hours in which people are at work on a miss: the SLA's own, less its days off. None is all hours."""
    hours = working_hours(due, around)
    if days_off := rule.days_off:
        hours = hours or BusinessHours("00:00-24:00", days="mon-sun", timezone=zone_of(days_off.timezone))
        if working_days := hours.days - days_off.days:
            holidays = frozenset(cast("Iterable[date]", hours.holidays)) | days_off.dates
            hours = changed(hours, days=working_days, holidays=holidays)
    if hours and hours.opens == hours.closes and len(hours.days) == 7 and not hours.holidays:
        return None
    return hours


def described(sla: Progress, rule: Rule) -> Progress:
    """Give it those of the SLA's settings that take effect at once when they are edited."""
    return sla.but(remind_every=rule.remind_every, labels=rule.labels, target=rule.target)


def deadline_of(due: Due, origin: datetime, run: Run) -> datetime:
    if isinstance(due, TimeOfDay):
        return due_at(due, origin, scheduled=run.run_type == "scheduled", moved_by=run.tick_moved_by)
    return due.after(origin) if isinstance(due, Limit) else due


def _why_void(due: Due, run: Run, deadline: datetime, void_until: datetime | None) -> str | None:
    if isinstance(due, TimeOfDay) and _is_for_a_day_off(due, run, deadline):
        return _DAY_OFF
    if isinstance(due, TimeOfDay) and run.run_type == "manual" and deadline <= run.scheduled_start:
        return "the run was triggered by hand after its deadline"
    if run.cleared and run.started_at > deadline:
        return "the run was cleared, and restarted after its deadline"
    if void_until and deadline <= void_until:
        return f"catch-up: the deadline was {format_duration(run.started_at - deadline)} old when the run started"
    return None


def _is_for_a_day_off(due: TimeOfDay, run: Run, deadline: datetime) -> bool:
    """Of the scheduled runs that days off move onto one deadline, only the last is owed by then."""
    if run.run_type != "scheduled" or run.next_start is None or not falls_on_a_day_off(due, run.scheduled_start):
        return False
    return due_at(due, run.next_start, scheduled=True) == deadline
