"""The only code that changes a record. Each change comes with its line in the task log and its metric."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from logging import ERROR, INFO, WARNING

from sla_triggers.facts.snapshot import LONG_AGO, NEVER
from sla_triggers.incidents.audiences import Audiences, Message
from sla_triggers.incidents.delivery import Delivery
from sla_triggers.incidents.grouping import Grouping, Outlook, as_one
from sla_triggers.incidents.incident import topic_of
from sla_triggers.incidents.silencing import Change, Ruling
from sla_triggers.incidents.wording import with_labels
from sla_triggers.judge.alert import SlaAlert
from sla_triggers.loop.requests import Log, Metric, Save, Start, StartReason
from sla_triggers.record.backlog import OpenIncident
from sla_triggers.record.monitor_record import MonitorRecord
from sla_triggers.record.record import Record
from sla_triggers.record.stored_record import StoredRecord
from sla_triggers.spec.choices import DeliveryStatus, Event, Place, Reason
from sla_triggers.spec.plan import Plan, Rule
from sla_triggers.text.durations import format_instant
from sla_triggers.text.masking import CallbackError, describe_error, describe_stack

#: How long a message waits for its save. After that it is sent unsaved, since the alert matters more than its record.
SAVE_PATIENCE = timedelta(seconds=10)


class Journal:
    def __init__(
        self,
        record: Record,
        plan: Plan,
        start: Start,
        request: Callable[[Log | Metric], None],
        redact: Callable[[str], str],
    ) -> None:
        self.record = record
        #: The record has changes that are worth a save.
        self.unsaved = False
        self.saves = 0
        self.dump: Callable[[Record], StoredRecord] = StoredRecord.of
        self._plan, self._start, self._request, self._redact = plan, start, request, redact
        self._audiences = Audiences(plan)
        #: By alert id, the messages that wait for a save, and when each was raised.
        self._unsaved_messages: dict[str, datetime] = {}
        self._messages_being_saved: Collection[str] = ()
        self._saves_fail_since = NEVER

    def rules(self) -> Mapping[str, Rule]:
        """Return the SLAs by name. One that has been edited away can still have an incident."""
        names = {name for incident in self.record.incidents.values() for name in incident.sla_names}
        return {name: Rule(name) for name in names} | self._plan.by_name

    def add_alerts(self, alerts: Sequence[SlaAlert], outlook: Outlook) -> None:
        """Put the alerts of a look through their incidents."""
        if alerts or outlook.ended or outlook.stalled or outlook.lapsed or self.record.storm_message_at:
            messages = Grouping(self._plan, self._audiences, self.rules(), self.record, outlook).messages(alerts)
            # An edit to an SLA opens its deadline afresh, and the same warning can then be raised again.
            known = {alert.alert_id for alert in self.record.alerts} if messages else ()
            self.add_messages([message for message in messages if message.alert.alert_id not in known])

    def send_what_a_storm_holds(self, now: datetime) -> None:
        if self._start.reason == StartReason.REDELIVERY:  # A redelivery only sends what has been raised already.
            return
        is_last = self._start.is_last or self.record.hands_on_what_is_held
        if self.record.storm_message_at and (is_last or now >= self.record.storm_message_at):
            self.add_alerts([], Outlook(now, is_last=is_last))

    def add_recovery(self, incident: OpenIncident, recovery: SlaAlert) -> None:
        """Close an incident that an earlier watcher left open."""
        self.record.repaired[incident.incident_id] = incident
        if any(alert.alert_id == recovery.alert_id for alert in self.record.alerts):
            self.unsaved = True  # A watcher that lost its record has judged the same run again, and closed it itself.
            return
        plan = self.record.foreign_plan_of(recovery, self._plan) or self._plan
        rule = plan.by_name.get(recovery.name) or incident.plan.rules[0]
        self.add_messages([Message(with_labels(recovery, rule.labels), rule.recipients_of(recovery))])

    def start_again(self) -> None:
        """Make due again what was never delivered. Someone is asking for it by hand, so no silence holds it."""
        for delivery in self.record.with_status(DeliveryStatus.PENDING):
            # A monitor's next run, or the watcher that this one inherited from, has it.
            if delivery.inherited or isinstance(self.record, MonitorRecord):
                delivery.status = DeliveryStatus.HANDED_ON
            else:
                delivery.start_again()
        self.record.deliveries_changed()
        self.record.retry_undelivered()

    def add_messages(self, messages: Sequence[Message]) -> None:
        for alert, recipients in messages:
            self.record.add_message(alert, recipients)
            self.log(INFO if alert.event == Event.RECOVERY else WARNING, alert.summary)
            self.unsaved = True
            if self._is_saved_first(alert):
                self._unsaved_messages[alert.alert_id] = alert.noticed_at

        if any(alert.reminder for alert, _ in messages):
            self.record.drop_old_reminders()

    def _is_saved_first(self, alert: SlaAlert) -> bool:
        """
        Whether a message waits for its save, because a restarted loop could not tell that it had been sent.

        Such a loop would never close the message's incident. A watcher finds its own miss again, under the same ids,
        so that is sent at once.
        """
        return not self._start.is_last and (self._plan.is_monitor or alert.event == Event.WARNING)

    def waits_for_save_until(self, delivery: Delivery) -> datetime:
        raised_at = self._unsaved_messages.get(delivery.alert.alert_id)
        return min(raised_at, self._saves_fail_since) + SAVE_PATIENCE if raised_at else LONG_AGO

    def drop_outdated(self, deliveries: Collection[Delivery]) -> None:
        for delivery in deliveries:
            self.log(INFO, f"A later message has overtaken {delivery}, so that is not sent.")
        self.record.drop_deliveries(deliveries)
        self.record.drop_old_reminders()
        self.unsaved = True

    def apply_silences(self, changes: Sequence[Change], now: datetime) -> None:
        every = self.record.deliveries if changes else ()
        heard = {one.alert.alert_id for one in every if one.status == DeliveryStatus.DELIVERED}
        for delivery, ruling, silence, left in changes:
            if left is not None:
                self._narrow(delivery, left)
            delivery.is_held, delivery.silence, self.unsaved = ruling == Ruling.HOLD, silence or delivery.silence, True
            if ruling == Ruling.HOLD and silence:
                self.log(INFO, f"A silence holds {delivery} until {format_instant(silence.until)}: {silence.reason}")
            elif ruling == Ruling.DROP:
                delivery.status = DeliveryStatus.SILENCED
                self.log(INFO, f"Because of a silence, {delivery} is not sent.")
            elif ruling == Ruling.RELEASE:
                # Another triggerer may have closed the incident meanwhile, and only a save finds that out.
                if self._is_saved_first(delivery.alert):
                    self._unsaved_messages[delivery.alert.alert_id] = now
                incident = self.record.incidents.get(delivery.alert.incident_id)
                if incident and delivery.alert.event == Event.MISS:
                    incident.release(now, was_heard=delivery.alert.alert_id in heard)
            elif ruling == Ruling.HAND_ON:
                self.give_up(delivery, "a silence holds it, so it is left to the DAG's next watcher")
            self.record.deliveries_changed()

    def _narrow(self, delivery: Delivery, left: Sequence[SlaAlert]) -> None:
        """The audience never hears of the rest, so a later miss of one of those is news."""
        old, incident = delivery.alert, self.record.incidents[delivery.alert.incident_id]
        if old.event == Event.MISS:
            unheard = set(map(topic_of, (old, *old.related))) - set(map(topic_of, left))
            incident.topics -= unheard
            incident.former_slas -= {name for name, _ in unheard}
        if left:
            delivery.alert = replace(as_one(left, old.incident_id), alert_id=old.alert_id)
            self.record.alerts = [
                delivery.alert if alert.alert_id == old.alert_id else alert for alert in self.record.alerts
            ]

    def warn(self, text: str) -> None:
        if text not in self.record.warnings:
            self.log(WARNING, text)
            self.record.add_warning(text)
            self.unsaved = True

    def warn_once(self, text: str, error: BaseException) -> None:
        """For a fault that repeats, perhaps with another error each time."""
        if not any(warning.startswith(text) for warning in self.record.warnings):
            self.warn(f"{text} {describe_error(error, self._redact)}")

    def begin_attempt(self, delivery: Delivery, now: datetime) -> None:
        if self._start.on_worker:  # If the callback kills the process, the task's retry finds these.
            delivery.place, delivery.error = Place.WORKER, "the worker stopped during the call"
            delivery.interruptions += 1
        delivery.attempts += 1
        delivery.first_attempt_at, delivery.retry_at = delivery.first_attempt_at or now, None

    def retry_later(self, delivery: Delivery, place: Place, at: datetime) -> None:
        delivery.place, delivery.retry_at = place, at

    def move_to_worker(self, delivery: Delivery, why: str) -> None:
        """It could not even be called in the triggerer, so its attempts there do not count."""
        delivery.place, delivery.retry_at, delivery.attempts = Place.WORKER, None, 0
        self.runs_on_worker(delivery.callback, why)

    def runs_on_worker(self, label: str, why: str) -> None:
        self.warn(f"TriggererCallback {label} runs on a worker instead, because {why}.")
        self.unsaved = True

    def delivered(self, delivery: Delivery, now: datetime) -> None:
        alert = delivery.alert
        delivery.interruptions -= self._start.on_worker
        delivery.status, delivery.delivered_at, delivery.error = DeliveryStatus.DELIVERED, now, None
        self.record.deliveries_changed()
        self.unsaved = True
        self.log(INFO, f"Delivered {delivery}, from the {delivery.place} (alert_id {alert.alert_id}).")
        self.count("delivery.succeeded")
        if alert.event == Event.MISS and not (alert.reminder or alert.repeat or delivery.silence or delivery.inherited):
            # A failure is reported before its deadline, so its lag counts from when it was seen.
            due = min(alert.deadline, alert.noticed_at) if alert.reason == Reason.FAILED else alert.deadline
            self._request(Metric("alert_lag", alert.dag_id, now - due))

    def attempt_failed(self, delivery: Delivery, error: BaseException) -> None:
        if self._start.on_worker:  # The callback has left its worker alive, so earlier deaths had another cause.
            delivery.interruptions = 0
        failure = CallbackError.of(error, self._redact)
        delivery.error, self.unsaved = str(failure), True
        text = f"Attempt {delivery.attempts} to deliver {delivery} failed: {failure.cause}\n{failure.stack}"
        self.log(WARNING, text.strip())
        self.count("delivery.attempt_failed")

    def give_up(self, delivery: Delivery, error: str | None = None) -> None:
        delivery.status, delivery.error, delivery.retry_at = DeliveryStatus.FAILED, error or delivery.error, None
        self.record.deliveries_changed()
        self.unsaved = True
        self.log(ERROR, delivery.why_undelivered)
        self.count("delivery.failed")

    def end(self) -> None:
        self.record.ended = self.unsaved = True
        state, why = self.record.final_state(self._plan.options)
        self.log(INFO, f"The watcher ends as {state}. {why}")

    def save(self) -> Save:
        self.unsaved, self.saves = False, self.saves + 1
        self._messages_being_saved = list(self._unsaved_messages)
        return Save(self.dump(self.record), self._start.reason == StartReason.STANDBY)

    def saved(self) -> None:
        """The last save has succeeded."""
        for alert_id in self._messages_being_saved:
            del self._unsaved_messages[alert_id]
        self._messages_being_saved, self._saves_fail_since = (), NEVER

    def save_failed(self, error: BaseException, now: datetime) -> None:
        self._saves_fail_since = min(now, self._saves_fail_since)
        # Only its type: a database's error can quote the whole record.
        self.warn(f"The record could not be saved; trying until it can. {type(error).__name__}")
        self.unsaved = True

    def log(self, level: int, text: str, error: BaseException | None = None) -> None:
        self._request(Log(level, f"{text}\n{describe_stack(error, self._redact)}" if error else text))

    def count(self, metric: str, dag_id: str | None = None) -> None:
        if self._start.reason != StartReason.LOCAL_TEST:
            self._request(Metric(metric, dag_id or self.record.watched_dag_id))
