"""When a callback that has failed is tried again, and when it is given up on."""

from __future__ import annotations

from datetime import datetime, timedelta

from sla_triggers.facts.snapshot import Run
from sla_triggers.incidents.delivery import Delivery
from sla_triggers.judge.alert import id_in_run

#: How long an alert is tried, unless its incident is still open. A few later watchers try a watcher's alert after that.
LONGEST_RETRY_PERIOD = timedelta(days=7)
#: A callback gets this many attempts however short ``retry_for`` is. A ``TriggererCallback`` then gets one on a worker.
FEWEST_ATTEMPTS = 3
#: After this many workers in a row have died in one callback, it may be what kills them. One later watcher tries it
#: once more.
MOST_INTERRUPTIONS = 3
_LONGEST_PAUSE = timedelta(minutes=1)
#: An outage that has lasted this long is retried less often, since each attempt can take a worker.
_LONG_OUTAGE = timedelta(minutes=15)
_PAUSE_IN_LONG_OUTAGE = timedelta(minutes=4)


def next_attempt_at(delivery: Delivery, run: Run, now: datetime) -> datetime:
    if now - (delivery.first_attempt_at or now) >= _LONG_OUTAGE:
        pause = _PAUSE_IN_LONG_OUTAGE
    else:
        pause = min(timedelta(seconds=2 ** min(delivery.attempts - 1, 10)), _LONGEST_PAUSE)
    # A share from 0.5 to 1 that differs between watchers, so that they do not all retry a channel at once.
    jitter = 0.5 + 0.5 * int(id_in_run(run, str(delivery.attempts))[:4], 16) / 16**4
    return now + pause * jitter
