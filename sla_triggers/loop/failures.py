"""Counts the failures in a row of one kind of request to Airflow, for all that tries such a request again."""

from __future__ import annotations

from datetime import datetime, timedelta

RETRY_PAUSE = timedelta(seconds=2)
#: A request that the loop can do without is given up after this many failures.
MOST_ATTEMPTS = 3


class Failures:
    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.count = 0
        self.since: datetime | None = None
        self.retry_at: datetime | None = None

    def add(self, now: datetime) -> None:
        self.count += 1
        self.since = self.since or now
        self.retry_at = now + RETRY_PAUSE

    def may_retry(self, now: datetime) -> bool:
        return self.retry_at is None or self.retry_at <= now

    def have_lasted(self, duration: timedelta, now: datetime) -> bool:
        return self.since is not None and now - self.since >= duration

    @property
    def are_too_many(self) -> bool:
        return self.count >= MOST_ATTEMPTS
