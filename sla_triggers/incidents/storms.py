"""
The cap on a storm, which is many misses for one audience in a short time. Warnings have a cap of their own.

The rules:

1. An audience gets 20 messages within 15 minutes. What comes after those joins one incident, whatever its cause.
2. While the storm lasts, each of the audience's incidents sends at most one message in 5 minutes.
3. When part of the storm's incident has recovered, it closes, and what is still late moves to a new incident.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from sla_triggers.incidents.incident import Audience, Incident
from sla_triggers.judge.alert import SlaAlert

MOST_MESSAGES = 20
STORM_WINDOW = timedelta(minutes=15)
_BETWEEN_MESSAGES = timedelta(minutes=5)
#: The first message for the rest of a storm waits for a deadline that is this near, since that may add to it.
_NEAR = timedelta(seconds=10)
_LONGEST_FIRST_WAIT = timedelta(minutes=1)
#: How long nothing must have recovered before a storm is split: when half of it has recovered, and when less has.
_CALM_AFTER_MOST, _CALM_AFTER_SOME = timedelta(minutes=2), timedelta(hours=1)


class StormCap:
    """Counts one kind of message: misses, or warnings."""

    def __init__(self, recent: Iterable[tuple[Audience, datetime]], now: datetime) -> None:
        self._now = now
        self._times: dict[Audience, deque[datetime]] = defaultdict(lambda: deque(maxlen=MOST_MESSAGES + 1))
        for audience, at in recent:
            if now - at < STORM_WINDOW:
                self._times[audience].append(at)

    def recent(self) -> list[tuple[Audience, datetime]]:
        return [(audience, at) for audience, times in self._times.items() for at in times]

    def is_reached(self, audience: Audience) -> bool:
        return len(self._times[audience]) >= MOST_MESSAGES

    def count(self, audience: Audience, *, begins_message: bool) -> None:
        """Past the cap, an alert that only joins a message counts too, so that the cap holds while the storm lasts."""
        if begins_message or len(self._times[audience]) > MOST_MESSAGES:
            self._times[audience].append(self._now)

    def holds_until(
        self, incident: Incident, unsent: Sequence[SlaAlert], sent_at: datetime | None, next_deadline: datetime | None
    ) -> datetime:
        """Return when these alerts may go. ``sent_at`` is when the incident last sent their kind."""
        waiting_since = unsent[0].noticed_at
        if len(self._times[incident.audience]) <= MOST_MESSAGES:
            return self._now
        if sent_at:
            return min(sent_at, waiting_since) + _BETWEEN_MESSAGES
        if incident.is_storm and next_deadline and next_deadline - self._now <= _NEAR:
            return min(self._now + 2 * _NEAR, waiting_since + _LONGEST_FIRST_WAIT)
        return self._now


def time_to_split(incident: Incident) -> datetime | None:
    """Return when the audience should learn what has recovered of a storm, if the rest is still late by then."""
    if not (incident.recoveries and incident.outstanding and incident.last_recovery) or incident.unsent:
        return None
    has_mostly_recovered = incident.recovered_count >= len(incident.outstanding)
    return incident.last_recovery.noticed_at + (_CALM_AFTER_MOST if has_mostly_recovered else _CALM_AFTER_SOME)
