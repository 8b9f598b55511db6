"""
``alert_after``: counts an SLA's misses in a row on one DAG or asset.

The rules:

1. A miss lengthens the streak, even if its work is done later. A deadline that is met ends it.
2. People hear of a miss once the streak is long enough, and of a warning if its miss would make it so.
3. A miss whose warning was sent is always sent too.

"In a row" goes by the moments that the deadlines count from, since runs can overlap and be decided in any order. So
noting an outcome twice changes nothing.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime
from itertools import takewhile
from typing import NamedTuple

from sla_triggers.facts.snapshot import LONG_AGO, NEVER
from sla_triggers.incidents.wording import with_note
from sla_triggers.judge.alert import SlaAlert
from sla_triggers.spec.choices import Event, Reason
from sla_triggers.spec.limits import MAX_ALERT_AFTER
from sla_triggers.spec.plan import Rule

#: Runs that overlap can be decided this many places out of their order. Beyond that, a streak can seem too long.
_MOST_OUT_OF_ORDER = 24


class Streak(NamedTuple):
    sla: str
    #: What the SLA is about: a monitor's DAG or asset, or a watcher's own task.
    subject: str
    #: The latest deadlines, oldest first: the moment that each counts from, and whether it was missed.
    outcomes: tuple[tuple[datetime, bool], ...] = ()


class StreakEvent(NamedTuple):
    sla: str
    subject: str
    origin: datetime
    is_miss: bool


class Streaks:
    def __init__(self, stored: Iterable[Streak]) -> None:
        self._outcomes = {(sla, subject): dict(outcomes) for sla, subject, outcomes in stored}

    def note(self, event: StreakEvent) -> None:
        """A rerun that is in time does not undo a miss."""
        outcomes = self._outcomes.pop((event.sla, event.subject), {})
        outcomes[event.origin] = event.is_miss or outcomes.get(event.origin, False)
        self._outcomes[event.sla, event.subject] = outcomes

    def length_with(self, sla: str, subject: str, origin: datetime) -> int:
        """Return how long the streak is, or would be, with the miss of this deadline."""
        outcomes = self._outcomes.get((sla, subject), {})
        earlier = sorted((other for other in outcomes if other < origin), reverse=True)
        later = sorted(other for other in outcomes if other > origin)
        return 1 + sum(len(list(takewhile(outcomes.get, side))) for side in (earlier, later))

    def forget_until(self, sla: str, subject: str, oldest_undecided: datetime) -> None:
        """Drop all up to the last deadline that was met before a moment, since no streak can reach across that one."""
        outcomes = self._outcomes.get((sla, subject), {})
        met = [origin for origin, is_miss in outcomes.items() if not is_miss and origin < oldest_undecided]
        last_met = max(met, default=LONG_AGO)
        self._outcomes[sla, subject] = {origin: outcomes[origin] for origin in outcomes if origin > last_met}

    def stored(self) -> tuple[Streak, ...]:
        streaks = []
        for (sla, subject), outcomes in self._outcomes.items():
            length = min(self.length_with(sla, subject, NEVER), MAX_ALERT_AFTER)
            streaks.append(Streak(sla, subject, tuple(sorted(outcomes.items())[-length - _MOST_OUT_OF_ORDER :])))
        return tuple(streak for streak in streaks if streak.outcomes)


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
