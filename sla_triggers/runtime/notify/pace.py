"""When a service may be sent its next message. All times are seconds on a clock that the caller reads."""

from __future__ import annotations

from typing import NamedTuple

from sla_triggers.text.masking import CallbackError

_WAIT_IF_UNSAID = 5
_LONGEST_QUIET = 3_600


class Rate(NamedTuple):
    #: The time between messages, once the burst is used up.
    interval: float = 0
    #: How many further messages may follow the first with no wait.
    burst: int = 0


class RateLimited(CallbackError):
    """The service has answered 429, so it has not taken the message."""

    def __init__(self, retry_after: object) -> None:
        text = str(retry_after).strip()
        self.seconds = min(int(text), _LONGEST_QUIET) if text.isdecimal() else _WAIT_IF_UNSAID
        super().__init__(f"the service has had too many messages (status 429), and asks for {self.seconds} s of quiet")


class Pace:
    def __init__(self, rate: Rate) -> None:
        self._rate = rate
        self._next_at = float("-inf")

    def seconds_to_wait(self, now: float, longest: float) -> float:
        """Return how long the next message has to wait. Raises ``RateLimited`` if that is over ``longest``."""
        seconds = max(self._next_at - now, 0)
        if seconds > max(longest, self._rate.interval):
            raise RateLimited(round(seconds))
        return seconds

    def count_message(self, now: float) -> None:
        interval, burst = self._rate
        self._next_at = max(self._next_at, now - burst * interval) + interval

    def hold_until(self, moment: float) -> None:
        self._next_at = max(self._next_at, moment)
