"""
The loop's deliveries: which callback is called next and where, and what follows a failure.

A failing callback is retried with back-off, for as long as its watcher or monitor is there. The waiting is done in the
triggerer: a worker gives each callback one attempt and leaves.
"""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime, timedelta

from sla_triggers.facts.snapshot import Run
from sla_triggers.incidents.delivery import Delivery
from sla_triggers.incidents.incident import Incidents, Told
from sla_triggers.incidents.wording import as_sent
from sla_triggers.judge.alert import identify
from sla_triggers.loop.requests import CannotRunInTriggerer, Deliver, ImportCallback, Request, SleepUntil, Start
from sla_triggers.record.handover import DELIVERED_WITHIN, MOST_INTERRUPTIONS
from sla_triggers.record.journal import Journal
from sla_triggers.spec.choices import DeliveryStatus, Place
from sla_triggers.spec.plan import Plan, Recipient

#: However short ``retry_for`` is. A ``TriggererCallback`` that has failed this often is also tried on a worker.
FEWEST_ATTEMPTS = 3
_LONGEST_PAUSE = timedelta(minutes=1)
#: An outage that has lasted this long is retried less often, since each attempt can take a worker.
_LONG_OUTAGE = timedelta(minutes=15)
_PAUSE_IN_LONG_OUTAGE = timedelta(minutes=4)
#: Once a worker has seen failures for this long, it leaves a failing callback's other retries for its next visit.
_LONGEST_VISIT = timedelta(minutes=1)
#: With more deliveries than this waiting, a worker saves every few seconds rather than before each.
_FEW = 20
_SAVE_INTERVAL = timedelta(seconds=2)


