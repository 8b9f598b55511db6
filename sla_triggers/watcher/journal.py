"""The changes that only a watcher makes to its record."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from logging import ERROR, INFO, WARNING

from sla_triggers.forecast.past_runs import RunTimes
from sla_triggers.incidents.delivery import Delivery
from sla_triggers.incidents.grouping import Outlook
from sla_triggers.incidents.wording import with_labels
from sla_triggers.judge.alert import SlaAlert, identify
from sla_triggers.judge.deadline import Check, Progress
from sla_triggers.judge.next_look import open_checks
from sla_triggers.judge.runs import RunVerdict
from sla_triggers.loop.requests import Save, Start, StartReason
from sla_triggers.record.backlog import DeliveryRef, PastMiss
from sla_triggers.record.journal import Journal
from sla_triggers.record.watcher_record import WatcherRecord
from sla_triggers.spec.choices import Event, Outcome, Reason
from sla_triggers.text.durations import format_duration, format_instant
from sla_triggers.text.masking import describe_error
from sla_triggers.text.names import some_of

#: A miss noticed later than this after its deadline says why.
_PROMPT = timedelta(seconds=20)
_MOST_LISTED = 50
#: A triggerer that is restarted is back sooner than this, and should wake nobody.
_PATIENCE = timedelta(minutes=3)


class WatcherJournal(Journal):
    record: WatcherRecord

    def begin(self, next_run_at: datetime | None = None, *, is_new: bool) -> None:
        start = self._start
        self.record.next_run_at = next_run_at or self.record.next_run_at
        if start.reason == StartReason.RUN_FAILED:  # A run that was cut short is no example of how long the work takes.
            self.record.run_times = None
        self.unsaved = is_new or start.on_worker
        if not start.on_worker and (self.record.unwatched_since or not self.record.has_had_triggerer):
            self.record.has_had_triggerer, self.record.unwatched_since, self.unsaved = True, None, True
        if is_new:
            self.log(INFO, f"The watcher started {_where(start)}.")
            self._describe()
            for sla in self.record.progress.values():
                if sla.worst.outcome != Outcome.PENDING:
                    self.count(f"outcome.{sla.worst.outcome}")
            for _ in self.record.errors:
                self.count("error")
        elif start.reason == StartReason.DEFERRED:
            # Airflow 3 overwrites the log of a task's earlier trigger, so say it all again.
            began = "on a worker" if self._plan.options.starts_on_worker else "here"
            self.log(INFO, f"Watching from the triggerer. The watcher first ran {began}; so far:")
            self._describe()
            for alert in self.record.alerts[:_MOST_LISTED]:
                results = [f"{one.callback} {one.status}" for one in self.record.deliveries if one.alert is alert]
                what = f'the {alert.event} of SLA "{alert.name}" at {format_instant(alert.noticed_at)}'
                how = f"Callbacks: {', '.join(results) or 'none'}. It said: {alert.summary}"
                self.log(INFO, f"Raised earlier, and not again now: {what}. {how}")
        if start.reason == StartReason.TIMED_OUT:
            self.warn("No triggerer was running this watcher, so its alerts can be late. Start `airflow triggerer`.")
        elif start.reason == StartReason.TRIGGER_FAILED:
            self.warn(f"The trigger failed, so the watcher looks from a worker every few minutes. {start.detail}")

    def apply(self, verdict: RunVerdict, now: datetime, delay_cause: str = "", *, keep_starts: bool = False) -> None:
        """:param keep_starts: Save when a task begins, since that and its duration may later have to prove a miss."""
        before, self.record.progress = self.record.progress, dict(verdict.progress)
        alerts = []
        for alert in verdict.alerts:
            is_miss = alert.event == Event.MISS and not alert.reminder
            if is_miss and alert.noticed_at - alert.deadline > _PROMPT:
                alert = replace(alert, summary=f"{alert.summary} {self._why_late(alert, delay_cause)}")
            alerts.append(with_labels(alert, self._plan.by_name[alert.name].labels))
        self._add_own(alerts, now)
        for name, sla in verdict.progress.items():
            self.unsaved |= keep_starts and _observed_tasks(sla) != _observed_tasks(before[name])
            if sla is not before[name] and sla.is_news_after(before[name]):
                self.unsaved = True
                if before[name].worst.outcome == Outcome.PENDING != sla.worst.outcome:
                    self._decided(name, sla.worst)

    def save(self) -> Save:
        self.record.drop_old_incidents()
        return super().save()

    def _add_own(self, alerts: Sequence[SlaAlert], now: datetime) -> None:
        record, lapsed = self.record, self.record.lapsed_warnings()
        if alerts or lapsed or record.storm_message_at:
            pending = (check.deadline for _, check in open_checks(record.progress) if check.outcome == Outcome.PENDING)
            next_deadline = min((deadline for deadline in pending if deadline and deadline > now), default=None)
            self.add_alerts(alerts, Outlook(now, next_deadline, lapsed=lapsed))

    def _why_late(self, alert: SlaAlert, delay_cause: str) -> str:
        delay = self.record.run.started_at - alert.deadline
        if delay > timedelta(0):
            run = "the companion's run" if self._plan.companion_of else "the run"
            delay_cause = f"{run} started only {format_duration(delay)} after the deadline"
        return f"This alert is late because {delay_cause}."

    def note_time(self, now: datetime) -> None:
        """Note when the judging ended, and warn of a triggerer that has been away too long."""
        record, start = self.record, self._start
        was_closed, record.closed_at = record.closed_at, (record.closed_at or now) if record.closed else None
        if start.lacks_triggerer and not record.warned_of_triggerer:
            record.unwatched_since = record.unwatched_since or now
            since = record.unwatched_since if record.has_had_triggerer else record.run.started_at
            if now - since >= _PATIENCE or (record.closed and not record.has_had_triggerer):
                record.warned_of_triggerer, was_closed = True, None
                self._tell_everyone(Event.WARNING, "triggerer", _without_triggerer(start), now)
        if record.warned_of_triggerer and record.closed_at and not was_closed:
            text = "the watcher has finished with this run, which closes its warning about the triggerer."
            self._tell_everyone(Event.RECOVERY, "triggerer", text, now)

    def _tell_everyone(self, event: Event, topic: str, text: str, now: datetime) -> None:
        """Raise an ``unverified`` alert about the watcher itself, once, for the callbacks of all its SLAs."""
        record, run, rule = self.record, self.record.run, self._plan.rules[0]
        incident_id, dag_id = identify(run, "", "", topic), record.watched_dag_id
        if not any((one.incident_id, one.event) == (incident_id, event) for one in record.alerts):
            facts = event, Reason.UNVERIFIED, now, now, (), (), identify(run, "", "", topic, event), incident_id
            alert = SlaAlert(rule.name, dag_id, run.run_id, *facts, f"{dag_id}: {text} Run {run.run_id}.", run.url)
            self.add_messages(self._audiences.everyone(alert, self._plan.rules))

    def inherit(self, deliveries: Sequence[Delivery]) -> None:
        self.record.alerts += {one.alert.alert_id: one.alert for one in deliveries}.values()
        self.record.deliveries += deliveries
        self.record.deliveries_changed()
        self.unsaved = True
        self.log(INFO, f"Messages that earlier watchers could not deliver, and this one takes on: {len(deliveries)}.")

    def forget_refs(self, refs: Collection[DeliveryRef]) -> None:
        for one in self.record.deliveries:
            if one.inherited:
                one.inherited = one.inherited._replace(refs=tuple(ref for ref in one.inherited.refs if ref not in refs))
        self.unsaved = True

    def restore_misses(self, misses: Sequence[PastMiss]) -> None:
        for _, name, reason, deadline in misses:
            if name in self.record.progress and self.record.reported(name).outcome != Outcome.MISSED:
                self.record.earlier_misses[name] = Check(Outcome.MISSED, reason, deadline, closed=True)
                self.unsaved = True

    def abandon(self, error: Exception | str, now: datetime) -> None:
        text = error if isinstance(error, str) else describe_error(error, self._redact)
        self.log(ERROR, f"The watcher cannot go on: {text}", None if isinstance(error, str) else error)
        self.record.abandon(text)
        self._add_own([], now)
        self.count("error")
        self.unsaved = True
        advice = "Look at the run, and at the watcher's log."
        self._tell_everyone(
            Event.WARNING, "error", f"its SLAs are no longer watched: {text.rstrip('.')}. {advice}", now
        )

    def _describe(self) -> None:
        for rule in self._plan.rules[:_MOST_LISTED]:
            sla = self.record.progress[rule.name]
            check = sla.worst
            due = f"by {format_instant(check.deadline)}" if check.deadline else None
            if due := f"within {format_duration(sla.limit)} of starting" if sla.limit else due:
                told = some_of([one.label for one in rule.recipients.get(Event.MISS, ())]) or "the record only"
                what = f"{some_of(rule.tasks)} must have {rule.until} {due}"
                self.log(INFO, f'SLA "{rule.name}": {what}. A miss goes to {told}.')
            if check.outcome != Outcome.PENDING:
                self.log(INFO, f'SLA "{rule.name}": {_in_words(check)}.')
        if (unlisted := len(self._plan.rules) - _MOST_LISTED) > 0:
            self.log(INFO, f"The deadlines of {unlisted} more SLAs are in the XCom sla_report.")
        for text in self.record.warnings:
            self.log(WARNING, text)
        for text in self.record.errors:
            self.log(ERROR, text)

    def _decided(self, name: str, check: Check) -> None:
        self.count(f"outcome.{check.outcome}")
        if check.outcome == Outcome.UNKNOWN:
            self.warn(f'SLA "{name}": unknown, since {check.reason}.')
        elif check.outcome != Outcome.MISSED:  # A miss has its alert in the log.
            self.log(INFO, f'SLA "{name}": {_in_words(check)}.')

    def open_learned(self, opened: Mapping[str, Progress], now: datetime) -> None:
        for name, sla in list(opened.items())[:_MOST_LISTED]:
            for key, check in list(sla.checks.items())[:_MOST_LISTED]:
                if check.learned:
                    limit, subject = format_duration(check.learned.duration), f" for {key}" if key else ""
                    self.log(INFO, f'SLA "{name}": the limit{subject} is {limit}, {check.learned.basis}.')
        self.apply(RunVerdict({**self.record.progress, **opened}), now)
        self.unsaved = True

    def note_run_times(self, seen: RunTimes | None, text: str | None = None) -> None:
        """:param seen: None once the run has been added to the history, or cannot be."""
        self.record.run_times = seen
        self.unsaved |= seen is None
        if text:
            self.log(INFO, text)

    def inherits(self, count: int) -> None:
        # Not worth a save of its own: without it, the next loop only reads the backlog again.
        self.record.backlog_size = count


def _observed_tasks(sla: Progress) -> set[str]:
    return {task_id for check in sla.checks.values() if not check.closed for task_id in check.observed}


def _without_triggerer(start: Start) -> str:
    if start.reason == StartReason.TIMED_OUT:
        return "no triggerer is running its watcher, so alerts come late. Start `airflow triggerer`, or add one."
    return "its watcher's trigger fails, so alerts come late. Install sla_triggers on the triggerer, or read its log."


def _where(start: Start) -> str:
    if start.reason == StartReason.LOCAL_TEST:
        return "in a local test, so it neither waits nor alerts"
    if not start.on_worker:
        return "in the triggerer, with no worker"
    return f"on a worker, because {(start.reason == StartReason.NEW and start.detail) or start.reason.value}"


def _in_words(check: Check) -> str:
    if check.outcome == Outcome.MET and check.finish:
        return f"met, with {format_duration(check.finish.margin)} to spare"
    return f"{check.outcome} ({check.reason})" if check.reason else str(check.outcome)
