"""
Hands on what outlives a watcher, through a backlog that its DAG's watchers share.

A watcher that ends adds its undelivered alerts and its open incidents. Each watcher reads the backlog when it begins,
and again when it ends if there was anything in it. It claims what it can send, takes that into its own record, and
drops it from the backlog once it is delivered. So a crash can repeat a message, but not lose it.

A person can end a watcher at any moment, and Airflow has no conditional write. So a watcher also notes there early
that it has raised an alert. A later one that finds it gone, with the note still there, reads its record.
"""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from sla_triggers.facts.snapshot import ENDED
from sla_triggers.judge.alert import identify
from sla_triggers.loop.background import Background
from sla_triggers.loop.repairs import claim_repaired
from sla_triggers.loop.requests import ReadRuns, Start, StartReason, Steps, UpdateBacklog, UpdateRecord, Work
from sla_triggers.record.backlog import Backlog, DeliveryRef, RestartedBacklog, UnfinishedRecord
from sla_triggers.record.handover import (
    MOST_INTERRUPTIONS,
    Update,
    deliveries_for,
    left_by,
    misses_of,
    with_alerts_claimed,
)
from sla_triggers.record.stored_record import load_watcher_record
from sla_triggers.record.watcher_record import WatcherRecord
from sla_triggers.spec.choices import DeliveryStatus
from sla_triggers.spec.plan import Plan
from sla_triggers.watcher.journal import WatcherJournal

_MOST_ATTEMPTS = 3
_RETRY_PAUSE = timedelta(seconds=2)
#: Airflow stops a DAG's failure callback well within this time.
_FAILURE_CALLBACK_LASTS = timedelta(minutes=5)


