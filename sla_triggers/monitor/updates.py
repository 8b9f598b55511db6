"""Follows the SLAs that any update can keep: freshness, and a time of day with no schedule of its own."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import date, datetime
from functools import partial
from typing import Any, NamedTuple, cast

from sla_triggers.facts.metadata import ACTIVE, GetRun, ListEvents, ListRuns, ListRunsSince, RunInfo
from sla_triggers.facts.snapshot import LONG_AGO, NEVER, NO_RUN, Instance
from sla_triggers.forecast.limits import gaps_between, learn_limit
from sla_triggers.judge.alert import SlaAlert
from sla_triggers.judge.deadline import SHARED, Check, Progress
from sla_triggers.judge.learning import with_limits
from sla_triggers.judge.set_deadline import described
from sla_triggers.judge.work import SKIP_CONFIRMATION, WHOLE, Work, WorkState
from sla_triggers.loop.history import RUNS_LOOKED_BACK_AT
from sla_triggers.loop.requests import Steps
from sla_triggers.monitor.causes import Chain, with_cause_of_update
from sla_triggers.monitor.look import Look, due_of, own_zone, reopened
from sla_triggers.monitor.schedules import INSTANT, ticks_leading_to
from sla_triggers.monitor.upstream import Upstream
from sla_triggers.monitor.work import is_about_whole_runs, read_work
from sla_triggers.record.monitor_record import Owed, OwedKey, Subject
from sla_triggers.spec.business_hours import Limit
from sla_triggers.spec.choices import IfSkipped
from sla_triggers.spec.plan import Rule
from sla_triggers.spec.time_of_day import TimeOfDay, changed, deadline_after, deadline_before

#: How the state of the latest run's work reads as the state of the work as one piece.
_STATES = {
    WorkState.NOT_STARTED: None,
    WorkState.RUNNING: "running",
    WorkState.FAILED: "failed",
    WorkState.SKIPPED: "skipped",
}


class Arrival(NamedTuple):
    """An update of an asset, or a run's doing of the watched work."""

    at: datetime
    #: The run that made it, where that is known.
    run: RunInfo | None = None
    #: The work was skipped, and with ``if_skipped="ignore"`` that excuses the deadline.
    is_skipped: bool = False
    #: Set if a task was skipped a moment ago. Until then, that skip could be part of marking the run failed.
    confirmed_at: datetime | None = None


