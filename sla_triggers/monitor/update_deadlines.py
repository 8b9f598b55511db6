"""Follows the SLAs that any update can keep: freshness, and a time of day with no schedule of its own."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import date, datetime
from functools import partial
from typing import cast

from sla_triggers.facts.metadata import ACTIVE, ListEvents, ListRuns, ListRunsSince, RunInfo
from sla_triggers.facts.snapshot import LONG_AGO, NEVER, NO_RUN, Instance
from sla_triggers.forecast.limits import gaps_between, learn_limit
from sla_triggers.judge.alert import SlaAlert
from sla_triggers.judge.deadline import SHARED, Check, Deadline, DeadlineKey, Subject
from sla_triggers.judge.learning import with_limits
from sla_triggers.judge.set_deadline import with_current_settings
from sla_triggers.judge.verdict import Verdict
from sla_triggers.judge.work import WHOLE, WorkState
from sla_triggers.loop.history_keeper import RUNS_LOOKED_BACK_AT
from sla_triggers.monitor.arrivals import Arrival, arrivals_in
from sla_triggers.monitor.causes import Chain, with_cause_of_update
from sla_triggers.monitor.look import Look, due_of, own_zone
from sla_triggers.monitor.read_work import is_about_whole_runs, read_work
from sla_triggers.monitor.schedules import INSTANT, tick_range_for
from sla_triggers.monitor.upstream import Upstream
from sla_triggers.spec.business_hours import Limit
from sla_triggers.spec.choices import IfSkipped
from sla_triggers.spec.plan import Rule
from sla_triggers.spec.time_of_day import TimeOfDay, deadline_after, deadline_before, with_fields

#: The judge gets a DAG's unfinished work as a single task instance, with one of these states.
_TASK_STATE_OF_WORK = {
    WorkState.NOT_STARTED: None,
    WorkState.RUNNING: "running",
    WorkState.FAILED: "failed",
    WorkState.SKIPPED: "skipped",
}


class UpdateDeadlines:
    """The deadlines that one SLA has for one asset or DAG, for the length of one look. There is always a next one."""

    def __init__(self, look: Look, rule: Rule, subject: Subject) -> None:
        if (due := rule.time_of_day) and rule.days_off:  # There is no run, so the deadline's own day counts.
            holidays = frozenset(cast("Iterable[date]", due.holidays)) | rule.days_off.dates
            due = with_fields(due, business_days=due.business_days - rule.days_off.days, holidays=holidays)
            rule = replace(rule, time_of_day=due)
        self._look, self._catalog, self._rule, self._subject = look, look.catalog, rule, subject

    async def follow(self, known: Sequence[Deadline], *, sets_deadlines: bool) -> None:
        """:param sets_deadlines: False if the SLA is no longer about updates here, so only its misses are followed."""
        look, rule = self._look, self._rule
        to_judge = deque(await self._still_valid(known, sets_deadlines))
        arrivals: list[Arrival] = []
        if sets_deadlines and all(deadline.has_successor for deadline in to_judge):
            first, arrivals = await self._first_deadline()
            if first.key not in look.deadlines:
                to_judge.append(first)
        arrivals += await self._recent_arrivals(fresh=any(map(look.is_due, to_judge)))

        while to_judge:
            deadline, alerts, next_origin = await self._follow_deadline(to_judge.popleft(), arrivals)
            if next_origin and sets_deadlines and not deadline.has_successor:
                successor = await self._new_deadline(next_origin)
                to_judge.append(successor)
                deadline = deadline.replace(has_successor=True)
                if successor.earliest_run and successor.earliest_run < look.now:
                    arrivals += await self._past_arrivals(successor.earliest_run)
            look.keep(rule, deadline, alerts)

    # Setting deadlines.

    async def _still_valid(self, known: Sequence[Deadline], sets_deadlines: bool) -> list[Deadline]:
        """A deadline that was set before an edit, or before a new holiday, is set afresh."""
        valid = []
        for deadline in sorted(known, key=lambda deadline: deadline.key.origin):
            if not deadline.is_pending or (sets_deadlines and self._fits_the_sla(deadline)):
                valid.append(deadline)
            elif sets_deadlines and not self._rule.time_of_day:
                # The new deadline counts from the same update, as later updates may yet be unread.
                valid.append(await self._new_deadline(deadline.key.origin))
            else:
                self._look.drop(deadline)
        return valid

    def _fits_the_sla(self, deadline: Deadline) -> bool:
        rule, check = self._rule, deadline.worst
        if rule.learned or check.learned:
            return bool(rule.learned and check.learned)
        due = due_of(rule, own_zone(rule) or deadline.timezone or "UTC")
        return _due_after(due, deadline.key.origin) == check.due_at and rule.warn_before == deadline.warn_before

    async def _new_deadline(self, origin: datetime) -> Deadline:
        rule = self._rule
        zone = await self._look.zone_for(rule, self._subject)
        due = due_of(rule, zone)
        due_at = None if rule.learned else _due_after(due, origin)
        deadline = Deadline(
            DeadlineKey(rule.name, self._subject, origin),
            self._look.monitor_id,
            checks={SHARED: Check(due_at=due_at)},
            awaits_history=due_at is None,
            warn_before=rule.warn_before,
            timezone=zone,
            is_update=True,
            is_freshness=not rule.time_of_day,
        )
        if isinstance(due, TimeOfDay) and due_at:
            earliest_run = await self._look.schedules.earliest_run(self._subject, due, due_at)
            deadline = deadline.replace(earliest_run=earliest_run)
        return with_current_settings(deadline, rule)

    async def _first_deadline(self) -> tuple[Deadline, list[Arrival]]:
        """Return the deadline when the monitor first sees the subject, and the earlier updates that could keep it."""
        look = self._look
        due = due_of(self._rule, await look.zone_for(self._rule, self._subject))
        first_seen = look.first_seen[self._rule.name, self._subject]
        read_until = look.read_until or first_seen
        if isinstance(due, TimeOfDay):
            due_at = deadline_after(due, max(first_seen, read_until))
            deadline = await self._new_deadline(deadline_before(due, due_at))
            return deadline, await self._past_arrivals(deadline.earliest_run or deadline.key.origin + due.rollover)
        last_update = await self._last_update(until=NEVER) or first_seen
        if last_update > first_seen >= read_until:
            # A restart came between the first sight and now. The updates since then are judged like any others.
            last_update = await self._last_update(until=first_seen) or first_seen
        return await self._new_deadline(last_update), []

    async def _with_learned_limit(self, deadline: Deadline) -> Deadline:
        """A learned age comes from the gaps between the updates before this one."""
        rule, origin, zone = self._rule, deadline.key.origin, deadline.timezone or "UTC"
        due = due_of(rule, zone)
        assert rule.learned is not None and isinstance(due, Limit)
        # Reading the tasks of so many runs would hold the look up.
        of_whole_runs = UpdateDeadlines(self._look, replace(rule, watch=(), if_skipped=IfSkipped.MET), self._subject)
        arrivals = await of_whole_runs._past_arrivals(latest=RUNS_LOOKED_BACK_AT)
        gaps = gaps_between((arrival.at for arrival in arrivals if arrival.at <= origin), due.during)
        limit = learn_limit(rule.learned, gaps, origin, zone, "gaps")
        check = Check(due_at=Limit(limit.duration, due.during).after(origin) if limit else None)
        return with_limits(deadline.replace(checks={SHARED: check}), {SHARED: limit})

    # Judging deadlines.

    async def _follow_deadline(
        self, deadline: Deadline, arrivals: Sequence[Arrival]
    ) -> tuple[Deadline, Sequence[SlaAlert], datetime | None]:
        """Return the deadline as it now stands, its new alerts, and what the next deadline counts from, if known."""
        if deadline.awaits_history:
            deadline = await self._with_learned_limit(deadline)
        if deadline.closed:  # There is too little history for a limit, and the SLA begins afresh at the next update.
            return deadline, (), None
        arrival = await self._first_that_counts(deadline, arrivals)
        in_doubt_until = arrival.in_doubt_until if arrival else None
        if in_doubt_until or deadline.worst.skips_confirmed_at:  # Ask for a look then, or withdraw the request.
            deadline = deadline.with_shared_check(skips_confirmed_at=in_doubt_until, looked_at=self._look.now)
        if in_doubt_until:
            return deadline, (), None
        verdict = self._judge_arrival(deadline, arrival) if arrival else await self._judge_without_arrival(deadline)
        deadline = verdict.deadline.reopened()  # Any later update repairs a miss.
        if not self._rule.time_of_day:
            return deadline, verdict.alerts, arrival.at if arrival else None
        return deadline, verdict.alerts, None if deadline.is_pending else deadline.worst.due_at

    def _judge_arrival(self, deadline: Deadline, arrival: Arrival) -> Verdict:
        whole = Instance(WHOLE, state="skipped" if arrival.is_skipped else "success", end=arrival.at)
        return self._look.judge_whole(self._rule, deadline, whole, "success")

    async def _judge_without_arrival(self, deadline: Deadline) -> Verdict:
        look, rule = self._look, self._rule
        chain: Chain = ()
        whole, run_state = Instance(WHOLE, state="running"), None
        if look.is_due(deadline):
            chain = await look.diagnose(deadline, look.cause_search(deadline.key.origin).of_update(self._subject, rule))
            if rule.time_of_day and not self._subject.is_asset:
                whole, run_state = await self._unfinished_work(deadline)
                deadline = deadline.with_shared_check(has_begun=False)
        verdict = look.judge_whole(rule, deadline, whole, run_state)
        if not chain:
            return verdict
        return verdict._replace(alerts=[with_cause_of_update(alert, chain) for alert in verdict.alerts])

    async def _unfinished_work(self, deadline: Deadline) -> tuple[Instance, str | None]:
        """Return the work of a DAG that has not kept its time of day, as one piece, with the state of its run."""
        runs = await self._catalog.latest_runs(self._subject.name)
        earliest_update, earliest_run = self._earliest_update_and_run(deadline)
        states = []
        for run in runs:
            if run.state in ACTIVE or (run.run_after >= earliest_run and (run.end or NEVER) >= earliest_update):
                work = await read_work(self._catalog, self._rule, run, fresh=True)
                if work.state in _TASK_STATE_OF_WORK:
                    states.append(_TASK_STATE_OF_WORK[work.state])
        if not states:
            return Instance(WHOLE), NO_RUN
        if "running" in states or None in states:
            return Instance(WHOLE, state="running" if "running" in states else None), None
        # Until the deadline, another run may yet keep it. After the miss, one may repair it.
        if not deadline.is_pending or self._look.now < (deadline.worst.due_at or NEVER):
            return Instance(WHOLE, state="running"), None
        return Instance(WHOLE, state=states[-1]), "failed" if states[-1] == "failed" else "success"

    def _earliest_update_and_run(self, deadline: Deadline) -> tuple[datetime, datetime]:
        """Return the earliest update that counts, and the earliest moment at which its run can have been due."""
        origin, due = deadline.key.origin, due_of(self._rule, deadline.timezone or "UTC")
        if not isinstance(due, TimeOfDay):
            return origin + INSTANT, LONG_AGO
        if deadline.earliest_run:
            return deadline.earliest_run, deadline.earliest_run
        # A run that was due before this belongs to an earlier deadline, however late it ends or is run again.
        first_tick, _ = tick_range_for(due, deadline.worst.due_at or origin)
        return origin + max(due.rollover, INSTANT), first_tick + INSTANT

    async def _first_that_counts(self, deadline: Deadline, arrivals: Iterable[Arrival]) -> Arrival | None:
        earliest_update, earliest_run = self._earliest_update_and_run(deadline)
        is_current = partial(self._is_current, earliest_run, deadline.earliest_run is not None)
        for arrival in sorted(arrivals, key=lambda arrival: arrival.at):
            is_skip_after_miss = arrival.is_skipped and not deadline.is_pending  # A skip repairs nothing.
            if arrival.at < earliest_update or is_skip_after_miss:
                continue
            run = arrival.run
            if run is None:
                return arrival
            if run.run_after >= earliest_run and await Upstream(self._catalog).has_current_data(run, is_current):
                return arrival
        return None

    async def _is_current(self, earliest_run: datetime, has_schedule: bool, run: RunInfo) -> bool:
        """True if a run makes today's data. A backfill does not, nor does the rerun of an older run."""
        if run.run_type == "backfill":
            return False
        if run.run_after < earliest_run and (has_schedule or (run.start or LONG_AGO) >= earliest_run):
            return False
        if not run.is_cleared:
            return True
        later_runs = [later for later in await self._catalog.latest_runs(run.dag_id) if later.run_after > run.run_after]
        return not any(later.state == "success" and (later.end or NEVER) < (run.start or NEVER) for later in later_runs)

    # Reading updates.

    async def _last_update(self, until: datetime) -> datetime | None:
        """Return the time of the last update up to a moment."""
        if self._subject.is_asset or is_about_whole_runs(self._rule):
            arrivals = await self._past_arrivals(latest=1 if until == NEVER else RUNS_LOOKED_BACK_AT)
            return max((arrival.at for arrival in arrivals if arrival.at <= until), default=None)

        # The work can be done in a run that failed or is still going, and undone in a run that succeeded.
        runs = await self._catalog.ask_all(ListRuns(self._subject.name, RUNS_LOOKED_BACK_AT))
        latest = LONG_AGO
        for run in sorted(runs, key=lambda run: run.end or NEVER, reverse=True):
            if (run.end or NEVER) <= latest:
                break
            for arrival in await arrivals_in(self._look, self._rule, [run]):
                if latest < arrival.at <= until and not arrival.in_doubt_until:
                    latest = arrival.at
        if latest > LONG_AGO:
            return latest
        if len(runs) == RUNS_LOOKED_BACK_AT:  # The last update is older than all of these runs.
            return min(until, self._look.now, *(run.start or run.run_after for run in runs))
        return None

    async def _past_arrivals(self, since: datetime | None = None, *, latest: int = 1) -> list[Arrival]:
        """Return the updates from a moment on, or else the latest few."""
        catalog, name = self._catalog, self._subject.name
        if not self._subject.is_asset:
            query = ListRunsSince(name, since) if since else ListRuns(name, latest, only_successful=True)
            return await arrivals_in(self._look, self._rule, await catalog.ask_all(query))
        # With thousands of assets, a request for each would hold up every deadline for minutes.
        asset = catalog.assets.get(name)
        if not (asset and asset.last_update) or (since and asset.last_update < since):
            return []
        if not since and latest == 1:
            return [Arrival(asset.last_update)]
        events = await catalog.ask_all(ListEvents(asset.asset_id, since, None if since else latest))
        return [Arrival(event.at, event.run) for event in events]

    async def _recent_arrivals(self, *, fresh: bool) -> list[Arrival]:
        if self._subject.is_asset:
            return [Arrival(event.at, event.run) for event in self._catalog.events.get(self._subject.name, ())]
        return await arrivals_in(self._look, self._rule, self._catalog.runs_of(self._subject.name), fresh=fresh)


def _due_after(due: TimeOfDay | Limit, origin: datetime) -> datetime:
    return deadline_after(due, origin) if isinstance(due, TimeOfDay) else due.after(origin)
