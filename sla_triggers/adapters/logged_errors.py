"""Finds the exception that ended a task, in the text of its log. Airflow 3 writes JSON, and Airflow 2 a traceback."""

from __future__ import annotations

import re
from typing import NamedTuple

import msgspec

#: Only this much of the end of a log is searched. Failure callbacks write after the traceback, but little.
SEARCHED_BYTES = 1_000_000
_LONGEST_TYPE = 100
_FAILED = "Task failed with exception"
_LAST_EVENTS = (_FAILED, "Top level error", "Task exited")
_NAMES_A_LAST_EVENT = re.compile("|".join(_LAST_EVENTS))
_EXIT = re.compile(r" - Task failed due to SystemExit\((?P<text>.*)\)$", re.MULTILINE)
# Only the traceback of the exception that ended the task begins in Airflow's own call of the task. Those of its causes,
# of callbacks, and of another process that the exception's text quotes, begin elsewhere. A group's lines have a margin.
_TRACEBACK = re.compile(
    r"^(?:  \+ Exception Group )?Traceback \(most recent call last\):\n"
    r'(?P<margin>(?:  \| )?)  File ".*/airflow/models/taskinstance\.py", line \d+, in (?:_execute_task|_run_raw_task)\n'
    r"(?:(?P=margin)  .*\n)*"
    r"(?P=margin)(?:[^\s:]*\.)?(?P<type>\w+)(?:: (?P<text>.*))?$",
    re.MULTILINE,
)


class LoggedError(NamedTuple):
    #: The name of the exception's class, without its module.
    type: str
    #: The first line of its text, which can hold data.
    text: str


class _Exception(msgspec.Struct):
    exc_type: str
    exc_value: str = ""


class _Event(msgspec.Struct):
    event: str
    #: The exception that was raised last comes first, and then its causes.
    error_detail: list[_Exception] = []
    exit_code: object = None


def error_in(log: str) -> LoggedError | None:
    """Return None if the task ended with no exception, as when it is killed or is marked as failed."""
    log = log[-SEARCHED_BYTES:]
    error = _error_in_json(log) or _error_in_text(log)
    if error is None or not error.type.isidentifier() or len(error.type) > _LONGEST_TYPE:
        return None
    return error._replace(text=next(iter(error.text.strip().splitlines()), ""))


def _error_in_json(log: str) -> LoggedError | None:
    """What a task prints is wrapped in an event of its own, so it cannot pass for one of these."""
    for line in filter(_NAMES_A_LAST_EVENT.search, log.split("\n")):
        try:
            event = msgspec.json.decode(line, type=_Event)
        except msgspec.DecodeError:
            continue
        if event.event not in _LAST_EVENTS:
            continue
        if event.error_detail:
            return LoggedError(event.error_detail[0].exc_type, event.error_detail[0].exc_value)
        if event.exit_code is not None:
            return LoggedError("SystemExit", str(event.exit_code))
    return None


def _error_in_text(log: str) -> LoggedError | None:
    _, heading, rest = log.rpartition(f"{_FAILED}\n")
    if heading and (traceback := _TRACEBACK.search(rest)):
        return LoggedError(traceback["type"], traceback["text"] or "")
    system_exit = _EXIT.search(log)
    return LoggedError("SystemExit", system_exit["text"]) if system_exit else None
