"""
A monitor's reading and judging, in the place of a watcher's ``Looks``.

It stores how far it has read, together with what is owed. So after any gap it reads the changes from there, and judges
them by their exact times. It looks only from the triggerer; a worker only starts it and delivers.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Collection
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from sla_triggers.judge.backlog import Update
from sla_triggers.judge.duties import next_moment
from sla_triggers.judge.grouping import Message, messages_for, to_everyone
from sla_triggers.judge.summary import with_labels
from sla_triggers.model.alert import SlaAlert, hashed, identify
from sla_triggers.model.choices import DeliveryStatus, Event, Reason
from sla_triggers.model.metadata import Misconfigured
from sla_triggers.model.plan import Plan
from sla_triggers.model.promise import Duty, DutyKey, MonitorState, OpenWarning, Subject
from sla_triggers.model.record import Delivery, Record
from sla_triggers.model.snapshot import LONG_AGO, Run
from sla_triggers.watch.backlog import claim_repaired
from sla_triggers.watch.deferral import RUN_LENGTH
from sla_triggers.watch.journal import Journal
from sla_triggers.watch.messages import (
    Ask,
    AwaitLook,
    Heartbeat,
    Link,
    Start,
    StartReason,
    Steps,
    UpdateBacklog,
    Work,
)
from sla_triggers.watch.monitor.catalog import Catalog
from sla_triggers.watch.monitor.forecasts import MonitorForecasts
from sla_triggers.watch.monitor.histories import Histories
from sla_triggers.watch.monitor.look import MonitorLook
from sla_triggers.watch.monitor.runs import RunDuties
from sla_triggers.watch.monitor.selection import subjects_of
from sla_triggers.watch.monitor.updates import UpdateDuties

#: A run of the monitor ends early with this many.
_MOST_RESULTS = 5_000
#: With nothing to tell, the state is saved and the heartbeat sent this often.
_MINUTE = timedelta(minutes=1)
#: A restart of the API server takes less than this, and should wake nobody.
_PATIENCE = timedelta(seconds=30)
_PAUSE_AFTER_FAILURE = timedelta(seconds=2)
_UNREADABLE = "unreadable"


def open_monitor_record(plan: Plan, run: Run, stored: Record | None) -> Record:
    """Continue the stored record if it is of this run. Otherwise begin one, with all that the last left open."""
    assert plan.monitor is not None
    if stored and stored.monitor and (stored.run.run_id, stored.run.started_at) == (run.run_id, run.started_at):
        record = stored
        record.ended = False
    else:
        state = replace(stored.monitor, results=[], is_over=False) if stored and stored.monitor else MonitorState()
        record = Record(run, run.dag_id, monitor=state)
        if stored:
            record.deliveries = _carried_over(stored, state)
            record.alerts = list({one.alert.alert_id: one.alert for one in record.deliveries}.values())
            record.repaired = {
                one.incident_id: stored.repaired[one.incident_id]
                for one in record.alerts
                if one.incident_id in stored.repaired
            }
    assert record.monitor is not None
    state, promises = record.monitor, plan.monitor.promises
    # A duty makes no sense on another clock.
    changed = {name for name, old in state.promises.items() if name in promises and promises[name].since != old.since}
    state.duties = {key: duty for key, duty in state.duties.items() if key.sla not in changed}
    state.promises |= promises
    return record


def _carried_over(stored: Record, state: MonitorState) -> list[Delivery]:
    """What is pending, and the proof that an open incident has been heard of, which a silence must not hide."""
    still_open = {one.incident_id for one in state.incidents.values()}
    heard: dict[tuple[str, str], Delivery] = {}
    for one in stored.with_status(DeliveryStatus.DELIVERED):
        if one.alert.event == Event.MISS and one.alert.incident_id in still_open:
            heard.setdefault((one.alert.incident_id, one.callback), replace(one, alert=replace(one.alert, related=())))
    return [*heard.values(), *stored.with_status(DeliveryStatus.PENDING)]


class MonitorLooks:
    needs_times = is_replaced = False
    has_looked = True
    #: Its look at a deadline takes several requests, beside which reading the silences is nothing.
    awaited_deadline = None

    def __init__(self, plan: Plan, journal: Journal, start: Start, link: Link) -> None:
        assert plan.monitor is not None
        self._plan, self._monitor, self._start, self._link = plan, plan.monitor, start, link
        self._journal, self._record = journal, journal.record
        self._catalog = Catalog(self._state.promises.values(), plan.options.poke_interval)
        self._selected: dict[tuple[str, Subject], None] = {}
        self._unmatched: dict[str, tuple[str, str]] = {}
        self._wakes: dict[DutyKey, tuple[Duty, datetime | None]] = {}
        self._steps: Steps[None] | None = None
        self._requests: deque[Work] = deque()
        self._failing_since: datetime | None = None
        self._saved_at = self._heartbeat_at = self._now = LONG_AGO
        self._dropped: set[str] = set()
        self._has_begun = False
        self._histories = Histories(plan, journal, start)
        self._forecasts = MonitorForecasts(journal, plan.options.poke_interval)

    @property
    def _state(self) -> MonitorState:
        assert self._record.monitor is not None
        return self._record.monitor

    def look_again(self) -> None:
        """It is always looking."""

    def next_request(self, now: datetime) -> Work | None:
        self._now = now
        if self._start.on_worker and not self._start.stays:
            if not self._has_begun and self._start.reason in (StartReason.TIMED_OUT, StartReason.TRIGGER_FAILED):
                self._back_without_a_look()
        elif request := self._histories.next_request():
            return request
        elif self._steps is None and not self._record.closed:
            self._steps = self._wait_and_look(is_first=not self._has_begun)
            self._requests.append(next(self._steps))
        self._has_begun = True
        return self._requests.popleft() if self._requests else None

    def receive(self, request: Work, result: Any, now: datetime) -> None:
        self._now = now
        if self._histories.background.receive(request, result):
            return
        if isinstance(request, Heartbeat):
            if isinstance(result, BaseException):
                self._journal.warn_once(f"The heartbeat callback {request.recipient.label} failed.", result)
            return
        assert self._steps is not None
        try:
            is_error = isinstance(result, BaseException)
            self._requests.append(self._steps.throw(result) if is_error else self._steps.send(result))
        except StopIteration:
            self._steps = None
        except Exception as error:
            self._steps = None
            self._failed(error)

    def _back_without_a_look(self) -> None:
        """The scheduler has timed the deferral out, or the trigger failed. At least the scheduler is alive."""
        if self._now - (self._state.read_until or self._record.run.started_at) > 3 * _MINUTE or self._start.detail:
            self._cannot_read(self._start.detail or "no triggerer is running it. Start `airflow triggerer`")
        self._end_if_due()

    def _wait_and_look(self, *, is_first: bool) -> Steps[None]:
        deadline = None if self._failing_since else self._next_deadline()
        if not is_first:
            yield self._wait(deadline)
        is_at_deadline = deadline is not None and deadline <= self._now
        look = MonitorLook(
            self._plan,
            self._record,
            self._catalog,
            self._histories,
            self._link,
            lambda: self._now,
            is_at_deadline=is_at_deadline,
        )
        yield from self._catalog.refresh(look.now, look.state.read_until or look.now, at_deadline=is_at_deadline)
        if self._catalog.selection_changed:
            self._select(look)
        self._histories.refresh(run.dag_id for run in self._catalog.succeeded)
        self._catalog.changed.update(map(Subject, self._histories.arrived))
        self._histories.arrived.clear()
        yield from self._follow_duties(look)
        if not is_at_deadline:
            yield from self._forecasts.make(look, deadline)
        repaired = {run.dag_id for run in self._catalog.succeeded if run.may_be_rerun}
        self._commit(look)
        if not self._start.stays:
            yield from self._close_watchers_incidents(repaired)
            if self._is_due_to_end() and (yield Ask("scheduler_is_alive")):
                self._end_if_due()

    def _wait(self, deadline: datetime | None) -> AwaitLook:
        pause = self._plan.options.poke_interval
        if self._failing_since:
            pause = min(pause, max(self._now - self._failing_since, _PAUSE_AFTER_FAILURE))
        if self._start.stays:  # A simulation makes no routine looks.
            moments = [deadline, self._forecasts.next_at(), self._now if self._histories.arrived else None]
            deadline = min(filter(None, moments), default=None)
        return AwaitLook(pause, deadline)

    def _select(self, look: MonitorLook) -> None:
        self._selected, self._unmatched = {}, {}
        for name, promise in self._monitor.promises.items():
            subjects, unmatched = subjects_of(promise, self._catalog, look.monitor_id)
            self._selected |= dict.fromkeys((name, subject) for subject in subjects)
            things = "asset" if promise.assets else "DAG"
            self._unmatched |= {f"unmatched {name} {one}": (name, f"{one} matches no {things}") for one in unmatched}
        for key in self._selected:
            look.state.first_seen.setdefault(key, look.now)

    def _follow_duties(self, look: MonitorLook) -> Steps[None]:
        by_subject: dict[tuple[str, Subject], list[Duty]] = defaultdict(list)
        wanted = set()
        for key, duty in look.state.duties.items():
            by_subject[key.sla, key.subject].append(duty)
            moment = self._wake_of(duty)
            # A tick that has come is followed by the next.
            has_ticked = not key.run_id and (look.state.read_until or look.now) <= key.origin <= look.now
            if has_ticked or (moment and moment <= look.now):
                wanted.add((key.sla, key.subject))
        for name, subject in self._selected | dict.fromkeys(by_subject):
            if self._catalog.selection_changed or subject in self._catalog.changed or (name, subject) in wanted:
                promise = look.state.promises[name]
                duties = (UpdateDuties if promise.spans_runs else RunDuties)(look)
                is_selected = (name, subject) in self._selected
                yield from duties.follow(promise, subject, by_subject[name, subject], is_selected=is_selected)

    def _wake_of(self, duty: Duty) -> datetime | None:
        known = self._wakes.get(duty.key)
        if known is None or known[0] is not duty:
            known = self._wakes[duty.key] = duty, next_moment(self._state.promises[duty.key.sla], duty)
        return known[1]

    def _next_deadline(self) -> datetime | None:
        duties = self._state.duties
        self._wakes = {key: known for key, known in self._wakes.items() if key in duties}
        read_until = self._state.read_until or LONG_AGO
        return min((at for at in map(self._wake_of, duties.values()) if at and at > read_until), default=None)

    def _commit(self, look: MonitorLook) -> None:
        state, before = look.state, self._state
        alerts = [self._under_a_current_name(alert, state) for alert in look.alerts]
        messages = messages_for(self._plan, alerts, state.incidents, look.unfinished()) if alerts else []
        for key in sorted(state.warned_of.keys() - self._unmatched.keys() - look.problems.keys()):
            if key in look.solved or key.startswith(("unmatched ", _UNREADABLE)):
                messages += self._close_warning(state.warned_of.pop(key), key)
                state.closed_warnings += 1
        for key, (name, text) in (self._unmatched | look.problems).items():
            messages += self._warn(state, key, name, f'{text}, so SLA "{name}" cannot be verified. Correct the SLA.')
        look.tidy(self._selected)
        self._record.monitor, self._failing_since = state, None
        self._catalog.look_is_complete()
        self._journal.add_messages(messages)
        self._journal.count_results(before, state)
        # A promise that is new must keep its first sight through a crash, and the rest can be read again.
        if len(state.first_seen) != len(before.first_seen) or look.now - self._saved_at >= _MINUTE:
            self._journal.unsaved, self._saved_at = not self._start.stays, look.now
        if look.now - self._heartbeat_at >= _MINUTE and not self._start.stays:
            self._heartbeat_at = look.now
            self._requests += (Heartbeat(one, self._record.run) for one in self._monitor.heartbeat)

    def _under_a_current_name(self, alert: SlaAlert, state: MonitorState) -> SlaAlert:
        """Editing an unnamed SLA renames it, and its open incidents still need their recovery."""
        if alert.name in self._plan.by_name:
            return alert
        old = state.promises[alert.name]
        alike = [
            one
            for one in self._monitor.promises.values()
            if (one.dags, one.tasks, one.assets) == (old.dags, old.tasks, old.assets)
        ]
        return replace(alert, name=(alike or list(self._monitor.promises.values()))[0].name)

    def _close_watchers_incidents(self, dag_ids: Collection[str]) -> Steps[None]:
        record = self._record
        pending = {one.alert.incident_id for one in record.with_status(DeliveryStatus.PENDING)}
        finished = (
            []
            if self._journal.unsaved
            else [one for one in record.repaired.values() if one.incident_id not in pending | self._dropped]
        )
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
                self._journal.add_recovery(incident, recovery)

    def _is_due_to_end(self) -> bool:
        is_due = self._now >= self._record.run.started_at + RUN_LENGTH or len(self._state.results) >= _MOST_RESULTS
        return is_due and not self._record.has_deliveries_to_wait_for() and self._start.reason != StartReason.STANDBY

    def _end_if_due(self) -> None:
        if self._is_due_to_end():
            self._state.is_over = self._journal.unsaved = True

    def _failed(self, error: Exception) -> None:
        if self._start.stays:
            raise error
        self._failing_since = self._failing_since or self._now
        why = self._journal.look_failed(error)
        if isinstance(error, Misconfigured) or self._now - self._failing_since >= _PATIENCE:
            self._cannot_read(why)

    def _cannot_read(self, why: str) -> None:
        text = f"The monitor cannot see Airflow, so none of its SLAs is being checked: {why.rstrip('.')}."
        self._journal.add_messages(self._warn(self._state, _UNREADABLE, None, text))

    def _warn(self, state: MonitorState, key: str, sla: str | None, text: str) -> list[Message]:
        """:param key: Stays the same for as long as the problem does, so that it is told once."""
        if key in state.warned_of:
            return []
        run = self._record.run
        warning = state.warned_of[key] = OpenWarning(
            sla, hashed(run.dag_id, run.run_id, key, str(state.closed_warnings))
        )
        return self._unverified(Event.WARNING, warning, warning.incident_id, text)

    def _close_warning(self, warning: OpenWarning, key: str) -> list[Message]:
        if key == _UNREADABLE:
            text = "The monitor can see Airflow again, and has checked the time in between."
        elif warning.sla in self._plan.by_name:
            text = f'What kept SLA "{warning.sla}" from being verified has been put right.'
        else:
            text = "An SLA that could not be verified has been corrected or removed."
        return self._unverified(Event.RECOVERY, warning, hashed(warning.incident_id, Event.RECOVERY), text)

    def _unverified(self, event: Event, warning: OpenWarning, alert_id: str, text: str) -> list[Message]:
        run, rule = self._record.run, self._plan.by_name.get(warning.sla or "")
        facts = event, Reason.UNVERIFIED, self._now, self._now, (), (), alert_id, warning.incident_id
        alert = SlaAlert((rule or self._plan.rules[0]).name, run.dag_id, None, *facts, f"{run.dag_id}: {text}", run.url)
        messages = messages_for(self._plan, [alert], {}, ()) if rule else to_everyone(self._plan, alert)
        # A callback may route by the labels, and a warning without them would reach no team.
        return [Message(with_labels(one, self._plan.by_name[one.name].labels), to) for one, to in messages]
