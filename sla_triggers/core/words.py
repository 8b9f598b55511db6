"""The closed vocabularies, and the one shape that every refusal takes."""

from __future__ import annotations

import difflib
import re
import reprlib
from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from typing import TypeVar

_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 120

W = TypeVar("W", bound="Word")


def refusal(argument: str, value: object, problem: str, fix: str) -> ValueError:
    return ValueError(f"{argument}={_SHORT.repr(value)} {problem}. {fix}.")


def nearest(word: str, choices: Iterable[str]) -> str | None:
    folded = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(word.casefold(), folded, n=1, cutoff=0)
    return folded[matches[0]] if matches else None


def some_of(names: Sequence[str], most: int = 5) -> str:
    """List a few names, so that a line stays readable with thousands of them."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def numbered(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """Make names unique by numbering the repeats."""
    used = set(taken)
    counts: dict[str, int] = {}
    unique = []
    for name in names:
        candidate = name
        while candidate in used:
            counts[name] = counts.get(name, 1) + 1
            candidate = f"{name} ({counts[name]})"
        used.add(candidate)
        unique.append(candidate)
    return unique


def describe_error(error: BaseException, redact: Callable[[str], str] = str) -> str:
    """Fit for the record: short, and free of what PostgreSQL's JSON refuses."""
    text = redact(f"{type(error).__name__}: {error}")[:500]
    return text.replace("\0", " ").encode(errors="replace").decode()


def parse_flag(argument: str, value: object) -> bool:
    """Read a switch. Text is common, since switches often come from the environment, and "false" is truthy."""
    text = str(value).strip().lower()
    if text not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise refusal(argument, value, "is neither true nor false", "Pass True or False")
    return text in ("true", "yes", "on", "1")


class Word(str, Enum):
    """Compares, prints and serialises as its value."""

    def __str__(self) -> str:
        return str(self.value)

    def __repr__(self) -> str:
        return repr(self.value)

    @classmethod
    def parse(cls: type[W], argument: str, value: object) -> W:
        squeezed = re.sub(r"[\s_-]", "", str(value)).lower()
        for word in cls:
            if squeezed == word.value.replace("_", ""):
                return word
        raise refusal(argument, value, "is not a known choice", "Use one of " + ", ".join(map(repr, cls)))


class Since(Word):
    RUN_START = "run_start"
    SCHEDULED_START = "scheduled_start"
    TASK_START = "task_start"


class Until(Word):
    FINISHED = "finished"
    STARTED = "started"


class IfFailed(Word):
    MISS = "miss"
    WAIT = "wait"
    IGNORE = "ignore"


class Event(Word):
    WARNING = "warning"
    MISS = "miss"
    RECOVERY = "recovery"

    @property
    def argument(self) -> str:
        return f"on_sla_{self}_callback"


class Reason(Word):
    LATE = "late"
    NOT_STARTED = "not_started"
    FAILED = "failed"
    NO_RUN = "no_run"


class Outcome(Word):
    PENDING = "pending"
    MET = "met"
    MISSED = "missed"
    UNKNOWN = "unknown"
    VOID = "void"
