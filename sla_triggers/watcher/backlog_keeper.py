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
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from logging import INFO
from typing import Any

import msgspec

from sla_triggers.facts.snapshot import ENDED, LONG_AGO
from sla_triggers.incidents.delivery import DeliveryRef
from sla_triggers.incidents.retries import MOST_INTERRUPTIONS
from sla_triggers.judge.alert import SlaAlert, id_in_run
from sla_triggers.judge.deadline import Deadline
from sla_triggers.judge.result import Result
from sla_triggers.loop.claim_repairs import claim_repaired
from sla_triggers.loop.coroutines import Background
from sla_triggers.loop.failures import Failures
from sla_triggers.loop.requests import Operation, ReadRuns, Start, StartReason, UpdateBacklog, UpdateRecord
from sla_triggers.record.backlog import (
    Backlog,
    BacklogChange,
    LeftDelivery,
    LeftIncident,
    RestartedBacklog,
    UnfinishedRecord,
    with_deliveries_claimed,
)
from sla_triggers.record.handover import backlog_left_by, inherited_deliveries, misses_of
from sla_triggers.record.journal import Journal
from sla_triggers.record.record import Record
from sla_triggers.record.stored_record import load_watcher_record
from sla_triggers.spec.choices import DeliveryStatus
from sla_triggers.watcher.misses_in_a_row import streaks_ended_by

#: Airflow stops a DAG's failure callback well within this time.
_FAILURE_CALLBACK_LASTS = timedelta(minutes=5)
#: The many watchers that have written nothing share this object, which saves a kilobyte for each.
_NO_CHANGE = BacklogChange()


