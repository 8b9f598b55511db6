"""
Lets several processes change the same Variable without losing each other's changes.

Airflow 3 gives a task no transaction and no conditional write, so writers take turns through two more Variables, as in
Lamport's fast mutual exclusion:

1. A writer waits until ``<key>.writer`` is free, and puts a new token there. Of several that do so at once, the last
   one's token stays, and the others wait again.
2. It finds ``<key>.lock`` free, takes it, and writes only if its token is still in ``<key>.writer``. However the
   requests are ordered, only one writer at a time gets that far.

If neither Variable changes for ``LEASE``, their holder has died or has lost its turn, and they are taken over. A holder
that was only slow then misses its token, and starts again. So a change can be lost only if a holder takes longer than
``LEASE`` to get from the last check of its token to the release.
"""

from __future__ import annotations

import random
import uuid
from collections.abc import Callable
from time import sleep
from typing import Any

#: The lease and the longest wait are in seconds.
LEASE = 5.0
_LONGEST_WAIT = 30.0
_MOST_TURNS = 20


def rewrite(variables: Any, key: str, description: str, change: Callable[[str | None], str | None]) -> None:
    """
    Replace a Variable's text with ``change(text)``, where None means no Variable. This blocks.

    After an error the lock is left to run out, because a write that raised may still arrive.
    """
    writer_key, lock_key = f"{key}.writer", f"{key}.lock"
    lock_description = f"Exists only while {key} is being changed"
    for _ in range(_MOST_TURNS):
        abandoned_writer, abandoned_lock = _wait_for_turn(variables, writer_key, lock_key)
        token = uuid.uuid4().hex
        try:
            variables.set(writer_key, token, lock_description)
        except Exception:
            # Older Airflows delete the row and insert it again, so the second of two such writes can be refused.
            if variables.get(writer_key, None) in (None, abandoned_writer):
                raise
        is_lock_free = variables.get(lock_key, None) in (None, abandoned_lock)
        if not is_lock_free or variables.get(writer_key, None) != token:
            continue
        variables.set(lock_key, token, lock_description)
        text = change(variables.get(key, None))
        if variables.get(writer_key, None) != token:
            # The lock may be hiding that of a writer that does have its turn, so it must not be released.
            continue
        if text is None:
            variables.delete(key)
        else:
            variables.set(key, text, description)
        variables.delete(lock_key)
        variables.delete(writer_key)
        return
    raise RuntimeError(f"Variable {key} could not be changed, because other writers kept taking its turn")


def _wait_for_turn(variables: Any, writer_key: str, lock_key: str) -> tuple[str | None, str | None]:
    """Wait until there is no writer, or until the lease has run out. In that case, return both abandoned tokens."""
    waited = unchanged_since = 0.0
    last_seen = None
    while (writer := variables.get(writer_key, None)) is not None:
        lock: str | None = variables.get(lock_key, None)
        if (writer, lock) != last_seen:
            last_seen, unchanged_since = (writer, lock), waited
        if waited - unchanged_since >= LEASE:
            return writer, lock
        if waited > _LONGEST_WAIT:
            raise TimeoutError(f"Other writers have held Variable {writer_key} for {_LONGEST_WAIT:g} s")
        # The pause is random, so that the writers that wait do not all come back together.
        pause = random.uniform(0.1, 0.7)
        sleep(pause)
        waited += pause
    return None, None
