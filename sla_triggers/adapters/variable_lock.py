"""
Lets several processes change the same Variable without losing each other's changes.

Airflow 3 gives a task no transaction and no conditional write, so writers take turns through two more Variables, as in
Lamport's fast mutual exclusion. A writer puts a new token in ``<key>.writer``, finds ``<key>.lock`` free, takes it, and
writes only if its token is still in ``<key>.writer``. Of several writers that find the lock free, at most one does.

A lock that stays the same for ``LEASE`` is taken over, since its holder has died or has lost its turn. That replaces
the holder's token too, so a holder that was only slow starts again. A change can therefore be lost only if a holder
takes longer than ``LEASE`` to get from the check of its token to the release.
"""

from __future__ import annotations

import random
import uuid
from collections.abc import Callable
from time import sleep
from typing import Any

#: In seconds.
LEASE = 5.0
_LONGEST_WAIT = 30.0
_MOST_TURNS = 20


def rewrite(variables: Any, key: str, description: str, change: Callable[[str | None], str | None]) -> None:
    """
    Replace a Variable's text with ``change(text)``, where None means no Variable. Blocks.

    After an error the lock is left to run out, because a write that raised may still arrive.
    """
    lock_key, writer_key = f"{key}.lock", f"{key}.writer"
    about = f"Exists only while {key} is being changed"
    for _ in range(_MOST_TURNS):
        abandoned_lock = _wait_for_lock(variables, lock_key)
        token = uuid.uuid4().hex
        variables.set(writer_key, token, about)
        if variables.get(lock_key, None) not in (None, abandoned_lock):
            continue
        variables.set(lock_key, token, about)
        text = change(variables.get(key, None))
        if variables.get(writer_key, None) != token:
            # The lock may be hiding that of a writer that does have its turn, so it must not be released.
            continue
        if text is None:
            variables.delete(key)
        else:
            variables.set(key, text, description)
        variables.delete(writer_key)
        variables.delete(lock_key)
        return
    raise RuntimeError(f"Variable {key} could not be changed, because other writers kept taking its lock")


def _wait_for_lock(variables: Any, lock_key: str) -> str | None:
    """Return None once the lock is free, or its token once that has stayed for the whole lease."""
    holder: str | None = variables.get(lock_key, None)
    waited = held_for = 0.0
    while holder is not None and held_for < LEASE:
        if waited > _LONGEST_WAIT:
            raise TimeoutError(f"Variable {lock_key} has been held by other writers for {_LONGEST_WAIT:g} s")
        # The pause is random, so that the writers that wait do not all come back together.
        pause = random.uniform(0.05, 0.5)
        sleep(pause)
        waited += pause
        earlier_holder, holder = holder, variables.get(lock_key, None)
        held_for = held_for + pause if holder == earlier_holder else 0.0
    return holder
