"""Sets and judges the deadlines of the SLAs that are about each run of a DAG, or about each tick of its schedule."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

from sla_triggers.facts.graph import Graph
from sla_triggers.facts.metadata import ACTIVE, GetRun, GetScheduledRun, ListRuns, ListRunsSince, RunInfo, Tick
from sla_triggers.facts.snapshot import LONG_AGO, NEVER, NO_RUN, Instance, Run
from sla_triggers.incidents.grouping import Ending
from sla_triggers.judge.alert import SlaAlert
from sla_triggers.judge.deadline import EMPTY, Deadline, DeadlineKey, Subject
from sla_triggers.judge.learning import limits_for
from sla_triggers.judge.needs import Data, Needs
from sla_triggers.judge.set_deadline import due_time, set_deadline, set_learned_deadline
from sla_triggers.judge.summary import deadline_in_words
from sla_triggers.judge.verdict import Verdict
from sla_triggers.judge.work import WHOLE
from sla_triggers.loop.requests import Compute
from sla_triggers.monitor.arrivals import arrivals_in, work_done_at
from sla_triggers.monitor.asset_schedules import condition_met_at, is_run_for
from sla_triggers.monitor.causes import with_cause_of_run
from sla_triggers.monitor.data_times import DataTimes
from sla_triggers.monitor.lineage import LineageReader
from sla_triggers.monitor.look import Look, due_of, run_in_words, with_days_off_in
from sla_triggers.monitor.needs_search import NeedsSearch
from sla_triggers.monitor.read_work import as_whole, is_about_whole_runs, with_watched_tasks
from sla_triggers.monitor.schedules import INSTANT, tick_range_for
from sla_triggers.record.daily_results import Repair, repair_key
from sla_triggers.record.problems import Problem
from sla_triggers.spec.choices import Event, IfPaused, Outcome, Since
from sla_triggers.spec.limits import TooMuchToWatch, check_instance_count
from sla_triggers.spec.plan import Rule
from sla_triggers.spec.time_of_day import TimeOfDay, deadline_after

TOO_LARGE = "size "
_RUNS_SEARCHED = 100
_CLEARED = "the run was cleared before the monitor saw how it had ended"


class RunDeadlines:
    """The deadlines that one SLA has for one DAG's runs, for the length of one look."""

    def __init__(self, look: Look, rule: Rule, subject: Subject) -> None:
        self._look, self._catalog, self._rule = look, look.catalog, rule
        self._subject, self._dag_id = subject, subject.name
        self._first_seen = look.first_seen.get((rule.name, subject), look.now)
        self._given_up_until = look.queue_given_up_until.get((rule.name, subject), LONG_AGO)

    async def follow(self, known: Sequence[Deadline], *, sets_deadlines: bool) -> None:
        """:param sets_deadlines: False if the SLA is no longer about this DAG's runs, so only open misses matter."""
        look = self._look
        deadlines = {deadline.key: deadline for deadline in known if sets_deadlines or deadline.open_misses}
        for deadline in known:
            if deadline.key not in deadlines:
                look.drop(deadline)
        follows_schedule = sets_deadlines and self._rule.since == Since.SCHEDULED_START
        runs = []
        if follows_schedule:
            deadlines |= await self._deadlines_for_new_ticks(list(deadlines))
            # The tick that a time of day needs can have come long before the monitor first looks.
            if self._rule.time_of_day and self._first_seen > look.changes_since:
                past_runs = await self._catalog.ask_all(ListRuns(self._dag_id, _RUNS_SEARCHED))
                if self._rule.if_paused == IfPaused.MISS:  # Otherwise those ticks may have come during a pause.
                    deadlines = await self._deadlines_for_earlier_ticks(past_runs) | deadlines
                scheduled = [run for run in past_runs if run.run_type == "scheduled"]
                runs = scheduled[:1] + [run for run in scheduled[1:] if self._key_of(run) in deadlines]
                deadlines = {key: self._with_delivery_noted(deadline, past_runs) for key, deadline in deadlines.items()}
            elif first_runs := await self._first_runs_if_dated_earlier():
                deadlines = await self._deadlines_for_earlier_ticks(first_runs) | deadlines
        if follows_schedule and not self._rule.time_of_day:
            deadlines |= await self._deadlines_for_updated_assets(deadlines.values())
        recent_runs = self._recent_runs(followed={key.origin for key in deadlines})
        for run in runs + recent_runs:
            key = self._key_of(run)
            if served := self._deadlines_served_by(run, key, deadlines):
                deadlines |= {deadline.key: deadline.replace(run_id=run.run_id) for deadline in served}
            elif (
                key and sets_deadlines and not self._is_decided(key) and (new := await self._deadline_for_run(key, run))
            ):
                deadlines[key] = new.replace(is_rerun=self._has_been_judged(run, known))
        if sets_deadlines:
            await self._note_reruns()
        for deadline in deadlines.values():
            await self._follow_deadline(self._with_delivery_noted(deadline, recent_runs))
        if follows_schedule:  # The next tick may have been dropped just now, and a later one must take its place.
            later = await self._deadlines_for_new_ticks([key for key in deadlines if key in look.deadlines])
            for deadline in later.values():
                await self._follow_deadline(deadline)

    def _recent_runs(self, followed: Collection[datetime]) -> list[RunInfo]:
        """Leave out a paused DAG's long queue. ``followed`` has the origins of the deadlines that are still open."""
        runs, until = self._catalog.runs_of(self._dag_id), self._given_up_until
        return [run for run in runs if run.state != "queued" or run.run_after > until or run.run_after in followed]

    def _is_decided(self, key: DeadlineKey) -> bool:
        return key in self._look.decided or key.origin <= self._given_up_until

    def _has_been_judged(self, run: RunInfo, known: Sequence[Deadline]) -> bool:
        """True if a run has been cleared, and an earlier look could see it as it was before."""
        if not run.is_cleared:
            return False
        if run.run_after < self._look.changes_since or any(deadline.run_id == run.run_id for deadline in known):
            return True
        coverage = self._rule.name, self._subject
        return any(run_id == run.run_id and key.coverage == coverage for key, (run_id, _) in self._look.decided.items())

    async def _note_reruns(self) -> None:
        """A rerun, or a run that was queued in a long pause, can end a miss that the monitor no longer follows."""
        ended = (run for run in self._catalog.runs_of(self._dag_id) if run.state not in ACTIVE)
        runs = [run for run in ended if run.is_cleared or self._was_given_up_in_queue(run)]
        for arrival in await arrivals_in(self._look, self._rule, runs):
            if arrival.run and not arrival.is_skipped:
                key = repair_key(self._rule.name, self._dag_id, arrival.run.run_id)
                self._look.results.repairs.append(
                    Repair(key, arrival.at, await self._latest_due_time(arrival.run, arrival.at))
                )

    def _was_given_up_in_queue(self, run: RunInfo) -> bool:
        key = self._key_of(run)
        if key is None or key.origin > self._given_up_until or key in self._look.deadlines:
            return False
        followed_run_id, _ = self._look.decided.get(key, ("", NEVER))
        return not followed_run_id

    async def _latest_due_time(self, run: RunInfo, done_at: datetime) -> datetime:
        """A report reads only a few days past its period, so a repair must be filed near its deadline."""
        due = due_of(self._rule, await self._look.zone_for(self._rule, self._subject))
        if self._rule.learned:
            return done_at
        return max(done_at, due_time(due, run.run_after, run_for(DeadlineKey("", self._subject, done_at), run)))

    # Setting deadlines.

    def _key_of(self, run: RunInfo) -> DeadlineKey | None:
        """Return None if the deadline counts from the run's start, and the run has not started."""
        sla = self._rule.name
        if self._rule.since == Since.SCHEDULED_START:
            return DeadlineKey(sla, self._subject, run.run_after, "" if run.run_type == "scheduled" else run.run_id)
        return DeadlineKey(sla, self._subject, run.start, run.run_id) if run.start and run.state != "queued" else None

    def _deadlines_served_by(
        self, run: RunInfo, key: DeadlineKey | None, deadlines: Mapping[DeadlineKey, Deadline]
    ) -> list[Deadline]:
        """A run that assets have started takes over the deadlines that were set when they were updated."""
        if key and key in deadlines:
            return [deadlines[key]]
        if key is None or key in self._look.decided:
            return []
        awaiting = _awaiting_asset_run(deadlines.values())
        if taken_over := [deadline for deadline in awaiting if is_run_for(run, deadline.key.origin)]:
            self._look.decided[key] = run.run_id, self._look.now
        return taken_over

    async def _deadlines_for_updated_assets(self, known: Collection[Deadline]) -> dict[DeadlineKey, Deadline]:
        """
        Return a deadline if the DAG's assets have asked for a run, and Airflow has made none.

        A paused DAG must be able to miss ``alert_after`` times in a row. So if its assets ask again after a deadline
        has passed with no run, that sets another.
        """
        look, awaiting = self._look, _awaiting_asset_run(known)
        deadlines: dict[DeadlineKey, Deadline] = {}
        used_until = max((deadline.worst.due_at or NEVER for deadline in awaiting), default=LONG_AGO)
        while met_at := await condition_met_at(look, self._dag_id, self._first_seen, used_until):
            if len(awaiting) + len(deadlines) >= self._rule.alert_after:
                break
            key = DeadlineKey(self._rule.name, self._subject, met_at)
            is_known = key in look.deadlines or key in look.decided
            deadline = None if is_known else await self._new_deadline(key, None, None)
            if deadline is None:
                break
            deadlines[key], used_until = deadline.replace(awaits_asset_run=True), deadline.worst.due_at or NEVER
        return deadlines

    async def _deadline_for_run(self, key: DeadlineKey, run: RunInfo) -> Deadline | None:
        # What was over, or overdue, before this moment is catch-up, or an old run that someone has touched.
        void_until = max(self._first_seen, self._look.changes_since)
        if key.origin < self._catalog.counted.until(key.sla, key.subject, key.origin):
            return None
        if self._rule.time_of_day:
            tick = None if key.run_id else await self._next_tick_with_deadline(run.run_after - INSTANT)
            if not (tick and tick.at == run.run_after):
                return None
            return await self._new_deadline(key, run, void_until, tick.moved_by)
        has_ended_before = run.state not in ACTIVE and (run.end or key.origin) < void_until
        return None if has_ended_before else await self._new_deadline(key, run, void_until)

    async def _deadlines_for_new_ticks(self, known_keys: Sequence[DeadlineKey]) -> dict[DeadlineKey, Deadline]:
        """Return a deadline for each tick since the last look, and for the next tick."""
        look = self._look
        deadlines: dict[DeadlineKey, Deadline] = {}
        if any(key.origin > look.now and not key.run_id for key in known_keys):
            return deadlines
        moment = max(self._first_seen, look.read_until or look.now)
        while tick := await self._next_tick_with_deadline(moment):
            key, moment = DeadlineKey(self._rule.name, self._subject, tick.at), tick.at
            if key in look.decided:
                continue
            if key not in known_keys and (deadline := await self._new_deadline(key, None, None, tick.moved_by)):
                deadlines[key] = deadline
            if tick.at > look.now:
                break
        return deadlines

    async def _first_runs_if_dated_earlier(self) -> list[RunInfo]:
        """A DAG that had no run at the first look counted as new. A run for an earlier date shows that it owes more."""
        if not (self._rule.time_of_day and self._rule.if_paused == IfPaused.MISS):
            return []
        look, runs = self._look, self._catalog.runs_of(self._dag_id)
        if not any((run.logical_date or NEVER) < self._first_seen for run in runs):
            return []
        due = due_of(self._rule, await look.zone_for(self._rule, self._subject))
        if not isinstance(due, TimeOfDay) or deadline_after(due, self._first_seen) <= look.now:
            return []
        past_runs = await self._catalog.ask_all(ListRuns(self._dag_id, _RUNS_SEARCHED))
        return runs if all(run.key in self._catalog.runs for run in past_runs) else []

    async def _deadlines_for_earlier_ticks(self, past_runs: Sequence[RunInfo]) -> dict[DeadlineKey, Deadline]:
        """Return the deadlines that are still ahead, of the ticks that came before the first look."""
        look, deadlines = self._look, {}
        due = due_of(self._rule, await look.zone_for(self._rule, self._subject))
        # A DAG that has never run may not have existed at those ticks.
        if not (past_runs and isinstance(due, TimeOfDay)):
            return {}
        start, _ = tick_range_for(due, deadline_after(due, self._first_seen))
        first_run = min(min(run.run_after, run.logical_date or NEVER) for run in past_runs)
        moment = max(start, first_run) - INSTANT
        while (tick := await self._next_tick_with_deadline(moment)) and tick.at <= self._first_seen:
            key, moment = DeadlineKey(self._rule.name, self._subject, tick.at), tick.at
            if key not in look.decided and (
                deadline := await self._new_deadline(key, None, self._first_seen, tick.moved_by)
            ):
                deadlines[key] = deadline
        return deadlines

    async def _next_tick_with_deadline(self, after: datetime) -> Tick | None:
        zone = await self._look.zone_for(self._rule, self._subject)
        due, days_off = due_of(self._rule, zone), with_days_off_in(zone, self._rule).days_off
        time_of_day = due if isinstance(due, TimeOfDay) else None
        while tick := await self._look.schedules.next_tick_with_deadline(self._dag_id, after, time_of_day):
            counted_until = self._catalog.counted.until(self._rule.name, self._subject, tick.at)
            if tick.at < counted_until:
                if counted_until > self._look.now:
                    return None
                after = counted_until - INSTANT
            elif days_off and days_off.includes(tick.at):
                after = days_off.end_of_day(tick.at) - INSTANT
            else:
                break
        return tick

    async def _new_deadline(
        self, key: DeadlineKey, run: RunInfo | None, void_until: datetime | None, moved_by: timedelta = timedelta(0)
    ) -> Deadline | None:
        """Return None if the SLA asks nothing of this run."""
        rule = self._rule
        if rule.watch:
            rule = with_watched_tasks(rule, await self._catalog.graph(self._dag_id))
            if not rule.tasks:
                return None
        zone = await self._look.zone_for(rule, self._subject)
        due, blank = due_of(rule, zone), Deadline(key, self._look.monitor_id, void_until=void_until)
        watched_run = replace(run_for(key, run), tick_moved_by=moved_by)
        deadline = set_deadline(blank, with_days_off_in(zone, rule), due, watched_run, void_until)
        if deadline.closed:
            return None
        if run:
            deadline = deadline.replace(run_id=run.run_id, run_started_at=run.start)
        deadline = deadline.replace(timezone=zone, decisive=EMPTY, remind_every=rule.remind_every)
        return deadline.replace(needs=(await self._data_times(deadline)).needs) if rule.time_of_day else deadline

    async def _data_times(self, deadline: Deadline) -> DataTimes:
        """Return what tells whether another run holds the data of a time of day. A miss keeps the needs that it had."""
        lineage = await LineageReader(self._catalog, self._look.now).read(self._subject, self._rule)
        due, due_at = due_of(self._rule, deadline.timezone or "UTC"), deadline.worst.due_at
        needs = deadline.needs or Needs(deadline.key.origin)
        if isinstance(due, TimeOfDay) and due_at and (deadline.is_pending or deadline.needs is None):
            needs = await NeedsSearch(self._catalog, lineage, self._rule, due).of_deadline(due_at, deadline.key.origin)
        return DataTimes(self._catalog, lineage, needs)

    async def _with_learned_limits(self, deadline: Deadline) -> Deadline:
        history = self._look.histories.of(self._dag_id)
        if history is None:
            return deadline
        rule, zone = with_watched_tasks(self._rule, await self._catalog.graph(self._dag_id)), deadline.timezone or "UTC"
        other_runs = [run for run in history if run.run_id != deadline.run_id]
        limits = await Compute(partial(limits_for, rule, other_runs, deadline.during, deadline.key.origin, zone))
        rule = replace(rule, days_off=None, in_backfills=True)  # Both were considered when the deadline was made.
        learned = set_learned_deadline(deadline, rule, limits, run_for(deadline.key, None), deadline.void_until)
        if learned.worst.is_learning and not deadline.run_id and deadline.key.origin > self._look.now:
            # The history may have enough runs by the time of this tick, so the deadline goes on waiting for it.
            self._look.histories.too_short.add(self._dag_id)
            return deadline
        return learned.replace(timezone=zone, decisive=EMPTY)

    # Judging deadlines.

    def _with_delivery_noted(self, deadline: Deadline, runs: Sequence[RunInfo]) -> Deadline:
        """Note an earlier tick's success that keeps a time of day, since a clear would erase it before the deadline."""
        needs = deadline.needs
        need = needs.sources.get(self._dag_id) if needs else None
        if not (needs and need and deadline.is_pending and is_about_whole_runs(self._rule)) or needs.delivered_at:
            return deadline
        for run in runs:
            is_recent_enough = run.run_type == "scheduled" and need.tick <= run.run_after < deadline.key.origin
            if is_recent_enough and run.state == "success" and run.end:
                return deadline.replace(needs=needs.with_delivery_at(run.end))
        return deadline

    async def _follow_deadline(self, deadline: Deadline) -> None:
        look, rule = self._look, self._rule
        is_yet_to_come = deadline.key.origin > look.now and not (deadline.run_id or deadline.open_misses)
        if is_yet_to_come and not (deadline.awaits_history or look.is_due(deadline)):
            if look.deadlines.get(deadline.key) is not deadline:
                look.keep(rule, deadline)
            return
        run = self._catalog.runs.get((self._dag_id, deadline.run_id or ""))
        if deadline.awaits_history:
            deadline = await self._with_learned_limits(deadline)
        if deadline.awaits_history or (deadline.closed and not deadline.open_misses):
            look.keep(rule, deadline)
        else:
            await self._judge(deadline, run)

    async def _judge(self, deadline: Deadline, run: RunInfo | None) -> None:
        """What the catalog has can show that all is well. An alert needs the run and its tasks read afresh."""
        look = self._look
        # A run that the catalog does not have has ended or been deleted. Only a closed miss need not ask which.
        is_run_unseen = bool(deadline.run_id and not run)
        is_run_still_missing = bool(deadline.open_misses and not deadline.run_id)
        needs_fresh_read = look.is_due(deadline) or (is_run_unseen and not deadline.closed)
        is_run_still_queued = bool(deadline.open_misses and run and run.state == "queued" and not run.is_cleared)
        verdict = Verdict(deadline, ())
        if not (needs_fresh_read or is_run_unseen or is_run_still_missing or is_run_still_queued):
            verdict = await self._verdict(deadline, run, fresh=False)
        if needs_fresh_read or verdict.alerts:
            run = await self._fresh_run(deadline)
            if run is None and await self._is_run_or_tick_deleted(deadline):
                look.give_up(deadline, Ending(f"{self._dag_id}: run {deadline.run_id} has been deleted."))
                return
            deadline = deadline.replace(run_id=run.run_id if run else None)
            verdict = await self._verdict(deadline, run, fresh=True)
        verdict = await self._kept_or_repaired_by_other_runs(deadline, verdict)
        alerts = [await self._with_cause(alert, verdict.deadline, run) for alert in verdict.alerts]
        look.keep(self._rule, verdict.deadline, alerts)

    async def _fresh_run(self, deadline: Deadline) -> RunInfo | None:
        if deadline.run_id:
            return await self._catalog.ask(GetRun(self._dag_id, deadline.run_id))
        if deadline.awaits_asset_run:
            runs = await self._catalog.latest_runs(self._dag_id)
            return next((run for run in runs if is_run_for(run, deadline.key.origin)), None)
        return await self._catalog.ask(GetScheduledRun(self._dag_id, deadline.key.origin))

    async def _is_run_or_tick_deleted(self, deadline: Deadline) -> bool:
        """True if a deadline has no run because its run was deleted, or its tick is no longer in the schedule."""
        if deadline.run_id:
            return True
        if deadline.open_misses or deadline.awaits_asset_run:
            return False
        return not await self._look.schedules.confirm_tick(self._dag_id, deadline.key.origin)

    async def _with_cause(self, alert: SlaAlert, deadline: Deadline, run: RunInfo | None) -> SlaAlert:
        if alert.event == Event.RECOVERY:
            return alert
        search = self._look.cause_search(deadline.key.origin)
        chain = await self._look.diagnose(deadline, search.of_alert(alert, run))
        return with_cause_of_run(alert, chain, deadline) if chain else alert

    async def _verdict(self, before: Deadline, run: RunInfo | None, *, fresh: bool) -> Verdict:
        look, rule = self._look, self._rule
        if run is None:
            return look.judge_whole(rule, before, Instance(WHOLE), NO_RUN)
        if _has_lost_its_times(before, run):
            return Verdict(before.with_final_outcome(Outcome.VOID, _CLEARED, before.worst.due_at), ())
        deadline = before.replace(run_started_at=run.start if run.state == "running" else None)
        is_failing = run.state == "failed" or run.key in self._catalog.failing
        needs_tasks = fresh or is_failing or deadline.open_misses or not is_about_whole_runs(rule)
        if run.state in ACTIVE and not needs_tasks:
            return Verdict(deadline, ())  # Nothing can be decided until the run ends or its deadline comes.
        graph = await self._catalog.graph(self._dag_id, fresh=fresh) if needs_tasks else None
        if graph is None:  # A run that succeeds in time costs no request.
            whole = Instance(WHOLE) if run.state in ACTIVE else as_whole(run)
            return look.judge_whole(rule, deadline, whole, run.state)

        tasks = await self._catalog.tasks(run, fresh=fresh)
        if _may_have_been_cleared_since(run, tasks):
            reread = await self._catalog.ask(GetRun(*run.key), again=True)
            if reread and reread != run:
                return await self._verdict(before, reread, fresh=True)
        return self._verdict_on_tasks(deadline, run, graph, tasks)

    def _verdict_on_tasks(
        self, deadline: Deadline, run: RunInfo, graph: Graph, tasks: Mapping[str, Sequence[Instance]]
    ) -> Verdict:
        look, rule = self._look, with_watched_tasks(self._rule, graph)
        problem_key = too_large_key(rule.name, self._dag_id)
        try:
            check_instance_count(sum(len(tasks.get(task_id, ())) for task_id in rule.tasks))
        except TooMuchToWatch as error:
            look.problems[problem_key] = Problem(rule.name, f"{self._dag_id}: {error}")
            return Verdict(deadline.with_final_outcome(Outcome.UNKNOWN, "the run has too many tasks"), ())
        look.problems[problem_key] = None
        verdict = look.judge(rule, deadline, look.evidence_of_tasks(deadline, run, graph, tasks))
        if verdict.deadline.open_misses and rule.watch:  # The page needs these to tell a failure that is tolerated.
            return verdict._replace(deadline=verdict.deadline.replace(decisive=rule.decisive))
        return verdict

    async def _kept_or_repaired_by_other_runs(self, before: Deadline, verdict: Verdict) -> Verdict:
        """Another run can keep or repair a time of day. A later run also ends the wait for a tick that got no run."""
        look, rule, deadline = self._look, self._rule, verdict.deadline
        is_time_of_day = bool(rule.time_of_day or deadline.needs)
        is_first_alert = bool(verdict.alerts) and before.is_pending
        if is_time_of_day and (is_first_alert or deadline.open_misses):
            data_times = await self._data_times(before)
            deadline = deadline.replace(needs=data_times.needs)
            verdict = verdict._replace(deadline=deadline)
            data_by_run = await self._data_of_other_runs(deadline, data_times, reads_the_past=is_first_alert)
        elif deadline.open_misses and not deadline.run_id:
            runs = self._catalog.runs_of(self._dag_id)
            data_by_run = {run: Data.FOR_LATER for run in runs if _ends_the_wait_for_a_run(run, deadline)}
        else:
            return verdict
        arrivals = await arrivals_in(look, rule, data_by_run)
        finishes = [arrival for arrival in arrivals if not (arrival.is_skipped or arrival.in_doubt_until)]

        due_at = before.worst.due_at or deadline.key.origin
        needed = {run.run_id for run, data in data_by_run.items() if data == Data.NEEDED}
        in_time = [
            finish.at for finish in finishes if finish.at <= due_at and finish.run and finish.run.run_id in needed
        ]
        if is_first_alert and before.needs and (delivered_at := before.needs.delivered_at) and delivered_at <= due_at:
            in_time.append(delivered_at)
        if in_time and before.is_pending:
            return look.judge_whole(rule, before, work_done_at(min(in_time)))
        missed_at = min(due_at, deadline.worst.missed_at or due_at)
        repairs = [finish for finish in finishes if finish.at > missed_at]
        if not (repairs and deadline.open_misses):
            return verdict
        repair = min(repairs, key=lambda finish: finish.at)
        run_id = repair.run.run_id if repair.run else None
        # Only a run that holds the same data has done the missing work. A later run merely ends the outage.
        unrepaired = None if run_id in needed else run_in_words(deadline)
        look.ended |= dict.fromkeys(deadline.open_miss_ids(), Ending(unrepaired=unrepaired))
        repaired = look.judge_whole(rule, deadline, work_done_at(repair.at))
        news = (
            f"a later run, {run_id}, has succeeded" if unrepaired else f"run {run_id} has done the work that was late"
        )
        recoveries = [
            replace(alert, summary=f"{self._dag_id}: {news}. {deadline_in_words(alert)}") for alert in repaired.alerts
        ]
        deadline = repaired.deadline
        if unrepaired:  # The work that was asked for was never done, so the deadline has no finish.
            look.results.note_end_of_outage(deadline, repair.at)
            deadline = deadline.with_shared_check(finish=None)
        return Verdict(deadline, [*verdict.alerts, *recoveries])

    async def _data_of_other_runs(
        self, deadline: Deadline, data_times: DataTimes, *, reads_the_past: bool
    ) -> dict[RunInfo, Data]:
        """Return the DAG's other runs that hold the data of a time of day, or newer data."""
        runs = self._catalog.runs_of(self._dag_id)
        if reads_the_past:
            runs = await self._catalog.ask_all(ListRunsSince(self._dag_id, data_times.needs.earliest_update))
        others = (run for run in runs if run.run_id != deadline.run_id)
        data_by_run = {run: await data_times.of_update(run.end or NEVER, run) for run in others}
        return {run: data for run, data in data_by_run.items() if data != Data.TOO_OLD}