class BacklogKeeper:
    """
    Wherever a method takes ``is_done``, that says that the watcher has nothing left to judge or to deliver.

    :param before_clear: The record from before the run was cleared.
    """

    def __init__(self, journal: Journal, start: Start, before_clear: Record | None = None) -> None:
        self._journal, self._plan, self._record, self._start = journal, journal.plan, journal.record, start
        is_in_charge = start.reason != StartReason.STANDBY
        self._is_enabled = is_in_charge and self._plan.options.enabled and bool(self._record.run.watcher_id)
        self._before_clear = before_clear if before_clear and not before_clear.ended else None
        self._background = Background()
        self._written = _NO_CHANGE
        #: The journal's count of saves, and ``is_done``, when there was last nothing to write.
        self._written_version: tuple[int, bool] | None = None
        self._has_read_when_done = False
        #: The journal's count of saves when the attempts last ran out. They begin again at the next save, or the end.
        self._saves_when_given_up: int | None = None
        self._answered_at = LONG_AGO
        self._early_note: UpdateBacklog | None = None
        self.failures = Failures()

    def has_work(self, *, is_done: bool) -> bool:
        if not self._background.is_idle or self.failures.count:
            return True
        has_given_up = not is_done and self._saves_when_given_up == self._journal.saves
        return self._is_enabled and not has_given_up and (self._must_read(is_done) or self._must_write(is_done))

    def next_request(self, now: datetime, *, is_done: bool) -> Operation[Any] | None:
        """Call this only while the record is saved."""
        if self._background.is_idle and self.failures.may_retry(now) and self.has_work(is_done=is_done):
            self._background.begin(self._try_to_update(now, is_done))
        return self._background.next_request()

    def request_before_callbacks(self) -> UpdateBacklog | None:
        """
        Leave the note first if no retry would follow a callback that kills the process.

        The note gets one attempt, because the alert is waiting for it.
        """
        is_at_risk = not (self._start.is_retried_if_killed or self._start.is_last_loop)
        if self._early_note or not (is_at_risk and self._is_enabled and self._record.outbox.deliverable):
            return None
        run = self._record.run
        change = BacklogChange(Backlog(unfinished=(UnfinishedRecord(run.watcher, run.started_at),)))
        self._early_note = UpdateBacklog(self._record.watched_dag_id, change.apply)
        return self._early_note

    def receive(self, request: Operation[Any], result: Any, now: datetime) -> bool:
        """Return False if the request was not one of the backlog's."""
        self._answered_at = now
        is_ours = request is self._early_note or self._background.receive(request, result)
        if is_ours and isinstance(result, RestartedBacklog):
            self._journal.warn(
                "The backlog was damaged, so it begins again. `sla-triggers redeliver` sends what earlier runs left."
            )
        return is_ours

    def _must_read(self, is_done: bool) -> bool:
        size = self._record.watcher.backlog_size
        # The work of an incident, also of this watcher's own, can have been repaired since the first read.
        is_worth_another_read = is_done and not self._has_read_when_done and bool(size or self._written.added.incidents)
        return not self._start.is_last_loop and (size is None or is_worth_another_read)

    def _must_write(self, is_done: bool) -> bool:
        # Only a change that is worth a save can be worth a write, and working that out takes a pass over the record.
        version = self._journal.saves, is_done
        if self._written_version != version and self._change_to_make(is_done) == self._written:
            self._written_version = version
        return self._written_version != version

    def _change_to_make(self, is_done: bool) -> BacklogChange:
        record, run = self._record, self._record.run
        closed_incidents = frozenset(record.repaired.keys() - record.outbox.pending_incident_ids)
        change = BacklogChange(
            closed_incidents=closed_incidents,
            delivered=self._inherited_and_settled(),
            streak_events=streaks_ended_by(self._plan, record),
        )
        if not (record.outbox.alerts or (is_done and record.watcher.backlog_size)):
            return change
        if not is_done:
            note = UnfinishedRecord(run.watcher, run.started_at)
            return replace(change, added=Backlog(misses=misses_of(record), unfinished=(note,)))
        # The failure callback's record stays in the backlog until a later watcher has copied it into the XCom.
        finished = None if self._start.reason == StartReason.RUN_FAILED else run.watcher
        return replace(change, added=backlog_left_by(self._plan, record), finished=finished)

    def _inherited_and_settled(self) -> frozenset[DeliveryRef]:
        """Return the deliveries of earlier runs that need no further attempt, to any callback that stands for them."""
        settled: set[DeliveryRef] = set()
        unsettled: set[DeliveryRef] = set()
        for delivery in self._record.outbox.deliveries:
            if delivery.inherited:
                is_hopeless = delivery.status == DeliveryStatus.FAILED and delivery.interruptions >= MOST_INTERRUPTIONS
                is_settled = is_hopeless or delivery.status in (DeliveryStatus.DELIVERED, DeliveryStatus.SILENCED)
                (settled if is_settled else unsettled).update(delivery.inherited.refs)
        return frozenset(settled - unsettled)

    async def _try_to_update(self, now: datetime, is_done: bool) -> None:
        try:
            await self._update(now, is_done)
        except Exception as error:
            self.failures.add(self._answered_at)
            if not self.failures.are_too_many:
                return
            self._saves_when_given_up = self._journal.saves
            self._is_enabled = not is_done  # A watcher that is done gives up for good, so that it can end.
            self._journal.warn_once("The backlog could not be read or kept, so an alert may be left unsent.", error)
        self.failures.clear()

    async def _update(self, now: datetime, is_done: bool) -> None:
        if self._before_clear:
            await self._write(BacklogChange(backlog_left_by(self._plan, self._before_clear)))
            self._before_clear = None
        change, must_read = self._change_to_make(is_done), self._must_read(is_done)
        backlog = await self._write(change)
        if change.delivered:
            await self._mark_delivered(change.delivered, now)
        if change != self._written:
            self._written = replace(change, delivered=frozenset())
        if must_read:
            await self._take_over(backlog, now, is_done)
            self._has_read_when_done |= is_done

    async def _write(self, change: BacklogChange) -> Backlog:
        """Return this watcher task's part of the backlog, after the change."""
        backlog = await UpdateBacklog(self._record.watched_dag_id, change.apply)
        return backlog.of(self._record.run)

    async def _mark_delivered(self, refs: Collection[DeliveryRef], now: datetime) -> None:
        """Update the earlier runs' records, so that reports and ``redeliver`` no longer list these as undelivered."""
        watcher, deliveries = self._record.run.watcher, self._record.outbox.deliveries
        by_run: dict[str, dict[tuple[str, str], DeliveryStatus]] = defaultdict(dict)
        for delivery in deliveries:
            if delivery.inherited and delivery.status != DeliveryStatus.FAILED:
                for ref in filter(refs.__contains__, delivery.inherited.refs):
                    by_run[ref.run_id][ref.alert_id, ref.callback] = delivery.status
        for run_id in sorted(by_run.keys() - {watcher.run_id}):
            with contextlib.suppress(Exception):  # The run may have been deleted since.
                await UpdateRecord(watcher._replace(run_id=run_id), partial(_marked_as_handled, by_run[run_id], now))
        for delivery in self._record.outbox.deliveries:
            if inherited := delivery.inherited:
                delivery.inherited = inherited._replace(refs=tuple(ref for ref in inherited.refs if ref not in refs))
        self._journal.unsaved = True

    async def _take_over(self, backlog: Backlog, now: datetime, is_done: bool) -> None:
        """Take over what earlier watchers have left: their undelivered alerts, and the recoveries that are now due."""
        record, run = self._record, self._record.run
        self._restore_misses(backlog)
        size = len(backlog.incidents) + len(backlog.undelivered) + len(backlog.unfinished)
        ended_watchers = await self._read_ended_watchers(backlog)
        for note in backlog.unfinished:
            state = ended_watchers.get(note.watcher.run_id)
            if state and (change := await self._change_for_ended_watcher(note, state, now)):
                backlog = await self._write(change)

        claimed = []
        if claimable := self._claimable_deliveries(backlog, ended_watchers, is_done):
            claim = partial(with_deliveries_claimed, claimable, run.run_id, now)
            backlog = (await UpdateBacklog(record.watched_dag_id, claim)).of(run)
            wanted = {delivery.ref for delivery in claimable}
            claimed = [left for left in backlog.undelivered if left.sent_by == run.run_id and left.ref in wanted]

        repaired = await self._claim_repaired_and_drop_old(self._closable_incidents(backlog), now)
        # The deliveries are added only now, so that a miss that a silence held is not sent just before its repair.
        if claimed:
            deliveries = inherited_deliveries(self._plan, claimed)
            record.outbox.add_deliveries(deliveries)
            self._journal.unsaved = True
            text = "Messages that earlier watchers could not deliver, and this one takes on"
            self._journal.log(INFO, f"{text}: {len(deliveries)}.")
        for incident, recovery in repaired:
            self._journal.add_recovery(incident, recovery)
        if record.watcher.backlog_size is None:  # This needs no save: without it, the next loop only reads again.
            record.watcher.backlog_size = size

    async def _claim_repaired_and_drop_old(
        self, incidents: Sequence[LeftIncident], now: datetime
    ) -> list[tuple[LeftIncident, SlaAlert]]:
        """An old incident is dropped only after this last check of its work, since no watcher may have run since."""
        record = self._record
        repaired = await claim_repaired(record.watched_dag_id, incidents, id_in_run(record.run), now)
        old_ids = {incident.incident_id for incident in incidents if incident.is_too_old_to_await_repair(now)}
        if unrepaired_ids := old_ids - {incident.incident_id for incident, _ in repaired}:
            await self._write(BacklogChange(closed_incidents=frozenset(unrepaired_ids)))
        return repaired

    def _closable_incidents(self, backlog: Backlog) -> list[LeftIncident]:
        """A recovery must not overtake a miss that another watcher is still trying to deliver."""
        run_id = self._record.run.run_id
        excluded = {delivery.alert.incident_id for delivery in backlog.undelivered if delivery.sent_by != run_id}
        excluded.update(self._record.repaired)
        return [incident for incident in backlog.incidents if incident.incident_id not in excluded]

    def _restore_misses(self, backlog: Backlog) -> None:
        """Bring back this run's misses from before a clear, whose record Airflow has deleted."""
        record = self._record
        for watcher, sla, reason, due_at, result in backlog.misses:
            deadline = record.deadlines.get(Deadline.of_run(record.run, sla).key)
            if watcher != record.run.watcher or deadline is None or sla in record.watcher.earlier_results:
                continue
            own = record.result_of(deadline)
            if result is None:
                result = Result(sla, "missed", reason, due_at, None, None, True, own.id, labels=own.labels)
            is_own_miss = own.has_raised_a_miss and result.id == own.id and result.missed_at in (None, own.missed_at)
            if not is_own_miss:
                record.watcher.earlier_results[sla] = msgspec.structs.replace(result, closed=True)
                self._journal.unsaved = True

    def _claimable_deliveries(self, backlog: Backlog, ended_runs: Collection[str], is_done: bool) -> list[LeftDelivery]:
        run, deliveries = self._record.run, self._record.outbox.deliveries
        in_record = {DeliveryRef(run.run_id, *delivery.key) for delivery in deliveries}
        in_record |= {ref for delivery in deliveries if delivery.inherited for ref in delivery.inherited.refs}

        def is_claimable(left: LeftDelivery) -> bool:
            is_unclaimed = left.sent_by in (None, run.run_id) or left.sent_by in ended_runs
            # A cleared watcher that has lost its record may yet raise this very alert again.
            may_be_raised_again = not is_done and (left.run.run_id, left.run.started_at) == (run.run_id, run.started_at)
            return is_unclaimed and left.ref not in in_record and not may_be_raised_again

        return list(filter(is_claimable, backlog.undelivered))

    async def _read_ended_watchers(self, backlog: Backlog) -> dict[str, str | None]:
        """Of the other watchers that have a claim or a note in the backlog, return the final states by run id."""
        run = self._record.run
        run_ids = {left.sent_by for left in backlog.undelivered if left.sent_by}
        run_ids |= {note.watcher.run_id for note in backlog.unfinished}
        run_ids.discard(run.run_id)
        if not run_ids:
            return {}
        snapshots = await ReadRuns(run.dag_id, frozenset(run_ids), frozenset([run.watcher_id]), with_run_state=False)
        states = {}
        for run_id in run_ids:
            instances = snapshots[run_id].tasks.get(run.watcher_id)
            states[run_id] = instances[0].state if instances else "removed"
        return {run_id: state for run_id, state in states.items() if state in ENDED}

    async def _change_for_ended_watcher(
        self, note: UnfinishedRecord, state: str, now: datetime
    ) -> BacklogChange | None:
        """Return what the watcher would have left, or None if the DAG's failure callback is running or may yet run."""
        from_callback = load_watcher_record(note.report) if note.report else None
        if from_callback and not from_callback.ended and now - note.noted_at < _FAILURE_CALLBACK_LASTS:
            return None
        in_xcom = None
        if state != "removed":
            with contextlib.suppress(Exception):  # An unreadable record must not block the rest of the backlog.
                in_xcom = await UpdateRecord(note.watcher, partial(_record_if_newer, from_callback))
        may_be_cut_short = state == "skipped" and self._plan.options.can_be_cut_short
        if may_be_cut_short and not from_callback and not (in_xcom and in_xcom.ended):
            return None
        # A record that has ended is read too, since a slower watcher can have overwritten what it added.
        record = _record_if_newer(from_callback, in_xcom) or in_xcom
        return BacklogChange(backlog_left_by(self._plan, record) if record else Backlog(), finished=note.watcher)


def _marked_as_handled(
    statuses: Mapping[tuple[str, str], DeliveryStatus], now: datetime, record: Record | None
) -> Record | None:
    if record:
        record.outbox.mark_handled(statuses, now)
    return record


def _record_if_newer(record: Record | None, stored: Record | None) -> Record | None:
    return record if record and record.is_later_than(stored) else None
