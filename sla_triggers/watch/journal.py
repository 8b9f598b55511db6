"""Changes to a watcher's record, each with its line in the task log and its metric."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from logging import ERROR, INFO, WARNING

from sla_triggers.formats.record import StoredRecord
from sla_triggers.judge.grouping import Message, to_everyone
from sla_triggers.judge.silences import Change, Ruling, with_holds
from sla_triggers.judge.summary import with_labels
from sla_triggers.judge.verdict import Verdict
from sla_triggers.model.alert import SlaAlert, identify
from sla_triggers.model.backlog import DeliveryRef, PastMiss
from sla_triggers.model.choices import DeliveryStatus, Event, Outcome, Reason
from sla_triggers.model.durations import format_duration, format_instant
from sla_triggers.model.incident import OpenIncident
from sla_triggers.model.masking import CallbackError, describe_error, describe_stack
from sla_triggers.model.metadata import CannotRead
from sla_triggers.model.names import some_of
from sla_triggers.model.plan import Plan
from sla_triggers.model.progress import Case, Progress
from sla_triggers.model.promise import MonitorState
from sla_triggers.model.record import Delivery, Record
from sla_triggers.watch.messages import Log, Metric, Save, Start, StartReason

#: A miss noticed later than this after its deadline says why.
_PROMPT = timedelta(seconds=20)
_MOST_LISTED = 50
#: A triggerer that is restarted is back sooner than this, and should wake nobody.
_PATIENCE = timedelta(minutes=3)


class Journal:
    def __init__(
        self,
        plan: Plan,
        record: Record,
        start: Start,
        request: Callable[[Log | Metric], None],
        redact: Callable[[str], str],
    ) -> None:
        self.record = record
        #: The record has changes that are worth a save.
        self.unsaved = False
        self.saves = 0
        self._plan, self._start, self._request, self._redact = plan, start, request, redact

    def begin(self, *, is_new: bool) -> None:
        start = self._start
        self.unsaved = is_new or start.on_worker
        if not start.on_worker and (self.record.unwatched_since or not self.record.has_had_triggerer):
            self.record.has_had_triggerer, self.record.unwatched_since, self.unsaved = True, None, True
        if is_new:
            self._log(INFO, f"The watcher started {_where(start)}.")
            self._describe()
            for sla in self.record.progress.values():
                if sla.worst.outcome != Outcome.PENDING:
                    self._count(f"outcome.{sla.worst.outcome}")
            for _ in self.record.errors:
                self._count("error")
        elif (
            start.reason == StartReason.DEFERRED
        ):  # Airflow 3 overwrites the log of a task's earlier trigger, so say it all again.
            began = "on a worker" if self._plan.options.starts_on_worker else "here"
            self._log(INFO, f"Watching from the triggerer. The watcher first ran {began}; so far:")
            self._describe()
            for alert in self.record.alerts[:_MOST_LISTED]:
                results = [f"{one.callback} {one.status}" for one in self.record.deliveries if one.alert is alert]
                self._log(INFO, f"{alert.summary} Callbacks: {', '.join(results) or 'none'}.")
        if start.reason == StartReason.TIMED_OUT and not self._plan.monitor:
            self.warn("No triggerer was running this watcher, so its alerts can be late. Start `airflow triggerer`.")
        elif start.reason == StartReason.TRIGGER_FAILED:
            self.warn(f"The trigger failed, so the watcher looks from a worker every few minutes. {start.detail}")

    def apply(self, verdict: Verdict, delay_cause: str, *, keep_starts: bool = False) -> None:
        """:param keep_starts: Save when a task begins, since that and its duration may later have to prove a miss."""
        before, self.record.progress = self.record.progress, dict(verdict.progress)
        for alert in verdict.alerts:
            is_miss = alert.event == Event.MISS and not alert.reminder
            if is_miss and alert.noticed_at - alert.deadline > _PROMPT and not self._start.stays:
                alert = replace(alert, summary=f"{alert.summary} {self._why_late(alert, delay_cause)}")
            rule = self._plan.by_name[alert.name]
            self.add_messages([Message(with_labels(alert, rule.labels), rule.recipients_of(alert))])
        for name, sla in verdict.progress.items():
            self.unsaved |= keep_starts and _observed_tasks(sla) != _observed_tasks(before[name])
            if sla != before[name]:
                self.unsaved = True
                if before[name].worst.outcome == Outcome.PENDING != sla.worst.outcome:
                    self._decided(name, sla.worst)

    def _why_late(self, alert: SlaAlert, delay_cause: str) -> str:
        delay = self.record.run.started_at - alert.deadline
        if delay > timedelta(0):
            run = "the companion's run" if self._plan.companion_of else "the run"
            delay_cause = f"{run} started only {format_duration(delay)} after the deadline"
        return f"This alert is late because {delay_cause}."

    def add_recovery(self, incident: OpenIncident, recovery: SlaAlert) -> None:
        self.record.repaired[incident.incident_id] = incident
        is_current = recovery.name in self._plan.by_name and not self._plan.monitor
        plan = self._plan if is_current else incident.plan
        recovery = with_labels(recovery, plan.by_name[recovery.name].labels)
        self.record.add_alert(plan, recovery)
        self._log(INFO, recovery.summary)
        self.unsaved = True

    def add_messages(self, messages: Sequence[Message]) -> None:
        for alert in {one.incident_id: one for one, _ in messages if one.reminder}.values():
            self.record.drop_stale_reminders(alert)
        for alert, recipients in messages:
            self.record.add_message(alert, recipients)
            self._log(INFO if alert.event == Event.RECOVERY else WARNING, alert.summary)
            self.unsaved = True

        if any(alert.reminder for alert, _ in messages) and not (self._start.stays or self._plan.monitor):
            self.record.drop_old_reminders()

    def note_time(self, now: datetime) -> None:
        """Note when the judging ended, and warn of a triggerer that has been away too long."""
        record, start = self.record, self._start
        was_closed, record.closed_at = record.closed_at, (record.closed_at or now) if record.closed else None
        if start.lacks_triggerer and not (record.monitor or record.warned_of_triggerer):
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
            messages = to_everyone(self._plan, alert)
            self.add_messages(
                [Message(with_labels(one, self._plan.by_name[one.name].labels), to) for one, to in messages]
            )

    def inherit(self, deliveries: Sequence[Delivery]) -> None:
        self.record.alerts += {one.alert.alert_id: one.alert for one in deliveries}.values()
        self.record.deliveries += deliveries
        self.unsaved = True
        self._log(INFO, f"Messages that earlier watchers could not deliver, and this one takes on: {len(deliveries)}.")

    def forget_refs(self, refs: Collection[DeliveryRef]) -> None:
        for one in self.record.deliveries:
            if one.inherited:
                one.inherited = one.inherited._replace(refs=tuple(ref for ref in one.inherited.refs if ref not in refs))
        self.unsaved = True

    def restore_misses(self, misses: Sequence[PastMiss]) -> None:
        for _, name, reason, deadline in misses:
            if name in self.record.progress and self.record.reported(name).outcome != Outcome.MISSED:
                self.record.earlier_misses[name] = Case(Outcome.MISSED, reason, deadline, closed=True)
                self.unsaved = True

    def open_learned(self, opened: Mapping[str, Progress]) -> None:
        for name, sla in list(opened.items())[:_MOST_LISTED]:
            for key, case in list(sla.cases.items())[:_MOST_LISTED]:
                if case.learned:
                    limit, subject = format_duration(case.learned.duration), f" for {key}" if key else ""
                    self._log(INFO, f'SLA "{name}": the limit{subject} is {limit}, {case.learned.basis}.')
        self.apply(Verdict({**self.record.progress, **opened}, (), None, frozenset()), "")

    def end_observation(self, text: str | None) -> None:
        self.record.observation, self.unsaved = None, True
        if text:
            self._log(INFO, text)

    def apply_silences(self, changes: Sequence[Change], now: datetime) -> None:
        for delivery, ruling, silence in changes:
            delivery.is_held, delivery.silence = ruling == Ruling.HOLD, silence or delivery.silence
            if ruling == Ruling.HOLD and silence:
                self._log(INFO, f"A silence holds {delivery} until {format_instant(silence.until)}: {silence.reason}")
            elif ruling == Ruling.DROP:
                delivery.status = DeliveryStatus.SILENCED
                self._log(INFO, f"Because of a silence, {delivery} is not sent.")
            elif ruling == Ruling.GIVE_UP:
                self.give_up(delivery, "a silence held it for longer than recovery_timeout")
        if changes:
            self.record.progress, self.unsaved = with_holds(self.record, now), True

    def count_results(self, before: MonitorState, after: MonitorState) -> None:
        """A miss is counted when it happens, and any other outcome when its duty closes."""
        was_missed = {key for key, duty in before.duties.items() if duty.open_cases}
        outcomes = {key: Outcome.MISSED for key, duty in after.duties.items() if duty.open_cases}
        outcomes |= {result.key: result.case.outcome for result in after.results[len(before.results) :]}
        for key, outcome in outcomes.items():
            if key not in was_missed:
                dag_id = self.record.watched_dag_id if key.subject.is_asset else key.subject.name
                self._request(Metric(f"outcome.{outcome}", dag_id))

    def look_failed(self, error: Exception) -> str:
        """Return why, in words."""
        why = self._redact(str(error)) if isinstance(error, CannotRead) else describe_error(error, self._redact)
        if (text := f"A look failed; trying until one succeeds: {why}") not in self.record.warnings:
            self.warn(text)
            if not isinstance(error, CannotRead):
                self._log(ERROR, "That is an error of the monitor's own.", error)
        return why

    def inherits(self, count: int) -> None:
        # Not worth a save of its own: without it, the next loop only looks again.
        self.record.inherited_incidents = count

    def warn(self, text: str) -> None:
        if text not in self.record.warnings:
            self._log(WARNING, text)
            self.record.add_warning(text)
            self.unsaved = True

    def warn_once(self, text: str, error: BaseException) -> None:
        """For a fault that repeats, perhaps with another error each time."""
        if not any(warning.startswith(text) for warning in self.record.warnings):
            self.warn(f"{text} {describe_error(error, self._redact)}")

    def abandon(self, error: Exception | str, now: datetime) -> None:
        text = error if isinstance(error, str) else describe_error(error, self._redact)
        self._log(ERROR, f"The watcher cannot go on: {text}", None if isinstance(error, str) else error)
        self.record.abandon(text)
        self._count("error")
        self.unsaved = True
        advice = "Look at the run, and at the watcher's log."
        self._tell_everyone(
            Event.WARNING, "error", f"its SLAs are no longer watched: {text.rstrip('.')}. {advice}", now
        )

    def runs_on_worker(self, label: str, why: str) -> None:
        self.warn(f"TriggererCallback {label} runs on a worker instead, because {why}.")
        self.unsaved = True

    def delivered(self, delivery: Delivery, now: datetime) -> None:
        alert = delivery.alert
        delivery.status, delivery.delivered_at, delivery.error = DeliveryStatus.DELIVERED, now, None
        self.unsaved = True
        self._log(INFO, f"Delivered {delivery}, from the {delivery.place} (alert_id {alert.alert_id}).")
        self._count("delivery.succeeded")
        if alert.event == Event.MISS and not (alert.reminder or delivery.silence or delivery.inherited):
            # A failure is reported before its deadline, so its lag counts from when it was seen.
            due = min(alert.deadline, alert.noticed_at) if alert.reason == Reason.FAILED else alert.deadline
            self._request(Metric("alert_lag", alert.dag_id, now - due))

    def attempt_failed(self, delivery: Delivery, error: BaseException) -> None:
        failure = CallbackError.of(error, self._redact)
        delivery.error, self.unsaved = str(failure), True
        text = f"Attempt {delivery.attempts} to deliver {delivery} failed: {failure.cause}\n{failure.stack}"
        self._log(WARNING, text.strip())
        self._count("delivery.attempt_failed")

    def give_up(self, delivery: Delivery, error: str | None = None) -> None:
        delivery.status, delivery.error, delivery.retry_at = DeliveryStatus.FAILED, error or delivery.error, None
        self.unsaved = True
        self._log(ERROR, delivery.why_undelivered)
        self._count("delivery.failed")

    def end(self) -> None:
        self.record.ended = self.unsaved = True
        state, why = self.record.final_state(self._plan.options)
        self._log(INFO, f"The watcher ends as {state}. {why}")

    def save(self) -> Save:
        self.unsaved, self.saves = False, self.saves + 1
        return Save(StoredRecord.of(self.record), self._start.reason == StartReason.STANDBY)

    def save_failed(self, error: BaseException) -> None:
        # Only its type: a database's error can quote the whole record.
        self.warn(f"The record could not be saved; trying until it can. {type(error).__name__}")
        self.unsaved = True

    def _describe(self) -> None:
        if self._plan.monitor:
            self._log(INFO, f"Monitoring: {some_of([rule.name for rule in self._plan.rules], _MOST_LISTED)}.")
        for rule in () if self._plan.monitor else self._plan.rules[:_MOST_LISTED]:
            sla = self.record.progress[rule.name]
            case = sla.worst
            due = f"by {format_instant(case.deadline)}" if case.deadline else None
            if due := f"within {format_duration(sla.limit)} of starting" if sla.limit else due:
                told = some_of([one.label for one in rule.recipients.get(Event.MISS, ())]) or "the record only"
                promise = f"{some_of(rule.tasks)} must have {rule.until} {due}"
                self._log(INFO, f'SLA "{rule.name}": {promise}. A miss goes to {told}.')
            if case.outcome != Outcome.PENDING:
                self._log(INFO, f'SLA "{rule.name}": {_in_words(case)}.')
        if (unlisted := len(self._plan.rules) - _MOST_LISTED) > 0 and not self._plan.monitor:
            self._log(INFO, f"The deadlines of {unlisted} more SLAs are in the XCom sla_report.")
        for text in self.record.warnings:
            self._log(WARNING, text)
        for text in self.record.errors:
            self._log(ERROR, text)

    def _decided(self, name: str, case: Case) -> None:
        self._count(f"outcome.{case.outcome}")
        if case.outcome == Outcome.UNKNOWN:
            self.warn(f'SLA "{name}": unknown, since {case.reason}.')
        else:
            self._log(INFO, f'SLA "{name}": {_in_words(case)}.')

    def _log(self, level: int, text: str, error: BaseException | None = None) -> None:
        self._request(Log(level, f"{text}\n{describe_stack(error, self._redact)}" if error else text))

    def _count(self, metric: str) -> None:
        if self._start.reason != StartReason.LOCAL_TEST:
            self._request(Metric(metric, self.record.watched_dag_id))


def _observed_tasks(sla: Progress) -> set[str]:
    return {task_id for case in sla.cases.values() if not case.closed for task_id in case.observed}


def _without_triggerer(start: Start) -> str:
    if start.reason == StartReason.TIMED_OUT:
        return "no triggerer is running its watcher, so alerts come late. Start `airflow triggerer`."
    return "its watcher's trigger fails, so alerts come late. Install sla_triggers on the triggerer, or read its log."


def _where(start: Start) -> str:
    if start.reason == StartReason.LOCAL_TEST:
        return "in a local test, so it neither waits nor alerts"
    if not start.on_worker:
        return "in the triggerer, with no worker"
    return f"on a worker, because {(start.reason == StartReason.NEW and start.detail) or start.reason.value}"


def _in_words(case: Case) -> str:
    if case.outcome == Outcome.MET and case.finish:
        return f"met, with {format_duration(case.finish.margin)} to spare"
    return f"{case.outcome} ({case.reason})" if case.reason else str(case.outcome)