def too_large_key(sla: str, dag_id: str | None) -> str:
    """Return the key of the problem that a DAG's run has more tasks than an SLA can watch."""
    return f"{TOO_LARGE}{sla} {dag_id}"


def _awaiting_asset_run(deadlines: Iterable[Deadline]) -> list[Deadline]:
    return [deadline for deadline in deadlines if deadline.awaits_asset_run and not deadline.run_id]


def _ends_the_wait_for_a_run(run: RunInfo, deadline: Deadline) -> bool:
    """Airflow makes no run for an update that came during a pause, so a person may start one instead."""
    is_of_the_right_type = run.run_type == "scheduled" or (deadline.awaits_asset_run and run.run_type == "manual")
    return is_of_the_right_type and run.run_after >= deadline.key.origin


def _may_have_been_cleared_since(run: RunInfo, tasks: Mapping[str, Sequence[Instance]]) -> bool:
    """The tasks were read after the run, and one that started after the run's end shows a clear in between."""
    starts = (instance.start for instances in tasks.values() for instance in instances if instance.start)
    return run.end is not None and max(starts, default=LONG_AGO) > run.end


def _has_lost_its_times(deadline: Deadline, run: RunInfo) -> bool:
    """Clearing a finished run overwrites its times. Those of the rerun are no evidence about the first attempt."""
    if not (run.is_cleared and deadline.is_pending) or deadline.open_misses:
        return False
    if deadline.run_started_at:
        return run.start != deadline.run_started_at
    return not deadline.worst.has_begun and (run.start or LONG_AGO) > (deadline.worst.due_at or NEVER)


def run_for(key: DeadlineKey, run: RunInfo | None) -> Run:
    """Return the run as a watcher in it would know it. With no run, return the one that the tick asks for."""
    if run is None:
        return Run(key.subject.name, "", "", "scheduled", key.origin, key.origin)
    return Run(*run.key, "", run.run_type, run.start or run.run_after, run.run_after, cleared=run.is_cleared)