class OwedUpdates:
    """What one SLA asks of one asset or DAG, for the length of one look. The next update is always owed."""

    def __init__(self, look: Look, rule: Rule, subject: Subject) -> None:
        if (due := rule.time_of_day) and (off := rule.days_off):  # There is no run, so the deadline's own day counts.
            holidays = frozenset(cast("Iterable[date]", due.holidays)) | off.dates
            rule = replace(
                rule, time_of_day=changed(due, business_days=due.business_days - off.days, holidays=holidays)
            )
        self._look, self._catalog, self._rule, self._subject = look, look.catalog, rule, subject

    def follow(self, known: Sequence[Owed], *, is_selected: bool) -> Steps[None]:
        look, rule = self._look, self._rule
        todo: deque[Owed] = deque()
        for owed in sorted(known, key=lambda one: one.key.origin):
            # What was worked out before an edit, or before a new holiday, is worked out afresh.
            if not owed.is_pending or (is_selected and self._still_fits(owed)):
                todo.append(owed)
            elif is_selected and not rule.time_of_day:  # From the same update, since later ones may yet be unread.
                todo.append((yield from self._open(owed.key.origin)))
            else:
                look.drop(owed)
        history: list[Arrival] = []
        if is_selected and all(owed.has_successor for owed in todo):
            first, history = yield from self._first()
            todo += [] if first.key in look.state.owed else [first]
        updates = history + (yield from self._recent_updates(fresh=any(look.is_due(one) for one in todo)))
        while todo:
            owed = todo.popleft()
            owed = (yield from self._with_limit(owed)) if owed.progress.awaits_history else owed
            if owed.progress.closed:  # It is still learning, and begins afresh at the next update.
                look.keep(rule, owed)
                continue
            arrival = yield from self._first_update(owed, updates)
            owed = _looking_again_at(owed, arrival.confirmed_at if arrival else None, look.now)
            if arrival and arrival.confirmed_at:
                look.keep(rule, owed)
                continue
            owed, alerts = yield from self._judge(owed, arrival)
            done_at = arrival.at if arrival else None
            origin = done_at if not rule.time_of_day else None if owed.is_pending else owed.progress.worst.deadline
            if origin and is_selected and not owed.has_successor:
                todo.append((yield from self._open(origin)))
                owed = owed.but(has_successor=True)
                if todo[-1].counts_from and todo[-1].counts_from < look.now:
                    updates += yield from self._history(todo[-1].counts_from)
            look.keep(rule, owed, alerts)

    def _judge(self, owed: Owed, arrival: Arrival | None) -> Steps[tuple[Owed, Sequence[SlaAlert]]]:
        look, rule = self._look, self._rule
        chain: Chain = ()
        whole, run_state = Instance(WHOLE, state="running"), None
        if arrival:
            whole, run_state = (
                Instance(WHOLE, state="skipped" if arrival.is_skipped else "success", end=arrival.at),
                "success",
            )
        elif look.is_due(owed):
            chain = yield from look.diagnose(owed, look.causes.of(self._subject, rule, owed.key.origin))
            if rule.time_of_day and not self._subject.is_asset:
                whole, run_state = yield from self._unfinished_work(owed)
                owed = _with_check(owed, began=False)
        owed, alerts = look.judge(rule, owed, look.evidence(rule, owed, whole, run_state))
        return reopened(owed), [with_cause_of_update(alert, chain) if chain else alert for alert in alerts]

    def _unfinished_work(self, owed: Owed) -> Steps[tuple[Instance, str | None]]:
        """Return the work of a DAG that has not kept its time of day, as one piece, with the state of its run."""
        runs = yield from self._catalog.latest_runs(self._subject.name)
        since, earliest_run = self._window(owed)
        states = []
        for run in runs:
            if run.state in ACTIVE or (run.run_after >= earliest_run and (run.end or NEVER) >= since):
                work = yield from read_work(self._catalog, self._rule, run, fresh=True)
                states += [_STATES[work.state]] if work.state in _STATES else []
        if not states:
            return Instance(WHOLE), NO_RUN
        if "running" in states or None in states:
            return Instance(WHOLE, state="running" if "running" in states else None), None
        # Until the deadline, another run may yet keep it. After the miss, one may repair it.
        if not owed.is_pending or self._look.now < (owed.progress.worst.deadline or NEVER):
            return Instance(WHOLE, state="running"), None
        return Instance(WHOLE, state=states[-1]), "failed" if states[-1] == "failed" else "success"

    def _open(self, origin: datetime) -> Steps[Owed]:
        rule = self._rule
        zone = yield from self._look.zone_for(rule, self._subject)
        due = due_of(rule, zone)
        deadline = None if rule.learned else _deadline_after(due, origin)
        progress = Progress(
            {SHARED: Check(deadline=deadline)}, None, rule.warn_before, zone, awaits_history=not deadline
        )
        owed = Owed(
            OwedKey(rule.name, self._subject, origin),
            described(progress, rule),
            is_update=True,
            is_freshness=not rule.time_of_day,
        )
        if isinstance(due, TimeOfDay) and deadline:
            return owed.but(counts_from=(yield from self._look.schedules.counts_from(self._subject, due, deadline)))
        return owed

    def _first(self) -> Steps[tuple[Owed, list[Arrival]]]:
        """Return what is owed when the monitor first sees the subject, and the earlier updates that could keep it."""
        look = self._look
        due = due_of(self._rule, (yield from look.zone_for(self._rule, self._subject)))
        first_seen = look.state.first_seen[self._rule.name, self._subject]
        if isinstance(due, TimeOfDay):
            since = max(first_seen, look.state.read_until or first_seen)
            owed = yield from self._open(deadline_before(due, deadline_after(due, since)))
            return owed, (yield from self._history(owed.counts_from or owed.key.origin + due.rollover))
        last_update = (yield from self._last_update(NEVER)) or first_seen
        if last_update > first_seen >= (look.state.read_until or first_seen):
            # A restart came between its first sight and now. The updates since then are judged like any others.
            last_update = (yield from self._last_update(first_seen)) or first_seen
        return (yield from self._open(last_update)), []

    def _last_update(self, until: datetime) -> Steps[datetime | None]:
        """Return the time of the last update up to a moment."""
        if self._subject.is_asset or is_about_whole_runs(self._rule):
            arrivals = yield from self._history(None, 1 if until == NEVER else RUNS_LOOKED_BACK_AT)
            return max((arrival.at for arrival in arrivals if arrival.at <= until), default=None)

        # The work can be done in a run that failed or is still going, and undone in a run that succeeded.
        runs = yield from self._catalog.ask_all(ListRuns(self._subject.name, RUNS_LOOKED_BACK_AT))
        latest = LONG_AGO
        for run in sorted(runs, key=lambda run: run.end or NEVER, reverse=True):
            if (run.end or NEVER) <= latest:
                break
            for arrival in (yield from arrivals_in(self._look, self._rule, [run])):
                if latest < arrival.at <= until and not arrival.confirmed_at:
                    latest = arrival.at
        if latest > LONG_AGO:
            return latest
        if len(runs) == RUNS_LOOKED_BACK_AT:  # The last update is older than all of these runs.
            return min(until, self._look.now, *(run.start or run.run_after for run in runs))
        return None

    def _window(self, owed: Owed) -> tuple[datetime, datetime]:
        """Return the earliest update that counts, and the earliest moment at which its run can have been due."""
        origin, due = owed.key.origin, due_of(self._rule, owed.progress.timezone or "UTC")
        if not isinstance(due, TimeOfDay):
            return origin + INSTANT, LONG_AGO
        since = owed.counts_from or max(origin + due.rollover, origin + INSTANT)
        # A run that was due before this belongs to an earlier deadline, however late it ends or is run again.
        floor = owed.counts_from or ticks_leading_to(due, owed.progress.worst.deadline or origin)[0] + INSTANT
        return since, floor

    def _first_update(self, owed: Owed, updates: Iterable[Arrival]) -> Steps[Arrival | None]:
        """Return the owed update, if it is among these."""
        since, floor = self._window(owed)
        is_current = partial(self._is_current, floor, owed.counts_from is not None)
        for arrival in sorted(updates, key=lambda arrival: arrival.at):
            if arrival.at < since or (arrival.is_skipped and not owed.is_pending):  # A skip repairs nothing.
                continue
            run = arrival.run
            if not run or (run.run_after >= floor and (yield from Upstream(self._catalog).began_well(run, is_current))):
                return arrival
        return None

    def _is_current(self, floor: datetime, has_schedule: bool, run: RunInfo) -> Steps[bool]:
        """Whether a run makes today's data. A backfill does not, nor does the rerun of an older run."""
        if run.run_type == "backfill" or (run.run_after < floor and (has_schedule or (run.start or LONG_AGO) >= floor)):
            return False
        later = (yield from self._catalog.latest_runs(run.dag_id)) if run.is_cleared else ()
        return not any(
            one.run_after > run.run_after and one.state == "success" and (one.end or NEVER) < (run.start or NEVER)
            for one in later
        )

    def _still_fits(self, owed: Owed) -> bool:
        rule, check = self._rule, owed.progress.worst
        if rule.learned or check.learned:
            return bool(rule.learned and check.learned)
        due = due_of(rule, own_zone(rule) or owed.progress.timezone or "UTC")
        return (_deadline_after(due, owed.key.origin), rule.warn_before) == (check.deadline, owed.progress.warn_before)

    def _with_limit(self, owed: Owed) -> Steps[Owed]:
        """A learned age comes from the gaps between the updates before this one."""
        rule, origin, zone = self._rule, owed.key.origin, owed.progress.timezone or "UTC"
        due = due_of(rule, zone)
        assert rule.learned is not None and isinstance(due, Limit)
        # Reading the tasks of so many runs would hold the look up.
        whole_runs = replace(rule, watch=(), if_skipped=IfSkipped.MET)
        updates = yield from OwedUpdates(self._look, whole_runs, self._subject)._history(None, RUNS_LOOKED_BACK_AT)
        gaps = gaps_between((one.at for one in updates if one.at <= origin), due.during)
        limit = learn_limit(rule.learned, gaps, origin, zone, "gaps")
        check = Check(deadline=limit and Limit(limit.duration, due.during).after(origin))
        return owed.but(progress=with_limits(owed.progress.but(checks={SHARED: check}), {SHARED: limit}))

    def _history(self, since: datetime | None, latest: int = 1) -> Steps[list[Arrival]]:
        """Return the updates from a moment on, or else the latest."""
        catalog, name = self._catalog, self._subject.name
        if not self._subject.is_asset:
            query = ListRunsSince(name, since) if since else ListRuns(name, latest, only_successful=True)
            return (yield from arrivals_in(self._look, self._rule, (yield from catalog.ask_all(query))))
        # With thousands of assets, a request for each would hold up every deadline for minutes.
        asset = catalog.assets.get(name)
        if not (asset and asset.last_update) or (since and asset.last_update < since):
            return []
        if not since and latest == 1:
            return [Arrival(asset.last_update)]
        events = yield from catalog.ask_all(ListEvents(asset.asset_id, since, None if since else latest))
        return [Arrival(one.at, one.run) for one in events]

    def _recent_updates(self, *, fresh: bool) -> Steps[list[Arrival]]:
        if self._subject.is_asset:
            return [Arrival(one.at, one.run) for one in self._catalog.events.get(self._subject.name, ())]
        runs = self._catalog.runs_of(self._subject.name)
        return (yield from arrivals_in(self._look, self._rule, runs, fresh=fresh))


