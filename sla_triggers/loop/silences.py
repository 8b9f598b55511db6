"""Reads the silences just before any delivery, and again while one is held."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timedelta

from sla_triggers.facts.snapshot import LONG_AGO, NEVER
from sla_triggers.incidents.delivery import Delivery
from sla_triggers.incidents.silence import Silence
from sla_triggers.incidents.silencing import rule_on, unheard_recoveries
from sla_triggers.loop.requests import ReadSilences
from sla_triggers.record.codec import FormatError
from sla_triggers.record.journal import Journal
from sla_triggers.spec.choices import DeliveryStatus

_ANSWER_LASTS = timedelta(seconds=5)
#: The read takes longer than all the rest of an alert, so it is made this long before a deadline.
_READ_AHEAD = timedelta(seconds=2)
#: So a silence that is ended early lets its alerts go within this long.
_RECHECK_INTERVAL = timedelta(seconds=30)


class Silences:
    def __init__(self, journal: Journal) -> None:
        self._journal, self._record = journal, journal.record
        self._silences: Sequence[Silence] = ()
        self._read_at = LONG_AGO
        self._ruled_on: object = None
        self.under_way = False

    def are_known(self, now: datetime) -> bool:
        return now - self._read_at < _ANSWER_LASTS

    def next_check_at(self) -> datetime | None:
        ends = [one.silence.until for one in self._record.held() if one.silence]
        return min([*ends, self._read_at + _RECHECK_INTERVAL]) if ends else None

    def read_ahead_at(self, deadline: datetime | None) -> datetime | None:
        return deadline - _READ_AHEAD if deadline and not self.are_known(deadline + _READ_AHEAD) else None

    def next_request(self, now: datetime, due: Sequence[Delivery], deadline: datetime | None) -> ReadSilences | None:
        """
        Call it before any of ``due`` is attempted, and attempt none unless the silences ``are_known``.

        :param deadline: The next moment at which the triggerer may have to alert.
        """
        if self.under_way:
            return None
        if deadline and (self.read_ahead_at(deadline) or NEVER) <= now < deadline:
            self.under_way = True
            return ReadSilences()
        if not ((held := self._record.held()) or due):
            return None
        if not self.are_known(now) and (
            due or self._record.hands_on_what_is_held or now >= (self.next_check_at() or NEVER)
        ):
            self.under_way = True
            return ReadSilences()
        facts = self._read_at, len(self._record.alerts), self._record.hands_on_what_is_held
        if (self._silences or held or self._record.with_status(DeliveryStatus.SILENCED)) and (
            due or facts != self._ruled_on or now >= (self.next_check_at() or NEVER)
        ):
            self._ruled_on, waiting = facts, list(dict.fromkeys([*due, *held]))
            self._journal.apply_silences(rule_on(self._record, waiting, self._silences, now), now)
            self._journal.apply_silences(unheard_recoveries(self._record), now)
        return None

    def receive(self, result: Sequence[Silence] | BaseException, now: datetime) -> None:
        self.under_way, self._read_at = False, now
        if not isinstance(result, BaseException):
            self._silences = result
        elif isinstance(result, FormatError):  # Nobody could end a silence that is held from a damaged list.
            self._journal.warn_once("The list of silences is damaged, so none holds an alert.", result)
            self._silences = ()
        else:
            self._journal.warn_once("Silences could not be read, so those that were last read still hold.", result)
            # A new loop has read none yet, but its record has the silences that were holding its alerts.
            holding = (delivery.silence for delivery in self._record.held() if delivery.silence)
            self._silences = list(dict.fromkeys([*self._silences, *holding]))
