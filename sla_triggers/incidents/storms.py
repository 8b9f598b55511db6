"""
The cap on a storm, which is many misses for one audience in a short time. Warnings have a cap of their own.

The rules:

1. An audience gets 20 messages within 15 minutes. What comes after those joins one incident, whatever its cause.
2. While the storm lasts, each of the audience's incidents sends at most one message in 5 minutes.
3. When part of the storm's incident has recovered, it closes, and what is still late moves to a new incident.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from sla_triggers.incidents.incident import Audience, Incident, Members

MOST_MESSAGES = 20
STORM_WINDOW = timedelta(minutes=15)
_TIME_BETWEEN_MESSAGES = timedelta(minutes=5)
#: The first message for the rest of a storm waits for a deadline that is this near, since that may add to it.
_NEAR_DEADLINE = timedelta(seconds=10)
_LONGEST_FIRST_WAIT = timedelta(minutes=1)
#: A storm is split once nothing more has recovered for this long. The wait is short if at least half has recovered.
_SHORT_WAIT_TO_SPLIT = timedelta(minutes=2)
_LONG_WAIT_TO_SPLIT = timedelta(hours=1)


@dataclass(slots=True)
class StormState:
    """What the cap, and the check for flapping, remember from one look to the next."""

    #: When each audience's latest misses were raised, and its latest warnings.
    recent_misses: list[tuple[Audience, datetime]] = field(default_factory=list)
    recent_warnings: list[tuple[Audience, datetime]] = field(default_factory=list)
    #: When each SLA lately joined an incident, by a hash of the audience, the SLA and its DAG or asset.
    recent_incidents: dict[str, list[datetime]] = field(default_factory=dict)
    #: When a message that the cap holds, or that ends a flapping, is due even if nothing else happens.
    next_message_at: datetime | None = None


class StormCap:
    """Counts one kind of message, misses or warnings, for the length of one look."""

    def __init__(self, recent: Iterable[tuple[Audience, datetime]], now: datetime) -> None:
        self._now = now
        self._times: dict[Audience, deque[datetime]] = defaultdict(lambda: deque(maxlen=MOST_MESSAGES + 1))
        for audience, raised_at in recent:
            if now - raised_at < STORM_WINDOW:
                self._times[audience].append(raised_at)

    def recent(self) -> list[tuple[Audience, datetime]]:
        return [(audience, raised_at) for audience, times in self._times.items() for raised_at in times]

    def is_reached(self, audience: Audience) -> bool:
        return len(self._times[audience]) >= MOST_MESSAGES

    def _is_exceeded(self, audience: Audience) -> bool:
        return len(self._times[audience]) > MOST_MESSAGES

    def count(self, audience: Audience, *, begins_message: bool) -> None:
        """Past the cap, an alert that only joins a message counts too, so that the cap holds while the storm lasts."""
        if begins_message or self._is_exceeded(audience):
            self._times[audience].append(self._now)

    def holds_until(self, incident: Incident, members: Members, next_deadline: datetime | None) -> datetime:
        """Return when the unsent alerts of these members may go."""
        if not self._is_exceeded(incident.audience):
            return self._now
        waiting_since = members.unsent[0].noticed_at
        if members.sent_at:
            return min(members.sent_at, waiting_since) + _TIME_BETWEEN_MESSAGES
        if incident.is_storm and next_deadline and next_deadline - self._now <= _NEAR_DEADLINE:
            return min(self._now + 2 * _NEAR_DEADLINE, waiting_since + _LONGEST_FIRST_WAIT)
        return self._now


def time_to_split(incident: Incident) -> datetime | None:
    """Return when the audience should learn what has recovered of a storm, if the rest is still late by then."""
    misses = incident.misses
    if misses.unsent or not (misses.recoveries and misses.open and incident.last_recovery):
        return None
    has_mostly_recovered = incident.recovered_count >= len(misses.open)
    return incident.last_recovery.noticed_at + (_SHORT_WAIT_TO_SPLIT if has_mostly_recovered else _LONG_WAIT_TO_SPLIT)