def done(at: datetime) -> Instance:
    """Return the evidence of work that was done, as one piece."""
    return Instance(WHOLE, state="success", end=at)


def arrivals_in(look: Look, rule: Rule, runs: Iterable[RunInfo], *, fresh: bool = False) -> Steps[list[Arrival]]:
    """Return when each of these runs did the watched work, if it has."""
    arrivals = []
    for run in runs:
        if run.state in ACTIVE and not rule.watch:  # It cannot be done yet, so its tasks are not worth a request.
            continue
        work = yield from read_work(look.catalog, rule, run, fresh=fresh)
        if work.done_at and run.state in ACTIVE and _skips_in(work):
            # A timeout may have skipped the tasks since the run was read.
            run = (yield from look.catalog.ask(GetRun(*run.key))) or run
            work = yield from read_work(look.catalog, rule, run, fresh=fresh)
        is_skipped = work.state == WorkState.SKIPPED
        if work.done_at is None or (is_skipped and rule.if_skipped == IfSkipped.MISS):
            continue
        confirmed_at = max((skip.end + SKIP_CONFIRMATION for skip in _skips_in(work) if skip.end), default=LONG_AGO)
        is_in_doubt = run.state in ACTIVE and confirmed_at > look.now
        arrivals.append(Arrival(work.done_at, run, is_skipped, confirmed_at if is_in_doubt else None))
    return arrivals


def _skips_in(work: Work) -> list[Instance]:
    return [instance for instance in work.completed if instance.state == "skipped"]


def _looking_again_at(owed: Owed, moment: datetime | None, now: datetime) -> Owed:
    """Ask for a look at the moment when a skip is confirmed, or with None withdraw that."""
    if moment is None and owed.progress.worst.skips_confirmed_at is None:
        return owed
    return _with_check(owed, skips_confirmed_at=moment, looked_at=now)


def _with_check(owed: Owed, **changes: Any) -> Owed:
    return owed.but(progress=owed.progress.but(checks={SHARED: owed.progress.worst.but(**changes)}))


def _deadline_after(due: TimeOfDay | Limit, origin: datetime) -> datetime:
    return deadline_after(due, origin) if isinstance(due, TimeOfDay) else due.after(origin)