class Deliveries:
    def __init__(self, plan: Plan, journal: Journal, start: Start, request: Callable[[Request], None]) -> None:
        self._plan, self._journal, self._record = plan, journal, journal.record
        self._start, self._request = start, request
        self._under_way: dict[tuple[str, str], Delivery] = {}
        #: On a worker, what has had its attempt.
        self.attempted: set[tuple[str, str]] = set()
        self._to_try_on_worker: set[tuple[str, str]] = set()
        self._saved_at: datetime | None = None
        self._first_failure_at: datetime | None = None
        #: The state of the incidents when outdated messages were last looked for, to look only after a change.
        self._checked: Incidents | None = None
        self._has_failed_since_check = False
        if not start.on_worker and not self._record.closed:
            for recipient in {one.path: one for one in plan.recipients if one.path}.values():
                request(ImportCallback(recipient))

    @property
    def under_way(self) -> bool:
        return bool(self._under_way)

    @property
    def owes_an_attempt(self) -> bool:
        """Each callback gets a first attempt, and one on a worker, before the watcher may leave it to the next."""
        return self.under_way or any(
            not one.attempts
            or one.key in self._to_try_on_worker
            or (self._start.on_worker and one.key not in self.attempted)
            for one in self._record.deliverable()
        )

    @property
    def has_work_here(self) -> bool:
        return any(one.place == Place.TRIGGERER for one in self._record.deliverable())

    def worker_needed_at(self, now: datetime) -> datetime | None:
        deliverable = self._record.deliverable()
        if any(one.key in self._to_try_on_worker for one in deliverable):
            return now
        return min((one.retry_at or now for one in deliverable if one.place == Place.WORKER), default=None)

    def retry_times(self) -> list[datetime]:
        return [one.retry_at for one in self._record.deliverable() if one.retry_at]

    def save_timeouts(self) -> list[datetime]:
        """Return when the messages that wait for a save are sent without one."""
        return list(map(self._journal.waits_for_save_until, self._record.deliverable()))

    def drop_outdated(self) -> None:
        """A channel that comes back should get what is true now, and not each warning and reminder that it missed."""
        standing = self._record.standing()
        if standing is not self._checked or self._has_failed_since_check:
            self._checked, self._has_failed_since_check = standing, False
            pending = self._record.with_status(DeliveryStatus.PENDING)
            waiting = (delivery for delivery in pending if delivery.key not in self._under_way)
            if outdated := set(filter(standing.is_outdated, waiting)):
                self._journal.drop_outdated(outdated)

    def due(self, now: datetime, *, leaving: bool = False) -> list[Delivery]:
        """:param leaving: No retry begins, or callbacks that hang in turn could keep the watcher from its worker."""
        waiting = [
            delivery
            for delivery in self._record.deliverable()
            if delivery.key not in self._under_way and self._journal.waits_for_save_until(delivery) <= now
        ]
        if self._start.on_worker:
            return [one for one in waiting if one.key not in self.attempted]
        return [
            one
            for one in waiting
            if one.place == Place.TRIGGERER and (one.retry_at is None or (one.retry_at <= now and not leaving))
        ]

    def next_request(self, now: datetime, *, leaving: bool) -> Request | None:
        due = self.due(now, leaving=leaving)
        if not due:
            return None
        standing = self._record.standing()
        if not self._start.on_worker:
            for delivery in due:
                self._begin(delivery, standing, now)
        else:
            must_save = len(due) <= _FEW or not self._saved_at or now - self._saved_at > _SAVE_INTERVAL
            self._saved_at = now if must_save else self._saved_at
            # One that has killed the process before goes last.
            self._begin(
                min(due, key=lambda one: (one.interruptions, one.attempts)), standing, now, save_first=must_save
            )
        # Those requests are queued by now; this has the loop decide again once they are out.
        return SleepUntil(now)

    def on_imported(self, recipient: Recipient, error: BaseException | None) -> None:
        if error:
            self._journal.runs_on_worker(recipient.label, str(error))

    def on_attempted(self, request: Deliver, error: BaseException | None, now: datetime) -> None:
        delivery = self._under_way.pop((request.alert.alert_id, request.recipient.label))
        self._has_failed_since_check |= error is not None
        if error is None:
            self._journal.delivered(delivery, now)
        elif isinstance(error, CannotRunInTriggerer):
            self._journal.move_to_worker(delivery, str(error))
        else:
            self._journal.attempt_failed(delivery, error)
            self._after_failure(delivery, request.recipient, now)

    def _after_failure(self, delivery: Delivery, recipient: Recipient, now: datetime) -> None:
        is_too_old = now - delivery.alert.noticed_at > DELIVERED_WITHIN and not self._record.keeps_trying(delivery)
        if self._start.is_last or is_too_old:
            self._journal.give_up(delivery)
            return
        pause = min(timedelta(seconds=2 ** min(delivery.attempts - 1, 10)), _LONGEST_PAUSE)
        is_long = now - (delivery.first_attempt_at or now) >= _LONG_OUTAGE
        retry_at = now + (_PAUSE_IN_LONG_OUTAGE if is_long else pause) * _jitter(self._record.run, delivery.attempts)
        self._journal.retry_later(delivery, recipient.place, retry_at)
        if not self._start.on_worker:
            if delivery.attempts == FEWEST_ATTEMPTS:
                self._to_try_on_worker.add(delivery.key)
            return
        self._first_failure_at = self._first_failure_at or now
        if now - self._first_failure_at > _LONGEST_VISIT:
            for other in self.due(now):
                if other.attempts and other.callback == delivery.callback:
                    self._journal.retry_later(other, other.place, retry_at)
                    self.attempted.add(other.key)

    def _begin(self, delivery: Delivery, standing: Incidents, now: datetime, *, save_first: bool = False) -> None:
        alert, record = delivery.alert, self._record
        if standing.told_before(delivery) == Told.NOT_YET:
            self._journal.give_up(delivery, "it is held until its miss has been delivered")
            return
        foreign = record.foreign_plan_of(alert, self._plan)
        # Only a callback with a path can be called without the DAG file that has it.
        if foreign and not any(one.path and one.label == delivery.callback for one in foreign.recipients):
            foreign = None
        rule = (foreign or self._plan).rule_for(alert, delivery.callback, record.position_of(delivery))
        recipient = rule.recipient(alert, delivery.callback) if rule else None
        if not self._start.on_worker:
            if not (rule and recipient and recipient.path):
                self._journal.move_to_worker(delivery, "the DAG has changed since the alert")
                return
        elif not (rule and recipient) or delivery.interruptions >= MOST_INTERRUPTIONS:
            self._journal.give_up(delivery, None if recipient else "the callback is no longer in the DAG")
            return
        else:
            if delivery.place == Place.TRIGGERER and not self._start.is_last:
                why = "its last attempt failed" if delivery.error else "a worker noticed the alert"
                self._journal.runs_on_worker(delivery.callback, why)
            self.attempted.add(delivery.key)
        self._journal.begin_attempt(delivery, now)
        self._under_way[delivery.key] = delivery
        if save_first:
            self._request(self._journal.save())
        self._request(
            Deliver(as_sent(delivery, now), record.run_of(delivery), None if foreign else rule.name, recipient)
        )


def _jitter(run: Run, attempts: int) -> float:
    """Return a share from 0.5 to 1 that differs between watchers, so that they do not all retry a channel at once."""
    return 0.5 + int(identify(run, str(attempts))[:4], 16) / 0x20000
