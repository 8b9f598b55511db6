"""
A monitor, as the loop sees it.

It stores how far it has read, together with what is owed. So after any gap it reads the changes from there, and judges
them by their exact times. It looks only from the triggerer; a worker only starts it and delivers.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from sla_triggers.judge.backlog import Update
from sla_triggers.judge.grouping import Ending
from sla_triggers.loop.asking import ask
from sla_triggers.loop.background import Background
from sla_triggers.loop.deferral import FIRST_DEFERRAL, INTERVAL_WITHOUT_TRIGGER, TIMEOUT_SLACK
from sla_triggers.loop.repairs import claim_repaired
from sla_triggers.loop.requests import AwaitLook, Heartbeat, StartReason, Steps, UpdateBacklog, Work
from sla_triggers.loop.source import Setup, Source
from sla_triggers.model.alert import identify
from sla_triggers.model.choices import DeliveryStatus, Event, Since
from sla_triggers.model.incident import topic_of
from sla_triggers.model.metadata import IsSchedulerAlive, Misconfigured
from sla_triggers.model.monitor_record import Owed, OwedKey, Subject
from sla_triggers.model.names import NOT, is_glob
from sla_triggers.model.plan import Rule
from sla_triggers.model.sla import TAG
from sla_triggers.model.snapshot import LONG_AGO, NEVER
from sla_triggers.monitor.catalog import Catalog
from sla_triggers.monitor.forecasts import Forecasts
from sla_triggers.monitor.histories import Histories
from sla_triggers.monitor.journal import RUN_LENGTH, MonitorJournal, Problem
from sla_triggers.monitor.look import Knowledge, Look, next_moment
from sla_triggers.monitor.opening import open_monitor_record
from sla_triggers.monitor.runs import OwedRuns
from sla_triggers.monitor.schedules import Schedules
from sla_triggers.monitor.selection import subjects_of, unmatched_tasks
from sla_triggers.monitor.updates import OwedUpdates

#: A run of the monitor ends early with this many.
_MOST_RESULTS = 5_000
#: With nothing to tell, the state is saved and the heartbeat sent this often.
_MINUTE = timedelta(minutes=1)
#: A restart of the API server takes less than this, and should wake nobody.
_PATIENCE = timedelta(seconds=30)
_LEVELS_READ_AHEAD = 5
_SHORT_PAUSE = timedelta(seconds=3)
_UNREADABLE = "unreadable"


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
        catalog = self._catalog = Catalog(record.state.rules.values())
        self._known = Knowledge(catalog, Schedules(catalog), Histories(plan, journal, start), loaded.link)
        self._forecasts = Forecasts(journal, plan.options.poke_interval)
        self._looking, self._naming = Background(), Background()
        self._selected: dict[tuple[str, Subject], None] = {}
        self._wakes: dict[OwedKey, tuple[Owed, datetime | None]] = {}
        self._heartbeats: list[Heartbeat] = []
        self._failing_since: datetime | None = None
        self._saved_at = self._heartbeat_at = LONG_AGO
        self._dropped: set[str] = set()
        self._has_begun = self._names_are_due = False
        if start.lacks_triggerer:
            self._back_without_a_look()

    def longest_deferral(self, now: datetime) -> timedelta:
        time_left = max(self._record.run.started_at + RUN_LENGTH - now, INTERVAL_WITHOUT_TRIGGER)
        timeout = time_left + self._plan.options.poke_interval + TIMEOUT_SLACK
        is_triggerer_in_doubt = not (self._has_just_looked(now) or _UNREADABLE in self._record.open_warnings)
        return min(timeout, FIRST_DEFERRAL) if is_triggerer_in_doubt else timeout

    def _has_just_looked(self, now: datetime) -> bool:
        since_last_look = now - (self._record.state.read_until or LONG_AGO)
        return since_last_look < self._plan.options.poke_interval + INTERVAL_WITHOUT_TRIGGER

    def next_request(self, now: datetime) -> Work | None:
        self._now = now
        if self._start.on_worker:
            return None
        if self._naming.is_idle and self._names_are_due:
            self._naming.begin(self._check_task_names())
        request = self._known.histories.next_request() or self._naming.next_request()
        if not request and self._looking.is_idle and not self._record.closed:
            self._looking.begin(self._wait_and_look())
        return request or (self._heartbeats.pop() if self._heartbeats else self._looking.next_request())

    def receive(self, request: Work, result: Any, now: datetime) -> None:
        self._now = now
        if isinstance(request, Heartbeat) and isinstance(result, BaseException):
            self.journal.warn_once(f"The heartbeat callback {request.recipient.label} failed.", result)
        for steps in (self._known.histories.background, self._naming, self._looking):
            steps.receive(request, result)

    def _back_without_a_look(self) -> None:
        """The scheduler has timed the deferral out, or the trigger failed. At least the scheduler is alive."""
        if self._start.detail or not self._has_just_looked(self._now):
            self._cannot_read(self._start.detail or "no triggerer is running it. Start `airflow triggerer`")
        if self._is_due_to_end():
            self.journal.end_run()

    def _wait_and_look(self) -> Steps[None]:
        deadline = None if self._failing_since else self._next_deadline()
        if self._has_begun:
            pause, useful_at = self._plan.options.poke_interval, self._forecasts.next_at()
            if self._failing_since:
                pause = min(pause, max(self._now - self._failing_since, _SHORT_PAUSE))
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
        catalog, histories = self._catalog, self._known.histories
        look = Look(self._plan, self._record, self._known, lambda: self._now)
        is_at_deadline = deadline is not None and deadline <= look.now
        yield from catalog.refresh(look.now, look.state.read_until or look.now, at_deadline=is_at_deadline)
        unmatched = self._select(look) if catalog.selection_changed else None
        histories.refresh(run.dag_id for run in catalog.succeeded)
        catalog.changed.update(map(Subject, histories.arrived))
        histories.arrived.clear()
        to_follow = self._to_follow(look)
        yield from self._read_parents(subject.name for _, subject, _ in to_follow if subject.is_asset)
        for name, subject, known in to_follow:
            yield from self._follow(look, look.state.rules[name], subject, known)
        if not is_at_deadline:
            yield from self._forecasts.make(look, deadline)
        repaired = {run.dag_id for run in catalog.succeeded if run.is_cleared}
        self._commit(look, unmatched)
        yield from self._close_watchers_incidents(repaired)
        if self._is_due_to_end() and (yield from ask(IsSchedulerAlive())):
            self.journal.end_run()

    def _read_parents(self, assets: Iterable[str]) -> Steps[None]:
        """Where these updates began is read for all of them at once, and not with a request for each."""
        runs = [event.run for name in assets for event in self._catalog.events.get(name, ())]
        for _ in range(_LEVELS_READ_AHEAD):
            runs = yield from self._catalog.parents(filter(None, runs))

    def _select(self, look: Look) -> dict[str, Problem]:
        """Return the problems with the selectors."""
        self._selected, self._names_are_due, problems = {}, True, {}
        for rule in self._plan.rules:
            subjects, unmatched = subjects_of(rule, self._catalog, look.monitor_id)
            self._selected |= dict.fromkeys((rule.name, subject) for subject in subjects)
            things, selectors = ("asset", rule.assets) if rule.assets else ("DAG", rule.dags)
            for one in unmatched:
                text = f'{one} matches no {things}, so SLA "{rule.name}" cannot be verified. Correct the SLA.'
                problems[f"unmatched {rule.name} {one}"] = Problem(rule.name, text)
            if self._catalog.is_partial[f"{things}s"] and (
                unmatched or any(is_glob(one) or one.startswith((TAG, NOT)) for one in selectors)
            ):
                text = f'The login of Connection {self._plan.conn_id} may not read all {things}s, so SLA "{rule.name}"'
                problems[f"unmatched {rule.name}"] = Problem(rule.name, f"{text} may pass over some. Let it read them.")
        for key in self._selected:
            look.state.first_seen.setdefault(key, look.now)
        return problems

    def _check_task_names(self) -> Steps[None]:
        """A mistyped name takes a read of every selected DAG to find, so this goes on beside the looks."""
        self._names_are_due, problems, selected = False, {}, list(self._selected)
        with contextlib.suppress(Exception):  # A look will fail in the same way, and say so.
            for rule in (one for one in self._plan.rules if one.watch):
                dag_ids = [subject.name for name, subject in selected if name == rule.name]
                for entry, meant in (yield from unmatched_tasks(rule, dag_ids, self._catalog)).items():
                    text = f'watch={entry!r} of SLA "{rule.name}" matches no task of its DAGs.'
                    problems[f"watch {rule.name} {entry}"] = Problem(rule.name, f"{text} The nearest is {meant!r}.")
            self.journal.report(problems, self._now, complete="watch ")

    def _to_follow(self, look: Look) -> list[tuple[str, Subject, list[Owed]]]:
        """Return each SLA and subject for which something has changed or come due, with what is owed there."""
        by_subject: dict[tuple[str, Subject], list[Owed]] = {key: [] for key in self._selected}
        wanted = set()
        for key, owed in look.state.owed.items():
            by_subject.setdefault(key[:2], []).append(owed)
            # A tick that has come is followed by the next.
            has_ticked = not key.run_id and (look.state.read_until or look.now) <= key.origin <= look.now
            if has_ticked or (self._wake_of(owed) or NEVER) <= look.now:
                wanted.add(key[:2])
        return [
            (name, subject, known)
            for (name, subject), known in by_subject.items()
            if self._catalog.selection_changed or subject in self._catalog.changed or (name, subject) in wanted
        ]

    def _follow(self, look: Look, rule: Rule, subject: Subject, known: list[Owed]) -> Steps[None]:
        """A time of day is about runs where a timetable gives the ticks, and otherwise about updates."""
        if (rule.name, subject) not in self._selected:
            why = "no longer covers" if rule.name in self._plan.by_name else "has been removed, and no longer covers"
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

    def _wake_of(self, owed: Owed) -> datetime | None:
        known = self._wakes.get(owed.key)
        if known is None or known[0] is not owed:
            known = self._wakes[owed.key] = owed, next_moment(owed)
        return known[1]

    def _next_deadline(self) -> datetime | None:
        state = self._record.state
        self._wakes = {key: known for key, known in self._wakes.items() if key in state.owed}
        moments = map(self._wake_of, state.owed.values())
        return min((at for at in moments if at and at > (state.read_until or LONG_AGO)), default=None)

    def _commit(self, look: Look, unmatched: Mapping[str, Problem] | None) -> None:
        state, journal = look.state, self.journal
        outlook = look.conclude(self._selected, self._record.state)
        # A subject that is new must keep its first sight through a crash. The rest can be read again.
        if state.first_seen.keys() != self._record.state.first_seen.keys() or look.now - self._saved_at >= _MINUTE:
            journal.unsaved, self._saved_at = True, look.now
        problems = {_UNREADABLE: None, **(unmatched or {}), **look.problems}
        journal.report(problems, self._now, complete=None if unmatched is None else "unmatched ")
        journal.commit(state, look.results)
        journal.add_alerts(look.alerts, outlook._replace(next_deadline=self._next_deadline()), state.rules)
        if self._catalog.selection_changed:
            in_use = {one.alert.name for one in self._record.with_status(DeliveryStatus.PENDING)}
            in_use |= {
                name for one in self._record.incidents.values() for name, _ in (*one.topics, topic_of(one.first))
            }
            in_use |= {one.last_recovery.name for one in self._record.incidents.values() if one.last_recovery}
            state.rules = {name: rule for name, rule in state.rules.items() if name in in_use} | self._plan.by_name
        self._failing_since = None
        self._catalog.look_is_complete()
        if look.now - self._heartbeat_at >= _MINUTE:
            self._heartbeat_at = look.now
            self._heartbeats = [Heartbeat(one, self._record.run) for one in self._plan.heartbeat]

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
        is_due = self._now >= self._record.run.started_at + RUN_LENGTH or len(self._record.results) >= _MOST_RESULTS
        return is_due and not self._record.has_deliveries_to_wait_for() and self._start.reason != StartReason.STANDBY

    def _cannot_read(self, why: str) -> None:
        text = f"The monitor cannot see Airflow, so none of its SLAs is being checked: {why.rstrip('.')}."
        self.journal.report({_UNREADABLE: Problem(None, text)}, self._now)
