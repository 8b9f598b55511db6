"""Follows the SLAs on the age of the last update."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from sla_triggers.facts.snapshot import NEVER, Instance
from sla_triggers.forecast.limits import gaps_between, learn_limit, limit_over_weekly_pause, same_time_in_past_weeks
from sla_triggers.judge.cause import Chain
from sla_triggers.judge.deadline import SHARED, Check, Deadline, DeadlineKey, Subject
from sla_triggers.judge.learning import with_limits
from sla_triggers.judge.needs import Needs
from sla_triggers.judge.set_deadline import with_current_settings
from sla_triggers.judge.verdict import Verdict
from sla_triggers.judge.work import WHOLE
from sla_triggers.loop.history_keeper import RUNS_LOOKED_BACK_AT
from sla_triggers.monitor.arrivals import Arrival
from sla_triggers.monitor.causes import with_cause_of_update
from sla_triggers.monitor.data_times import DataTimes
from sla_triggers.monitor.lineage import NO_LINEAGE
from sla_triggers.monitor.look import Look, due_of, own_zone
from sla_triggers.monitor.schedules import INSTANT
from sla_triggers.monitor.updates import Updates, first_that_counts, judge_arrival, with_doubt_noted
from sla_triggers.spec.business_hours import Limit
from sla_triggers.spec.choices import IfSkipped
from sla_triggers.spec.learned import LearnedLimit
from sla_triggers.spec.plan import Rule
from sla_triggers.text.durations import ZoneKey


class FreshnessDeadlines:
    """The deadlines that one SLA has for one asset or DAG, for the length of one look. Each update sets the next."""

    def __init__(self, look: Look, rule: Rule, subject: Subject) -> None:
        self._look, self._rule, self._subject = look, rule, subject
        self._updates = Updates(look, rule, subject)

    async def follow(self, known: Sequence[Deadline], *, sets_deadlines: bool) -> None:
        """:param sets_deadlines: False if the SLA is no longer about an age, so that only its misses are followed."""
        look = self._look
        to_judge = deque(await self._still_valid(known, sets_deadlines))
        has_no_next = all(deadline.has_successor for deadline in to_judge)
        if sets_deadlines and has_no_next and self._counted_until(look.now) <= look.now:
            first = await self._new_deadline(await self._first_origin())
            if first.key not in look.deadlines:
                to_judge.append(first)
        arrivals = await self._updates.recent(fresh=any(map(look.is_due, to_judge)))

        while to_judge:
            deadline = to_judge.popleft()
            if deadline.awaits_history:
                deadline = await self._with_learned_limit(deadline)
            if (
                deadline.closed
            ):  # There is too little history for a limit, and the SLA begins afresh at the next update.
                look.keep(self._rule, deadline)
                continue
            arrival = await self._first_that_counts(deadline, arrivals)
            deadline = with_doubt_noted(look, deadline, arrival)
            verdict = judge_arrival(look, self._rule, deadline, arrival) if arrival else await self._judge_age(deadline)
            deadline = verdict.deadline.reopened()  # Any later update repairs a miss.
            if arrival and not arrival.in_doubt_until and sets_deadlines and not deadline.has_successor:
                if (counted_until := self._counted_until(arrival.at)) <= look.now:
                    to_judge.append(await self._new_deadline(max(arrival.at, counted_until)))
                deadline = deadline.replace(has_successor=True)
            look.keep(self._rule, deadline, verdict.alerts)

    def _counted_until(self, moment: datetime) -> datetime:
        return self._look.catalog.counted.until(self._rule.name, self._subject, moment)

    async def _first_that_counts(self, deadline: Deadline, arrivals: Sequence[Arrival]) -> Arrival | None:
        """An update that began in a backfill, or in the rerun of an older run, makes nothing fresh."""
        needs = Needs(unknown_counts_from=deadline.key.origin + INSTANT)
        return await first_that_counts(deadline, DataTimes(self._look.catalog, NO_LINEAGE, needs), arrivals)

    def _limit(self, zone: ZoneKey | None) -> Limit:
        limit = due_of(self._rule, own_zone(self._rule) or zone or "UTC")
        assert isinstance(limit, Limit)
        return limit

    async def _still_valid(self, known: Sequence[Deadline], sets_deadlines: bool) -> list[Deadline]:
        """A deadline that was set before an edit, or before a new holiday, is set afresh."""
        valid = []
        for deadline in sorted(known, key=lambda deadline: deadline.key.origin):
            if not deadline.is_pending or (sets_deadlines and self._fits_the_sla(deadline)):
                valid.append(deadline)
            elif sets_deadlines:  # The new deadline counts from the same update, as later updates may yet be unread.
                valid.append(await self._new_deadline(deadline.key.origin))
            else:
                self._look.drop(deadline)
        return valid

    def _fits_the_sla(self, deadline: Deadline) -> bool:
        rule, check = self._rule, deadline.worst
        if rule.learned or check.learned:
            return bool(rule.learned and check.learned)
        due_at = self._limit(deadline.timezone).after(deadline.key.origin)
        return due_at == check.due_at and rule.warn_before == deadline.warn_before

    async def _first_origin(self) -> datetime:
        """Return what the age counts from when the monitor first sees the subject, or sees it unpaused."""
        look, coverage = self._look, (self._rule.name, self._subject)
        first_seen = look.first_seen[coverage]
        if coverage in look.unpaused:
            return first_seen
        if (counted_until := self._counted_until(look.now)) > first_seen:
            return counted_until
        last_update = await self._updates.last_until(NEVER) or first_seen
        if last_update > first_seen >= (look.read_until or first_seen):
            # A restart came between the first sight and now. The updates since then are judged like any others.
            return await self._updates.last_until(first_seen) or first_seen
        return last_update

    async def _new_deadline(self, origin: datetime) -> Deadline:
        rule = self._rule
        zone = await self._look.zone_for(rule, self._subject)
        due_at = None if rule.learned else self._limit(zone).after(origin)
        deadline = Deadline(
            DeadlineKey(rule.name, self._subject, origin),
            self._look.monitor_id,
            checks={SHARED: Check(due_at=due_at)},
            awaits_history=due_at is None,
            warn_before=rule.warn_before,
            timezone=zone,
            is_update=True,
            is_freshness=True,
        )
        return with_current_settings(deadline, rule)

    async def _with_learned_limit(self, deadline: Deadline) -> Deadline:
        """A learned age comes from the gaps between the updates before this one."""
        rule, origin, zone = self._rule, deadline.key.origin, deadline.timezone or "UTC"
        assert rule.learned is not None
        # Reading the tasks of so many runs would hold the look up.
        of_whole_runs = Updates(self._look, replace(rule, watch=(), if_skipped=IfSkipped.MET), self._subject)
        arrivals = await of_whole_runs.past(latest=RUNS_LOOKED_BACK_AT)
        gaps = gaps_between((arrival.at for arrival in arrivals if arrival.at <= origin), self._limit(zone).during)
        return self._with_limit(deadline, learn_limit(rule.learned, gaps, origin, zone, "gaps"))

    def _with_limit(self, deadline: Deadline, limit: LearnedLimit | None) -> Deadline:
        during = self._limit(deadline.timezone).during
        check = Check(due_at=Limit(limit.duration, during).after(deadline.key.origin) if limit else None)
        return with_limits(deadline.replace(checks={SHARED: check}), {SHARED: limit})

    async def _with_weekly_pause(self, deadline: Deadline) -> Deadline:
        """The latest gaps of a frequent feed do not reach its last weekends, so those are read before a miss."""
        learned, check, zone = self._rule.learned, deadline.worst, deadline.timezone or "UTC"
        if not (learned and check.learned and check.due_at and deadline.is_pending) or self._rule.during:
            return deadline
        moments = same_time_in_past_weeks(check.due_at, zone)
        next_updates = [await self._updates.first_from(moment - check.learned.duration / 2) for moment in moments]
        limit = limit_over_weekly_pause(learned, deadline.key.origin, check.due_at, moments, next_updates)
        return self._with_limit(deadline, limit) if limit else deadline

    async def _judge_age(self, deadline: Deadline) -> Verdict:
        look, rule = self._look, self._rule
        if look.is_due(deadline):
            deadline = await self._with_weekly_pause(deadline)
        chain: Chain = ()
        if look.is_due(deadline):
            chain = await look.diagnose(deadline, look.cause_search(deadline.key.origin).of_update(self._subject, rule))
        verdict = look.judge_whole(rule, deadline, Instance(WHOLE, state="running"))
        return verdict._replace(alerts=[with_cause_of_update(alert, chain) for alert in verdict.alerts])
