"""Reads the silences for all the watchers of a triggerer at once."""

from __future__ import annotations

import asyncio
import time

from asgiref.sync import sync_to_async

from sla_triggers.adapters import variables
from sla_triggers.adapters.classes import Variable
from sla_triggers.model.silence import Silence
from sla_triggers.runtime.poller import shared_poller

#: Deadlines that fall together share a read.
_SHARED_FOR = 1.0
#: A slow secrets backend may delay an alert by no more than this.
_TIMEOUT = 5.0
_latest: tuple[float, asyncio.Future[list[Silence]]] | None = None


async def read_silences() -> list[Silence]:
    global _latest
    if _latest is None or (_latest[1].done() and time.monotonic() - _latest[0] > _SHARED_FOR):
        # Not on the thread for Variables, where it could wait behind a thousand histories.
        _latest = (
            time.monotonic(),
            shared_poller().detach(sync_to_async(variables.read_silences, thread_sensitive=False)(Variable)),
        )
    return await asyncio.wait_for(asyncio.shield(_latest[1]), _TIMEOUT)