class BacklogKeeper:
    """:param earlier: The record from before the run was cleared."""

    def __init__(self, plan: Plan, journal: WatcherJournal, start: Start, earlier: WatcherRecord | None) -> None:
        self._plan, self._journal, self._record, self._start = plan, journal, journal.record, start
        is_in_charge = start.reason != StartReason.STANDBY
        self._enabled = is_in_charge and plan.options.enabled and bool(self._record.run.watcher_id)
        self._earlier = earlier if earlier and not earlier.ended else None
        self._background = Background()
        self._written = Update()
        #: The journal's count of saves, and ``at_end``, when there was last nothing to write.
        self._up_to_date: tuple[int, bool] | None = None
        self._has_read_at_end = False
        self._failures = 0
        #: The journal's count of saves when the attempts last ran out. They begin again at the next save, or the end.
        self._gave_up_at_save: int | None = None
        self.retry_at: datetime | None = None

    @property
    def busy(self) -> bool:
        return not self._background.is_idle or self.retry_at is not None

    def is_needed(self, *, at_end: bool) -> bool:
        if self.busy:
            return True
        has_given_up = not at_end and self._gave_up_at_save == self._journal.saves
        return self._enabled and not has_given_up and (self._must_read(at_end) or self._must_write(at_end))

    def next_request(self, now: datetime, *, at_end: bool) -> Work | None:
        """Call it only while the record is saved."""
        if self._background.is_idle and (self.retry_at or now) <= now:
            self.retry_at = None
            if self.is_needed(at_end=at_end):
                self._background.begin(self._visit(now, at_end))
        return self._background.next_request()

    def receive(self, request: Work, result: Any, now: datetime) -> bool:
        """Return whether the request was of these steps."""
        failures = self._failures
        is_own = self._background.receive(request, result)
        if is_own and isinstance(result, RestartedBacklog):
            self._journal.warn(
                "The backlog was damaged, so it begins again. `sla-triggers redeliver` sends what earlier runs left."
            )
        if self._failures > failures:
            self.retry_at = now + _RETRY_PAUSE
        return is_own

    def _must_read(self, at_end: bool) -> bool:
        count = self._record.backlog_size
        # The work of its own incidents can have been repaired while it waited for other work.
        is_worth_another_read = at_end and not self._has_read_at_end and bool(count or self._written.added.incidents)
        return not self._start.is_last and (count is None or is_worth_another_read)

    def _must_write(self, at_end: bool) -> bool:
        # Only a change that is worth a save can be worth a write, and working that out takes a pass over the record.
        if self._up_to_date != (self._journal.saves, at_end) and self._update(at_end) == self._written:
            self._up_to_date = self._journal.saves, at_end
        return self._up_to_date != (self._journal.saves, at_end)

    def _update(self, at_end: bool) -> Update:
        record, run = self._record, self._record.run
        pending = {one.alert.incident_id for one in record.with_status(DeliveryStatus.PENDING)}
        update = Update(closed_incidents=frozenset(record.repaired.keys() - pending), delivered=self._inherited_done())
        if not (record.alerts or (at_end and record.backlog_size)):
            return update
        if not at_end:
            note = UnfinishedRecord(run.watcher, run.started_at)
            return replace(update, added=Backlog(misses=misses_of(record), unfinished=(note,)))
        # The failure callback's record stays in the backlog until a later watcher has copied it into the XCom.
        finished = None if self._start.reason == StartReason.RUN_FAILED else run.watcher
        return replace(update, added=left_by(self._plan, record), finished=finished)

    def _inherited_done(self) -> frozenset[DeliveryRef]:
        refs: dict[bool, set[DeliveryRef]] = defaultdict(set)
        for one in self._record.deliveries:
            if one.inherited:
                is_hopeless = one.status == DeliveryStatus.FAILED and one.interruptions >= MOST_INTERRUPTIONS
                is_done = is_hopeless or one.status in (DeliveryStatus.DELIVERED, DeliveryStatus.SILENCED)
                refs[is_done].update(one.inherited.refs)
        return frozenset(refs[True] - refs[False])

    def _visit(self, now: datetime, at_end: bool) -> Steps[None]:
        try:
            if self._earlier:
                yield self._write(Update(left_by(self._plan, self._earlier)), now)
                self._earlier = None
            update, must_read = self._update(at_end), self._must_read(at_end)
            backlog = yield self._write(update, now)
            if update.delivered:
                yield from self._mark_delivered(update.delivered, now)
                update = replace(update, delivered=frozenset())
            self._written = update
            if must_read:
                yield from self._take_on(backlog.of(self._record.run), now, at_end)
                self._has_read_at_end |= at_end
        except Exception as error:
            self._failures += 1
            if self._failures >= _MOST_ATTEMPTS:
                self._failures, self._gave_up_at_save = 0, self._journal.saves
                self._enabled = not at_end
                self._journal.warn_once("The backlog could not be read or kept, so an alert may be left unsent.", error)
        else:
            self._failures = 0

    def _write(self, update: Update, now: datetime) -> UpdateBacklog:
        return UpdateBacklog(self._record.watched_dag_id, partial(update.apply, now))

    def _mark_delivered(self, refs: Collection[DeliveryRef], now: datetime) -> Steps[None]:
        """So that reports and ``redeliver`` no longer take them for undelivered."""
        own = self._record.run.watcher
        by_run: dict[str, dict[tuple[str, str], DeliveryStatus]] = defaultdict(dict)
        for one in self._record.deliveries:
            for ref in one.inherited.refs if one.inherited else ():
                if ref in refs and one.status != DeliveryStatus.FAILED:
                    by_run[ref.run_id][ref.alert_id, ref.callback] = one.status
        for run_id in sorted(by_run.keys() - {own.run_id}):
            with contextlib.suppress(Exception):  # The run may have been deleted since.
                yield UpdateRecord(own._replace(run_id=run_id), partial(_marked, by_run[run_id], now))
        self._journal.forget_refs(refs)

    def _take_on(self, backlog: Backlog, now: datetime, at_end: bool) -> Steps[None]:
        record, run = self._record, self._record.run
        self._journal.restore_misses([one for one in backlog.misses if one.watcher == run.watcher])
        count = len(backlog.incidents) + len(backlog.undelivered) + len(backlog.unfinished)
        gone = yield from self._watchers_that_ended(backlog)
        for note in backlog.unfinished:
            if note.watcher.run_id in gone and (update := (yield from self._finish(note, gone, now))):
                backlog = (yield self._write(update, now)).of(run)

        known = {DeliveryRef(run.run_id, *one.key) for one in record.deliveries}
        known |= {ref for one in record.deliveries if one.inherited for ref in one.inherited.refs}
        free = [
            one
            for one in backlog.undelivered
            if one.ref not in known and (one.sent_by in (None, run.run_id) or one.sent_by in gone)
            # A cleared watcher that has lost its record may yet raise this very alert again.
            if at_end or (one.run.run_id, one.run.started_at) != (run.run_id, run.started_at)
        ]
        claimed = []
        if free:
            backlog = (yield UpdateBacklog(record.watched_dag_id, partial(with_alerts_claimed, free, run.run_id))).of(
                run
            )
            refs = {one.ref for one in free}
            claimed = [one for one in backlog.undelivered if one.sent_by == run.run_id and one.ref in refs]

        # A recovery must not overtake a miss that another watcher is still trying to deliver.
        busy = {one.alert.incident_id for one in backlog.undelivered if one.sent_by != run.run_id}
        incidents = [one for one in backlog.incidents if one.incident_id not in busy | record.repaired.keys()]
        repaired = yield from claim_repaired(record.watched_dag_id, incidents, identify(run), now)
        # Only now, so that a miss that a silence held is not sent just before its repair is found.
        if claimed:
            self._journal.inherit(deliveries_for(self._plan, claimed))
        for incident, recovery in repaired:
            self._journal.add_recovery(incident, recovery)
        if record.backlog_size is None:
            self._journal.inherits(count)

    def _watchers_that_ended(self, backlog: Backlog) -> Steps[dict[str, str | None]]:
        """Return their states by run id, for the other runs whose watchers have something in hand."""
        run = self._record.run
        run_ids = {one.sent_by for one in backlog.undelivered if one.sent_by}
        run_ids = (run_ids | {one.watcher.run_id for one in backlog.unfinished}) - {run.run_id}
        if not run_ids:
            return {}
        snapshots = yield ReadRuns(run.dag_id, frozenset(run_ids), frozenset([run.watcher_id]), with_run_state=False)
        found = {run_id: snapshots[run_id].tasks.get(run.watcher_id) for run_id in run_ids}
        states = {run_id: instances[0].state if instances else "removed" for run_id, instances in found.items()}
        return {run_id: state for run_id, state in states.items() if state in ENDED}

    def _finish(self, note: UnfinishedRecord, gone: dict[str, str | None], now: datetime) -> Steps[Update | None]:
        """Return what a watcher that is gone would have left. None while the DAG's failure callback may be at work."""
        state, record = gone[note.watcher.run_id], note.report and load_watcher_record(note.report)
        if record and not record.ended and now - note.noted_at < _FAILURE_CALLBACK_LASTS:
            return None
        if state != "removed":
            stored = None
            with contextlib.suppress(Exception):  # An unreadable record must not block the rest of the backlog.
                stored = yield UpdateRecord(note.watcher, partial(_published, record or None))
            if state == "skipped" and self._plan.options.can_be_cut_short and not (record or (stored and stored.ended)):
                return None
            record = record if record and record.replaces(stored) else stored or record
        # Also from a record that has ended: a slower watcher can have overwritten what that one had added.
        return Update(left_by(self._plan, record) if record else Backlog(), finished=note.watcher)


def _marked(
    statuses: Mapping[tuple[str, str], DeliveryStatus], now: datetime, record: WatcherRecord | None
) -> WatcherRecord | None:
    if record:
        record.mark_handled(statuses, now)
    return record


def _published(record: WatcherRecord | None, stored: WatcherRecord | None) -> WatcherRecord | None:
    return record if record and record.replaces(stored) else None
