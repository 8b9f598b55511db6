"""A time limit on a call in a worker's process."""

from __future__ import annotations

import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from types import FrameType

from sla_triggers.adapters.supervisor import is_mid_request


class OutOfTime(BaseException):
    """This is no ``Exception``, so that a callback's own ``except Exception`` cannot swallow it."""


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Uses an alarm, as Airflow's ``execution_timeout`` does; the SDK is not safe to call from a second thread."""
    if threading.current_thread() is not threading.main_thread():  # Only the main thread can have an alarm.
        yield
        return
    armed = True

    def interrupt(_signal: int, frame: FrameType | None) -> None:
        if armed and not is_mid_request(frame):  # During a request, the alarm repeats every 10 ms until that is over.
            signal.setitimer(signal.ITIMER_REAL, 1, 0.01)  # Again in a second, in case the callback catches it.
            raise OutOfTime

    began = time.monotonic()
    outer_handler = signal.signal(signal.SIGALRM, interrupt)
    outer_delay, _ = signal.setitimer(signal.ITIMER_REAL, seconds, 0.01)
    try:
        yield
    finally:
        armed = False
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, outer_handler)
        if outer_delay:
            signal.setitimer(signal.ITIMER_REAL, max(outer_delay - (time.monotonic() - began), 0.01))
