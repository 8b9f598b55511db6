"""
Backlogs, histories and silences, in Variables.

``variables`` is one of the classes of ``variable_access``. Every call of it blocks, perhaps on a secrets backend.

With Airflow's teams, a Variable that a worker creates belongs to its team, and no triggerer can read it. One that a
triggerer creates is global, and both can change it. So there a triggerer creates each Variable when it first reads it,
an empty one is not deleted, and a worker creates none.
"""

from __future__ import annotations

import functools
import hashlib
import json
import logging
from collections.abc import Callable
from typing import Any, TypeVar

from sla_triggers.adapters.config import variables_keep_their_team
from sla_triggers.adapters.variable_lock import rewrite
from sla_triggers.facts.snapshot import WatcherKey
from sla_triggers.forecast.past_runs import PastRun
from sla_triggers.incidents.silence import Silence
from sla_triggers.loop.requests import UpdateBacklog, UpdateHistory
from sla_triggers.record.backlog import Backlog, RestartedBacklog
from sla_triggers.record.callback_arguments import (
    SECRETS_SUFFIX,
    Arguments,
    dump_arguments,
    join_arguments,
    load_arguments,
    split_arguments,
)
from sla_triggers.record.codec import DamagedError
from sla_triggers.record.stored_variables import (
    dump_backlog,
    dump_history,
    load_backlog,
    load_ended_runs,
    load_history,
    load_silences,
)
from sla_triggers.text.ids import stable_id

T = TypeVar("T")
SILENCES_KEY = "sla_triggers.silences"
_MOST_WRITES = 4


def backlog_key(dag_id: str) -> str:
    return "sla_triggers.open_incidents." + hashlib.sha256(dag_id.encode()).hexdigest()[:24]


def update_backlog(variables: Any, request: UpdateBacklog, *, on_worker: bool = False) -> Backlog:
    """Return the backlog after the change, as a ``RestartedBacklog`` if the stored one was damaged."""
    key = backlog_key(request.dag_id)
    description = f"What the SLA watchers of {request.dag_id} leave to its later runs"

    def change(stored: Backlog) -> Backlog:
        backlog, arguments = split_arguments(request.change(stored))
        if arguments:
            _add_arguments(variables, key, arguments, on_worker)
        return backlog

    if variables_keep_their_team():  # A worker may be the first to have arguments to add.
        _add_arguments(variables, key, {}, on_worker)
    backlog, was_damaged = _update(
        variables, key, description, change, load_backlog, dump_backlog, Backlog(), on_worker
    )
    # A monitor needs the arguments, to send the recovery of a watcher that has ended.
    if any(recipient.path for incident in backlog.incidents for recipient in incident.plan.recipients):
        backlog = join_arguments(backlog, load_arguments(variables.get(key + SECRETS_SUFFIX, None)))
    return RestartedBacklog(**vars(backlog)) if was_damaged else backlog


def _add_arguments(variables: Any, key: str, arguments: Arguments, on_worker: bool) -> None:
    """The arguments of callbacks can hold secrets, so they go beside the backlog, in a Variable that Airflow masks."""

    def add(stored: Arguments) -> Arguments:
        return {**stored, **arguments}

    empty: Arguments = {}
    description = f"The arguments of the callbacks in {key}"
    _update(variables, key + SECRETS_SUFFIX, description, add, load_arguments, dump_arguments, empty, on_worker)


def read_backlog(variables: Any, dag_id: str) -> Backlog:
    """Reports call this, so it writes nothing. A damaged backlog is empty, and is left for a watcher to replace."""
    text = variables.get(backlog_key(dag_id), None)
    try:
        return load_backlog(text) if text else Backlog()
    except DamagedError:
        return Backlog()


def update_ended_runs(variables: Any, watcher: WatcherKey, change: Callable[[list[str]], list[str]]) -> list[str]:
    key = "sla_triggers.ended_runs." + stable_id(watcher.dag_id, watcher.task_id)[:24]
    description = f"The runs of {watcher.dag_id} whose SLA watcher ended by itself"
    run_ids, _ = _update(variables, key, description, change, load_ended_runs, json.dumps, empty=list[str]())
    return run_ids


def history_key(owner: tuple[str, str], dag_id: str) -> str:
    """``owner`` is the DAG id and task id of the watcher or monitor that keeps the history."""
    return "sla_triggers.history." + stable_id(*owner, dag_id)[:24]


def update_history(variables: Any, request: UpdateHistory, *, on_worker: bool = False) -> list[PastRun]:
    key = history_key(request.owner, request.dag_id)

    def load_or_delete(text: str) -> list[PastRun]:
        try:
            return load_history(text)
        except DamagedError:
            variables.delete(key)
            raise ValueError(f"Variable {key} was damaged, so the history begins again") from None

    description = f"Past run times of {request.dag_id}, for {'.'.join(request.owner)}"
    empty: list[PastRun] = []
    history, _ = _update(variables, key, description, request.change, load_or_delete, dump_history, empty, on_worker)
    return history


def read_silences(variables: Any) -> list[Silence]:
    text = variables.get(SILENCES_KEY, None)
    return load_silences(text) if text else []


def _update(
    variables: Any,
    key: str,
    description: str,
    change: Callable[[T], T],
    load: Callable[[str], T],
    dump: Callable[[T], str],
    empty: T,
    on_worker: bool = False,
) -> tuple[T, bool]:
    """
    Return the value after the change, and whether the Variable was damaged. A damaged one begins again from ``empty``.

    Without teams, the Variable exists only while its value is not empty.
    """
    was_damaged, must_stay_global = False, variables_keep_their_team()

    @functools.cache
    def apply_change(text: str | None) -> tuple[T, str | None]:
        """Return the new value and its text. The text is usually the same under the lock, hence the cache."""
        nonlocal was_damaged
        try:
            before = load(text) if text else empty
        except DamagedError as error:
            logging.getLogger(__name__).warning("Variable %s begins again. %s", key, error)
            was_damaged = True
            return apply_change(None)
        after = change(before)
        must_create = text is None and must_stay_global and not on_worker
        if after == before and not must_create:
            return after, text
        return after, (dump(after) if after or must_stay_global else None)

    # The change is read back, since a secrets backend can hide the Variable, and release 0.3 writes without the lock.
    for _ in range(_MOST_WRITES):
        text = variables.get(key, None)
        value, new_text = apply_change(text)
        if new_text == text:
            return value, was_damaged
        if text is None and must_stay_global and on_worker:
            raise RuntimeError(f"Variable {key} does not exist yet, and with teams only a triggerer may create it")
        rewrite(variables, key, description, lambda latest: apply_change(latest)[1])
    raise RuntimeError(f"Variable {key} does not keep what is written to it")
