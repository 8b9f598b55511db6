"""Sets each SLA's deadline for one run, or says why the run is not judged."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import datetime, timedelta, tzinfo
from typing import Any, TypeAlias

from sla_triggers.judge.evidence import NO_DEADLINE
from sla_triggers.judge.learning import Limits, with_limits
from sla_triggers.model.business_hours import BusinessHours, Limit
from sla_triggers.model.choices import Outcome, Since
from sla_triggers.model.durations import LONGEST, format_duration, is_template, parse_rendered_duration, zone_key
from sla_triggers.model.history import Observation
from sla_triggers.model.learned import Learned
from sla_triggers.model.masking import describe_error
from sla_triggers.model.plan import Plan, Rule
from sla_triggers.model.progress import SHARED, Case, Progress
from sla_triggers.model.record import Record
from sla_triggers.model.sla import Sla, check_warning_fits
from sla_triggers.model.snapshot import Run
from sla_triggers.model.time_of_day import (
    TimeOfDay,
    changed,
    due_at,
    falls_on_a_day_off,
    in_zone,
    listed_holidays,
    parse_deadline,
)

Due: TypeAlias = timedelta | Limit | datetime | TimeOfDay
#: By SLA name: what its template or callable gave, or the error that it raised, in words.
Resolved: TypeAlias = Mapping[str, Due | str]

_EDITED_AWAY = "it was removed from the DAG during the run"
_DAY_OFF = "the run is for a day off, and a later run has the same deadline"


def resolve(sla: Sla, dag_zone: tzinfo, render: Callable[[str], Any], context: Any) -> Due:
    if sla.within is not None:
        within = sla.within
        within = LONGEST if isinstance(within, Learned) else within  # Only its hours are asked for.
        within = within if isinstance(within, timedelta) else parse_rendered_duration("sla", render(within))
        return Limit(within, in_zone(sla.during, dag_zone)) if isinstance(sla.during, BusinessHours) else within
    given = sla.deadline
    if callable(given):
        given = given(context)
    elif is_template(given):
        given = render(str(given))
    deadline = parse_deadline(given)
    return in_zone(deadline, dag_zone) if isinstance(deadline, TimeOfDay) else deadline


def open_record(
    plan: Plan, run: Run, stored: Record | None, resolved: Resolved | None = None, redact: Callable[[str], str] = str
) -> Record:
    """Continue the stored record if it is of this start of the run, and update it for edits to the DAG."""
    if stored and _is_of(stored, run):
        record = stored
    else:
        watched = plan.companion_of.dag_id if plan.companion_of else run.dag_id
        record = Record(replace(run, cleared=run.cleared or stored is not None), watched)
        if stored:
            cases = {name: stored.reported(name) for name in stored.progress}
            record.earlier_misses = {
                name: Case(case.outcome, case.reason, case.deadline, case.finish, closed=True)
                for name, case in cases.items()
                if case.outcome == Outcome.MISSED
            }
        if plan.learned_tasks and not _why_not_judged(plan, run):
            record.observation = Observation(can_teach=not record.run.cleared)
    if record.ended:
        record.ended, record.closed_at = False, None  # Someone cleared a finished watcher.
        record.retry_undelivered()
    for name, sla in record.progress.items():
        rule = plan.by_name.get(name)
        kept = rule.tasks if rule else ()
        cases = {
            key: case if case.closed or (rule and key == SHARED) or key in kept else _dropped(case)
            for key, case in sla.cases.items()
        }
        record.progress[name] = replace(sla, cases=cases)
    for rule in plan.rules:
        if rule.name not in record.progress:
            due = (resolved or {}).get(rule.name, "only a worker can work it out, and none did")
            due = due if rule.needs_a_worker else rule.within or LONGEST
            record.progress[rule.name] = _open(plan, rule, record, due, redact)
        record.progress[rule.name] = _described(record.progress[rule.name], rule)
    return record


def open_learned(plan: Plan, record: Record, limits: Mapping[str, Limits]) -> dict[str, Progress]:
    """Open the SLAs that were waiting for these limits."""
    opened = {}
    for name, own in limits.items():
        rule, sla = plan.by_name[name], record.progress[name]
        if longest := max((one.duration for one in own.values() if one), default=None):
            sla = _open(plan, replace(rule, learned=None), record, Limit(longest, sla.during), str)
        opened[name] = _described(with_limits(sla, own), rule)
    return opened


def _described(sla: Progress, rule: Rule) -> Progress:
    return replace(sla, remind_every=rule.remind_every, labels=rule.labels, target=rule.target)


def _dropped(case: Case) -> Case:
    if case.outcome == Outcome.PENDING:
        case = replace(case, outcome=Outcome.VOID, reason=_EDITED_AWAY)
    return replace(case, closed=True)


def _open(plan: Plan, rule: Rule, record: Record, due: Due | str, redact: Callable[[str], str]) -> Progress:
    run = record.run
    if reason := _why_not_judged(plan, run):
        return Progress.ended(Outcome.VOID, reason)
    origin = run.scheduled_start
    if rule.since == Since.RUN_START or (plan.options.runs_once and run.run_type == "scheduled"):
        origin = run.started_at
    if isinstance(due, str):
        return _without_deadline(rule, record, due)
    due, during = due if isinstance(due, Limit) else (due, None)
    try:
        during = during and changed(during, holidays=listed_holidays(during.holidays, run.started_at))
        if rule.learned:
            return Progress({SHARED: Case()}, during=during, awaits_history=True)
        if isinstance(due, TimeOfDay):
            deadline = due_at(due, origin, scheduled=run.run_type == "scheduled", moved_by=run.tick_moved_by)
            if _is_for_a_day_off(due, run, deadline):
                return Progress.ended(Outcome.VOID, _DAY_OFF, deadline)
        else:
            deadline = Limit(due, during).after(origin) if isinstance(due, timedelta) else due
    except Exception as error:
        return _without_deadline(rule, record, describe_error(error, redact))

    warn_before = rule.warn_before
    if warn_before and isinstance(due, timedelta):
        try:
            check_warning_fits(warn_before, due)
        except ValueError as error:
            record.add_warning(f'SLA "{rule.name}" gives no warning in this run: {error}')
            warn_before = None
    if rule.since == Since.TASK_START and isinstance(due, timedelta):
        return Progress(dict.fromkeys(rule.tasks, Case()), due, warn_before, during=during)

    age, stale_after = run.started_at - deadline, plan.options.stale_after
    if isinstance(due, TimeOfDay) and run.run_type == "manual" and deadline <= origin:
        return Progress.ended(Outcome.VOID, "the run was triggered by hand after its deadline", deadline)
    if run.cleared and age > timedelta(0):
        return Progress.ended(Outcome.VOID, "the run was cleared, and restarted after its deadline", deadline)
    if stale_after is not None and age >= stale_after:
        reason = f"catch-up: the deadline was {format_duration(age)} old when the run started"
        return Progress.ended(Outcome.VOID, reason, deadline)
    calendar = due if isinstance(due, TimeOfDay) else during
    zone = zone_key(calendar.timezone, deadline) if calendar and calendar.timezone else None
    return Progress({SHARED: Case(deadline=deadline)}, None, warn_before, zone, rule.decisive, rule.until)


def _is_for_a_day_off(due: TimeOfDay, run: Run, deadline: datetime) -> bool:
    """Of the scheduled runs that days off move onto one deadline, only the last is owed by then."""
    if run.run_type != "scheduled" or run.next_start is None or not falls_on_a_day_off(due, run.scheduled_start):
        return False
    return due_at(due, run.next_start, scheduled=True) == deadline


def _without_deadline(rule: Rule, record: Record, error: str) -> Progress:
    record.add_error(f'SLA "{rule.name}" is not watched, because it has no deadline: {error}')
    return Progress({SHARED: Case(Outcome.UNKNOWN, f"{NO_DEADLINE}: {error}")})


def unresolved(plan: Plan, run: Run, stored: Record | None) -> list[str]:
    """Name the SLAs that ``open_record`` needs a template rendered or a callable called for."""
    known = stored.progress if stored and _is_of(stored, run) else {}
    names = [rule.name for rule in plan.rules if rule.needs_a_worker and rule.name not in known]
    return [] if _why_not_judged(plan, run) else names


def _is_of(record: Record, run: Run) -> bool:
    """Clearing a finished run gives it a new start."""
    return record.run.started_at == run.started_at


def _why_not_judged(plan: Plan, run: Run) -> str | None:
    if not plan.options.enabled:
        return "the watcher is disabled"
    if run.run_type == "backfill":
        return "the run is a backfill"
    if plan.companion_of and run.run_type != "scheduled":
        return "a companion DAG watches scheduled runs only"
    return None
