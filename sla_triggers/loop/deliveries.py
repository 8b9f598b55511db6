"""
The loop's deliveries: which callback is called next and where, and what follows a failure.

A failing callback is retried with back-off, for as long as its watcher or monitor is there. The waiting is done in the
triggerer: a worker gives each callback one attempt and leaves.
"""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime, timedelta

from sla_triggers.facts.snapshot import LONG_AGO
from sla_triggers.incidents.audiences import Channel, channel_of
from sla_triggers.incidents.delivery import Delivery
from sla_triggers.incidents.digests import messages_to_digest
from sla_triggers.incidents.notifications import Notifications, NotificationState
from sla_triggers.incidents.recipients import find_callback
from sla_triggers.incidents.retries import FEWEST_ATTEMPTS, LONGEST_RETRY_PERIOD, MOST_INTERRUPTIONS, next_attempt_at
from sla_triggers.incidents.wording import as_sent
from sla_triggers.loop.requests import (
    CannotRunInTriggerer,
    Deliver,
    ImportCallback,
    Request,
    Save,
    SleepUntil,
    Start,
    StartReason,
)
from sla_triggers.record.journal import Journal
from sla_triggers.spec.choices import DeliveryStatus, Place
from sla_triggers.spec.plan import Recipient

#: Once a worker has seen failures for this long, it leaves a failing callback's other retries for its next visit.
_LONGEST_VISIT = timedelta(minutes=1)
#: With more deliveries than this waiting, a worker saves every few seconds rather than before each.
_FEW_DELIVERIES = 20
_SAVE_INTERVAL = timedelta(seconds=2)


