"""The changes that only a monitor makes to its record."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from logging import ERROR, INFO
from typing import NamedTuple

from sla_triggers.judge.audiences import Message
from sla_triggers.judge.wording import with_labels
from sla_triggers.loop.journal import Journal
from sla_triggers.loop.requests import Save
from sla_triggers.model.alert import SlaAlert, hashed
from sla_triggers.model.choices import DeliveryStatus, Event, Reason
from sla_triggers.model.incident import topic_of
from sla_triggers.model.masking import describe_error
from sla_triggers.model.metadata import CannotRead
from sla_triggers.model.monitor_record import MOST_BATCHES, MonitorRecord, MonitorState, OpenWarning
from sla_triggers.model.names import some_of
from sla_triggers.model.result import Result

#: How long one run of a monitor lasts.
RUN_LENGTH = timedelta(hours=1)
_FEW_RESULTS, _LARGEST_BATCH = 100, 5_000


class Problem(NamedTuple):
    """What keeps an SLA from being watched."""

    #: None is all of them.
    sla: str | None
    text: str


class MonitorJournal(Journal):
    record: MonitorRecord

    def begin(self, *, is_new: bool) -> None:
        self.unsaved = is_new or self._start.on_worker
        self.log(INFO, f"Monitoring: {some_of([rule.name for rule in self._plan.rules], 50)}.")

    def commit(self, state: MonitorState, results: Sequence[Result]) -> None:
        """Take over what a look has found. A miss is counted when it happens, and any other outcome when it closes."""
        before, self.record.state = self.record.state, state
        self.record.results += results
        was_missed = {(key.sla, key.subject.name, key.origin) for key, owed in before.owed.items() if owed.open_checks}
        missed = [
            owed.result(closed=False) for owed in state.owed.values() if owed.open_checks and not owed.is_reported
        ]
        for one in (*missed, *results):
            if (one.name, one.dag_id or one.asset, one.counted_from) not in was_missed:
                self.count(f"outcome.{one.outcome}", one.dag_id)

    def forget_removed_slas(self) -> None:
        record = self.record
        in_use = {one.alert.name for one in record.with_status(DeliveryStatus.PENDING)}
        in_use |= {key.sla for key in record.state.owed}
        for one in record.incidents.values():
            in_use |= {name for name, _ in (*one.topics, topic_of(one.first))}
            in_use |= {one.last_recovery.name} if one.last_recovery else set()
        record.state.rules = {
            name: one for name, one in record.state.rules.items() if name in in_use
        } | self._plan.by_name

    @property
    def is_nearly_full(self) -> bool:
        return self.record.batches >= MOST_BATCHES - 10

    def save(self) -> Save:
        """Results never change, so once there are many they are written by themselves, and then let go."""
        record = self.record
        while len(record.results) > _FEW_RESULTS and record.batches < MOST_BATCHES:
            batch, record.results = record.results[:_LARGEST_BATCH], record.results[_LARGEST_BATCH:]
            record.unsaved_batches[record.batches], record.batches = batch, record.batches + 1
            record.batched_outcomes = dict(Counter(record.batched_outcomes) + Counter(one.outcome for one in batch))
        return super().save()

    def saved(self) -> None:
        self.record.unsaved_batches = {}

    def end_run(self) -> None:
        self.record.is_over = self.unsaved = True
        # Or `redeliver` could send such a miss after its recovery, which the next run would not hold back.
        for one in self.record.with_status(DeliveryStatus.FAILED):
            if one.alert.incident_id in self.record.incidents and not one.alert.reminder:
                one.status, one.interruptions, one.attempts = DeliveryStatus.PENDING, 0, max(one.attempts, 1)
                one.retry_at = self.record.run.started_at + RUN_LENGTH + timedelta(minutes=1)
        self.record.deliveries_changed()

    def look_failed(self, error: Exception) -> str:
        """Return why, in words."""
        why = self._redact(str(error)) if isinstance(error, CannotRead) else describe_error(error, self._redact)
        if (text := f"A look failed; trying until one succeeds: {why}") not in self.record.warnings:
            self.warn(text)
            if not isinstance(error, CannotRead):
                self.log(ERROR, "That is an error of the monitor's own.", error)
        return why

    def report(self, problems: Mapping[str, Problem | None], now: datetime, complete: str | None = None) -> None:
        """
        Warn once of each problem, and send a recovery for each that is None.

        :param problems: By a key that stays the same for as long as the problem does.
        :param complete: These are all the problems whose keys begin with this, so any other such warning is closed.
        """
        record = self.record
        gone = dict.fromkeys(key for key in record.open_warnings if complete and key.startswith(complete))
        for key, problem in {**gone, **problems}.items():
            if problem and key not in record.open_warnings:
                incident_id = hashed(record.run.dag_id, record.run.run_id, key, str(record.closed_warnings))
                warning = record.open_warnings[key] = OpenWarning(problem.sla, incident_id, problem.text)
                self._tell(Event.WARNING, warning, incident_id, problem.text, now)
            elif not problem and key in record.open_warnings:
                warning = record.open_warnings.pop(key)
                record.closed_warnings += 1
                what = f'SLA "{warning.sla}"' if warning.sla else "its SLAs"
                text = f"What kept the monitor from checking {what} has been put right."
                self._tell(Event.RECOVERY, warning, hashed(warning.incident_id, Event.RECOVERY), text, now)

    def _tell(self, event: Event, warning: OpenWarning, alert_id: str, text: str, now: datetime) -> None:
        plan, run = self._plan, self.record.run
        rule = plan.by_name.get(warning.sla or "")
        facts = event, Reason.UNVERIFIED, now, now, (), (), alert_id, warning.incident_id, f"{run.dag_id}: {text}"
        alert = SlaAlert((rule or plan.rules[0]).name, run.dag_id, None, *facts, run.url)
        # A callback may route by the labels, and a warning without them would reach no team.
        own = [Message(with_labels(alert, rule.labels), rule.recipients_of(alert))] if rule else None
        self.add_messages(own or self._audiences.everyone(alert))
