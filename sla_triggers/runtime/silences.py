"""Reads the silences for all the watchers of a triggerer at once."""

from __future__ import annotations

import asyncio
import logging
import time

from asgiref.sync import sync_to_async

from sla_triggers.adapters import variables
from sla_triggers.adapters.classes import Variable
from sla_triggers.incidents.silence import Silence
from sla_triggers.record.codec import FormatError
from sla_triggers.runtime.poller import shared_poller

log = logging.getLogger(__name__)
#: Deadlines that fall together share a read.
_SHARED_FOR = 1.0
#: A slow secrets backend may delay an alert by no more than this.
_TIMEOUT = 5.0
_shared_read: asyncio.Future[list[Silence]] | None = None
_shared_read_began = 0.0
#: The last answer that came, even if it came too late for the watcher that had asked.
_last_answer: list[Silence] | None = None


async def read_silences() -> list[Silence]:
    global _shared_read, _shared_read_began
    if _shared_read is None or (_shared_read.done() and time.monotonic() - _shared_read_began > _SHARED_FOR):
        _shared_read_began = time.monotonic()
        # Not on the thread for Variables, where it could wait behind a thousand histories.
        _shared_read = shared_poller().detach(sync_to_async(_read, thread_sensitive=False)())
    try:
        return await asyncio.wait_for(asyncio.shield(_shared_read), _TIMEOUT)
    except FormatError:
        raise
    except Exception as error:
        if _last_answer is None:
            raise
        log.warning("Silences could not be read, so those that were last read still hold: %s", type(error).__name__)
        return _last_answer


def _read() -> list[Silence]:
    global _last_answer
    _last_answer = variables.read_silences(Variable)
    return _last_answer