class Deliveries:
    """
    :param queue: Takes the requests that the driver is to get next.
    :param begin_save: Returns the request that saves the record as it is now.
    """

    def __init__(
        self, journal: Journal, start: Start, queue: Callable[[Request], None], begin_save: Callable[[], Save]
    ) -> None:
        self._journal, self._record, self._outbox = journal, journal.record, journal.record.outbox
        self._start, self._queue, self._begin_save = start, queue, begin_save
        self._under_way: dict[tuple[str, str], Delivery] = {}
        #: The keys of the deliveries that have had their attempt on this worker, or are left for its next visit.
        self._done_on_worker: set[tuple[str, str]] = set()
        #: The keys of the deliveries that keep failing in the triggerer, which may itself be at fault.
        self._to_try_on_worker: set[tuple[str, str]] = set()
        self._saved_at = LONG_AGO
        self._first_failure_at: datetime | None = None
        #: What ``drop_outdated`` last checked. The outbox makes a new ``Notifications`` whenever it changes.
        self._checked_for_outdated: Notifications | None = None
        if not start.on_worker and not self._record.closed:
            by_path = {recipient.path: recipient for recipient in journal.plan.recipients if recipient.path}
            for recipient in by_path.values():
                queue(ImportCallback(recipient))

    @property
    def under_way(self) -> bool:
        return bool(self._under_way)

    @property
    def has_work_in_triggerer(self) -> bool:
        return any(delivery.place == Place.TRIGGERER for delivery in self._outbox.deliverable)

    @property
    def has_delivered_on_worker(self) -> bool:
        delivered = self._outbox.with_status(DeliveryStatus.DELIVERED)
        return any(delivery.key in self._done_on_worker for delivery in delivered)

    def owes_an_attempt(self) -> bool:
        """Each callback gets a first attempt, and one on a worker, before the watcher may leave it to the next."""
        return self.under_way or any(
            not delivery.attempts
            or delivery.key in self._to_try_on_worker
            or (self._start.on_worker and delivery.key not in self._done_on_worker)
            for delivery in self._outbox.deliverable
        )

    def worker_needed_at(self, now: datetime) -> datetime | None:
        deliverable = self._outbox.deliverable
        if any(delivery.key in self._to_try_on_worker for delivery in deliverable):
            return now
        for_worker = (delivery for delivery in deliverable if delivery.place == Place.WORKER)
        return min((delivery.retry_at or now for delivery in for_worker), default=None)

    def retry_times(self) -> list[datetime]:
        return [delivery.retry_at for delivery in self._outbox.deliverable if delivery.retry_at]

    def drop_outdated(self, now: datetime) -> None:
        """A channel that comes back should get what is true now, and not each message that it missed."""
        if not self._outbox.deliveries:
            return
        notifications = self._outbox.notifications
        if notifications is self._checked_for_outdated:
            return
        self._checked_for_outdated = notifications
        if outdated := set(filter(notifications.is_outdated, self._waiting())):
            self._journal.drop_outdated(outdated)
        if self._start.reason != StartReason.REDELIVERY:  # Whoever asks for a redelivery wants each message.
            for deliveries in messages_to_digest(
                self._outbox, self._waiting(), self._record.is_over, self._channel, now
            ):
                self._journal.replace_with_digest(deliveries)

    def _waiting(self) -> list[Delivery]:
        return [delivery for delivery in self._outbox.pending if delivery.key not in self._under_way]

    def _channel(self, delivery: Delivery) -> tuple[Channel, str] | None:
        alert, journal = delivery.alert, self._journal
        if self._record.other_plan_for(alert, journal.plan):
            return None
        callback = find_callback(journal.plan, alert, delivery.callback, self._record.position_of(delivery))
        return callback and (channel_of(callback[1]), journal.audiences.labels_as_text(alert.labels))

    def due(self, now: datetime, *, must_hand_off: bool = False) -> list[Delivery]:
        """:param must_hand_off: Leave out retries, since callbacks that hang in turn could block the hand-off."""

        def is_due(delivery: Delivery) -> bool:
            if delivery.key in self._under_way or self._journal.waits_for_save_until(delivery) > now:
                return False
            if self._start.on_worker:
                return delivery.key not in self._done_on_worker
            is_time = delivery.retry_at is None or (delivery.retry_at <= now and not must_hand_off)
            return is_time and delivery.place == Place.TRIGGERER

        return list(filter(is_due, self._outbox.deliverable))

    def next_request(self, now: datetime, *, must_hand_off: bool) -> Request | None:
        """Queue every attempt that is due in the triggerer, or only the next attempt on a worker."""
        due = self.due(now, must_hand_off=must_hand_off)
        if not due:
            return None
        notifications = self._outbox.notifications
        if self._start.on_worker:
            must_save = len(due) <= _FEW_DELIVERIES or now - self._saved_at > _SAVE_INTERVAL
            if must_save:
                self._saved_at = now
            # A callback that has killed the process before goes last.
            delivery = min(due, key=lambda delivery: (delivery.interruptions, delivery.attempts))
            self._begin(delivery, notifications, now, save_first=must_save)
        else:
            for delivery in due:
                self._begin(delivery, notifications, now)
        # A sleep of no length makes the loop decide again as soon as the driver has taken the queued requests.
        return SleepUntil(now)

    def _begin(
        self, delivery: Delivery, notifications: Notifications, now: datetime, *, save_first: bool = False
    ) -> None:
        if notifications.state_before(delivery) == NotificationState.SEND_FAILED:
            self._journal.give_up(delivery, "it is held until its miss has been delivered")
            return
        request = self._request_for(delivery, now)
        can_run_in_triggerer = request and request.recipient.path
        if not self._start.on_worker and not can_run_in_triggerer:
            self._journal.move_to_worker(delivery, "the DAG has changed since the alert")
        elif request is None:
            self._journal.give_up(delivery, "the callback is no longer in the DAG")
        elif self._start.on_worker and delivery.interruptions >= MOST_INTERRUPTIONS:
            self._journal.give_up(delivery)
        else:
            self._queue_attempt(delivery, request, now, save_first=save_first)

    def _queue_attempt(self, delivery: Delivery, request: Deliver, now: datetime, *, save_first: bool) -> None:
        if self._start.on_worker:
            self._done_on_worker.add(delivery.key)
            if delivery.place == Place.TRIGGERER and not self._start.is_last_loop:
                why = "its last attempt failed" if delivery.error else "a worker noticed the alert"
                self._journal.note_move_to_worker(delivery.callback, why)
        delivery.begin_attempt(now, on_worker=self._start.on_worker)
        self._under_way[delivery.key] = delivery
        if save_first:
            self._queue(self._begin_save())
        self._queue(request)

    def _request_for(self, delivery: Delivery, now: datetime) -> Deliver | None:
        """Return None if the callback cannot be found."""
        record, own_plan, label = self._record, self._journal.plan, delivery.callback
        plan = record.other_plan_for(delivery.alert, own_plan)
        # Only a callback with a path can be called without the DAG file that has it.
        if plan is None or not any(recipient.path and recipient.label == label for recipient in plan.recipients):
            plan = own_plan
        callback = find_callback(plan, delivery.alert, label, record.position_of(delivery))
        if callback is None:
            return None
        rule, recipient = callback
        sla_name = rule.name if plan is own_plan else None
        return Deliver(as_sent(delivery, now), record.run_of(delivery), sla_name, recipient)

    def on_imported(self, recipient: Recipient, error: BaseException | None) -> None:
        if error:
            self._journal.note_move_to_worker(recipient.label, str(error))

    def on_attempted(self, request: Deliver, error: BaseException | None, now: datetime) -> None:
        delivery = self._under_way.pop((request.alert.alert_id, request.recipient.label))
        if error is None:
            if self._start.on_worker:  # begin_attempt counted an interruption in advance, in case the worker died.
                delivery.interruptions -= 1
            self._journal.mark_delivered(delivery, now)
            return
        self._checked_for_outdated = None  # The message may have become outdated during the attempt.
        if isinstance(error, CannotRunInTriggerer):
            self._journal.move_to_worker(delivery, str(error))
            return
        if self._start.on_worker:  # The callback has left its worker alive, so earlier deaths had another cause.
            delivery.interruptions = 0
        self._journal.attempt_failed(delivery, error)
        self._retry_or_give_up(delivery, request.recipient, now)

    def _retry_or_give_up(self, delivery: Delivery, recipient: Recipient, now: datetime) -> None:
        alert = delivery.alert
        # A warning or a miss that is still true is worth sending at any age, and its recovery must not come alone.
        is_too_old = now - alert.noticed_at > LONGEST_RETRY_PERIOD and not self._record.is_open(alert.incident_id)
        # The backlog decides when an earlier run's alert is too old.
        if self._start.is_last_loop or (is_too_old and not delivery.inherited):
            self._journal.give_up(delivery)
            return
        delivery.place, delivery.retry_at = recipient.place, next_attempt_at(delivery, self._record.run, now)
        if self._start.on_worker:
            self._first_failure_at = self._first_failure_at or now
            if now - self._first_failure_at > _LONGEST_VISIT:
                self._postpone_retries_of_same_callback(delivery, now)
        elif delivery.attempts == FEWEST_ATTEMPTS:
            self._to_try_on_worker.add(delivery.key)

    def _postpone_retries_of_same_callback(self, failed: Delivery, now: datetime) -> None:
        for delivery in self.due(now):
            if delivery.attempts and delivery.callback == failed.callback:
                delivery.retry_at = failed.retry_at
                self._done_on_worker.add(delivery.key)
