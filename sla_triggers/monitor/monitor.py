"""
A monitor, as the loop sees it.

It stores how far it has read, together with its deadlines. So after any gap it reads the changes from there, and judges
them by their exact times. It looks only from the triggerer; a worker only starts it and delivers.

Deadlines come first. A look that has much to do stops part of the way, so that its alerts go out and other deadlines
get their turn. The next look goes on from there, and the stored time moves on only past what has been judged.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from datetime import datetime, timedelta
from logging import ERROR, INFO
from typing import Any, NamedTuple, TypeAlias

from sla_triggers.facts.metadata import QUERIES_PER_REQUEST, CannotRead, IsSchedulerAlive, Misconfigured
from sla_triggers.facts.snapshot import LONG_AGO, NEVER, Run
from sla_triggers.incidents.grouping import Ending, LookFacts
from sla_triggers.incidents.streaks import Streak
from sla_triggers.judge.deadline import Coverage, DeadlineKey, Subject
from sla_triggers.judge.result import open_misses_in
from sla_triggers.loop.coroutines import Background
from sla_triggers.loop.deferral import FIRST_DEFERRAL, INTERVAL_WITHOUT_TRIGGER, TIMEOUT_SLACK
from sla_triggers.loop.failures import Failures
from sla_triggers.loop.reader import Batcher, ask
from sla_triggers.loop.requests import AwaitLook, Heartbeat, Loaded, Operation, Request, SleepUntil, StartReason
from sla_triggers.loop.source import Setup, Source
from sla_triggers.monitor.agenda import Agenda, Entry
from sla_triggers.monitor.catalog import Catalog
from sla_triggers.monitor.edits import follow_edits, last_good_plan
from sla_triggers.monitor.every_run import TOO_MANY_TICKS, too_many_ticks_key
from sla_triggers.monitor.filing import Filing
from sla_triggers.monitor.forecasts import Forecasts
from sla_triggers.monitor.freshness_deadlines import FreshnessDeadlines
from sla_triggers.monitor.gauges import measure
from sla_triggers.monitor.histories import Histories
from sla_triggers.monitor.look import Look, next_look_at
from sla_triggers.monitor.look_details import LookDetails
from sla_triggers.monitor.lookback import EMPTY_LOOKBACK, empty_lookback_key
from sla_triggers.monitor.own_file import OwnFile
from sla_triggers.monitor.pauses import leave_out_if_paused
from sla_triggers.monitor.ready_by_deadlines import ReadyByDeadlines
from sla_triggers.monitor.rights import RightsGuard
from sla_triggers.monitor.run_deadlines import TOO_LARGE, RunDeadlines, too_large_key
from sla_triggers.monitor.selection import UNMATCHED, select_all, unmatched_tasks
from sla_triggers.monitor.sla_errors import SLA_ERROR, SlaErrors, sla_error_key
from sla_triggers.monitor.streak_counting import count_streaks
from sla_triggers.monitor.watchers_incidents import WatchersIncidents
from sla_triggers.record.handover import record_for_next_run, retry_failures_at
from sla_triggers.record.problems import Problem, report_problems
from sla_triggers.record.record import Record
from sla_triggers.record.source_state import MOST_BATCHES
from sla_triggers.spec.choices import Since
from sla_triggers.spec.labels import Labels
from sla_triggers.spec.plan import Plan, Rule
from sla_triggers.text.masking import describe_error
from sla_triggers.text.names import short_list

#: How long one run of a monitor lasts.
RUN_LENGTH = timedelta(hours=1)
#: The heartbeat and the gauges are sent this often. With nothing to tell, a small monitor saves this often too.
_MINUTE = timedelta(minutes=1)
#: A restart of the API server takes less than this, and should wake nobody.
_REPORT_FAILED_LOOKS_AFTER = timedelta(seconds=30)
#: This many entries of the agenda are followed side by side, and share their requests.
_AT_ONCE = QUERIES_PER_REQUEST
#: No message can be sent during a step of the loop, so one step works on only this many entries.
_ENTRIES_PER_STEP = 20
_MANY_ALERTS = 100
#: One step of a commit works on this many alerts or incidents.
_TURNS_PER_STEP = 200
#: A look that has an alert to send goes on judging deadlines that are due for this long.
_TIME_FOR_DEADLINES = timedelta(seconds=3)
#: A look follows entries that are not due for only this long, since a deadline may come meanwhile.
_TIME_FOR_OTHERS = timedelta(seconds=1)
_TIME_FOR_CAUSES = timedelta(seconds=5)
#: The tasks and edges of a DAG are read this long before a deadline that may need them.
_READ_AHEAD = timedelta(minutes=5)
_SHORT_PAUSE, _PAUSE_BEFORE_END = timedelta(seconds=3), timedelta(seconds=15)
#: The keys of the monitor's own problems, and the prefixes of the keys of problems with an SLA.
_UNREADABLE, _DAMAGED, _NO_TICKS, _NO_SUCH_TASK = "unreadable", "damaged", "ticks ", "watch "
_WAS_DAMAGED = (
    "Its stored state was damaged, so it has started afresh. "
    "It may have passed over a deadline that fell due while it was not running."
)


#: An SLA's name, its DAG or asset, its labels, and the outcome of one of its deadlines.
_Outcome: TypeAlias = tuple[str, Subject, Labels, str]


class _Conclusions(NamedTuple):
    streaks: tuple[Streak, ...]
    facts: LookFacts
    outcomes: list[_Outcome]
    next_deadline: datetime | None


def _open_record(plan: Plan, run: Run, stored: Record | None) -> Record:
    """Continue the stored record, which may be of the monitor's last run."""
    record = stored if stored and stored.is_monitor else Record(run, run.dag_id, is_monitor=True)
    if (record.run.run_id, record.run.started_at) != (run.run_id, run.started_at):
        record = record_for_next_run(run, record)
    follow_edits(record, plan)
    return record


