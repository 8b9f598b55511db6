"""
``alert_after``: counts an SLA's misses in a row on one DAG or asset.

The rules:

1. A miss lengthens the streak, even if its work is done later. A deadline that is met ends it.
2. People hear of a miss once the streak is long enough, and of a warning if its miss would make it so.
3. A miss whose warning was sent is always sent too.

Misses are known by the moment that their deadlines count from, so noting one twice changes nothing.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from sla_triggers.incidents.wording import with_note
from sla_triggers.judge.alert import SlaAlert
from sla_triggers.spec.choices import Event, Reason
from sla_triggers.spec.limits import MAX_ALERT_AFTER
from sla_triggers.spec.plan import Rule


class Streak(NamedTuple):
    sla: str
    #: What the SLA is about: a monitor's DAG or asset, or a watcher's own task.
    subject: str
    misses: tuple[datetime, ...] = ()


class StreakEvent(NamedTuple):
    sla: str
    subject: str
    origin: datetime
    is_miss: bool


class Streaks:
    def __init__(self, stored: Iterable[Streak]) -> None:
        self._misses = {(sla, subject): set(misses) for sla, subject, misses in stored}

    def note(self, event: StreakEvent) -> None:
        """Runs can overlap, so a deadline that is met leaves the misses of later runs in the streak."""
        misses = self._misses.pop((event.sla, event.subject), set())
        misses = misses | {event.origin} if event.is_miss else {miss for miss in misses if miss > event.origin}
        if misses:
            self._misses[event.sla, event.subject] = misses

    def length_with(self, sla: str, subject: str, origin: datetime) -> int:
        """Return how long the streak is, or would be, with the miss of this deadline."""
        return len(self._misses.get((sla, subject), set()) | {origin})

    def stored(self) -> tuple[Streak, ...]:
        return tuple(Streak(*key, tuple(sorted(misses))[-MAX_ALERT_AFTER:]) for key, misses in self._misses.items())


def depends_on_streak(alert: SlaAlert, rule: Rule) -> bool:
    """A reminder or a recovery goes only to those who heard of the miss. That an SLA is unchecked is always told."""
    is_news = alert.event != Event.RECOVERY and not alert.reminder
    return rule.alert_after > 1 and is_news and alert.reason != Reason.UNVERIFIED


def with_streak(alert: SlaAlert, rule: Rule, length: int, *, was_warned_of: bool) -> SlaAlert:
    """Return the alert with a word on its streak, and marked if nobody is to hear of it."""
    if length < rule.alert_after and not was_warned_of:
        text = f"Nobody is told, because the SLA has alert_after={rule.alert_after} and has missed less often in a row."
        return replace(with_note(alert, text), is_withheld=True)
    if alert.event == Event.MISS and length > 1:
        count = f"at least {MAX_ALERT_AFTER}" if length >= MAX_ALERT_AFTER else length
        return with_note(alert, f"The SLA has now missed {count} times in a row.")
    return alert
