"""The loop's deliveries: which callback is called next and where, and what follows a failure."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime, timedelta

from sla_triggers.model.choices import DeliveryStatus, Place
from sla_triggers.model.plan import Plan, Recipient
from sla_triggers.model.record import Delivery
from sla_triggers.watch.deferral import must_renew_deferral
from sla_triggers.watch.journal import Journal
from sla_triggers.watch.messages import CannotRunInTriggerer, Deliver, ImportCallback, Request, SleepUntil, Start

MAX_ATTEMPTS = 3
#: With more deliveries than this waiting, a worker saves every few seconds rather than before each.
_FEW = 20
_SAVE_INTERVAL = timedelta(seconds=2)


class Deliveries:
    def __init__(self, plan: Plan, journal: Journal, start: Start, request: Callable[[Request], None]) -> None:
        self._plan, self._journal, self._record = plan, journal, journal.record
        self._start, self._request = start, request
        self._under_way: dict[tuple[str, str], Delivery] = {}
        self._saved_at: datetime | None = None
        if not start.on_worker and not self._record.closed:
            for recipient in {one.path: one for one in plan.recipients if one.path}.values():
                request(ImportCallback(recipient))

    @property
    def busy(self) -> bool:
        """Whether a callback is running here, or is still to be tried here."""
        return any(map(self._is_for_here, self._record.deliverable()))

    @property
    def needs_worker(self) -> bool:
        return any(one.place == Place.WORKER for one in self._record.with_status(DeliveryStatus.PENDING))

    @property
    def next_attempt_at(self) -> datetime | None:
        return min((one.retry_at for one in self._record.deliverable() if one.retry_at), default=None)

    def next_request(self, now: datetime) -> Request | None:
        due = [
            one
            for one in self._record.deliverable()
            if self._is_for_here(one) and _key(one) not in self._under_way and (one.retry_at or now) <= now
        ]
        if not due:
            return None
        if not self._start.on_worker:
            for delivery in due:
                self._begin(delivery)
        else:
            # The least tried goes first, in case one of them kills the process.
            delivery = min(due, key=lambda one: one.attempts)
            must_save = len(due) <= _FEW or not self._saved_at or now - self._saved_at > _SAVE_INTERVAL
            self._saved_at = now if must_save else self._saved_at
            self._begin(delivery, save_first=must_save)
        # Those requests are queued by now; this has the loop decide again once they are out.
        return SleepUntil(now)

    def on_imported(self, recipient: Recipient, error: BaseException | None) -> None:
        if error:
            self._journal.runs_on_worker(recipient.label, str(error))

    def on_attempted(self, request: Deliver, error: BaseException | None, now: datetime) -> None:
        delivery = self._under_way.pop((request.alert.alert_id, request.recipient.label))
        if error is None:
            self._journal.delivered(delivery, now)
            return
        if isinstance(error, CannotRunInTriggerer):
            delivery.attempts -= 1
            self._move_to_worker(delivery, str(error))
            return
        self._journal.attempt_failed(delivery, error)
        delivery.retry_at = now + timedelta(seconds=delivery.attempts)
        if self._start.on_worker:
            if delivery.attempts >= MAX_ATTEMPTS:
                self._journal.give_up(delivery)
        # Retrying here would keep the other callbacks from their worker.
        elif delivery.attempts >= MAX_ATTEMPTS or self.needs_worker or must_renew_deferral(self._start, now):
            self._move_to_worker(delivery, f"it failed in the triggerer with {delivery.error}")

    def _is_for_here(self, delivery: Delivery) -> bool:
        return self._start.on_worker or delivery.place == Place.TRIGGERER

    def _begin(self, delivery: Delivery, *, save_first: bool = False) -> None:
        recipient = self._plan.recipient_for(delivery.alert, delivery.callback)
        if not self._start.on_worker:
            if not (recipient and recipient.path):
                self._move_to_worker(delivery, "the DAG has changed since the alert")
                return
        elif recipient is None or delivery.attempts >= MAX_ATTEMPTS:
            self._journal.give_up(delivery, None if recipient else "the callback is no longer in the DAG")
            return
        else:
            if delivery.place == Place.TRIGGERER:
                self._move_to_worker(delivery, "a worker noticed the alert")
            # If the callback kills the process, the task's retry finds this and the count of attempts.
            delivery.error = "the worker stopped during the call"
        delivery.attempts += 1
        delivery.retry_at = None
        self._under_way[_key(delivery)] = delivery
        if save_first:
            self._request(self._journal.save())
        self._request(Deliver(delivery.alert, self._record.run, delivery.alert.name, recipient))

    def _move_to_worker(self, delivery: Delivery, why: str) -> None:
        delivery.place, delivery.retry_at = Place.WORKER, None
        delivery.attempts = min(delivery.attempts, MAX_ATTEMPTS - 1)
        self._journal.runs_on_worker(delivery.callback, why)


def _key(delivery: Delivery) -> tuple[str, str]:
    return delivery.alert.alert_id, delivery.callback