class Monitor(Source):
    #: Renewing its deferral would need the scheduler, whose death the monitor is there to tell of.
    looks_from_worker = False

    def __init__(self, setup: Setup) -> None:
        plan, start, loaded = setup.plan, setup.start, setup.loaded
        self._plan, self._start, self._now, self._emit = plan, start, setup.now, setup.emit
        record = self._record = _open_record(plan, loaded.run, loaded.stored)
        record.ended &= start.after_end
        # The next run can have begun between a standby's check and its load.
        self.has_lost_task = start.after_end and not record.closed
        self.expects_next_run = True
        journal = self.journal = setup.journal_of(record)
        catalog = self._catalog = Catalog(record.monitor.rules.values(), loaded.kept)
        self._histories, self._link = Histories(journal, start), loaded.link
        self._agenda, self._batcher = Agenda(), self._new_batcher()
        self._rights, self._own_file = RightsGuard(plan, record, catalog), OwnFile(journal, catalog)
        self._forecasts, self._watchers_incidents = Forecasts(journal), WatchersIncidents(journal, self._clock)
        self._looking, self._checking_names, self._reading_ahead = Background(), Background(), Background()
        self._look_failures, self._filing, self._errors = Failures(), Filing(journal), SlaErrors(journal)
        #: The problems with the selectors. None unless there is a new selection that no look has committed yet.
        self._selector_problems: dict[str, Problem] | None = None
        self._next_deadline: datetime | None = None
        self._heartbeats: list[Heartbeat] = []
        self._saved_at = self._heartbeat_at = LONG_AGO
        self._has_begun_looking = self._must_check_names = self._ends_after_deliveries = False
        self._is_committing = False
        self._begin(loaded)

    def _begin(self, loaded: Loaded) -> None:
        journal, start, state = self.journal, self._start, self._record.monitor
        journal.unsaved = self._record is not loaded.stored or start.on_worker
        journal.log(INFO, f"Monitoring: {short_list([rule.name for rule in self._plan.rules], 50)}.")
        if start.on_worker:
            self._own_file.report(self._now)
        if state.was_damaged:
            report_problems(journal, {_DAMAGED: Problem(None, _WAS_DAMAGED)}, self._now)
            state.was_damaged, journal.unsaved = False, True
        # With nothing stored, a timeout says nothing about the triggerer: the state has been deleted or damaged.
        is_state_lost = loaded.stored is None or loaded.stored.run.run_id != loaded.run.run_id
        if start.lacks_triggerer and (start.detail or not is_state_lost):
            # The scheduler has timed the deferral out, or the trigger has failed. At least the scheduler is alive.
            if start.detail or not self._has_just_looked(self._now):
                self._report_unreadable(start.detail or "no triggerer is running it. Start `airflow triggerer`")
            if self._decide_whether_to_end():
                self._end_run()

    def _clock(self) -> datetime:
        return self._now

    def _new_batcher(self) -> Batcher:
        return Batcher(self._clock, _TIME_FOR_CAUSES, turns_per_step=_ENTRIES_PER_STEP)

    # What the loop asks.

    @staticmethod
    def plan_in_force(plan: Plan, loaded: Loaded) -> Plan:
        return last_good_plan(plan, loaded.stored)

    def longest_deferral(self, now: datetime) -> timedelta:
        time_left = max(self._record.run.started_at + RUN_LENGTH - now, INTERVAL_WITHOUT_TRIGGER)
        timeout = time_left + self._plan.options.poke_interval + TIMEOUT_SLACK
        is_triggerer_in_doubt = not (self._has_just_looked(now) or _UNREADABLE in self._record.problems)
        return min(timeout, FIRST_DEFERRAL) if is_triggerer_in_doubt else timeout

    def request_before_deliveries(self, now: datetime, owes_an_attempt: Callable[[], bool]) -> Request | None:
        """Between the steps of a commit the record is not whole, so the loop must neither save it nor act on it."""
        return (self._looking.next_request() or SleepUntil(None)) if self._is_committing else None

    def next_request(self, now: datetime) -> Operation[Any] | None:
        self._now = now
        if self._start.on_worker:
            return None
        if self._checking_names.is_idle and self._must_check_names:
            self._checking_names.begin(self._rights.guard(self._check_task_names()))
        request = self._histories.next_request() or self._checking_names.next_request()
        if request := request or self._reading_ahead.next_request() or self._filing.next_request(now):
            return request
        is_awaiting_next_run = self._start.reason == StartReason.STANDBY and self.expects_next_run
        if self._looking.is_idle and (not self._record.closed or is_awaiting_next_run):
            self._looking.begin(self._rights.guard(self._wait_and_look()))
        return self._heartbeats.pop() if self._heartbeats else self._looking.next_request()

    def receive(self, request: Operation[Any], result: Any, now: datetime) -> None:
        self._now = now
        if isinstance(request, Heartbeat) and isinstance(result, BaseException):
            self.journal.warn_once(f"The heartbeat callback {request.recipient.label} failed.", result)
        for background in (self._histories.background, self._checking_names, self._reading_ahead, self._looking):
            background.receive(request, result)
        self._filing.background.receive(request, result)

    # One look.

    async def _wait_and_look(self) -> None:
        next_deadline = None if self._look_failures.count else self._next_deadline
        if self._has_begun_looking:
            await self._pause_before_look(next_deadline)
        self._has_begun_looking = True
        try:
            await self._look(next_deadline)
        except Exception as error:
            self._on_failed_look(error)

    def _pause_before_look(self, next_deadline: datetime | None) -> AwaitLook:
        pause, useful_at = self._plan.options.poke_interval, self._forecasts.next_at()
        if failing_since := self._look_failures.since:
            pause, useful_at = min(pause, max(self._now - failing_since, _SHORT_PAUSE)), self._now
        elif self._agenda:
            pause = timedelta(0)
        elif self._ends_after_deliveries:  # The scheduler could otherwise time the deferral out during a delivery.
            pause = min(pause, _PAUSE_BEFORE_END)
        elif self._histories.is_look_waiting:  # A learned deadline may be close.
            pause, useful_at = min(pause, _SHORT_PAUSE), self._now
        return AwaitLook(pause, next_deadline, useful_at)

    async def _look(self, next_deadline: datetime | None) -> None:
        look = Look(self.journal, self._catalog, self._histories, self._link, self._clock)
        is_at_deadline = self._agenda.has_due_deadlines or (next_deadline or NEVER) <= look.now
        # Deadlines that came together share one allowance of time for their causes, even over several looks.
        if not self._agenda.has_due_deadlines or self._look_failures.count:
            self._batcher = self._new_batcher()
        await self._catalog.refresh(look.now, look.read_until or look.now, self._batcher, at_deadline=is_at_deadline)
        await self._own_file.refresh(self._now)
        self.expects_next_run = not (self._own_file.is_paused or self._own_file.is_deleted)
        self._take_news(look)
        followed, is_complete = await self._follow_agenda(look)
        if is_complete and not is_at_deadline:
            await self._forecasts.make_due(look, next_deadline)
        look.alerts = self._agenda.in_sla_order(look.alerts)
        await _end_step_if_busy(look)
        await self._add_details(look)
        await _end_step_if_busy(look)
        self._agenda.mark_followed(followed, look.now)
        conclusions = self._conclude(look)
        await _end_step_if_busy(look)
        self._is_committing = True
        try:
            await self._commit(look, conclusions)
        finally:
            self._is_committing = False

        if self._reading_ahead.is_idle and not self._agenda:
            self._reading_ahead.begin(self._rights.guard(self._read_graphs_ahead()))
        await self._watchers_incidents.close_repaired()
        if self._decide_whether_to_end() and await ask(IsSchedulerAlive()):
            self._own_file.count_restart()
            self._end_run()

    async def _add_details(self, look: Look) -> None:
        try:
            await LookDetails(look).add_details(self.journal)
        except Exception as error:
            self.journal.warn_once("An alert lacks some of its details.", error)

    def _take_news(self, look: Look) -> None:
        news, histories = self._catalog.take_news(), self._histories
        if news.changes_selection or self._selector_problems is not None:
            self._select(look)
        histories.refresh(run.dag_id for run in news.succeeded)
        self._watchers_incidents.repaired_dag_ids |= {run.dag_id for run in news.succeeded if run.is_cleared}
        changed = news.subjects | set(map(Subject, histories.newly_read))
        self._agenda.add_changed(changed, can_wait=False)
        self._agenda.add_changed(news.edited_dags | self._errors.subjects_to_retry, can_wait=True)
        self._forecasts.note_changes(changed | news.edited_dags)
        histories.newly_read.clear()

    def _select(self, look: Look) -> None:
        plan = Plan(()) if self._own_file.is_deleted else self._plan
        selected, self._selector_problems = select_all(plan, self._catalog, look.monitor_id)
        self._agenda.select(dict.fromkeys(selected), look.deadlines)
        self._must_check_names = True
        # A state that was put together again from the run's XCom has only the time up to which it had watched.
        new_since = look.now if look.first_seen else look.read_until or look.now
        look.first_seen = {coverage: look.first_seen.get(coverage, new_since) for coverage in selected}

    async def _follow_agenda(self, look: Look) -> tuple[list[Coverage], bool]:
        """Return what there was time to follow, and whether that is the whole agenda."""
        entries, began = self._agenda.entries(look.deadlines, look.now), self._now
        followed: list[Entry] = []
        is_urgent = True
        for first in range(0, len(entries), _AT_ONCE):
            time_spent, alerts_before = self._now - began, len(look.alerts)
            if is_urgent and look.alerts and time_spent > _TIME_FOR_DEADLINES:
                break
            if not is_urgent and (look.alerts or time_spent > _TIME_FOR_OTHERS):
                break
            batch = entries[first : first + _AT_ONCE]
            await self._batcher.run(
                self._errors.contain(look, entry.coverage, self._follow(look, entry)) for entry in batch
            )
            followed += batch
            # One failure can make a thousand SLAs miss before they are due, and they belong in one message.
            is_urgent = batch[-1].is_due or len(look.alerts) - alerts_before >= _AT_ONCE // 2
        return [entry.coverage for entry in followed], len(followed) == len(entries)

    async def _follow(self, look: Look, entry: Entry) -> None:
        sla, subject = entry.coverage
        if entry.coverage not in self._agenda.selected:
            is_removed = sla not in self._plan.by_name or self._own_file.is_deleted
            why = "has been removed, and no longer covers" if is_removed else "no longer covers"
            for deadline in entry.deadlines:
                look.give_up(deadline, Ending(f'SLA "{sla}" {why} {subject}. That closes this incident.'))
            return
        if await leave_out_if_paused(look, entry):
            return
        rule = look.rules[sla]
        is_about_runs = await self._is_about_runs(look, rule, subject)
        is_ready_by = not is_about_runs and rule.time_of_day is not None
        is_freshness = not (is_about_runs or is_ready_by)
        # An edit can change an SLA's kind while a miss of its former kind is open.
        of_runs = [deadline for deadline in entry.deadlines if not deadline.is_update]
        of_freshness = [deadline for deadline in entry.deadlines if deadline.is_freshness]
        of_ready_by = [deadline for deadline in entry.deadlines if deadline.is_update and not deadline.is_freshness]
        if of_runs or is_about_runs:
            await RunDeadlines(look, rule, subject).follow(of_runs, sets_deadlines=is_about_runs)
        if of_freshness or is_freshness:
            await FreshnessDeadlines(look, rule, subject).follow(of_freshness, sets_deadlines=is_freshness)
        if of_ready_by or is_ready_by:
            ready_by = await ReadyByDeadlines.of(look, rule, subject)
            await ready_by.follow(of_ready_by, sets_deadlines=is_ready_by)

    async def _is_about_runs(self, look: Look, rule: Rule, subject: Subject) -> bool:
        """A time of day is about a run if it needs just the last tick of the DAG's own timetable."""
        if subject.is_asset:
            return False
        if rule.since != Since.SCHEDULED_START:
            return not rule.spans_runs
        schedule = await look.schedules.of(subject.name, look.now)
        text = f'The ticks of {subject} cannot be worked out, so SLA "{rule.name}" cannot notice a missing run.'
        look.problems[_no_ticks_key(rule.name, subject)] = Problem(rule.name, text) if schedule.ticks is None else None
        has_only_own_ticks = schedule.is_timed and schedule.ticks is not None and schedule.condition is None
        return not rule.spans_runs or (has_only_own_ticks and not (rule.lookback or rule.every_run))

    # Committing a look.

    def _conclude(self, look: Look) -> _Conclusions:
        """Do the part of a commit that changes nothing in the record, so that the commit itself is short."""
        streaks = count_streaks(look, self._record)
        facts = look.conclude()
        return _Conclusions(streaks, facts, self._new_outcomes(look), self._agenda.next_deadline(look.deadlines))

    async def _commit(self, look: Look, conclusions: _Conclusions) -> None:
        """Put all that the look has found into the record. The loop waits for the end, so it never saves a part."""
        record, state = self._record, self._record.monitor
        read_until = max(self._agenda.judged_until, state.read_until or look.now)
        if self._is_worth_saving(look, read_until):
            self.journal.unsaved, self._saved_at = True, look.now
        self._report_problems(look)
        for outcome in conclusions.outcomes:
            self.journal.count_outcome(*outcome)
        record.deadlines, state.first_seen, state.decided = look.deadlines, look.first_seen, look.decided
        state.read_until, state.paused = read_until, sorted(look.paused & look.first_seen.keys())
        state.streaks = conclusions.streaks
        state.queue_given_up_until = tuple(
            DeadlineKey(*coverage, at) for coverage, at in look.queue_given_up_until.items()
        )

        self._next_deadline = conclusions.next_deadline
        next_deadline = self._now if self._agenda.has_due_deadlines else self._next_deadline
        facts = conclusions.facts._replace(now=self._now, next_deadline=next_deadline)
        for turns, new_miss in enumerate(self.journal.add_alerts_in_turns(look.alerts, facts), start=1):
            if new_miss:
                look.note_miss(*new_miss)
            if turns % _TURNS_PER_STEP == 0:
                await AwaitLook(timedelta(0), None)
        results = look.results.for_reports()
        state.results += results
        state.filing.add(results, look.results.repairs, look.now)
        if self._selector_problems is not None:
            in_use = record.slas_in_use() | {key.sla for key in record.deadlines}
            state.rules = {name: rule for name, rule in state.rules.items() if name in in_use} | self._plan.by_name
        self._selector_problems = None
        self._look_failures.clear()
        if not self._agenda:
            self._catalog.forget_ended_runs()
        if look.now - self._heartbeat_at >= _MINUTE:
            self._heartbeat_at = look.now
            self._heartbeats = [Heartbeat(recipient, record.run) for recipient in self._plan.heartbeat]
            for gauge in measure(record, look.now):
                self._emit(gauge)

    def _is_worth_saving(self, look: Look, read_until: datetime) -> bool:
        state = self._record.monitor
        # A subject that is new must keep its first sight through a crash. The rest can be read again.
        if self._selector_problems is not None and look.first_seen.keys() != state.first_seen.keys():
            return True
        if look.paused != set(state.paused):  # The moment of an unpause could not be read again.
            return True
        # A worker takes an old ``read_until`` for a sign that no triggerer is running.
        caught_up = read_until - (state.read_until or LONG_AGO)
        return max(look.now - self._saved_at, caught_up) >= self._save_interval()

    def _save_interval(self) -> timedelta:
        """A crash loses only what can be read again, so with nothing to tell a large monitor saves less often."""
        return _MINUTE * min(1 + len(self._record.deadlines) // 1_000, 3)

    def _has_just_looked(self, now: datetime) -> bool:
        since_last_look = now - (self._record.monitor.read_until or LONG_AGO)
        slack = self._plan.options.poke_interval + self._save_interval() - _MINUTE
        return since_last_look < INTERVAL_WITHOUT_TRIGGER + slack

    def _new_outcomes(self, look: Look) -> list[_Outcome]:
        """A miss is counted when it happens, and any other outcome when its deadline closes."""
        counted = {
            (key.sla, key.subject.name, key.origin)
            for key, deadline in self._record.deadlines.items()
            if deadline.open_misses
        }
        newly_missed = (
            deadline
            for key, deadline in look.deadlines.items()
            if deadline.open_misses and (key.sla, key.subject.name, key.origin) not in counted
        )
        outcomes: list[_Outcome] = []
        for result in (*open_misses_in(newly_missed), *look.results.for_reports()):
            if (result.name, result.dag_id or result.asset, result.counted_from) not in counted:
                subject = Subject(str(result.asset or result.dag_id), is_asset=bool(result.asset))
                outcomes.append((result.name, subject, result.labels, result.outcome))
        return outcomes

    # The monitor's own problems.

    def _report_problems(self, look: Look) -> None:
        ended = dict.fromkeys([_UNREADABLE, _DAMAGED, *self._ended_dag_problems(look)])
        problems = {**ended, **(self._selector_problems or {}), **look.problems}
        has_selected = self._selector_problems is not None
        report_problems(self.journal, problems, self._now, all_with_prefix=UNMATCHED if has_selected else None)

    def _ended_dag_problems(self, look: Look) -> list[str]:
        """Return the keys of the problems with a DAG that its SLA no longer covers, or has since judged."""
        prefixes = _NO_TICKS, TOO_LARGE, TOO_MANY_TICKS, EMPTY_LOOKBACK, SLA_ERROR
        keys = [key for key in self._record.problems if key.startswith(prefixes)]
        if not keys:
            return []
        possible = set()
        for sla, subject in self._agenda.selected:
            possible |= {too_large_key(sla, str(subject)), sla_error_key(sla, subject)}
            if self._plan.by_name[sla].every_run:
                possible.add(too_many_ticks_key(sla, subject))
            if self._plan.by_name[sla].lookback:
                possible.add(empty_lookback_key(sla, subject))
            if self._plan.by_name[sla].since == Since.SCHEDULED_START:
                possible.add(_no_ticks_key(sla, subject))
        met = (result for result in look.results.judged if result.outcome == "met")
        possible -= {too_large_key(result.name, result.dag_id) for result in met}
        return [key for key in keys if key not in possible]

    def _on_failed_look(self, error: Exception) -> None:
        journal = self.journal
        self._look_failures.add(self._now)
        why = journal.redact(str(error)) if isinstance(error, CannotRead) else describe_error(error, journal.redact)
        note = f"A look failed; trying until one succeeds: {why}"
        if note not in self._record.warnings:
            journal.warn(note)
            if not isinstance(error, CannotRead):
                journal.log(ERROR, "That is an error of the monitor's own.", error)
        if isinstance(error, Misconfigured) or self._look_failures.have_lasted(_REPORT_FAILED_LOOKS_AFTER, self._now):
            self._report_unreadable(why)

    def _report_unreadable(self, why: str) -> None:
        text = f"The monitor cannot see Airflow, so none of its SLAs is being checked: {why.rstrip('.')}."
        report_problems(self.journal, {_UNREADABLE: Problem(None, text)}, self._now)

    # Work in the background.

    async def _check_task_names(self) -> None:
        """Report each ``watch`` that matches no task. That takes a read of every selected DAG."""
        self._must_check_names = False
        selected, problems = list(self._agenda.selected), {}
        with contextlib.suppress(Exception):  # A look will fail in the same way, and say so.
            for rule in (rule for rule in self._plan.rules if rule.watch):
                dag_ids = [subject.name for sla, subject in selected if sla == rule.name]
                for entry, nearest in (await unmatched_tasks(rule, dag_ids, self._catalog)).items():
                    text = f'watch={entry!r} of SLA "{rule.name}" matches no task of its DAGs.'
                    key = f"{_NO_SUCH_TASK}{rule.name} {entry}"
                    problems[key] = Problem(rule.name, f"{text} The nearest is {nearest!r}.")
            report_problems(self.journal, problems, self._now, all_with_prefix=_NO_SUCH_TASK)

    async def _read_graphs_ahead(self) -> None:
        """Without this, a thousand runs that are late at once would each wait for their DAG to be deserialised."""
        catalog, soon = self._catalog, self._now + _READ_AHEAD
        if catalog.needs_links:
            with contextlib.suppress(Exception):  # A look will fail in the same way, and say so.
                await catalog.links_from("")
        unread = {dag_id for dag_id in catalog.dag_ids_with_runs() if not catalog.definition(dag_id).graph}
        if not unread:
            return
        dag_ids = {
            key.subject.name
            for key, deadline in self._record.deadlines.items()
            if key.subject.name in unread and (next_look_at(deadline) or NEVER) <= soon
        }
        with contextlib.suppress(Exception):  # A look will fail in the same way, and say so.
            await Batcher(self._clock).run(map(catalog.graph, sorted(dag_ids)))

    # The end of a run.

    def _decide_whether_to_end(self) -> bool:
        record = self._record
        is_old_or_full = self._now >= record.run.started_at + RUN_LENGTH or record.monitor.batches >= MOST_BATCHES - 10
        # With a file that does not import, no run would follow this one.
        wants_new_run = (is_old_or_full and self._own_file.is_importable) or self._own_file.needs_new_run(self._now)
        may_end = wants_new_run and self._start.reason != StartReason.STANDBY
        self._ends_after_deliveries = may_end and record.has_deliveries_to_wait_for
        return may_end and not self._ends_after_deliveries

    def _end_run(self) -> None:
        self._record.monitor.is_over = self.journal.unsaved = True
        # If a failed miss stayed behind, `redeliver` could send it after the next run had sent its recovery.
        retry_failures_at(self._record, self._record.run.started_at + RUN_LENGTH + _MINUTE)


async def _end_step_if_busy(look: Look) -> None:
    """With this many alerts, each stage at the end of a look is long enough for a step of its own."""
    if len(look.alerts) >= _MANY_ALERTS:
        await AwaitLook(timedelta(0), None)


def _no_ticks_key(sla: str, subject: Subject) -> str:
    return f"{_NO_TICKS}{sla} {subject}"
