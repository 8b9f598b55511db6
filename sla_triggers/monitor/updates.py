"""Follows the SLAs that any update can keep: freshness, and a time of day with no schedule of its own."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import date, datetime
from functools import partial
from typing import NamedTuple, cast

from sla_triggers.forecast.limits import gaps_between, learn_limit
from sla_triggers.judge.deadlines import described
from sla_triggers.judge.learning import with_limits
from sla_triggers.loop.history import RUNS_LOOKED_BACK_AT
from sla_triggers.loop.requests import Steps
from sla_triggers.model.alert import SlaAlert
from sla_triggers.model.business_hours import Limit
from sla_triggers.model.choices import CauseKind, IfSkipped, Until
from sla_triggers.model.metadata import ListEvents, ListRuns, ListRunsSince, RunInfo
from sla_triggers.model.monitor_record import Owed, OwedKey, Subject
from sla_triggers.model.plan import Rule
from sla_triggers.model.progress import SHARED, Check, Progress
from sla_triggers.model.snapshot import LONG_AGO, NEVER, NO_RUN, SUCCEEDED, UNSTARTED, Instance
from sla_triggers.model.time_of_day import TimeOfDay, changed, deadline_after, deadline_before
from sla_triggers.monitor.causes import with_cause_of_update
from sla_triggers.monitor.look import Look, due_of, own_zone, reopened
from sla_triggers.monitor.schedules import INSTANT, ticks_leading_to
from sla_triggers.monitor.upstream import Upstream

#: How the cause of a DAG that is not done by its time of day shows in its state.
_STATES = {CauseKind.FAILED: "failed", CauseKind.QUEUED: "queued"} | dict.fromkeys(
    (CauseKind.PAUSED, CauseKind.IMPORT_ERROR, CauseKind.NO_RUN), NO_RUN
)


class Arrival(NamedTuple):
    """An update of an asset, or a success of a DAG."""

    at: datetime
    #: The run that made it, where that is known.
    run: RunInfo | None = None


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
            done_at = yield from self._first_update(owed, updates)
            owed, alerts = yield from self._judge(owed, done_at)
            origin = done_at if not rule.time_of_day else None if owed.is_pending else owed.progress.worst.deadline
            if origin and is_selected and not owed.has_successor:
                todo.append((yield from self._open(origin)))
                owed = owed.but(has_successor=True)
                if todo[-1].counts_from and todo[-1].counts_from < look.now:
                    updates += yield from self._history(todo[-1].counts_from)
            look.keep(rule, owed, alerts)

    def _judge(self, owed: Owed, done_at: datetime | None) -> Steps[tuple[Owed, Sequence[SlaAlert]]]:
        look, rule = self._look, self._rule
        may_alert = not done_at and look.is_due(owed)
        chain = (
            (yield from look.diagnose(owed, look.causes.of(self._subject, rule.watch, owed.key.origin)))
            if may_alert
            else ()
        )
        state = _STATES.get(chain[-1].kind) if chain and rule.time_of_day and not self._subject.is_asset else None
        if state == "failed" and not (owed.is_pending and look.now >= (owed.progress.worst.deadline or NEVER)):
            state = None  # Until the deadline, another run may yet keep it. After the miss, one may repair it.
        if state in ("queued", NO_RUN):
            owed = owed.but(progress=owed.progress.but(checks={SHARED: owed.progress.worst.but(began=False)}))
        unfinished = Instance("", state=None if state == NO_RUN else state or "running")
        whole = done(done_at) if done_at else unfinished
        owed, alerts = look.judge(rule, owed, look.evidence(rule, owed, whole, state))
        return reopened(owed), [with_cause_of_update(alert, chain) if chain else alert for alert in alerts]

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
        last_update = max((one.at for one in (yield from self._history(None))), default=first_seen)
        if last_update > first_seen >= (look.state.read_until or first_seen):
            # A restart came between its first sight and now. The updates since then are judged like any others.
            earlier = yield from self._history(None, RUNS_LOOKED_BACK_AT)
            last_update = max((one.at for one in earlier if one.at <= first_seen), default=first_seen)
        return (yield from self._open(last_update)), []

    def _first_update(self, owed: Owed, updates: Iterable[Arrival]) -> Steps[datetime | None]:
        """Return when the owed update came, if it is among these."""
        origin, due = owed.key.origin, due_of(self._rule, owed.progress.timezone or "UTC")
        since, floor = origin + INSTANT, LONG_AGO
        if isinstance(due, TimeOfDay):
            since = owed.counts_from or max(origin + due.rollover, since)
            # A run that was due before this belongs to an earlier deadline, however late it ends or is run again.
            floor = owed.counts_from or ticks_leading_to(due, owed.progress.worst.deadline or origin)[0] + INSTANT
        for at, run in sorted((one for one in updates if one.at >= since), key=lambda one: one.at):
            is_current = partial(self._is_current, floor, owed.counts_from is not None)
            if not run or (run.run_after >= floor and (yield from Upstream(self._catalog).began_well(run, is_current))):
                return at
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
        updates = yield from OwedUpdates(self._look, replace(rule, watch=()), self._subject)._history(
            None, RUNS_LOOKED_BACK_AT
        )
        gaps = gaps_between((one.at for one in updates if one.at <= origin), due.during)
        limit = learn_limit(rule.learned, gaps, origin, zone, "gaps")
        check = Check(deadline=limit and Limit(limit.duration, due.during).after(origin))
        return owed.but(progress=with_limits(owed.progress.but(checks={SHARED: check}), {SHARED: limit}))

    def _history(self, since: datetime | None, latest: int = 1) -> Steps[list[Arrival]]:
        """Return the updates from a moment on, or else the latest."""
        catalog, name = self._catalog, self._subject.name
        if not self._subject.is_asset:
            query = ListRunsSince(name, since) if since else ListRuns(name, latest, only_successful=True)
            return (yield from updates_by(self._look, self._rule, (yield from catalog.ask_all(query))))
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
        return (
            yield from updates_by(self._look, self._rule, self._look.catalog.runs_of(self._subject.name), fresh=fresh)
        )


def done(at: datetime) -> Instance:
    """Return the evidence of work that was done, as one piece."""
    return Instance("", state="success", end=at)


def updates_by(look: Look, rule: Rule, runs: Iterable[RunInfo], *, fresh: bool = False) -> Steps[list[Arrival]]:
    """Return when each of these runs did the watched work, if it has."""
    if not rule.watch:
        return [Arrival(run.end, run) for run in runs if run.state == "success" and run.end]
    updates = []
    for run in runs:
        graph = (yield from look.catalog.graph(run.dag_id)) if run.state != "queued" else None
        watched = graph.select_any(rule.watch)[0] if graph else set()
        tasks = (yield from look.catalog.tasks(run, fresh=fresh)) if watched else {}
        if at := _done_at(rule, run, [one for task_id in watched for one in tasks.get(task_id, ())]):
            updates.append(Arrival(at, run))
    return updates


def _deadline_after(due: TimeOfDay | Limit, origin: datetime) -> datetime:
    return deadline_after(due, origin) if isinstance(due, TimeOfDay) else due.after(origin)


def _done_at(rule: Rule, run: RunInfo, instances: Sequence[Instance]) -> datetime | None:
    if rule.until == Until.STARTED:
        has_started = all(one.state not in UNSTARTED for one in instances)
        return max((one.start for one in instances if one.start), default=None) if has_started else None
    states = {one.state for one in instances}
    # A run that fails skips what it had left, and that is no finished work.
    is_cut_short = "skipped" in states and run.state == "failed"
    if states - SUCCEEDED or is_cut_short or ("success" not in states and rule.if_skipped == IfSkipped.MISS):
        return None
    return max((one.end for one in instances if one.end), default=None)
