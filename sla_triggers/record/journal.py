"""Changes a record, and says so: each change comes with its line in the task log and its metric."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from logging import ERROR, INFO, WARNING
from typing import NamedTuple

from sla_triggers.facts.snapshot import LONG_AGO, NEVER
from sla_triggers.incidents.audiences import Message, audiences_of
from sla_triggers.incidents.delivery import Delivery
from sla_triggers.incidents.digests import replace_with_digest
from sla_triggers.incidents.grouping import Grouping, LookFacts, merged
from sla_triggers.incidents.incident import topics_of
from sla_triggers.incidents.recipients import recipients_of
from sla_triggers.incidents.silencing import SilenceAction, SilenceDecision
from sla_triggers.incidents.wording import with_labels
from sla_triggers.judge.alert import SlaAlert
from sla_triggers.judge.deadline import Subject
from sla_triggers.record.backlog import LeftIncident
from sla_triggers.record.metric_series import Metric, event_tags
from sla_triggers.record.record import Record
from sla_triggers.spec.choices import DeliveryStatus, Event, Place, Reason
from sla_triggers.spec.labels import Labels
from sla_triggers.spec.plan import Plan, Rule
from sla_triggers.text.durations import format_instant
from sla_triggers.text.masking import CallbackError, describe_error, describe_stack

#: How long a message waits for its save. After that it is sent unsaved, since the alert matters more than its record.
SAVE_PATIENCE = timedelta(seconds=10)


@dataclass(frozen=True)
class Log:
    """A line for the task log."""

    level: int
    text: str


class NewMiss(NamedTuple):
    alert: SlaAlert
    incident_ids: list[str]


class Journal:
    """
    :param emit: Takes the log lines and the metrics.
    :param redact: Masks the secrets in an error.
    :param is_last: No loop follows this one, so no message can wait for a save or for a storm to end.
    """

    def __init__(
        self,
        record: Record,
        plan: Plan,
        emit: Callable[[Log | Metric], None],
        redact: Callable[[str], str] = str,
        *,
        is_last: bool = False,
    ) -> None:
        self.record, self.plan, self.redact = record, plan, redact
        self.audiences = audiences_of(plan)
        #: The record has changes that are worth a save.
        self.unsaved = False
        #: How many saves have begun, and the number of the last that succeeded.
        self.saves = self.last_good_save = 0
        self._emit, self._is_last = emit, is_last
        #: By alert id, the messages that wait for a save, and when each was raised.
        self._unsaved_messages: dict[str, datetime] = {}
        self._messages_being_saved: Collection[str] = ()
        self._saves_fail_since = NEVER
        #: What the last look found. It still holds for a message that falls due between two looks.
        self._failed_runs: Mapping[str, str] = {}
        #: What ``warn_once`` has logged. A record that is full of notes takes no more, and so cannot tell.
        self._repeating_faults: list[str] = []

    # The log, the metrics, and the notes in the record.

    def log(self, level: int, text: str, error: BaseException | None = None) -> None:
        self._emit(Log(level, f"{text}\n{describe_stack(error, self.redact)}" if error else text))

    def count_outcome(self, sla: str, subject: Subject, labels: Labels, outcome: str) -> None:
        """Dashboards work out attainment from these counts, so call this only once for each deadline."""
        asset = subject.name if subject.is_asset else None
        # The subject of a companion's deadline is the companion's own DAG, and not the one that it watches.
        dag_id = subject.name if self.record.is_monitor and not asset else self.record.watched_dag_id
        self._emit(Metric(f"outcome.{outcome}", event_tags(dag_id, sla, asset, labels)))

    def count_error(self) -> None:
        self._emit(Metric("error", event_tags(self.record.watched_dag_id)))

    def _count_delivery(self, what_happened: str, alert: SlaAlert) -> None:
        tags = event_tags(self.record.watched_dag_id, alert.name, alert.asset, alert.labels)
        self._emit(Metric(f"delivery.{what_happened}", tags))

    def warn(self, text: str) -> None:
        """Put a note in the log and in the record. No callback hears of it."""
        if text not in self.record.warnings:
            self.log(WARNING, text)
            self.record.add_warning(text)
            self.unsaved = True

    def warn_once(self, text: str, error: BaseException) -> None:
        """Note a fault that repeats, perhaps with another error each time."""
        if text in self._repeating_faults:
            return
        self._repeating_faults.append(text)
        if not any(warning.startswith(text) for warning in self.record.warnings):
            self.warn(f"{text} {describe_error(error, self.redact)}")

    # Alerts and messages.

    def rules(self) -> Mapping[str, Rule]:
        """Return the SLAs by name. A watcher keeps only the name of a removed SLA that still has an incident."""
        names = {name for incident in self.record.incidents.values() for name in incident.sla_names}
        return {name: Rule(name) for name in names} | self.record.monitor.rules | self.plan.by_name

    def add_alerts(self, alerts: Sequence[SlaAlert], look: LookFacts) -> list[NewMiss]:
        """Put the alerts of a look through their incidents, and return the new misses."""
        return list(filter(None, self.add_alerts_in_turns(alerts, look)))

    def add_alerts_in_turns(self, alerts: Sequence[SlaAlert], look: LookFacts) -> Iterator[NewMiss | None]:
        """Yield None wherever the caller can pause, and then the new misses. The record is not whole until the end."""
        record, self._failed_runs = self.record, look.failed_runs
        if not (alerts or look.ended or look.failed_runs or look.lapsed_warnings or record.storms.next_message_at):
            return
        grouping = Grouping(record.incidents, record.storms, self.audiences, self.rules(), look)
        messages: list[Message] = []
        for new_messages in grouping.messages_in_turns(alerts):
            messages += new_messages
            yield None
        if messages:
            # An edit to an SLA sets its deadline afresh, and the same warning can then be raised again.
            raised = {alert.alert_id for alert in record.outbox.alerts}
            self.add_messages([message for message in messages if message.alert.alert_id not in raised])
        misses = (alert for alert in alerts if alert.event == Event.MISS and not alert.reminder)
        yield from (NewMiss(miss, grouping.incident_ids_of(miss)) for miss in misses)

    def send_what_a_storm_holds(self, now: datetime) -> None:
        if held_until := self.record.storms.next_message_at:
            is_last = self._is_last or self.record.has_finished_watching
            if is_last or now >= held_until:
                self.add_alerts([], LookFacts(now, failed_runs=self._failed_runs, is_last=is_last))

    def add_recovery(self, incident: LeftIncident, recovery: SlaAlert) -> None:
        """Close an incident that an earlier watcher left open."""
        self.record.repaired[incident.incident_id] = incident
        self.unsaved = True
        if any(alert.alert_id == recovery.alert_id for alert in self.record.outbox.alerts):
            return  # A watcher that lost its record has judged the same run again, and closed the incident itself.
        plan = self.record.other_plan_for(recovery, self.plan) or self.plan
        rule = plan.by_name.get(recovery.name) or incident.rule
        self.add_messages([Message(with_labels(recovery, rule.labels), recipients_of(rule, recovery))])

    def add_messages(self, messages: Sequence[Message]) -> None:
        for alert, recipients in messages:
            self.record.outbox.add(alert, recipients)
            self.log(INFO if alert.event == Event.RECOVERY else WARNING, alert.summary)
            self.unsaved = True
            if self._is_saved_first(alert):
                self._unsaved_messages[alert.alert_id] = alert.noticed_at
        if any(alert.reminder for alert, _ in messages):
            self.record.outbox.drop_old_reminders()

    def drop_outdated(self, deliveries: Collection[Delivery]) -> None:
        for delivery in deliveries:
            self.log(INFO, f"A later message has overtaken {delivery}, so that is not sent.")
        self.record.outbox.drop_deliveries(deliveries)
        self.record.outbox.drop_old_reminders()
        self.unsaved = True

    def replace_with_digest(self, deliveries: Sequence[Delivery]) -> None:
        digest = replace_with_digest(self.record.outbox, deliveries, self.plan.by_name)
        self.log(INFO, f"{digest.callback} is to get one digest of {digest.alert.digest:,} incidents that are over.")
        self.unsaved = True

    # Silences.

    def apply_silences(self, decisions: Sequence[SilenceDecision], now: datetime) -> None:
        if not decisions:
            return
        outbox = self.record.outbox
        delivered_ids = {delivery.alert.alert_id for delivery in outbox.with_status(DeliveryStatus.DELIVERED)}
        for delivery, action, silence, remaining in decisions:
            if remaining is not None:
                self._shorten_message(delivery, remaining)
            delivery.is_held = action == SilenceAction.HOLD
            delivery.silence = silence or delivery.silence
            if action == SilenceAction.HOLD and silence:
                self.log(INFO, f"A silence holds {delivery} until {format_instant(silence.until)}: {silence.reason}")
            elif action == SilenceAction.DROP:
                delivery.status = DeliveryStatus.SILENCED
                self.log(INFO, f"Because of a silence, {delivery} is not sent.")
            elif action == SilenceAction.RELEASE:
                self._release(delivery.alert, now, was_delivered=delivery.alert.alert_id in delivered_ids)
            elif action == SilenceAction.LEAVE_TO_NEXT_RUN:
                self.give_up(delivery, "a silence holds it, so it is left to the DAG's next watcher")
        outbox.clear_cache()
        self.unsaved = True

    def _release(self, alert: SlaAlert, now: datetime, *, was_delivered: bool) -> None:
        # Another triggerer may have closed the incident meanwhile, and only a save finds that out.
        if self._is_saved_first(alert):
            self._unsaved_messages[alert.alert_id] = now
        incident = self.record.incidents.get(alert.incident_id)
        if incident and alert.event == Event.MISS:
            incident.release(now, was_delivered=was_delivered)

    def _shorten_message(self, delivery: Delivery, remaining: Sequence[SlaAlert]) -> None:
        """The audience never hears of the parts that are left out, so a later miss of one of those is news."""
        message = delivery.alert
        incident = self.record.incidents[message.incident_id]
        if message.event == Event.MISS:
            unheard = topics_of((message, *message.related)) - topics_of(remaining)
            incident.topics -= unheard
            incident.former_slas -= {name for name, _ in unheard}
        if remaining:
            shorter = replace(merged(remaining, message.incident_id), alert_id=message.alert_id)
            self.record.outbox.replace_alert(delivery, shorter)

    # Deliveries.

    def note_move_to_worker(self, label: str, why: str) -> None:
        self.warn(f"TriggererCallback {label} runs on a worker instead, because {why}.")
        self.unsaved = True

    def move_to_worker(self, delivery: Delivery, why: str) -> None:
        """The callback could not even be called in the triggerer, so its attempts there do not count."""
        delivery.place, delivery.retry_at, delivery.attempts = Place.WORKER, None, 0
        self.note_move_to_worker(delivery.callback, why)

    def mark_delivered(self, delivery: Delivery, now: datetime) -> None:
        alert = delivery.alert
        delivery.status, delivery.delivered_at, delivery.error = DeliveryStatus.DELIVERED, now, None
        self.record.outbox.clear_cache()
        self.unsaved = True
        self.log(INFO, f"Delivered {delivery}, from the {delivery.place} (alert_id {alert.alert_id}).")
        self._count_delivery("succeeded", alert)
        if alert.event == Event.MISS and not (alert.reminder or alert.repeat or delivery.silence or delivery.inherited):
            # A failure is reported before its deadline, so its lag counts from when it was seen.
            due_at = min(alert.deadline, alert.noticed_at) if alert.reason == Reason.FAILED else alert.deadline
            tags = event_tags(alert.dag_id, alert.name, alert.asset, alert.labels)
            self._emit(Metric("alert_lag", tags, duration=now - due_at))

    def attempt_failed(self, delivery: Delivery, error: BaseException) -> None:
        failure = CallbackError.of(error, self.redact)
        delivery.error = str(failure)
        self.unsaved = True
        text = f"Attempt {delivery.attempts} to deliver {delivery} failed: {failure.cause}\n{failure.stack}"
        self.log(WARNING, text.strip())
        self._count_delivery("attempt_failed", delivery.alert)

    def give_up(self, delivery: Delivery, error: str | None = None) -> None:
        delivery.status, delivery.retry_at = DeliveryStatus.FAILED, None
        delivery.error = error or delivery.error
        self.record.outbox.clear_cache()
        self.unsaved = True
        self.log(ERROR, delivery.why_undelivered)
        self._count_delivery("failed", delivery.alert)

    # Saves.

    def _is_saved_first(self, alert: SlaAlert) -> bool:
        """
        True if a message has to wait for its save, because a restarted loop could not tell that it had been sent.

        Such a loop would never close the message's incident. A watcher finds its own miss again, under the same ids,
        so that is sent at once.
        """
        return not self._is_last and (self.record.is_monitor or alert.event == Event.WARNING)

    def waits_for_save_until(self, delivery: Delivery) -> datetime:
        raised_at = self._unsaved_messages.get(delivery.alert.alert_id)
        return min(raised_at, self._saves_fail_since) + SAVE_PATIENCE if raised_at else LONG_AGO

    def end(self) -> None:
        self.record.ended = self.unsaved = True
        state, why = self.record.final_state(self.plan.options)
        self.log(INFO, f"The watcher ends as {state}. {why}")

    def begin_save(self) -> Record:
        """Return the record, ready to be stored."""
        if not self._is_last:  # A redelivery writes no batches, so it must leave the results where they are.
            self.record.shrink()
        self.unsaved = False
        self.saves += 1
        self._messages_being_saved = list(self._unsaved_messages)
        return self.record

    def mark_saved(self) -> None:
        for alert_id in self._messages_being_saved:
            del self._unsaved_messages[alert_id]
        self._messages_being_saved, self._saves_fail_since = (), NEVER
        self.record.monitor.unsaved_batches = {}
        self.last_good_save = self.saves

    def save_failed(self, error: BaseException, now: datetime) -> None:
        self._saves_fail_since = min(now, self._saves_fail_since)
        # The note has only the error's type, because a database's error can quote the whole record.
        self.warn(f"The record could not be saved; trying until it can. {type(error).__name__}")
        self.unsaved = True
