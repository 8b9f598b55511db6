"""
A monitor, as the loop sees it.

It stores how far it has read, together with what is owed. So after any gap it reads the changes from there, and judges
them by their exact times. It looks only from the triggerer; a worker only starts it and delivers.

Deadlines come first. A look that has much to do stops part of the way, so that its alerts go out and other deadlines
get their turn. The next look goes on from there, and the stored time moves on only past what has been judged.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from sla_triggers.facts.metadata import QUERIES_PER_REQUEST, IsSchedulerAlive, Misconfigured
from sla_triggers.facts.snapshot import LONG_AGO, NEVER
from sla_triggers.incidents.grouping import Ending
from sla_triggers.judge.alert import identify
from sla_triggers.loop.asking import Together, ask
from sla_triggers.loop.background import Background
from sla_triggers.loop.deferral import FIRST_DEFERRAL, INTERVAL_WITHOUT_TRIGGER, TIMEOUT_SLACK
from sla_triggers.loop.repairs import claim_repaired
from sla_triggers.loop.requests import AwaitLook, Heartbeat, Loaded, StartReason, Steps, UpdateBacklog, Work
from sla_triggers.loop.source import Setup, Source
from sla_triggers.monitor.agenda import Agenda, Item
from sla_triggers.monitor.catalog import Catalog
from sla_triggers.monitor.forecasts import Forecasts
from sla_triggers.monitor.histories import Histories
from sla_triggers.monitor.journal import RUN_LENGTH, MonitorJournal, Problem
from sla_triggers.monitor.look import Knowledge, Look, next_moment
from sla_triggers.monitor.next_run import last_good_plan, open_monitor_record
from sla_triggers.monitor.own_file import OwnFile
from sla_triggers.monitor.rights import RightsGuard
from sla_triggers.monitor.runs import OwedRuns
from sla_triggers.monitor.schedules import Schedules
from sla_triggers.monitor.selection import subjects_of, unmatched_tasks
from sla_triggers.monitor.updates import OwedUpdates
from sla_triggers.record.handover import Update
from sla_triggers.record.monitor_record import Owed, Subject
from sla_triggers.spec.choices import DeliveryStatus, Event, Since
from sla_triggers.spec.plan import Plan
from sla_triggers.spec.sla import TAG
from sla_triggers.text.names import NOT, is_glob

#: With nothing to tell, the heartbeat is sent this often.
_MINUTE = timedelta(minutes=1)
#: A restart of the API server takes less than this, and should wake nobody.
_PATIENCE = timedelta(seconds=30)
#: So many items of the agenda are followed side by side, and share their requests.
_AT_ONCE = QUERIES_PER_REQUEST
#: How long an alert waits for others that came due with it, and how long a deadline waits for all else.
_TIME_FOR_DEADLINES, _TIME_FOR_OTHERS = timedelta(seconds=3), timedelta(seconds=1)
_TIME_FOR_CAUSES = timedelta(seconds=5)
#: The tasks and edges of a DAG are read this long before a deadline that may need them.
_READ_AHEAD = timedelta(minutes=5)
_SHORT_PAUSE, _PAUSE_BEFORE_END = timedelta(seconds=3), timedelta(seconds=15)
_UNREADABLE, _DAMAGED = "unreadable", "damaged"
_WAS_DAMAGED = (
    "Its stored state was damaged, so it has started afresh. "
    "It may have passed over a deadline that fell due while it was not running."
)


class Monitor(Source):
    journal: MonitorJournal
    #: Renewing its deferral would need the scheduler, whose death it is there to tell of.
    looks_from_worker = False

    def __init__(self, setup: Setup) -> None:
        plan, start, loaded = setup[:3]
        self._plan, self._start, self._now = plan, start, setup.now
        record = self._record = open_monitor_record(plan, loaded.run, loaded.stored)
        journal = self.journal = MonitorJournal(record, plan, start, setup.emit, setup.redact)
        journal.begin(is_new=record is not loaded.stored)
        catalog = self._catalog = Catalog(record.state.rules.values(), loaded.kept)
        self._rights = RightsGuard(plan, record, catalog)
        self._known = Knowledge(catalog, Schedules(catalog), Histories(plan, journal, start), loaded.link)
        self._forecasts = Forecasts(journal, plan.options.poke_interval)
        self._looking, self._naming, self._reading_ahead = Background(), Background(), Background()
        self._agenda, self._together = Agenda(), Together(lambda: self._now, _TIME_FOR_CAUSES)
        #: The problems with the selectors, from a selection that no look has committed yet.
        self._unmatched: dict[str, Problem] | None = None
        self._deadline: datetime | None = None
        self._repaired: set[str] = set()
        self._heartbeats: list[Heartbeat] = []
        self._failing_since: datetime | None = None
        self._saved_at = self._heartbeat_at = LONG_AGO
        self._dropped: set[str] = set()
        self._has_begun = self._names_are_due = self._ends_after_deliveries = False
        self._own_file = OwnFile(plan, journal, catalog)
        if start.on_worker:
            self._own_file.report(self._now)
        if record.was_damaged:
            journal.report({_DAMAGED: Problem(None, _WAS_DAMAGED)}, self._now)
            record.was_damaged, journal.unsaved = False, True
        # With nothing stored, a timeout says nothing about the triggerer: the state has been deleted or damaged.
        is_state_lost = loaded.stored is None or loaded.stored.run.run_id != loaded.run.run_id
        if start.lacks_triggerer and (start.detail or not is_state_lost):
            self._back_without_a_look()

    @staticmethod
    def plan_in_force(plan: Plan, loaded: Loaded) -> Plan:
        return last_good_plan(plan, loaded.stored)

    def longest_deferral(self, now: datetime) -> timedelta:
        time_left = max(self._record.run.started_at + RUN_LENGTH - now, INTERVAL_WITHOUT_TRIGGER)
        timeout = time_left + self._plan.options.poke_interval + TIMEOUT_SLACK
        is_triggerer_in_doubt = not (self._has_just_looked(now) or _UNREADABLE in self._record.open_warnings)
        return min(timeout, FIRST_DEFERRAL) if is_triggerer_in_doubt else timeout

    def _has_just_looked(self, now: datetime) -> bool:
        since_last_look = now - (self._record.state.read_until or LONG_AGO)
        slack = self._plan.options.poke_interval + self._save_interval() - _MINUTE
        return since_last_look < INTERVAL_WITHOUT_TRIGGER + slack

    def _save_interval(self) -> timedelta:
        """With nothing to tell. What a crash loses can be read again, so a large monitor saves less often."""
        return _MINUTE * min(1 + len(self._record.state.owed) // 1_000, 3)

    def next_request(self, now: datetime) -> Work | None:
        self._now = now
        if self._start.on_worker:
            return None
        if self._naming.is_idle and self._names_are_due:
            self._naming.begin(self._rights.guard(self._check_task_names()))
        request = self._known.histories.next_request() or self._naming.next_request()
        request = request or self._reading_ahead.next_request()
        if not request and self._looking.is_idle and not self._record.closed:
            self._looking.begin(self._rights.guard(self._wait_and_look()))
        return request or (self._heartbeats.pop() if self._heartbeats else self._looking.next_request())

    def receive(self, request: Work, result: Any, now: datetime) -> None:
        self._now = now
        if isinstance(request, Heartbeat) and isinstance(result, BaseException):
            self.journal.warn_once(f"The heartbeat callback {request.recipient.label} failed.", result)
        for steps in (self._known.histories.background, self._naming, self._reading_ahead, self._looking):
            steps.receive(request, result)

    def _back_without_a_look(self) -> None:
        """The scheduler has timed the deferral out, or the trigger failed. At least the scheduler is alive."""
        if self._start.detail or not self._has_just_looked(self._now):
            self._cannot_read(self._start.detail or "no triggerer is running it. Start `airflow triggerer`")
        if self._is_due_to_end():
            self.journal.end_run()

    def _wait_and_look(self) -> Steps[None]:
        deadline = None if self._failing_since else self._deadline
        if self._has_begun:
            pause, useful_at = self._plan.options.poke_interval, self._forecasts.next_at()
            if self._failing_since:
                pause = min(pause, max(self._now - self._failing_since, _SHORT_PAUSE))
                useful_at = self._now
            elif self._agenda:
                pause = timedelta(0)
            elif self._ends_after_deliveries:  # Or the scheduler could time the deferral out in the middle of one.
                pause = min(pause, _PAUSE_BEFORE_END)
            elif self._known.histories.is_awaited:  # A learned deadline may be close.
                pause, useful_at = min(pause, _SHORT_PAUSE), self._now
            yield AwaitLook(pause, deadline, useful_at)
        self._has_begun = True
        try:
            yield from self._look(deadline)
        except Exception as error:
            self._failing_since = self._failing_since or self._now
            why = self.journal.look_failed(error)
            if isinstance(error, Misconfigured) or self._now - self._failing_since >= _PATIENCE:
                self._cannot_read(why)

    def _look(self, deadline: datetime | None) -> Steps[None]:
        look = Look(self._plan, self._record, self._known, lambda: self._now)
        is_at_deadline = self._agenda.has_deadlines or (deadline is not None and deadline <= look.now)
        if not self._agenda.has_deadlines or self._failing_since:
            self._together = Together(lambda: self._now, _TIME_FOR_CAUSES)
        read_until = look.state.read_until or look.now
        yield from self._catalog.refresh(look.now, read_until, self._together, at_deadline=is_at_deadline)
        yield from self._own_file.look(self._now)
        self._take_news(look)
        followed, is_complete = yield from self._follow_agenda(look)
        if is_complete and not is_at_deadline:
            yield from self._forecasts.make(look, deadline)
        self._agenda.followed(followed, look.now)
        self._commit(look)
        if self._reading_ahead.is_idle and not self._agenda:
            self._reading_ahead.begin(self._rights.guard(self._read_graphs_ahead()))
        repaired, self._repaired = self._repaired, set()
        yield from self._close_watchers_incidents(repaired)
        if self._is_due_to_end() and (yield from ask(IsSchedulerAlive())):
            self._own_file.count_restart()
            self.journal.end_run()

    def _take_news(self, look: Look) -> None:
        news, histories = self._catalog.take_news(), self._known.histories
        if news.changes_selection or self._unmatched is not None:
            self._unmatched = self._select(look)
        histories.refresh(run.dag_id for run in news.succeeded)
        self._repaired |= {run.dag_id for run in news.succeeded if run.is_cleared}
        self._agenda.add_changed(news.subjects | set(map(Subject, histories.arrived)), can_wait=False)
        self._agenda.add_changed(news.edited_dags, can_wait=True)
        histories.arrived.clear()

    def _follow_agenda(self, look: Look) -> Steps[tuple[list[Item], bool]]:
        """Return what has been followed, and whether that is all."""
        todo, done, began = self._agenda.plan(look.state.owed, look.now), 0, self._now
        has_done_others = False
        while done < len(todo):
            is_due, spent = todo[done][0], self._now - began
            if is_due and look.alerts and spent > _TIME_FOR_DEADLINES:
                break
            if has_done_others and (look.alerts or spent > _TIME_FOR_OTHERS):
                break
            some = todo[done : done + _AT_ONCE]
            yield from self._together.run(self._follow(look, item, known) for _, item, known in some)
            done, has_done_others = done + len(some), not some[-1][0]
        return [item for _, item, _ in todo[:done]], done == len(todo)

    def _read_graphs_ahead(self) -> Steps[None]:
        """Or a thousand runs that are late at once would each wait for their DAG to be deserialised."""
        soon = self._now + _READ_AHEAD
        unread = {run.dag_id for run in self._catalog.runs.values() if not self._catalog.definition(run.dag_id).graph}
        owed = (one for key, one in self._record.state.owed.items() if key.subject.name in unread)
        dag_ids = (
            sorted({one.key.subject.name for one in owed if (next_moment(one) or NEVER) <= soon}) if unread else ()
        )
        with contextlib.suppress(Exception):  # A look will fail in the same way, and say so.
            yield from Together(lambda: self._now, timedelta(0)).run(map(self._catalog.graph, dag_ids))

    def _select(self, look: Look) -> dict[str, Problem]:
        """Return the problems with the selectors."""
        selected, self._names_are_due, problems = dict[Item, None](), True, {}
        # A monitor whose file has never loaded has one SLA, of nothing, which holds its callbacks.
        for rule in (one for one in self._plan.rules if (one.dags or one.assets) and not self._own_file.is_deleted):
            subjects, unmatched = subjects_of(rule, self._catalog, look.monitor_id)
            selected |= dict.fromkeys((rule.name, subject) for subject in subjects)
            things, selectors = ("asset", rule.assets) if rule.assets else ("DAG", rule.dags)
            for one in unmatched:
                text = f'{one} matches no {things}, so SLA "{rule.name}" cannot be verified. Correct the SLA.'
                problems[f"unmatched {rule.name} {one}"] = Problem(rule.name, text)
            if self._catalog.is_partial[f"{things}s"] and (
                unmatched or any(is_glob(one) or one.startswith((TAG, NOT)) for one in selectors)
            ):
                text = f'The login of Connection {self._plan.conn_id} may not read all {things}s, so SLA "{rule.name}"'
                problems[f"unmatched {rule.name}"] = Problem(rule.name, f"{text} may pass over some. Let it read them.")
        self._agenda.select(selected, look.state.owed)
        known = look.state.first_seen
        # A state that was put together again from the run's XCom has only the time up to which it had watched.
        new_since = look.now if known else look.state.read_until or look.now
        look.state.first_seen = {item: known.get(item, new_since) for item in selected}
        return problems

    def _check_task_names(self) -> Steps[None]:
        """A mistyped name takes a read of every selected DAG to find, so this goes on beside the looks."""
        self._names_are_due, problems, selected = False, {}, list(self._agenda.selected)
        with contextlib.suppress(Exception):  # A look will fail in the same way, and say so.
            for rule in (one for one in self._plan.rules if one.watch):
                dag_ids = [subject.name for name, subject in selected if name == rule.name]
                for entry, meant in (yield from unmatched_tasks(rule, dag_ids, self._catalog)).items():
                    text = f'watch={entry!r} of SLA "{rule.name}" matches no task of its DAGs.'
                    problems[f"watch {rule.name} {entry}"] = Problem(rule.name, f"{text} The nearest is {meant!r}.")
            self.journal.report(problems, self._now, complete="watch ")

    def _follow(self, look: Look, item: Item, known: list[Owed]) -> Steps[None]:
        """A time of day is about runs where a timetable gives the ticks, and otherwise about updates."""
        if not (known or item in self._agenda.selected):
            return
        rule, subject = look.state.rules[item[0]], item[1]
        if item not in self._agenda.selected:
            why = (
                "no longer covers"
                if rule.name in self._plan.by_name and not self._own_file.is_deleted
                else "has been removed, and no longer covers"
            )
            for owed in known:
                look.give_up(owed, Ending(f'SLA "{rule.name}" {why} {subject}. That closes this incident.'))
            return
        is_about_runs = not (rule.spans_runs or subject.is_asset)
        if rule.since == Since.SCHEDULED_START and not subject.is_asset:
            schedule = yield from look.schedules.of(subject.name, look.now)
            is_about_runs |= schedule.is_timed and schedule.ticks is not None
            text = f'The ticks of {subject} cannot be worked out, so SLA "{rule.name}" cannot notice a missing run.'
            look.problems[f"ticks {rule.name} {subject}"] = Problem(rule.name, text) if schedule.ticks is None else None
        runs, updates = ([one for one in known if one.is_update == is_update] for is_update in (False, True))
        if runs or is_about_runs:
            yield from OwedRuns(look, rule, subject).follow(runs, is_selected=is_about_runs)
        if updates or not is_about_runs:
            yield from OwedUpdates(look, rule, subject).follow(updates, is_selected=not is_about_runs)

    def _commit(self, look: Look) -> None:
        state, journal, unmatched = look.state, self.journal, self._unmatched
        outlook = look.conclude(self._record.state, self._agenda.judged_until)
        # A subject that is new must keep its first sight through a crash. The rest can be read again.
        is_new = unmatched is not None and state.first_seen.keys() != self._record.state.first_seen.keys()
        # A worker takes an old ``read_until`` for a sign that no triggerer is running.
        caught_up = (state.read_until or LONG_AGO) - (self._record.state.read_until or LONG_AGO)
        if is_new or max(look.now - self._saved_at, caught_up) >= self._save_interval():
            journal.unsaved, self._saved_at = True, look.now
        over = dict.fromkeys([_UNREADABLE, _DAMAGED, *self._problems_that_are_over(look)])
        problems = {**over, **(unmatched or {}), **look.problems}
        journal.report(problems, self._now, complete=None if unmatched is None else "unmatched ")
        journal.commit(state, look.results)
        self._deadline = self._agenda.next_deadline(state.owed)
        next_deadline = self._now if self._agenda.has_deadlines else self._deadline
        journal.add_alerts(self._agenda.in_order(look.alerts), outlook._replace(next_deadline=next_deadline))
        if unmatched is not None:
            journal.forget_removed_slas()
        self._failing_since = self._unmatched = None
        if not self._agenda:
            self._catalog.look_is_complete()
        if look.now - self._heartbeat_at >= _MINUTE:
            self._heartbeat_at = look.now
            self._heartbeats = [Heartbeat(one, self._record.run) for one in self._plan.heartbeat]

    def _problems_that_are_over(self, look: Look) -> list[str]:
        """Return the keys of the warnings about a DAG that its SLA no longer covers, or has since judged."""
        keys = [key for key in self._record.open_warnings if key.startswith(("ticks ", "size "))]
        if not keys:
            return []
        possible = set()
        for name, subject in self._agenda.selected:
            possible.add(f"size {name} {subject}")
            if self._plan.by_name[name].since == Since.SCHEDULED_START:
                possible.add(f"ticks {name} {subject}")
        possible -= {f"size {result.name} {result.dag_id}" for result in look.results if result.outcome == "met"}
        return [key for key in keys if key not in possible]

    def _close_watchers_incidents(self, dag_ids: Collection[str]) -> Steps[None]:
        record = self._record
        pending = {one.alert.incident_id for one in record.with_status(DeliveryStatus.PENDING)}
        sent = [one for one in record.repaired.values() if one.incident_id not in pending | self._dropped]
        finished = [] if self.journal.unsaved else sent
        for dag_id in sorted({*dag_ids, *(one.dag_id for one in finished)}):
            ids = {one.incident_id for one in finished if one.dag_id == dag_id}
            backlog = yield UpdateBacklog(dag_id, partial(Update(closed_incidents=frozenset(ids)).apply, self._now))
            unheard = {one.alert.incident_id for one in backlog.undelivered}
            self._dropped |= ids
            # A plain callback is in that DAG's file, and so is left to its next watcher.
            reachable = [
                one
                for one in backlog.incidents
                if one.incident_id not in record.repaired.keys() | unheard
                and all(recipient.path for recipient in one.plan.rules[0].recipients[Event.RECOVERY])
            ]
            for incident, recovery in (yield from claim_repaired(dag_id, reachable, identify(record.run), self._now)):
                self.journal.add_recovery(incident, recovery)

    def _is_due_to_end(self) -> bool:
        is_due = self._now >= self._record.run.started_at + RUN_LENGTH or self.journal.is_nearly_full
        # With a file that does not import, no run would follow this one.
        is_due = (is_due and self._own_file.imports) or self._own_file.needs_new_run(self._now)
        is_due = is_due and self._start.reason != StartReason.STANDBY
        self._ends_after_deliveries = is_due and self._record.has_deliveries_to_wait_for()
        return is_due and not self._ends_after_deliveries

    def _cannot_read(self, why: str) -> None:
        text = f"The monitor cannot see Airflow, so none of its SLAs is being checked: {why.rstrip('.')}."
        self.journal.report({_UNREADABLE: Problem(None, text)}, self._now)
