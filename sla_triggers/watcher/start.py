"""Begins a watcher's record, or continues the stored one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import datetime, timedelta, tzinfo
from typing import Any, TypeAlias

from sla_triggers.facts.snapshot import Run
from sla_triggers.forecast.past_runs import RunTimes
from sla_triggers.judge.deadline import SHARED, Check, Progress
from sla_triggers.judge.evidence import NO_DEADLINE
from sla_triggers.judge.set_deadline import Due, described, open_sla
from sla_triggers.record.record import Record
from sla_triggers.record.watcher_record import WatcherRecord
from sla_triggers.spec.business_hours import BusinessHours, Limit
from sla_triggers.spec.choices import Outcome
from sla_triggers.spec.learned import Learned
from sla_triggers.spec.plan import Plan, Rule
from sla_triggers.spec.sla import Sla
from sla_triggers.spec.time_of_day import TimeOfDay, changed, in_zone, listed_holidays, parse_deadline
from sla_triggers.text.durations import LONGEST, is_template, parse_rendered_duration
from sla_triggers.text.masking import describe_error

#: By SLA name: what its template or callable gave, or the error that it raised, in words.
Resolved: TypeAlias = Mapping[str, Due | str]
_EDITED_AWAY = "it was removed from the DAG during the run"


def resolve(sla: Sla, dag_zone: tzinfo, render: Callable[[str], Any], context: Any) -> Due:
    if sla.within is not None:
        within = sla.within
        within = LONGEST if isinstance(within, Learned) else within  # Only its hours are asked for.
        within = within if isinstance(within, timedelta) else parse_rendered_duration("sla", render(within))
        return Limit(within, in_zone(sla.during, dag_zone)) if isinstance(sla.during, BusinessHours) else Limit(within)
    given = sla.deadline
    if callable(given):
        given = given(context)
    elif is_template(given):
        given = render(str(given))
    deadline = parse_deadline(given)
    return in_zone(deadline, dag_zone) if isinstance(deadline, TimeOfDay) else deadline


def unresolved(plan: Plan, run: Run, stored: Record | None) -> list[str]:
    """Name the SLAs that ``open_record`` needs a template rendered or a callable called for."""
    known = stored.progress if isinstance(stored, WatcherRecord) and _is_of(stored, run) else {}
    names = [rule.name for rule in plan.rules if rule.needs_a_worker and rule.name not in known]
    return [] if why_not_judged(plan, run) else names


def open_record(
    plan: Plan, run: Run, stored: Record | None, resolved: Resolved | None = None, redact: Callable[[str], str] = str
) -> WatcherRecord:
    """Continue the stored record if it is of this start of the run, and update it for edits to the DAG."""
    stored = stored if isinstance(stored, WatcherRecord) else None
    record = stored if stored and _is_of(stored, run) else _new_record(plan, run, stored)
    if record.ended:  # Someone cleared a finished watcher.
        record.ended, record.closed_at = False, None
        record.retry_undelivered()
    for name, sla in record.progress.items():
        rule = plan.by_name.get(name)
        kept = {SHARED, *rule.tasks} if rule else set()
        checks = {key: one if one.closed or key in kept else _dropped(one) for key, one in sla.in_full().checks.items()}
        record.progress[name] = sla.but(checks=checks, unstarted=())
    for rule in plan.rules:
        if rule.name not in record.progress:
            due = (resolved or {}).get(rule.name, "only a worker can work it out, and none did")
            due = due if rule.needs_a_worker else Limit(rule.within or LONGEST)
            record.progress[rule.name] = _open(plan, rule, record, due, redact)
        record.progress[rule.name] = described(record.progress[rule.name], rule)
    return record


def _new_record(plan: Plan, run: Run, earlier: WatcherRecord | None) -> WatcherRecord:
    watched = plan.companion_of.dag_id if plan.companion_of else run.dag_id
    record = WatcherRecord(replace(run, cleared=run.cleared or earlier is not None), watched)
    for name in earlier.progress if earlier else ():
        if earlier and (old := earlier.reported(name)).outcome == Outcome.MISSED:
            record.earlier_misses[name] = Check(old.outcome, old.reason, old.deadline, old.finish, closed=True)
    if plan.learned_tasks and not why_not_judged(plan, run):
        record.run_times = RunTimes(can_teach=not record.run.cleared and run.run_type != "backfill")
    return record


def _dropped(check: Check) -> Check:
    if check.outcome == Outcome.PENDING:
        check = check.but(outcome=Outcome.VOID, reason=_EDITED_AWAY)
    return check.but(closed=True)


def _open(plan: Plan, rule: Rule, record: WatcherRecord, due: Due | str, redact: Callable[[str], str]) -> Progress:
    if reason := why_not_judged(plan, record.run):
        return Progress.ended(Outcome.VOID, reason)
    try:
        if isinstance(due, Limit) and due.during:
            due = due._replace(
                during=changed(due.during, holidays=listed_holidays(due.during.holidays, record.run.started_at))
            )
        if not isinstance(due, str):
            sla = open_sla(rule, due, *timing_of(plan, record.run))
            if rule.warn_before and not (sla.warn_before or sla.awaits_history or sla.closed):
                record.add_warning(
                    f'SLA "{rule.name}" gives no warning in this run: warn_before is not shorter than it.'
                )
            return sla
    except Exception as error:
        due = describe_error(error, redact)
    record.add_error(f'SLA "{rule.name}" is not watched, because it has no deadline: {due}')
    return Progress({SHARED: Check(Outcome.UNKNOWN, f"{NO_DEADLINE}: {due}")})


def timing_of(plan: Plan, run: Run) -> tuple[Run, datetime | None]:
    """Return the run as its deadlines count from it, and the moment up to which a deadline is catch-up."""
    options = plan.options
    if options.runs_once and run.run_type == "scheduled":
        run = replace(run, scheduled_start=run.started_at)
    return run, run.started_at - options.stale_after if options.stale_after else None


def _is_of(record: Record, run: Run) -> bool:
    """Clearing a finished run gives it a new start."""
    return record.run.started_at == run.started_at


def why_not_judged(plan: Plan, run: Run) -> str | None:
    if not plan.options.enabled:
        return "the watcher is disabled"
    if run.run_type == "backfill" and not any(rule.in_backfills for rule in plan.rules):
        return "the run is a backfill"
    if plan.companion_of and run.run_type != "scheduled":
        return "a companion DAG watches scheduled runs only"
    return None
